"""One epoch's fit: a background from the other epochs, if it has one, plus a spatial fit."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from msss.fit.anomalies import numbered, slopes_of
from msss.fit.background import EpochBackground
from msss.fit.design import Columns
from msss.fit.series.changes import with_hidden_change
from msss.fit.sites import SharedPlaces
from msss.fit.slopes import Slopes
from msss.fit.sources.epoch import EpochSources
from msss.fit.spatial import SpatialFit
from msss.fit.window import WindowModel
from msss.model.predictive import Predictive
from msss.runtime.records import Record

# Keeps a variance above zero, as a share of the background's least.
_LEAST_SHARE = 1e-9


class Part(NamedTuple):
    """The `rows` of some places that one spatial fit answered for, as it was asked, and how."""

    rows: np.ndarray
    fit: SpatialFit
    places: Columns
    predictive: Predictive


class SiteNormals(NamedTuple):
    """The usual anomaly at one time at every site of a series, and its variance at absent ones.

    If those are lone pixels, `scatter` has each site's variance about its neighbours.
    """

    places: SharedPlaces
    mean: np.ndarray
    variance: np.ndarray
    scatter: np.ndarray | None

    def is_absent(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Return which places lie on a site that the series has and the window has not."""
        stencil = self.places.stencil(lon, lat)
        return stencil.recorded & (stencil.positive @ (self.variance > 0) > 0.5)


