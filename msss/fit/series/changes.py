"""The doubt that a hidden abrupt change adds to an epoch's predictions and draws, at any places."""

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
