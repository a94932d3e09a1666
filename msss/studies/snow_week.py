"""The demo's second part: a synthetic week of albedo, in which snow falls under cloud."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from msss.geo import Projection, fitting_projection
from msss.geo.projections import LONLAT
from msss.geo.raster import Raster, bounds_in
from msss.mapping.fill import fill
from msss.report import style
from msss.report.base_map import BaseMap
from msss.report.panels import ColourScale, Panel, draw_maps
from msss.report.pictures import View
from msss.report.plot import plot
from msss.studies.scene import NOISE_SD
from msss.studies.scene_fields import SyntheticField, cloudiness

INPUT, RESULT, MAPS, SERIES = FILES = (
    "SYNTHETIC_snow_week.nc",
    "snow-filled.nc",
    "snow-maps.png",
    "snow-series.png",
)

_WEST, _SOUTH, _EAST, _NORTH = _BOX = (-106.0, 38.0, -92.0, 48.0)
_CELL_DEGREES, _PICTURE_SHAPE = 0.1, (360, 380)
_DAYS = pd.date_range("2001-01-08", periods=7)
# The storm's cloud lies over the snow on these days, and the snow is there from the last of them.
_STORM_DAYS = (2, 3)
_PLACES = [(-104.15, 40.65), (-99.15, 40.65)]  # under the snow, and beside it


def make(ground: SyntheticField, seed: int = 0) -> xr.Dataset:
    """Return a week over the northern Plains: ``albedo`` under clouds, and its ``truth``."""
    lon = np.arange(_WEST + _CELL_DEGREES / 2, _EAST, _CELL_DEGREES)
    lat = np.arange(_NORTH - _CELL_DEGREES / 2, _SOUTH, -_CELL_DEGREES)
    x, y = np.meshgrid(lon, lat)
    seeds = np.random.SeedSequence([seed, 1]).spawn(len(_DAYS) + 2)
    drifts, *clouds = (cloudiness(each).at(x, y) for each in seeds[1:])
    # In degrees from a storm track that runs north-east, with ragged edges.
    off_track = np.abs(y - 43.5 - 0.3 * (x + 99)) + 0.45 * drifts
    cover = np.clip(3 * (1.9 - off_track), 0, 1)

    day = np.arange(len(_DAYS))[:, None, None]
    age = day - _STORM_DAYS[-1]
    truth = ground.at(x, y) + cover * (age >= 0) * (0.5 - 0.01 * age)
    is_hidden = (np.array(clouds) > 0.4) | (np.isin(day, _STORM_DAYS) & (off_track < 2.6))
    noise = np.random.default_rng(seeds[0]).normal(0, NOISE_SD, truth.shape)
    dims, attrs = ("time", "lat", "lon"), {"long_name": "White-sky albedo", "units": "1"}
    observed = np.where(is_hidden, np.nan, truth + noise)
    return xr.Dataset(
        {"albedo": (dims, observed, attrs), "truth": (dims, truth, attrs)},
        {"time": _DAYS, "lat": lat, "lon": lon},
        {"synthetic": "Made by msss demo. These values are not measurements."},
    )


def run(ground: SyntheticField, folder: Path) -> list[dict[str, Any]]:
    """Write the week, its filling by the defaults and its figures. Return each day's scores."""
    week = make(ground)
    week.to_netcdf(folder / INPUT)
    result = fill(folder / INPUT, "albedo", random_state=0)
    assert isinstance(result, xr.Dataset)
    result.to_netcdf(folder / RESULT)
    _draw_maps(week, result, folder / MAPS)
    plot(result, at=_PLACES, out=folder / SERIES)

    gaps = week.albedo.isnull()
    unseen = week.truth + np.random.default_rng(0).normal(0, NOISE_SD, week.truth.shape)
    losses = {
        "mse": (result["mean"] - week.truth) ** 2,
        "width": result.upper - result.lower,
        "coverage": (result.lower <= unseen) & (unseen <= result.upper),
    }
    by_day = xr.Dataset(losses).where(gaps).assign(clouded_share=gaps).mean(["lat", "lon"])
    return by_day.to_pandas().assign(day=_DAYS.strftime("%Y-%m-%d")).to_dict("records")


def _draw_maps(week: xr.Dataset, result: xr.Dataset, path: Path) -> None:
    """Draw a column for each day, and a row each for the observations, the mean and the truth."""
    lon, lat = map(np.ravel, np.meshgrid(week.lon, week.lat))
    projection = fitting_projection(lon, lat)
    view = View(projection, bounds_in(projection, lon, lat), _PICTURE_SHAPE)
    rows = {"Observed": week.albedo, "Mean": result["mean"], "Truth": week.truth}
    pictures = {
        f"{name}, {day:%d %b}": view.raster(
            Raster(cells, _BOX, Projection(LONLAT)).at(*view.lonlat)
        )
        for name, cube in rows.items()
        for day, cells in zip(_DAYS, cube.values, strict=True)
    }
    scale = ColourScale.spanning("White-sky albedo", [*pictures.values()])
    canvas = draw_maps(
        BaseMap(projection, view.bounds),
        [Panel(title, picture, scale) for title, picture in pictures.items()],
        heading="SYNTHETIC DATA: A week with a snowfall under cloud",
        note="Grey is cloud.",
        columns=len(_DAYS),
    )
    style.save(canvas, path)
