"""Grids of values on each level, held in square chunks and only where there is data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from msss.kernels.lattice import INDEX_BITS, INDEX_MASK, knot_keys, split_keys
from msss.runtime import parallel
from msss.runtime.compiled import Index, inner_kernel, kernel
from msss.shrinkage.layout import Levels

CHUNK_BITS = 5
SIDE = 1 << CHUNK_BITS
# The wider window works on cells 2 to this power times as large.
_WIDER_BITS = 2
_CHUNKS_A_TASK = 64


@dataclass(frozen=True, eq=False)
class Mosaic:
    """A value for every cell or knot.

    Attributes
    ----------
    chunks : ndarray
        The sorted keys of the chunks: their level, column and row.
    values : ndarray of shape (m, rows, SIDE)
        A chunk is square, or one row in one dimension.
    elsewhere : ndarray
        Each level's value outside the chunks.
    fading : float
        At d cells beyond a level's grid, the nearest value has the weight exp(-`fading` d²), and
        `elsewhere` the rest. At 0 the edge's values run on in stripes, as version-1 models need.
    """

    chunks: np.ndarray
    values: np.ndarray
    elsewhere: np.ndarray
    fading: float = 0.02

    @classmethod
    def uniform(cls, by_level: np.ndarray) -> "Mosaic":
        """Return one value for each level."""
        return cls(np.zeros(0, np.int64), np.zeros((0, 1, SIDE)), np.array(by_level, float))

    @classmethod
    def of_grids(cls, grids: Sequence[np.ndarray], n_dims: int) -> "Mosaic":
        """Return dense grids, one a level. An empty one has no values."""
        rows, chunks, values = SIDE ** (n_dims - 1), [], []
        for level, grid in enumerate(grids):
            grid = np.pad(grid, ((0, -grid.shape[0] % rows), (0, -grid.shape[1] % SIDE)))
            shape = grid.shape[0] // rows, grid.shape[1] // SIDE
            chunks.append(knot_keys(level, *np.indices(shape).reshape(2, -1)[::-1]))
            split = grid.reshape(shape[0], rows, shape[1], SIDE).swapaxes(1, 2)
            values.append(split.reshape(-1, rows, SIDE))
        return cls(np.concatenate(chunks), np.concatenate(values), np.ones(len(grids)), 0.0)

    def span(self, level: int) -> slice:
        """Return the chunks of one level."""
        return slice(*self.chunks.searchsorted(np.array([level, level + 1]) << 2 * INDEX_BITS))

    def positions(self, keys: np.ndarray) -> np.ndarray:
        """Return where cells lie in the flattened values, or -1."""
        return _positions(self.chunks, self.values.shape[1] * SIDE, keys)

    def at(self, keys: np.ndarray) -> np.ndarray:
        """Return the values of cells."""
        return _values_at(self.chunks, self.values, self.elsewhere, keys)

    def at_places(self, levels: Levels, places: np.ndarray) -> np.ndarray:
        """Return the finest level's values at (2, n) places, which may lie beyond its grid."""
        values = self.at(levels.cell_keys(places))
        beyond = places - places.clip(0, levels.lattice.extent[:, None])
        outside = np.flatnonzero(beyond.any(axis=0))
        squares = (beyond[:, outside] ** 2).sum(axis=0) * 4.0 ** (levels.count - 1)
        values[outside] -= np.expm1(-self.fading * squares) * (self.elsewhere[-1] - values[outside])
        return values

    def near(self, box: np.ndarray, margin: float) -> "Mosaic":
        """Return the part within `margin`, and half a chunk or more, of a box in root cells."""
        level, column, row = split_keys(self.chunks)
        side, (west, south, east, north) = SIDE * 0.5**level, box
        keep = ((column + 1.5) * side > west - margin) & ((column - 1) * side < east + margin)
        keep &= ((row + 1.5) * side > south - margin) & ((row - 1) * side < north + margin)
        return replace(self, chunks=self.chunks[keep], values=self.values[keep])


