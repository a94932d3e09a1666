"""Each observation keeps its time, and each time gets its own result."""

import gc
import os
import tempfile

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import msss
from msss import MSSS, InputError, Mapper
from msss.data.times import Times
from msss.io.scene import Scene
from msss.io.timeline import TimeStep, group_steps
from msss.mapping.mapper import SkippedDateWarning
from msss.runtime import cache
from tests.cli.runs import TREE, field, stations, wave, write_config
from tests.command import in_process

QUICK = {"model": MSSS(**TREE), "random_state": 0}
TOWNS = pd.DataFrame({"town": ["a", "b"], "lon": [8.0, 12.0], "lat": [47.0, 50.0]})


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    return in_process(monkeypatch, capsys)


def warmth(result, name="mean"):
    """How far each time's map lies above the wave, which is the number of its day."""
    return (result[name] - wave(result.lon, result.lat)).mean(["lon", "lat"]).values.round(1)


def long_table(days=(1, 2, 3)):
    table = stations(60)
    return pd.concat(
        [table.assign(date=f"2020-01-{day:02}", heat=table.heat + 10 * day) for day in days],
        ignore_index=True,
    )


def grouped(*steps, window=None):
    timeline = Times([f"2020-01-01T{clock}" for _, clock, _ in steps])
    steps = [
        TimeStep(time, seconds, name, satellite)
        for time, seconds, (name, _, satellite) in zip(
            timeline.labels, timeline.seconds, steps, strict=True
        )
    ]
    return ["".join(step.input for step in group) for group in group_steps(steps, window)]


def test_east_goes_with_west_of_the_same_moment():
    east = [("A", "18:01:10", -75), ("B", "18:06:10", -75), ("C", "18:11:10", -75)]
    west = [("a", "18:01:19", -137), ("c", "18:11:01", -137)]
    assert grouped(*east, *west) == ["Aa", "B", "cC"]
    assert grouped(*east, *west, window=7) == ["AaB", "cC"]


def test_one_source_joins_only_at_the_very_same_time():
    scans = ("A", "18:00:00", -75), ("B", "18:01:00", -75), ("C", "18:01:00", -75)
    assert grouped(*scans) == ["A", "BC"]
    assert grouped(("A", "18:00:00", None), ("B", "18:00:10", None)) == ["A", "B"]


def test_files_and_a_dimension_give_one_cube_in_time_order(command):
    for name, day in zip("abc", (3, 1, 2), strict=True):
        field([day]).isel(lon=slice(20), lat=slice(20)).to_netcdf(f"{name}.nc")
    status, out, _ = command("fill", "*.nc", "--no-across-time", "--seed", 0, "-o", "cube.nc4")
    cube = xr.load_dataset("cube.nc4")
    assert status == 0 and "3 of 3 dates" in out
    assert cube.time.dt.day.values.tolist() == warmth(cube).tolist() == [1, 2, 3]

    data = field([3, 1, 2]).isel(lon=slice(20), lat=slice(20)).heat.transpose("lon", "time", "lat")
    result = msss.fill(data, across_time=False, random_state=0)
    assert result.filled.dims == data.dims
    xr.testing.assert_equal(result.filled.where(data.notnull()), data.sortby("time"))
    for name in result:
        np.testing.assert_allclose(result[name].transpose(*cube[name].dims), cube[name], rtol=1e-4)


def test_read_gives_each_observation_its_time_and_a_mapper_takes_that():
    data = field([1, 2])
    obs = msss.read(data)
    assert obs.time.dt.day.values.tolist() == [1] * 1256 + [2] * 1256 and "time" not in obs.attrs
    direct, through = (Mapper(**QUICK).fit(source) for source in (data, obs))
    pd.testing.assert_frame_equal(direct.predict(TOWNS), through.predict(TOWNS))
    assert through.description_["variable"] == "heat"
    xr.testing.assert_identical(msss.read(data, chunks=500).compute(), obs)


def test_steps_without_dates_keep_their_order():
    data = field([2, 1]).drop_vars("time")
    assert warmth(msss.fill(data, **QUICK)).tolist() == [2, 1]
    assert Mapper(**QUICK).fit(msss.read(data)).times_.tolist() == [0, 1]


