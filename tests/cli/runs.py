"""Small inputs and configs for the tests of runs."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from msss.cli.config_file import load_config
from msss.cli.run import run_config
from msss.runtime.progress import shown

TREE = {"unselected": "zero", "roots": 3, "max_iter": 15}
NOISE_SD = 0.1


def wave(lon, lat):
    return 10 + np.sin(np.radians(lon) * 18) + np.cos(lat / 3)


def stations(count=1500, box=(5, 44, 15, 52), seed=0):
    rng = np.random.default_rng(seed)
    lon, lat = rng.uniform(box[:2], box[2:], (count, 2)).T
    values = wave(lon, lat) + rng.normal(0, NOISE_SD, count)
    return pd.DataFrame({"lon": (lon + 180) % 360 - 180, "lat": lat, "heat": values})


def field(days=(1,), west=5.0, units="K"):
    """Cloudy grids, one a day of January 2020, each warmer by its day's number."""
    lon, lat = west + np.arange(40) / 4, 44 + np.arange(32) / 4
    maps = []
    for day in days:
        rng = np.random.default_rng(day)
        values = wave(lon, lat[:, None]) + day + rng.normal(0, NOISE_SD, (32, 40))
        values[12:16, 10 + day : 16 + day] = np.nan
        maps.append(values)
    return xr.Dataset(
        {"heat": (("time", "lat", "lon"), maps, {"units": units})},
        {
            "time": pd.to_datetime([f"2020-01-{day:02}" for day in days]),
            "lat": ("lat", lat, {"units": "degrees_north"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
        },
    )


def write_config(folder, **settings):
    """JSON is YAML. The defaults make a run quick."""
    quick = {"models": {"tree": TREE}, "holdout": "random", "grid": {"spacing_km": 25}, "seed": 0}
    (folder / "run.yaml").write_text(json.dumps(quick | settings))
    return folder / "run.yaml"


def run(folder, out="out", listener=None, **settings):
    """`listener` is called with the name of the stage after each step."""
    with shown(listener):
        return run_config(load_config(write_config(folder, **settings)), folder / out)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def places(grid):
    """The longitude and latitude of each cell of an output grid, from its own metadata."""
    from pyproj import Transformer

    if "lon" in grid.dims:
        return np.meshgrid(grid.lon, grid.lat)
    to_degrees = Transformer.from_crs(grid.crs.crs_wkt, 4326, always_xy=True)
    return to_degrees.transform(*np.meshgrid(grid.x, grid.y))
