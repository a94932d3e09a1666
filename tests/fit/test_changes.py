"""Abrupt changes in synthetic albedo: no outliers, narrow quiet days, and doubt under cloud."""

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from scipy.ndimage import gaussian_filter

import msss
from tests.command import in_process

SIDE, DAYS = 24, 24
TIMES = pd.date_range("2021-01-01", periods=DAYS)
day = np.arange(DAYS)[:, None, None]
y, x = np.indices((SIDE, SIDE)) / SIDE
patch = np.hypot(x - 0.4, y - 0.5) < 0.25


def smooth(rng, width, side=SIDE):
    field = gaussian_filter(rng.standard_normal((side, side)), width)
    return (field - field.mean()) / field.std()


def albedo(change, overcast=slice(0), seed=0):
    """Return the truth, and what is seen of it between clouds."""
    rng = np.random.default_rng(seed)
    truth = 0.2 + 0.02 * smooth(rng, 3) + change + rng.normal(0, 0.005, (DAYS, SIDE, SIDE))
    cloud = np.stack([smooth(rng, 3) > 0.5 for _ in truth])
    cloud[overcast] = True
    truth = xr.DataArray(truth, {"time": TIMES, "lat": 44 + y[:, 0], "lon": x[0]}, name="albedo")
    return truth, truth.where(~cloud)


def coverage(result, truth, where):
    return ((result.lower <= truth) & (truth <= result.upper)).values[where].mean()


def width(result, where):
    return (result.upper - result.lower).values[where].mean()


def places(where):
    return pd.DataFrame({"lon": x[where], "lat": 44 + y[where]})


@pytest.fixture(scope="module")
def snowfall():
    """Return the truth and a fit: snow falls on day 11, and days 10 to 13 are overcast."""
    truth, seen = albedo(0.45 * (x < 0.75) * (day >= 11), slice(10, 14))
    return truth, seen, msss.Mapper(random_state=0).fit(seen)


def test_snow_that_two_days_saw_on_hilltops_is_no_outlier():
    hills = smooth(np.random.default_rng(3), 1) > 1.3
    _, seen = albedo(0.45 * hills * (day >= 10) * (day < 12))
    both = hills & seen[10:12].notnull().all("time").values
    assert both.sum() > 20
    assert msss.fill(seen, random_state=0).outlier.values[10:12, both].mean() < 0.05


def test_a_speck_is_an_outlier_but_a_small_burn_is_not():
    _, seen = albedo(0)
    seen[:, 5, 5:7] = 0.2 - 0.15 * (day[:, 0] >= DAYS - 2) + seen[:, 5, 5:7].fillna(0.2) / 1000
    seen[8, 15, 15] = 0.6
    flagged = msss.fill(seen, random_state=0).outlier.values
    assert flagged[8, 15, 15]
    assert not flagged[:, 5, 5:7].any()


@pytest.mark.parametrize(
    "change",
    [
        0.45 * (x < 0.75) * (day >= 10),
        0.45 * (x < 0.75) * (day >= 14),
        0.45 * (x < 1) * (day < 12),
        0.45 * (x < 0.75) * ((14 - day) / 4).clip(0, 1),
        -0.12 * patch * (day >= 13),
    ],
    ids=["early snow", "late snow", "sudden melt", "slow melt", "burn"],
)
def test_overcast_days_are_covered_and_quiet_days_stay_narrow(change):
    truth, seen = albedo(change, slice(10, 14))
    result, hidden = msss.fill(seen, random_state=0), seen.isnull().values
    for date in range(10, 14):
        assert coverage(result, truth, date) > 0.85
        assert coverage(result, truth, (day == date) & (change[0] != change[-1])) > 0.85
    for quiet in (hidden & (day < 7), hidden & (day > 17)):
        assert width(result, quiet) < 0.025
        assert coverage(result, truth, quiet) > 0.9


@pytest.mark.parametrize(
    ("change", "dates"),
    [
        (0.45 * (x < 0.75) * (day >= 11), (9, 13)),
        (0.45 * (x < 0.75) * ((14 - day) / 4).clip(0, 1), (10, 15)),
        (0.45 * (x < 0.75) * (day >= 11) * np.exp((11 - day) / 15), (11, 18)),
    ],
    ids=["snow", "melt", "snow that ages"],
)
def test_neighbours_tell_when_a_hidden_change_happened(change, dates):
    truth, seen = albedo(change)
    result = msss.fill(seen, random_state=0)
    hidden = seen.isnull().values & (day >= dates[0]) & (day < dates[1])
    assert np.sqrt(np.mean((result["mean"] - truth).values[hidden] ** 2)) < 0.012
    assert width(result, hidden) < 0.05
    assert coverage(result, truth, hidden) > 0.9


@pytest.mark.parametrize("dates", [(10, 12), (DAYS - 1, DAYS), (0, 1)])
def test_neighbours_show_a_flood_that_a_place_never_saw(dates):
    truth, seen = albedo(-0.12 * (x < 0.6) * (day >= dates[0]) * (day < dates[1]))
    seen[slice(*dates)] = truth[slice(*dates)].where(np.abs(y - 0.5) > 0.1)
    result = msss.fill(seen, random_state=0)
    hidden = seen.isnull().values & (day == dates[0])
    assert np.abs((result["mean"] - truth).values[hidden]).mean() < 0.02
    assert coverage(result, truth, hidden) > 0.9


