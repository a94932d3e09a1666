"""Runs of a series in which the dates borrow from each other."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from msss.cli import figures
from msss.temporal import windows
from tests.cli.runs import field, run

BORROWING = {"inputs": "day*.nc", "models": {"default": {}}, "holdout": "none"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Eight small days, in windows of four."""
    monkeypatch.setattr(figures, "write_figures", lambda *_, **__: None)
    monkeypatch.setattr(windows, "BLOCK", 2)
    monkeypatch.setattr(windows, "WINDOW", 4)
    for day in range(1, 9):
        small(day).to_netcdf(tmp_path / f"day{day}.nc")
    return tmp_path


def small(day):
    ground = np.random.default_rng(0).normal(size=(12, 16))
    return field([day]).isel(lat=slice(8, 20), lon=slice(8, 24)) + xr.DataArray(
        ground, dims=("lat", "lon")
    )


def stack(folder, out="out"):
    return xr.load_dataset(folder / out / "default.nc")


def test_a_new_file_refits_only_the_dates_that_it_can_inform(folder):
    run(folder, **BORROWING)
    before = stack(folder)
    assert run(folder, **BORROWING).result["reused"] == 8
    small(9).to_netcdf(folder / "day9.nc")
    reused = run(folder, **BORROWING).result["reused"]
    assert 4 <= reused < 8
    # Only ground that a window never saw rests on the whole record.
    assert (abs(stack(folder)["mean"] - before["mean"])[:reused].median(["x", "y"]) < 1e-4).all()
    run(folder, "afresh", **BORROWING)
    xr.testing.assert_identical(stack(folder), stack(folder, "afresh"))


def test_an_interrupt_a_bad_file_and_an_empty_day_lose_nothing(folder):
    def interrupt(stage):
        if "2 of" in stage and stage.endswith("Fitting dates"):
            raise KeyboardInterrupt

    (folder / "day3.nc").write_bytes(b"cut short")
    (small(6) * np.nan).to_netcdf(folder / "day6.nc")
    with dask.config.set(num_workers=1), pytest.raises(KeyboardInterrupt):
        run(folder, listener=interrupt, **BORROWING)
    outcome = run(folder, **BORROWING)
    assert [*outcome.failures] == ["day3.nc"]
    assert 1 < outcome.result["reused"] < 7
    run(folder, "unbroken", **BORROWING)
    xr.testing.assert_identical(stack(folder), stack(folder, "unbroken"))
    level = stack(folder)["mean"].median(["x", "y"]).to_series()
    assert level[pd.Timestamp("2020-01-06")] == pytest.approx(level.iloc[[3, 5]].mean(), abs=0.3)