def test_a_tables_gap_is_filled_from_its_own_date():
    table = long_table().sample(frac=1, random_state=0)
    truth = table.heat.copy()
    table.loc[[0, 61, 179], "heat"] = np.nan
    table.loc[5, "date"] = None
    result = msss.fill(table, **QUICK)
    assert result.index.equals(table.index) and result.filled.isna().sum() == 1
    np.testing.assert_allclose(result.filled.drop(5), truth.drop(5), atol=1)
    cube = msss.fill(table, spacing_km=100, **QUICK)
    assert cube.attrs["removed_no_time"] == 1
    np.testing.assert_allclose(cube["mean"].median(["x", "y"]).diff("time"), 10, atol=0.2)


def test_the_tables_of_a_series_follow_one_another(tmp_path):
    for day in (1, 2):
        long_table([day])[day:].to_csv(tmp_path / f"{day}.csv", index=False)
    msss.fill(tmp_path / "?.csv", out=tmp_path / "out.csv", **QUICK)
    rows = pd.read_csv(tmp_path / "out.csv")
    assert len(rows) == 117 and rows.filled.equals(rows.heat)


def test_a_dated_table_of_cells_returns_to_its_grid(tmp_path):
    data = field([1, 2])
    data.to_dataframe().reset_index().dropna().to_parquet(tmp_path / "cells.parquet")
    msss.fill(tmp_path / "cells.parquet", out=tmp_path / "out.nc", **QUICK)
    result = xr.load_dataset(tmp_path / "out.nc").sortby("lat")
    np.testing.assert_array_equal(result.filled.where(data.heat.notnull()), data.heat)
    assert result.filled.notnull().all()


def test_ambiguous_dates_are_refused_and_a_track_can_be_pooled():
    with pytest.raises(InputError, match="03/04/2020"):
        msss.fill(stations(20).assign(date=["03/04/2020", "04/05/2020"] * 10))
    track = stations(50).assign(time=pd.date_range("2020", periods=50, freq="min"))
    assert msss.fill(track, window_minutes=1e9, **QUICK)["mean"].notnull().all()
    np.testing.assert_array_equal(msss.read(track).time, track.time)


@pytest.mark.parametrize("files", [[[1, 2, 3, 4]], [[1], [4, 2, 3]], [[2, 3], [4, 1]]])
def test_a_window_pools_steps_wherever_they_lie_in_their_files(tmp_path, files):
    for number, days in enumerate(files):
        field(days).to_netcdf(tmp_path / f"{number}.nc")
    result = msss.fill(tmp_path / "*.nc", window_minutes=1440, **QUICK)
    assert result.time.dt.day.values.tolist() == [1, 3] and result.observations == 4 * 1256
    assert warmth(result).tolist() == [1.5, 3.5]


@pytest.mark.parametrize(
    ("time", "days"), [("2020-01-02", 2), (2, 3), (-1, 3), ("2020-01", [1, 2, 3])]
)
def test_a_time_chooses_among_files(tmp_path, time, days):
    for day in (1, 2, 3):
        field([day]).to_netcdf(tmp_path / f"day{day}.nc")
    assert warmth(msss.fill(tmp_path / "day*.nc", time=time, **QUICK)).tolist() == days


def test_a_cloudy_date_and_a_bad_file_are_reported_and_the_rest_finish(tmp_path):
    data = field([1, 2, 3])
    data.heat[1].values.flat[3:] = np.nan
    data.to_netcdf(tmp_path / "a.nc")
    (tmp_path / "b.nc").write_bytes(b"cut short")
    with pytest.warns(SkippedDateWarning, match=r"2020-01-02, b\.nc.*3 of 1,280 pixels"):
        result = msss.fill(tmp_path / "*.nc", **QUICK)
    assert result["mean"].count(["lon", "lat"]).values.tolist() == [1280, 0, 1280]
    assert result.filled[1].count() == 3


