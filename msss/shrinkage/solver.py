"""The posterior mean of all levels at once, by conjugate gradients and without a matrix.

The unknowns are each level's totals u, with the prior u = S u' + N(0, τ²) given the level above.
The preconditioner eliminates the levels from the finest up, with each Schur complement lumped onto
its diagonal, so it costs one pass up the levels and one down.
"""

from typing import NamedTuple

import numpy as np

from msss.kernels.splines import F, Splines, at_points, prolong, restrict
from msss.runtime.compiled import inner_kernel, lean_kernel

#: The prior variance of the intercept and the trend, in units of the data's: in effect flat.
TREND_VARIANCE = 1e2
# Single precision cannot tell a prior that is flatter than this, beside the coarsest level's.
_FLATTEST = 1e5
_MOST_STEPS = 400


class _Operator(NamedTuple):
    """The posterior precision, as the kernels take it.

    The coarsest level's prior precision is 1 / `prior` less `trend`' `trend`.
    """

    edges: np.ndarray
    links: np.ndarray
    ties: np.ndarray
    stride: int
    stencils: np.ndarray
    located: np.ndarray
    weights: np.ndarray
    prior: np.ndarray
    gains: np.ndarray
    trend: np.ndarray


@inner_kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += np.float64(a[i]) * b[i]
    return total


@inner_kernel
def _add(factor: float, source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] += F(factor) * source[i]


@lean_kernel
def _multiply(
    system: _Operator, u: np.ndarray, out: np.ndarray, values: np.ndarray, line: np.ndarray
) -> None:
    """Set `out` to the posterior precision times `u`, and `values` to its spline at the points."""
    edges, top = system.edges, len(system.edges) - 2
    for height in range(top, -1, -1):
        start, stop = edges[height], edges[height + 1]
        grid, result, prior = u[start:stop], out[start:stop], system.prior[start:stop]
        if height == top:
            for i in range(len(grid)):
                result[i] = grid[i] / prior[i]
            for k in range(len(system.trend)):
                _add(-_dot(system.trend[k], grid), system.trend[k], result)
        else:
            prolong(u[stop:], result, system.links[height], system.ties, line)
            for i in range(len(grid)):
                result[i] = (grid[i] - result[i]) / prior[i]
            restrict(result, out[stop:], system.links[height], system.ties, line, -1.0)
    at_points(system.located, system.stride, system.stencils, u, system.weights, values, out)


@inner_kernel
def _precondition(
    system: _Operator, residual: np.ndarray, out: np.ndarray, room: np.ndarray, line: np.ndarray
) -> None:
    edges, top = system.edges, len(system.edges) - 2
    for i in range(len(room)):
        room[i] = residual[i]
    for height in range(top + 1):
        start, stop = edges[height], edges[height + 1]
        passed, gains = room[start:stop], system.gains[start:stop]
        for i in range(len(passed)):
            passed[i] *= gains[i]
        if height < top:
            restrict(passed, room[stop:], system.links[height], system.ties, line, 1.0)
    for height in range(top, -1, -1):
        start, stop = edges[height], edges[height + 1]
        result, passed = out[start:stop], room[start:stop]
        gains, prior = system.gains[start:stop], system.prior[start:stop]
        if height < top:
            prolong(out[stop:], result, system.links[height], system.ties, line)
        for i in range(len(result)):
            result[i] = prior[i] * passed[i] + (gains[i] * result[i] if height < top else F(0))


@lean_kernel
def _iterate(
    system: _Operator,
    u: np.ndarray,
    residual: np.ndarray,
    enough: float,
    work: np.ndarray,
    values: np.ndarray,
    line: np.ndarray,
) -> None:
    """Improve `u` until two steps lower the objective by under `enough`."""
    direction, change, product = work[0], work[1], work[2]
    last_size, last_fall = np.inf, np.inf
    for _ in range(_MOST_STEPS):
        _precondition(system, residual, change, product, line)
        size = _dot(residual, change)
        kept = F(size / last_size)
        for i in range(len(u)):
            direction[i] = change[i] + kept * direction[i]
        _multiply(system, direction, product, values, line)
        curvature = _dot(direction, product)
        if not (size > 0 and curvature > 0):
            return
        _add(size / curvature, direction, u)
        _add(-size / curvature, product, residual)
        last_size, fall = size, size * size / curvature
        if fall + last_fall < enough:
            return
        last_fall = fall


