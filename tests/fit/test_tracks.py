"""Rows with times of their own, from a table to predictions, draws, files and updates."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import msss
from msss.errors import InputError
from msss.fit.tracks import field, fitting

START, DAY = pd.Timestamp("2020-06-01"), pd.Timedelta("1D")
PLACES = ["lon", "lat", "time"]


def truth(table):
    """Return a synthetic field of waves, of which a third stand still."""
    rng, day = np.random.default_rng(0), (table.time - START) / DAY
    total = 15.0
    for number, size in enumerate(np.geomspace(0.2, 4, 60)):
        across, along, speed = size * rng.normal(size=3)
        phase = across * table.lon + along * table.lat + speed * day * (number % 3 > 0)
        total += 0.1 * size**-0.7 * np.cos(phase + rng.uniform(0, 7))
    return total


def observed(lon, lat, days):
    table = pd.DataFrame({"lon": lon, "lat": lat, "time": (START + days * DAY).round("s")})
    return table.assign(value=truth(table) + np.random.default_rng(1).normal(0, 0.1, len(table)))


def ships(count=2400, days=10):
    rng, day = np.random.default_rng(0), np.linspace(0, days, count, endpoint=False)
    speed, phase = rng.uniform([[[0.7]], [[0]]], [[[2]], [[7]]], (2, 2, 6))[
        ..., np.arange(count) % 6
    ]
    x, y = np.sin(day * speed + phase)
    return observed(5 + 5 * x, 45 + 4 * y, pd.Index(day))


def in_gaps(table):
    return (table.index % 6 + table.index // 120) % 5 == 2


def fitted(table, **settings):
    return msss.Mapper(random_state=0, **settings).fit(table, "value")


def scores(found, values):
    rmse = np.sqrt(np.mean((found["mean"].to_numpy() - values) ** 2))
    return rmse, np.mean((found.lower.to_numpy() < values) & (values < found.upper.to_numpy()))


@pytest.fixture(scope="module")
def table():
    return ships()


@pytest.fixture(scope="module")
def mapper(table):
    return fitted(table[~in_gaps(table)])


@pytest.fixture(scope="module")
def hidden(table):
    return table[in_gaps(table)]


def test_own_times_beat_daily_bins_with_honest_intervals(table, mapper, hidden):
    rmse, coverage = scores(mapper.predict(hidden[PLACES]), hidden.value)
    gappy = table.assign(value=table.value.mask(in_gaps(table)))
    binned = msss.fill(gappy, window_minutes=1440, random_state=0)[in_gaps(table)]
    assert rmse < 0.95 * scores(binned, hidden.value)[0]
    assert 0.9 < coverage < 0.99


def test_fill_predict_and_a_saved_model_agree_in_any_order(table, mapper, hidden, tmp_path):
    gappy = table.assign(value=table.value.mask(in_gaps(table))).sample(frac=1, random_state=0)
    filled = msss.fill(gappy, random_state=0, save=tmp_path / "fit.nc")
    expected = mapper.predict(hidden[PLACES])
    loaded = msss.load(tmp_path / "fit.nc").predict(hidden[PLACES])
    for found in (filled.loc[hidden.index], loaded):
        np.testing.assert_allclose(found[["mean", "sd"]], expected[["mean", "sd"]], rtol=1e-4)
    np.testing.assert_array_equal(filled.filled[gappy.value.notna()], gappy.value.dropna())


def test_a_row_with_a_time_is_predicted_as_a_place_at_that_time(mapper):
    times = START + pd.to_timedelta(["-30D", "1min", "3D 07:13:05", "400D"])
    rows = pd.DataFrame({"lon": 4.0, "lat": 46.0, "time": times})
    by_row = mapper.predict(rows)
    for time, mean in zip(times, by_row["mean"], strict=True):
        assert mapper.predict(rows[["lon", "lat"]][:1], time=time)["mean"].item() == pytest.approx(
            mean
        )
    grid = mapper.predict(spacing_km=100, time=[*times])
    np.testing.assert_array_equal(grid.time, times)
    assert grid["mean"].notnull().all()


def test_the_distribution_and_noisy_draws_follow_each_rows_time(mapper, hidden):
    rows = hidden[PLACES].sample(40, random_state=0)
    found = mapper.predict(rows, draws=400)
    np.testing.assert_allclose(mapper.predict_distribution(rows).sd, found.sd)
    draws = found.filter(like="draw_").to_numpy()
    inside = (found[["lower"]].to_numpy() < draws) & (draws < found[["upper"]].to_numpy())
    assert inside.mean() == pytest.approx(0.95, abs=0.02)


def test_max_gap_goes_by_each_rows_time(table, mapper):
    times = table.time.max() + pd.to_timedelta(["-2D", "1h", "5h"])
    found = mapper.predict(pd.DataFrame({"lon": 4.0, "lat": 46.0, "time": times}), max_gap="3h")
    assert found["mean"].notna().tolist() == [True, True, False]


def test_fill_maps_tracks_and_lists_stations_at_given_times(table):
    grid = msss.fill(table[:300], every="10h", spacing_km=200, max_distance_km=300, random_state=0)
    np.testing.assert_array_equal(grid.time, pd.date_range(START, periods=3, freq="10h"))
    assert (grid["mean"].notnull() == (grid.distance_to_data <= 300)).all()
    station = np.arange(90) % 3
    stations = observed(station, 40.0 + station**2, pd.Index(np.arange(90) / 31))
    found = msss.fill(stations, every="1D", random_state=0)
    assert (found.groupby("time").size().to_numpy() == [3, 3, 3]).all()
    np.testing.assert_allclose(found.filled, truth(found), atol=0.4)


def test_dates_fitted_alone_need_the_rows_pooled(table):
    with pytest.raises(InputError, match=r"times of their own.*window_minutes"):
        msss.fill(table, across_time=False)


def test_a_second_sensor_is_levelled(table, mapper, hidden):
    given = table[~in_gaps(table)]
    is_second = given.index % 2 == 1
    given = given.assign(value=given.value + 2 * is_second, sensor=np.where(is_second, "b", "a"))
    both = fitted(given, source="sensor", reference="a")
    assert both.sources_.offset["b"] == pytest.approx(2, abs=0.15)
    clean, found = (scores(one.predict(hidden[PLACES]), hidden.value) for one in (mapper, both))
    assert found[0] < 1.15 * clean[0]


def test_a_forecast_falls_back_to_what_lasts_and_its_sd_levels_off(table, mapper):
    last = table[PLACES].iloc[-1:]
    leads = pd.to_timedelta(["10min", "6h", "2D", "1000D", "2000D"])
    found = mapper.predict(pd.concat([last] * 5).assign(time=last.time.item() + leads))
    assert (np.diff(found.sd[:4]) > 0).all()
    np.testing.assert_allclose(*found[["mean", "sd"]].to_numpy()[3:], rtol=1e-3)
    assert 0.5 < found.sd.iloc[-1] / table.value.std() < 2


def test_draws_give_honest_means_over_time_whatever_else_is_asked(mapper):
    rng = np.random.default_rng(0)
    places = pd.DataFrame({"lon": rng.uniform(0, 10, 60), "lat": rng.uniform(41, 49, 60)})
    rows = places.merge(
        pd.DataFrame({"time": pd.date_range(START, periods=30, freq="8h")}), "cross"
    )
    draws = mapper.sample(rows, 100, random_state=1)
    means, true = draws.reshape(60, 30, -1).mean(axis=1), truth(rows).to_numpy().reshape(60, 30)
    z = (means.mean(axis=1) - true.mean(axis=1)) / means.std(axis=1)
    assert 0.6 < np.sqrt(np.mean(z**2)) < 1.4
    np.testing.assert_allclose(mapper.sample(rows[::97], 100, 1), draws[::97], atol=1e-3)


def test_spikes_and_a_stuck_sensor_are_set_aside_with_their_times(table, mapper, hidden):
    dirty = table[~in_gaps(table)].copy()
    bad = [*dirty.index[::50], *dirty.index[dirty.index % 6 == 0][101:113]]
    dirty.loc[bad, "value"] += np.r_[np.resize([4, -4], len(bad) - 12), [500] * 12]
    robust = fitted(dirty)
    assert {*robust.outliers_.time} == {*dirty.time[bad]}
    clean, found = (scores(one.predict(hidden[PLACES]), hidden.value) for one in (mapper, robust))
    assert found[0] < 1.1 * clean[0]
    assert fitted(dirty, outliers="keep").outliers_.empty


def test_covariates_errors_and_logs_apply(table):
    rng = np.random.default_rng(0)
    depth, error = rng.normal(size=len(table)), rng.choice([0.1, 1.0], len(table))
    latent = truth(table) - 15 + 0.5 * depth
    value = np.exp(latent)
    given = table.assign(
        depth=depth, value=value + 0.02 * value * error * rng.normal(size=len(table))
    )
    mapper = msss.Mapper(covariates=["depth"], transform="log", random_state=0)
    mapper.fit(given.assign(error=error * value), "value", error="error")
    effect = next(iter(mapper.field_.fit.summaries.values()))["model"]["covariates"]["depth"]
    assert effect["mean"] == pytest.approx(0.5, abs=0.005)
    np.testing.assert_allclose(mapper.predict(given[::40])["mean"], value[::40], rtol=0.06)
    with pytest.raises(InputError, match="'depth' is constant"):
        fitted(given.assign(depth=1.0), covariates=["depth"])


def test_a_covariate_that_varies_in_time_is_read_at_each_rows_time(table, mapper, hidden):
    hours = pd.date_range(START, periods=11 * 24, freq="h")
    tide = xr.DataArray(np.sin(np.arange(len(hours)) / 2), {"time": hours}, name="tide")
    tide = tide.expand_dims(lat=[35.0, 55.0], lon=[-5.0, 15.0], axis=[1, 2])
    values = table.value + np.sin((table.time - START) / pd.Timedelta("2h"))
    tidal = fitted(table.assign(value=values)[~in_gaps(table)], covariates=[tide])
    plain = scores(mapper.predict(hidden[PLACES]), hidden.value)[0]
    assert scores(tidal.predict(hidden[PLACES]), values[hidden.index])[0] < 1.1 * plain


def test_stations_with_irregular_times_keep_their_levels_and_the_daily_cycle():
    rng = np.random.default_rng(0)
    (lon, lat, level), station = rng.uniform(0, 6, (3, 8)), rng.integers(0, 8, 2000)
    days = pd.Index(np.sort(rng.uniform(0, 40, 2000)))
    table = observed(lon[station], 40 + lat[station], days)
    table["value"] += 2 * level[station] + 3 * np.cos(2 * np.pi * days)
    rmse, coverage = scores(
        fitted(table[days < 30]).predict(table[days >= 30]), table.value[days >= 30]
    )
    assert rmse < 1.4  # without the cycle it would be over 2, and without the levels over 3
    assert coverage > 0.75


def test_points_that_drift_between_shared_dates_keep_their_dates():
    rng, days = np.random.default_rng(0), pd.Index(np.arange(20).repeat(30) / 8)
    table = observed(rng.uniform(0, 6, 600), rng.uniform(40, 46, 600), days)
    mapper = fitted(table[table.index % 5 > 0])
    assert len(mapper.times_) == 20
    assert scores(mapper.predict(table[::5]), table.value[::5])[0] < 0.22


def test_an_update_holds_the_covariance_and_counts_a_row_once(table, tmp_path):
    early, late, places = table[:1700], table[1700:], table[PLACES][1600::20]
    fitted(early).save(tmp_path / "fit.nc")
    once, twice = msss.load(tmp_path / "fit.nc").update(late), msss.load(tmp_path / "fit.nc")
    scales = twice.field_.fit.model.process.scales
    for rows in (table[1500:1701], late[1:2], table[1600:], late):
        twice.update(rows)
    twice.save(tmp_path / "fit.nc")
    twice = msss.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(twice.field_.fit.model.process.scales, scales)
    assert twice.field_.counts.count == once.field_.counts.count == len(table)
    pd.testing.assert_frame_equal(twice.predict(places), once.predict(places))
    assert scores(once.predict(places), truth(places))[0] < 0.08


def test_a_record_of_many_blocks_predicts_as_well_as_one(table, mapper, hidden, monkeypatch):
    for module in (field, fitting):
        monkeypatch.setattr(module, "BLOCK_ROWS", 300)
    blocks = fitted(table[~in_gaps(table)])
    assert blocks.field_.fit.at("2020-06-01T00:00:00").kriging.rows.size < 1200
    whole, found = (scores(one.predict(hidden[PLACES]), hidden.value) for one in (mapper, blocks))
    assert found[0] < 1.1 * whole[0]


@pytest.mark.parametrize(
    ("name", "split", "most"), [("jason3", "hidden_last", 2.55), ("argo2016", "hidden", 1.26)]
)
def test_real_tracks(data_dir, name, split, most):
    table = pd.read_csv(data_dir / f"tracks/{name}.csv.gz", parse_dates=["time"])
    given, hidden = (table.loc[table[split] == flag, [*PLACES, "value"]] for flag in (0, 1))
    rmse, coverage = scores(fitted(given).predict(hidden[PLACES]), hidden.value)
    assert rmse <= most
    assert 0.92 <= coverage <= 0.98
