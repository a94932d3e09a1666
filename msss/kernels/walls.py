"""Walls that a field does not cross: the edge of what a mask leaves out, as short segments."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from msss.runtime.compiled import lean_kernel

# A square of four pixels has these corners, in order round it.
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


@lean_kernel
def _mark_crossed(lines: np.ndarray, walls: np.ndarray, spans: np.ndarray, out: np.ndarray) -> None:
    """Mark each line that crosses or touches a wall in its span of them."""
    for line in range(len(out)):
        x, y = lines[0, line], lines[1, line]
        across, up = lines[2, line] - x, lines[3, line] - y
        for wall in range(spans[0, line], spans[1, line]):
            ax, ay = walls[wall, 0] - x, walls[wall, 1] - y
            bx, by = walls[wall, 2] - x, walls[wall, 3] - y
            a, b, area = across * ay - up * ax, across * by - up * bx, ax * by - ay * bx
            # The wall's ends lie on both sides of the line, and the line's on both of the wall.
            if a * b <= 0 and a != b and area * (area + a - b) <= 0:
                out[line] = True
                break


@dataclass(frozen=True, eq=False)
class Walls:
    """Segments in a plane.

    Attributes
    ----------
    points : ndarray of shape (2, 3, m)
        The x and y of each one's two ends, and of a place on its open side. A wall with both sides
        open comes twice.
    """

    points: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray | None) -> "Walls | None":
        """Return the walls of some stored points, if there are any."""
        return None if points is None else cls(points)

    @classmethod
    def around(cls, is_open: np.ndarray) -> "Walls":
        """Return, in columns and rows, walls that join the closed pixels along a raster's coast.

        They run through those pixels' centres, so that even a line one pixel wide divides. Open
        pixels that only touch at a corner are apart.
        """
        height, width = np.subtract(is_open.shape, 1)
        corners = [is_open[y : y + height, x : x + width] for x, y in _CORNERS]
        count = np.sum(corners, axis=0, dtype=np.uint8)
        row, column = np.nonzero((count > 0) & (count < 3))
        opens = np.array([corner[row, column] for corner in corners])
        places, parts = np.array([column, row])[:, None] + _CORNERS.T[:, :, None], []
        for first in range(4):
            a, b, c, d = np.roll(np.arange(4), -first)
            side, diagonal = ~opens[a] & ~opens[b], ~opens[a] & ~opens[c] & opens[b] & opens[d]
            parts += [places[:, [a, b, c]][..., side], places[:, [a, c, b]][..., diagonal]]
        return cls(np.concatenate(parts, axis=2))

    def __len__(self) -> int:
        return self.points.shape[2]

    def __reduce__(self) -> tuple:
        return type(self), (self.points,)

    @property
    def lengths(self) -> np.ndarray:
        """The length of each."""
        return np.hypot(*(self.points[:, 1] - self.points[:, 0]))

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Walls":
        """Return them under a map of (2, n) places, but for those that have no image."""
        points = np.reshape(function(self.points.reshape(2, -1)), (2, 3, -1))
        return Walls(points[..., np.isfinite(points).all(axis=(0, 1))])

    def wrapped(self, period: float, start: float = 0.0) -> "Walls":
        """Return them on an x axis that repeats: whole across its seam, and again on each side."""
        x, y = self.points
        x = x - period * (np.rint((x - x[0]) / period) + (x[0] - start) // period)
        return Walls(np.concatenate([[x + turn * period, y] for turn in (-1, 0, 1)], axis=2))

    def distance(self, places: np.ndarray) -> np.ndarray:
        """Return how far each of (2, n) places is from the middle of a wall."""
        return KDTree(self.points[:, :2].mean(axis=1).T, balanced_tree=False).query(places.T)[0]

    def within(self, low: np.ndarray, high: np.ndarray) -> "Walls":
        """Return those that may meet a box."""
        ends = self.points[:, :2]
        meets = (ends.max(axis=1) >= low[:, None]) & (ends.min(axis=1) <= high[:, None])
        return Walls(self.points[..., meets.all(axis=0)])

    def divide(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Tell whether a wall crosses each straight line between two (2, ...) sets of places."""
        lines = np.array(np.broadcast_arrays(starts, stops), float, order="C")
        crosses, (ends, width) = np.zeros(lines.shape[2:], bool), self._by_x
        lines = lines.reshape(4, -1)
        reach = np.sort(lines[::2], axis=0) + np.array([[-width], [width]])
        _mark_crossed(lines, ends, ends[:, 0].searchsorted(reach), crosses.reshape(-1))
        return crosses

    def crossings(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (2, k) unit cells from whose centres a step along an axis crosses a wall.

        With each comes 1 if the step leads to the wall's open side, or else -1.
        """
        # The shift keeps a wall from running exactly through a centre.
        shifted = self.points - np.array([0.5 + 1e-6, 0.5 + 0.618e-6])[:, None, None]
        along, across = shifted[axis], shifted[1 - axis]
        first, last = np.sort(np.ceil(across[:2]).astype(np.int64), axis=0)
        wall = np.repeat(np.arange(len(self)), last - first)
        line = last[wall] - (np.cumsum(last - first)[wall] - np.arange(len(wall)))
        along, across = along[:, wall], across[:, wall]
        slope = (along[1] - along[0]) / (across[1] - across[0])
        at, beside = (along[0] + slope * (level - across[0]) for level in (line, across[2]))
        cells = np.array([np.floor(at).astype(np.int64), line])
        return cells[:: 1 - 2 * axis], np.where(along[2] > beside, 1, -1)

    @cached_property
    def _by_x(self) -> tuple[np.ndarray, float]:
        """A row of x, y, x, y for each, sorted by the first, and more than any one's width."""
        ends = self.points[:, :2].T.reshape(-1, 4).astype(float)
        return ends[ends[:, 0].argsort()], 1.01 * self.lengths.max()
