"""One epoch's fit: a background from the other epochs, if it has one, plus a spatial fit."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from msss.fit.anomalies import fit_latent, numbered, slopes_of
from msss.fit.background import EpochBackground
from msss.fit.design import Columns
from msss.fit.slopes import Slopes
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
    """

    spatial: SpatialFit | None
    background: EpochBackground | None = None
    outlier_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    outliers: np.ndarray = field(default_factory=lambda: np.zeros((3, 0)))
    _off_site: SpatialFit | None = field(default=None, repr=False)
    outlier_seconds: np.ndarray | None = None

    def off_site_fit(self) -> SpatialFit | None:
        """Return the fit for places without a record: of the whole epoch, with its gaps filled."""
        if self._off_site is None and (background := self.background):
            warm_start = self.spatial if background.window.places.covers_area else None
            self._off_site = fit_latent(background.window.model, background.filled(), warm_start)
        return self._off_site

    def predictive(self, at: Columns, weights: np.ndarray | None = None) -> Predictive:
        """Return the distribution of a new observation, of precision `weights`, at each place."""
        if self.background is None:
            assert self.spatial is not None
            return self.spatial.predictive(at, weights)
        window, ((mean, variance, noise), parts) = self.background.window, self.moments(at)
        t_df = min([self.background.t_df, *(part.predictive.t_df for part in parts)])
        if weights is not None and window.weight:
            noise = noise * window.weight / (weights * window.scale.slope(mean) ** 2)
        return Predictive(window.scale, mean, variance, noise, t_df)

    def moments(self, at: Columns) -> tuple[np.ndarray, list[Part]]:
        """Return the latent mean, field variance and noise variance over a background.

        With those three rows come the spatial fits that gave them.
        """
        assert self.background is not None
        window, solved = self.background.window, self.background.solved
        lon, lat = np.asarray(at["lon"], float), np.asarray(at["lat"], float)
        stencil, covariates, parts = window.places.stencil(lon, lat), window.design.matrix(at), []
        mean, variance, _ = moments = np.zeros((3, len(lon)))
        mean[:], variance[:] = stencil.linear @ solved.fill, stencil.positive @ solved.fill_variance

        def ask(fit: SpatialFit, rows: np.ndarray, columns: np.ndarray) -> Predictive:
            places = numbered(lon[rows], lat[rows], columns[:, rows])
            usual = None if window.weight is None else np.ones(len(places["lon"]))
            parts.append(Part(rows, fit, places, fit.predictive(places, usual)))
            return parts[-1].predictive

        near, far = stencil.recorded, ~stencil.recorded
        if far.any() and (whole := self.off_site_fit()):
            new = ask(whole, far, covariates)
            total = variance[far] + new.field_variance
            moments[:, far] = new.latent_mean, total, new.noise_variance
        elif far.any():  # too few sites to fit: any of them might be the likest
            mean[far] = solved.fill.mean()
            variance[far] += 2 * solved.fill.var() + solved.variance.mean()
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
