"""Several bands in one call. The data are synthetic, but for CBERS."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

import msss
from msss import InputError, Mapper
from tests.cli.runs import run
from tests.command import in_process
from tests.temporal.series import rms, smooth

NAMES = ["red", "nir"]
TOWNS = pd.DataFrame({"lon": [10.11, 10.3], "lat": [50.2, 50.1]})


def make_bands(days=6):
    """Return two related bands under one cloud, and the truth. Red also has a dead stripe."""
    rng, shape = np.random.default_rng(0), (days, 20, 24)
    coords = {"time": pd.date_range("2021-06-01", periods=days), "lat": 50 + np.arange(20) / 50}
    coords["lon"] = 10 + np.arange(24) / 50
    ground = smooth(rng, shape, (0, 1, 1)) + smooth(rng, shape, (9, 2, 2))
    truth = xr.Dataset(coords=coords)
    for name, level, slope in ("red", 10, 1), ("nir", 40, -2):
        values = level + slope * ground + rng.normal(0, 0.05, shape)
        truth[name] = (*coords,), values, {"units": "%", "long_name": f"{name} reflectance"}
    seen = truth.where(xr.DataArray(smooth(rng, shape, (0, 2, 2)) < 0.8, coords))
    seen["red"][:, :, 5:8] = np.nan
    return seen, truth


SEEN, TRUTH = make_bands()
STRIPE = SEEN.red.isnull() & SEEN.nir.notnull()


@pytest.fixture(scope="module")
def together():
    return msss.fill(SEEN, NAMES, random_state=0)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SEEN.to_netcdf("in.nc")
    return in_process(monkeypatch, capsys)


@pytest.mark.parametrize("time", [slice(None), 2])
def test_other_bands_inform_a_stripe_and_change_nothing_else(time):
    seen, truth, stripe = (one.isel(time=time) for one in (SEEN, TRUTH.red, STRIPE))
    both, alone = (msss.fill(seen, names, random_state=0) for names in (NAMES, "red"))
    errors = [(mean - truth).values[stripe] for mean in (both.red_mean, alone["mean"])]
    assert rms(errors[0]) < 0.2 * rms(errors[1])
    assert ((both.red_lower < truth) & (truth < both.red_upper)).values[stripe].mean() > 0.88
    is_hidden = seen.nir.isnull()
    np.testing.assert_allclose(both.red_mean.values[is_hidden], alone["mean"].values[is_hidden])
    np.testing.assert_array_equal(both.red_filled.where(seen.red.notnull()), seen.red)
    assert both.nir_filled.notnull().all() and both.nir_mean.units == "%"


def test_a_dimension_of_bands_is_kept_in_memory_and_in_files(together, tmp_path):
    stacked = SEEN.to_dataarray("band").transpose("time", "band", ...)
    result = msss.fill(stacked, random_state=0)
    assert result.filled.dims == stacked.dims and [*result.band.values] == NAMES
    np.testing.assert_allclose(result["mean"].sel(band="red"), together.red_mean, rtol=1e-6)
    for name in ("out.nc", "out.zarr"):
        msss.fill(stacked, out=tmp_path / name, random_state=0)
        written = xr.load_dataset(tmp_path / name)
        np.testing.assert_allclose(written["mean"].sel(band="nir"), together.nir_mean, rtol=1e-6)
    assert "nir" in msss.plot(tmp_path / "out.nc", band="nir").get_suptitle()
    assert "red" in msss.plot(result).get_suptitle()


def test_a_file_for_each_band_and_a_table_give_the_same(together, tmp_path):
    for name in NAMES:
        SEEN[name].rename("value").to_netcdf(tmp_path / f"scene_{name}.nc")
    with pytest.raises(InputError):
        msss.fill(tmp_path / "scene_*.nc")
    from_files = msss.fill(tmp_path / "scene_*.nc", NAMES, random_state=0)
    np.testing.assert_allclose(from_files.red_mean, together.red_mean, rtol=1e-6)
    table = msss.fill(SEEN.to_dataframe().reset_index(), NAMES, random_state=0)
    assert {*NAMES, "red_filled", "nir_upper"} < {*table}
    assert rms(table.red_mean.to_numpy() - together.red_mean.values.ravel()) < 0.1


def test_one_model_file_predicts_samples_and_averages_every_band(together, tmp_path):
    Mapper(random_state=0).fit(SEEN, NAMES).save(tmp_path / "fit.nc")
    mapper = msss.load(tmp_path / "fit.nc")
    assert mapper.bands_ == NAMES and [*mapper.sources_.index.levels[0]] == NAMES
    assert "nir reflectance" in mapper._repr_html_() and len(mapper.times_) == 6
    grid = mapper.predict(like=SEEN.red)
    np.testing.assert_allclose(grid.red_mean, together.red_mean, rtol=1e-5)
    towns = mapper.predict(TOWNS, time=0)
    np.testing.assert_allclose(mapper.predict_distribution(TOWNS, 0)["nir"].mean, towns.nir_mean)
    draws = mapper.sample(TOWNS, 300, 0, time=0)
    np.testing.assert_allclose(draws[0].std(1), towns.red_sd_field, rtol=0.25)
    zone = {"box": shapely.box(10.05, 50.05, 10.4, 50.3)}
    means = mapper.zonal(zone, time=0, out=tmp_path / "zones.csv")
    assert [*means.band] == [*pd.read_csv(tmp_path / "zones.csv").band] == NAMES
    assert means["mean"].tolist() == pytest.approx([10, 40], abs=2)


def test_draws_keep_each_bands_values_and_differ_between_bands():
    result = msss.fill(SEEN.isel(time=0), NAMES, draws=40, random_state=0)
    cloud = SEEN.nir[0].isnull().values
    np.testing.assert_allclose(result.nir_draws.std("draw").values[~cloud], 0, atol=1e-9)
    errors = [(result[f"{b}_draws"] - result[f"{b}_mean"]).values[:, cloud].ravel() for b in NAMES]
    assert abs(np.corrcoef(*errors)[0, 1]) < 0.3


def test_the_commands_fill_save_update_predict_and_plot(command, together):
    both = "--var", "red", "--var", "nir"
    status, out, _ = command("fill", "in.nc", *both, "--seed", 0, "-o", "a.nc", "--plot", "a.png")
    assert status == 0 and "red reflectance" in out and "nir reflectance" in out
    np.testing.assert_allclose(xr.load_dataset("a.nc").red_mean, together.red_mean, rtol=1e-6)
    SEEN.isel(time=slice(5)).to_netcdf("old.nc")
    SEEN.isel(time=[5]).to_netcdf("new.nc")
    assert command("fill", "old.nc", *both, "-o", "old.tif", "--save", "fit.nc")[0] == 0
    assert command("update", "fit.nc", "new.nc", "-o", "latest.nc")[0] == 0
    assert "Added nothing" in command("update", "fit.nc", "new.nc")[1]
    assert command("predict", "fit.nc", "--like", "in.nc", "--var", "red", "-o", "b.nc")[0] == 0
    latest, whole = xr.load_dataset("latest.nc").squeeze(), xr.load_dataset("b.nc")
    np.testing.assert_allclose(whole.red_mean[5], latest.red_mean, rtol=1e-5)
    assert rms((whole.red_mean - TRUTH.red).values[STRIPE]) < 0.15
    assert command("plot", "b.nc", "--band", "nir", "-o", "b.png")[0] == 0
    assert "red" in command("plot", "b.nc", "--band", "rde", "-o", "b.png")[2]
    assert command("inspect", "in.nc", *both)[1].count("reflectance") >= 2


@pytest.mark.parametrize("in_file", [False, True])
def test_bands_of_other_grids_and_dates_get_the_first_grid_and_all_dates(in_file, tmp_path):
    coarse, out = TRUTH.nir.coarsen(lat=2, lon=2).mean(), tmp_path / "out.nc" if in_file else None
    result = msss.fill([SEEN.red[1:], coarse[:-1]], NAMES, out=out, random_state=0)
    result = xr.load_dataset(out) if in_file else result
    assert result.red_filled.shape == result.nir_filled.shape == TRUTH.red.shape
    assert result.red_filled.notnull().all() and result.nir_filled.notnull().all()
    assert rms((result.nir_mean - TRUTH.nir).values[:-1]) < 0.4 * TRUTH.nir.std()


def test_bands_that_cover_different_ground_share_a_new_grid(tmp_path, monkeypatch):
    monkeypatch.setattr("msss.cli.figures.write_figures", lambda *_: None)
    data = TRUTH.isel(time=0, drop=True)
    data = data.assign(nir=data.nir.where(data.lon > 10.2))
    data.to_netcdf(tmp_path / "in.nc")
    keys = {"grid": {"spacing_km": 1}, "models": {"default": {}}, "holdout": "none"}
    run(tmp_path, inputs="in.nc", variable=NAMES, **keys)
    table = data.to_dataframe().reset_index()
    for result in (
        xr.load_dataset(tmp_path / "out/default.nc"),
        msss.load(tmp_path / "out/default.model.nc").predict(spacing_km=1),
        msss.fill(table, NAMES, spacing_km=1, random_state=0),
    ):
        east = result.isel(x=slice(-12, -3), y=slice(5, -5))
        assert rms((east.nir_mean - 40 + 2 * (east.red_mean - 10)).values) < 1
    msss.fill(table, NAMES, out=tmp_path / "rows.csv")
    assert pd.read_csv(tmp_path / "rows.csv").nir_filled.notnull().all()


def test_a_band_that_is_an_exact_function_of_another_is_filled_by_it():
    result = msss.fill(SEEN.assign(red=(50 - SEEN.nir).where(~STRIPE)), NAMES, random_state=0)
    assert rms((result.red_mean - 50 + SEEN.nir).values[STRIPE]) < 0.01


def test_each_band_is_validated(tmp_path):
    scores = msss.validate(SEEN, NAMES, out=tmp_path / "scores.csv", random_state=0)
    alone = msss.validate(SEEN, "nir", random_state=0)
    assert scores.rmse["nir", "msss"] == pytest.approx(alone.rmse["msss"])
    assert {*pd.read_csv(tmp_path / "scores.csv").band} == {*NAMES}


def test_a_config_gives_a_report_for_each_band_and_one_grid(together, tmp_path, monkeypatch):
    monkeypatch.setattr("msss.cli.figures.write_figures", lambda *_: None)
    SEEN.to_netcdf(tmp_path / "in.nc")
    keys = {"inputs": "in.nc", "variable": NAMES, "grid": "native", "models": {"default": {}}}
    for reused in (0, 6):
        summary = run(tmp_path, **keys, holdout="none", seed=0).result
        assert [band["reused"] for band in summary["bands"].values()] == [reused] * 2
    out = tmp_path / "out"
    np.testing.assert_allclose(
        xr.load_dataset(out / "default.nc").red_mean, together.red_mean, 1e-5
    )
    assert msss.load(out / "default.model.nc").bands_ == NAMES
    assert 'href="band-nir/report.html"' in (out / "report.html").read_text()
    assert json.loads((out / "band-nir/summary.json").read_text())["variable"] == "nir"


@pytest.mark.parametrize(
    ("names", "message"),
    [(["red", "RED"], "just once"), ([], "at least one"), (["red", "x"], "x: ")],
)
def test_bad_names_are_refused_and_nothing_is_written(names, message, tmp_path):
    with pytest.raises(InputError, match=message):
        msss.fill(SEEN, names, out=tmp_path / "out.nc")
    assert not [*tmp_path.iterdir()]


def test_a_band_that_fails_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="nir: "):
        msss.fill(
            SEEN.assign(nir=SEEN.nir * np.nan), NAMES, out=tmp_path / "o.nc", save=tmp_path / "m.nc"
        )
    assert not [*tmp_path.iterdir()]


def test_cbers_red_is_filled_from_the_other_bands(data_dir):
    data = xr.load_dataset(data_dir / "cubes/cbers_bands.nc")
    result = msss.fill(data.value.where(data.hidden_one == 0), random_state=0)
    truth = data.value.where(data.hidden_one == 1)
    assert rms((result["mean"] - truth).values[truth.notnull()]) < 0.0085
    assert 0.92 < ((result.lower < truth) & (truth < result.upper)).sum() / truth.count() < 0.98
