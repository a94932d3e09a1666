"""Series in which each date borrows from the others. All data here are synthetic."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import msss
from tests.temporal.series import clouds, rms, smooth, weather

SHAPE = (10, 24, 32)


def as_cube(values, step="D"):
    dates, rows, columns = values.shape
    return xr.DataArray(
        values,
        {
            "time": pd.date_range("2020-06-01", periods=dates, freq=step),
            "lat": ("lat", 45 + np.arange(rows) / 10, {"units": "degrees_north"}),
            "lon": ("lon", 5 + np.arange(columns) / 10, {"units": "degrees_east"}),
        },
        name="heat",
    )


def covered(result, truth, where):
    return np.mean(((result.lower.values <= truth) & (truth <= result.upper.values))[where])


@pytest.fixture(scope="module")
def series():
    """The truth, its gaps and a fit without the fifth date. One lake is never seen."""
    rng = np.random.default_rng(0)
    truth = weather(rng, SHAPE[0], SHAPE[1:])
    hidden = clouds(rng, SHAPE)
    hidden[:, 4:7, 4:7] = hidden[7] = True
    cube = as_cube(np.where(hidden, np.nan, truth))
    return truth, hidden, cube, msss.Mapper(random_state=0).fit(cube.drop_isel(time=4))


def test_gaps_empty_dates_and_places_never_seen_are_filled(series):
    truth, hidden, cube, mapper = series
    result = mapper.predict(like=cube[0])
    truth, hidden = np.delete(truth, 4, 0), np.delete(hidden, 4, 0)
    never, errors = hidden.all(0), result["mean"].values - truth
    assert not mapper.failures_
    assert rms(errors[hidden & ~never]) < 0.5
    assert 0.92 < covered(result, truth, hidden & ~never) < 0.995
    assert covered(result, truth, 6) > 0.9
    assert result.sd.values[:, never].min() > 2 * np.median(result.sd.values[hidden])
    assert covered(result, truth, hidden & never) > 0.8


def test_a_saved_series_predicts_at_and_between_its_times(series, tmp_path):
    truth, _, cube, mapper = series
    mapper.save(tmp_path / "fit.nc")
    loaded, times = msss.load(tmp_path / "fit.nc"), ["2020-06-03", "2020-06-05"]
    result = loaded.predict(like=cube[0], time=times)
    xr.testing.assert_allclose(result, mapper.predict(like=cube[0], time=times))
    seen = cube.notnull().any("time").values
    assert rms((result["mean"][1].values - truth[4])[seen]) < 0.4
    assert covered(result.isel(time=1), truth[4], seen) > 0.9
    assert loaded.predict(like=cube[0], time="2020-07-01").sd.mean() > result.sd[1].mean()
    fit, at = mapper.field_.fit.at("2020-06-03T00:00:00"), {"lon": np.r_[6.03], "lat": np.r_[46.02]}
    assert pickle.loads(pickle.dumps(fit)).predictive(at).mean == fit.predictive(at).mean


def test_draws_have_the_stated_spread_and_persist_under_a_lasting_cloud():
    rng = np.random.default_rng(1)
    truth = smooth(rng, SHAPE, (2, 1.5, 1.5)) + 0.02 * rng.normal(size=SHAPE)
    values = truth.copy()
    values[3:7, 4:20, 8:24] = values[5] = np.nan
    mapper = msss.Mapper(random_state=0).fit(as_cube(values))
    places = pd.DataFrame({"lon": [6.5, 6.6, 7.0], "lat": [46.2, 46.2, 46.0]})
    stated = mapper.predict(places)
    draws = mapper.sample(places, 600, random_state=0)
    errors = (draws - stated[["mean"]].values) / stated[["sd_field"]].values
    np.testing.assert_allclose(errors.std(1), 1, atol=0.15)
    errors = errors.reshape(3, 10, -1)
    assert np.corrcoef(errors[0, 4], errors[0, 5])[0, 1] > 0.6
    assert abs(np.corrcoef(errors[0, 1], errors[0, 8])[0, 1]) < 0.15
    assert np.corrcoef(errors[0, 4], errors[1, 4])[0, 1] > 0.4


def test_one_seed_draws_the_same_fields_at_whatever_places(series):
    places = pd.DataFrame({"lon": [7.5, 6.0, 5.5], "lat": [46.5, 46.0, 45.5]})
    times = ["2020-06-03", "2020-06-05", "2020-06-08"]  # fitted, between two dates, and empty
    together, alone = (series[3].sample(at, 4, 0, time=times) for at in (places, places[1:2]))
    np.testing.assert_allclose(together.reshape(3, 3, 4)[1], alone, atol=1e-4)


def test_dates_that_share_nothing_are_fitted_alone():
    rng = np.random.default_rng(2)
    shape = (6, 32, 32)
    truth = smooth(rng, shape, (0, 3, 3)) + 0.1 * rng.normal(size=shape)
    hidden = clouds(rng, shape)
    cube = as_cube(np.where(hidden, np.nan, truth))
    across, alone = (
        rms((msss.fill(cube, across_time=across, random_state=0)["mean"].values - truth)[hidden])
        for across in (True, False)
    )
    assert across == pytest.approx(alone, rel=1e-6)


def test_errors_a_transform_and_bounds_hold_across_dates():
    rng = np.random.default_rng(3)
    truth = np.exp(weather(rng, 6) / 4)
    error = np.where(rng.uniform(size=truth.shape) < 0.2, 0.5, 0.02)
    hidden = clouds(rng, truth.shape)
    values = np.where(hidden, np.nan, truth * np.exp(error * rng.normal(size=truth.shape)))
    data = xr.Dataset({"heat": as_cube(values), "error": as_cube(error * values)})
    weighted, plain = (
        msss.fill(data, "heat", error=column, transform="log", bounds=(0, 30), random_state=0)
        for column in ("error", None)
    )
    assert weighted.lower.min() > 0
    assert weighted.upper.max() <= 30
    errors = [
        np.median(np.abs(np.log(result["mean"].values / truth))[hidden])
        for result in (weighted, plain)
    ]
    assert errors[0] < 0.8 * errors[1]


def test_a_series_that_piles_up_on_zero_stays_above_it():
    rng = np.random.default_rng(6)
    snow = weather(rng, 5).clip(0)
    result = msss.fill(as_cube(np.where(clouds(rng, snow.shape), np.nan, snow)), random_state=0)
    assert result["mean"].min() >= result.lower.min() == 0
    assert rms(result["mean"].values - snow) < 0.3


def table(rng, lon, lat, field, **more):
    frames = [
        pd.DataFrame({"lon": x, "lat": y, "date": f"2020-06-{day + 1:02}", **more}).assign(
            heat=field(x, y, day) + 0.05 * rng.normal(size=len(x))
        )
        for day, (x, y) in enumerate(zip(lon, lat, strict=True))
    ]
    return pd.concat(frames, ignore_index=True)


def test_a_station_keeps_its_own_record_and_a_covariate_its_effect():
    rng = np.random.default_rng(4)
    lon, lat, height = rng.uniform((5, 44, 0), (15, 52, 2), (60, 3)).T
    offset = rng.normal(size=60)
    data = table(
        rng,
        [lon] * 8,
        [lat] * 8,
        lambda x, y, day: np.sin(x / 3 + day) - 6 * height + offset,
        height=height,
    )
    outage = (data.date == "2020-06-04") & (data.index % 6 == 0)
    mapper = msss.Mapper(covariates=["height"], random_state=0).fit(data[~outage], "heat")
    asked = data[outage].drop(columns="heat")
    at_stations = mapper.predict(asked)
    assert rms(at_stations["mean"].values - data.heat[outage].values) < 0.25
    nearby = asked.assign(lon=asked.lon + 0.2)
    assert mapper.predict(nearby).sd.min() > 0.6
    for places in (asked, nearby):
        higher = mapper.predict(places.assign(height=places.height + 1))
        np.testing.assert_allclose(higher["mean"] - mapper.predict(places)["mean"], -6, atol=0.7)


def test_swaths_that_never_repeat_a_place_share_their_ground():
    rng = np.random.default_rng(5)
    lon, lat = rng.uniform(0, 4, (2, 8, 1200))

    def field(x, y, day):
        return np.sin(9 * x) * np.sin(7 * y) + np.sin(x + day / 3)

    data = table(rng, lon, lat, field)
    cloud = (data.date == "2020-06-04") & (np.hypot(data.lon - 2, data.lat - 2) < 1.2)
    result = (
        msss.Mapper(random_state=0)
        .fit(data[~cloud], "heat")
        .predict(data[cloud].drop(columns="heat"))
    )
    errors = result["mean"].values - data.heat[cloud].values
    assert rms(errors) < 0.22  # a date alone cannot do better than 0.5
    assert np.mean(np.abs(errors) < 1.96 * result.sd) > 0.88


@pytest.mark.parametrize(("name", "most"), [("albedo_texas", 0.0040), ("madrid", 0.86)])
def test_real_cubes(data_dir, name, most):
    data = xr.load_dataset(data_dir / "cubes" / f"{name}.nc")
    truth, hidden = data.value.values, data.hidden.values == 1
    mapper = msss.Mapper(random_state=0).fit(data.value.where(~hidden))
    dates = np.flatnonzero(hidden.any((1, 2)))
    result = mapper.predict(like=data.value[0], time=dates.tolist())
    result, truth, hidden = result.squeeze(), truth[dates].squeeze(), hidden[dates].squeeze()
    assert rms((result["mean"].values - truth)[hidden]) < most
    assert 0.92 < covered(result, truth, hidden) < 0.98
