"""Where the data lies on the lattice: a quadtree of the squares that hold points.

A square of rank 0 is a leaf, and each rank doubles the side. Only occupied squares are listed, in
Morton order, so nothing here grows with the empty space between them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msss.kernels.lattice import MAX_LEVELS, Lattice, knot_keys
from msss.kernels.points import morton_codes

BLOCK, TILE, DISTRICT = 1, 2, 3
# A rank, a column and a row.
Square = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class Levels:
    """A lattice cut off at some depth, and the fixed columns beside it.

    Attributes
    ----------
    lattice : Lattice
    count : int
        The number of levels.
    trend : ndarray of shape (k, 3)
        The first fixed columns, as multiples of 1 and the two lattice coordinates.
    n_fixed : int
        The number of fixed columns: those, and then the covariates.
    """

    lattice: Lattice
    count: int
    trend: np.ndarray
    n_fixed: int

    @cached_property
    def _wide(self) -> int:
        return int(self.lattice.reach[0] > 1)

    def level_of(self, rank: int) -> int:
        """Return the level whose cells are the squares of a rank. It may be negative."""
        leaf_bits = 3 if self.lattice.n_dims == 2 else 5
        return self.count - 1 - leaf_bits - self._wide - rank

    def kept(self, rank: int) -> int:
        """Return how many levels the message of a square speaks of."""
        return max(self.level_of(rank) + 3 + self._wide, 0)

    def trend_at(self, places: np.ndarray) -> np.ndarray:
        """Return the first fixed columns at (2, n) places."""
        return self.trend[:, :1] + self.trend[:, 1:2] * places[0] + self.trend[:, 2:] * places[1]

    def with_trend(self, table: np.ndarray) -> np.ndarray:
        """Return the table of some points with the first fixed columns put in."""
        return np.vstack([table[:3], self.trend_at(table[:2]), table[3:]])

    def keys(self, level: np.ndarray | int, column: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Return the keys of knots. They count from the ring outside the domain."""
        reach_x, reach_y = self.lattice.reach
        return knot_keys(level, column + reach_x, row + reach_y)

    def cell_keys(self, places: np.ndarray) -> np.ndarray:
        """Return the key of the finest cell that holds, or is nearest to, each place."""
        return self.keys(self.count - 1, *self.lattice.cells(places, self.count - 1))

    def squares(self, places: np.ndarray, rank: int) -> np.ndarray:
        """Return the (2, n) columns and rows of the squares that hold places."""
        finest = self.count - 1
        return self.lattice.cells(places, finest) >> finest - self.level_of(rank)

    def codes(self, squares: np.ndarray, rank: int) -> np.ndarray:
        """Return the first Morton code of `Points` inside each square."""
        column, row = np.ascontiguousarray(squares)
        return morton_codes(column, row, self.level_of(rank))

    def shift(self, rank: int) -> int:
        """Return how many low bits of a Morton code vary within a square."""
        return 2 * (MAX_LEVELS - 1 - self.level_of(rank))


def run_edges(values: np.ndarray) -> np.ndarray:
    """Return where each run of equal values starts, and last the number of values."""
    changes = np.ones(len(values) + 1, bool)
    changes[1:-1] = values[1:] != values[:-1]
    return np.flatnonzero(changes)


def spread(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the integers of several ranges, end to end."""
    counts = stops - starts
    return np.arange(counts.sum()) + np.repeat(stops - np.cumsum(counts), counts)


class Layout:
    """The occupied squares of every rank.

    Parameters
    ----------
    levels : Levels
    leaves : ndarray of shape (2, m)
        The occupied leaves, in Morton order.

    Attributes
    ----------
    squares : list of ndarray
        By rank, the (2, m) columns and rows. The last rank has one square, or only the roots.
    edges : list of ndarray
        By rank, where each square's children start and stop in the rank below.
    """

    def __init__(self, levels: Levels, leaves: np.ndarray) -> None:
        self.levels, self.squares = levels, [leaves]
        self.edges = [np.arange(leaves.shape[1] + 1)]
        while (rank := len(self.squares)) <= DISTRICT or (
            self.squares[-1].shape[1] > 1 and levels.kept(rank)
        ):
            parents = self.squares[-1] >> 1
            self.edges.append(run_edges(levels.codes(parents, rank)))
            self.squares.append(parents[:, self.edges[-1][:-1]])

    @classmethod
    def of(cls, levels: Levels, leaves: Sequence[np.ndarray]) -> "Layout":
        """Return the layout of several sets of leaves."""
        every = np.hstack(leaves)
        return cls(levels, every[:, np.unique(levels.codes(every, 0), return_index=True)[1]])

    def children(self, rank: int, which: np.ndarray) -> np.ndarray:
        """Return the numbers, in the rank below, of some squares' children."""
        return spread(self.edges[rank][which], self.edges[rank][which + 1])

    def cell_counts(self) -> np.ndarray:
        """Return how many cells of each level are occupied, or infinity for those within a leaf."""
        counts = np.where(np.arange(self.levels.count) > self.levels.level_of(0), np.inf, 1)
        for rank, squares in enumerate(self.squares):
            if (level := self.levels.level_of(rank)) >= 0:
                counts[level] = squares.shape[1]
        return counts

    def leaf_edges(self, rank: int) -> np.ndarray:
        """Return where each square of a rank starts and stops among the leaves."""
        edges = self.edges[rank]
        for below in reversed(self.edges[1:rank]):
            edges = below[edges]
        return edges
