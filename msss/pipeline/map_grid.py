"""The grid of a run's maps: choosing it, and streaming a model's predictions onto it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from msss.errors import InputError
from msss.estimator import MSSS
from msss.geo import Projection, Region, fitting_projection, get_region, view_zenith
from msss.io import Grid, write_grid
from msss.io.covariates import sample_first
from msss.maps.frame import Bounds, Raster
from msss.pipeline.footprint import convex_hull, longer_side, units_per_km
from msss.pipeline.holdout import round_length
from msss.pipeline.sample import Sample

if TYPE_CHECKING:
    from msss.config import Config

# The default spacing follows the data's, within these numbers of cells along the longer side.
_FEWEST_CELLS, _MOST_CELLS = 200, 1200
_PICTURE_PIXELS = 1400
# Smaller grids keep their places and distances for the next model.
_MAX_REMEMBERED_CELLS = 3_000_000


@dataclass(frozen=True)
class Lattice:
    """Square cells of a plane, with edges at whole multiples of `spacing` (the plane's units)."""

    projection: Projection
    spacing: float

    @classmethod
    def choose(
        cls, config: Config, projection: Projection, bounds: Bounds, spacing_km: float
    ) -> Lattice:
        """Choose cells for data that are `spacing_km` apart within `bounds` of `projection`."""
        if (region := _bounded_region(config)) is not None:
            projection = fitting_projection(*region.outline())
            bounds = _bounds_of(region, projection)
        per_km, side = units_per_km(projection), longer_side(bounds)
        if config.grid.spacing_km is not None:
            return cls(projection, config.grid.spacing_km * per_km)
        spacing = min(max(0.7 * spacing_km * per_km, side / _MOST_CELLS), side / _FEWEST_CELLS)
        return cls(projection, round_length(spacing))

    def describe(self, grid: Grid) -> dict[str, Any]:
        """Return the `grid` entry of summary.json."""
        km = self.spacing / units_per_km(self.projection)
        return {"crs": self.projection.crs.srs, "spacing_km": km, "shape": list(grid.shape)}

    def picture(self, values: np.ndarray, grid: Grid, step: int) -> Raster:
        """Place `values`, which are every `step`-th cell of `grid` from the `step // 2`-th."""
        left, top = grid.x[0] - self.spacing / 2, grid.y[0] + self.spacing / 2
        height, width = np.multiply(values.shape, step * self.spacing)
        return Raster(values, (left, top - height, left + width, top), self.projection)

    def grid(self, bounds: Bounds) -> Grid:
        """Return the grid of the cells that cover `bounds`."""
        try:
            return Grid.covering(bounds, self.spacing, self.projection.crs)
        except InputError as error:
            km = self.spacing / units_per_km(self.projection)
            raise InputError(f"grid.spacing_km is {km:g}. {error}") from None


class MapGrid:
    """The cells that a scene's maps cover.

    They are the config's region. With none, or one that spans the world, they are the cells (of
    that region) within the observations' convex hull.
    """

    def __init__(self, config: Config, sample: Sample, lattice: Lattice | None = None) -> None:
        self.lattice = lattice = lattice or Lattice.choose(
            config, sample.projection, sample.hull.bounds, sample.mapped_footprint.spacing_km
        )
        self._sample, self._max_km = sample, config.grid.max_distance_km
        self._region, self._hull = get_region(config.read_options().get("region")), None
        if (region := _bounded_region(config)) is not None:
            bounds = _bounds_of(region, lattice.projection)
        else:
            hull = sample.hull
            if lattice.projection != sample.projection:
                hull = _hull_in(lattice.projection, *sample.outline())
            # The hull runs through pixels' centres, and the map should reach their edges.
            reach = sample.mapped_footprint.spacing_km * units_per_km(lattice.projection) / 2
            reach = min(reach, longer_side(hull.bounds) / 20)
            self._hull = hull.buffer(max(reach, 0.75 * lattice.spacing), join_style="bevel")
            if lattice.projection.is_geographic:
                center = lattice.projection.center_lon
                self._hull = self._hull.buffer(reach) & shapely.box(
                    center - 180, -90, center + 180, 90
                )
            bounds = self._hull.bounds
            shapely.prepare(self._hull)
        self.grid = lattice.grid(bounds)
        self._remembered: list[tuple] = []

    def write(
        self, model: MSSS, path: Path, attrs: dict[str, Any], progress: Callable[[int], None]
    ) -> dict[str, Raster]:
        """Write a model's grid; return thinned pictures of its `mean`, `width` and `depth`.

        `progress` is called for each block of rows, with the number of blocks.
        """
        step = picture_step(self.grid, _PICTURE_PIXELS)
        total, pictures = len(list(self.grid.row_blocks())), []
        with write_grid(path, self.grid, variables(self._sample.design.attrs), attrs=attrs) as out:
            for rows, inside, X, distance in self._blocks():
                progress(total)
                block = {}
                for name, values in _predict(model, X, distance).items():
                    block[name] = np.full(inside.shape, np.nan, dtype=np.float32)
                    block[name][inside] = values
                out.write(rows, block)
                kept = np.s_[(step // 2 - rows.start) % step :: step, step // 2 :: step]
                width = block["upper"][kept] - block["lower"][kept]
                pictures.append(np.array([block["mean"][kept], width, block["depth"][kept]]))
        layers = np.concatenate(pictures, axis=1)
        if np.isnan(layers[0]).all() and step == 1:
            raise InputError(
                "No cell of the grid is both in the region and near enough to the data. "
                "Lower grid.spacing_km, or raise grid.max_distance_km."
            )
        return {
            name: self.lattice.picture(layer, self.grid, step)
            for name, layer in zip(("mean", "width", "depth"), layers, strict=True)
        }

    def _blocks(self) -> Iterator[tuple]:
        if self._remembered:
            yield from self._remembered
            return
        for rows in self.grid.row_blocks():
            block = self._locate(rows)
            if math.prod(self.grid.shape) <= _MAX_REMEMBERED_CELLS:
                self._remembered.append(block)
            yield block

    def _locate(self, rows: slice) -> tuple[slice, np.ndarray, np.ndarray, np.ndarray]:
        """Return which cells of some rows are mapped, their X and their distances to data."""
        lon, lat = self.grid.lonlat(rows)
        inside = np.isfinite(lon)
        if self._hull is not None:
            inside &= shapely.intersects_xy(self._hull, self.grid.x, self.grid.y[rows, None])
        if self._region is not None:
            inside &= self._region.contains(lon, lat)
        lon, lat = lon[inside], lat[inside]
        X = self._sample.design.at(lon, lat)
        distance = self._sample.mapped_footprint.distance_km(lon, lat)
        usable = np.isfinite(X).all(axis=1) & (distance <= (self._max_km or np.inf))
        if len(satellites := self._sample.obs.attrs.get("satellites", ())):
            usable &= np.any([view_zenith(lon, lat, sat) < 90 for sat in satellites], axis=0)
        if self._sample.masks:
            usable &= np.abs(sample_first(self._sample.masks, lon, lat)) > 0
        inside[inside] = usable
        return rows, inside, X[usable], distance[usable]


def picture_step(grid: Grid, pixels: int) -> int:
    """Return how many cells a pixel spans, in a picture of a grid about `pixels` long."""
    return min(math.ceil(max(grid.shape) / pixels), *grid.shape)


def variables(attrs: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the CF attributes of each variable of a grid, for the field that `attrs` describe."""
    field = attrs.get("long_name") or attrs["variable"]
    units = {"units": attrs["units"]} if attrs.get("units") else {}
    meanings = {
        "mean": "predictive mean",
        "sd": "standard deviation of a new observation",
        "lower": "lower end of the 95% interval for a new observation",
        "upper": "upper end of the 95% interval for a new observation",
        "sd_field": "standard deviation of the field, without noise",
    }
    return {name: {"long_name": f"{field}: {text}"} | units for name, text in meanings.items()} | {
        "depth": {"long_name": "levels that the tree uses (1: roots only)", "units": "1"},
        "distance_to_data": {"long_name": "distance to the nearest value fitted", "units": "km"},
    }


def _predict(model: MSSS, X: np.ndarray, distance: np.ndarray) -> dict[str, np.ndarray]:
    predictive = model.predict_distribution(X)
    lower, upper = predictive.interval(0.95)
    return {
        "mean": predictive.mean,
        "sd": predictive.sd,
        "lower": lower,
        "upper": upper,
        "sd_field": predictive.sd_field,
        "depth": model.depth_at(X),
        "distance_to_data": distance,
    }


def _bounded_region(config: Config) -> Region | None:
    """Return the config's region, unless it has none or it exceeds a hemisphere."""
    region = get_region(config.read_options().get("region"))
    return None if region is None or fitting_projection(*region.outline()).is_geographic else region


def _bounds_of(region: Region, projection: Projection) -> Bounds:
    x, y = projection.forward(*region.outline())
    return np.nanmin(x), np.nanmin(y), np.nanmax(x), np.nanmax(y)


def _hull_in(projection: Projection, lon: np.ndarray, lat: np.ndarray) -> shapely.Geometry:
    x, y = projection.forward(lon, lat)
    return convex_hull(x[np.isfinite(x)], y[np.isfinite(x)])
