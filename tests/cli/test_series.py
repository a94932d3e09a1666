import os
import threading

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from msss import MSSS, InputError, Mapper, load
from msss.cli import figures
from msss.cli.folder import FINISHED
from msss.fit.settings import FitSettings
from msss.io.remote import downloads
from msss.runtime import parallel
from tests.cli.runs import TREE, contents, field, places, run, stations, wave
from tests.io.test_remote import server  # noqa: F401


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(figures, "write_figures", lambda *_: None)


@pytest.fixture
def days(tmp_path):
    for day in (1, 2, 3):
        field([day], west=4 + day).to_netcdf(tmp_path / f"day{day}.nc")
    return tmp_path


def test_each_scene_lands_at_its_time_and_place_and_bad_ones_are_reported(days):
    (field([4]) * np.nan).to_netcdf(days / "day4.nc")
    field([5], units="W m-2").to_netcdf(days / "day5.nc")
    (days / "day6.nc").write_bytes(b"cut short")
    outcome = run(days, inputs="day*.nc", models={"=1+1": TREE})
    assert [*outcome.failures] == ["2020-01-04", "2020-01-05", "day6.nc"]
    assert "W m-2" in outcome.failures["2020-01-05"]

    stacked = xr.load_dataset(days / "out" / "1+1.nc")
    lon, lat = places(stacked)
    assert list(stacked.time.dt.day) == [1, 2, 3, 4, 5]
    for day, mean in enumerate(stacked["mean"].values[:3], start=1):
        assert np.nanmedian(np.abs(mean - wave(lon, lat) - day)) < 0.05
        assert lon[np.isfinite(mean)].min() == pytest.approx(4 + day, abs=0.4)
    assert stacked["mean"][3:].isnull().all()

    table = pd.read_csv(days / "out" / "scores.csv")
    assert list(table.error.notna()) == [False] * 3 + [True] * 3
    assert set(table.model.dropna()) == {"'=1+1"}
    assert (table.mse.dropna() < 0.05).all()
    assert (days / "out" / "report.html").read_text(encoding="utf-8").count("data:image/png") >= 5


def test_a_time_dimension_gives_what_each_time_gives_alone(tmp_path, undrawn):
    field([1, 2]).to_netcdf(tmp_path / "in.nc")
    run(tmp_path, "all", inputs="in.nc")
    run(tmp_path, "one", inputs="in.nc", time=1)
    stacked, alone = (xr.load_dataset(tmp_path / out / "tree.nc") for out in ("all", "one"))
    xr.testing.assert_allclose(stacked.isel(time=1).drop_vars("time_to_data"), alone)


def test_a_rerun_fits_only_what_changed(days, undrawn):
    def reused(**settings):
        return run(days, inputs="day*.nc", **{"seed": None} | settings).result["reused"]

    assert reused() == 0
    assert reused(title="Another") == 3
    (field([2]) + 50).to_netcdf(days / "day2.nc")
    field([4], west=12).to_netcdf(days / "day4.nc")
    assert reused() == 2
    assert xr.load_dataset(days / "out" / "tree.nc")["mean"][1].min() > 50
    next((days / "out" / FINISHED).glob("fit-*.nc")).write_bytes(b"")
    assert reused() == 3
    assert reused(keep={"min": 0}) == 0


def test_a_rerun_fits_other_files_of_the_same_name_size_and_time_stamp(tmp_path, undrawn):
    means = []
    for warming in (0, 10):
        (field([1, 2]) + warming).to_netcdf(tmp_path / "in.nc")
        os.utime(tmp_path / "in.nc", (1_700_000_000,) * 2)
        run(tmp_path, inputs="in.nc", holdout="none")
        means.append(xr.load_dataset(tmp_path / "out" / "tree.nc")["mean"].mean())
    assert means[1] - means[0] == pytest.approx(10, abs=0.05)


