"""The slopes that the epochs of a window have in common."""

from collections.abc import Sequence

import numpy as np

from msss.data.observations import BROAD, VIEW_ZENITH, Observations
from msss.errors import InputError
from msss.fit import anomalies
from msss.fit.anomalies import covariates_of, on_scale, places_of
from msss.fit.covariates.regression import regress, sample_size, some_places
from msss.fit.settings import FitSettings
from msss.fit.slopes import Slopes, identifiable, pool
from msss.model.estimator import MSSS
from msss.model.scale import Scale
from msss.temporal.scales import EXAMPLE_DATES

# Epochs are fitted alone, the clearest first, until they are enough examples or hold this much.
_SLOPE_POINTS = 100_000


def usual_slopes(
    tables: Sequence[Observations],
    model: MSSS,
    scale: Scale,
    settings: FitSettings,
) -> Slopes:
    """Return the covariates' usual slopes, and how far one epoch's may be from them.

    A covariate that varies in time gets the slope of its changes, since each site's record shows
    what its time mean does. The others' come from epochs fitted alone: their effect would otherwise
    pass for part of the place, and a map for another view angle would not differ. An sd of zero
    holds a slope for every epoch.
    """
    names = settings.design.names
    slopes = Slopes(np.zeros(len(names)), np.zeros(len(names)))
    changes = np.isin(names, [*{*settings.design.covariates} - {VIEW_ZENITH}])
    if changes.any():
        total = sum(obs.count for obs in tables)
        sample = [_rows(obs, scale, sample_size(total) / total) for obs in tables]
        sample = [rows for rows in sample if rows.size]
        # The broad scales have been weighed one by one, unless the values have since become logs.
        if is_weighed := BROAD in names and settings.log_floor is None:
            for rows in sample:
                rows[-1] -= rows[2 + names.index(BROAD)]
        known = np.equal(names, BROAD) & is_weighed
        found = regress(sample, None, len(names), tables[0].on_earth, without=known)
        changes &= found.change
        slopes.mean[changes] = (found.mean[0, :, 0] + known)[changes]
        slopes.sd[changes] = found.sd[0, changes, 0]
    usable = [*filter(anomalies.can_be_fitted, tables if not changes.all() else ())]
    if usable:
        fitted = _fitted_alone(usable, model, scale, names, np.flatnonzero(~changes))
        slopes.mean[~changes], slopes.sd[~changes] = fitted
    return slopes


def _rows(obs: Observations, scale: Scale, share: float) -> np.ndarray:
    """Return the lon, lat, covariates and latent value of a share of the observations."""
    obs = obs.take(some_places(*places_of(obs), share))
    return np.vstack([*places_of(obs), covariates_of(obs), on_scale(obs, scale)[0]])


def _fitted_alone(
    tables: list[Observations], model: MSSS, scale: Scale, names: Sequence[str], wanted: np.ndarray
) -> Slopes:
    """Return the `wanted` slopes, from fits of single epochs."""
    found: list[Slopes] = []
    points, unknown = 0, set(wanted.tolist())
    for obs in sorted(tables, key=lambda obs: -obs.count):
        told = identifiable(covariates := covariates_of(obs))
        if unknown.intersection(told) or (len(found) < EXAMPLE_DATES and points < _SLOPE_POINTS):
            places = anomalies.numbered(*places_of(obs), covariates)
            table = anomalies.latent_table(places, *on_scale(obs, scale), obs.on_earth)
            fit = anomalies.fit_latent(model, table, outliers=model.outliers)
            assert fit is not None
            found.append(Slopes(*np.array(anomalies.slopes_of(fit, len(names)))[:, wanted]))
            points, unknown = points + obs.count, unknown.difference(told)
    if unknown:
        raise InputError(
            f"The covariate {names[min(unknown)]!r} is constant, or repeats or combines others, "
            "on every date. Remove it."
        )
    # Together the fits count as one, so that the sd is that of a single epoch's slope.
    usual, between = pool(found, 1 / np.isfinite([slopes.sd for slopes in found]).sum(0))
    return Slopes(usual.mean, np.sqrt(usual.sd**2 + between))
