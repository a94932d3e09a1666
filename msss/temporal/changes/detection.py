"""Change points: steps in a site's record that stand apart from those of a quiet date."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from msss.kernels.medians import medians
from msss.runtime.cache import scratch
from msss.runtime.compiled import kernel
from msss.temporal.changes.surroundings import Surroundings
from msss.temporal.pyramid import Sites
from msss.temporal.scales import LEAST_A_DATE

#: A change is at least this many usual steps. Nine steps in ten are smaller than a usual one.
ABRUPT = 4.0
_SAMPLED = 1000
# A level is the mean of at most so many values on its side of a change.
_VALUES_A_LEVEL = 16
# If values are normal, a usual step is so many median steps, and so many sd of one value.
_IN_MEDIANS, _IN_SD = 2.44, 2.33


class ChangePoints(NamedTuple):
    """Changes, in order of `site` and date.

    Each has its `size`, and happened after the date `start` and by the date `end`, which both saw
    the site. It `continues` the one before, if that led straight to it in the same direction.
    `noise` is the variance of one value on a quiet date.
    """

    site: np.ndarray
    start: np.ndarray
    end: np.ndarray
    size: np.ndarray
    continues: np.ndarray
    noise: float


def find_change_points(values: np.ndarray, days: np.ndarray, sites: Sites) -> ChangePoints | None:
    """Return the changes in (dates, sites) values with NaN gaps, if there are any."""
    level, usual = _common_level(values)
    if not usual > 0:
        return None
    steps, starts = scratch(values.shape), scratch(values.shape, np.int32)
    _steps(values, level, usual * _growth(values, level, days), steps, starts)
    site, end = map(np.ascontiguousarray, np.nonzero(steps.T))
    if not len(site):
        return None
    start = starts[end, site].astype(np.int64)
    sizes = steps[end, site] / _site_factors(values, level, usual, site)
    kept = _are_changes(sizes, site, sites) | _are_changes(-sizes, site, sites)
    if not kept.any():
        return None
    site, start, end, sizes = site[kept], start[kept], end[kept], sizes[kept]
    continues = np.append(False, (np.diff(site) == 0) & (start[1:] == end[:-1]))
    continues[1:] &= sizes[1:] * sizes[:-1] > 0
    # What is slight beside a site's largest change is the noise of its new state, as of snow.
    run, largest = np.cumsum(~continues) - 1, np.zeros(len(sites))
    totals = np.abs(np.bincount(run, sizes))[run]
    np.maximum.at(largest, site, totals)
    kept = ABRUPT * totals > largest[site]
    site, start, end, continues = site[kept], start[kept], end[kept], continues[kept]
    size = _sizes(values, level, sites, site, start, end)
    return ChangePoints(site, start, end, size, continues, (usual / _IN_SD) ** 2)


def _common_level(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weather that each date gives all sites, and the usual step of what is left."""
    last, level = np.full(values.shape[1], np.nan, np.float32), np.zeros(len(values))
    moves, spreads, informed = np.zeros(len(values)), [], []
    for date, row in enumerate(values):
        steps = row - last
        steps = steps[np.isfinite(steps)]
        steps = np.sort(steps[:: len(steps) // _SAMPLED + 1]) - (level[date - 1] if date else 0)
        if len(steps):
            # A few stations cannot tell weather from a change at one of them.
            moves[date] = steps[len(steps) // 2] * (values.shape[1] >= LEAST_A_DATE)
            spreads.append(np.sort(np.abs(steps - moves[date]))[int(0.9 * len(steps))])
            informed.append(date)
        level[date] = moves[: date + 1].sum()
        last = np.where(np.isnan(row), last, row - np.float32(level[date]))
    if len(spreads) < 2:
        return level, 0.0
    # In a field without noise, steps that are lost in its variety are not worth telling apart.
    usual = max(float(np.median(spreads)), 0.1 / ABRUPT * float(np.nanstd(last)))
    # Most of the map may change at once, and that is not weather.
    weather = max(usual, _IN_MEDIANS * np.median(np.abs(moves[informed])))
    return np.cumsum(moves * (np.abs(moves) < ABRUPT / 2 * weather)), usual


def _growth(values: np.ndarray, level: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return how many usual steps lie between each two dates, as a power of their lag."""
    sample = values[:, :: values.shape[1] // (_SAMPLED // 4) + 1] - level[:, None]
    is_seen = np.isfinite(sample).any(1)
    sample, known = sample[is_seen], days[is_seen]
    spreads, lags = np.ones(2), np.ones(2)
    for which, apart in enumerate((1, 3)):
        steps = np.abs(sample[apart:] - sample[:-apart])
        if (steps > 0).any():
            spreads[which] = np.median(steps[steps > 0])
            lags[which] = np.median(known[apart:] - known[:-apart])
    power = (
        np.log(spreads[1] / spreads[0]) / np.log(lags[1] / lags[0]) if lags[1] > lags[0] else 0.5
    )
    # Short lags hide a slow drift behind the noise, so there is always some growth.
    return np.maximum((days - days[:, None]) / lags[0], 1) ** np.clip(power, 0.25, 1)


@kernel
def _steps(
    values: np.ndarray, level: np.ndarray, usual: np.ndarray, steps: np.ndarray, starts: np.ndarray
) -> None:
    """Note each step of half a change or more, in usual steps, and the date that it is from."""
    for site in range(values.shape[1]):
        start = -1
        for date in range(len(values)):
            if np.isnan(values[date, site]):
                continue
            if start >= 0:
                whole = values[date, site] - values[start, site]
                step = whole - (level[date] - level[start])
                # A site that stood still while others moved has not changed.
                if min(abs(step), abs(whole)) > ABRUPT / 2 * usual[start, date]:
                    steps[date, site], starts[date, site] = step / usual[start, date], start
            start = date


def _site_factors(
    values: np.ndarray, level: np.ndarray, usual: float, site: np.ndarray
) -> np.ndarray:
    """Return how many times larger than usual the steps of some sites always are, or else 1."""
    distinct, which = np.unique(site, return_inverse=True)
    last, steps = np.full(len(distinct), np.nan), scratch((len(values), len(distinct)), float)
    for row, common, out in zip(values, level, steps, strict=True):
        now = row[distinct] - common
        out[:], last = np.abs(now - last), np.where(np.isnan(now), last, now)
    return np.fmax(_IN_MEDIANS * medians(steps, LEAST_A_DATE * 2 // 3) / usual, 1)[which]


def _are_changes(sizes: np.ndarray, site: np.ndarray, sites: Sites) -> np.ndarray:
    """Return which large steps are changes upward, given their sizes in usual steps.

    Real fields have heavy tails, which thin out steadily. Changes lie beyond a gap: there are over
    twice as many of them as steps that fall just short.
    """
    limits = ABRUPT * np.sqrt(2) ** np.arange(-1, 20)
    beyond = len(sizes) - np.sort(sizes).searchsorted(limits)
    gaps = np.flatnonzero(beyond[1:] > -2 * np.diff(beyond))
    if not len(gaps):
        return np.zeros(len(sizes), bool)
    limit, largest = limits[gaps[0] + 1], np.zeros(len(sites))
    np.maximum.at(largest, site, sizes)
    # A change fades at its edge, so beside one half the size will do.
    near = KDTree(sites.position[largest >= limit], balanced_tree=False)
    faint = np.flatnonzero((largest < limit) & (largest >= limit / 2))
    is_near = largest >= limit
    is_near[faint] = np.isfinite(near.query(sites.position[faint], distance_upper_bound=3)[0])
    return is_near[site] & (sizes >= limit / 2)


def _sizes(
    values: np.ndarray,
    level: np.ndarray,
    sites: Sites,
    site: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
) -> np.ndarray:
    """Return each change's size, less what the changed sites around it did gradually meanwhile.

    Otherwise a site that was seen late would have a smaller fall of snow, for its having aged.
    """
    changed, column = np.unique(site, return_inverse=True)
    records, quiet = (scratch((len(values), len(changed)), alike=2) for _ in range(2))
    records[:], (rough, size) = values[:, changed] - level[:, None], np.zeros((2, len(site)))
    _measure(records, column, start, end, 1, rough)
    quiet[end, column] = rough
    np.subtract(records, np.cumsum(quiet, 0, out=quiet), out=quiet)
    quiet -= np.nanmean(quiet, 0)
    around = Surroundings(sites[changed])
    for record, row in zip(records, quiet, strict=True):
        sums, counts = around.sum(np.column_stack([np.nan_to_num(row), np.isfinite(row)])).T
        record -= sums / np.maximum(counts, 1e-30)
    _measure(records, column, start, end, _VALUES_A_LEVEL, size)
    return np.where(size * rough > 0, size, rough)


@kernel
def _measure(
    values: np.ndarray,
    site: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    most: int,
    size: np.ndarray,
) -> None:
    """Set each change's `size`: the mean of a few values after it, less that of a few before."""
    for i in range(len(site)):
        first = end[i - 1] if i and site[i - 1] == site[i] else 0
        last = start[i + 1] if i + 1 < len(site) and site[i + 1] == site[i] else len(values) - 1
        for begin, stop, way in ((start[i], first - 1, -1), (end[i], last + 1, 1)):
            total, count = 0.0, 0
            for date in range(begin, stop, way):
                if count < most and not np.isnan(values[date, site[i]]):
                    total, count = total + values[date, site[i]], count + 1
            size[i] += way * total / count
