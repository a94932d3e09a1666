"""Tiles of a grid, and finding where its pixels lie only once and only where it matters."""

import hashlib
import itertools
import math
from dataclasses import replace
from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import numpy as np

from msss.geo import NearestPoint, Projection, Region, wrap_longitude
from msss.geo.projections import for_picture
from msss.io.field import Field
from msss.io.grid import Grid
from msss.io.lattices import listed_grid
from msss.io.variables import Variable

if TYPE_CHECKING:
    from msss.geo.interpolant import Interpolant

#: A slice along each dimension of a grid or, for a list of points, a sorted array of rows.
Tile = tuple[Any, ...]

CHUNK_SIDE = 256
# Whole chunks, and few enough that a tile's arrays reuse memory instead of mapping more.
_TILE_SIDE = 2 * CHUNK_SIDE
_MAX_REMEMBERED = 16_000_000
# A projected grid of so many pixels is located by polynomials, on patches of about so many a side,
# to within so many degrees.
_WORTH_INTERPOLATING, _PATCH_SIDE, _DEGREES_OFF = 1_000_000, 44, 1e-8
_UNKNOWN, _OUTSIDE, _INSIDE = 0, 1, 2


def whole(grid: Grid) -> Tile:
    """Return the tile of all a grid's pixels."""
    return tuple(slice(0, size) for size in grid.shape)


def indices(tile: Tile) -> list[np.ndarray]:
    """Return the positions that a tile covers along each dimension."""
    return [np.r_[part] if isinstance(part, slice) else part for part in tile]


def tile_size(tile: Tile) -> int:
    """Return the number of pixels in a tile."""
    return math.prod(at.stop - at.start if isinstance(at, slice) else len(at) for at in tile)


def pixel_numbers(tile: Tile, where: np.ndarray, within: Tile) -> np.ndarray:
    """Count a tile's pixels `where`, row by row, from the corner of a tile that holds them."""
    axes = [axis - outer.start for axis, outer in zip(indices(tile), within, strict=True)]
    if len(axes) == 1:
        return axes[0][where]
    return np.add.outer(axes[0] * (within[1].stop - within[1].start), axes[1])[where]


