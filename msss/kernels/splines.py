"""Nested quadratic B-splines: their grids, refinement from level to level, and values at points.

A level's height counts up from the finest, whose cells have side 1. Knots sit at cell centres, and
a point touches the 3 × 3 around its cell. A spline of any level is exactly a spline of the next
finer one, so the sum of all levels down to one is a single grid. In one dimension it has one row.
Walls may split the knots, as `split_knots` describes.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from msss.kernels.pieces import Pieces
from msss.kernels.split_knots import SplitKnots
from msss.kernels.stencil import add_to_stencil, read_stencil
from msss.kernels.walls import Walls
from msss.runtime.compiled import inner_kernel, lean_kernel

F = np.float32
#: Points are integers, with this many bits within a finest cell.
PLACE_BITS = 12
#: Every level's grid reaches at least this many of its own cells beyond the data.
MARGIN = 4
# Local variances are held on grids up to this many levels above their own.
_SPARE_LEVELS = 5
# Neighbouring points write to the same knots and would wait for each other, so take them apart.
_SKIP = 48
# Around a whole domain, walls count for this share of its side, and for at least so many cells.
_WALLS_BEYOND, _LEAST_BEYOND = 0.25, 256
_NONE = np.zeros(0, F)
#: The `stencils` of a level whose knots are not split.
NO_STENCILS = np.zeros((0, 9), np.int32)
# The shares of a knot's four parents, nearest first.
_SHARES = F(9 / 16), F(3 / 16), F(3 / 16), F(1 / 16)


@lean_kernel
def prolong(
    coarse: np.ndarray, fine: np.ndarray, link: np.ndarray, ties: np.ndarray, line: np.ndarray
) -> None:
    """Set a flat grid to the refinement S of the next coarser one. `line` is room for a row."""
    rows, columns, stride, first = link[0], link[1], link[2], link[3]
    half = columns >> 1
    for row in range(rows):
        start, weight = first + (row >> 1) * stride, F(0.25) if row & 1 else F(0.75)
        below, above, out = coarse[start:], coarse[start + stride :], fine[row * columns :]
        for k in range(half + 1):
            line[k] = above[k] + weight * (below[k] - above[k])
        for k in range(half):
            out[2 * k] = F(0.75) * line[k] + F(0.25) * line[k + 1]
            out[2 * k + 1] = F(0.25) * line[k] + F(0.75) * line[k + 1]
    for tie in range(link[4], link[5]):
        total = F(0)
        for k in range(4):
            total += _SHARES[k] * coarse[ties[tie, k + 1]]
        fine[ties[tie, 0]] = total


@lean_kernel
def restrict(
    fine: np.ndarray,
    coarse: np.ndarray,
    link: np.ndarray,
    ties: np.ndarray,
    line: np.ndarray,
    sign: float,
) -> None:
    """Add `sign` times the transpose of S, applied to a flat grid, to the next coarser one.

    While it runs, it changes the knots that have `ties`.
    """
    rows, columns, stride, first = link[0], link[1], link[2], link[3]
    inner, aside = line[2:], line[columns + 4 :]
    for tie in range(link[4], link[5]):
        aside[tie - link[4]], fine[ties[tie, 0]] = fine[ties[tie, 0]], 0
    for row in range((rows >> 1) + 1):
        for k in range(columns + 4):
            line[k] = 0
        for j in range(max(2 * row - 2, 0), min(2 * row + 2, rows)):
            weight = 1.0 if rows == 1 else 0.75 if 2 * row - 1 <= j <= 2 * row else 0.25
            share, source = F(weight * sign), fine[j * columns :]
            for k in range(columns):
                inner[k] += share * source[k]
        out = coarse[first + row * stride :]
        for k in range((columns >> 1) + 1):
            far, near = line[2 * k] + line[2 * k + 3], line[2 * k + 1] + line[2 * k + 2]
            out[k] += F(0.25) * far + F(0.75) * near
    for tie in range(link[4], link[5]):
        fine[ties[tie, 0]] = value = aside[tie - link[4]]
        for k in range(4):
            coarse[ties[tie, k + 1]] += F(sign) * _SHARES[k] * value


@lean_kernel
def _blur(
    grid: np.ndarray,
    out: np.ndarray,
    link: np.ndarray,
    line: np.ndarray,
    side: float,
    middle: float,
) -> None:
    rows, columns, inner = link[0], link[1], line[1:]
    for row in range(rows):
        below, above = grid[max(row - 1, 0) * columns :], grid[min(row + 1, rows - 1) * columns :]
        source, result = grid[row * columns :], out[row * columns :]
        for k in range(columns):
            inner[k] = F(side) * (below[k] + above[k]) + F(middle) * source[k]
        line[0], line[columns + 1] = line[1], line[columns]
        scale = F(1 / (2 * side + middle) if rows == 1 else 1)
        for k in range(columns):
            result[k] = scale * (F(side) * (line[k] + line[k + 2]) + F(middle) * line[k + 1])


@inner_kernel
def _weights(share: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    return F(0.5 * (1 - share) ** 2), F(0.5 + share * (1 - share)), F(0.5 * share**2)


@lean_kernel
def at_points(
    located: np.ndarray,
    stride: int,
    stencils: np.ndarray,
    source: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    target: np.ndarray,
) -> None:
    """Set `values` to B `source`, and add B'(`weights` `values`) to `target`. Either may be empty.

    `located` counts from the grid's first cell, and `stride` is its width, or 0 in one dimension.
    If there are `stencils`, a third row has each point's among them, or -1 for the usual one.
    """
    mask, unit = (1 << PLACE_BITS) - 1, F(0.5**PLACE_BITS)
    for block in range(0, len(values), _SKIP * _SKIP):
        stop = np.uint64(min(block + _SKIP * _SKIP, len(values)))
        for first in range(block, block + _SKIP):
            for p in range(np.uint64(first), stop, np.uint64(_SKIP)):
                x, y = located[0, p], located[1, p]
                corner = (y >> PLACE_BITS) * stride + (x >> PLACE_BITS)
                across, up = F(x & mask) * unit, F(y & mask) * unit
                if len(stencils) and located[2, p] >= 0:
                    knots, by_x, by_y = stencils[located[2, p]], _weights(across), _weights(up)
                    if len(source):
                        values[p] = 0
                        for k in range(9):
                            values[p] += by_x[k % 3] * by_y[k // 3] * source[knots[k]]
                    for k in range(9 if len(target) else 0):
                        target[knots[k]] += by_x[k % 3] * by_y[k // 3] * values[p] * weights[p]
                    continue
                if len(source):
                    values[p] = read_stencil(source, corner, stride, across, up)
                if len(target):
                    add_to_stencil(target, corner, stride, across, up, values[p] * weights[p])


def on_pieces(
    coast: SplitKnots, places: np.ndarray, height: int, origin: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """Return (2, n) places in finest cells as `at_points` takes them, on a split level's grid."""
    places, stencils = coast.find(places, height)
    located = np.floor((places * 0.5**height - origin[:, None]) * (1 << PLACE_BITS))
    located = located.clip(0, (shape[:, None] - 2 << PLACE_BITS) - 1)
    return np.ascontiguousarray(np.vstack([located, stencils]), np.int32)


