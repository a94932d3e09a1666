"""The whole predictive distribution at a target, for `Mapper.predict_distribution`."""

import numpy as np

from msss.errors import InputError
from msss.io.pixels import whole
from msss.model.predictive import Predictive
from msss.predict.domain import NOWHERE
from msss.predict.field import FittedField
from msss.predict.target import Target


def distribution(fitted: FittedField, target: Target) -> Predictive:
    """Return the distribution at every place: at one time or, for tracks, at each row's own."""
    by_row = target.times[0].seconds is not None
    if (count := len(target.times)) > 1 and not by_row:
        raise InputError(f"A distribution is for one time, not {count:,}. Give time.")
    wanted, parts = np.zeros(target.size, bool), []
    positions = [np.asarray(time.rows if by_row else range(target.size)) for time in target.times]
    for time, rows in zip(target.times, positions, strict=True):
        tile = (rows,) if by_row else whole(target.locator.grid)
        found, at = target.cells(fitted.domain, time).predictable(tile)
        if fit := fitted.fit.at(time.time):
            wanted[rows] = found.ravel()
            parts += [fit.predictive(at)] if found.all() else []
    if not wanted.all():
        raise InputError(
            f"{np.count_nonzero(~wanted):,} of the places are {NOWHERE} or short of a "
            f"{'time or a ' * by_row}covariate, first row {np.argmin(wanted):,}. Leave them out."
        )
    if not by_row:
        return parts[0]
    moments = [[part.latent_mean, part.field_variance, part.noise_variance] for part in parts]
    mean, field, noise = np.hstack(moments)[:, np.argsort(np.concatenate(positions))]
    return Predictive(parts[0].scale, mean, field, noise, parts[0].t_df)
