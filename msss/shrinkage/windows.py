"""Overlapping windows, each solved exactly, with messages in place of the data beyond it.

The plane is halved again and again along a line of blocks that both halves keep, and their
results are blended across that line. Empty space stays with the window beside it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from msss.shrinkage.layout import BLOCK, Layout

# Larger windows waste less on overlaps, and cost more for each cell.
MOST_LEAVES = 200
# A domain of up to this many times a window's size is cheaper in one piece.
_WHOLE = 1.5
_ENDLESS = 1e30
# In leaves: how far from the nearest leaf's centre a blend starts to widen, and by how much.
CLEAR, MOST_BEYOND = 2.0, 5.0


class Widening:
    """How far beyond their overlap windows are blended at a place, in root cells.

    Windows differ most far from the data. The field is smooth there, so a narrow blend would show.
    """

    def __init__(self, layout: Layout) -> None:
        self._levels, self._side = layout.levels, 0.5 ** layout.levels.level_of(0)
        self._codes = layout.levels.codes(layout.squares[0], 0)
        self._centres = KDTree(layout.squares[0].T + 0.5)

    def __call__(self, places: np.ndarray) -> np.ndarray:
        """Return it for (2, n) places."""
        squares, out = self._levels.squares(places, 0), np.zeros(places.shape[1])
        codes, scaled = self._levels.codes(squares, 0), places / self._side
        occupied = self._codes.take(self._codes.searchsorted(codes), mode="clip") == codes
        away = ~occupied | (np.floor(scaled) != squares).any(axis=0)
        farthest = CLEAR + 2 * MOST_BEYOND
        distances = self._centres.query(scaled[:, away].T, distance_upper_bound=farthest)[0]
        out[away] = (distances.clip(CLEAR, farthest) - CLEAR) / 2 * self._side
        return out


@dataclass(frozen=True, eq=False)
class Window:
    """A part of the plane.

    Attributes
    ----------
    box : ndarray
        Its west, south, east and north, in root cells.
    blocks : ndarray
        The numbers of the layout's blocks within it.
    axis, halves
        If it is halved, the axis across the cut and the two overlapping halves.
    """

    box: np.ndarray
    blocks: np.ndarray
    axis: int = 0
    halves: tuple["Window", ...] = ()

    @classmethod
    def covering(cls, layout: Layout) -> "Window":
        """Return the whole plane, halved until each part is small enough to solve."""
        sizes, side = np.diff(layout.edges[BLOCK]), 0.5 ** layout.levels.level_of(BLOCK)
        most = MOST_LEAVES // (2 if layout.levels.lattice.reach[0] > 1 else 1)

        def halved(box: np.ndarray, blocks: np.ndarray, limit: float) -> Window:
            if sizes[blocks].sum() <= limit:
                return cls(box, blocks)
            squares = layout.squares[BLOCK][:, blocks]
            axis, start, stop = _overlap(squares, sizes[blocks])
            low, high = box.copy(), box.copy()
            low[axis + 2], high[axis] = stop * side, start * side
            parts = (low, blocks[squares[axis] < stop]), (high, blocks[squares[axis] >= start])
            return cls(box, blocks[:0], axis, tuple(halved(*part, most) for part in parts))

        return halved(_ENDLESS * np.array([-1, -1, 1, 1]), np.arange(len(sizes)), most * _WHOLE)

    def deal(
        self, places: np.ndarray, wider: np.ndarray, which: np.ndarray, weights: np.ndarray
    ) -> Iterator[tuple["Window", np.ndarray, np.ndarray]]:
        """Yield each window that some places fall in, with their numbers and its share of each.

        `wider` is the `Widening` at every place.
        """
        if not self.halves:
            yield self, which, weights
            return
        start, stop = self.halves[1].box[self.axis], self.halves[0].box[self.axis + 2]
        margin = wider[which]
        share = ((places[self.axis, which] - start + margin) / (stop - start + 2 * margin)).clip(
            0, 1
        )
        share *= share * (3 - 2 * share)
        for half, own in zip(self.halves, (1 - share, share), strict=True):
            if (within := np.flatnonzero(own)).size:
                yield from half.deal(places, wider, which[within], weights[within] * own[within])

    def outside(self, layout: Layout) -> Iterator[tuple[int, np.ndarray]]:
        """Yield by rank the squares that stand for the data beyond it: the farther, the larger."""
        which = np.arange(layout.squares[-1].shape[1])
        for rank in range(len(layout.squares) - 1, BLOCK - 1, -1):
            low, high = self.box.reshape(2, 2, 1) * 2.0 ** layout.levels.level_of(rank)
            corners = layout.squares[rank][:, which]
            gap = np.maximum(low - corners - 1, corners - high).max(axis=0)
            far = gap >= (0 if rank == BLOCK else 0.5)
            yield rank, which[far]
            which = layout.children(rank, which[~far])


def _overlap(squares: np.ndarray, sizes: np.ndarray) -> tuple[int, int, int]:
    """Return the axis, and the first and the stopping line of blocks, of an even and light cut."""
    options = []
    for axis in (0, 1):
        lines, line = np.unique(squares[axis], return_inverse=True)
        weights = np.bincount(line, sizes)
        through, total = np.cumsum(weights), weights.sum()
        for i in range(1, len(lines)):
            before, after = through[i - 1], total - through[i]
            if lines[i] > lines[i - 1] + 1:
                cost = (before * (total - before)) ** -2
                options.append((cost, axis, lines[i - 1] + 1, lines[i]))
            if after:
                options.append(
                    ((weights[i] + 1) / (before * after) ** 2, axis, lines[i], lines[i] + 1)
                )
    _, axis, start, stop = min(options)
    return axis, int(start), int(stop)
