"""Forecasts, long records, few stations and sums over time. Synthetic, but for `real`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import msss
from tests.fit.test_series import as_cube
from tests.temporal.series import rms, smooth, weather


def table(values, lon, lat, step="D"):
    dates = pd.date_range("2021-01-01", periods=len(values), freq=step)
    places = {"lon": np.tile(lon, len(values)), "lat": np.tile(lat, len(values))}
    return pd.DataFrame({"date": dates.repeat(len(lon)), **places, "tmax": values.ravel()})


def network(rng, count, days):
    """Return stations with offsets, and weather that is alike nearby and lasts a few days."""
    lon, lat = rng.uniform((8, 47), (10, 48.5), (count, 2)).T
    km = np.hypot((lon[:, None] - lon) * 75, (lat[:, None] - lat) * 111)
    values = 2.5 * rng.normal(size=(days, count)) @ np.linalg.cholesky(np.exp(-km / 300)).T
    for day in range(1, days):
        values[day] += 0.7 * values[day - 1]
    return values + rng.normal(10, 2, count) + rng.normal(0, 0.3, values.shape), lon, lat


def filled(truth, hidden, lon, lat):
    """Return the mean's errors, and whether the intervals hold the truth."""
    result = msss.fill(table(np.where(hidden, np.nan, truth), lon, lat), "tmax", random_state=0)
    mean, lower, upper = (
        result[n].to_numpy().reshape(truth.shape) for n in ("mean", "lower", "upper")
    )
    return mean - truth, (lower <= truth) & (truth <= upper)


@pytest.fixture
def real(data_dir):
    rows = pd.read_csv(data_dir / "points/stations_daily.csv.gz", parse_dates=["date"])
    return rows.dropna(subset="tmax_f").assign(day=(rows.date - rows.date.min()).dt.days)


def fill_real(rows, hidden, draws=None):
    given = rows[["date", "lon", "lat"]].assign(tmax=rows.tmax_f.mask(hidden))
    return msss.fill(given, "tmax", draws=draws, random_state=0)[hidden]


