"""The times of a result: `time`, `every`, `max_gap` and `time_to_data`; and `interval`."""

import datetime

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from scipy import ndimage

import msss
from msss import InputError
from msss.data.times import Times
from msss.fit import fitting
from msss.predict.times import Duration, regular_times, usual_step
from tests.cli.runs import run
from tests.command import in_process

DAYS = pd.date_range("2020-07-01", periods=12)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    return in_process(monkeypatch, capsys)


@pytest.fixture(scope="module")
def cube():
    """Five cloudy days of eight, with one cell that is never seen."""
    data = msss.synthetic.cube(8).temperature[[0, 1, 2, 6, 7], ::4, ::5].copy()
    data[:, 3, 3] = np.nan
    return data


@pytest.fixture(scope="module")
def whole(cube):
    return msss.fill(cube, random_state=0)


def stations():
    """Return a long table of ten stations, and which rows to lose: some, and all of one day's."""
    rng = np.random.default_rng(0)
    sites = pd.DataFrame({"station": [f"S{i}" for i in range(10)]})
    sites["lon"], sites["lat"] = rng.uniform((8, 47), (10, 48), (10, 2)).round(3).T
    table = pd.DataFrame({"date": DAYS}).merge(sites, how="cross")
    weather, climate = np.repeat(rng.normal(0, 3, 12), 10), np.tile(rng.normal(0, 1, 10), 12)
    table["tmax"] = (25 + weather + climate + rng.normal(0, 0.2, 120)).round(2)
    return table, (np.arange(120) % 17 == 5) | (table.date == DAYS[6]).to_numpy()


def days_to_data(data, times):
    apart = np.abs(times[:, None] - data.time.values) / np.timedelta64(1, "D")
    days = np.where(data.notnull(), apart[..., None, None], np.inf).min(axis=1)
    return np.where(np.isinf(days), np.nan, days)


@pytest.mark.parametrize(
    ("given", "hours"),
    [
        ("6h", 6),
        ("6H", 6),
        ("1D", 24),
        ("d", 24),
        ("2 days", 48),
        ("30min", 0.5),
        ("1 week", 168),
        ("1h30min", 1.5),
        ("PT3H", 3),
        (datetime.timedelta(1), 24),
        (np.timedelta64(2, "h"), 2),
    ],
)
def test_a_length_of_time_is_read_as_it_is_typed(given, hours):
    assert Duration.parse("every", given).seconds == 3600 * hours


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": "often"}, "length of time"),
        ({"every": "0D"}, "length of time"),
        ({"max_gap": "-1D"}, "length of time"),
        ({"max_gap": ""}, "length of time"),
        ({"every": 1}, "Give its unit"),
        ({"max_gap": 3}, "Give its unit"),
        ({"every": "1s", "time": ["2024-07-01", "2030-01-01"]}, "over the limit"),
        ({"interval": 90}, "between 0 and 1"),
        ({"time": ["2024-07-04"], "across_time": False}, "no time that matches"),
    ],
)
def test_mistakes_are_refused(cube, options, message):
    with pytest.raises(InputError, match=message):
        msss.fill(cube, **options)


def test_regular_times_follow_the_calendar_and_keep_the_dates():
    months = Times(["2020-01-16T12:00:00", "2020-02-15T12:00:00", "2020-04-16T00:00:00"])
    assert usual_step(months) == "1month"
    assert regular_times(months, "1M") == sorted([*months.labels, "2020-03-16T12:00:00"])
    ends = Times(["2020-01-31T00:00:00", "2020-03-31T00:00:00"])
    assert regular_times(ends, "MS")[1] == "2020-02-29T00:00:00"
    model = Times(["2001-02-29T00:00:00", "2001-03-01T00:00:00"], "360_day")
    assert regular_times(model, "1D")[1] == "2001-02-30T00:00:00"
    scans = Times(["2020-01-01T00:01:17", "2020-01-01T02:01:16"])
    assert regular_times(scans, "1h") == sorted([*scans.labels, "2020-01-01T01:01:17"])
    assert regular_times(Times(["3", "5", "9"]), 2) == ["3", "5", "7", "9"]
    assert usual_step(Times(["0", "2", "4", "7"])) is None