def test_the_chance_of_snow_follows_elapsed_time(snowfall):
    _, seen, mapper = snowfall
    at = places((x < 0.7) & seen[[9, 14]].notnull().all("time").values)
    for time in ("2021-01-11", "2021-01-12 12:00", "2021-01-14"):
        share = (pd.Timestamp(time) - TIMES[9]) / (TIMES[14] - TIMES[9])
        new = mapper.predict_distribution(at, time=time)
        np.testing.assert_allclose(1 - new.cdf(0.42), share, atol=0.01)
        np.testing.assert_allclose(new.sd, 0.45 * np.sqrt(share * (1 - share)), rtol=0.05)
        np.testing.assert_allclose(new.mean.mean(), 0.2 + 0.45 * share, atol=0.01)


def test_absent_dates_are_as_uncertain_as_blank_ones(snowfall):
    truth, seen, mapper = snowfall
    absent = msss.Mapper(random_state=0).fit(seen.drop_isel(time=range(10, 14)))
    one, other = (fit.predict(like=truth[0], time="2021-01-13") for fit in (mapper, absent))
    for layer in ("mean", "lower", "upper"):
        assert np.abs(one[layer] - other[layer]).mean() < 0.005


def test_a_draw_changes_once_and_with_its_neighbours(snowfall):
    _, seen, mapper = snowfall
    at = places((x < 0.7) & seen[[9, 14]].notnull().all("time").values)
    is_snow = mapper.sample(at, 200, 0, time=TIMES[9:15]).reshape(len(at), 6, 200) > 0.42
    assert (np.diff(is_snow.astype(int), axis=1) >= 0).all()
    np.testing.assert_allclose(is_snow.mean((0, 2)), np.linspace(0, 1, 6), atol=0.1)
    assert (is_snow[1:, 2] == is_snow[:-1, 2]).mean() > 0.9


def test_a_zone_is_either_bare_or_snowy(snowfall):
    truth, _, mapper = snowfall
    zones = {"west": shapely.box(0, 44, 0.6, 44.9), "east": shapely.box(0.85, 44, 0.95, 44.9)}
    table = mapper.zonal(zones, like=truth[0], time=10).set_index("zone")
    assert table.lower["west"] == pytest.approx(0.2, abs=0.02)
    assert table.upper["west"] == pytest.approx(0.65, abs=0.02)
    assert table.upper["east"] - table.lower["east"] < 0.02


def test_the_doubt_is_saved(snowfall, tmp_path):
    truth, _, mapper = snowfall
    mapper.save(tmp_path / "fit.nc")
    loaded = msss.load(tmp_path / "fit.nc")
    for time in (11, "2021-01-12 06:00"):
        before, after = (
            one.predict(like=truth[0], time=time, above=0.4) for one in (mapper, loaded)
        )
        xr.testing.assert_allclose(before, after)
        assert (after.upper - after.lower).median() > 0.4


def test_the_command_says_what_it_found(snowfall, tmp_path, monkeypatch, capsys):
    snowfall[1].to_netcdf(tmp_path / "in.nc")
    _, said, _ = in_process(monkeypatch, capsys)(
        "fill", tmp_path / "in.nc", "-o", tmp_path / "o.nc"
    )
    assert "Found 432 abrupt changes of a place, most first seen on 2021-01-15" in said


def test_an_update_confirms_a_change_on_the_last_date():
    truth, seen = albedo(-0.15 * (np.hypot(x - 0.5, y - 0.5) < 0.02) * (day >= DAYS - 2))
    seen[-2:] = truth[-2:]
    mapper, at = msss.Mapper(random_state=0).fit(seen[:-1]), places((x == 0.5) & (y == 0.5))
    assert mapper.predict(at, time=-1)["mean"].item() > 0.15
    mapper.update(seen[-1])
    for time in (-1, "2021-01-25"):
        burnt = mapper.predict(at, time=time)["mean"].item()
        assert burnt == pytest.approx(truth.values[-1, SIDE // 2, SIDE // 2], abs=0.02)


@pytest.mark.parametrize(("count", "days"), [(6, 120), (60, 30)])
def test_stations(count, days):
    rng, dates = np.random.default_rng(1), np.arange(days)[:, None]
    lon, lat = rng.uniform(10, 12, (2, count))
    truth = rng.normal(0.2, 0.02, count) + 0.45 * (dates >= 15) * (lon > np.quantile(lon, 0.3))
    truth = truth + rng.normal(0, 0.005, truth.shape) + rng.normal(0, 0.003, dates.shape)
    outage, stray = (dates >= 14) & (dates < 18) & (lon > 0), rng.random(truth.shape) < 0.1
    coords = {"time": pd.date_range("2021-01-01", periods=days), "station": np.arange(count)}
    truth = xr.DataArray(truth, coords, name="albedo")
    truth = truth.assign_coords(lon=("station", lon), lat=("station", lat))
    result = msss.fill(truth.where(~(outage | stray)), random_state=0)
    quiet = stray & (np.abs(dates - 16) > 5)
    assert result.outlier.sum() <= 1
    assert coverage(result, truth, outage) > 0.85
    assert coverage(result, truth, quiet) > 0.85
    assert width(result, quiet) < 0.035