def chunks_around(keys: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return the chunks that hold some cells, and those beside them.

    `last` gives each level's last column and row of cells.
    """
    level, column, row = split_keys(keys)
    held = np.unique(knot_keys(level, column >> CHUNK_BITS, row >> CHUNK_BITS))
    level, column, row = split_keys(held[:, None])
    step_y, step_x = np.mgrid[-1:2, -1:2].reshape(2, -1)
    last_x, last_y = last[level, 0] >> CHUNK_BITS, last[level, 1] >> CHUNK_BITS
    column, row = (column + step_x).clip(0, last_x), (row + step_y).clip(0, last_y)
    return np.unique(knot_keys(level, column, row))


@inner_kernel
def find_chunk(chunks: np.ndarray, key: Index) -> int:
    """Return the number of the chunk that holds a cell, or -1."""
    column, row = (key & INDEX_MASK) >> CHUNK_BITS, (key >> INDEX_BITS & INDEX_MASK) >> CHUNK_BITS
    wanted = key >> 2 * INDEX_BITS << 2 * INDEX_BITS | row << INDEX_BITS | column
    low, high = 0, len(chunks)
    while low < high:
        middle = (low + high) >> 1
        if chunks[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low if low < len(chunks) and chunks[low] == wanted else -1


@kernel
def _positions(chunks: np.ndarray, size: int, keys: np.ndarray) -> np.ndarray:
    out = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        chunk = find_chunk(chunks, keys[i])
        within = (keys[i] >> INDEX_BITS & SIDE - 1) * SIDE + (keys[i] & SIDE - 1)
        out[i] = chunk * size + within if chunk >= 0 else -1
    return out


@inner_kernel
def value_at(chunks: np.ndarray, values: np.ndarray, elsewhere: np.ndarray, key: Index) -> float:
    """Return one cell's value in the arrays of a `Mosaic`."""
    chunk = find_chunk(chunks, key)
    if chunk < 0:
        return elsewhere[key >> 2 * INDEX_BITS]
    return values[chunk, key >> INDEX_BITS & SIDE - 1, key & SIDE - 1]


@kernel
def _values_at(
    chunks: np.ndarray, values: np.ndarray, elsewhere: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    out = np.empty(len(keys))
    for i in range(len(keys)):
        out[i] = value_at(chunks, values, elsewhere, keys[i])
    return out


def _padded(values: np.ndarray, neighbours: np.ndarray, pad: int) -> np.ndarray:
    """Return chunks of (..., m, rows, columns) with a border from their (k, 3, 3) neighbours."""
    rows, columns = values.shape[-2:]

    def parts(side: int) -> list[tuple[int, slice, slice]]:
        if side == 1:
            return [(1, slice(None), slice(None))]
        sources = slice(side - pad, None), slice(None), slice(pad)
        targets = slice(pad), slice(pad, pad + side), slice(pad + side, None)
        return list(zip(range(3), sources, targets, strict=True))

    shape = rows + 2 * pad * (rows > 1), columns + 2 * pad
    out = np.zeros((*values.shape[:-3], len(neighbours), *shape))
    for j, source_rows, target_rows in parts(rows):
        for i, source_columns, target_columns in parts(columns):
            present = np.flatnonzero(neighbours[:, j, i] >= 0)
            part = values[..., neighbours[present, j, i], source_rows, source_columns]
            out[..., present, target_rows, target_columns] = part
    return out


def _along_both(matrix: np.ndarray, chunks: np.ndarray) -> np.ndarray:
    across = chunks @ matrix.T
    return across if chunks.shape[-2] == 1 else matrix @ across


def _window(outputs: np.ndarray, inputs: np.ndarray, sd: float, reach: int) -> np.ndarray:
    """Return the matrix of sums under a Gaussian window that falls from 1 to 0 at `reach`."""
    weights, edge = (
        np.exp(-0.5 * (lag / sd) ** 2) for lag in (np.subtract.outer(outputs, inputs), reach)
    )
    return ((weights - edge) / (1 - edge)).clip(0)


def local_ratio(chunks: np.ndarray, sums: np.ndarray, sd: float, pseudo: float) -> np.ndarray:
    """Return the ratio of two grids under a window, leaning on a wider one, which leans on 1.

    `sums` has shape (2, m, rows, SIDE). Neither window reaches past the next chunk.
    """
    level, column, row = split_keys(chunks[:, None, None])
    step_y, step_x = np.mgrid[-1:2, -1:2]
    beside = knot_keys(level, column + step_x, row + step_y)
    found = chunks.searchsorted(beside).clip(max=len(chunks) - 1)
    neighbours = np.where(chunks[found] == beside, found, -1)

    cells, few, pad = np.arange(SIDE), SIDE >> _WIDER_BITS, int(3 * sd)
    nodes = np.arange(-1, few + 1)
    coarsen = (cells >> _WIDER_BITS == np.arange(few)[:, None]) * 1.0
    refine = (1 - abs(np.subtract.outer((cells + 0.5) / (1 << _WIDER_BITS) - 0.5, nodes))).clip(0)
    narrow = _window(cells, np.arange(-pad, SIDE + pad), sd, pad + 1)
    wide = _window(nodes, np.arange(-few, 2 * few), sd, min(pad + 1, few))
    coarse, out = _along_both(coarsen, sums), np.empty(sums.shape[1:])

    def fill(some: slice) -> None:
        squares, freedom = _along_both(wide, _padded(coarse, neighbours[some], few)) + pseudo
        regional = _along_both(refine, squares / freedom)
        squares, freedom = _along_both(narrow, _padded(sums, neighbours[some], pad))
        out[some] = (squares + pseudo * regional) / (freedom + pseudo)

    parallel.map_slices(fill, len(chunks), _CHUNKS_A_TASK)
    return out
