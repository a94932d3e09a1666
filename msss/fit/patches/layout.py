"""Where the patches lie, and the share that each has in a place."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.spatial import KDTree

from msss.geo.sphere import unit_vectors
from msss.runtime.records import Record

# A patch reaches this share of its side past each cut.
_MARGIN = 1 / 20

#: A patch's number, or a cut: its ``normal``, where it lies ``along`` that, and its two ``sides``.
Node = int | Record


@dataclass(frozen=True)
class Layout:
    """Ground that is cut in two until there are `size` patches, which reach `margin` past a cut."""

    root: Node
    size: int
    margin: float
    on_earth: bool

    @classmethod
    def of(cls, lon: np.ndarray, lat: np.ndarray, patches: int, on_earth: bool) -> "Layout":
        """Return so many `patches`, which hold equal parts of an even sample of the places."""
        points, numbers = _points(lon, lat, on_earth), count()

        def cut(points: np.ndarray, patches: int) -> Node:
            if patches == 1:
                return next(numbers)
            normal = max(_axes(points, on_earth), key=lambda axis: np.var(points @ axis))
            first, heights = patches // 2, points @ normal
            along = float(np.quantile(heights, first / patches))
            sides = (
                cut(points[heights < along], first),
                cut(points[heights >= along], patches - first),
            )
            return {"normal": normal.tolist(), "along": along, "sides": [*sides]}

        # A tenth of a patch fills a disc that seldom reaches the edge of the data.
        rank, some = len(points) // patches // 10 + 1, points[:: len(points) // 100 + 1]
        side = np.median(KDTree(points).query(some, [rank])[0]) * math.sqrt(10 * math.pi)
        return cls(cut(points, patches), patches, float(_MARGIN * side), on_earth)

    def shares(
        self, lon: np.ndarray, lat: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each patch that holds some of the places, their rows, and its shares in them."""
        points = _points(lon, lat, self.on_earth)
        waiting = [(self.root if len(points) else 0, np.arange(len(points)), np.ones(len(points)))]
        while waiting:
            node, rows, shares = waiting.pop()
            if isinstance(node, int):
                yield node, rows, shares
                continue
            ramp = ((points[rows] @ node["normal"] - node["along"]) / self.margin).clip(-1, 1)
            second = 0.5 + ramp * (3 - ramp**2) / 4
            for side, part in zip(node["sides"][::-1], (second, 1 - second), strict=True):
                if (held := part > 0).any():
                    waiting.append((side, rows[held], (shares * part)[held]))


def _points(lon: np.ndarray, lat: np.ndarray, on_earth: bool) -> np.ndarray:
    lon, lat = np.asarray(lon, float), np.asarray(lat, float)
    return unit_vectors(lon, lat) if on_earth else np.column_stack([lon, lat])


def _axes(points: np.ndarray, on_earth: bool) -> np.ndarray:
    """Return east, north and up at the middle of some points."""
    if not on_earth:
        return np.eye(2)
    x, y, z = points.mean(axis=0)
    lon, lat = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return unit_vectors(lon + np.array([90, 0, 0]), np.array([0, lat + 90, lat]))
