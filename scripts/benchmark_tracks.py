"""Predict held-out rows of real tracks with msss and with GPBoost, and time longer records.

    python scripts/benchmark_tracks.py [--methods NAME ...] [--data NAME ...] [--no-scaling]

The CPU time covers the fit and the prediction with sd, after a small warm-up fit. GPBoost comes
with the `benchmark` extra. It gets a quadratic in latitude and its Matérn covariance in space and
time, on the unit sphere, by Vecchia's method with 20 neighbours. The longer records are synthetic.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from measure import data_files, in_new_process, print_table

import msss
from msss.geo.sphere import unit_vectors
from msss.kernels.student_t import NORMAL_MARGIN

SPLITS = {"jason3": ["hidden", "hidden_rows", "hidden_last"], "argo2016": ["hidden", "hidden_rows"]}
PLACES = ["lon", "lat", "time"]
# Rows and days.
RECORDS = [(20_000, 6), (200_000, 6), (200_000, 60), (2_000_000, 600)]


def with_msss(given: pd.DataFrame, places: pd.DataFrame) -> pd.DataFrame:
    return msss.Mapper(random_state=0).fit(given).predict(places)


def with_gpboost(given: pd.DataFrame, places: pd.DataFrame, smoothness: float) -> pd.DataFrame:
    import gpboost

    def inputs(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        days = (table.time - given.time.min()) / pd.Timedelta("1D")
        return np.c_[days, unit_vectors(table.lon, table.lat)], np.vander(table.lat / 90, 3)

    (points, trend), (new_points, new_trend) = inputs(given), inputs(places)
    model = gpboost.GPModel(
        gp_coords=points,
        cov_function="matern_space_time",
        cov_fct_shape=smoothness,
        gp_approx="vecchia",
        num_neighbors=20,
    )
    model.fit(y=given.value.to_numpy(), X=trend)
    found = model.predict(gp_coords_pred=new_points, X_pred=new_trend, predict_var=True)
    mean, margin = found["mu"], NORMAL_MARGIN * np.sqrt(found["var"])
    return pd.DataFrame(
        {"mean": mean, "lower": mean - margin, "upper": mean + margin}, places.index
    )


METHODS = {
    "msss": with_msss,
    "gpboost-0.5": partial(with_gpboost, smoothness=0.5),
    "gpboost-1.5": partial(with_gpboost, smoothness=1.5),
}


def scored(method: Callable, table: pd.DataFrame, hidden: pd.Series) -> list[float]:
    """Return the RMSE, interval score and coverage on the hidden rows, and the CPU seconds."""
    given, places = table.loc[~hidden, [*PLACES, "value"]], table.loc[hidden, PLACES]
    method(given.sample(500, random_state=0), places[:50])
    started = time.process_time()
    found = method(given, places)
    seconds, truth = time.process_time() - started, table.value[hidden]
    outside = (found.lower - truth).clip(0) + (truth - found.upper).clip(0)
    rmse = ((found["mean"] - truth) ** 2).mean(skipna=False) ** 0.5
    score = (found.upper - found.lower + 40 * outside).mean()
    return [rmse, score, (outside == 0).mean(), round(seconds, 2)]


def synthetic_orbit(rows: int, days: int) -> pd.DataFrame:
    """Return a polar orbiter's noisy view of some travelling waves."""
    rng, day = np.random.default_rng(0), np.linspace(0, days, rows)
    angle = 2 * np.pi * 12.8 * day
    lat = np.degrees(np.arcsin(0.91 * np.sin(angle)))
    lon = (np.degrees(np.arctan2(0.41 * np.sin(angle), np.cos(angle))) - 361 * day) % 360
    value, places = rng.normal(0, 0.2, rows), unit_vectors(lon, lat)
    for size in np.geomspace(2, 40, 30):
        phase = size * places @ rng.normal(size=3) + day * rng.normal(0, size / 10)
        value += np.cos(phase + rng.uniform(0, 7)) / np.sqrt(size)
    moments = np.datetime64("2020-01-01") + (day * 86_400).astype("m8[s]")
    return pd.DataFrame({"lon": lon, "lat": lat, "time": moments, "value": value})


def measure_record(rows: int, days: int) -> list[float]:
    table = synthetic_orbit(rows, days)
    segments = (table.time - table.time[0]) // pd.Timedelta("10min")
    return scored(with_msss, table, segments % 7 == 3)


def real_rows(names: list[str], methods: list[str]) -> Iterator[list]:
    for name in names:
        table = pd.read_csv(data_files(f"tracks/{name}.csv.gz")[0], parse_dates=["time"])
        for split in SPLITS[name]:
            for method in methods:
                yield [name, split, method, *scored(METHODS[method], table, table[split] == 1)]


def record_rows(records: list[tuple[int, int]]) -> Iterator[list]:
    for rows, days in records:
        _, gigabytes, output = in_new_process([sys.executable, __file__, "--one", rows, days])
        yield [f"{rows:,}", days, *json.loads(output.splitlines()[-1]), round(gigabytes, 2)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="*", choices=SPLITS, default=list(SPLITS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--no-scaling", action="store_true", help="leave out the longer records")
    parser.add_argument("--one", nargs=2, type=int, help=argparse.SUPPRESS)
    given, scores = parser.parse_args(), ["RMSE", "Interval score", "Coverage", "CPU seconds"]
    if given.one:
        print(json.dumps(measure_record(*given.one)))
    else:
        print_table(["Data", "Split", "Method", *scores], real_rows(given.data, given.methods))
        if not given.no_scaling:
            print_table(["Synthetic rows", "Days", *scores, "GB"], record_rows(RECORDS))
