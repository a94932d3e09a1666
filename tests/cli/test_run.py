import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pyproj import Geod

import msss
from msss.cli import figures
from msss.cli.config_file import load_config
from msss.cli.folder import output_names
from msss.validation.holdout import Split
from tests.cli.runs import NOISE_SD, TREE, contents, field, places, run, stations, wave
from tests.io.files import inputs_of

MODELS = {"tree": TREE, "default": {"max_iter": 15}}


@pytest.fixture
def undrawn(monkeypatch):
    """Skip the figures, for tests that look only at numbers."""
    monkeypatch.setattr(figures, "write_figures", lambda *_: None)


@pytest.fixture
def folder(tmp_path):
    stations().to_csv(tmp_path / "in.csv", index=False)
    return tmp_path


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    stations(3000).to_csv(folder / "in.csv", index=False)
    holdout = {"kind": "both", "block_km": 60, "refit": False}
    run(folder, inputs="in.csv", models=MODELS, holdout=holdout, keep={"max": 10.9})
    return folder, json.loads((folder / "out" / "summary.json").read_text())


def test_the_folder_holds_what_its_summary_lists(finished):
    folder, summary = finished
    assert sorted(contents(folder / "out")) == summary["files"]
    assert set(summary["files"]) == set(output_names(load_config(folder / "run.yaml"), False))
    assert summary["removed"]["keep"] == (stations(3000).heat > 10.9).sum() > 0
    assert summary["observations"] + sum(summary["removed"].values()) == 3000


def test_the_grid_holds_the_field_at_the_places_that_its_metadata_give(finished):
    folder, _ = finished
    grid = xr.load_dataset(folder / "out" / "default.nc")
    lon, lat = places(grid)
    mapped = grid["mean"].notnull().values
    assert mapped[(lon > 5.3) & (lon < 14.7) & (lat > 44.3) & (lat < 51.7)].all()
    assert np.sqrt(np.mean((grid["mean"].values - wave(lon, lat))[mapped] ** 2)) < NOISE_SD
    cells = {name: grid[name].values[mapped] for name in grid.data_vars if name != "crs"}
    assert all(np.isfinite(values).all() for values in cells.values())
    assert (cells["lower"] < cells["mean"]).all() and (cells["mean"] < cells["upper"]).all()
    assert (cells["sd_field"] < cells["sd"]).all() and cells["depth"].min() >= 1


def test_scores_and_distances_equal_a_direct_computation_from_the_saved_model(finished):
    folder, summary = finished
    obs = inputs_of(folder / "in.csv", keep={"max": 10.9}).dates[0].read()
    labels, table = Split("both", 0.1, 60, 0).labels(obs), pd.DataFrame(obs.columns)
    model, record = msss.load(folder / "out" / "default.model.nc"), summary["models"]["default"]
    held = labels > 0
    for rows, reported in [(held, record), (labels == 2, record["holdouts"]["blocks"])]:
        direct = msss.scores.summarize(model.predict_distribution(table[rows]), table.value[rows])
        assert reported["scores"] == pytest.approx(direct, rel=1e-5)

    lon, lat = table.lon.values, table.lat.values
    pairs = np.broadcast_arrays(lon[held, None], lat[held, None], lon[~held], lat[~held])
    km = Geod(a=6371, b=6371).inv(*pairs)[2].min(axis=1)
    counts = [((km > row["from_km"]) & (km <= row["to_km"])).sum() for row in record["by_distance"]]
    assert counts == [row["observations"] for row in record["by_distance"]]
    assert sum(counts) == held.sum()


def test_the_maps_of_a_refit_equal_those_of_a_run_with_no_hold_out(folder, undrawn):
    assert run(folder, "a", inputs="in.csv", holdout="blocks").result["holdout"]["refit"]
    assert (
        run(folder, "b", inputs="in.csv", holdout="none").result["models"]["tree"]["scores"] is None
    )
    xr.testing.assert_equal(*(xr.load_dataset(folder / out / "tree.nc") for out in "ab"))


