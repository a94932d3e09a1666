"""Rows in an order that is as good as random, and the search for a point's neighbours in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from msss.kernels.hashing import mix
from msss.temporal.kriging.covariance import between

#: How many neighbours each of a ladder of ever sparser subsets of the rows gives.
NEIGHBOURS = (16, 12, 12, 12)
# The sparsest subset has at most so many rows.
_SPARSEST = 1000


def keys_of(points: np.ndarray) -> np.ndarray:
    """Return each point's hash, which a metre or a second changes, but not mere rounding."""
    keys = np.zeros(len(points), np.uint64)
    for axis in np.rint(points * [1e3, 1e3, 1e3, 86_400]).astype(np.int64).T:
        keys = mix(keys + axis.view(np.uint64))
    return keys


class TrackRows(NamedTuple):
    """Values at some `points`, each with its precision and its covariates.

    `merged` sorts them by a hash of the point. The first rows are then a random sample of all,
    whatever the order in which they came.
    """

    points: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    columns: np.ndarray

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.values)

    def take(self, wanted: np.ndarray | slice) -> "TrackRows":
        """Return some of the rows."""
        return TrackRows(*(part[wanted] for part in self))

    def distinct(self) -> np.ndarray:
        """Return the positions that sort the rows. Of those that are alike, the first is listed."""
        identity = self.values.astype(np.float32), keys_of(self.points)
        order = np.lexsort(identity)
        is_new = np.ones(self.size, bool)
        is_new[1:] = np.any([np.diff(part[order]) != 0 for part in identity], axis=0)
        return order[is_new]

    @classmethod
    def joined(cls, parts: Sequence["TrackRows"]) -> "TrackRows":
        """Return the rows of all the parts, one after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def merged(cls, parts: Sequence["TrackRows"]) -> "TrackRows":
        """Return the distinct rows of all the parts, sorted."""
        rows = cls.joined(parts)
        return rows.take(rows.distinct())


class Neighbours:
    """Finds the rows to krige from: the nearest of all, and of ever sparser samples of them.

    Each sample has a row of `metrics`, by which its points' axes are multiplied.
    """

    def __init__(self, points: np.ndarray, metrics: np.ndarray) -> None:
        self._metrics, self._period = metrics, (points[:, 3].min(), points[:, 3].max())
        sizes = np.geomspace(len(points), min(len(points) / 27, _SPARSEST), len(NEIGHBOURS))
        self._trees = [
            KDTree(points[: max(round(size), 4 * count)] * metric, balanced_tree=False)
            for size, count, metric in zip(sizes, NEIGHBOURS, metrics, strict=False)
        ]

    def find(
        self, targets: np.ndarray, counts: Sequence[int] = NEIGHBOURS
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each target's neighbours, and which of them count: a row may be found twice."""
        # Seen from far beyond the record, every place would be as near as any other.
        targets = np.c_[targets[:, :3], targets[:, 3].clip(*self._period)]
        found = [
            tree.query(targets * metric, range(1, min(count, tree.n) + 1))[1]
            for tree, metric, count in zip(self._trees, self._metrics, counts, strict=False)
        ]
        near = np.sort(np.hstack(found))
        near = np.pad(near, ((0, 0), (0, sum(counts) - near.shape[1])), "edge")
        return near, np.diff(near, prepend=-1) > 0

    def metrics_for(self, scales: np.ndarray) -> np.ndarray:
        """Return the metrics in which steps of one length lose about as much covariance.

        Every second sample all but ignores time, and so finds what lasts at a place.
        """
        span, steps = np.ptp(self._period) or 1.0, np.geomspace(1e-4, 2e4, 200)
        lags = span * steps / steps[-1]
        whole = between(scales, np.zeros(4))
        across, along, in_time = (
            whole - between(scales, np.outer(sizes, axis))
            for sizes, axis in zip((steps, steps, lags), np.eye(4)[[0, 2, 3]], strict=True)
        )
        reach = np.interp(in_time[-1] / 2, across, steps)
        speeds = reach / np.interp(in_time[-1] / 2, in_time, lags), reach / span / 2
        metrics = np.ones((len(NEIGHBOURS), 4))
        for number, (tree, metric) in enumerate(zip(self._trees, self._metrics, strict=True)):
            some = tree.data[:200]
            far = tree.query(some, [min(NEIGHBOURS[number], tree.n)])[1][:, 0]
            usual = np.median(np.linalg.norm(((tree.data[far] - some) / metric)[:, :3], axis=1))
            lost = np.interp(usual, steps, across)
            stretch = np.interp(lost, across, steps) / np.interp(lost, along, steps)
            metrics[number, 2:] = np.clip(stretch, 0.5, 2), speeds[number % 2]
        return metrics


def plain_metrics(points: np.ndarray) -> np.ndarray:
    """Return metrics that need no covariance: they weigh the points' extent as their span."""
    extent, span = np.ptp(points[:, :3], axis=0).max() or 1.0, np.ptp(points[:, 3]) or 1.0
    return np.array([[1, 1, 1, extent / span * share] for share in (1, 0.01, 10, 0.1)])
