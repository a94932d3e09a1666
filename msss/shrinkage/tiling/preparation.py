"""A tile's points made ready to solve: sorted, screened for outliers, and replicates merged."""

from functools import partial
from typing import NamedTuple

import numpy as np

from msss.kernels.lattice import MAX_LEVELS
from msss.kernels.points import Points, morton_codes
from msss.kernels.splines import PLACE_BITS
from msss.runtime import parallel
from msss.shrinkage.censoring import Bounds, Censored
from msss.shrinkage.outliers import Candidates, Screening, screen
from msss.shrinkage.problem import ABSENT, Data
from msss.shrinkage.replicates import gathered, merge_replicates
from msss.shrinkage.tiling import layout

# Outliers are screened in squares of this many cells a side, so that a dirty corner of a scene is
# seen as such. Each is seen with a margin, so that no feature is cut in two.
_SCREENED, _SCREEN_MARGIN = {1: 1 << 15, 2: 192}, 4


class Rows(NamedTuple):
    """Points in any order: their (2, n) `places` in finest cells, and the rest as in `Data`."""

    places: np.ndarray
    weights: np.ndarray
    values: np.ndarray


class Piece(NamedTuple):
    """A chunk's points in one tile, and their `numbers` among all rows."""

    data: Data
    numbers: np.ndarray


class Cleaning(NamedTuple):
    """What to look for: outliers, copies within a `radius` of cells, and values on bounds."""

    screening: Screening | None = None
    radius: float = 0.0
    bounds: Bounds | None = None


class Prepared(NamedTuple):
    """One point for each place of a tile.

    Attributes
    ----------
    corner : ndarray of shape (2,)
        The cell from which the data's places count.
    side : int
        That of the tile's core, or 0 if the tile is the whole domain.
    data : Data
    candidates : Candidates
    origins : ndarray of shape (2, m)
        The numbers of the candidate rows in the core, over the candidate that each belongs to.
    censored : Censored or None
    replicates : (ndarray, ndarray) or None
        If rows were merged, each point's share and scatter, as in `Merged`.
    """

    corner: np.ndarray
    side: int
    data: Data
    candidates: Candidates
    origins: np.ndarray
    censored: Censored | None
    replicates: tuple[np.ndarray, np.ndarray] | None

    @property
    def core(self) -> np.ndarray | None:
        """The first and last cell of its core, or None if it is the whole domain."""
        return _core(self.corner, self.side)


class Counts(NamedTuple):
    """In a tile's core: the places, the `censored` ones, the `inner` among those, and two sums.

    Those are of the weighted `squares` of the responses that are present, and of their `weight`.
    """

    places: int
    censored: int
    inner: int
    squares: float
    weight: float

    @classmethod
    def of(cls, tile: Prepared) -> "Counts":
        """Count a tile."""
        data, bounded = tile.data, tile.censored
        core = in_core(data.located, tile.corner, tile.core)
        weights = np.where(core & (data.weights > ABSENT), data.weights, 0).astype(float)
        censored = core[bounded.rows] if bounded else core[:0]
        inner = censored & bounded.inner if bounded else censored
        squares = weights @ data.values[-1].astype(float) ** 2
        return cls(int(core.sum()), int(censored.sum()), int(inner.sum()), squares, weights.sum())


def corner_of(key: layout.Key, side: int) -> np.ndarray:
    """Return a cell before all of a tile's points."""
    return np.array(key) * side - layout.SQUARE


def _core(corner: np.ndarray, side: int) -> np.ndarray | None:
    return corner + layout.SQUARE + np.array([[0], [side - 1]]) if side else None


def in_core(located: np.ndarray, corner: np.ndarray, core: np.ndarray | None) -> np.ndarray:
    """Return which places, counted from a `corner`, lie in a tile's core."""
    if core is None:
        return np.ones(located.shape[1], bool)
    cells, (low, high) = located >> PLACE_BITS, (core - corner)[:, :, None]
    return ((cells >= low) & (cells <= high)).all(axis=0)