def test_the_calendar_is_kept_in_every_output(command):
    times = [cftime.Datetime360Day(2000, 2, day) for day in (27, 28)]
    data = field([1, 2]).assign_coords(time=times)
    result = msss.fill(data, save="fit.nc", **QUICK)
    msss.fill(data, out="out.zarr", **QUICK)
    TOWNS.to_csv("towns.csv")
    data.to_netcdf("in.nc")
    command("predict", "fit.nc", "--like", "in.nc", "-o", "all.nc")
    command("predict", "fit.nc", "--like", "in.nc", "--time", "2000-02-28", "-o", "one.nc")
    command("predict", "fit.nc", "--at", "towns.csv", "-o", "series.csv")
    grids = result, xr.open_zarr("out.zarr"), xr.load_dataset("all.nc")
    found = [grid.time.values.tolist() for grid in grids]
    assert found == [times] * 3 and xr.load_dataset("one.nc").time.item() == times[1]
    assert (
        msss.load("fit.nc").times_.tolist() == msss.read(data).time[::1256].values.tolist() == times
    )
    assert pd.read_csv("series.csv").time[1] == "2000-02-28T00:00:00"


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    path = tmp_path_factory.mktemp("series") / "fit.nc"
    Mapper(**QUICK).fit(field([1, 2, 4])).save(path)
    return msss.load(path)


def test_a_place_gets_a_series_or_the_date_of_its_row(series):
    rows = series.predict(TOWNS)
    assert rows.town.tolist() == [*"aaabbb"] and rows.time.dt.day.tolist() == [1, 2, 4] * 2
    np.testing.assert_allclose(rows["mean"], wave(rows.lon, rows.lat) + rows.time.dt.day, atol=0.2)
    dated = TOWNS.loc[[1, 0, 0]].assign(date=["2020-01-04 00:01", "2020-01-01", "2020-01-03"])
    np.testing.assert_allclose(series.predict(dated)["mean"], [*rows["mean"][[5, 0]], np.nan])
    np.testing.assert_allclose(series.predict(TOWNS, time="2020-01-02").sd, rows.sd[1::3])
    with pytest.raises(InputError, match=r"no fit for 2020-01-03.*Its times are 2020-01-01"):
        series.predict(TOWNS, time="2020-01-03")
    with pytest.raises(AttributeError, match="each of 3 dates"):
        series.model_  # noqa: B018


def test_draws_are_laid_out_as_predictions_are(series):
    rows, draws = series.predict(TOWNS), series.sample(TOWNS, 2000, 0)
    np.testing.assert_allclose(draws.mean(axis=1), rows["mean"], atol=0.01)
    np.testing.assert_allclose(draws.std(axis=1), rows.sd_field, rtol=0.1)
    where = {"like": field(), "region": [6, 45, 8, 46], "crop": True}
    grid, draws = series.predict(**where), series.sample(n_samples=200, random_state=0, **where)
    assert draws.dims == ("time", "lat", "lon", "draw") and grid["mean"].shape == (3, 5, 9)
    np.testing.assert_allclose(draws.mean("draw"), grid["mean"], atol=0.02)
    assert np.corrcoef(draws[0, 2, 4], draws[0, 2, 5])[0, 1] > 0.5


@pytest.mark.parametrize("source", ["own", "file", "array"])
def test_a_covariate_that_varies_in_time_is_matched_by_time(tmp_path, source):
    data, rng = field([1, 2]), np.random.default_rng(0)
    wet = field([3, 2, 1]).heat.copy(data=rng.normal(size=(3, 32, 40))).rename("wet")
    data = data.assign(heat=data.heat + wet, wet=wet)
    wet.assign_coords(time=wet.time + pd.Timedelta("13h")).to_netcdf(tmp_path / "wet.nc")
    given = {"own": "wet", "file": f"{tmp_path / 'wet.nc'}:wet", "array": wet}[source]
    Mapper(covariates=[given], **QUICK).fit(data, "heat").save(tmp_path / "fit.nc")
    like = tmp_path / "wet.nc" if source == "own" else data.heat
    result = msss.load(tmp_path / "fit.nc").predict(like=like)
    assert abs(result["mean"] - data.heat).max() < 0.6
    if source == "file":
        with pytest.raises(InputError, match="varies in time, and has no step for 2020-01-05"):
            Mapper(covariates=[given]).fit(field([5]))


@pytest.mark.parametrize(
    ("steps", "time", "expected"),
    [
        (["2020-01-15", "2020-02-15", "2020-03-15"], "2020-01-31T23", 0),
        (["2020-01-15", "2020-02-15", "2020-03-15"], "2020-04-01T00", None),
        (["2020-01-01", "2020-01-09", "2020-01-17"], "2020-01-22T00", 2),
        (["2020-01-01", "2020-01-09", "2020-01-17"], "2020-01-26T00", None),
        (["2019-07-01", "2020-07-01"], "2020-01-01T00", 1),
    ],
)
def test_the_step_that_stands_for_a_time(steps, time, expected):
    assert Times([f"{day}T00:00:00" for day in steps]).covering(f"{time}:00:00") == expected