def split(window: Tile) -> list[Tile]:
    """Cut a window into few tiles of about equal size."""
    parts, most = [], _TILE_SIDE ** (3 - len(window))
    for side in window:
        length = side.stop - side.start
        step = min(math.ceil(length / math.ceil(length / most) / CHUNK_SIDE) * CHUNK_SIDE, length)
        starts = range(side.start, side.stop, step)
        parts.append([slice(start, min(start + step, side.stop)) for start in starts])
        most = max(_TILE_SIDE, _TILE_SIDE**2 // step // 2)
    return list(itertools.product(*parts))


def read_raw(field: Field, tile: Tile) -> np.ndarray:
    """Read a field's stored numbers on a tile."""
    if isinstance(rows := tile[0], slice):
        return field.raw(*tile)
    return field.raw(slice(rows[0], rows[-1] + 1))[rows - rows[0]]


def crop(grid: Grid, tile: Tile) -> Grid:
    """Return the grid of a tile."""
    shape, rows = tuple(map(len, indices(tile))), tile[0]
    picks: np.ndarray | EllipsisType = ...
    if not isinstance(rows, slice):
        tile, picks = (slice(rows[0], rows[-1] + 1),), rows - rows[0]
    parts = dict(zip(grid.dims, tile, strict=True))

    def cut(variable: Variable) -> Variable:
        held = variable.raw({**(grid.index or {}), **parts}, grid.dims)[picks]
        sizes = dict(zip(grid.dims, held.shape, strict=True))
        return replace(variable, sizes=sizes, store=held)

    x, y, places = grid.x, grid.y, grid.places
    if grid.has_axes:
        x, y = x[tile[not grid.transposed]], y[tile[grid.transposed]]
    places = places and replace(places, x=cut(places.x), y=cut(places.y))
    return replace(grid, shape=shape, x=x, y=y, places=places)


def signature(grid: Grid) -> str:
    """Return text that two grids share only if their pixels lie at the same places."""
    digest = hashlib.sha256(repr((grid.shape, grid.transposed, grid.crs and grid.crs.srs)).encode())
    if grid.places is None:
        digest.update(grid.x.tobytes() + grid.y.tobytes())
    for rows in grid.row_blocks() if grid.places else ():
        digest.update(np.array(grid.stored_lonlat(rows)).tobytes())
    return digest.hexdigest()


class Locator:
    """Where a grid's pixels lie, and which of them a region holds.

    Every date on the grid, and the map made on it, share one, which remembers the costly answers.
    """

    def __init__(self, grid: Grid, region: Region | None = None) -> None:
        self.grid, self.region = grid, region

    def __reduce__(self) -> tuple:
        return type(self), (self.grid, self.region)

    @cached_property
    def window(self) -> Tile:
        """A tile that holds every pixel of the region. Only axes can narrow it cheaply."""
        grid = self.grid
        if self.region is None or grid.places is not None:
            return whole(grid)
        projection, (lon, lat) = Projection(grid.crs), self.region.outline()
        x, y = projection.forward(lon, lat)
        if not np.isfinite(x).all():
            return whole(grid)
        across = wrap_longitude(grid.x) if projection.is_geographic else grid.x
        spans = [_span(grid.y, y), _span(across, lon if projection.is_geographic else x)]
        window = tuple(spans[::-1] if grid.transposed else spans)
        # A region around a projection's far pole, or past its seam, lies outside its outline.
        return whole(grid) if self._spills_over(window) else window

    @cached_property
    def tight_window(self) -> Tile:
        """The least tile that holds every pixel of the region."""
        used = [np.zeros(size, bool) for size in self.grid.shape]
        for tile in split(self.window):
            inside = self.inside(tile)
            for is_used, part, found in zip(used, indices(tile), np.nonzero(inside), strict=True):
                is_used[part[found]] = True
        if not used[0].any():
            return self.window
        return tuple(
            slice(int(is_used.argmax()), len(is_used) - int(is_used[::-1].argmax()))
            for is_used in used
        )

    @cached_property
    def lattice(self) -> Grid | None:
        """The grid whose cells a list of points are, if they are."""
        return listed_grid(self.grid) if len(self.grid.dims) == 1 else None

    @property
    def is_gridded(self) -> bool:
        """Whether the pixels cover an area, and are not scattered points."""
        return len(self.grid.dims) == 2 or self.lattice is not None

    def covers(self, tile: Tile) -> bool:
        """Tell whether any pixel of a tile may be wanted. Only a mosaic has holes."""
        return True

    def near(self, tile: Tile) -> np.ndarray:
        """Mark the pixels of a tile that lie in the window."""
        return _within(tile, self.window)

    def inside(self, tile: Tile) -> np.ndarray:
        """Mark the pixels of a tile that lie on the Earth and in the region."""
        inside = self.near(tile)
        inside[inside] = self.locate(tile, inside)[2]
        return inside

    def locate(self, tile: Tile, where: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the longitude and latitude of pixels in the window, and whether each is inside."""
        if (known := self._known) is None:
            return self._work_out(tile, where, self._interpolant)
        (lon, lat, state), pixels = known, pixel_numbers(tile, where, self.window)
        if (is_new := state[pixels] == _UNKNOWN).any():
            new, unknown = pixels[is_new], where.copy()
            unknown[where] = is_new
            lon[new], lat[new], inside = self._work_out(tile, unknown, self._interpolant)
            state[new] = np.where(inside, _INSIDE, _OUTSIDE)  # last, for other threads' sake
        return lon[pixels], lat[pixels], state[pixels] == _INSIDE

    def find(self, lon: np.ndarray, lat: np.ndarray, *, is_picture: bool = False) -> np.ndarray:
        """Return the number of the pixel of a 2-D grid that holds each place, or -1."""
        found, known = np.full(len(lon), -1), np.isfinite(lon + lat)
        if self.grid.has_axes:
            forward, at = Projection(self.grid.crs).forward, (lon[known], lat[known])
            is_costly = is_picture and self.grid.crs.is_projected
            found[known] = self.find_xy(*for_picture(forward, *at) if is_costly else forward(*at))
        elif self._swath[1].size:
            nearest, pixels, centre_lon, centre_lat = self._swath
            distance, index = nearest.query(lon[known], lat[known])

            def reach(some: np.ndarray | slice) -> np.ndarray:
                # A swath ends about one pixel past its last centre; three neighbours span that.
                return nearest.query(centre_lon[some], centre_lat[some], min(4, pixels.size))[0]

            inside = distance <= reach(slice(None, None, pixels.size // 1000 + 1)).min()
            doubtful, which = np.unique(index[~inside], return_inverse=True)
            inside[~inside] = distance[~inside] <= reach(doubtful)[which]
            found[known] = np.where(inside, pixels[index], -1)
        return found

    def find_xy(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Like `find`, for points in the plane of the grid's axes."""
        grid, x_axis = self.grid, self.grid.x
        if grid.crs.is_geographic:
            x_axis = np.unwrap(x_axis, period=360)
            x = wrap_longitude(x, (x_axis.min() + x_axis.max()) / 2)
        row, column = _nearest_cell(grid.y, y), _nearest_cell(x_axis, x)
        if grid.transposed:
            row, column = column, row
        return np.where((row >= 0) & (column >= 0), row * grid.shape[1] + column, -1)

    def _work_out(
        self, tile: Tile, where: np.ndarray, inverse: "Interpolant | None" = None
    ) -> tuple[np.ndarray, ...]:
        if not where.any():
            return np.empty(0), np.empty(0), np.empty(0, bool)
        grid = crop(self.grid, tile)
        if inverse:
            axes = (grid.x[:, None], grid.y) if grid.transposed else (grid.x, grid.y[:, None])
            lon, lat = inverse(*(axis[where] for axis in np.broadcast_arrays(*axes)))
        else:
            lon, lat = grid.lonlat(where=where)
        return lon, lat, self.region.contains(lon, lat) if self.region else np.isfinite(lon)

    def _spills_over(self, window: Tile) -> bool:
        """Tell whether the region holds pixels on a window's edge, or any of a sample beyond it."""
        some = tuple(slice(0, size, size // 64 + 1) for size in self.grid.shape)
        beyond = ~_within(some, window)
        if self._work_out(some, beyond)[2].any():
            return True
        for axis, (side, size) in enumerate(zip(window, self.grid.shape, strict=True)):
            for edge in {side.start, side.stop - 1} - {0, size - 1}:
                line = (*window[:axis], slice(edge, edge + 1), *window[axis + 1 :])
                if self._work_out(line, np.ones([*map(len, indices(line))], bool))[2].any():
                    return True
        return False

    @cached_property
    def _interpolant(self) -> "Interpolant | None":
        if self.grid.places is not None or tile_size(self.window) < _WORTH_INTERPOLATING:
            return None
        grid = crop(self.grid, self.window)
        if not grid.crs.is_projected or min(grid.shape) < _PATCH_SIDE:
            return None
        from msss.geo.interpolant import Interpolant  # small jobs need not load numba

        bounds = grid.x.min(), grid.y.min(), grid.x.max(), grid.y.max()
        side = _PATCH_SIDE * np.sqrt(np.ptp(grid.x) * np.ptp(grid.y) / math.prod(grid.shape))
        return Interpolant(Projection(grid.crs).inverse, bounds, side, _DEGREES_OFF)

    @cached_property
    def _known(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        size = tile_size(self.window)
        if size > _MAX_REMEMBERED or (self._interpolant and self.region is None):
            return None
        return np.empty(size), np.empty(size), np.full(size, _UNKNOWN, np.int8)

    @cached_property
    def _swath(self) -> tuple[NearestPoint, np.ndarray, np.ndarray, np.ndarray]:
        lon, lat = map(np.ravel, self.grid.lonlat())
        pixels = np.flatnonzero(np.isfinite(lon))
        return NearestPoint(lon[pixels], lat[pixels]), pixels, lon[pixels], lat[pixels]


def _within(tile: Tile, window: Tile) -> np.ndarray:
    sides = zip(indices(tile), window, strict=True)
    marks = [(axis >= side.start) & (axis < side.stop) for axis, side in sides]
    return marks[0] if len(marks) == 1 else np.logical_and.outer(*marks)


def _span(axis: np.ndarray, positions: np.ndarray) -> slice:
    """Return the cells between the least and greatest position, with two to spare on each side."""
    slack = np.ptp(positions) / 200
    within = np.flatnonzero((axis >= positions.min() - slack) & (axis <= positions.max() + slack))
    if not within.size:
        return slice(0, len(axis))
    return slice(max(int(within[0]) - 2, 0), min(int(within[-1]) + 3, len(axis)))


def _nearest_cell(axis: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the index of the cell that holds each position, or -1."""
    order = np.argsort(axis)
    centers = axis[order]
    if len(centers) == 1:
        return np.where(np.isclose(positions, centers[0]), 0, -1)
    # The outer edges get a hair more, so that rounding opens no crack along a global grid's seam.
    margins = 0.501 * (centers[1] - centers[0]), 0.501 * (centers[-1] - centers[-2])
    inside = (positions >= centers[0] - margins[0]) & (positions <= centers[-1] + margins[1])
    return np.where(inside, order[np.searchsorted((centers[1:] + centers[:-1]) / 2, positions)], -1)