@dataclass(frozen=True, eq=False)
class Splines:
    """The grids of some levels around a box. Grids are flat and in single precision.

    Attributes
    ----------
    low, high : ndarray of shape (2,)
        The first and last column and row of the box's finest cells.
    n_levels, n_dims : int
    coast : SplitKnots or None
    """

    low: np.ndarray
    high: np.ndarray
    n_levels: int
    n_dims: int
    coast: SplitKnots | None = None

    def split_by(self, walls: Walls | None, seen: np.ndarray | None = None) -> "Splines":
        """Return them with their knots split by any walls, which are in finest cells.

        A whole domain gives the places that are `seen`, as from `locate`. Its coarse levels also
        answer far beyond those.
        """
        beyond = max(int(_WALLS_BEYOND * (self.high - self.low).max()), _LEAST_BEYOND)
        beyond *= seen is not None
        low, high = self.origins[0], self.origins[0] + self.shapes[0]
        box = np.array([low - beyond, high + beyond])
        if not (walls and (walls := walls.within(*box))):
            return replace(self, coast=None)
        # Beyond both the grid and the walls there is nothing to split.
        ends = np.floor([walls.points.min(axis=(1, 2)) - 1, walls.points.max(axis=(1, 2)) + 2])
        box = ends.clip([box[0], high], [low, box[1]]).astype(int)
        pieces = Pieces(walls, box[0], box[1], None if seen is None else self.places(seen))
        return replace(self, coast=SplitKnots(pieces, self.origins, self.shapes))

    @cached_property
    def origins(self) -> np.ndarray:
        """By height, the column and row of each grid's first cell. Its knots start one before."""
        return (self._at_heights(self.low) - MARGIN & -2) * [1, self.n_dims - 1]

    @cached_property
    def shapes(self) -> np.ndarray:
        """By height, each grid's columns and rows of knots."""
        shapes = (self._at_heights(self.high) + MARGIN + 4 & -2) - self.origins
        shapes[:, self.n_dims :] = 1
        return shapes

    @cached_property
    def sizes(self) -> list[int]:
        """By height, each grid's number of knots."""
        return np.add(self.shapes.prod(axis=1), [*map(len, self._homes)]).tolist()

    @cached_property
    def edges(self) -> np.ndarray:
        """Where each level starts and stops in a vector that holds them all, finest first."""
        return np.cumsum([0, *self.sizes[: self.n_levels]])

    @cached_property
    def links(self) -> np.ndarray:
        """By height: a grid's rows and columns, the next one's stride, and its offset in that.

        Last comes its range of the `ties`.
        """
        strides = self.shapes[1:, 0] * (self.n_dims - 1)
        column, row = ((self.origins[:-1] >> 1) - self.origins[1:]).T
        counts = np.array([*map(len, self.coast.ties)])[: len(row)] if self.coast else 0 * row
        sizes, stops = self.shapes[:-1, ::-1], counts.cumsum()
        return np.c_[sizes, strides, row * strides + column, stops - counts, stops].copy()

    @cached_property
    def ties(self) -> np.ndarray:
        """The `SplitKnots.ties` of all levels."""
        return np.vstack(self.coast.ties) if self.coast else np.zeros((0, 5), np.int32)

    @property
    def stencils(self) -> np.ndarray:
        """The finest level's `SplitLevel.stencils`."""
        return self.coast.levels[0].stencils if self.coast else NO_STENCILS

    @cached_property
    def stride(self) -> int:
        """The step from a row of the finest grid to the next."""
        return int(self.shapes[0, 0]) * (self.n_dims - 1)

    def split(self, vector: np.ndarray) -> list[np.ndarray]:
        """Return the grids of a vector that holds all levels."""
        edges = self.edges.tolist()
        return [vector[edges[height] : edges[height + 1]] for height in range(self.n_levels)]

    def line(self) -> np.ndarray:
        """Return the room that `prolong` and `restrict` need."""
        return np.empty(self._widest + 4 + len(self.ties), F)

    def finer(self, grid: np.ndarray, height: int, steps: int = 1) -> np.ndarray:
        """Return, on the grid of some height, the spline of a grid `steps` above it."""
        for below in range(height + steps - 1, height - 1, -1):
            coarse, grid = grid, np.empty(self.sizes[below], F)
            prolong(coarse, grid, self.links[below], self.ties, self.line())
        return grid

    def coarser(self, grid: np.ndarray, height: int, steps: int = 1) -> np.ndarray:
        """Return the transpose of `finer`: each knot's amount, shared among those above it."""
        grid = grid.copy() if self.coast else grid  # other threads may be reading it
        for below in range(height, height + steps):
            fine, grid = grid, np.zeros(self.sizes[below + 1], F)
            restrict(fine, grid, self.links[below], self.ties, self.line(), 1.0)
        return grid

    def totals(self, coefficients: np.ndarray) -> np.ndarray:
        """Return, for each level, the sum of its coefficients' spline and all coarser ones."""
        grids = self.split(vector := coefficients.copy())
        for height in range(self.n_levels - 2, -1, -1):
            grids[height] += self.finer(grids[height + 1], height)
        return vector

    def coefficients(self, totals: np.ndarray) -> np.ndarray:
        """Return what each level adds to those above it: the inverse of `totals`."""
        grids = self.split(vector := totals.copy())
        for height in range(self.n_levels - 1):
            grids[height] -= self.finer(grids[height + 1], height)
        return vector

    def axes(self, height: int) -> list[np.ndarray]:
        """Return the columns and the rows of a grid's knots."""
        firsts = self.origins[height] - [1, self.n_dims - 1]
        return [first + np.arange(n) for first, n in zip(firsts, self.shapes[height], strict=True)]

    def at_knots(self, values: np.ndarray, height: int) -> np.ndarray:
        """Return (..., m) values on a level's plain grid with one for each piece of a knot."""
        homes = self._homes[height]
        return np.concatenate([values, values[..., homes]], axis=-1) if len(homes) else values

    def middles(self, height: int) -> np.ndarray:
        """Return the (2, m) middles of a level's knots, in its cells."""
        places = self.at_knots(np.reshape(np.meshgrid(*self.axes(height)), (2, -1)) + 0.5, height)
        places[self.n_dims :] = 0
        return places

    def centres(self, height: int) -> np.ndarray:
        """Return the `middles`, with each coastal knot's moved onto its own piece."""
        places = self.middles(height)
        if coast := self.coast:
            places[:, coast.levels[height].coastal] = coast.coastal_places(height) * 0.5**height
        return places

    def blurred(self, grid: np.ndarray, height: int, side: float, middle: float) -> np.ndarray:
        """Return a grid under a filter of three weights along each axis. Its edges repeat."""
        out = np.empty_like(grid)
        _blur(grid, out, self.links[height], self.line(), side, middle)
        if self.coast:
            level, weights = self.coast.levels[height], np.array([side, middle, side], F)
            out[level.coastal] = grid[level.stencils] @ np.outer(weights, weights).ravel()
        return out

    def at_centres(self, grid: np.ndarray, height: int) -> np.ndarray:
        """Return the values of a grid's spline at its `centres`."""
        values = self.blurred(grid, height, 1 / 8, 3 / 4)
        if coast := self.coast:
            level, places = coast.levels[height], coast.coastal_places(height)
            located = on_pieces(coast, places, height, self.origins[height], self.shapes[height])
            found, stride = np.empty(len(level.coastal), F), int(self.shapes[height, 0])
            at_points(located, stride, level.stencils, grid, _NONE, found, _NONE)
            values[level.coastal] = found
        return values

    def halved(self) -> "Splines":
        """Return the unsplit grids over one more level, of cells half as wide as the finest."""
        high = (2 * self.high + 1) * [1, self.n_dims - 1]
        return Splines(2 * self.low, high, self.n_levels + 1, self.n_dims)

    def through(self, values: np.ndarray, height: int) -> np.ndarray:
        """Return a grid whose spline takes nearly these values at its knots."""
        return self.blurred(values, height, -1 / 8, 5 / 4)

    def locate(self, places: np.ndarray) -> np.ndarray:
        """Return (2, n) places, given in finest cells, as whole numbers from the grid's corner."""
        return ((places - self.origins[0, :, None]) * (1 << PLACE_BITS)).astype(np.int32, "C")

    def places(self, located: np.ndarray) -> np.ndarray:
        """Return the inverse of `locate`."""
        return located * 0.5**PLACE_BITS + self.origins[0, :, None]

    def placed(self, located: np.ndarray) -> np.ndarray:
        """Return the places of `locate` as `read` and `spread` take them."""
        if not self.coast:
            return located
        return on_pieces(self.coast, self.places(located), 0, self.origins[0], self.shapes[0])

    def read(self, grid: np.ndarray, located: np.ndarray) -> np.ndarray:
        """Return the values of a finest grid at some points."""
        values = np.empty(located.shape[1], F)
        at_points(located, self.stride, self.stencils, grid, _NONE, values, _NONE)
        return values

    def spread(self, values: np.ndarray, weights: np.ndarray, located: np.ndarray) -> np.ndarray:
        """Return the transpose of `read`, applied to weighted values."""
        grid = np.zeros(self.sizes[0], F)
        at_points(located, self.stride, self.stencils, _NONE, weights, values, grid)
        return grid

    @cached_property
    def _homes(self) -> list[np.ndarray]:
        heights = range(len(self.shapes))
        return [self.coast.levels[height].homes if self.coast else _NONE for height in heights]

    @cached_property
    def _widest(self) -> int:
        return int(self.shapes[:, 0].max())

    def _at_heights(self, cell: np.ndarray) -> np.ndarray:
        return cell >> np.arange(self.n_levels + _SPARE_LEVELS)[:, None]