def test_the_mask_of_cells_seen_on_some_date():
    data = field([1, 8])
    data.heat[:, :, :5] = np.nan
    result = msss.fill(data, mask="observed", **QUICK)
    assert (result.filled.notnull() == data.heat.notnull().any("time")).all()


def test_each_date_is_read_once(monkeypatch):
    reads, read = [], Scene.read
    monkeypatch.setattr(Scene, "read", lambda *arguments: reads.append(1) or read(*arguments))
    msss.fill(field([1, 2, 3]), **QUICK)
    assert len(reads) == 3


def test_a_cube_too_large_to_hold_gives_the_same_and_leaves_nothing(monkeypatch, tmp_path):
    data = field([1, 2, 3])
    expected = msss.fill(data, **QUICK)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cache, "HELD_BYTES", 0)
    result = msss.fill(data.chunk(time=2), **QUICK)
    gc.collect()
    assert result.filled.chunks and len(os.listdir(tmp_path)) == 1
    xr.testing.assert_identical(result.compute(), expected)
    del result
    gc.collect()
    assert not os.listdir(tmp_path)


def test_real_hours_make_a_cube_on_the_satellites_grid(command, data_dir):
    files, box = sorted(data_dir.glob("goes/hourly/*.nc"))[:3], "-65,-36,-62,-33"
    options = ["--region", box, "--crop", "--seed", 0, "--save", "fit.nc"]
    assert command("fill", *files, *options, "-o", "cube.nc")[0] == 0
    cube = xr.load_dataset("cube.nc", decode_coords="all")
    result = msss.fill(files, region=box, crop=True, random_state=0)
    np.testing.assert_allclose(result.filled, cube.filled, rtol=1e-6)
    towns = msss.load("fit.nc").predict([[-63.5, -34.5]])
    pytest.importorskip("rioxarray")
    for grid in (cube, result):
        there = grid["mean"].rio.reproject(4326).sel(x=-63.5, y=-34.5, method="nearest")
        np.testing.assert_allclose(there, towns["mean"], atol=1)
    assert (np.diff(towns["mean"]) > 2).all()  # a summer morning


def test_dates_cut_from_one_grid_at_different_places_keep_their_values(tmp_path):
    for day in (1, 2):
        field([day], west=4 + day).isel(lat=slice(None, None, 3 - 2 * day)).to_netcdf(
            tmp_path / f"{day}.nc"
        )
    result = msss.fill(tmp_path / "?.nc", **QUICK)
    observed, filled = xr.align(field([2], west=6).heat[0], result.filled[1])
    assert observed.shape == (32, 40) and filled.notnull().all()
    np.testing.assert_array_equal(filled.where(observed.notnull()), observed)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_time_bounds_reach_every_kind_of_result(tmp_path, calendar):
    clock = {"units": "days since 2020-01-01", "calendar": calendar, "bounds": "period"}
    means = field([1, 2]).assign_coords(time=("time", [45.0, 15], clock))
    means["period"] = ("time", "side"), [[30.0, 60], [0, 30]]
    means.heat.attrs["cell_methods"] = "depth: point time: mean"
    means.to_netcdf(source := tmp_path / "in.nc")
    data = xr.load_dataset(source)
    msss.fill(source, out=tmp_path / "fill.nc", save=tmp_path / "fit.nc", **QUICK)
    msss.fill(data, **QUICK).to_netcdf(tmp_path / "array.nc")
    msss.fill(data.isel(time=[1]), **QUICK).to_netcdf(tmp_path / "first.nc")
    msss.load(tmp_path / "fit.nc").predict(spacing_km=100, out=tmp_path / "predict.nc")
    msss.run(write_config(tmp_path, inputs="in.nc", holdout="none"), tmp_path / "run")
    for name in ("fill.nc", "array.nc", "first.nc", "predict.nc", "run/tree.nc"):
        result = xr.load_dataset(tmp_path / name)
        expected = data.period.sortby("time")[: result.sizes["time"]]
        np.testing.assert_array_equal(result[result.time.bounds], expected)
        assert result["mean"].cell_methods == "time: mean"
