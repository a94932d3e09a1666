"""Points in Morton order, so that every cell on every level is one slice."""

import numpy as np

from msss.kernels.lattice import MAX_LEVELS, Lattice
from msss.runtime.compiled import kernel


@kernel
def _spread_bits(index: int) -> int:
    index = (index | (index << 16)) & 0x0000FFFF0000FFFF
    index = (index | (index << 8)) & 0x00FF00FF00FF00FF
    index = (index | (index << 4)) & 0x0F0F0F0F0F0F0F0F
    index = (index | (index << 2)) & 0x3333333333333333
    return (index | (index << 1)) & 0x5555555555555555


@kernel
def morton_codes(column: np.ndarray, row: np.ndarray, level: int) -> np.ndarray:
    """Return the first Morton code inside each of a level's cells."""
    codes = np.empty(len(column), np.int64)
    shift = 2 * (MAX_LEVELS - 1 - level)
    for i in range(len(column)):
        codes[i] = (_spread_bits(column[i]) | (_spread_bits(row[i]) << 1)) << shift
    return codes


def morton_order(lattice: Lattice, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order that sorts (2, n) places by cell, and their codes in that order."""
    column, row = lattice.cells(places, MAX_LEVELS - 1)
    codes = morton_codes(column, row, MAX_LEVELS - 1)
    order = np.argsort(codes, kind="stable")
    return order, codes[order]


class Points:
    """Observations sorted by cell.

    Parameters
    ----------
    lattice : Lattice
    table : ndarray of shape (4 + q, n)
        Rows: two lattice coordinates, the weight, the q fixed columns, and the response.
    """

    def __init__(self, lattice: Lattice, table: np.ndarray) -> None:
        order, self.codes = morton_order(lattice, table[:2])
        self.table = table.take(order, axis=1)

    @classmethod
    def in_order(cls, table: np.ndarray, codes: np.ndarray) -> "Points":
        """Return points whose table is already sorted by these codes."""
        points = cls.__new__(cls)
        points.table, points.codes = np.ascontiguousarray(table), codes
        return points

    def __len__(self) -> int:
        return len(self.codes)

    def __sizeof__(self) -> int:
        return self.table.nbytes + self.codes.nbytes

    @property
    def places(self) -> np.ndarray:
        """The (2, n) lattice coordinates."""
        return self.table[:2]

    @property
    def weights(self) -> np.ndarray:
        """The (n,) relative precisions."""
        return self.table[2]

    @property
    def columns(self) -> np.ndarray:
        """The (q + 1, n) fixed columns and, last, the response."""
        return self.table[3:]

    def slices(
        self, column: np.ndarray, row: np.ndarray, level: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return where each of a level's cells starts and stops."""
        first = morton_codes(column, row, level)
        span = 1 << 2 * (MAX_LEVELS - 1 - level)
        return self.codes.searchsorted(first), self.codes.searchsorted(first + span)
