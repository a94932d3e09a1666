"""The posterior variance of the field, on every level's grid.

A recursion on the lumped precision gives its shape, as a sum of one term for each level. Draws
from the posterior then correct each term by a smooth factor, and last the total, knot by knot, as
far as they show it to be off. Draws are added until that leaves a small enough error.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from msss.kernels.splines import F
from msss.runtime import parallel, progress
from msss.shrinkage.problem import SplineProblem
from msss.shrinkage.solver import TREND_VARIANCE, System, lumped

#: The mean of a point's squared spline weights along one axis.
SQUARED_WEIGHTS = 0.55
# A filter with this weight on each side has that sum of squares, so it stands for a whole cell.
_SIDE = 0.1417
#: A draw is solved until two steps gain less than this for each point.
DRAW_TOLERANCE = 3e-4
# The recursion's constants were fitted to exact variances. They change no estimate, only how many
# draws it takes to reach one.
_LOSS, _SEEN, _SEEN_BY_ITSELF, _EDGE = 1.5, 0.6, 0.4, 1.4
# The degrees of freedom that a window of the correction borrows, and that a whole level does.
_BORROWED, _BORROWED_BY_LEVEL = 16.0, 2.0
# The sd's relative error that is aimed at, and the least that the shape alone is taken to have.
_GOAL = 0.07
# In knots: the work that the first draws may take, that all may, and that each adds to its own.
_FIRST_WORK, _MOST_WORK, _OVERHEAD = 5e6, 4e7, 30_000
_FEWEST_DRAWS, _DRAWS_TO_HALVE, _MOST_DRAWS, _BATCHES = 8, 32, 128, 4
# The seeds before this are those of the simulations that the variances were estimated with.
_FIRST_SEED = 1000


class Shape:
    """The variance of each level's totals, as its own term plus a share of that above it."""

    def __init__(self, system: System) -> None:
        self.splines = splines = system.splines
        power, ratios = splines.n_dims / 2, lumped(splines, system.precision, system.prior, _LOSS)
        self.passed = splines.split((1 + F(_SEEN**power) * ratios) ** F(-_EDGE))
        terms = system.prior / (1 + F(_SEEN_BY_ITSELF**power) * ratios)
        self.terms = splines.split(terms * F(SQUARED_WEIGHTS**splines.n_dims))
        ratio, trend = splines.split(ratios)[-1], system.trend
        weights = ratio / (1 + ratio) / splines.split(system.prior)[-1]
        precision = (trend * weights) @ trend.T + np.eye(len(trend)) / TREND_VARIANCE
        self.terms[-1] += self.passed[-1] * (np.linalg.solve(precision, trend) * trend).sum(axis=0)

    def totals(self, terms: list[np.ndarray]) -> list[np.ndarray]:
        """Return each level's variance under these terms, finest first."""
        totals = terms[-1:]
        for height in range(len(terms) - 2, -1, -1):
            above = self.splines.finer(totals[0], height)
            totals.insert(0, terms[height] + self.passed[height] * above)
        return totals

    def corrected(self, squares: np.ndarray, count: int) -> list[np.ndarray]:
        """Return `totals` that suit the mean `squares` of some draws on the finest grid.

        These are two steps of expectation maximisation, each with its sums taken under a window.
        """
        splines, terms = self.splines, list(self.terms)
        factors: list = [F(1)] * len(terms)
        for _ in range(2):
            inverse = 1 / self.totals(terms)[0]
            sums = [squares * inverse**2, inverse]
            for height, term in enumerate(self.terms):
                amount = terms[height] * F(count / 2.0 ** (splines.n_dims * height))
                found, expected = (splines.coarser(each * amount, height) for each in sums)
                found *= factors[height]
                overall = (found.sum() + _BORROWED_BY_LEVEL) / (expected.sum() + _BORROWED_BY_LEVEL)
                wide = [splines.coarser(each, height + 1, 2) for each in (found, expected)]
                ratio = (wide[0] + F(_BORROWED) * overall) / (wide[1] + F(_BORROWED))
                regional = splines.finer(ratio, height + 1, 2)
                factors[height] = (found + F(_BORROWED) * regional) / (expected + F(_BORROWED))
                terms[height] = term * splines.finer(factors[height], height)
                sums = [splines.coarser(each * self.passed[height], height) for each in sums]
        return self.totals(terms)


