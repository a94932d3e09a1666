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
from msss.geo import Projection, Region, get_region, view_zenith
from msss.io import Grid, write_grid
from msss.io.covariates import sample_first
from msss.model.estimator import MSSS
from msss.pipeline.footprint import (
    bounds_in,
    convex_hull,
    longer_side,
    own_plane,
    round_length,
    units_per_km,
)
from msss.pipeline.metadata import DISTANCE, predicted_variables
from msss.pipeline.predict_blocks import predict_cells, scattered
from msss.pipeline.sample import Sample
from msss.report.frame import Bounds, Raster

if TYPE_CHECKING:
    from msss.config import Config

# The default spacing follows the data's, within these numbers of cells along the longer side.
_FEWEST_CELLS, _MOST_CELLS = 200, 1200
_PICTURE_PIXELS = 1400
# Smaller grids keep their places and distances for the next model.
_MAX_REMEMBERED_CELLS = 3_000_000


@dataclass(frozen=True)
class Tiling:
    """Square cells of a plane, with edges at whole multiples of `spacing` (the plane's units)."""

    projection: Projection
    spacing: float

    @classmethod
    def choose(
        cls, config: Config, projection: Projection, bounds: Bounds, spacing_km: float
    ) -> Tiling:
        """Choose cells for data that are `spacing_km` apart within `bounds` of `projection`."""
        region = _region_of(config)
        if region and (own := own_plane(region)):
            projection, bounds = own, bounds_in(own, *region.outline())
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

    def __init__(self, config: Config, sample: Sample, tiling: Tiling | None = None) -> None:
        self.tiling = tiling = tiling or Tiling.choose(
            config, sample.projection, sample.hull.bounds, sample.mapped_footprint.spacing_km
        )
        self._sample, self._max_km = sample, config.grid.max_distance_km
        self._region, self._hull = _region_of(config), None
        if self._region and own_plane(self._region):
            bounds = bounds_in(tiling.projection, *self._region.outline())
        else:
            hull = sample.hull
            if tiling.projection != sample.projection:
                hull = _hull_in(tiling.projection, *sample.outline())
            # The hull runs through pixels' centres, and the map should reach their edges.
            reach = sample.mapped_footprint.spacing_km * units_per_km(tiling.projection) / 2
            reach = min(reach, longer_side(hull.bounds) / 20)
            self._hull = hull.buffer(max(reach, 0.75 * tiling.spacing), join_style="bevel")
            if tiling.projection.is_geographic:
                center = tiling.projection.center_lon
                self._hull = self._hull.buffer(reach) & shapely.box(
                    center - 180, -90, center + 180, 90
                )
            bounds = self._hull.bounds
            shapely.prepare(self._hull)
        self.grid = tiling.grid(bounds)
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
                block = predict_cells(model, X, inside, np.float32)
                block["depth"] = scattered(model.depth_at(X), inside, np.float32)
                block["distance_to_data"] = scattered(distance, inside, np.float32)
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
            name: self.tiling.picture(layer, self.grid, step)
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
    depth = {"long_name": "levels that the tree uses (1: roots only)", "units": "1"}
    return predicted_variables(attrs) | {"depth": depth, "distance_to_data": DISTANCE}


def _region_of(config: Config) -> Region | None:
    return get_region(config.read_options().get("region"))


def _hull_in(projection: Projection, lon: np.ndarray, lat: np.ndarray) -> shapely.Geometry:
    x, y = projection.forward(lon, lat)
    return convex_hull(x[np.isfinite(x)], y[np.isfinite(x)])
