"""Abrupt changes in an epoch's predictions and draws, and those that are not yet confirmed."""

from dataclasses import replace

import numpy as np

from msss.fit.background import EpochBackground
from msss.fit.design import Columns
from msss.model.mixture import MixturePredictive
from msss.model.predictive import Predictive
from msss.temporal import Sites
from msss.temporal.changes import HiddenChange


def with_hidden_change(plain: Predictive, background: EpochBackground, at: Columns) -> Predictive:
    """Return the distribution at some places, as a mixture where their state is in doubt."""
    if background.change is None:
        return plain
    rows, change = _in_doubt(background, background.change, at)
    return MixturePredictive.of(plain, rows, *change.components())


def add_hidden_change(
    draws: np.ndarray, background: EpochBackground, at: Columns, places: Sites, seed: int
) -> None:
    """Put each of some latent draws, in place, before or after any change that a gap hides."""
    if background.change is not None:
        rows, change = _in_doubt(background, background.change, at)
        draws[rows] += change.errors(places[rows], draws.shape[1], seed)


def with_outliers(background: EpochBackground, outliers: np.ndarray) -> EpochBackground:
    """Return a background that holds its epoch's outliers too, given as lon, lat and value."""
    window, observed, weights = (
        background.window,
        background.observed.copy(),
        background.weights.copy(),
    )
    site, latent = window.places.index(*outliers[:2]), window.scale.forward(outliers[2])
    is_free = (site >= 0) & (weights[site] == 0) & np.isfinite(latent)
    site, usual = site[is_free], window.centre + window.slopes.mean @ window.site_covariates
    observed[site], weights[site] = latent[is_free] - usual[site], 1
    return replace(background, observed=observed, weights=weights)


def _in_doubt(
    background: EpochBackground, change: HiddenChange, at: Columns
) -> tuple[np.ndarray, HiddenChange]:
    """Return the rows of the places whose nearest site is in doubt, and what is known there."""
    lon, lat = np.asarray(at["lon"], float), np.asarray(at["lat"], float)
    shares = background.window.places.stencil(lon, lat).positive
    if not len(lon):
        return change.among(shares.indices)
    most = np.maximum.reduceat(shares.data, shares.indptr[:-1])
    is_nearest = shares.data == np.repeat(most, np.diff(shares.indptr))
    return change.among(np.maximum.reduceat(shares.indices * is_nearest, shares.indptr[:-1]))
