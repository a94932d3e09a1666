"""A field's value at any place: that of the nearest pixel, or interpolated in space and time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msss.geo import NearestPoint, Projection, wrap_longitude
from msss.geo.sphere import unit_vectors
from msss.io.cf.kinds import can_be_interpolated
from msss.io.field import Field
from msss.io.grid import Grid
from msss.io.pixels import Locator, Tile, read_raw

#: Some places as the marked pixels of a tile.
Pixels = tuple[Locator, Tile, np.ndarray]

_STRIP_CELLS = 4_000_000
# A place within this share of a pixel from its centre is at it, but for rounded coordinates.
_ROUNDING = 1e-3


@dataclass(frozen=True, eq=False)
class Sampler:
    """Gives a field's value at any place, or NaN in a gap or beyond its edge.

    That is the nearest pixel's, unless it is to be `smooth`. A list of points has no edge, and the
    nearest of its `rows` that has a value is used.
    """

    field: Field
    locator: Locator
    rows: np.ndarray | None = None
    smooth: bool = False

    @cached_property
    def interpolates(self) -> bool:
        """Whether it is to be smooth, and holds neither classes nor directions."""
        field = self.field
        blocks = map(field.values, field.grid.row_blocks())
        return self.smooth and can_be_interpolated(field.variable, blocks)

    def lookup(
        self,
        lon: np.ndarray,
        lat: np.ndarray,
        pixels: Pixels | None = None,
        seconds: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, and the km to where each was found: 0 for a place within a pixel.

        The arguments are as in `sample`.
        """
        values, distance = np.full(len(lon), np.nan), np.zeros(len(lon))
        if pixels and pixels[0] is self.locator:
            return self.field.physical(read_raw(self.field, pixels[1])[pixels[2]]), distance
        if len(self.field.grid.dims) == 2:
            return self.read(self.find(lon, lat)), distance
        (nearest, at_points), known = self._points, np.isfinite(lon + lat)
        if at_points.size:
            distance[known], index = nearest.query(lon[known], lat[known])
            values[known] = at_points[index]
        return values, distance

    def find(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Return the fractional row and column of each place on a grid, or NaN beyond it."""
        grid = self.field.grid
        if grid.has_axes:
            x, y = Projection(grid.crs).forward(lon, lat)
            found = np.array([_along(grid.y, y), _along(grid.x, x, grid.crs.is_geographic)])
            found = found[::-1] if grid.transposed else found
        else:
            pixels = self.locator.find(lon, lat)
            found = np.where(pixels >= 0, np.divmod(pixels, grid.shape[1]), np.nan)
            if self.smooth and (inside := pixels >= 0).any():
                found[:, inside] += _offsets(grid, pixels[inside], lon[inside], lat[inside])
        return np.where(np.abs(found - found.round()) < _ROUNDING, found.round(), found)

    def read(self, found: np.ndarray) -> np.ndarray:
        """Return the values at the rows and columns of `find`."""
        grid, values = self.field.grid, np.full(found.shape[1], np.nan)
        inside = np.flatnonzero(np.isfinite(found.sum(0)))
        # One strip of rows at a time, so that a fine grid is never in memory whole.
        strips = (found[0, inside].clip(0) / grid.block_rows(_STRIP_CELLS)).astype(int)
        for strip in np.flatnonzero(np.bincount(strips)):
            at = found[:, some := inside[strips == strip]]
            low = np.maximum(np.floor(at.min(1)) - 1, 0).astype(int)
            high = np.minimum(np.floor(at.max(1)) + 3, grid.shape).astype(int)
            wraps = (low[1] == 0 or high[1] == grid.shape[1]) and _goes_round(grid)
            if wraps:
                low[1], high[1] = 0, grid.shape[1]
            raw, at = self.field.raw(*map(slice, low, high)), at - low[:, None]
            if self.interpolates and (at % 1).any():
                from msss.geo.cubic import on_grid  # reading need not load numba otherwise

                cells = np.array(self.field.physical(raw), float, order="C")
                values[some] = on_grid(cells, at[0].copy(), at[1].copy(), wraps)
            else:
                values[some] = self.field.physical(raw[*np.ceil(at - 0.5).astype(int)])
        return values

    @cached_property
    def _points(self) -> tuple[NearestPoint, np.ndarray]:
        rows = slice(None) if self.rows is None else self.rows
        lon, lat = self.field.grid.lonlat(where=rows)
        values = self.field.values(slice(None), rows)
        usable = np.isfinite(lon + values)
        return NearestPoint(lon[usable], lat[usable]), values[usable]


@dataclass(frozen=True, eq=False)
class BetweenSteps(Sampler):
    """A field at a time between two steps. Its own `field` is of the nearer one.

    Attributes
    ----------
    steps : sequence
        The samplers of four steps, the middle two around the time. The outer ones may have none.
    times : (float, float, float)
        In seconds: the second step, the time itself and the third step.
    """

    steps: Sequence[Sequence[Sampler]] = ()
    times: tuple[float, float, float] = (0, 0, 1)

    def lookup(
        self,
        lon: np.ndarray,
        lat: np.ndarray,
        pixels: Pixels | None = None,
        seconds: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the interpolated values, with distances of 0."""
        from msss.geo.cubic import along_columns

        locators = [sampler.locator for step in self.steps for sampler in step]
        is_one_grid = len(self.field.grid.dims) == 2 and {*locators} == {self.locator}
        if is_one_grid and not (pixels and pixels[0] is self.locator):
            found = self.find(lon, lat)
            values = [step[0].read(found) if step else lon * np.nan for step in self.steps]
        else:
            values = [sample(step, lon, lat, pixels) for step in self.steps]
        start, now, end = self.times
        shares = ((np.full(len(lon), now) if seconds is None else seconds) - start) / (end - start)
        return along_columns(np.array(values), shares.clip(0, 1)), np.zeros(len(lon))


def sample(
    samplers: Sequence[Sampler],
    lon: np.ndarray,
    lat: np.ndarray,
    pixels: Pixels | None = None,
    seconds: np.ndarray | None = None,
) -> np.ndarray:
    """Return each place's value in the first field that has one, else at the nearest point.

    If the places are `pixels` of a tile, a field on the same grid is read there directly.
    `seconds` are their times, if each has its own.
    """
    values, best = np.full(len(lon), np.nan), np.full(len(lon), np.inf)
    for sampler in samplers:
        if not (unsettled := best > 0).any():
            break
        if pixels and pixels[0] is sampler.locator:
            found, distance = (
                part[unsettled] for part in sampler.lookup(lon, lat, pixels, seconds)
            )
        else:
            times = None if seconds is None else seconds[unsettled]
            found, distance = sampler.lookup(lon[unsettled], lat[unsettled], None, times)
        closer = np.isfinite(found) & (distance < best[unsettled])
        settled = np.flatnonzero(unsettled)[closer]
        values[settled], best[settled] = found[closer], distance[closer]
    return values


def _goes_round(grid: Grid) -> bool:
    """Tell whether a grid's rows go right round the Earth."""
    if not (grid.has_axes and grid.crs.is_geographic) or grid.transposed or len(grid.x) < 2:
        return False
    step = np.ptp(np.unwrap(grid.x, period=360)) / (len(grid.x) - 1)
    return bool(abs(step * len(grid.x) - 360) < step / 2)


def _along(axis: np.ndarray, positions: np.ndarray, is_longitude: bool = False) -> np.ndarray:
    """Return the fractional index of each position, or NaN over half a cell beyond the axis."""
    if is_longitude:
        axis = np.unwrap(axis, period=360)
        positions = wrap_longitude(positions, (axis.min() + axis.max()) / 2)
    if len(axis) == 1:
        return np.where(np.isclose(positions, axis[0]), 0, np.nan)
    order = np.argsort(axis)
    centres = axis[order]
    # The outer edges get a hair more, so that rounding opens no crack along a global grid's seam.
    edges = [1.501 * centres[end] - 0.501 * centres[inner] for end, inner in ((0, 1), (-1, -2))]
    ends = [
        order[end] + 0.4999 * np.sign(order[end] - order[inner])
        for end, inner in ((0, 1), (-1, -2))
    ]
    knots, indices = np.r_[edges[0], centres, edges[1]], np.r_[ends[0], order, ends[1]]
    return np.interp(positions, knots, indices, np.nan, np.nan)


def _offsets(grid: Grid, pixels: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return how many rows and columns some places lie from their nearest `pixels` of a swath."""
    index = np.array(np.divmod(pixels, grid.shape[1]))
    top = max(index[0].min() - 1, 0)
    centres = np.array(grid.lonlat(slice(top, index[0].max() + 2)))
    index[0] -= top
    last = np.array(centres.shape[1:])[:, None] - 1
    steps = []
    for step in np.eye(2, dtype=int)[..., None]:
        before, after = np.maximum(index - step, 0), np.minimum(index + step, last)
        span = unit_vectors(*centres[:, *after]) - unit_vectors(*centres[:, *before])
        steps.append(span / (after - before).sum(0).clip(1)[:, None])
    (down, across), away = steps, unit_vectors(lon, lat) - unit_vectors(*centres[:, *index])
    normal = np.cross(down, across)
    areas = [(np.cross(*pair) * normal).sum(1) for pair in ((away, across), (down, away))]
    with np.errstate(invalid="ignore", divide="ignore"):  # a neighbour may have no place
        offsets = np.nan_to_num(areas / (normal**2).sum(1)).clip(-1, 1)
    return (index + offsets).clip(-0.4999, last + 0.4999) - index
