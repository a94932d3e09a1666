"""The slopes of covariates and of their parts, with changes in time kept apart from time means.

One small fit is of the sites' time means. Another is of the differences between pairs of dates,
laid side by side in one plane, so that it also weighs how whole dates rise and fall.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from msss.fit.sites import SharedPlaces
from msss.fit.slopes import identifiable
from msss.model.estimator import MSSS
from msss.runtime import progress
from msss.temporal.scales import LEAST_A_DATE

#: Multiples of this, less their whole parts, spread evenly and fall in time with no cycle.
GOLDEN = (np.sqrt(5) - 1) / 2
# A sample has this share of the rows, within these limits.
_SHARE, _FEWEST_ROWS, _MOST_ROWS = 1 / 16, 3000, 16_000
# Slopes differ only if that is so many times as likely, in logs.
_DECISIVE = np.log(100)


class Evidence(NamedTuple):
    """Estimated slopes, and the inverse of their covariance. It is zero for any that is unknown."""

    precision: np.ndarray
    slopes: np.ndarray

    def posterior(self, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the mean, covariance and log marginal likelihood, under a prior covariance."""
        system = np.eye(len(prior)) + prior @ self.precision
        covariance = np.linalg.solve(system, prior)
        mean = covariance @ (score := self.precision @ self.slopes)
        return mean, covariance, (score @ mean - np.linalg.slogdet(system)[1]) / 2


class ScaleSlopes(NamedTuple):
    """The slopes of some covariates' parts, as arrays of (changes or means, covariates, parts).

    `differ` marks the covariates for which one slope will not do, and `change` those that vary in
    time at the sites.
    """

    mean: np.ndarray
    sd: np.ndarray
    differ: np.ndarray
    change: np.ndarray


def sample_size(count: float) -> float:
    """Return how many of so many rows a regression needs."""
    return float(np.clip(count * _SHARE, _FEWEST_ROWS, _MOST_ROWS))


def some_places(lon: np.ndarray, lat: np.ndarray, share: float) -> np.ndarray:
    """Mark about a share of some places: the same ones on every date."""
    return (np.sin(lon * 1298.98 + lat * 7823.3) * 43758.5453) % 1 < share


def at_some_places(share: float, *columns: np.ndarray) -> np.ndarray:
    """Stack some columns, lon and lat first, at a share of their places whatever their order."""
    kept = some_places(columns[0], columns[1], share)
    return np.array([column[kept] for column in columns])