def test_a_drawn_seed_is_recorded_and_repeats_the_run_in_any_chunks(folder, undrawn):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    settings = {"inputs": "in.csv", "holdout": {"kind": "both", "refit": False}}
    first = run(folder, "a", **settings, seed=None).result
    second = run(folder, "b", **settings, seed=first["seed"], chunks=400).result
    assert first["config"]["seed"] == first["seed"]
    assert second["holdout"] == first["holdout"]
    assert second["models"]["tree"]["knots"] == pytest.approx(first["models"]["tree"]["knots"])
    assert second["models"]["tree"]["scores"] == pytest.approx(first["models"]["tree"]["scores"])
    xr.testing.assert_allclose(*(xr.load_dataset(folder / out / "tree.nc") for out in "ab"))
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_covariates_errors_and_a_mask_reach_the_fit_and_the_grid(tmp_path, undrawn):
    data = field().isel(time=0, drop=True)
    rng = np.random.default_rng(0)
    data["height"] = data.heat.dims, rng.uniform(0, 2, data.heat.shape)
    data["spread"] = data.heat.dims, rng.choice([NOISE_SD, 5.0], data.heat.shape)
    data["inland"] = (data.lon > 7).astype("i1").broadcast_like(data.heat)
    data["heat"] += 0.5 * data.height + (data.spread > 1) * rng.normal(0, 5, data.heat.shape)
    data[["heat", "spread", "inland"]].to_netcdf(tmp_path / "in.nc")
    data[["height"]].to_netcdf(tmp_path / "dem.nc")
    options = {"covariates": ["dem.nc:height"], "error": "spread", "mask": "inland"}
    summary = run(tmp_path, inputs="in.nc", variable="heat", **options).result
    effect = summary["models"]["tree"]["covariates"]["height"]
    assert effect["lower"] < 0.5 < effect["upper"] < effect["lower"] + 0.06

    grid = xr.load_dataset(tmp_path / "out" / "tree.nc")
    lon, lat = places(grid)
    assert lon[grid["mean"].notnull()].min() > 7.1
    height = data.height.interp(lon=xr.DataArray(lon), lat=xr.DataArray(lat)).values
    assert np.nanmedian(np.abs(grid["mean"].values - wave(lon, lat) - 1 - 0.5 * height)) < 0.07


def test_time_level_crs_transform_and_zarr_are_honoured(tmp_path, undrawn):
    data = field(days=(1, 2)).rename(lon="x", lat="y")
    data = data.assign_coords(x=data.x.values * 4e4, y=data.y.values * 4e4 + 3e6)
    xr.concat([data, data + 100], xr.DataArray([5, 9], dims="depth")).to_netcdf(tmp_path / "in.nc")
    grid = {"spacing_km": 10, "format": "zarr", "max_distance_km": 8}
    options = {"time": "2020-01-02", "level": 9, "crs": "EPSG:32633", "transform": "log"}
    summary = run(tmp_path, inputs="in.nc", grid=grid, **options).result
    assert summary["models"]["tree"]["transform"] == "log"
    result = xr.open_zarr(tmp_path / "out" / "tree.zarr").load()
    assert float(result["mean"].mean()) == pytest.approx(100 + float(data.heat[1].mean()), abs=0.1)
    assert result.distance_to_data.max() <= 8
    assert 11 < places(result)[0].mean() < 15


def test_data_across_180_degrees_make_one_small_grid(tmp_path, undrawn):
    stations(box=(170, -10, 190, 0)).to_csv(tmp_path / "in.csv", index=False)
    run(tmp_path, inputs="in.csv")
    grid = xr.load_dataset(tmp_path / "out" / "tree.nc")
    assert grid.sizes["x"] * 25 < 22 * 111
    assert np.nanmedian(np.abs(grid["mean"].values - wave(*places(grid)))) < NOISE_SD


