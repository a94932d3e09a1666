"""Gridded covariates: a weather model under long clouds, slopes by scale, and pure noise.

Usage: python scripts/benchmark_covariates.py [weather] [scales] [noise] [stations]
"""

import sys
import time

import numpy as np
import pandas as pd
import xarray as xr
from measure import DATA, print_table
from scipy.ndimage import gaussian_filter

import msss

SEEDS = 6


def scored(result: xr.Dataset, truth: xr.DataArray) -> tuple[float, float]:
    """Return the RMSE and the coverage where the truth is given."""
    truth = truth.where(result["mean"].notnull())
    inside = ((result.lower <= truth) & (truth <= result.upper)).sum() / truth.count()
    return float(np.sqrt(((result["mean"] - truth) ** 2).mean())), float(inside)


def weather() -> None:
    """Fill GOES land temperature over the US, with and without GFS air temperature."""
    data = xr.load_dataset(DATA / "conus" / "land_temperature.nc")
    hour = xr.DataArray(np.arange(data.sizes["time"]), dims="time")
    cases = {
        "East of 100° W, for 14 hours": (data.lon > -100) & (hour >= 20) & (hour <= 33),
        "The last six hours": hour >= hour.size - 6,
    }

    def row(case: str, covariates: list[str]) -> list:
        given = data[["LST", "DQF"]].assign(LST=data.LST.where(~cases[case]))
        options = {"quality": [0, 1], "mask": data.land == 1, "random_state": 0}
        started = time.process_time()
        result = msss.fill(given, "LST", covariates=covariates, **options)
        seconds = time.process_time() - started
        scores = scored(result, data.LST.where(cases[case] & (data.DQF == 0)))
        return [case, "GFS" if covariates else "None", *scores, seconds]

    gfs = [f"{DATA / 'conus' / 'gfs.nc'}:t2m"]
    row(next(iter(cases)), gfs)  # compiles and loads
    rows = (row(case, covariates) for case in cases for covariates in ([], gfs))
    print_table(["Taken out", "Covariate", "RMSE (K)", "Coverage", "CPU seconds"], rows)


def waves(rng: np.random.Generator, dates: int, side: int, width: float) -> xr.DataArray:
    """Return a synthetic field of unit sd, whose features are so wide and last a few days."""
    values = gaussian_filter(rng.normal(size=(dates, side, side)), (1.5, width, width), mode="wrap")
    axes = {"lat": 40 + np.arange(side) / 20, "lon": np.arange(side) / 20}
    days = pd.date_range("2021-06-01", periods=dates)
    return xr.DataArray(values / values.std(), {"time": days} | axes, attrs={"synthetic": 1})


def synthetic(seed: int, dates: int, side: int) -> dict[str, xr.DataArray]:
    """Return a field that follows a covariate's broad features five times as much as its fine."""
    rng = np.random.default_rng(seed)
    fine, broad, rest, cloud = (waves(rng, dates, side, width) for width in (1, 12, 4, 9))
    truth = 0.2 * fine + 2 * broad + 0.4 * rest + rng.normal(0, 0.1, fine.shape)
    noises = {"white": waves(rng, dates, side, 0), "smooth": waves(rng, dates, side, 10)}
    noises["smooth, constant in time"] = noises["smooth"].isel(time=0, drop=True)
    return {"truth": truth, "hidden": cloud > 0.2, "covariate": fine + 2 * broad} | noises


def mean_scores(dates: int, side: int, covariate: str | None) -> np.ndarray:
    """Return the scores in the synthetic gaps, averaged over the seeds."""
    scores = []
    for case in (synthetic(seed, dates, side) for seed in range(SEEDS)):
        covariates = [case[covariate].rename("x")] if covariate else []
        given = case["truth"].where(~case["hidden"])
        result = msss.fill(given, covariates=covariates, random_state=0).squeeze()
        scores.append(scored(result, case["truth"].where(case["hidden"]).squeeze()))
    return np.mean(scores, axis=0)


def compare(covariates: list[str]) -> None:
    """Print what each covariate does for a synthetic scene and a synthetic series."""
    rows = []
    for label, shape in {"Scene": (1, 128), "Series": (10, 64)}.items():
        alone = mean_scores(*shape, None)
        for name in covariates:
            rmse, coverage = mean_scores(*shape, name)
            rows.append([label, name, float(rmse), float(rmse / alone[0]), float(coverage)])
    print_table(["Synthetic", "Covariate", "RMSE", "Over that without", "Coverage"], rows)


def scales() -> None:
    compare(["covariate"])


def noise() -> None:
    compare(["white", "smooth", "smooth, constant in time"])


def stations() -> None:
    """Cross-validate Colorado's stations, with their own heights and with a grid's."""
    table = pd.read_csv(DATA / "points" / "colorado_stations.csv")
    grid, rows = f"{DATA / 'cf' / 'conus_elevation.nc'}:elevation", []
    cases = {
        "The stations' own": (table, "elevation"),
        "Their own, and a grid": (table, grid),
        "A grid alone": (table.drop(columns="elevation"), grid),
    }
    for name, (given, covariate) in cases.items():
        scores = msss.validate(given, "tmax", covariates=[covariate], folds=10, random_state=0)
        rows.append([name, *map(float, scores.loc["msss", ["rmse", "coverage"]])])
    print_table(["Elevation", "RMSE (°C)", "Coverage"], rows)


if __name__ == "__main__":
    for part in (weather, scales, noise, stations):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
