"""The knot lattice: square root cells, halved level by level, with a knot at each cell's centre.

Lattice coordinates have root cells of side 1, and always two rows: in one dimension the second
is zero. Levels count from 0 here; users see them counted from 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

KERNELS = ("bezier", "wendland")
MAX_LEVELS = 20
INDEX_BITS = 29
INDEX_MASK = (1 << INDEX_BITS) - 1


def knot_keys(level: np.ndarray | int, column: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Pack knots' levels and cell indices into integers that sort by level, row, then column."""
    return (np.asarray(level, np.int64) << 2 * INDEX_BITS) | (row << INDEX_BITS) | column


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the level, column and row packed by `knot_keys`."""
    return keys >> 2 * INDEX_BITS, keys & INDEX_MASK, (keys >> INDEX_BITS) & INDEX_MASK


@dataclass(frozen=True, eq=False)
class Lattice:
    """A lattice of knots and the kernel that they carry.

    Attributes
    ----------
    matrix, origin : ndarray of shape (d, d) and (d,)
        Lattice coordinates are ``matrix @ (x - origin)``.
    extent : ndarray of shape (2,)
        The far corner of the fitted domain, in root cells.
    kernel : {"bezier", "wendland"}
        With r the distance over the radius, ``(1 - r²)^ν`` or ``(1 - r)^(ν+2) ((ν+2) r + 1)``.
    nu : float
        The exponent ν.
    width : float
        The kernel's radius, in sides of its own cell.
    """

    matrix: np.ndarray
    origin: np.ndarray
    extent: np.ndarray
    kernel: str
    nu: float
    width: float

    @classmethod
    def covering(
        cls,
        metric: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        root_side: float,
        shape: tuple[str, float, float],
    ) -> "Lattice":
        """Lay root cells over the box from `low` to `high`, in coordinates ``metric @ x``."""
        extent = np.zeros(2)
        extent[: len(low)] = (high - low) / root_side
        return cls(metric / root_side, np.linalg.solve(metric, low), extent, *shape)

    @property
    def n_dims(self) -> int:
        """The number of coordinates."""
        return len(self.origin)

    @property
    def reach(self) -> tuple[int, int]:
        """How many cells beyond its own a kernel covers, along each axis."""
        cells = math.ceil(self.width - 0.5)
        return cells, cells if self.n_dims == 2 else 0

    @cached_property
    def stencil(self) -> tuple[np.ndarray, np.ndarray]:
        """The steps in columns and in rows from a cell to each knot that covers it, row by row."""
        reach_x, reach_y = self.reach
        step_y, step_x = np.mgrid[-reach_y : reach_y + 1, -reach_x : reach_x + 1].reshape(2, -1)
        return step_x, step_y

    @property
    def profile(self) -> tuple[bool, float]:
        """The kernel as compiled code takes it: whether it is Wendland's, and ν."""
        return self.kernel == "wendland", float(self.nu)

    @cached_property
    def shapes(self) -> np.ndarray:
        """The columns and rows of cells that cover the domain, one pair for each level."""
        finest = np.ceil(self.extent * 2 ** (MAX_LEVELS - 1) - 1e-3).clip(1).astype(np.int64)
        return ((finest - 1) >> np.arange(MAX_LEVELS)[::-1, None]) + 1

    def shape(self, level: int) -> tuple[int, int]:
        """Return the columns and rows of cells that cover the domain on a level."""
        columns, rows = self.shapes[level].tolist()
        return columns, rows

    def children(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (m, 2^d) keys of knots' children, and which of them lie in the domain."""
        level, column, row = split_keys(keys[:, None])
        child = np.arange(2**self.n_dims)
        column, row = 2 * column + (child & 1), 2 * row + (child >> 1)
        inside = (column < self.shapes[level + 1, 0]) & (row < self.shapes[level + 1, 1])
        return knot_keys(level + 1, column, row), inside

    def locate(self, coordinates: np.ndarray) -> np.ndarray:
        """Turn (n, d) coordinates into (2, n) lattice coordinates."""
        places = np.zeros((2, len(coordinates)))
        # Written out, so that a point's place does not depend on the chunk that it came in.
        for axis in range(self.n_dims):
            shifted = coordinates[:, axis] - self.origin[axis]
            for row in range(self.n_dims):
                places[row] += self.matrix[row, axis] * shifted
        return places

    def coordinates(self, places: np.ndarray) -> np.ndarray:
        """Turn (2, n) lattice coordinates back into (n, d) coordinates."""
        return np.linalg.solve(self.matrix, places[: self.n_dims]).T + self.origin

    def cells(self, places: np.ndarray, level: int) -> np.ndarray:
        """Return the (2, n) cell indices of places, or of the domain's nearest cell."""
        last = np.array(self.shape(level))[:, None] - 1
        return (places * 2.0**level).clip(0, last).astype(np.int64)

    def discs(self, level: np.ndarray | int, column: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Return the (3, m) supports of knots: two centre coordinates and 1 / radius²."""
        side = np.broadcast_to(0.5 ** np.asarray(level), column.shape)
        across = (row + 0.5) * side * (self.n_dims - 1)
        return np.stack([(column + 0.5) * side, across, (self.width * side) ** -2.0])