def test_global_data_make_a_grid_that_goes_once_round(tmp_path):
    stations(box=(-180, -80, 180, 80), count=3000).to_csv(tmp_path / "in.csv", index=False)
    run(tmp_path, inputs="in.csv", grid={}, holdout="blocks")
    grid = xr.load_dataset(tmp_path / "out" / "tree.nc")
    assert grid.sizes["lon"] * float(grid.lon[1] - grid.lon[0]) == 360
    assert grid["mean"].sel(lat=slice(60, -60)).notnull().all()


def test_equal_values_give_that_constant_and_every_figure(tmp_path):
    stations(40).assign(heat=7).to_csv(tmp_path / "in.csv", index=False)
    run(tmp_path, inputs="in.csv", models=MODELS)
    means = xr.load_dataset(tmp_path / "out" / "default.nc")["mean"]
    assert (means.min(), means.max()) == pytest.approx((7, 7))
    assert (tmp_path / "out" / "interval.png").exists()


def test_names_stay_text(tmp_path):
    variable, names = r"<script>$\a$", ["../../up", r"<img src=x>$\b$", "UP", "up.model"]
    stations().rename(columns={"heat": variable}).to_csv(tmp_path / "in.csv", index=False)
    summary = run(tmp_path, "a/out", inputs="in.csv", models=dict.fromkeys(names, TREE)).result
    written = set(contents(tmp_path)) - {"in.csv", "run.yaml"}
    assert written == {f"a/out/{name}" for name in summary["files"]}
    files = [
        file.casefold() for name in names for file in summary["models"][name]["files"].values()
    ]
    assert len(set(files)) == 8

    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attrs: tags.append((tag, dict(attrs)))
    parser.handle_data = text.append
    parser.feed((tmp_path / "a" / "out" / "report.html").read_text(encoding="utf-8"))
    assert all(name in text for name in [variable, *names])
    assert not [tag for tag, attrs in tags if tag == "script" or "href" in attrs]
    assert [attrs["src"][:15] for tag, attrs in tags if tag == "img"] == ["data:image/png;"] * 8


@pytest.mark.usefixtures("undrawn")
class TestTheOutputFolder:
    def test_a_rerun_clears_its_own_files_and_no_others(self, folder):
        run(folder, inputs="in.csv")
        (folder / "out" / "notes.txt").write_text("mine")
        summary = run(folder, inputs="in.csv", models={"other": TREE}).result
        assert set(contents(folder / "out")) == {*summary["files"], "notes.txt"}
        assert "tree.nc" not in summary["files"]

    @pytest.mark.parametrize("name", ["report.html", "summary.json", "tree.nc"])
    def test_a_strangers_file_is_never_replaced(self, folder, name):
        (folder / name).write_text('{"files": ["in.csv"]}')
        with pytest.raises(msss.InputError, match=f"{name} was not written by an msss run"):
            run(folder, ".", inputs="in.csv")
        assert set(contents(folder)) == {name, "in.csv", "run.yaml"}

    def test_an_earlier_output_that_is_now_an_input_is_neither_replaced_nor_cleared(self, folder):
        run(folder, inputs="in.csv")
        before, settings = contents(folder / "out"), {"inputs": "out/tree.nc", "variable": "mean"}
        with pytest.raises(msss.InputError, match="would overwrite the input"):
            run(folder, **settings)
        run(folder, **settings, models={"other": TREE})
        assert contents(folder / "out")["tree.nc"] == before["tree.nc"]

    @pytest.mark.parametrize("accident", [KeyboardInterrupt(), OSError(28, "No space left")])
    def test_a_late_failure_leaves_the_earlier_run(self, folder, accident):
        def fail(stage):
            if stage == "Drawing":
                raise accident

        run(folder, inputs="in.csv")
        before = contents(folder / "out")
        for out in ("out", "new"):
            with pytest.raises((KeyboardInterrupt, msss.InputError)):
                run(folder, out, listener=fail, inputs="in.csv", seed=1)
        assert contents(folder / "out") == before
        assert sorted(path.name for path in folder.iterdir()) == ["in.csv", "out", "run.yaml"]
