"""Knots split by walls: one for each piece of a cell, whose neighbours are the pieces it touches.

To refine a quadratic spline is to copy each knot to its cell's quarters, and then to average those
with their neighbours. Here the averaging stops at walls, where a piece stands in for the neighbour
that it lacks. So a coarse knot spreads round a headland only as far as the way by water allows.

A level's flat grid keeps each cell's first piece in the usual place, and lists any others after it.
The usual stencils hold but for the few rows that are listed here.
"""

from typing import NamedTuple

import numpy as np

from msss.kernels.pieces import Graph, Pieces

# The steps from a cell to its nine knots, row by row.
_STEPS = np.array(np.divmod(np.arange(9), 3)[::-1]) - 1


class SplitLevel(NamedTuple):
    """Where a level differs from a plain grid. Knots are numbered by their place in the flat grid.

    Attributes
    ----------
    homes : ndarray
        For each further knot of a cell, the first one.
    pieces, stencils : ndarray of shape (k,) and (k, 9)
        The pieces that may lack the usual neighbours, and the knots around each.
    stencil_of : ndarray
        Each piece's row of those, or -1. A last -1 stands for no piece.
    """

    homes: np.ndarray
    pieces: np.ndarray
    stencils: np.ndarray
    stencil_of: np.ndarray

    @property
    def coastal(self) -> np.ndarray:
        """The knots of the `pieces`."""
        return self.stencils[:, 4]


class _Knots:
    """The `knot` of each piece of a level's cells, or -1 beyond the grid."""

    def __init__(self, graph: Graph, origin: np.ndarray, shape: np.ndarray) -> None:
        self.graph, size = graph, int(shape.prod())
        column, row = graph.cells - origin[:, None] + 1
        on_grid = (column >= 0) & (column < shape[0]) & (row >= 0) & (row < shape[1])
        self.knot = knot = np.where(on_grid, row * shape[0] + column, -1)
        pieces, first = np.arange(len(knot), dtype=np.int32), np.empty(size + 1, np.int32)
        first[knot[::-1]] = pieces[::-1]
        is_further = (first[knot] != pieces) & on_grid
        self.homes = knot[is_further]
        is_shared = is_further.copy()
        is_shared[first[self.homes]] = True
        knot[is_further] = size + np.arange(len(self.homes))
        is_rough = ((graph.sides == pieces) | is_shared[graph.sides]).any(axis=(0, 1)) | is_shared
        self.is_coastal = (is_rough | is_rough[graph.sides].any(axis=(0, 1))) & on_grid

    def level(self) -> SplitLevel:
        """Return the rows that may not be the usual ones."""
        pieces = np.flatnonzero(self.is_coastal)
        stencils = self.knot[self.graph.beside(pieces[:, None], _STEPS)]
        stencils = np.where(stencils < 0, self.knot[pieces, None], stencils).astype(np.int32)
        stencil_of = np.full(len(self.knot) + 1, -1, np.int32)
        stencil_of[pieces] = np.arange(len(pieces))
        return SplitLevel(self.homes, pieces, stencils, stencil_of)

    def ties(self, above: "_Knots", holders: np.ndarray) -> np.ndarray:
        """Return a row for each knot that may lack the usual parents: it, and then its four."""
        pieces = np.flatnonzero(self.is_coastal | (above.is_coastal[holders] & (self.knot >= 0)))
        beside = self.graph.square(pieces, 2 * (self.graph.cells[:, pieces] & 1) - 1)
        return np.column_stack([self.knot[pieces], above.knot[holders[beside]]]).astype(np.int32)


class SplitKnots:
    """The knots of grids with some `origins` and `shapes`, on the `pieces` of their finest cells.

    Attributes
    ----------
    pieces : Pieces
    levels : list of SplitLevel
    ties : list of ndarray
        By height, a row for each knot whose parents are listed: it and those, nearest first.
    """

    def __init__(self, pieces: Pieces, origins: np.ndarray, shapes: np.ndarray) -> None:
        self.pieces, graph = pieces, pieces.graph
        del pieces.graph  # its largest part, which a fitted model need not hold
        knots = _Knots(graph, origins[0], shapes[0])
        self.levels, self.ties, self._holders = [knots.level()], [], []
        for origin, shape in zip(origins[1:], shapes[1:], strict=True):
            graph, holders = graph.merged(1)
            below, knots = knots, _Knots(graph, origin, shape)
            self.levels.append(knots.level())
            self.ties.append(below.ties(knots, holders))
            self._holders.append(np.append(holders, np.int32(-1)))

    def find(self, places: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `Pieces.find`'s places, and each one's row among a level's stencils or -1."""
        places, pieces = self.pieces.find(places)
        return places, self.levels[height].stencil_of[self._above(pieces, height)]

    def coastal_places(self, height: int) -> np.ndarray:
        """Return an open place, in finest cells, amid the piece of each coastal knot of a level."""
        places, pieces = self.pieces.centres()
        rows = self.levels[height].stencil_of[self._above(pieces, height)]
        places, rows = places[:, rows >= 0], rows[rows >= 0]
        # The shift prefers the same of several equally central places everywhere.
        order = np.lexsort([np.hypot(*(places * 0.5**height % 1 - [[0.501], [0.502]])), rows])
        return places[:, order[np.diff(rows[order], prepend=-1) > 0]]

    def _above(self, pieces: np.ndarray, height: int) -> np.ndarray:
        for holders in self._holders[:height]:
            pieces = holders[pieces]
        return pieces
