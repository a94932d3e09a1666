"""Fill synthetic albedo through abrupt changes of several shapes, and score the hidden values.

    python scripts/benchmark_changes.py [CASE ...] [--seeds N] [--side PIXELS]

Each case has 40 days, with clouds over a third of each. The days from 14 to 21 are scored as the
change, and the first ten as quiet days. In the overcast cases, days 14 to 17 are not seen at all.
"""

import argparse
import time

import numpy as np
import pandas as pd
import xarray as xr
from measure import print_table
from scipy.ndimage import gaussian_filter

import msss

CASES = [
    *("snow, overcast", "snow", "snow, half overcast", "noisy snow", "snow that fades", "melt"),
    *("melt, overcast", "snow line", "burn", "faint burn", "flood", "hilltops", "harvest"),
    *("last date", "none"),
]


def cube(case: str, seed: int, side: int) -> tuple[xr.DataArray, np.ndarray]:
    """Return the truth, and the clouds."""
    rng = np.random.default_rng(seed)

    def smooth(width: float) -> np.ndarray:
        field = gaussian_filter(rng.standard_normal((side, side)), width)
        return (field - field.mean()) / field.std()

    (y, x), days = np.indices((side, side)) / side, np.arange(40)[:, None, None]
    day, noise = 14 + seed % 5, rng.standard_normal((2, 40, side, side))
    snow, patch = (smooth(8) > -0.8) * (0.45 + 0.05 * smooth(2)), np.hypot(x - 0.4, y - 0.5) < 0.15
    parcels = rng.integers(10, 26, (side, side))[
        (y * side // 5).astype(int), (x * side // 5).astype(int)
    ]
    change = {
        "snow": snow * (days >= day),
        "noisy snow": (snow + 0.03 * noise[1] * (snow > 0)) * (days >= day),
        "snow that fades": snow * (days >= day) * np.exp(-(days - day) / 15),
        "melt": snow * ((18 - days) / 4).clip(0, 1),
        "snow line": 0.45 * (days < 13 + 9 * y + 0.5 * smooth(4)),
        "burn": -0.09 * patch * (days >= day),
        "faint burn": -0.1 * np.exp(-((np.hypot(x - 0.4, y - 0.5) / 0.2) ** 2)) * (days >= day),
        "flood": -0.1 * (np.abs(x - y) < 0.2) * (days >= day) * (days < day + 3),
        "hilltops": 0.45 * (smooth(1.2) > 1.5) * (days >= day) * (days < day + 2),
        "harvest": 0.12 * (days >= parcels),
        "last date": snow * (days >= 21),
        "none": 0,
    }[case.split(",")[0]]
    truth = 0.2 + 0.02 * smooth(3) + change + 0.005 * noise[0]
    cloud = np.stack([smooth(4) > 0.45 for _ in truth])
    if "overcast" in case:
        cloud[14:18] |= x < (0.6 if "half" in case else 1)
    coords = {"time": pd.date_range("2021-01-01", periods=40), "lat": 44 + y[:, 0], "lon": x[0]}
    kept = slice(22 if case == "last date" else None)
    return xr.DataArray(truth, coords, name="albedo")[kept], cloud[kept]


def scores(case: str, seed: int, side: int) -> list[float]:
    truth, cloud = cube(case, seed, side)
    started = time.process_time()
    out = msss.fill(truth.where(~cloud), random_state=0)
    seconds, days = time.process_time() - started, np.arange(len(truth))[:, None, None]
    hidden, quiet = cloud & (days >= 14) & (days <= 21), cloud & (days < 10)
    y, mean, lower, upper = (
        one.values[hidden] for one in (truth, out["mean"], out.lower, out.upper)
    )
    missed = (lower - y).clip(0) + (y - upper).clip(0)
    return [
        np.sqrt(np.mean((mean - y) ** 2)),
        np.mean(upper - lower + 40 * missed),
        np.mean(missed == 0),
        (out.upper - out.lower).values[quiet].mean(),
        out.outlier.values.sum(),
        seconds,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--side", type=int, default=40)
    options = parser.parse_args()
    scores("snow", 0, 20)

    def row(case: str) -> list:
        each = np.array([scores(case, seed, options.side) for seed in range(options.seeds)])
        return [case, *each[:, :3].mean(0), each[:, 2].min(), *each[:, 3:].mean(0)]

    header = ["Case (synthetic)", "RMSE", "Interval score", "Coverage", "Least coverage"]
    print_table([*header, "Quiet width", "Outliers", "CPU seconds"], map(row, options.cases))


if __name__ == "__main__":
    main()