def test_an_interrupted_series_resumes_and_loses_nothing(days, undrawn):
    def interrupt(stage):
        if stage == "tree: Fitting dates":
            raise KeyboardInterrupt

    with dask.config.set(num_workers=1), pytest.raises(KeyboardInterrupt):
        run(days, listener=interrupt, inputs="day*.nc")
    assert [path.name for path in (days / "out").iterdir()] == [FINISHED]
    assert run(days, inputs="day*.nc").result["reused"] == 1
    run(days, "unbroken", inputs="day*.nc")
    stacks = (xr.load_dataset(days / out / "tree.nc") for out in ("out", "unbroken"))
    xr.testing.assert_identical(*stacks)


def test_a_series_in_which_every_scene_fails_changes_nothing(days, undrawn):
    run(days, inputs="day*.nc")
    before = contents(days / "out")
    with pytest.raises(InputError, match=r"All 3 scenes failed.*region 1,256"):
        run(days, inputs="day*.nc", region="conus")
    assert contents(days / "out") == before


def test_a_strangers_folder_is_not_taken_for_finished_scenes(days):
    (days / "out" / FINISHED).mkdir(parents=True)
    (days / "out" / FINISHED / "plan.json").write_text("{}")
    with pytest.raises(InputError, match="was not written by msss"):
        run(days, inputs="day*.nc")


def test_scenes_too_large_to_share_the_memory_run_in_turn(days, undrawn, monkeypatch):
    threads, fit = set(), FitSettings.model_for

    def noting_the_thread(*arguments):
        threads.add(threading.current_thread())
        return fit(*arguments)

    monkeypatch.setattr(FitSettings, "model_for", noting_the_thread)
    monkeypatch.setattr(parallel, "BYTES_A_PIXEL", 10**12)
    assert not run(days, inputs="day*.nc").failures
    assert threads == {threading.current_thread()}


def test_a_series_saves_a_model_that_gives_its_maps(days, undrawn):
    run(days, inputs="day*.nc", region=[7, 45, 14, 51])
    stacked = xr.load_dataset(days / "out" / "tree.nc")
    again = load(days / "out" / "tree.model.nc").predict(like=days / "out" / "tree.nc")
    np.testing.assert_allclose(again["mean"], stacked["mean"], rtol=1e-6)


def test_a_time_picks_one_file_of_many(days, undrawn):
    summary = run(days, inputs="day*.nc", time="2020-01-02").result
    assert (summary["sources"], summary["time"]) == (["day2.nc"], "2020-01-02T00:00:00")


def test_a_window_and_a_covariate_that_varies_in_time(tmp_path, undrawn):
    data = field([1, 2, 3, 4])
    wet = data.heat.copy(data=np.random.default_rng(0).normal(size=data.heat.shape)).rename("wet")
    (data + wet).to_netcdf(tmp_path / "in.nc")
    wet.to_netcdf(tmp_path / "wet.nc")
    settings = {"inputs": "in.nc", "covariates": ["wet.nc"], "grid": "native"}
    run(tmp_path, **settings)
    assert abs(xr.load_dataset(tmp_path / "out" / "tree.nc")["mean"] - wet - data.heat).max() < 0.6
    scenes = run(tmp_path, **settings, series={"window_minutes": 1440}).result["scenes"]
    assert [scene["observations"] for scene in scenes] == [2512, 2512]


def test_another_continent_in_the_same_folder_is_mapped_as_in_a_new_one(days, undrawn):
    field([1, 2], west=-110).to_netcdf(days / "us.nc")
    run(days, inputs="day*.nc")
    for out in ("out", "new"):
        run(days, out, inputs="us.nc")
    xr.testing.assert_identical(
        *(xr.load_dataset(days / out / "tree.nc") for out in ("out", "new"))
    )
    assert contents(days / "out").keys() == contents(days / "new").keys()


def test_a_second_run_into_a_folder_is_refused_while_the_first_goes_on(days, undrawn):
    refusals = []

    def start_another(stage):
        if stage == "tree: Fitting dates":
            with pytest.raises(InputError, match="Another msss run is writing"):
                run(days, inputs="day*.nc", keep={"min": 12})
            refusals.append(stage)

    assert run(days, listener=start_another, inputs="day*.nc").result["reused"] == 0
    assert len(refusals) == 3