def left_out_variance(system: System) -> np.ndarray:
    """Return, roughly, the field's variance at each point given all the others."""
    shape = Shape(system)
    variance = system.splines.read(shape.totals(shape.terms)[0], system.located)
    # The grid cannot follow the dip at a point that is known much better than its surroundings.
    return variance / (1 - variance * system.weights).clip(0.4)


class LogVariances(NamedTuple):
    """The log variance of each level's totals `by_level`, and perhaps on `halved` cells too."""

    by_level: list[np.ndarray]
    halved: np.ndarray | None


def _sum_of_squares(
    problem: SplineProblem, system: System, halve: bool, seeds: range
) -> np.ndarray:
    """Return the sum of some draws' squares in each level's cells, after those in halved ones."""
    splines, halved = system.splines, system.splines.halved()
    total = np.zeros(halved.edges[-1] if halve else splines.edges[-1], F)
    sums = (halved if halve else splines).split(total)
    for seed in seeds:
        error = splines.split(system.error(*problem.normals(seed), DRAW_TOLERANCE * len(problem)))
        if halve:
            sums[0] += halved.at_centres(halved.finer(error[0], 0), 0) ** 2
        for height, grid in enumerate(error):
            sums[height + halve] += splines.blurred(grid, height, _SIDE, 1 - 2 * _SIDE) ** 2
        del error, grid  # before the next solve needs its room
    return total


def posterior_variances(problem: SplineProblem, system: System, effort: float = 1) -> LogVariances:
    """Return the logs of the posterior variance, in each level's cells.

    A small problem starts with more draws than a large one, by a budget of work times `effort`.
    With enough of them, it also shows how the variance dips at each point within a cell.
    """
    splines, n_knots = system.splines, len(system.prior)
    work = n_knots + 3 * len(problem) + _OVERHEAD
    most = np.clip(effort**2 * _MOST_WORK / work, (1 + effort) * _FEWEST_DRAWS, _MOST_DRAWS)
    wanted, count = np.clip(effort * _FIRST_WORK / work, _FEWEST_DRAWS, _MOST_DRAWS), 0
    halve = bool(effort >= 1 and wanted >= _DRAWS_TO_HALVE and not splines.coast)
    total: np.ndarray = np.zeros(1, F)
    while wanted - count >= _BATCHES:
        each, first = int(wanted - count) // _BATCHES, _FIRST_SEED + count
        batches = (range(at, at + each) for at in range(first, first + each * _BATCHES, each))
        jobs = [partial(_sum_of_squares, problem, system, halve, seeds) for seeds in batches]
        total, count = total + sum(parallel.run(jobs, each * n_knots)), count + each * _BATCHES
        progress.step("uncertainty")
        squares = total / F(count) + F(1e-30)
        by_level = splines.split(squares[-n_knots:])
        logs = [np.log(grid) for grid in Shape(system).corrected(by_level[0], count)]
        misfit = _mixed(logs[0], by_level[0], count)[1]
        wanted = min(2 * (1 / (2 * _GOAL) ** 2 - 1 / misfit), most)
    logs = [_mixed(*pair, count, misfit)[0] for pair in zip(logs, by_level, strict=True)]
    if not halve:
        return LogVariances(logs, None)
    expected = splines.halved().finer(splines.through(logs[0], 0), 0)
    return LogVariances(logs, _mixed(expected, squares[:-n_knots], count)[0])


def _mixed(
    expected: np.ndarray, squares: np.ndarray, count: int, misfit: float | None = None
) -> tuple[np.ndarray, float]:
    """Return log variances moved toward those of some draws, and their squared error before."""
    # The log of a mean of squares is biased, and has this variance.
    miss, noise = np.log(squares) + F(1 / count) - expected, 2 / count + 2 / count**2
    misfit = misfit or max(float(np.mean(miss**2)) - noise, (2 * _GOAL) ** 2)
    return expected + F(misfit / (misfit + noise)) * miss, misfit
