"""A source's offset from an anchor, as a Gaussian process on the means of groups of matchups.

A group's mean difference is a constant, plus a part that varies slowly over the map, plus parts
that last for one epoch, plus the field's own change between the two sources' places and times.
Each part's variance is estimated by restricted maximum likelihood, and falls to zero if not needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from msss.fit.sources.matchups import Matchups
from msss.fit.sources.variogram import Variogram, clipped

#: The most groups that are solved together.
MOST_GROUPS = 192
# The fewest and most cells along the side of an epoch's matchups, and the pairs that a cell needs.
_CELLS, _PAIRS_A_CELL = (4, 12), 12
_ROUNDS = 25
# The degrees of freedom of the belief that the variograms are right.
_BELIEF = 4.0


class Groups(NamedTuple):
    """The means of `Matchups` over cells of some `side`, in each epoch.

    `variances` are those of the `differences`, from the pairs' independent errors. `scatter` is the
    variance of the pairs about their groups' means, or None if there are too few. `examples` has
    the point of one pair of each group.
    """

    points: np.ndarray
    epochs: np.ndarray
    differences: np.ndarray
    covariates: np.ndarray
    variances: np.ndarray
    examples: np.ndarray
    side: float
    scatter: float | None

    @classmethod
    def of(cls, pairs: Matchups, variances: np.ndarray) -> "Groups":
        """Group some pairs, whose differences are expected to have these variances."""
        places, n_epochs = pairs.points[0, :, :3], len(np.unique(pairs.epochs))
        count = np.sqrt(MOST_GROUPS / n_epochs).clip(*_CELLS)
        count = max(int(min(count, np.sqrt(len(places) / n_epochs / _PAIRS_A_CELL))), 1)
        # Along their principal axes, the places of a small region fill one layer of cubes.
        centred = places - places.mean(0)
        turned = centred @ np.linalg.eigh(centred.T @ centred)[1]
        side = np.ptp(turned, axis=0).max() * 1.001 / count or 1.0
        cells = ((turned - turned.min(0)) // side).astype(int) @ count ** np.arange(3)
        keys, group = np.unique(pairs.epochs * count**3 + cells, return_inverse=True)
        weights = 1 / variances
        total, sizes = np.bincount(group, weights), np.bincount(group)

        def means(values: np.ndarray) -> np.ndarray:
            sums = [np.bincount(group, weights * column) for column in values.T]
            return np.reshape(sums, (-1, len(total))).T / total[:, None]

        differences = pairs.values[0] - pairs.values[1]
        centres = means(differences[:, None])[:, 0]
        for _ in range(2):  # so that an outlier does not move its group
            deviations = clipped(differences - centres[group])
            centres = centres + means(deviations[:, None])[:, 0]
        free = len(group) - len(keys)
        ratio = (deviations**2 @ weights + _BELIEF) / (free + _BELIEF)
        scatter = deviations**2 @ weights / weights.mean() / free if free > _BELIEF else None
        # A lone pair's mismatch is all in the covariance of the field's changes.
        independent = 1 - means((pairs.mismatch * weights)[:, None])[:, 0] / sizes
        errors = ratio / total * (1 if pairs.are_collocated else independent)
        examples, shuffled = (
            np.empty((len(keys), 3)),
            np.random.default_rng(0).permutation(len(group)),
        )
        examples[group[shuffled]] = places[shuffled]
        points = np.array([means(side) for side in pairs.points])
        return cls(
            points,
            keys // count**3,
            centres,
            means(pairs.covariates),
            errors,
            examples,
            side,
            scatter,
        )

    def take(self, rows: np.ndarray) -> "Groups":
        """Return some of the groups."""
        names = "epochs", "differences", "covariates", "variances", "examples"
        parts = {name: getattr(self, name)[rows] for name in names}
        return self._replace(points=self.points[:, rows], **parts)


class Kernel(NamedTuple):
    """A sum of Gaussian covariances in space, with some `lengths` and `variances`."""

    lengths: np.ndarray
    variances: np.ndarray

    def __call__(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Return the covariances between two sets of points."""
        squares, total = cdist(one[:, :3], other[:, :3], "sqeuclidean"), np.zeros(1)
        for length, variance in zip(self.lengths, self.variances, strict=True):
            total = total + variance * np.exp(squares / -(length**2))
        return np.broadcast_to(total, squares.shape)


