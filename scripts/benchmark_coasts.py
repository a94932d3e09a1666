"""Score `msss.fill` with and without barriers, on real coasts and on synthetic ones.

MSSS_DATA=... python scripts/benchmark_coasts.py [real] [synthetic] [conus] [large]
"""

import argparse
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr
from measure import DATA, print_table
from scipy import ndimage

import msss

CHOICES = False, "auto", True
SHAPES = "peninsula", "isthmus", "fjords", "lake", "islands"


class Case(NamedTuple):
    """Some values, where they are hidden, and the mask."""

    name: str
    given: xr.DataArray | xr.Dataset
    truth: xr.DataArray
    mask: xr.DataArray


def real() -> Iterator[Case]:
    for name in "aral", "baja_sst", "baja_chl":
        data = xr.load_dataset(DATA / "coasts" / f"{name}.nc")
        for split in (str(key) for key in data if str(key).startswith("hidden")):
            hidden = data[split] > 0
            given, truth = data["value"].where(~hidden), data["value"].where(hidden)
            yield Case(f"{name}, `{split}`", given, truth, data["water"])


def conus() -> Iterator[Case]:
    data = xr.load_dataset(DATA / "conus" / "land_temperature.nc")
    hidden = data["hidden"] > 0
    given = data[["LST", "DQF"]].assign(LST=data["LST"].where(~hidden))
    yield Case("conus, 48 hours", given, data["LST"].where(hidden), data["land"] == 1)


def synthetic_case(shape: str, side: int = 160, dates: int = 1, seed: int = 0) -> Case:
    """Return a synthetic sea of sd 1. Its shores differ by up to 5, but not around the islands."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[:side, :side] / side

    def field(scale: float) -> np.ndarray:
        coarse = ndimage.gaussian_filter(rng.normal(size=(160, 160)), scale * 160)
        return ndimage.zoom(coarse / coarse.std(), side / 160)

    to_lake, west = np.hypot(x - 0.7, y - 0.5), x < 0.5
    beside = (np.hypot(x - 0.45, y - 0.7) < 0.15) & west
    inlet = (x * 8).astype(int)
    water, offset, gap = {
        "peninsula": ((abs(x - 0.5) > 0.02) | (y < 0.25), west * (2 * y - 0.5).clip(0, 1), beside),
        "isthmus": (x != 0.5, west, beside),
        "fjords": (
            (x * 8 % 1 < 0.6) | (y < 0.25),
            inlet % 2 * (2 * y - 0.5).clip(0, 1),
            (inlet == 3) & (abs(y - 0.7) < 0.12),
        ),
        "lake": (abs(to_lake - 0.11) > 0.02, 0.3 * (to_lake < 0.1), to_lake < 0.1),
        "islands": (field(0.02) < 0.8, 0, field(0.05) > 0.6),
    }[shape]
    lasting, values = field(0.1) + 0.3 * field(0.02), []
    for _ in range(dates):
        weather = 0.5 * (field(0.1) + 5 * offset * rng.normal()) if dates > 1 else 0
        values.append(lasting + 5 * offset + weather + rng.normal(0, 0.05, x.shape))
    axes = {"time": np.arange(dates).astype("M8[D]").astype("M8[ns]")}
    axes |= {"lat": 8 * y[:, 0] - 4, "lon": 8 * x[0]}
    truth = xr.DataArray(np.where(water, values, np.nan), axes, name="value")
    hidden = (np.arange(dates) % 3 == 0)[:, None, None] & gap | (gap & (shape == "lake"))
    name = f"Synthetic {shape}, {side} × {side}" + f" × {dates}" * (dates > 1)
    mask = truth[0].drop_vars("time").notnull()
    return Case(name, truth.where(~hidden).squeeze(), truth.where(hidden).squeeze(), mask)


def synthetic() -> Iterator[Case]:
    return (synthetic_case(shape, 160 // (1 + (n > 1)), n) for n in (1, 9) for shape in SHAPES)


def large() -> Iterator[Case]:
    return (synthetic_case(shape, 1500) for shape in ("peninsula", "islands"))


def scores(case: Case) -> list:
    row: list = [case.name]
    for barriers in CHOICES:
        started = time.process_time()
        result = msss.fill(case.given, mask=case.mask, barriers=barriers, random_state=0)
        seconds, error = time.process_time() - started, result["mean"] - case.truth
        covered = (result["lower"] <= case.truth) & (case.truth <= result["upper"])
        rmse, coverage = float((error**2).mean()) ** 0.5, float(covered.sum() / error.count())
        row.append(f"{rmse:.4g}, {coverage:.2f}, {seconds:.2f} s")
        if barriers == "auto":
            row.append(result.attrs["barriers"])
    return row


def main() -> None:
    groups = {group.__name__: group for group in (real, synthetic, conus, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=[*groups], help=", ".join(groups))
    chosen = parser.parse_args().groups
    scores(synthetic_case("isthmus", 40, 3))  # loads the kernels
    header = ["RMSE, coverage, CPU time", "Without", '"auto"', "Its choice", "With"]
    print_table(header, (scores(case) for name in chosen for case in groups[name]()))


if __name__ == "__main__":
    main()
