"""Check validation, zonal means, probabilities and draws against values that are known.

python scripts/benchmark_answers.py [validation] [stations] [zones] [frost]

The real data are in the folder that MSSS_DATA names. Only the zones' scene is synthetic.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import msss

DATA = Path(os.environ.get("MSSS_DATA", "data"))
CUBES = ("albedo_texas", "alboran", "goes_pampas", "modis_august", "global_sst")


def rmse(errors) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def split_cube(name: str) -> tuple[xr.DataArray, xr.DataArray, np.ndarray]:
    """Return a cube's truth, the part that is given, and where it is scored."""
    cube = xr.load_dataset(DATA / "cubes" / f"{name}.nc")
    return cube.value, cube.value.where(cube.hidden == 0), cube.hidden.values == 1


def split_modis() -> tuple[xr.DataArray, xr.DataArray, np.ndarray]:
    table = pd.read_csv(DATA / "points" / "heaton_modis.csv.gz")
    grid = table.set_index(["lat", "lon"]).to_xarray()
    hidden = (grid.is_train == 0) & grid.truth.notnull()
    return grid.truth, grid.truth.where(grid.is_train == 1), hidden.values


def validation(names: list[str], seeds: int) -> None:
    """Compare the default validation of the given values with the error on the hidden ones."""
    print("data: RMSE on hidden pixels; validation's RMSE (ratio), coverage, baselines, CPU s")
    for name in names:
        truth, given, hidden = split_modis() if name == "modis" else split_cube(name)
        mask = {"mask": truth.notnull().any("time")} if "time" in truth.dims else {}
        filled = msss.fill(given, random_state=0, **mask)["mean"]
        actual = rmse((filled - truth).values[hidden])
        for seed in range(seeds):
            start = time.process_time()
            scores = msss.validate(given, random_state=seed, **mask)
            own, seconds = scores.loc["msss"], time.process_time() - start
            others = ", ".join(f"{key} {value:.4g}" for key, value in scores.rmse[1:].items())
            print(
                f"{name}: {actual:.4g}; {own.rmse:.4g} ({own.rmse / actual:.2f}), "
                f"{own.coverage:.3f}, {others}, {seconds:.0f}",
                flush=True,
            )


def stations(seeds: int) -> None:
    """Cross-validate the Colorado stations with their elevation."""
    path = DATA / "points" / "colorado_stations.csv"
    for seed in range(seeds):
        own = msss.validate(path, "tmax", covariates="elevation", folds=10, random_state=seed)
        print(
            f"Colorado, ten folds: RMSE {own.rmse['msss']:.3f}, coverage {own.coverage['msss']:.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["validation", "stations", "zones", "frost"])
    parser.add_argument("--data", nargs="+", default=["modis", *CUBES], help="for validation")
    parser.add_argument("--seeds", type=int, default=1)
    given = parser.parse_args()
    parts = {
        "validation": lambda: validation(given.data, given.seeds),
        "stations": lambda: stations(given.seeds),
    }
    for part in given.parts:
        parts[part]()


if __name__ == "__main__":
    main()
