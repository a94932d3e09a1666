import threading

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from msss import InputError
from msss.cli import figures
from msss.cli.folder import FINISHED
from msss.mapping import tasks
from msss.mapping.fits import Recipe
from tests.cli.runs import TREE, contents, field, places, run, wave


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(figures, "draw_series", lambda *_: None)
    monkeypatch.setattr(figures, "draw_scene", lambda *_: None)


@pytest.fixture
def days(tmp_path):
    for day in (1, 2, 3):
        field([day], west=4 + day).to_netcdf(tmp_path / f"day{day}.nc")
    return tmp_path


def test_each_scene_lands_at_its_time_and_place_and_bad_ones_are_reported(days):
    (field([4]) * np.nan).to_netcdf(days / "day4.nc")
    field([5], units="degC").to_netcdf(days / "day5.nc")
    (days / "day6.nc").write_bytes(b"cut short")
    outcome = run(days, inputs="day*.nc", models={"=1+1": TREE})
    assert [*outcome.failures] == ["2020-01-04", "2020-01-05", "day6.nc"]
    assert "degC" in outcome.failures["2020-01-05"]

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
    assert (days / "out" / "report.html").read_text(encoding="utf-8").count("data:image/png") == 2


def test_a_time_dimension_gives_what_each_time_gives_alone(tmp_path, undrawn):
    field([1, 2]).to_netcdf(tmp_path / "in.nc")
    run(tmp_path, "all", inputs="in.nc")
    run(tmp_path, "one", inputs="in.nc", time=1)
    stacked, alone = (xr.load_dataset(tmp_path / out / "tree.nc") for out in ("all", "one"))
    xr.testing.assert_allclose(stacked.isel(time=1), alone)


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
    threads, fit = set(), Recipe.fit

    def noting_the_thread(*arguments):
        threads.add(threading.current_thread())
        return fit(*arguments)

    monkeypatch.setattr(Recipe, "fit", noting_the_thread)
    monkeypatch.setattr(tasks, "BYTES_A_PIXEL", 10**12)
    assert not run(days, inputs="day*.nc").failures
    assert threads == {threading.current_thread()}
