"""Values on a bound, which say only that the field is at or beyond it.

Expectation propagation (Minka 2001) stands a value and a weight in for each. All are updated at
once from one posterior, starting from a fit to the other values, the censored ones beside
them and a thin sample of the rest. Those show how the field falls to the bound; all of them would
make it seem flat.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from msss.kernels.points import Points
from msss.shrinkage.field import SweepField
from msss.shrinkage.layout import Levels
from msss.shrinkage.outliers import ABSENT
from msss.shrinkage.patches import Patches

_ROUNDS, _DAMPING = 3, 0.6
_BESIDE, _THINNING = 4, 32
# Responses are single precision, so one on a bound may miss it by this many sd.
_ON_BOUND = 1e-5


class Bounds(NamedTuple):
    """The bounds on the response at a point are `limits` less `slopes` times its fixed columns."""

    limits: np.ndarray
    slopes: np.ndarray


class Censored(NamedTuple):
    """A patch's points on a bound: their rows, a copy of their table, the bound and its side.

    The table has all the fixed columns. The side is 1 for a lower bound and -1 for an upper one.
    `inner` marks the points that have only their like for neighbours, but for a thin sample.
    """

    rows: np.ndarray
    table: np.ndarray
    limit: np.ndarray
    side: np.ndarray
    inner: np.ndarray

    @classmethod
    def of(cls, levels: Levels, bounds: Bounds, points: Points) -> "Censored":
        """Find the points that are on or past a bound."""
        table = levels.with_trend(points.table)
        low, high = bounds.limits[:, None] - bounds.slopes @ table[3:-1]
        side = (table[-1] <= low + _ON_BOUND) * 1 - (table[-1] >= high - _ON_BOUND)
        rows = np.flatnonzero(side * (points.weights > ABSENT))
        ranks = range(1, min(_BESIDE + 1, len(points)) + 1)
        near = KDTree(points.places.T, balanced_tree=False).query(points.places.T[rows], ranks)[1]
        inner = (side[near] == side[rows, None]).all(axis=1)
        inner[::_THINNING] = False
        return cls(rows, table[:, rows], np.where(side > 0, low, high)[rows], side[rows], inner)


def stand_in(
    rows: np.ndarray, weights: np.ndarray | float, values: np.ndarray | float, points: Points
) -> tuple[Points, None]:
    """Return points with new weights and values in some rows."""
    points.table[2, rows], points.table[-1, rows] = weights, values
    return points, None


def propagate(
    patches: Patches, censored: list[Censored], field: SweepField, anew: Callable[[], SweepField]
) -> SweepField:
    """Return the field given also the `censored` points of each patch. The inner are absent so far.

    `anew` makes the field of the patches as they are then.
    """
    _, table, limit, side, inner = map(np.hstack, zip(*censored, strict=True))
    edges = np.cumsum([len(own.rows) for own in censored])[:-1]
    unit = field.variances.place_noise.at(field.levels.cell_keys(table[:2]))
    precision = np.where(inner, 0, table[2] / unit)
    pull = precision * table[-1]
    for turn in range(_ROUNDS):
        mean, variance, _ = field.moments(table[:2], table[3:-1])
        # What the other points say, and then what knowing the side of the bound adds to that.
        others = 1 / (1 / variance - precision).clip(1e-6 / variance)
        centre, sd = others * (mean / variance - pull), np.sqrt(others + unit / table[2])
        z = (side * (limit - centre) / sd).clip(-30, 30)
        hazard = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
        learnt = hazard * (z + hazard) / sd**2
        new, step = learnt / (1 - learnt * others), np.where(inner & (turn == 0), 1.0, _DAMPING)
        pull += step * (new * (centre - side * sd / (z + hazard)) - pull)
        precision += step * (new - precision)
        weights = (precision * unit).clip(2 * ABSENT)
        parts = (np.split(each, edges) for each in (weights, pull * unit / weights))
        changes = [
            partial(stand_in, own.rows, *new) for own, *new in zip(censored, *parts, strict=True)
        ]
        list(patches.revise(changes.__getitem__, "bounds"))
        field = anew()
    return field
