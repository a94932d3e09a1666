"""Fill four real bands together and one by one, and time that for a large synthetic scene too.

Usage: MSSS_DATA=folder python scripts/benchmark_bands.py
"""

import time
from collections.abc import Iterator

import xarray as xr
from measure import data_files, print_table

import msss


def filled(data: xr.DataArray) -> tuple[xr.Dataset, float]:
    """Return the result, and the shortest wall time of three."""
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        result = msss.fill(data, random_state=0)
        seconds.append(time.perf_counter() - started)
    return result, min(seconds)


def compare(name: str, truth: xr.DataArray, given: xr.DataArray) -> list:
    truth = truth.where(given.isnull())
    together, seconds = filled(given)
    alone, each = zip(*map(filled, given), strict=True)
    errors = [
        ((r["mean"] - truth) ** 2).mean() ** 0.5 for r in (together, xr.concat(alone, "band"))
    ]
    inside = ((together.lower <= truth) & (truth <= together.upper)).sum() / truth.count()
    return [name, *map(float, [*errors, inside]), seconds, seconds * len(each) / sum(each)]


def cases() -> Iterator[list]:
    data = xr.load_dataset(data_files("cubes/cbers_bands.nc")[0], decode_coords="all")
    for name, split in ("CBERS, cloud in all", "hidden"), ("CBERS, gaps in red", "hidden_one"):
        yield compare(name, data.value, data.value.where(data[split] == 0))
    scenes = [msss.synthetic.scene(spacing=0.0125, random_state=seed) for seed in range(4)]
    truth = xr.concat([one.temperature.fillna(one.truth) for one in scenes], "band")
    truth = truth.assign_coords(band=[1, 2, 3, 4])
    yield compare("Synthetic scene", truth, truth.where(scenes[0].temperature.notnull()))


if __name__ == "__main__":
    header = "Four bands", "RMSE", "Band by band", "Coverage", "Seconds", "Over one band's"
    print_table(header, cases())