def cut(side: int, first: int, rows: Rows) -> dict[layout.Key, Piece]:
    """Return a chunk's points by tile. `first` is the number of its first row."""
    whole = {(0, 0): np.arange(len(rows.weights))}
    parts = layout.partition(rows.places.astype(np.int32), side, layout.MARGIN) if side else whole
    pieces = {}
    for key, some in parts.items():
        places, *rest = (part.take(some, axis=-1) for part in rows) if side else rows
        located = np.rint((places - corner_of(key, side)[:, None]) * (1 << PLACE_BITS))
        pieces[key] = Piece(Data(located.astype(np.int32), *rest), first + some)
    return pieces


def _codes(located: np.ndarray) -> np.ndarray:
    column, row = located.astype(np.int64)
    return morton_codes(column, row, MAX_LEVELS - 1)


def _in_fixed_order(pieces: list[Piece]) -> Piece:
    """Return points in Morton order, whatever order and chunks they came in."""
    data = Data(*(np.hstack(parts) for parts in zip(*(each.data for each in pieces), strict=True)))
    order = np.argsort(codes := _codes(data.located))
    if not np.diff(codes[order]).all():
        order = np.lexsort([*data.values, data.weights, codes])
    return Piece(data.take(order), np.concatenate([each.numbers for each in pieces])[order])


def _screen_square(data: Data, screening: Screening, rows: np.ndarray) -> np.ndarray:
    table = np.vstack([data.located[:, rows], data.weights[rows], data.values[-1, rows]])
    return screen(Points.in_order(table, rows), screening)


def _marks(data: Data, screening: Screening, n_dims: int) -> np.ndarray:
    cells = data.located >> PLACE_BITS
    cells -= cells.min(axis=1, keepdims=True)
    lengths = cells.max(axis=1, keepdims=True) + 1
    # Squeezed so that equal squares fill the box, and none is a sliver.
    side = _SCREENED[n_dims]
    cells = (cells * (np.rint(lengths / side).clip(1) * side / lengths)).astype(np.int32)
    squares = layout.partition(cells, side, _SCREEN_MARGIN)
    marks = np.zeros(len(data.weights), np.int8)
    inner = {key: (cells[:, rows].T // side == key).all(axis=1) for key, rows in squares.items()}
    keys = [key for key in squares if inner[key].any()]
    found = parallel.run([partial(_screen_square, data, screening, squares[key]) for key in keys])
    for key, some in zip(keys, found, strict=True):
        marks[squares[key][inner[key]]] = some[inner[key]]
    return marks


def prepare(
    side: int, n_dims: int, cleaning: Cleaning, key: layout.Key, *pieces: Piece | None
) -> Prepared:
    """Return a tile's points with one for each place, and with provisional outliers left out."""
    (data, numbers), corner = _in_fixed_order([*filter(None, pieces)]), corner_of(key, side)
    if cleaning.radius:
        cell = 1 << PLACE_BITS
        data = data._replace(located=gathered(data.located, cleaning.radius * cell, 8 * cell))
    marks = np.zeros(len(numbers), np.int8)
    if screening := cleaning.screening:
        if walls := screening.walls:
            walls = walls.within(corner, corner + (data.located.max(axis=1) >> PLACE_BITS) + 1)
            walls = walls.mapped(lambda places: (places - corner[:, None]) * (1 << PLACE_BITS))
        marks = _marks(data, screening._replace(walls=walls), n_dims)
    origins = np.flatnonzero((marks > 0) & in_core(data.located, corner, _core(corner, side)))
    numbers, replicates = numbers[origins], None
    if merged := merge_replicates(data, marks > 0):
        data, origins, replicates = (
            merged.data,
            merged.of_row[origins],
            (merged.share, merged.scatter),
        )
        by_row, marks = marks, np.zeros(len(data.weights), np.int8)
        marks[merged.of_row] = by_row
    candidates = Candidates.of(data, marks)
    candidates.apply(data)
    censored = None
    if cleaning.bounds:
        places = data.located * 0.5**PLACE_BITS + corner[:, None]
        censored = Censored.of(places, data, cleaning.bounds)
    origins = np.array([numbers, candidates.rows.searchsorted(origins)])
    return Prepared(corner, side, data, candidates, origins, censored, replicates)
