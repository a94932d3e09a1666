"""Values that their neighbours contradict.

A screen on medians picks the doubtful ones, before they can reach any variance. A value is never
doubtful if enough neighbours agree with it, as over a lake or a city. The rounds on tiles then
judge each by its leave-one-out residual.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from msss.kernels.points import Points

FEWEST_POINTS = 8
# A point's marks: to be judged, to be judged strictly, and to be left out until then.
DOUBTFUL, STRICT, SUSPECT = 1, 2, 4
_NEIGHBOURS, _ADJACENT = 12, 8
# Points in Morton order are near each other, so runs of them give a quick median and a scale.
_SHORT_RUN, _LONG_RUN = 16, 129
_MAD_TO_SD = 1.4826
# In robust sd: a value is looked at, is kept out of the first fit, and is an outlier.
_ODD, _FAR, _OUTLYING, _OUTLYING_IF_STRICT = 3.0, 6.0, 6.0, 4.0
# A feature is real if so many values agree on it: two in a small sample, and up to this many.
_COMPANY, _POINTS_A_COMPANION = 6, 400
# Two values agree within this share of their distance from the rest.
_AGREEING, _AGREEING_FEW = 0.3, 0.6
# Deviations under this many of the data's sd do no harm. A skirt deviates by under this share of
# what an adjacent value does, and most values beside a peak by over this share of what it does.
_LEAST, _SKIRT, _SHOULDER = 0.1, 0.15, 0.25
# A scene is dirty if this share and number of its values are suspect on one side. On that side the
# thresholds are then lower, agreement must be closer, and company larger, by these factors.
_DIRTY, _FEWEST_DIRTY, _DIRTY_WIDTHS = 0.003, 5, (2, 1)
# Crowded specks touch, and chain into groups as large as a small lake.
_STRICTER, _CLOSER, _LARGER = 0.6, 0.25, 3
# In a mere heavy tail, the suspects are under this share of the doubtful values.
_BEYOND_TAIL = 0.4
# A weight that leaves a point out of a fit, while its leaf stays occupied.
ABSENT = 2.0**-100


class Screening(NamedTuple):
    """The number of points in the whole data, and any range of responses that is trusted."""

    n: int
    plausible: tuple[float, ...] | None


class Doubts(NamedTuple):
    """Some of a patch's points, with their own weights and values, and which are left out."""

    rows: np.ndarray
    weights: np.ndarray
    values: np.ndarray
    strict: np.ndarray
    out: np.ndarray

    @classmethod
    def of(cls, points: Points, marks: np.ndarray) -> "Doubts":
        """Return the doubts about the points that have marks."""
        rows = np.flatnonzero(marks)
        own = points.weights[rows], points.columns[-1, rows]
        return cls(rows, *own, marks[rows] & STRICT > 0, marks[rows] >= SUSPECT)

    def apply(self, points: Points) -> None:
        """Make the points that are `out` absent, and restore the others."""
        points.table[2, self.rows] = np.where(self.out, ABSENT, self.weights)
        points.table[-1, self.rows] = np.where(self.out, 0.0, self.values)


def _local_sd(deviations: np.ndarray) -> np.ndarray:
    """Return a robust sd along a run of points, never under that of all those that deviate."""
    sizes = np.abs(deviations)
    floor = np.median(sizes[sizes > 0]) if sizes.any() else np.inf
    run = min(_LONG_RUN, len(sizes) - 1 | 1)
    few = 1 + 10 / len(sizes)
    return _MAD_TO_SD * few * ndimage.median_filter(sizes, run, mode="mirror").clip(floor)


def screen(points: Points, screening: Screening) -> np.ndarray:
    """Return for each point 0, or the sum of `DOUBTFUL` and any further marks."""
    starts = np.append(True, np.diff(points.places).any(axis=0))
    marks = np.zeros(len(points), np.int8)
    if np.count_nonzero(starts) < FEWEST_POINTS:
        return marks
    scene = _Scene(points, starts, screening)
    marks, sides = scene.marks(marks, 0, 1)
    # A crowd of suspects on one side, as under missed cloud, hides others. So look again, harder.
    far, doubtful = (np.bincount(sides[marks >= least] > 0, minlength=2) for least in (SUSPECT, 1))
    side = int(far.argmax())
    is_dirty = far[side] >= max(_DIRTY * len(points), _FEWEST_DIRTY, _BEYOND_TAIL * doubtful[side])
    for width in _DIRTY_WIDTHS if is_dirty else ():
        marks |= scene.marks(marks, 2 * side - 1, width)[0]
    return marks


