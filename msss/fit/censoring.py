"""Pseudo-observations for the values of a series that sit on a bound, like dry hours.

Such a value says only that the latent field is at or beyond the bound. Epochs are compared site by
site, which needs a number for each. So each epoch gets a quick fit as a censored scene, and the
value becomes its expectation under that fit.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from msss.data.observations import Observations
from msss.fit import anomalies
from msss.fit.spatial import SpatialFit
from msss.fit.window import WindowModel
from msss.runtime import parallel, progress
from msss.shrinkage.censoring import hazard


def with_exceedances(window: WindowModel, tables: Sequence[Observations]) -> list[Observations]:
    """Return the observations with each censored anomaly moved past its bound."""
    if not any(window.scale.censored):
        return [*tables]
    with progress.silent(), parallel.in_this_process():
        lead = max(tables, key=lambda obs: np.count_nonzero(_sides(window, obs) == 0))
        pilot = _censored_fit(window, lead, None)
        found = parallel.map_threads(lambda obs: _exceedances(window, obs, pilot), tables)
    known = np.concatenate([depths[np.isfinite(depths)] for depths in found])
    # An epoch that is nearly all on a bound cannot tell how far beyond it lies.
    usual, moved = float(np.median(known)) if len(known) else 0.0, []
    for obs, depths in zip(tables, found, strict=True):
        sides, anomaly = _sides(window, obs), obs.columns["anomaly"].copy()
        anomaly[sides != 0] -= sides[sides != 0] * np.nan_to_num(depths, nan=usual)
        moved.append(anomalies.spilled(replace(obs, columns=obs.columns | {"anomaly": anomaly})))
    return moved


def _sides(window: WindowModel, obs: Observations) -> np.ndarray:
    """Return 1 for a value on a censored lower bound, -1 for one on an upper bound, or else 0."""
    values, scale = obs.columns["value"], window.scale
    on_low, on_high = scale.censored
    return (values <= scale.low) * int(on_low) - (values >= scale.high) * int(on_high)


def _censored_fit(
    window: WindowModel, obs: Observations, pilot: SpatialFit | None
) -> SpatialFit | None:
    obs, scale = anomalies.thinned(obs), window.scale
    if not anomalies.can_be_fitted(obs.take(_sides(window, obs) == 0)):
        return None
    places = anomalies.numbered(*anomalies.places_of(obs), anomalies.covariates_of(obs))
    table = anomalies.latent_table(places, *anomalies.on_scale(obs, scale), obs.on_earth)
    pairs = zip(scale.latent_bounds.tolist(), scale.censored, strict=True)
    bounds = tuple(bound if is_censored else None for bound, is_censored in pairs)
    return window.fit_latent(table, pilot, bounds=bounds)


def _exceedances(window: WindowModel, obs: Observations, pilot: SpatialFit | None) -> np.ndarray:
    """Return how far past its bound each censored value is expected to lie, or NaN."""
    sides = _sides(window, obs)
    rows = np.flatnonzero(sides)
    if not len(rows) or not (fit := _censored_fit(window, obs, pilot)):
        return np.full(len(rows), np.nan)
    lon, lat = (side[rows] for side in anomalies.places_of(obs))
    at = anomalies.numbered(lon, lat, anomalies.covariates_of(obs)[:, rows])
    latent = fit.predictive(at, None if obs.weights is None else np.full(len(rows), window.weight))
    sd = np.sqrt(latent.field_variance + latent.noise_variance)
    bound = window.scale.latent_bounds[(sides[rows] < 0).astype(int)]
    z = (sides[rows] * (bound - latent.latent_mean) / sd).clip(-30, 30)
    return sd * (z + hazard(z))