def lumped(splines: Splines, precision: np.ndarray, prior: np.ndarray, loss: float) -> np.ndarray:
    """Return the data's precision at every knot, in units of that knot's prior precision.

    `precision` is on the finest grid. Each level hands on its Schur complement as if it were
    diagonal, with its own variance counted `loss` times.
    """
    ratios = np.empty_like(prior)
    for height, (ratio, variance) in enumerate(
        zip(*map(splines.split, (ratios, prior)), strict=True)
    ):
        np.multiply(precision, variance, out=ratio)
        precision = splines.coarser(precision / (1 + F(loss) * ratio), height)
    return ratios


class System:
    """The linear system of some points under one set of variances.

    Parameters
    ----------
    splines : Splines
    located : ndarray
        The points, from `Splines.placed`.
    weights : ndarray of shape (n,)
        Their precisions.
    prior : ndarray
        The variance of every knot of every level.
    trend : ndarray of shape (k, m)
        Grids of the coarsest level whose multiples have a flat prior.

    Attributes
    ----------
    precision : ndarray
        The weights, spread over the finest knots.
    """

    def __init__(
        self,
        splines: Splines,
        located: np.ndarray,
        weights: np.ndarray,
        prior: np.ndarray,
        trend: np.ndarray,
    ) -> None:
        self.splines, self.located, self.weights = splines, located, weights
        self.prior, self.prior_sd, self.trend = prior, np.sqrt(prior), trend
        self.precision = splines.spread(np.ones_like(weights), weights, located)
        sd = splines.split(self.prior_sd)[-1]
        _, sizes, self._axes = np.linalg.svd(trend / sd.astype(float), full_matrices=False)
        # The share of the coarsest level's own precision that is left along each axis.
        self._left = 1 / (1 + TREND_VARIANCE * sizes**2).clip(max=_FLATTEST)
        gains = 1 / (1 + lumped(splines, self.precision, prior, 1.0))
        low_rank = (self._axes * np.sqrt(1 - self._left)[:, None] / sd).astype(F, "C")
        geometry = splines.edges, splines.links, splines.ties, splines.stride, splines.stencils
        self._operator = _Operator(*geometry, located, weights, prior, gains, low_rank)

    def smooth(self, values: np.ndarray, enough: float, start: np.ndarray | None) -> np.ndarray:
        """Return the posterior mean of the totals given values at the points, in place of `start`.

        The iteration stops when two steps lower -2 log posterior by under `enough`.
        """
        residual, fitted = np.zeros_like(self.prior), np.empty_like(values)
        if start is not None:
            _multiply(self._operator, start, residual, fitted, self.splines.line())
            np.negative(residual, out=residual)
        residual[: self.splines.sizes[0]] += self.splines.spread(values, self.weights, self.located)
        return self._solve(np.zeros_like(residual) if start is None else start, residual, enough)

    def error(self, of_knots: np.ndarray, of_points: np.ndarray, enough: float) -> np.ndarray:
        """Return a draw of the totals about their mean, in place of standard normal numbers.

        This is perturbation sampling: the right-hand side's covariance is the posterior precision.
        """
        splines, residual = self.splines, self._without_trend(of_knots)
        residual /= self.prior_sd
        grids = splines.split(residual)
        for height in range(splines.n_levels - 2, -1, -1):
            grids[height + 1] -= splines.coarser(grids[height], height)
        grids[0] += splines.spread(of_points, np.sqrt(self.weights), self.located)
        return self._solve(np.zeros_like(residual), residual, enough)

    def whitened(self, totals: np.ndarray) -> np.ndarray:
        """Return the knots' coefficients over their prior sd, less any multiple of the trend."""
        coefficients = self.splines.coefficients(totals)
        return self._without_trend(np.divide(coefficients, self.prior_sd, out=coefficients))

    def _without_trend(self, vector: np.ndarray) -> np.ndarray:
        top = self.splines.split(vector)[-1]
        top -= (self._axes @ top * (1 - np.sqrt(self._left))) @ self._axes
        return vector

    def _solve(self, u: np.ndarray, residual: np.ndarray, enough: float) -> np.ndarray:
        room = np.zeros((3, len(u)), F), np.empty_like(self.weights), self.splines.line()
        _iterate(self._operator, u, residual, float(enough), *room)
        return u