@pytest.mark.parametrize(("count", "days"), [(5, 365), (14, 100)])
def test_few_stations_have_honest_intervals(count, days):
    rng = np.random.default_rng(0)
    truth, lon, lat = network(rng, count, days)
    truth -= 9 * np.cos(np.arange(days)[:, None] * 2 * np.pi / 365)
    hidden = np.repeat(rng.random((days // 5, count)) < 0.2, 5, axis=0)
    assert 0.92 <= filled(truth, hidden, lon, lat)[1][hidden].mean() < 0.995


@pytest.mark.parametrize("count", [2, 4])
def test_the_fewest_stations_are_filled_from_each_other(count):
    rng = np.random.default_rng(0)
    truth = rng.normal(10, 4, (60, 1)) + rng.normal(0, 2, count) + rng.normal(0, 0.3, (60, count))
    hidden = np.arange(truth.size).reshape(truth.shape) % 7 == 5
    errors, _ = filled(truth, hidden, *rng.uniform((8, 47), (9, 48), (count, 2)).T)
    assert rms(errors[hidden]) < 0.6


@pytest.mark.parametrize("count", [6, 30])
def test_a_long_outage_keeps_the_stations_offset_even_before_its_first_value(count):
    rng = np.random.default_rng(0)
    lon, lat, offset = (
        rng.uniform(5, 10, count),
        rng.uniform(45, 49, count),
        rng.normal(0, 3, count),
    )
    offset[:2] = 4, -4
    season = np.linspace(0, 15, 130)[:, None] + 3 * rng.normal(size=(130, 1))
    truth = offset + season + rng.normal(0, 0.3, (130, count))
    hidden = np.zeros(truth.shape, bool)
    hidden[30:, 0] = hidden[:100, 1] = True
    errors, covered = filled(truth, hidden, lon, lat)
    assert rms(errors[hidden]) < 0.45
    assert covered[hidden].mean() > 0.9


def test_a_pixel_that_fails_for_good_keeps_its_offset():
    truth = weather(np.random.default_rng(1), 80, (10, 12))
    truth[:, 4, 5] += 6
    values = truth.copy()
    values[20:, 4, 5] = np.nan
    result = msss.fill(as_cube(values), outliers="keep", random_state=0)[{"lat": 4, "lon": 5}]
    errors = (result["mean"].values - truth[:, 4, 5])[60:]
    assert rms(errors) < 0.4
    assert rms(errors / result.sd.values[60:]) < 1.5


def test_seventy_blank_days_are_filled_with_no_step(real):
    hidden = real.day.between(25, 94)
    result = fill_real(real, hidden)
    assert real.tmax_f[hidden].between(result.lower, result.upper).mean() >= 0.92
    by_day = result[["mean", "sd"]].groupby([real.station, real.day]).mean().groupby("station")
    steps = by_day.diff().abs().query("31 < day < 89").groupby("day").mean()
    assert (steps.max() < 0.05 * result.sd.mean()).all()


def test_means_of_draws_are_honest_in_outages_and_at_stations_left_out(real):
    rows = real[real.day < 45]
    left_out = rows.station.isin(rows.station.unique()[::3])
    hidden = left_out | (rows.day - rows.groupby("station").ngroup() % 31).between(0, 13)
    draws = fill_real(rows, hidden, 200).filter(like="draw_")
    for kind in (left_out, hidden & ~left_out):
        means = draws[kind[hidden]].groupby(rows.station).mean()
        truth = rows.tmax_f[kind].groupby(rows.station).mean()
        assert truth.between(*means.quantile([0.025, 0.975], axis=1).to_numpy()).mean() >= 0.9
        assert rms(means.mean(axis=1) - truth) > 0.4 * rms(means.std(axis=1))


def test_a_trend_from_draws_is_honest():
    rng, shape = np.random.default_rng(6), (96, 20, 20)
    truth = 2 * smooth(rng, shape, (1, 6, 6)) + smooth(rng, shape, (15, 1, 1))
    truth += 0.2 * rng.normal(size=shape)
    hidden = (np.arange(96) >= 40)[:, None, None] & (rng.random(shape[1:]) < 0.3)
    result = msss.fill(as_cube(np.where(hidden, np.nan, truth)), draws=100, random_state=0)
    true, drawn = (np.tensordot(np.arange(96) - 47.5, x, (0, -3)) for x in (truth, result.draws))
    low, high = np.quantile(drawn, [0.025, 0.975], axis=0)
    assert ((low <= true) & (true <= high))[hidden[-1]].mean() >= 0.9


def test_draws_depend_on_neither_the_other_places_nor_the_other_times():
    cube = as_cube(weather(np.random.default_rng(0), 8, (16, 24)))
    mapper = msss.Mapper(random_state=0).fit(cube)
    places = [(5.3, 45.3), (7.0, 46.2)]
    times = ["2020-06-03", "2020-06-03T12:00", "2020-06-20"]
    together = mapper.sample(places, 3, random_state=0, time=times).reshape(2, 3, 3)[1]
    alone = [mapper.sample(places[1:], 3, random_state=0, time=time)[0] for time in times]
    np.testing.assert_allclose(alone, together, atol=5e-3)


@pytest.mark.parametrize(("step", "period", "count"), [("2h", 12, 30), ("14D", 365.25 / 14, 5)])
def test_a_forecast_falls_back_to_each_sites_cycle_and_variation(step, period, count, tmp_path):
    rng = np.random.default_rng(4)
    values, lon, lat = network(rng, count, 180)
    cycle = np.cos(2 * np.pi * np.arange(180)[:, None] / period) * rng.normal(12, 3, count)
    rows = table(values + cycle, lon, lat, step)
    msss.Mapper(random_state=0).fit(rows[: 110 * count], "tmax").save(tmp_path / "fit.nc")
    result = msss.load(tmp_path / "fit.nc").predict(rows[110 * count :].drop(columns="tmax"))
    mean, sd = (result[name].to_numpy().reshape(70, count) for name in ("mean", "sd"))
    assert rms((mean - cycle[110:] - values[:110].mean(0))[30:]) < 1.6
    assert sd[0].mean() < 0.9 * sd[30:].mean()
    assert 0.9 < sd[30:].mean() / (2.5 / np.sqrt(1 - 0.7**2)) < 1.6  # the cycle is in doubt too


def test_the_yearly_cycle_follows_the_calendar():
    rng = np.random.default_rng(5)
    times = xr.date_range("1900-01-01", periods=60, freq="MS", calendar="360_day", use_cftime=True)
    values = 10 * np.cos(np.arange(60) * np.pi / 6)[:, None, None] + rng.normal(0, 0.2, (60, 2, 3))
    mapper = msss.Mapper(random_state=0).fit(as_cube(values).assign_coords(time=times))
    far = mapper.predict([(5.1, 45.0)], time=["1935-01-01", "1935-07-01"])
    np.testing.assert_allclose(far["mean"], [10, -10], atol=0.3)


def test_an_update_adds_to_a_stored_climatology_of_the_same_size(tmp_path):
    values, lon, lat = network(np.random.default_rng(6), 5, 70)
    values[20:, 0] = np.nan
    rows = table(values, lon, lat).dropna()
    is_old, places = rows.date < "2021-03-01", np.column_stack([lon, lat]).tolist()
    msss.Mapper(random_state=0).fit(rows[is_old], "tmax").save(tmp_path / "fit.nc")
    mapper = msss.load(tmp_path / "fit.nc")
    before = mapper.field_.fit.climatology
    after = mapper.update(rows[~is_old]).field_.fit.climatology
    assert [sorted(one.counts) for one in (before, after)] == [[20, *[59] * 4], [20, *[70] * 4]]
    whole = msss.Mapper(random_state=0).fit(rows, "tmax")
    found, expected = (
        one.predict(places, time=["2021-03-11", "2021-06-01"]) for one in (mapper, whole)
    )
    np.testing.assert_allclose(found[["mean", "sd"]], expected[["mean", "sd"]], atol=0.15)


def test_a_station_that_its_neighbours_predict_badly_has_wider_intervals():
    rng = np.random.default_rng(7)
    lon, lat, is_rough = *rng.uniform((5, 45), (10, 49), (40, 2)).T, np.arange(40) % 4 == 0
    truth = rng.normal(0, 5, (40, 1)) + rng.normal(size=(40, 40)) * np.where(is_rough, 2, 0.5)
    truth += rng.normal(0, 3, 40)
    hidden = rng.random(truth.shape) < 0.15
    covered = filled(truth, hidden, lon, lat)[1]
    assert covered[hidden & is_rough].mean() > 0.82  # one variance for all would cover 0.7


def test_a_six_hour_forecast_with_a_weather_model_is_honest(data_dir):
    data = xr.load_dataset(data_dir / "conus/land_temperature.nc")
    is_last = data.time > data.time[-7]
    given = data[["LST", "DQF"]].assign(LST=data.LST.where(~is_last))
    options = {"covariates": [f"{data_dir}/conus/gfs.nc:t2m"], "mask": data.land == 1}
    result = msss.fill(given, "LST", quality=[0, 1], random_state=0, **options)
    truth = data.LST.where(is_last & (data.DQF == 0) & (data.land == 1))
    assert ((result["mean"] - truth) ** 2).mean() < 1.7**2
    assert ((result.lower < truth) & (truth < result.upper)).sum() / truth.count() > 0.91
