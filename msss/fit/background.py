"""What the other epochs of a window say about one epoch, at the window's sites."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msss.data.observations import Observations
from msss.fit.anomalies import covariates_of, latent_table, numbered, places_of
from msss.fit.series.stations import station_variances
from msss.fit.sites import Stencil
from msss.fit.window import WindowModel
from msss.model.predictive import Predictive
from msss.runtime.cache import scratch
from msss.runtime.records import Record
from msss.temporal import Background, window_background
from msss.temporal.changes import Changes, HiddenChange, find_changes
from msss.temporal.network import Network
from msss.temporal.scales import LEAST_A_DATE, gap_t_df, residual_t_df
from msss.temporal.tile import residual_scale

# The background's excess variance is itself an estimate, with a long upper tail.
_EXCESS = 1.5


@dataclass(eq=False)
class EpochBackground:
    """One epoch's background, as anomalies at the sites of its `window`.

    Attributes
    ----------
    solved : Background
        This epoch's row of each array.
    observed, weights : ndarray
        The epoch's anomalies at the sites, and their weights.
    t_df : float
        The degrees of freedom of the errors' Student's t; infinite if they are normal.
    noise : float
        The variance of a usual value's noise, if the fill's variance leaves that out.
    change : HiddenChange or None
        Where a gap may hide an abrupt change. `solved` has its expected part, but not its doubt.
    changed : int
        At how many sites this epoch was the first to see such a change.
    stations : ndarray of shape (2, sites) or None
        Each station's factor on the spatial fit's variance, and the weight that this gets.
    """

    window: WindowModel
    solved: Background
    observed: np.ndarray
    weights: np.ndarray
    t_df: float
    noise: float = 0.0
    change: HiddenChange | None = None
    changed: int = 0
    stations: np.ndarray | None = None

    @property
    def values(self) -> np.ndarray:
        """The anomalies at all the sites, with the quick fill in the gaps."""
        return np.where(np.isnan(self.observed), self.solved.fill, self.observed).astype(float)

    def residuals(self, obs: Observations) -> Observations:
        """Return what the background misses of the epoch's anomalies, in units of its scale."""
        stencil = self.window.places.stencil(*places_of(obs))
        scale = stencil.positive @ self._scale
        missed = obs.columns["anomaly"] - stencil.linear @ self.solved.mean - self._level
        places = numbered(*places_of(obs), self.scaled_covariates(covariates_of(obs), stencil))
        weights = obs.columns["weight"] if "error" in obs.columns else None
        return latent_table(places, missed / scale, weights, obs.on_earth)

    def filled(self, less: np.ndarray | float = 0.0) -> Observations:
        """Return the `values`, `less` some others, as a table."""
        window, gap = self.window, np.isnan(self.observed)
        weights = None if window.weight is None else np.where(gap, 1, self.weights).astype(float)
        places = numbered(*window.places.places, window.site_covariates)
        return latent_table(places, self.values - less, weights, window.places.on_earth)

    def observations(self) -> Observations:
        """Return the epoch's inliers as they are stored: one a site, in the field's units."""
        window, seen = self.window, self.weights > 0
        (lon, lat), covariates = window.places.places, window.site_covariates[:, seen]
        latent = self.observed[seen].astype(float) + window.centre + window.slopes.mean @ covariates
        columns = {"value": window.scale.inverse(latent)}
        if window.weight is not None:
            weights = self.weights[seen] * window.weight
            columns["error"] = np.abs(window.scale.slope(latent)) / np.sqrt(weights)
        places = numbered(lon[seen], lat[seen], covariates)
        return Observations.of(columns | places, window.places.on_earth)

    def scaled_covariates(self, covariates: np.ndarray, stencil: Stencil) -> np.ndarray:
        """Return covariates in the units of the `residuals`."""
        centred = covariates - self.window.site_covariates.mean(1, keepdims=True)
        centred[self.window.slopes.sd == 0] = 0  # a fit leaves such a column out
        return centred / (stencil.positive @ self._scale) if len(centred) else centred

    def plus(self, residual: Predictive, stencil: Stencil) -> np.ndarray:
        """Return the mean, field variance and noise variance at a stencil's recorded places."""
        solved, near = self.solved, stencil.recorded
        mean, quick = ((stencil.linear @ part)[near] for part in (solved.mean, solved.fill))
        parts = self._scale, solved.variance, solved.excess, np.isnan(self.observed)
        scale, whole, excess, gap = ((stencil.positive @ part)[near] for part in parts)
        mean += self._level + scale * residual.latent_mean
        variance = scale**2 * residual.field_variance
        # Far from data the fitted trend keeps extrapolating, so the mean is blended with the quick
        # fill, which tends to a constant.
        mean += (quick - mean) * gap * variance / (variance + whole)
        variances = np.array([variance + _EXCESS * excess, scale**2 * residual.noise_variance])
        if self.stations is not None:
            # A station errs by what is its own. Its scale and excess mostly show the broad weather.
            factor, weight = (stencil.positive @ self.stations.T)[near].T
            instead = factor * np.array([residual.field_variance, residual.noise_variance])
            usual = np.average(solved.excess, weights=np.isnan(self.observed) + 1e-9)
            instead[0] = np.maximum(instead[0] + _EXCESS * usual * gap, _EXCESS * excess)
            variances += weight * (instead - variances)
        return np.vstack([mean, variances])

    def on(self, window: WindowModel) -> tuple[np.ndarray, np.ndarray]:
        """Return the epoch's anomalies and weights at the sites of another window."""
        old, seen = self.window, self.weights > 0
        anomaly = self.observed + old.shift_to(window)
        site = window.places.index(*(side[seen] for side in old.places.places))
        return window.at_sites(
            {"site": site, "anomaly": anomaly[seen], "weight": self.weights[seen]}
        )

    def to_record(self) -> Record:
        """Return all but the window as plain values."""
        arrays = self.solved._asdict() | {"observed": self.observed, "weights": self.weights}
        # Copies, or each epoch's record would keep its whole window's arrays alive.
        record = {name: np.array(array) for name, array in arrays.items()} | {"freedom": self.t_df}
        stations = {"stations": None if self.stations is None else self.stations.copy()}
        return (
            record
            | stations
            | {"change": self.change and self.change._asdict(), "changed": self.changed}
        )

    @classmethod
    def from_record(cls, record: Record, window: WindowModel) -> "EpochBackground":
        """Return the background of `to_record`."""
        solved = Background(*(record[name] for name in Background._fields))
        change = HiddenChange.from_record(record["change"]) if record.get("change") else None
        given = record["observed"], record["weights"], record["freedom"]
        return cls(
            window, solved, *given, 0.0, change, record.get("changed", 0), record.get("stations")
        )

    @cached_property
    def _scale(self) -> np.ndarray:
        scale = residual_scale(self.solved.variance.astype(float))
        return scale / np.median(scale)

    @cached_property
    def _level(self) -> float:
        """The mean residual. It is the same everywhere, so it must not be scaled by place."""
        seen = self.weights > 0
        missed = (self.observed - self.solved.mean)[seen].astype(float)
        return float(np.average(missed, weights=self.weights[seen])) if seen.any() else 0.0


