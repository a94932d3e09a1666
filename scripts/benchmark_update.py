"""Score `update` against a full refit, and time it for a short and a long history.

    python scripts/benchmark_update.py [accuracy] [cost] [--side N]

accuracy fits each cube without its last date that has hidden values, adds that date, and scores
it. cost adds one date to saved models of a synthetic cube, in a new process each time.
"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from benchmark_series import CUBES, load, synthetic
from measure import in_new_process, print_table

import msss

HISTORIES = 30, 300
# The first update of the process loads the kernels, and is not timed.
TIMED = """
import sys, time, msss
model, scene = sys.argv[1:]
msss.load(model).update(scene)
started = time.perf_counter()
msss.load(model).update(scene).save(model)
print(time.perf_counter() - started)
"""


def accuracy() -> Iterator[list]:
    for name in CUBES:
        truth, hidden = load(name, "gaps")
        last = np.flatnonzero(hidden.any((1, 2)))[-1]
        given = truth.where(~hidden)[: last + 1]
        mapper, errors = msss.Mapper(mask=truth.notnull().any("time"), random_state=0), []
        for fitted in (given, given[:-1]):
            mapper.fit(fitted).update(given[-1:])
            mean = mapper.predict(like=truth[0], time=-1)["mean"].values
            errors.append(float(np.sqrt(np.mean((mean - truth.values[last])[hidden[last]] ** 2))))
        yield [name, *errors, errors[1] / errors[0]]


def save_history(history: int, side: int, model: Path, scene: Path) -> None:
    dates, axis = max(HISTORIES) + 1, np.arange(side) / 50
    coords = {"time": pd.date_range("2020-01-01", periods=dates), "lat": 40 + axis, "lon": axis}
    cube = xr.DataArray(np.reshape(synthetic(dates, side), (dates, side, side)), coords, name="v")
    cube[-1:].to_netcdf(scene)
    msss.Mapper(random_state=0).fit(cube[-history - 1 : -1]).save(model)


def cost(side: int) -> Iterator[list]:
    with tempfile.TemporaryDirectory() as folder:
        saved, model, scene = (Path(folder, name) for name in ("saved.nc", "fit.nc", "new.nc"))
        for history in HISTORIES:
            # A child's peak memory starts at its parent's, so the parent fits nothing.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(save_history, (history, side, saved, scene))
            shutil.copy(saved, model)
            seconds = float(in_new_process([sys.executable, "-c", TIMED, model, scene])[2])
            shutil.copy(saved, model)
            command = in_new_process([sys.executable, "-m", "msss", "update", model, scene])
            yield [history, saved.stat().st_size / 1e6, seconds, *command[:2]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["accuracy", "cost"])
    parser.add_argument("--side", type=int, default=200)
    arguments = parser.parse_args()
    if "cost" in arguments.parts:
        header = ["Dates", "Model, MB", "Load, update, save: s", "Command: s", "Peak GB"]
        print_table(header, cost(arguments.side))
    if "accuracy" in arguments.parts:
        print_table(["Data", "RMSE, refit", "RMSE, update", "Ratio"], accuracy())


if __name__ == "__main__":
    main()
