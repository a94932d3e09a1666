"""The outliers of a window of epochs, found before they can reach any background.

The scene's screen is run on what other epochs do not explain. A candidate that it finds is kept if
its place stands out in the same way at other epochs, as a lake or a city does, or if the
clear epoch next to it confirms it, as with new snow.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from msss.data.observations import Observations
from msss.fit.anomalies import places_of, spilled
from msss.fit.window import WindowModel
from msss.kernels.lattice import MAX_LEVELS
from msss.kernels.medians import medians
from msss.kernels.points import Points, morton_codes
from msss.model.survey import fences
from msss.runtime.cache import scratch
from msss.runtime.parallel import map_slices, map_threads
from msss.shrinkage.outliers import CONTAMINATED, FEWEST_POINTS, PROVISIONAL, Screening, screen
from msss.temporal import window_background

_SITES_AT_ONCE, _SAMPLED = 8192, 50_000
# A local anomaly is a value less its neighbours' median. A site's usual one is the median over so
# many epochs on each side, if as many saw it.
_EPOCHS_A_SIDE = 3
# A candidate is real if its place shows this share of its deviation at this share of the other
# epochs: much of it at most of them or, as a lake's contrast varies, some of it at nearly all.
_TEMPORAL_SUPPORT = (0.8, 0.6), (1 / 3, 0.85)
# The second screen spares what deviates by under the epoch's sd and this share of most outliers.
_SLIGHT = 0.2


class Outliers(NamedTuple):
    """Some `rows` of an epoch and their `sites`, with their neighbours' sites and median."""

    rows: np.ndarray
    sites: np.ndarray
    near: np.ndarray
    around: np.ndarray
    deviation: np.ndarray

    @classmethod
    def none(cls) -> "Outliers":
        """Return those of a clean epoch."""
        rows, values = np.zeros(0, int), np.zeros(0)
        return cls(rows, rows, rows[:, None], values, values)

    def without(self, real: np.ndarray) -> "Outliers":
        """Return all but those that a boolean array marks."""
        return Outliers(*(part[~real] for part in self))

    def removed_from(self, obs: Observations) -> Observations:
        """Return the epoch's inliers."""
        if not len(self.rows):
            return obs
        kept = np.ones(obs.count, bool)
        kept[self.rows] = False
        return spilled(obs.take(kept))


def find_outliers(
    window: WindowModel, days: np.ndarray, tables: Sequence[Observations]
) -> list[Outliers]:
    """Return the outliers of each of some epochs, which are in time order.

    Each site's usual local anomaly is a quick and robust guess from the other epochs. Many outliers
    on one side hide others, so then the inliers' backgrounds are solved, for a second screen.
    """
    screens, sites = _Screens(window, tables), window.places.sites
    local = _local_anomalies(sites.position, screens.values)
    found = screens.run(lambda epoch: _usual(local, epoch))
    deviations = np.concatenate([outliers.deviation for outliers in found])
    least = max(CONTAMINATED * sum(obs.count for obs in tables), 2 * FEWEST_POINTS)
    if np.bincount(deviations > 0, minlength=1).max() < least:
        return found
    inliers = local  # whose memory is free now
    for row, values, outliers in zip(inliers, screens.values, found, strict=True):
        row[:], row[outliers.sites] = values, np.nan
    means = window_background(inliers, days, sites).mean
    # A site without an inlier has no background.
    found = screens.run(lambda epoch: np.nan_to_num(means[epoch], nan=np.nanmedian(means[epoch])))
    slight = _SLIGHT * np.median(np.abs(deviations))
    limits = (min(slight, np.nanstd(row)) if np.isfinite(row).any() else slight for row in inliers)
    pairs = zip(found, limits, strict=True)
    return [outliers.without(np.abs(outliers.deviation) < limit) for outliers, limit in pairs]


