"""Score forecasts, long outages, networks of a few stations, and sums over time from draws.

    python scripts/benchmark_records.py [forecasts] [outages] [few] [sums] [scaling]

The KAUST data are simulated, and the records called synthetic are made here. The others are NOAA's
daily maxima of summer 1993.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from measure import data_files, print_table

import msss

SCORES = ["RMSE", "Interval score", "Coverage"]


def scores(result: pd.DataFrame, truth: pd.Series) -> list[float]:
    mean, low, high, y = (*result[["mean", "lower", "upper"]].to_numpy().T, truth.to_numpy())
    penalty = 40 * ((low - y).clip(0) + (y - high).clip(0))
    return [np.mean((mean - y) ** 2) ** 0.5, np.mean(high - low + penalty), np.mean(penalty == 0)]


def stations() -> pd.DataFrame:
    rows = pd.read_csv(data_files("points/stations_daily.csv.gz")[0], parse_dates=["date"])
    rows = rows.dropna(subset="tmax_f").rename(columns={"tmax_f": "truth"})
    rows = rows.sort_values("date", kind="stable").reset_index(drop=True)
    return rows.assign(day=(rows.date - rows.date.min()).dt.days, hidden=rows.hidden == 1)


def synthetic(count: int, days: int, seed: int) -> pd.DataFrame:
    """Return stations with offsets and seasons of their own, and 10-day outages."""
    rng = np.random.default_rng(seed)
    lon, lat = rng.uniform((8, 47), (10, 48.5), (count, 2)).T
    km = np.hypot((lon[:, None] - lon) * 75, (lat[:, None] - lat) * 111)
    weather = 2.5 * rng.normal(size=(days, count)) @ np.linalg.cholesky(np.exp(-km / 300)).T
    hidden = np.zeros((days, count), bool)
    for day in range(1, days):
        weather[day] += 0.7 * weather[day - 1]
        hidden[day : day + 10] |= rng.random(count) < 0.01
    season = np.cos(np.arange(days) * 2 * np.pi / 365.25)[:, None] * rng.normal(-9, 1.5, count)
    truth = rng.normal(10, 2, count) + season + weather + rng.normal(0, 0.3, weather.shape)
    day, station = np.indices(truth.shape).reshape(2, -1)
    date = pd.Timestamp("2019-01-01") + pd.to_timedelta(day, "D")
    columns = {"date": date, "day": day, "station": station, "lon": lon[station]}
    return pd.DataFrame(columns).assign(
        lat=lat[station], truth=truth.ravel(), hidden=hidden.ravel()
    )


def given(rows: pd.DataFrame, hidden: pd.Series) -> pd.DataFrame:
    return rows[["date", "lon", "lat"]].assign(value=rows.truth.mask(hidden))


def fill(rows: pd.DataFrame, hidden: pd.Series, draws: int | None = None) -> pd.DataFrame:
    """Return the result at the hidden rows, with their truth."""
    result = msss.fill(given(rows, hidden), "value", draws=draws, random_state=0)
    return pd.concat([result, rows[["station", "day", "truth"]]], axis=1)[hidden]


def forecast(rows: pd.DataFrame, hidden: pd.Series) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.nc")
        msss.Mapper(random_state=0).fit(given(rows, hidden)[~hidden], "value").save(path)
        return msss.load(path).predict(rows[["date", "lon", "lat"]][hidden])


def forecasts() -> Iterator[list]:
    yield ["Forecast from a saved model", *SCORES]
    rows = pd.read_csv(data_files("points/kaust_2a_7.csv.gz")[0], parse_dates=["time"])
    rows, hidden = rows.rename(columns={"time": "date", "value": "truth"}), rows.hidden == 1
    yield ["kaust_2a_7, the last 10 times", *scores(forecast(rows, hidden), rows.truth[hidden])]
    rows = synthetic(30, 3 * 365, 0)
    hidden = rows.day >= 2 * 365
    yield ["Synthetic, a year from two", *scores(forecast(rows, hidden), rows.truth[hidden])]


def outages() -> Iterator[list]:
    yield ["Hidden", *SCORES]
    real, made = stations(), synthetic(30, 2 * 365, 1)
    tenth = real.station.isin(real.station.unique()[::10])
    cases = {
        "14 days at each station": (real, real.hidden),
        "70 days at all stations": (real, real.day.between(25, 94)),
        "90 days at a tenth of the stations": (real, tenth & (real.day >= 33)),
        "Synthetic: 200 days of 730, at 4 of 30": (made, (made.station < 4) & (made.day < 200)),
    }
    for name, (rows, hidden) in cases.items():
        result = fill(rows, hidden)
        yield [name, *scores(result, result.truth)]


def few() -> Iterator[list]:
    yield ["Stations", "Count", *SCORES]
    real = stations()
    places = real.groupby("station")[["lon", "lat"]].first()
    for count in (2, 5, 8, 10, 14, 24):
        centres = places.iloc[:: max(count, 8) * 2].to_numpy()
        near = (((places - centre) ** 2).sum(axis=1).nsmallest(count).index for centre in centres)
        networks = {
            "Real": [real[real.station.isin(some)].reset_index(drop=True) for some in near],
            "Synthetic": [synthetic(count, 365, seed) for seed in range(1 + 10 // count)],
        }
        for name, tables in networks.items():
            result = pd.concat(fill(rows, rows.hidden) for rows in tables)
            yield [name, count, *scores(result, result.truth)]


def sums() -> Iterator[list]:
    yield ["From 200 draws", "Coverage", "RMSE over the draws' sd", "Cases"]
    real = stations()
    early, ten = real[real.day < 45], real[real.station.isin(real.station.unique()[:10])]
    third, fifth = (real.station.isin(real.station.unique()[::step]) for step in (3, 5))
    cases = {
        "Mean of a 14-day outage": (real, real.hidden, 0),
        "The same, among 10 stations": (ten.reset_index(), ten.reset_index().hidden, 0),
        "Mean of 45 days at a station left out": (early, third[early.index], 0),
        "Trend of 123 days, of which the last 80 are hidden": (real, fifth & (real.day >= 43), 1),
    }
    for name, (rows, hidden, power) in cases.items():
        result = fill(rows, hidden, draws=200)
        weights = (result.day - rows.day.mean()) ** power
        both = (
            result.filter(regex="^draw_|truth").mul(weights, axis=0).groupby(result.station).sum()
        )
        truth = both.pop("truth")
        covered = truth.between(*both.quantile([0.025, 0.975], axis=1).to_numpy()).mean()
        ratio = np.mean((both.mean(axis=1) - truth) ** 2) / both.var(axis=1).mean()
        yield [name, covered, ratio**0.5, len(truth)]


def scaling() -> Iterator[list]:
    yield ["Synthetic days, at 10 stations", "CPU seconds"]
    for days in (60, 365, 3650):
        rows, start = synthetic(10, days, 0), time.process_time()
        fill(rows, rows.hidden)
        if days > 60:  # the first warms up
            yield [days, time.process_time() - start]


if __name__ == "__main__":
    tests = {test.__name__: test for test in (forecasts, outages, few, sums, scaling)}
    for name in sys.argv[1:] or tests:
        table = tests[name]()
        print_table(next(table), table)