def regress(
    tables: Sequence[np.ndarray],
    time_means: Sequence[np.ndarray] | None,
    n_covariates: int,
    on_earth: bool,
    without: ArrayLike = False,
) -> ScaleSlopes:
    """Return the slopes of the covariates' parts.

    Those of one covariate are shrunk toward a common slope, and that toward zero, by as much as the
    marginal likelihood favours.

    Parameters
    ----------
    tables : sequence of ndarray
        For each date, rows of lon, lat, each covariate's parts in order of scale, and the value.
    time_means : sequence of ndarray or None
        The parts' time means at the same places. Without them, the fullest date stands for those.
    without : array of bool
        Covariates that get no slope.
    """
    places = SharedPlaces.of([(table[0], table[1]) for table in tables], False, on_earth)
    pooled = np.hstack(tables)[2:]
    n_parts = (len(pooled) - 1) // n_covariates
    wholes = pooled[:-1].reshape(n_covariates, n_parts, -1).sum(1).std(1)
    units = np.append(wholes.repeat(n_parts), pooled[-1].std())
    units[units == 0] = 1

    def on_sites(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
        sites = places.index(table[0], table[1])
        counts = np.bincount(sites, minlength=len(places))
        sums = np.array([np.bincount(sites, row, len(places)) for row in rows])
        return (sums / np.where(counts, counts, np.nan)).T / units[: len(rows)]

    values = np.array([on_sites(table, table[2:]) for table in tables])
    changes = np.diff(values[np.argsort(np.arange(len(tables)) * GOLDEN % 1)], axis=0)
    moved = changes[..., :-1].reshape(-1, n_covariates, n_parts).sum(2)
    moves = np.nanmax(np.abs(moved), axis=0, initial=0) > 1e-6
    is_used = ~np.broadcast_to(without, n_covariates)
    changes[..., :-1] *= (moves & is_used).repeat(n_parts)
    of_changes = _evidence_of_changes(places.sites.position, changes)
    if time_means is None:
        means = values[np.argmax([table.shape[1] for table in tables])]
    else:
        usual = np.array([*map(on_sites, tables, time_means)])
        departures = (values[..., :-1] - usual) * moves.repeat(n_parts)
        rest = values[..., -1] - departures @ of_changes.slopes
        # A site that was seen only on warm dates is not a warm place.
        rest -= np.nanmean(rest - np.nanmean(rest, axis=0), axis=1, keepdims=True)
        means = np.nanmean(np.dstack([values[..., :-1] - departures, rest]), axis=0)
    means[:, :-1] *= is_used.repeat(n_parts)
    parts = of_changes, _evidence(places.sites.position, means)
    both = Evidence(
        block_diag(*(part.precision for part in parts)), np.hstack([part.slopes for part in parts])
    )
    prior, differ = _fitted_prior(both, n_covariates, n_parts)
    mean, covariance, _ = both.posterior(prior)
    found = np.array([mean, np.sqrt(covariance.diagonal().clip(0))]).reshape(2, 2, -1)
    found = (found * units[-1] / units[:-1]).reshape(2, 2, n_covariates, n_parts)
    found[:, 0, ~moves] = found[:, 1, ~moves]
    return ScaleSlopes(found[0], found[1], differ, moves)


def _evidence(position: np.ndarray, rows: np.ndarray) -> Evidence:
    """Return what rows at some places say of the slopes of their last column on the others."""
    is_seen, count = np.isfinite(rows[:, -1]), rows.shape[1] - 1
    position, rows = position[is_seen], rows[is_seen]
    precision, slopes = np.zeros((count, count)), np.zeros(count)
    if len(rows) >= LEAST_A_DATE + count and (told := identifiable(rows[:, :-1].T)):
        model = MSSS(n_dims=2, bounds=(None, None), max_iter=0, random_state=0)
        with progress.silent():
            model.fit(np.hstack([position, rows[:, told]]), rows[:, -1])
        covariance = model.slope_covariance() + 1e-10 * np.eye(len(told))  # it may fit exactly
        precision[np.ix_(told, told)] = np.linalg.inv(covariance)
        slopes[told] = model.covariate_effects_["mean"]
    return Evidence(precision, slopes)


def _evidence_of_changes(position: np.ndarray, changes: np.ndarray) -> Evidence:
    """Return the `_evidence` of (pairs, sites, columns). Pairs that are alike count for less."""
    sides, count = np.ptp(position, axis=0), len(changes)
    corners = np.column_stack(np.divmod(np.arange(count), np.ceil(np.sqrt(count))))
    spread_out = position + corners[:, None] * (sides + sides.max() / 2)
    precision, slopes = _evidence(spread_out.reshape(-1, 2), changes.reshape(-1, changes.shape[2]))
    columns = np.nan_to_num(changes).transpose(2, 0, 1)
    columns[-1] -= np.tensordot(slopes, columns[:-1], 1)
    # Bartlett's formula for the variance of a product of two correlated series.
    products = columns @ columns.transpose(0, 2, 1)
    terms = products[:-1] * products[-1]
    worth = np.sqrt((terms.trace(0, 1, 2) + 1e-30) / (terms.sum((1, 2)) + 1e-30)).clip(max=1)
    return Evidence(precision * np.outer(worth, worth), slopes)


def _fitted_prior(
    evidence: Evidence, n_covariates: int, n_parts: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the likeliest prior covariance, and which covariates' slopes differ under it."""
    lags = np.abs(np.subtract.outer(*[np.arange(n_parts)] * 2))
    # What a covariate's slopes share, and how each departs from that, much as the next scale does.
    kinds = [(np.ones((2, 2)), np.ones(lags.shape)), (np.eye(2), 0.5**lags)]
    shapes = np.array(
        [
            [np.kron(times, np.kron(np.diag(one), scales)) for one in np.eye(n_covariates)]
            for times, scales in kinds
        ]
    )
    variances, tried = np.ones(shapes.shape[:2]), np.append(0, 4.0 ** np.arange(-7, 4))
    for _ in range(2):
        for index in [*np.ndindex(variances.shape)][::-1]:
            variances[index] = 0
            rest = np.tensordot(variances, shapes)
            gains = np.array([evidence.posterior(rest + one * shapes[index])[2] for one in tried])
            gains[0] += _DECISIVE if index[0] else 1
            variances[index] = tried[gains.argmax()]
    return np.tensordot(variances, shapes), variances[1] > 0
