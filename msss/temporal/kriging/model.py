"""The fitted process, and kriging with it: means, variances and joint errors at any points."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from msss.runtime.parallel import map_slices
from msss.temporal.kriging.covariance import LASTING, PASSING, Systems, solve
from msss.temporal.kriging.rows import Neighbours, TrackRows, keys_of
from msss.temporal.kriging.simulation import keyed_noise, prior_draws

#: The prior degrees of freedom of the local variance, against one for each neighbour.
LOCAL_DF = 10
# A neighbour that does not count has so many times the field's variance as noise.
_ABSENT = 1e12
_TARGETS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Process:
    """All that is estimated.

    Attributes
    ----------
    scales : ndarray
        See `covariance`.
    noise : float
        The variance of a row of unit weight.
    slopes, slope_covariance : ndarray
        Of the rows' columns.
    metrics : ndarray
        Of the search for neighbours.
    calibration : ndarray
        Some rising variances of prediction, and the factors on them that the errors bear out.
    t_df : float
        The degrees of freedom of the errors' Student's t.
    """

    scales: np.ndarray
    noise: float
    slopes: np.ndarray
    slope_covariance: np.ndarray
    metrics: np.ndarray
    calibration: np.ndarray = field(default_factory=lambda: np.ones((2, 1)))
    t_df: float = np.inf

    def inflation(self, variance: np.ndarray) -> np.ndarray:
        """Return the calibration's factor on some of the field's variances."""
        return np.exp(np.interp(np.log(variance.clip(0) + self.noise), *np.log(self.calibration)))

    def noise_of(self, rows: TrackRows) -> np.ndarray:
        """Return each row's noise variance."""
        return self.noise / rows.weights

    def solve(
        self, rows: TrackRows, near: np.ndarray, counts: np.ndarray, targets: np.ndarray
    ) -> tuple[Systems, np.ndarray, np.ndarray]:
        """Return the kriging systems, the residuals that they predict, and the local variance.

        That is a factor: how much more the neighbours vary than the covariance expects.
        """
        absent = _ABSENT * self.scales[:, [LASTING, PASSING]].sum()
        noise = np.where(counts, self.noise / rows.weights[near], absent)
        residuals = rows.values[near] - rows.columns[near] @ self.slopes
        solved = solve(self.scales, rows.points, near, noise, residuals, targets)
        squares = np.einsum("nk,nk->n", solved.precise, residuals)
        local = (LOCAL_DF + squares) / (LOCAL_DF + counts.sum(axis=1))
        return solved, np.einsum("nk,nk->n", solved.weights, residuals), local


def unexplained(
    rows: TrackRows, near: np.ndarray, weights: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return what kriging misses of the targets' columns, by which errors in the slopes count."""
    return columns - np.einsum("nk,nkc->nc", weights, rows.columns[near])


class Kriged(NamedTuple):
    """The field's `mean` and `variance` at some points, and the `local` factor for the noise."""

    mean: np.ndarray
    variance: np.ndarray
    local: np.ndarray


class Kriging:
    """A process given some rows. What it says of a point does not depend on the others asked."""

    def __init__(self, process: Process, rows: TrackRows) -> None:
        self.process, self.rows = process, rows
        self.neighbours = Neighbours(rows.points, process.metrics)

    def predict(self, points: np.ndarray, columns: np.ndarray) -> Kriged:
        """Return the field's distribution at some points, which have these covariates."""

        def moments(part: slice) -> np.ndarray:
            return np.array(self._krige(points[part], columns[part])[0])

        parts = map_slices(moments, len(points), _TARGETS_AT_ONCE)
        return Kriged(*np.hstack([np.zeros((3, 0)), *parts]))

    def draw(
        self, points: np.ndarray, columns: np.ndarray, count: int, seed: int, noisy: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean, and `count` joint draws of its normal errors, a row a point.

        Each draw is what kriging misses of a simulated field, from simulated rows. A `seed`
        gives the same fields, whatever the points. If `noisy`, they are of new rows.
        """
        process, rows = self.process, self.rows
        normal = np.random.default_rng([seed, 0]).standard_normal((len(process.slopes), count))
        values, vectors = np.linalg.eigh(process.slope_covariance)
        slope_errors = vectors * np.sqrt(values.clip(0)) @ normal

        def drawn(part: slice) -> np.ndarray:
            kriged, factor, near, weights, missed = self._krige(points[part], columns[part])
            used, which = np.unique(near, return_inverse=True)
            given = rows.take(used)
            fields = prior_draws(process.scales, np.r_[given.points, points[part]], count, seed)
            seen, errors = np.split(fields, [len(used)])
            keys = keys_of(given.points) + given.values.view(np.uint64)
            seen += np.sqrt(process.noise_of(given))[:, None] * keyed_noise(keys, count, seed)
            starts = np.arange(len(near) + 1) * near.shape[1]
            errors -= sparse.csr_array((weights.ravel(), which.ravel(), starts)) @ seen
            errors = np.sqrt(factor)[:, None] * errors + missed @ slope_errors
            if noisy:
                noise = keyed_noise(keys_of(points[part]), count, seed + 1)
                errors += np.sqrt(kriged.local * process.noise)[:, None] * noise
            return np.c_[kriged.mean, errors]

        found = np.vstack(
            [np.zeros((0, 1 + count)), *map_slices(drawn, len(points), _TARGETS_AT_ONCE)]
        )
        return found[:, 0], found[:, 1:]

    def _krige(
        self, points: np.ndarray, columns: np.ndarray
    ) -> tuple[Kriged, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        process, (near, counts) = self.process, self.neighbours.find(points)
        solved, residual, local = process.solve(self.rows, near, counts, points)
        missed = unexplained(self.rows, near, solved.weights, columns)
        factor = local * process.inflation(solved.variance)
        of_slopes = np.einsum("nc,nc->n", missed @ process.slope_covariance, missed)
        variance = factor * solved.variance.clip(0) + of_slopes
        mean = residual + columns @ process.slopes
        return (
            Kriged(mean, variance, local * process.calibration[1, 0]),
            factor,
            near,
            solved.weights,
            missed,
        )