@dataclass(eq=False)
class EpochFit:
    """The field at one time. It can be sent to a task.

    Attributes
    ----------
    spatial : SpatialFit or None
        The fit of what the background misses or, with no background, of the observations. An
        epoch with hardly any observations has none, and takes the background's quick fill.
    background : EpochBackground or None
    outlier_rows, outliers : ndarray
        The identities of the observations that were set aside, and their lon, lat and value.
    outlier_seconds : ndarray or None
        Their times, if they have times of their own.
    normals : SiteNormals or None
        Given if the series has sites that this epoch's window never saw.
    sources : EpochSources or None
        Where there are several. The `Fit` gives and stores them.
    """

    spatial: SpatialFit | None
    background: EpochBackground | None = None
    outlier_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    outliers: np.ndarray = field(default_factory=lambda: np.zeros((3, 0)))
    _off_site: SpatialFit | None = field(default=None, repr=False)
    outlier_seconds: np.ndarray | None = None
    normals: SiteNormals | None = None
    _departures: SpatialFit | None = field(default=None, repr=False)
    sources: EpochSources | None = None

    def off_site_fit(self) -> SpatialFit | None:
        """Return the fit for places without a record: of the whole epoch, with its gaps filled."""
        self._off_site = self._off_site or self._fit_filled(0.0)
        return self._off_site

    def predictive(self, at: Columns, weights: np.ndarray | None = None) -> Predictive:
        """Return the distribution of a new observation, of precision `weights`, at each place."""
        if self.sources:
            return self.sources.predictive(self._predictive, at, weights)
        return self._predictive(at, weights)

    def _predictive(self, at: Columns, weights: np.ndarray | None) -> Predictive:
        if self.background is None:
            assert self.spatial is not None
            return self.spatial.predictive(at, weights)
        window, ((mean, variance, noise), parts) = self.background.window, self.moments(at)
        t_df = min([self.background.t_df, *(part.predictive.t_df for part in parts)])
        if weights is not None and window.weight:
            noise = noise * window.weight / (weights * window.scale.slope(mean) ** 2)
        plain = Predictive(window.scale, mean, variance, noise, t_df)
        return with_hidden_change(plain, self.background, at)

    def moments(self, at: Columns) -> tuple[np.ndarray, list[Part]]:
        """Return the latent mean, field variance and noise variance over a background.

        With those three rows come the spatial fits that gave them.
        """
        assert self.background is not None
        window, solved = self.background.window, self.background.solved
        lon, lat = np.asarray(at["lon"], float), np.asarray(at["lat"], float)
        stencil, covariates, parts = window.places.stencil(lon, lat), window.design.matrix(at), []
        absent = self.normals.is_absent(lon, lat) if self.normals else np.zeros(len(lon), bool)
        stencil = stencil._replace(recorded=stencil.recorded & ~absent)
        mean, variance, _ = moments = np.zeros((3, len(lon)))
        mean[:], variance[:] = stencil.linear @ solved.fill, stencil.positive @ solved.fill_variance
        moments[2] = self.background.noise

        def ask(fit: SpatialFit, rows: np.ndarray, columns: np.ndarray) -> Predictive:
            places = numbered(lon[rows], lat[rows], columns[:, rows])
            usual = None if window.weight is None else np.ones(len(places["lon"]))
            parts.append(Part(rows, fit, places, fit.predictive(places, usual)))
            return parts[-1].predictive

        def off_site(rows: np.ndarray, fit: SpatialFit | None, fill: np.ndarray) -> np.ndarray:
            found = np.outer([0, 1, 0], quick_variance[rows])
            if fit is None:  # too few sites to fit: any of them might be the likest
                return found + np.c_[[fill.mean(), 2 * fill.var() + solved.variance.mean(), 0]]
            new = ask(fit, rows, covariates)
            return found + np.array([new.latent_mean, new.field_variance, new.noise_variance])

        near, far, quick_variance = stencil.recorded, ~stencil.recorded, variance.copy()
        if far.any():
            moments[:, far] = off_site(far, self.off_site_fit(), solved.fill)
        if self.normals and absent.any():
            # Such a site keeps its normal, and departs from it as the others do from theirs.
            places, normal, doubt, scatter = self.normals
            usual = places.stencil(*window.places.places).linear @ normal
            known, departures = places.stencil(lon, lat), self.background.values - usual
            if scatter is None:
                self._departures = self._departures or self._fit_filled(usual)
                kept = off_site(absent, self._departures, departures)
            else:  # which is not worth a fit of the whole scene
                total = quick_variance + known.positive @ scatter
                noise = np.minimum(moments[2], total / 2)
                kept = np.array([stencil.linear @ departures, total - noise, noise])[:, absent]
            kept[0] += (known.linear @ normal)[absent]
            moments[:, absent] = _shrunk(kept, (known.positive @ doubt)[absent], moments[:, absent])
        if near.any() and self.spatial:
            new = ask(self.spatial, near, self.background.scaled_covariates(covariates, stencil))
            moments[:, near] = self.background.plus(new, stencil)
        unusual = (covariates - (stencil.linear @ window.site_covariates.T).T) * near
        variance += window.slopes.sd**2 @ unusual**2 + _LEAST_SHARE * solved.variance.min()
        mean += window.centre + window.slopes.mean @ covariates
        return moments, parts

    def depth(self, at: Columns) -> np.ndarray:
        """Return how many levels the selected tree uses at each place. Residuals have no tree."""
        return (
            self.spatial.depth(at)
            if self.spatial and not self.background
            else np.ones(len(at["lon"]))
        )

    def describe(self, with_tree: bool = False) -> Record:
        """Return the main figures of the fit as plain values. A default model's tree takes time."""
        figures = (
            self.spatial.describe() if self.spatial else {"unselected": "shrink", "noise_sd": 0.0}
        )
        figures["outliers"] = self.outliers.shape[1]
        if self.background is None:
            return figures | (self.spatial.describe_tree() if self.spatial and with_tree else {})
        window = self.background.window
        slopes = window.slopes
        if self.spatial:
            change = slopes_of(self.spatial, len(slopes.mean))
            sd = np.hypot(np.nan_to_num(change.sd, posinf=0), slopes.sd)
            slopes = Slopes(slopes.mean + change.mean, sd)
        no_tree = {"knots": 0.0, "depth": 0.0, "iterations": 0, "converged": True}
        return (
            figures
            | no_tree
            | {
                "changed": self.background.changed,
                "transform": window.scale.transform,
                "bounds": [*window.scale.bounds],
                "covariates": slopes.describe(window.design.names),
            }
        )

    def to_record(self) -> Record:
        """Return all but the background's window as plain values."""
        parts = {"spatial": self.spatial, "background": self.background, "off_site": self._off_site}
        outliers = {"outlier_rows": self.outlier_rows, "outliers": self.outliers}
        return outliers | {name: part and part.to_record() for name, part in parts.items()}

    @classmethod
    def from_record(cls, record: Record, window: WindowModel | None) -> "EpochFit":
        """Return the fit of `to_record`."""
        spatial, off_site = (
            record[name] and SpatialFit.from_record(record[name])
            for name in ("spatial", "off_site")
        )
        background = None
        if window and record["background"]:
            background = EpochBackground.from_record(record["background"], window)
        return cls(spatial, background, record["outlier_rows"], record["outliers"], off_site)

    def _fit_filled(self, less: np.ndarray | float) -> SpatialFit | None:
        if (background := self.background) is None:
            return None
        warm_start = self.spatial if background.window.places.covers_area else None
        return background.window.fit_latent(background.filled(less), warm_start)


def _shrunk(kept: np.ndarray, doubt: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Return the moments at sites whose normals have a variance of `doubt`.

    They lie between those if the normals are `kept` and those at `unknown` places. The difference
    of these two variances is how far a site's normal may be from its neighbours'.
    """
    prior = (unknown[1:] - kept[1:]).sum(0).clip(0)
    gain = prior / (prior + doubt + 1e-300)
    # The variance is then that of `kept`, plus gain times doubt.
    return unknown + gain * (kept - unknown)