@dataclass(frozen=True, eq=False)
class Offset:
    """The posterior of an offset.

    Attributes
    ----------
    groups : Groups
        Those that it was solved on.
    lasting, passing : Kernel
        The covariances of its part that varies over the map, and of that of one epoch.
    local : float
        The variance of an error that only one group shares.
    constant, constant_variance : float
    slopes : ndarray
        The covariates' effects, which are not part of it.
    precision, weights : ndarray
        The inverse of the groups' covariance, and its product with their residuals.
    """

    groups: Groups
    lasting: Kernel
    passing: Kernel
    local: float
    constant: float
    constant_variance: float
    slopes: np.ndarray
    precision: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        groups: Groups,
        field: Variogram,
        in_time: tuple[Variogram, np.ndarray] | None,
        spread: float,
        prior_variance: float,
    ) -> "Offset":
        """Estimate an offset, in a field with this variogram and a variance of `spread`.

        For sources of different epochs, `in_time` has the variogram of the field's level, and the
        (2, epochs) times of each side.
        """
        number = np.unique(groups.epochs, return_inverse=True)[1]
        run = 4 if in_time else 1
        groups = groups.take(number // run % -(-len(number) // MOST_GROUPS) == 0)
        places, same = groups.points[0], groups.epochs[:, None] == groups.epochs
        extent = np.ptp(places[:, :3], axis=0).max()
        lengths = np.array([one for one in extent / 2.0 ** np.arange(4) if one > groups.side])
        brief = np.append(np.inf, lengths)
        # One epoch cannot tell what lasts. From one epoch to another, the field changes too.
        if same.all():
            lengths, brief = (lengths[:0], lengths) if in_time else (lengths, brief[:0])
        parts = [Kernel(one[None], np.ones(1))(places, places) for one in (*lengths, *brief)]
        parts[len(lengths) :] = [part * same for part in parts[len(lengths) :]]
        parts.append(np.eye(len(places)))
        changes = [_covariance_of_changes(groups.points, field.signal)]
        if in_time:
            times = in_time[1][:, groups.epochs, None]
            changes.append(_covariance_of_changes(times, in_time[0].whole))
        sizes = np.mean(groups.covariates**2, axis=0)
        slope_variances = np.divide(spread, sizes, out=np.zeros_like(sizes), where=sizes > 1e-20)
        known = groups.covariates * slope_variances @ groups.covariates.T
        known += np.diag(groups.variances + 1e-9 * spread)
        variances, precision = _restricted_ml(groups.differences, known, parts, changes)

        information, sums = precision.sum(), precision.sum(0) @ groups.differences
        # A prior that the data clearly contradict gives way.
        prior_variance = max(prior_variance, (sums / information) ** 2 - 4 / information)
        variance = 1 / (information + 1 / prior_variance)
        weights = precision @ (groups.differences - sums * variance)
        lasting, passing, (local, *_) = np.split(variances, [len(lengths), len(parts) - 1])
        slopes = slope_variances * (weights @ groups.covariates)
        kernels = Kernel(lengths, lasting), Kernel(brief, passing)
        return cls(groups, *kernels, local, sums * variance, variance, slopes, precision, weights)

    def at(self, points: np.ndarray) -> np.ndarray:
        """Return its mean and variance at some points, as two rows."""
        cross = self.lasting(points, self.groups.points[0])
        return self._moments(cross, self.lasting.variances.sum())

    def mean_over(self, points: np.ndarray) -> np.ndarray:
        """Return the mean and variance of its average over some points."""
        cross = self.lasting(points, self.groups.points[0]).mean(0, keepdims=True)
        return self._moments(cross, self.lasting(points, points).mean())[:, 0]

    def scatter(self) -> float:
        """Return the variance that it has within a group."""
        return float(
            np.mean((self.at(self.groups.examples) - self.at(self.groups.points[0]))[0] ** 2)
        )

    def passing_at(self, groups: Groups, points: np.ndarray) -> np.ndarray:
        """Return the mean and variance, at some points, of the part of one epoch's `groups`."""
        places = groups.points[0]
        lasting = self.constant + self.lasting(places, self.groups.points[0]) @ self.weights
        residuals = groups.differences - lasting - groups.covariates @ self.slopes
        covariance = self.passing(places, places) + np.diag(groups.variances + self.local)
        cross = self.passing(points, places)
        solved = np.linalg.solve(covariance, cross.T)
        left = self.passing.variances.sum() - np.sum(cross.T * solved, axis=0)
        return np.array([residuals @ solved, left.clip(0)])

    def _moments(self, cross: np.ndarray, prior: float) -> np.ndarray:
        solved = cross @ self.precision
        variance = prior - np.sum(solved * cross, axis=1)
        variance = variance.clip(0) + (1 - solved.sum(1)) ** 2 * self.constant_variance
        return np.array([self.constant + cross @ self.weights, variance])


def _covariance_of_changes(
    ends: np.ndarray, variogram: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return the covariance of a field's differences between (2, n, d) points."""
    if np.allclose(ends[0], ends[1], rtol=1e-12):
        return np.zeros((ends.shape[1],) * 2)
    across = variogram(cdist(*ends))
    return across + across.T - sum(variogram(cdist(side, side)) for side in ends)


def _restricted_ml(
    values: np.ndarray, known: np.ndarray, parts: list[np.ndarray], believed: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the factors on some covariances, and the inverse of their sum with a `known` one.

    The values have an unknown mean. The factors on those `believed` lean toward 1.
    """
    matrices = np.reshape([*parts, *believed], (-1, known.size))
    is_believed = np.arange(len(matrices)) >= len(parts)
    factors = np.where(is_believed, 1, np.var(values) / len(parts))
    for _ in range(_ROUNDS):
        precision = np.linalg.inv(known + (factors @ matrices).reshape(known.shape))
        sums = precision.sum(0)
        projector = precision - np.outer(sums, sums) / sums.sum()
        weights = projector @ values
        squares = (factors**2 * (matrices @ np.outer(weights, weights).ravel())).clip(0)
        freedom = (factors * (matrices @ projector.ravel())).clip(0)
        factors = (squares + _BELIEF * is_believed) / (freedom + _BELIEF * is_believed + 1e-3)
        # It has settled when no part would account for a tenth of a degree of freedom more or less.
        if np.abs(factors * (matrices @ projector.ravel()) - freedom).max() < 0.1:
            break
    return factors, np.linalg.inv(known + (factors @ matrices).reshape(known.shape))