def test_a_chosen_date_is_that_of_the_whole_cube_and_alone_is_fitted(cube, whole, monkeypatch):
    fits, task = [], fitting._residual_task
    monkeypatch.setattr(fitting, "_residual_task", lambda *given: fits.append(1) or task(*given))
    xr.testing.assert_allclose(msss.fill(cube, time=-1, random_state=0), whole.isel(time=[-1]))
    assert len(fits) == 1
    alone = msss.fill(cube, time=-1, across_time=False, random_state=0)
    xr.testing.assert_equal(alone, msss.fill(cube[[-1]], random_state=0))


def test_every_adds_times_and_leaves_the_dates_as_they_are(cube, whole):
    result = msss.fill(cube, every="1D", random_state=0)
    assert result.indexes["time"].equals(pd.date_range("2024-07-01", periods=8))
    xr.testing.assert_allclose(result.sel(time=cube.time), whole)
    np.testing.assert_array_equal(result.time_to_data, days_to_data(cube, result.time.values))
    assert result.filled.notnull().all()
    assert result.sd[4].mean() > result.sd[2].mean()
    near = msss.fill(cube, every="1D", max_gap="1D", random_state=0)
    assert near.filled[4].isnull().all()
    xr.testing.assert_allclose(near.drop_isel(time=4), result.drop_isel(time=4), rtol=1e-3)


def test_time_to_data_on_other_places_is_that_of_the_pixel_under_each(cube, whole):
    finer = cube[0].interp(lon=cube.lon.values[:-1].repeat(2) + np.resize([0, 0.1], 48))
    result = msss.fill(cube, like=finer, random_state=0)
    np.testing.assert_array_equal(
        result.time_to_data, whole.time_to_data[..., :-1].values.repeat(2, -1)
    )
    assert "time_to_data" not in msss.fill(cube[0])


def test_python_commands_configs_and_saved_models_agree(cube, command, tmp_path):
    cube.to_netcdf("in.nc")
    expected = msss.fill(cube, every="1D", max_gap="1D", interval=0.8, random_state=0)
    flags = "--every", "1D", "--max-gap", "1D", "--interval", "0.8"
    _, said, _ = command("fill", "in.nc", *flags, "--seed", 0, "--save", "fit.nc", "-o", "a.nc")
    assert "3 of 8 times have no observation" in said
    assert "1 lie beyond --max-gap" in said
    assert "80% intervals" in said
    command("predict", "fit.nc", "--like", "in.nc", *flags, "-o", "b.nc")
    keys = {"inputs": "in.nc", "models": {"m": {}}, "grid": "native", "holdout": "none"}
    run(tmp_path, series={"every": "1D", "max_gap": "1D"}, interval=0.8, **keys)
    for path in "a.nc", "b.nc", tmp_path / "out/m.nc":
        written = xr.load_dataset(path)
        np.testing.assert_allclose(written.lower, expected.lower, rtol=1e-6)
        assert "80% interval" in written.upper.long_name
    report = (tmp_path / "out/report.html").read_text()
    assert "80% interval" in report
    assert "95% interval" not in report


def test_a_run_of_one_date_borrows_from_the_others(cube, whole, tmp_path):
    cube.to_netcdf(tmp_path / "in.nc")
    keys = {"inputs": "in.nc", "models": {"m": {}}, "grid": "native", "holdout": "gaps"}
    assert run(tmp_path, time=-1, **keys).result["time"].startswith("2024-07-08")
    written = xr.load_dataset(tmp_path / "out/m.nc")
    np.testing.assert_allclose(written["mean"], whole["mean"][-1], rtol=1e-6)


def test_empty_dates_are_reported(cube, command):
    cube.reindex(time=pd.date_range("2024-07-01", periods=8)).to_netcdf("in.nc")
    _, said, _ = command("fill", "in.nc", "-o", "out.nc")
    assert "on 5 of 8 dates" in said
    assert "2 days from a time with data" in said
    assert "3 of 8 times have no observation" in said


