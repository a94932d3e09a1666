"""Which ground was observed on a date, as one small picture whatever the inputs' grids."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from msss.geo import Projection, fitting_projection
from msss.geo.projections import LONLAT, for_picture
from msss.geo.raster import Bounds, Raster, bounds_in, cell_means, longer_side
from msss.io.by_date import DateWork
from msss.io.dates import Date
from msss.io.pixels import Locator
from msss.io.remote.recent import in_use
from msss.runtime.parallel import Task
from msss.runtime.records import Record

#: A cell is off the inputs' grids or outside the region, or else in a gap or observed.
OUTSIDE, GAP, SEEN = 0, 1, 2

_MOST_CELLS = 1000
_SAMPLED_LINES = 200


@dataclass(frozen=True, eq=False)
class ObservedMask:
    """The state of each cell over `bounds` of a plane, `packed` by zlib, and a `count` of values.

    For scattered points, which are not `is_gridded`, cells are as wide as their usual spacing.
    """

    projection: Projection
    bounds: Bounds
    shape: tuple[int, ...]
    packed: bytes
    count: int
    is_gridded: bool

    @classmethod
    def of(cls, raster: Raster, count: int, is_gridded: bool) -> "ObservedMask":
        """Return the mask with a raster's states."""
        packed = zlib.compress(raster.values.astype(np.uint8).tobytes(), 1)
        bounds = tuple(map(float, raster.bounds))
        return cls(raster.projection, bounds, raster.values.shape, packed, count, is_gridded)  # type: ignore[arg-type]

    def states(self) -> np.ndarray:
        """Return the cells from north to south."""
        return np.frombuffer(zlib.decompress(self.packed), np.uint8).reshape(self.shape)

    def marks(self, cells: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Tell which places lie in the marked `cells`."""
        return Raster(cells, self.bounds, self.projection).at(lon, lat) == 1

    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's longitude and latitude."""
        return _centres(self.projection, self.bounds, self.shape)

    def to_record(self) -> Record:
        """Return the mask as plain values."""
        sizes = {"bounds": [*self.bounds], "shape": [*self.shape], "count": self.count}
        packed = np.frombuffer(self.packed, np.uint8)
        return self.projection.to_record() | sizes | {"packed": packed, "gridded": self.is_gridded}

    @classmethod
    def from_record(cls, record: Record) -> "ObservedMask":
        """Return the mask of `to_record`."""
        frame = Projection.from_record(record), tuple(record["bounds"]), tuple(record["shape"])
        return cls(*frame, record["packed"].tobytes(), record["count"], record["gridded"])


def observed_masks(work: DateWork) -> dict[str, ObservedMask]:
    """Return the mask of each date that can be read."""
    canvas = lru_cache(2)(_Canvas)

    def task_for(date: Date) -> Task:
        locators = tuple(dict.fromkeys(scene.locator for scene in date.scenes))
        if locators and all(locator.is_gridded for locator in locators):
            return partial(_of_grids, date, canvas(locators))
        return partial(_of_points, date)

    records = work.each("mask", "Finding the gaps", task_for)
    return {time: ObservedMask.from_record(record) for time, record in records.items()}


def masks_to_record(masks: Mapping[str, ObservedMask]) -> Record:
    """Return many masks as a record with one array."""
    dates = {time: mask.to_record() | {"packed": len(mask.packed)} for time, mask in masks.items()}
    packed = b"".join(mask.packed for mask in masks.values())
    return {"dates": [*map(list, dates.items())], "packed": np.frombuffer(packed, np.uint8)}


def masks_from_record(record: Record) -> dict[str, ObservedMask]:
    """Return the masks of `masks_to_record`."""
    parts = np.split(record["packed"], np.cumsum([date["packed"] for _, date in record["dates"]]))
    pairs = zip(record["dates"], parts, strict=False)
    return {time: ObservedMask.from_record(date | {"packed": part}) for (time, date), part in pairs}


class _Canvas:
    """Square cells over some grids, and the pixel of each grid that lies under each cell."""

    def __init__(self, locators: Sequence[Locator]) -> None:
        region, crs = locators[0].region, locators[0].grid.crs
        lines = [*map(_some_lines, locators)]
        lon, lat = np.hstack([np.reshape(places, (2, -1)) for places, _ in lines])
        wanted = region.contains(lon, lat) if region else np.isfinite(lon)
        # A small region may lie between the lines.
        lon, lat = region.outline() if region and wanted.sum() < 100 else (lon[wanted], lat[wanted])
        is_nowhere = crs and crs.is_engineering
        self.projection = Projection(crs) if is_nowhere else fitting_projection(lon, lat)
        pixel, step = math.inf, 0.0
        for places, strides in lines:
            x, y = self.projection.forward(*places)
            for axis, stride in enumerate(strides):
                apart = np.hypot(np.diff(x, axis=axis), np.diff(y, axis=axis))
                if (apart := apart[apart > 0]).size:
                    usual = float(np.median(apart))
                    pixel, step = min(pixel, usual / stride), max(step, usual)
        left, bottom, right, top = np.add(
            bounds_in(self.projection, lon, lat), [-step] * 2 + [step] * 2
        )
        side = longer_side((left, bottom, right, top)) or 1.0
        # At half a pixel, the cell that holds a pixel's centre lies on that pixel.
        cell = float(np.clip(pixel / 2, side / _MOST_CELLS, side))
        self.shape = int((top - bottom) / cell) + 1, int((right - left) / cell) + 1
        self.bounds = left, top - self.shape[0] * cell, left + self.shape[1] * cell, top
        lon, lat = _centres(self.projection, self.bounds, self.shape)
        inside = region.contains(lon, lat) if region else np.isfinite(lon)
        self.pixels = np.full((len(locators), *self.shape), -1, np.int32)
        for pixels, locator in zip(self.pixels, locators, strict=True):
            pixels[inside] = _as_grid(locator).find(lon[inside], lat[inside], is_picture=True)


def _as_grid(locator: Locator) -> Locator:
    """Return a locator of the grid that takes its search tree with it when it goes."""
    return locator if locator.grid.has_axes else Locator(locator.lattice or locator.grid)


def _some_lines(locator: Locator) -> tuple[np.ndarray, list[int]]:
    """Return the places of every few rows and columns of a grid, and how many that is."""
    grid = locator.lattice or locator.grid
    window = [slice(0, size) for size in grid.shape] if locator.lattice else locator.window
    strides = [math.ceil((side.stop - side.start) / _SAMPLED_LINES) for side in window]
    rows, columns = (slice(a.start, a.stop, b) for a, b in zip(window, strides, strict=True))
    return np.array(grid.lonlat(rows, where=(slice(None), columns))), strides


def _centres(projection: Projection, bounds: Bounds, shape: Sequence[int]) -> tuple:
    left, bottom, right, top = bounds
    x = left + (np.arange(shape[1]) + 0.5) * (right - left) / shape[1]
    y = top - (np.arange(shape[0]) + 0.5) * (top - bottom) / shape[0]
    return for_picture(projection.inverse, *np.meshgrid(x, y))


def _of_grids(date: Date, canvas: _Canvas) -> Record:
    states = np.where((canvas.pixels >= 0).any(axis=0), GAP, OUTSIDE)
    locators = [*dict.fromkeys(scene.locator for scene in date.scenes)]
    with in_use(date.files):
        obs = date.read()
        for number, scene in enumerate(date.scenes):
            pixels, grid = date.valid_pixels(obs, number)[0], _as_grid(scene.locator)
            if scene.locator.lattice and pixels.size:
                pixels = grid.find(*scene.locator.locate((pixels,), np.ones(len(pixels), bool))[:2])
            is_seen = np.zeros(math.prod(grid.grid.shape) + 1, bool)  # the last stands for none
            is_seen[pixels[pixels >= 0]] = True
            states[is_seen[canvas.pixels[locators.index(scene.locator)]]] = SEEN
    picture = Raster(states, canvas.bounds, canvas.projection)
    return ObservedMask.of(picture, obs.count, True).to_record()


def _of_points(date: Date) -> Record:
    obs = date.read()
    raster = Raster(np.full((1, 1), np.nan), (0, 0, 1, 1), Projection(LONLAT))
    if obs.count > 1:
        extent, (x, y) = obs.data_extent.extent, obs.data_extent.plane()
        bounds, spacing = extent.area.bounds, extent.spacing_km * extent.projection.units_per_km
        cell = max(spacing, longer_side(bounds) / _MOST_CELLS) or 1.0
        raster = cell_means(x, y, x, bounds, cell, extent.projection)
    states = np.where(np.isnan(raster.values), GAP, SEEN)
    picture = Raster(states, raster.bounds, raster.projection)
    return ObservedMask.of(picture, obs.count, False).to_record()