def inliers_at_sites(
    window: WindowModel, inliers: Sequence[Observations], found: Sequence[Outliers]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each epoch's `at_sites`. A site that had only outliers takes its neighbours' value."""
    recorded = np.zeros(len(window.places), bool)
    for obs in inliers if any(len(outliers.rows) for outliers in found) else ():
        recorded[obs.columns["site"]] = True
    for obs, outliers in zip(inliers, found, strict=True):
        values, weights = window.at_sites(obs.columns)
        lost = outliers.without(recorded[outliers.sites])
        values[lost.sites], weights[lost.sites] = lost.around, 1
        yield values, weights


class _Screens:
    """The scene's screen for each epoch. `values` are the epochs' anomalies at the sites."""

    def __init__(self, window: WindowModel, tables: Sequence[Observations]) -> None:
        self._places, self._tables = window.places, tables
        self.values = scratch((len(tables), len(window.places)), float, 2)
        for row, obs in zip(self.values, tables, strict=True):
            row[:] = window.at_sites(obs.columns)[0]
        sample = self.values[:, :: self.values.size // _SAMPLED + 1]
        self._fences = fences(sample := sample[np.isfinite(sample)])
        self._usual_range = np.ptp(fences(sample, 0))
        # Fields like rain are spiky by nature, so that only gross values can be told.
        self._is_spiky = any(window.scale.censored)

    def run(self, expected: Callable[[int], np.ndarray]) -> list[Outliers]:
        """Return each epoch's outliers, given what the other epochs expect of it at the sites."""

        def outliers(epoch: int) -> Outliers:
            found = self._candidates(self._tables[epoch], expected(epoch))
            return found.without(self._is_supported(found, epoch)) if len(found.rows) else found

        return map_threads(outliers, range(len(self._tables)))

    def _candidates(self, obs: Observations, expected: np.ndarray) -> Outliers:
        """Return an epoch's values that neither their neighbours nor the `expected` explain."""
        places, (low, high) = self._places, self._fences
        values, weights, sites = (obs.columns[name] for name in ("anomaly", "weight", "site"))
        position = places.sites.position[sites]
        if places.is_binned and obs.count:
            position = places.on_lattice(*places_of(obs)).position
        marked = (values < low) | (values > high)
        if obs.count >= FEWEST_POINTS and (marked.any() or not self._is_spiky):
            residuals = (values - expected[sites]) / (values.clip(low, high).std() or 1.0)
            # A few stations that agree are a feature, but a few pixels may be one cloud.
            count = self.values.size if places.covers_area else obs.count
            screened = _contradicted(
                position, residuals, weights, Screening(count, None, places.lattice_walls)
            )
            marked = screened & marked if self._is_spiky else screened
        rows, others = np.flatnonzero(marked), np.flatnonzero(~marked)
        if not len(rows):
            return Outliers.none()
        if not len(others):  # an epoch of a few values, and all of them gross
            around = np.full(len(rows), (low + high) / 2)
            return Outliers(rows, sites, sites[:, None], around, values - around)
        tree = KDTree(position[others], balanced_tree=False, compact_nodes=False)
        near = others[tree.query(position[rows], range(1, min(FEWEST_POINTS, tree.n) + 1))[1]]
        around, residuals = medians(values[near.T]), values - expected[sites]
        found = Outliers(rows, sites[rows], sites[near], around, values[rows] - around)
        # A value may be unexpected only because its place has stopped standing out.
        unexpected = residuals[rows] - medians(residuals[near.T])
        is_real = np.abs(found.deviation) <= np.abs(unexpected - found.deviation)
        if near.shape[1] == FEWEST_POINTS:
            # Nor can a poor sensor contradict a likely value that is more precise than its median.
            is_precise = weights[rows] > 2 / np.pi * weights[near].sum(1)
            is_real |= is_precise & (np.abs(found.deviation) < self._usual_range)
        return found.without(is_real)

    def _is_supported(self, found: Outliers, epoch: int) -> np.ndarray:
        """Return which candidates' places stand out likewise at the other epochs, or the next."""
        around = self.values.take(found.near.T, axis=1).swapaxes(0, 1)
        shown = (self.values.take(found.sites, axis=1) - medians(around)) / found.deviation
        shown[epoch] = np.nan
        seen = np.isfinite(shown).sum(0).clip(1)
        lasts = np.any(
            [(shown > size).sum(0) >= share * seen for size, share in _TEMPORAL_SUPPORT], 0
        )
        lasts[~lasts] = self._is_change(found.without(lasts), shown[:, ~lasts], epoch)
        return lasts

    def _is_change(self, found: Outliers, shown: np.ndarray, epoch: int) -> np.ndarray:
        """Return which candidates the clear epochs next to this one confirm, and any like them."""
        values = self.values.take(found.sites, axis=1)
        moved = (values - values[epoch]) / found.deviation
        # Without neighbours to compare with, the value itself must stay.
        is_alone = np.isnan(shown) | (found.near[:, 0] == found.sites)
        agrees = np.abs(np.where(is_alone, moved, shown - 1)) < 1 - _TEMPORAL_SUPPORT[0][0]
        agrees &= self._places.covers_area | (moved != 0)  # a station that repeats itself is stuck
        differs, again = np.isfinite(values) & ~agrees, np.zeros(len(found.rows), int)
        for side in (np.arange(epoch + 1, len(values)), np.arange(epoch)[::-1]):
            again += (agrees[side] & (differs[side].cumsum(0) == 0)).sum(0)
        # Where specks are common, some fall on one place again by chance. If many candidates are
        # confirmed, this is a date of new snow, and what the next date's clouds cover is snow too.
        is_change = (again > 1) & ~(differs & (shown > _TEMPORAL_SUPPORT[1][0])).any(0)
        for same_way in (found.deviation > 0, found.deviation < 0):
            like = found.deviation[same_way & (again > 0)]
            if len(like) and 3 * len(like) >= same_way.sum():
                is_like = (found.deviation >= like.min()) & (found.deviation <= like.max())
                is_change |= is_like & ((again > 0) | (len(like) >= FEWEST_POINTS))
        return is_change


def _local_anomalies(position: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return how far each of (epochs, sites) values lies above those around it."""
    local, tree = scratch(values.shape, float, 2), KDTree(position, balanced_tree=False)

    def measure(some: slice) -> None:
        near = tree.query(position[some], range(1, min(FEWEST_POINTS + 1, tree.n) + 1))[1]
        ranks = np.ascontiguousarray(near.T)
        for row, out in zip(values, local, strict=True):
            out[some] = row[some] - medians(row.take(ranks))

    map_slices(measure, tree.n, _SITES_AT_ONCE)
    return local


def _usual(local: np.ndarray, epoch: int) -> np.ndarray:
    """Return each site's local anomaly at the epochs around one, or else at all the others."""
    others = np.delete(np.arange(len(local)), epoch)
    usual = medians(local[others[np.abs(others - epoch) <= _EPOCHS_A_SIDE]], _EPOCHS_A_SIDE)
    unknown = np.flatnonzero(np.isnan(usual) & np.isfinite(local[epoch]))
    usual[unknown] = medians(local[np.ix_(others, unknown)], _EPOCHS_A_SIDE)
    return np.nan_to_num(usual)


def _contradicted(
    position: np.ndarray, values: np.ndarray, weights: np.ndarray, screening: Screening
) -> np.ndarray:
    """Return which of an epoch's values their neighbours contradict."""
    offsets = position - position.min(0)
    cells = (offsets * (2 ** (MAX_LEVELS - 2) / (offsets.max() or 1))).astype(np.int64).T.copy()
    codes = morton_codes(cells[0], cells[1], MAX_LEVELS - 1)
    order, marks = np.argsort(codes), np.empty(len(values), np.int8)
    points = Points.in_order(np.vstack([position.T, weights, values])[:, order], codes[order])
    marks[order] = screen(points, screening)
    return marks >= PROVISIONAL