class _Scene:
    """What the screen keeps from pass to pass. The first row of a place stands for it."""

    def __init__(self, points: Points, starts: np.ndarray, screening: Screening) -> None:
        self.places, self.values, self.screening = points.places, points.columns[-1], screening
        self.starts, self.firsts, self.place_of = (
            starts,
            np.flatnonzero(starts),
            starts.cumsum() - 1,
        )
        # A value with a large stated error may deviate the more.
        self.trust = np.sqrt((points.weights / np.median(points.weights)).clip(max=1))

    def marks(self, before: np.ndarray, dirty: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the marks, and each value's deviation.

        `dirty` is a side to be stricter on, or 0. `width` multiplies the number of neighbours.
        """
        values, marks = self.values, np.zeros(len(self.values), np.int8)
        sound = self.starts & (before < SUSPECT)
        nearest, run = (sound.cumsum() - 1).clip(0), min(_SHORT_RUN * width, sound.sum() - 1) | 1
        sides = values - ndimage.median_filter(values[sound], run, mode="mirror")[nearest]
        sd = _local_sd((sides * self.trust)[sound])[nearest] / self.trust
        odd = np.abs(sides) > _ODD * sd * np.where(sides * dirty > 0, _STRICTER, 1)
        if plausible := self.screening.plausible:
            odd &= (values < plausible[0]) | (values > plausible[1])
        if not len(rows := np.flatnonzero(odd)):
            return marks, sides

        ranks = range(2, min(_NEIGHBOURS * width + 1, len(self.firsts)) + 1)
        near = self.firsts[self._tree.query(self.places[:, rows].T, ranks)[1]]
        middle, spread = _middle_and_spread(values[near], odd[near])
        sides[rows] = deviation = values[rows] - middle
        size, adjacent = np.abs(deviation) / np.maximum(sd[rows], spread), near[:, :_ADJACENT]
        strict, far = deviation * dirty > 0, np.abs(deviation)
        # Neither the skirt of a much larger feature is an outlier, nor a peak with shoulders.
        beside = np.sort((values[adjacent].T - middle) * np.sign(deviation), axis=0)
        size[far < np.maximum(_SKIRT * beside[-1], _LEAST)] = 0
        size[~strict & (beside[len(beside) // 2 - 1] > _SHOULDER * far)] = 0
        size[strict] /= _STRICTER
        size[self._in_company(rows, adjacent, far, strict)] = 0
        marks[rows] = np.where(size > _ODD, DOUBTFUL + STRICT * strict, 0)
        marks[rows[size > _FAR]] |= SUSPECT
        return marks, sides

    @cached_property
    def _tree(self) -> KDTree:
        places = self.places[:, self.firsts].T
        return KDTree(places, 32, compact_nodes=False, balanced_tree=False)

    def _in_company(
        self, rows: np.ndarray, adjacent: np.ndarray, deviation: np.ndarray, strict: np.ndarray
    ) -> np.ndarray:
        """Return which of some points belong to a large enough group of values that agree."""
        needed = min(2 + self.screening.n // _POINTS_A_COMPANION, _COMPANY)
        share = np.interp(needed, [2, _COMPANY], [_AGREEING_FEW, _AGREEING])
        tolerance = share * deviation * np.where(strict, _CLOSER, 1)
        rank, which = np.nonzero(np.abs(self.values[adjacent].T - self.values[rows]) < tolerance)
        own, count = self.place_of[rows], len(self.firsts)
        links = np.ones(len(which)), (own[which], self.place_of[adjacent[which, rank]])
        groups = connected_components(sparse.coo_array(links, (count, count)), directed=False)[1]
        return np.bincount(groups)[groups[own]] >= np.where(strict, _LARGER * needed, needed)


def _middle_and_spread(values: np.ndarray, odd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's median and robust sd. Odd values are no guide, unless all are."""
    guides = np.sort(np.where(odd & ~odd.all(axis=1, keepdims=True), np.nan, values))
    counts, rows = np.isfinite(guides).sum(axis=1), np.arange(len(values))
    middle = (guides[rows, (counts - 1) // 2] + guides[rows, counts // 2]) / 2
    return middle, _MAD_TO_SD * np.sort(np.abs(guides - middle[:, None]))[rows, counts // 2]


def judge(doubts: Doubts, points: Points, fitted: np.ndarray, noise: np.ndarray) -> Doubts:
    """Return the doubts with `out` decided anew.

    `fitted` is the (2, n) mean and variance at the points, and `noise` their variance at unit
    weight.
    """
    present = points.weights > ABSENT
    if not len(doubts.rows) or np.count_nonzero(present) < FEWEST_POINTS:
        return doubts
    (mean, variance), weights, values = fitted, points.weights.copy(), points.columns[-1].copy()
    weights[doubts.rows], values[doubts.rows] = doubts.weights, doubts.values
    own = noise / weights
    z = (values - mean) / np.sqrt(
        np.where(present, (own - variance).clip(1e-9 * own), own + variance)
    )
    sd = _local_sd(z[present])[(np.cumsum(present)[doubts.rows] - 1).clip(0)]
    limits = np.where(doubts.strict, _OUTLYING_IF_STRICT, _OUTLYING)
    return doubts._replace(out=np.abs(z[doubts.rows]) > limits * sd)