def solve_backgrounds(
    window: WindowModel, days: np.ndarray, epochs: Iterable[tuple[np.ndarray, np.ndarray]]
) -> list[EpochBackground]:
    """Return each epoch's background, given its anomalies and weights at the sites."""
    observed, weights = (scratch((len(days), len(window.places)), alike=4) for _ in range(2))
    for row, pair in enumerate(epochs):
        observed[row], weights[row] = pair
    sites = window.places.sites
    changes = find_changes(observed, days, sites)
    solved = window_background(
        changes.removed_from(observed), days, sites, window.background_weights(weights)
    )
    recorded = np.isfinite(solved.mean[0])
    if not recorded.all():  # a site whose only epochs have failed since the window was first solved
        for name, part in solved._asdict().items():
            part[:, ~recorded] = np.nanvar(observed) if name.endswith("variance") else 0
    changes.add_to(solved.mean, solved.fill)
    found = _by_epoch(window, solved, observed, weights, changes, residual_t_df(observed, solved))
    for one, t_df in zip(found, gap_t_df(found[0].t_df, observed, solved), strict=True):
        one.t_df = t_df
    if not window.places.covers_area and len(sites) >= LEAST_A_DATE:
        residuals = np.array([one.values for one in found]) - solved.mean
        for one, stations in zip(
            found, station_variances(sites, residuals, weights > 0), strict=True
        ):
            one.stations = stations
    return found


def network_backgrounds(
    window: WindowModel,
    days: np.ndarray,
    epochs: Iterable[tuple[np.ndarray, np.ndarray]],
    network: Network,
    lasting: np.ndarray,
) -> list[EpochBackground]:
    """Like `solve_backgrounds`, for a few sites whose means are known to a `lasting` variance."""
    observed, weights = np.array([*epochs]).swapaxes(0, 1)
    changes = find_changes(observed, days, window.places.sites)
    solved, noise, t_df = network.solve(days, changes.removed_from(observed), weights, lasting)
    changes.add_to(solved.mean, solved.fill)
    return _by_epoch(window, solved, observed, weights, changes, t_df, noise)


def _by_epoch(
    window: WindowModel,
    solved: Background,
    observed: np.ndarray,
    weights: np.ndarray,
    changes: Changes,
    t_df: float,
    noise: float = 0.0,
) -> list[EpochBackground]:
    rows = zip(observed, weights, changes.hidden, changes.counts, *solved, strict=True)
    return [
        EpochBackground(window, Background(*row), seen, weight, t_df, noise, change, count)
        for seen, weight, change, count, *row in rows
    ]