def test_absent_rows_are_named_and_every_adds_them(command):
    table, lost = stations()
    table[~lost].to_csv("in.csv", index=False)
    _, said, _ = command("fill", "in.csv", "-o", "out.csv")
    assert f"{lost.sum()} of the 120 rows" in said
    assert "--every 1D" in said
    _, said, _ = command("fill", "in.csv", "--every", "1D", "-o", "out.csv")
    assert "absent" not in said
    result = pd.read_csv("out.csv", parse_dates=["date"])
    pd.testing.assert_frame_equal(result[[*table]], table.assign(tmax=table.tmax.mask(lost)))
    np.testing.assert_array_equal(result.filled[~lost], table.tmax[~lost])
    assert (result.time_to_data > 0).tolist() == lost.tolist()
    outage = lost & (table.date != DAYS[6])
    assert np.abs(result.filled - table.tmax)[outage].mean() < 0.6


SHAPES = {
    "by station": lambda table: table.sort_values(["station", "date"], ignore_index=True),
    "indexed": lambda table: table.set_index(["date", "station"]),
    "day first": lambda table: table.assign(
        date=(table.date + DAYS.freq * 9).dt.strftime("%d/%m/%Y")
    ),
    "digits": lambda table: table.assign(date=table.date.dt.strftime("%Y%m%d").astype(int)),
    "zoned": lambda table: table.assign(date=table.date.dt.tz_localize("Asia/Tokyo")),
    "parts": lambda table: table.assign(year=2020, month=7, day=table.date.dt.day).drop(
        columns="date"
    ),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_added_rows_take_the_tables_own_form(shape):
    table, lost = stations()
    full = shape(table.assign(tmax=table.tmax.mask(lost)))
    result = msss.fill(full.dropna(), every="1D", random_state=0)
    pd.testing.assert_frame_equal(result[[*full]], full, check_dtype=False)
    assert result.filled.notna().all()


def test_rows_are_added_across_files_and_for_a_forecast(command):
    table, lost = stations()
    for day, rows in table[~lost].groupby("date"):
        rows.to_csv(f"{day:%j}.csv", index=False)
    assert command("fill", "1*.csv", "--every", "1D", "-o", "out.csv")[0] == 0
    assert pd.read_csv("out.csv").station.tolist() == table.station.tolist()
    chosen = msss.fill(table, time=["2020-07-12", "2020-07-14"], random_state=0)
    assert chosen.date.dt.day.tolist() == [12] * 10 + [14] * 10
    assert chosen.time_to_data.tolist() == [0] * 10 + [2] * 10


def test_a_gap_row_is_placed_by_its_station(command):
    table, lost = stations()
    table["tmax"] = table.tmax.mask(lost)
    bare = table.assign(lon=table.lon.mask(lost), lat=table.lat.mask(lost))
    pd.testing.assert_frame_equal(*(msss.fill(one, random_state=0) for one in (bare, table)))
    bare.loc[5, "station"] = "unknown"
    bare.to_csv("in.csv", index=False)
    assert "1 rows that have no place" in command("fill", "in.csv", "-o", "out.csv")[1]
    assert np.flatnonzero(pd.read_csv("out.csv").filled.isna()).tolist() == [5]


def test_a_moving_platform_is_not_placed():
    table, lost = stations()
    table = table.assign(lon=table.lon + table.date.dt.day / 10)
    assert msss.read(table.assign(lon=table.lon.mask(lost))).sizes["obs"] == (~lost).sum()


def test_a_zones_sd_does_not_depend_on_what_else_is_asked(cube):
    rng = np.random.default_rng(0)
    values = 5 * ndimage.gaussian_filter(rng.normal(size=(210, 210)), 1)
    axes = dict.fromkeys(("lat", "lon"), np.arange(210) / 30)
    scene = xr.DataArray(values + rng.normal(0, 0.1, values.shape), axes)
    zones = {f"{x} {y}": shapely.box(x, y, x + 1, y + 1) for x in range(7) for y in range(7)}
    mapper = msss.Mapper(random_state=0).fit(scene)
    alone, among = (mapper.zonal(some, like=scene) for some in ({"0 0": zones["0 0"]}, zones))
    pd.testing.assert_frame_equal(alone, among[:1], rtol=1e-4)
    mapper, zone = msss.Mapper(random_state=0).fit(cube), {"west": shapely.box(-103, 34, -99, 38)}
    alone, among = (mapper.zonal(zone, like=cube, time=time).sd for time in (-1, [0, -1]))
    assert alone[0] == pytest.approx(among[1])


def test_the_interval_has_its_level_in_tables_zones_and_figures(tmp_path):
    table, _ = stations()
    mapper, places = msss.Mapper(random_state=0).fit(table), table[["lon", "lat"]][:2]
    result = mapper.predict(places, time=3, interval=0.5)
    expected = mapper.predict_distribution(places, 3).interval(0.5)
    np.testing.assert_allclose([result.lower, result.upper], expected)
    mapper.predict(places, interval=0.5, out=tmp_path / "out.csv")
    for shown in mapper.predict(places, interval=0.5), tmp_path / "out.csv":
        assert "50% interval" in [text.get_text() for text in msss.plot(shown).legends[0].texts]
    zone = mapper.zonal({"all": shapely.box(8, 47, 10, 48)}, spacing_km=20, time=3, interval=0.5)
    assert (zone.upper - zone.lower)[0] == pytest.approx(2 * 0.6757 * zone.sd[0], rel=1e-3)


def track():
    """Return a ship's rows, ten minutes apart over four days, with none on the third."""
    steps = np.r_[:288, 432:576]
    table = pd.DataFrame({"time": DAYS[0] + pd.to_timedelta(10 * steps + 3, "min")})
    table = table.assign(lon=10 + 2 * np.sin(steps / 19), lat=40 + 2 * np.sin(steps / 31))
    noise = np.random.default_rng(0).normal(0, 0.1, len(steps))
    return table.assign(wind=np.sin(table.lon) + np.cos(table.lat + steps / 200) + noise)


def test_tracks_are_mapped_at_regular_times_and_within_max_gap(tmp_path):
    table, grid = track(), xr.Dataset(coords={"lon": np.r_[8:12:9j], "lat": np.r_[38:42:9j]})
    options = {"every": "12h", "max_gap": "1h", "like": grid}
    maps = msss.fill(table, **options, save=tmp_path / "fit.nc", random_state=0)
    assert maps.indexes["time"].equals(pd.date_range(DAYS[0], periods=8, freq="12h"))
    assert maps["mean"].isnull().all(["lat", "lon"]).values.nonzero()[0].tolist() == [5]
    in_cell = table[(abs(table.lon - 10) < 0.25) & (abs(table.lat - 40) < 0.25)].time
    days = (in_cell - maps.time.values[3]).abs().min() / pd.Timedelta("1D")
    assert maps.time_to_data[3].sel(lon=10, lat=40) == pytest.approx(days)
    mapper = msss.load(tmp_path / "fit.nc")
    xr.testing.assert_allclose(mapper.predict(**options)["mean"], maps["mean"])
    times = ["2020-07-03 00:50", "2020-07-03 00:55"]
    rows = mapper.predict(pd.DataFrame({"lon": 10, "lat": 40, "time": times}), max_gap="1h")
    assert rows["mean"].isna().tolist() == [False, True]
    with pytest.raises(InputError, match="not those of stations"):
        msss.fill(table, every="12h", out=tmp_path / "out.csv")


def test_stations_that_report_at_their_own_times_get_regular_rows():
    table, _ = stations()
    table["date"] += pd.to_timedelta(np.random.default_rng(0).integers(0, 86_400, 120), "s")
    result = msss.fill(table, every="2D", random_state=0)
    assert result.groupby("station").date.diff().dropna().unique().tolist() == [pd.Timedelta("2D")]
    assert len(result) == result.filled.count() == 60
    assert result.time_to_data.between(0, 1, inclusive="neither").all()
