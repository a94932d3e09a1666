"""Values on a bound, which say only that the field is at or beyond it.

Expectation propagation (Minka 2001) gives each a pseudo-observation. All are updated at once from
one posterior, starting from a fit to the other values, the censored ones beside them and a thin
sample of the rest. Those show how the field falls to the bound; all would make it seem flat.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from msss.runtime import progress
from msss.shrinkage.problem import ABSENT, Data, Variances
from msss.shrinkage.smoother import Smoother
from msss.shrinkage.uncertainty import left_out_variance

_ROUNDS, _DAMPING, _TOLERANCE = 3, 0.6, 1e-4
_BESIDE, _THINNING = 4, 32
# Responses are single precision and places are rounded, so one may miss its bound by this many sd.
_ON_BOUND = 1e-4


class Bounds(NamedTuple):
    """The response's bounds are `limits` less `slopes` times 1, x, y and the covariates."""

    limits: np.ndarray
    slopes: np.ndarray


class Censored(NamedTuple):
    """The points on a bound: their rows, their weights, and the bound on their response.

    The side is 1 for a lower bound and -1 for an upper one. `inner` marks the points that have only
    their like for neighbours, but for a thin sample.
    """

    rows: np.ndarray
    weights: np.ndarray
    limit: np.ndarray
    side: np.ndarray
    inner: np.ndarray

    @classmethod
    def of(cls, places: np.ndarray, data: Data, bounds: Bounds) -> "Censored":
        """Find the points that are on or past a bound. `places` are in finest cells."""
        baseline = bounds.slopes[0] + bounds.slopes[1:] @ np.vstack([places, data.values[:-1]])
        (low, high), values = bounds.limits[:, None] - baseline, data.values[-1]
        side = (values <= low + _ON_BOUND) * 1 - (values >= high - _ON_BOUND)
        rows = np.flatnonzero(side * (data.weights > ABSENT))
        ranks = range(1, min(_BESIDE + 1, len(side)) + 1)
        near = KDTree(places.T, balanced_tree=False).query(places.T[rows], ranks)[1]
        inner = (side[near] == side[rows, None]).all(axis=1)
        inner[::_THINNING] = False
        return cls(rows, data.weights[rows], np.where(side > 0, low, high)[rows], side[rows], inner)


def hazard(z: np.ndarray) -> np.ndarray:
    """Return the inverse Mills ratio: the normal density at `z` over the probability below it."""
    return np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))


def propagate(smoother: Smoother, variances: Variances, censored: Censored) -> None:
    """Give the censored points their pseudo-observations. The inner ones are absent so far."""
    (rows, weights, limit, side, inner), problem = censored, smoother.problem
    data = problem.data
    unit = problem.read(variances.noise)[rows].astype(float)
    precision = np.where(inner, 0, weights / unit)
    shift = precision * limit
    for turn in range(_ROUNDS):
        system = problem.system(variances.prior, variances.noise)
        residuals = smoother.solve(system, _TOLERANCE).residuals[rows]
        # What the other points say, and then what knowing the side of the bound adds to that.
        others = left_out_variance(system)[rows].astype(float)
        centre = data.values[-1, rows] - residuals * (1 + others * precision)
        sd = np.sqrt(others + unit / weights)
        z = (side * (limit - centre) / sd).clip(-30, 30)
        ratio = hazard(z)
        learnt = ratio * (z + ratio) / sd**2
        new, step = learnt / (1 - learnt * others), np.where(inner & (turn == 0), 1.0, _DAMPING)
        shift += step * (new * (centre - side * sd / (z + ratio)) - shift)
        precision += step * (new - precision)
        data.weights[rows] = kept = (precision * unit).clip(2 * ABSENT)
        data.values[-1, rows] = shift * unit / kept
        progress.step("bounds")
