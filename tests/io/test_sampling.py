"""Covariates are interpolated in space and time; classes, masks and periods are not."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import msss

RNG = np.random.default_rng(0)
LON, LAT = np.arange(0.0, 12), np.arange(50.0, 40, -1)
PLACES = pd.DataFrame({"lon": RNG.uniform(1, 10, 200), "lat": RNG.uniform(42, 49, 200), "v": 1.0})


def grid(function, lon=LON, **attrs):
    values = function(lon, LAT[:, None]) + np.zeros((len(LAT), len(lon)))
    return xr.DataArray(values, {"lat": LAT, "lon": lon}, name="z", attrs=attrs)


def bowl(lon, lat):
    return 0.3 * lon**2 - 0.1 * lon * lat + lat


def sampled(covariate, places=PLACES):
    return msss.read(places, "v", covariates=[covariate]).z.values


@pytest.mark.parametrize("layout", ["as it is", "transposed", "south first"])
def test_a_quadratic_is_interpolated_exactly(layout):
    z = grid(bowl)
    z = {"as it is": z, "transposed": z.T, "south first": z[::-1]}[layout]
    np.testing.assert_allclose(sampled(z), bowl(PLACES.lon, PLACES.lat), atol=5e-3)


def test_a_grid_without_axes_is_interpolated():
    row, column = np.indices((14, 16))
    lon, lat = column - 1 + 0.1 * row, 39.5 + row - 0.1 * column
    coords = {"lon": (("y", "x"), lon), "lat": (("y", "x"), lat)}
    z = xr.DataArray(lon - 2 * lat, coords, ("y", "x"), name="z")
    np.testing.assert_allclose(sampled(z), PLACES.lon - 2 * PLACES.lat, atol=0.02)


def test_a_global_grid_has_no_seam():
    z = grid(lambda lon, _: np.sin(np.radians(lon)), np.arange(0.0, 360, 10))
    places = pd.DataFrame({"lon": [-8, -5, -3, 3], "lat": 45.0, "v": 1.0})
    np.testing.assert_allclose(sampled(z, places), np.sin(np.radians(places.lon)), atol=2e-3)


def test_a_gap_neither_grows_nor_shrinks():
    z = grid(bowl).where(lambda z: z.lon != 5)
    outside = PLACES[abs(PLACES.lon - 5) > 0.5]
    np.testing.assert_allclose(sampled(z), bowl(outside.lon, outside.lat), atol=1.0)


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        (lambda lon, _: lon > 5, {}),
        (lambda lon, lat: 10 * ((lon + lat) % 7), {}),
        (lambda lon, lat: lon + 12 * lat, {"standard_name": "land_cover"}),
        (lambda lon, _: 67.3 * lon % 360, {"units": "degree", "long_name": "aspect"}),
    ],
)
def test_classes_and_directions_are_not_smeared(values, attrs):
    expected = values(PLACES.lon.round(), PLACES.lat.round())
    np.testing.assert_allclose(sampled(grid(values, **attrs)), expected)


def test_a_mask_is_not_smeared():
    kept = msss.read(PLACES, "v", mask=grid(lambda lon, _: 0.37 * (lon > 5)))
    assert kept.lon.values.tolist() == PLACES.lon[PLACES.lon > 5.5].tolist()


def through_time(hours):
    times = pd.Timestamp("2021-06-01") + pd.to_timedelta(hours, "h")
    return (grid(bowl) + xr.DataArray(np.square(hours) / 10, {"time": times})).rename("z")


def test_each_row_gets_the_value_of_its_own_time():
    hours = RNG.integers(6 * 60, 18 * 60, len(PLACES)) / 60
    places = PLACES.assign(time=pd.Timestamp("2021-06-01") + pd.to_timedelta(hours, "h"))
    obs = msss.read(places, "v", covariates=[through_time(np.arange(0, 25, 6))])
    hours = (obs.time - np.datetime64("2021-06-01")) / np.timedelta64(1, "h")
    np.testing.assert_allclose(obs.z, bowl(obs.lon, obs.lat) + hours**2 / 10, atol=0.01)


def test_a_step_that_stands_for_a_period_is_held(tmp_path):
    places, flat = PLACES.assign(time=pd.Timestamp("2021-06-02 04:00")), sampled(grid(bowl))
    np.testing.assert_allclose(sampled(through_time([0, 24, 48]), places), flat + 57.6)
    six_hourly = through_time([18, 24, 30, 36]).to_dataset()
    starts = six_hourly.time.values
    six_hourly["ends"] = ("time", "two"), np.c_[starts, starts + np.timedelta64(6, "h")]
    six_hourly.time.attrs["bounds"] = "ends"
    six_hourly.to_netcdf(tmp_path / "z.nc", encoding={"time": {"units": "hours since 2021-06-01"}})
    np.testing.assert_allclose(sampled(f"{tmp_path / 'z.nc'}:z", places), flat + 57.6)


def test_tracks_are_predicted_with_the_covariate_of_each_rows_time():
    hours = RNG.uniform(6, 42, 900).round(2)
    lon, lat = RNG.uniform(1, 10, 900), RNG.uniform(42, 49, 900)
    time = pd.Timestamp("2021-06-01") + pd.to_timedelta(hours, "h")
    truth = bowl(lon, lat) + hours**2 / 10
    rows = pd.DataFrame({"lon": lon, "lat": lat, "time": time, "v": RNG.normal(truth, 0.05)})
    mapper = msss.Mapper(covariates=[through_time(np.arange(0, 49))], random_state=0)
    result = mapper.fit(rows[:800], "v").predict(rows[800:])
    np.testing.assert_allclose(result["mean"], result["v"], atol=0.3)