def test_a_rerun_neither_reads_nor_predicts_large_scenes_again(days, undrawn, monkeypatch):
    monkeypatch.setattr("msss.io.by_date.WORTH_KEEPING", 0)
    monkeypatch.setattr("msss.predict.write.WORTH_KEEPING", 0)
    first = run(days, inputs="day*.nc", holdout="both").result
    before = xr.load_dataset(days / "out" / "tree.nc")
    monkeypatch.delattr("msss.io.scene.Scene.read")
    assert run(days, inputs="day*.nc", holdout="both").result["scenes"] == first["scenes"]
    xr.testing.assert_identical(xr.load_dataset(days / "out" / "tree.nc"), before)


@pytest.fixture
def urls(server, tmp_path):  # noqa: F811
    for day in range(1, 9):
        field([day]).to_netcdf(tmp_path / "day.nc")
        server.objects[f"{day}.nc"] = (tmp_path / "day.nc").read_bytes()
    return [f"{server.url}/bucket/{day}.nc" for day in range(1, 9)]


def test_a_url_that_fails_is_reported_and_no_dates_mix(tmp_path, server, urls, undrawn):  # noqa: F811
    server.failures["1.nc"] = 99
    outcome = run(tmp_path, inputs=urls[:2])
    assert "503" in outcome.failures["1.nc"]
    assert [scene["sources"] for scene in outcome.result["scenes"]] == [["2.nc"]]
    assert xr.load_dataset(tmp_path / "out" / "tree.nc").time.dt.day == 2


def test_a_long_series_of_urls_holds_few_downloads(tmp_path, server, urls, undrawn, monkeypatch):  # noqa: F811
    monkeypatch.setattr("msss.runtime.cache.HELD_BYTES", 0)
    server.failures["3.nc"], held = 99, []

    def count(stage=None):
        held.append(
            sum(
                downloads._downloads[url].path is not None
                for url in urls
                if url in downloads._downloads
            )
        )

    outcome = run(tmp_path, listener=count, inputs=urls)
    count()
    assert [*outcome.failures] == ["3.nc"] and len(outcome.result["scenes"]) == 7
    assert 0 < max(held) <= 4 and held[-1] == 0
    assert server.requests.count(("GET", "/bucket/5.nc")) == 2  # to date it, and to read it


def test_a_run_and_a_mapper_take_the_same_rows_dates_and_codes(tmp_path, undrawn):
    for day in (1, 2):
        table = stations(80)
        table["heat"] += day
        both = pd.concat([table.assign(element="TMAX"), table.assign(element="PRCP", heat=0.5)])
        both = both.astype({"heat": object})
        both.iloc[0, 2] = "M"
        both.to_csv(tmp_path / f"d{day:02}x20.csv", index=False)
    reading = {"where": {"element": "TMAX"}, "time_from_name": "d%jx%y", "missing": ["M"]}
    run(tmp_path, inputs="d*.csv", holdout="none", **reading)
    direct = Mapper(MSSS(**TREE), random_state=0).fit(tmp_path / "d*.csv", **reading)
    saved, town = load(tmp_path / "out" / "tree.model.nc"), [(10.0, 48.0)]
    assert saved.times_.astype("M8[D]").astype(str).tolist() == ["2020-01-01", "2020-01-02"]
    assert "TMAX" in saved.description_["where"] and saved.field_.counts.count == 158
    pd.testing.assert_frame_equal(saved.predict(town), direct.predict(town))
    np.testing.assert_allclose(saved.predict(town)["mean"], wave(10, 48) + np.r_[1, 2], atol=0.4)
    # Other rows of the same files are another job.
    run(tmp_path, inputs="d*.csv", holdout="none", **reading | {"where": {"element": "PRCP"}})
    np.testing.assert_allclose(load(tmp_path / "out" / "tree.model.nc").predict(town)["mean"], 0.5)
