"""Which rows are fitted: none of pure noise, none that would blur finer ones."""

from functools import partial

import numpy as np
import pandas as pd

from msss.data.observations import Observations
from msss.fit.sources.estimates import Estimates
from msss.fit.sources.maps import are_at_corners, cells
from msss.runtime.chunks import Chunks, Column

# A coarse row is left out where finer ones cover this share of its footprint.
_COVERED = 0.7
_QUARTERS = 0.25 * np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])


def fitted_counts(known: Estimates, counts: np.ndarray) -> np.ndarray:
    """Return about how many rows of each source are wanted, given `counts` at some nodes."""
    counts = counts * known.are_used[:, None, None]
    for number, (pixel, side) in known.thinned().items():
        counts[number] *= (pixel / side) ** 2
    for number, finer in known.finer():
        if (seen := counts[finer].sum(0)).any():
            counts[number] *= (1 - seen / np.median(seen[seen > 0])).clip(0)
    return counts


def is_wanted(known: Estimates, obs: Observations, source: Column) -> Column:
    """Mark the rows of sources that are used, but for coarse ones that finer ones cover."""
    parts = Chunks.of(source, obs.columns["lon"], obs.columns["lat"])
    areas = np.array([one.footprint_km**2 for one in known.sources])
    covers = {}
    for number, finer in known.finer():
        side = known.estimates[number].footprint_km
        shares = np.where(np.isin(range(len(areas)), finer), areas / side**2, 0)
        found = parts.gather(partial(_cover, shares, side, obs.on_earth))
        covers[number] = pd.concat(found).groupby(level=0).sum()
    return parts.array(partial(_is_uncovered, known, covers, obs.on_earth), bool)


def _is_uncovered(
    known: Estimates,
    covers: dict[int, pd.Series],
    on_earth: bool,
    source: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
) -> np.ndarray:
    wanted = known.are_used[source]
    for number, cover in covers.items():
        rows, side = source == number, known.estimates[number].footprint_km
        around = [cells(lon[rows], lat[rows], side, on_earth, step) for step in _QUARTERS]
        shares = cover.reindex(np.ravel(around), fill_value=0).to_numpy().clip(max=1)
        wanted[rows] &= shares.reshape(len(around), -1).mean(0) < _COVERED
    for number, (pixel, side) in known.thinned().items():
        rows = source == number
        wanted[rows] &= are_at_corners(lon[rows], lat[rows], side, on_earth, pixel)
    return wanted


def _cover(
    shares: np.ndarray,
    side: float,
    on_earth: bool,
    source: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
) -> pd.Series:
    """Return how much of each cell some rows cover, given the share of one row of each source."""
    rows = shares[source] > 0
    codes, keys = pd.factorize(cells(lon[rows], lat[rows], side, on_earth))
    return pd.Series(np.bincount(codes, shares[source[rows]]), keys)
