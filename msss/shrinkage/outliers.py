"""Values that their neighbours contradict.

A screen on medians picks the candidates, before they can reach any variance. A value is never a
candidate if it has spatial support: enough neighbours that agree with it, as over a lake or a city.
The fit then judges each candidate by its leave-one-out residual.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from msss.kernels.points import Points
from msss.kernels.walls import Walls
from msss.shrinkage.problem import ABSENT, Data

#: A value is compared with this many neighbours, and fewer places than this are not screened.
FEWEST_POINTS = _ADJACENT = 8
#: A point's marks: to be judged, to be judged strictly, and to be left out until then.
CANDIDATE, STRICT, PROVISIONAL = 1, 2, 4
# Points in Morton order are near each other, so runs of this many give a local scale.
_RUN = 129
_MAD_TO_SD = 1.4826
# In robust sd: a value is a candidate, and is an outlier.
_CANDIDATE_FROM, OUTLIER_FROM = 3.0, 6.0
# A feature is real if so many values agree on it: two in a small sample, and up to this many.
_SUPPORT, _POINTS_A_SUPPORTER = 6, 400
# Two values agree within this share of their distance from the rest, over the support needed.
_AGREEMENT = 1.5
# Deviations under this many of the data's sd do no harm.
_HARMLESS = 0.1
# A value beside a peak belongs to its shoulders if it deviates by over this share of the peak.
_SHOULDER = 0.2
# A scene is contaminated if this share of its values is far out on one side, and they are over this
# share of that side's candidates, as in no mere heavy tail.
CONTAMINATED, _BEYOND_TAIL = 0.003, 0.4
# On that side the thresholds are then lower and the support needed is larger, by these factors:
# crowded specks touch, and chain into groups as large as a small lake.
_STRICTER, _LARGER = 2 / 3, 3


class Screening(NamedTuple):
    """The number of points in the whole data, any range of trusted responses, and any walls."""

    n: int
    plausible: tuple[float, ...] | None
    walls: Walls | None = None


class Candidates(NamedTuple):
    """Some rows of the data, with their given weights and values, and which are left `out`."""

    rows: np.ndarray
    weights: np.ndarray
    values: np.ndarray
    strict: np.ndarray
    out: np.ndarray

    @classmethod
    def of(cls, data: Data, marks: np.ndarray) -> "Candidates":
        """Return the points that have marks."""
        rows = np.flatnonzero(marks)
        given = data.weights[rows], data.values[-1, rows]
        return cls(rows, *given, marks[rows] & STRICT > 0, marks[rows] >= PROVISIONAL)

    def apply(self, data: Data) -> None:
        """Make the points that are `out` absent, and restore the others."""
        data.weights[self.rows] = np.where(self.out, ABSENT, self.weights)
        data.values[-1, self.rows] = np.where(self.out, 0.0, self.values)


def _local_sd(deviations: np.ndarray) -> np.ndarray:
    """Return a robust sd along a run of points, never under that of all those that deviate."""
    sizes, run = np.abs(deviations), min(_RUN, len(deviations))
    floor = np.median(sizes[sizes > 0]) if sizes.any() else np.inf
    starts = np.linspace(0, len(sizes) - run, 2 * len(sizes) // run - 1).astype(int)
    medians = np.sort(sliding_window_view(sizes, run)[starts])[:, run // 2].clip(floor)
    few = 1 + 10 / len(sizes)
    return _MAD_TO_SD * few * np.interp(np.arange(len(sizes)), starts + run // 2, medians)


def screen(points: Points, screening: Screening) -> np.ndarray:
    """Return for each point 0, or the sum of `CANDIDATE` and any further marks."""
    starts = np.append(True, np.diff(points.places).any(axis=0))
    marks = np.zeros(len(points), np.int8)
    if np.count_nonzero(starts) < FEWEST_POINTS:
        return marks
    scene = _Scene(points, starts, screening)
    marks, deviations = scene.marks(marks, 0, 1)
    # Many outliers on one side, as under missed cloud, hide others. So look again, harder.
    far, marked = (np.bincount(deviations[marks >= at] > 0, minlength=2) for at in (PROVISIONAL, 1))
    side = int(far.argmax())
    if far[side] >= max(CONTAMINATED * len(points), _SUPPORT, _BEYOND_TAIL * marked[side]):
        for width in (2, 1):
            marks |= scene.marks(marks, 2 * side - 1, width)[0]
    return marks


class _Scene:
    """What the screen keeps from pass to pass. The first row of a place stands for it."""

    def __init__(self, points: Points, starts: np.ndarray, screening: Screening) -> None:
        self.places, self.values, self.screening = points.places, points.columns[-1], screening
        self.starts, self.firsts = starts, np.flatnonzero(starts)
        self.place_of = starts.cumsum() - 1
        # A value with a large stated error may deviate the more.
        self.trust = np.sqrt((points.weights / np.median(points.weights)).clip(max=1))

    def marks(self, before: np.ndarray, side: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the marks, and each value's deviation.

        `side` is the sign to be stricter on, or 0. `width` multiplies the number of neighbours.
        """
        values, marks = self.values, np.zeros(len(self.values), np.int8)
        inliers, count = self.starts & (before < PROVISIONAL), 2 * _ADJACENT * width
        nearest, run = (inliers.cumsum() - 1).clip(0), min(count, inliers.sum() - 1) | 1
        deviations = values - ndimage.median_filter(values[inliers], run, mode="mirror")[nearest]
        sd = _local_sd((deviations * self.trust)[inliers])[nearest] / self.trust
        limits = _CANDIDATE_FROM * sd * np.where(deviations * side > 0, _STRICTER, 1)
        unusual = np.abs(deviations) > limits
        if plausible := self.screening.plausible:
            unusual &= (values < plausible[0]) | (values > plausible[1])
        if not len(rows := np.flatnonzero(unusual)):
            return marks, deviations

        near = self._neighbours(rows, count * 3 // 4)
        apart = np.zeros(near.shape, bool)
        if walls := self.screening.walls:
            apart = walls.divide(self.places[:, rows, None], self.places[:, near])
        middle, spread = _middle_and_spread(values[near], unusual[near] | apart)
        deviations[rows] = deviation = values[rows] - middle
        strict, far, adjacent = deviation * side > 0, np.abs(deviation), near[:, :_ADJACENT]
        size = far / np.maximum(sd[rows], spread) / np.where(strict, _STRICTER, 1)
        # Neither the skirt of a much larger feature is an outlier, nor a peak with shoulders.
        beside = np.sort((values[adjacent].T - middle) * np.sign(deviation), axis=0)
        size[far < np.maximum(_SHOULDER * beside[-1], _HARMLESS)] = 0
        size[~strict & (beside[len(beside) // 2 - 1] > _SHOULDER * far)] = 0
        # With few neighbours on its own side of the coast, nothing can contradict a value.
        size[apart.any(axis=1) & ((~apart & ~unusual[near]).sum(axis=1) < _ADJACENT // 2)] = 0
        size[self._has_support(rows, adjacent, far, strict)] = 0
        marks[rows] = np.where(size > _CANDIDATE_FROM, CANDIDATE + STRICT * strict, 0)
        marks[rows[size > OUTLIER_FROM]] |= PROVISIONAL
        return marks, deviations

    def _neighbours(self, rows: np.ndarray, count: int) -> np.ndarray:
        ranks = range(2, min(count + 1, len(self.firsts)) + 1)
        return self.firsts[self._tree.query(self.places[:, rows].T, ranks)[1]]

    @cached_property
    def _tree(self) -> KDTree:
        places = self.places[:, self.firsts].T
        return KDTree(places, 32, compact_nodes=False, balanced_tree=False)

    def _has_support(
        self, rows: np.ndarray, adjacent: np.ndarray, deviation: np.ndarray, strict: np.ndarray
    ) -> np.ndarray:
        """Return which of some points belong to a large enough group of values that agree."""
        usual = min(2 + self.screening.n // _POINTS_A_SUPPORTER, _SUPPORT)
        needed, members, pairs = usual * np.where(strict, _LARGER, 1), rows, []
        tolerance = _AGREEMENT * deviation / needed
        # A feature's inner values are usual beside each other, so follow it one step further.
        for is_last in (False, True):
            gaps = np.abs(self.values[adjacent].T - self.values[members])
            rank, which = np.nonzero(gaps < tolerance)
            pairs.append(self.place_of[[members[which], adjacent[which, rank]]])
            members, first = np.unique(adjacent[which, rank], return_index=True)
            inner = ~np.isin(members, rows)
            if is_last or not inner.any():
                break
            members, tolerance = members[inner], tolerance[which[first[inner]]]
            adjacent = self._neighbours(members, adjacent.shape[1])
        ends, shape = np.hstack(pairs), (len(self.firsts),) * 2
        links = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), shape)
        groups = connected_components(links, directed=False)[1]
        return np.bincount(groups)[groups[self.place_of[rows]]] >= needed


def _middle_and_spread(values: np.ndarray, unusual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's median and robust sd. Unusual values are no guide, unless all are."""
    guides = np.sort(np.where(unusual & ~unusual.all(axis=1, keepdims=True), np.nan, values))
    counts, rows = np.isfinite(guides).sum(axis=1), np.arange(len(values))
    middle = (guides[rows, (counts - 1) // 2] + guides[rows, counts // 2]) / 2
    return middle, _MAD_TO_SD * np.sort(np.abs(guides - middle[:, None]))[rows, counts // 2]


def judge(
    candidates: Candidates, data: Data, fitted: np.ndarray, variance: np.ndarray, noise: np.ndarray
) -> None:
    """Decide anew, in place, which candidates are `out`.

    At each point, `fitted` is the posterior mean, `variance` the field's given all other points,
    and `noise` that of an observation of unit weight.
    """
    present, rows = data.weights > ABSENT, candidates.rows
    if np.count_nonzero(present) < FEWEST_POINTS:
        return
    weights, values = data.weights.copy(), data.values[-1].astype(float)
    weights[rows], values[rows] = candidates.weights, candidates.values
    noise = noise / weights
    z = (values - fitted) / np.sqrt(noise + variance) * (1 + present * variance / noise)
    sd = _local_sd(z[present])[(np.cumsum(present)[rows] - 1).clip(0)]
    limits = OUTLIER_FROM * np.where(candidates.strict, _STRICTER, 1)
    candidates.out[:] = np.abs(z[rows]) > limits * sd
