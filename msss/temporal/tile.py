"""The backgrounds of one window of dates, on one tile of sites.

Each round splits the filled dates into the levels of a pyramid, predicts every cell of every level
from the same cell on the other dates, and fills the gaps again from those predictions.
"""

from typing import NamedTuple

import numpy as np

from msss.runtime.parallel import map_threads
from msss.temporal.cells import LANES, Solved, solve
from msss.temporal.covariance import JITTER, DateCovariance
from msss.temporal.pyramid import Pyramid, Sites

_ROUNDS = 3
# A half-seen cell's noise: as a share of its variance before its date was looked at.
_HALF_SEEN_NOISE = 0.4
# The pseudo-count that holds a date's variance to the window's, and a site's to its date's.
_PRIOR_COUNT = 10
# Cells along the side of a region that has a covariance of its own.
_REGION = 40
#: How fast a level's variance falls with the seen share of its cell.
SETTLING = 4


class Background(NamedTuple):
    """What other dates say about each date at each site, in the units of the values.

    Every array has a row for each date and a column for each site. A site with no value on any
    date of the window has NaN.

    Attributes
    ----------
    mean, variance : ndarray
        The prediction of a value from the other dates alone. Where there is a value, its
        difference from `mean` is its leave-one-date-out residual, and has this variance.
    fill, fill_variance : ndarray
        A quick prediction that uses the date's own values too, and equals them where there are any.
    excess : ndarray
        How far `variance` exceeds that of the date's nearest values, as where a place was cloudy
        all week. The date's own residuals cannot reveal this part.
    """

    mean: np.ndarray
    variance: np.ndarray
    fill: np.ndarray
    fill_variance: np.ndarray
    excess: np.ndarray


class _Level:
    """One level's prediction of each cell from its other dates."""

    def __init__(
        self, sites: Sites, share: np.ndarray, mass: np.ndarray, covariance: DateCovariance
    ) -> None:
        self.share, self.mass, self.covariance = share, mass, covariance
        self._regions = _regions(sites)
        self._odds = (1 - share) / (share + 1e-4)
        self._stretch = 1 + _HALF_SEEN_NOISE * (1 - share) / (share + 0.1)
        self._first = True

    def update(self, expected: np.ndarray, innovation: np.ndarray, last: bool) -> None:
        """Predict again, from the level of the backgrounds and of what the dates' values add."""
        z = expected + innovation
        square = (self.mass @ (z * z * self.share)).sum() / (self.mass @ self.share).sum()
        unit = np.sqrt(np.maximum(square, np.float32(1e-12)))
        if self._first:
            noise = _HALF_SEEN_NOISE * self._odds + JITTER
        else:
            # A partly seen cell moved only part of the way from what other dates expected. Undoing
            # that keeps a date's values from coming back to it through its neighbours' fills.
            z = expected + innovation * self._stretch
            noise = self.variance * self._odds * (_HALF_SEEN_NOISE / unit**2) + JITTER
        z /= unit
        shared = self.covariance.fit(z, noise, self.mass, last)
        is_regional = last and bool(self._regions)
        solved = self._by_region(z, noise) if is_regional else solve(shared, z, noise)
        total = 1 / solved.diagonal
        variance = np.maximum(total - noise, 0) + JITTER
        self.mean: np.ndarray = (z - solved.product * total) * unit
        if not is_regional:  # whose variances would show the regions' edges
            self.variance: np.ndarray = variance * unit**2
        self._first = False

    def _by_region(self, z: np.ndarray, noise: np.ndarray) -> Solved:
        out = np.empty((2, *z.shape), np.float32)

        def region(cells: np.ndarray) -> None:
            part = z[cells], noise[cells]
            out[:, cells] = solve(self.covariance.local(*part, self.mass[cells]), *part)

        map_threads(region, self._regions)
        return Solved(*out)


def _regions(sites: Sites) -> list[np.ndarray]:
    """Return the sites in each of some equal boxes, or nothing if there is one box.

    Boxes that would not fill a batch of the solver are not worth their time either.
    """
    counts = np.maximum(np.round(np.divide(sites.shape, _REGION)), 1)
    box = (sites.position * counts // sites.shape) @ (counts[1], 1)
    order = np.argsort(box, kind="stable")
    cuts = np.flatnonzero(np.diff(box[order])) + 1
    return np.split(order, cuts) if 0 < len(cuts) < len(sites) / LANES else []


def _time_mean(pyramid: Pyramid, y: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return each site's mean over the dates, less the smooth weather of the dates that saw it."""
    first, second = pyramid.steps[:2]
    share, count = second.down @ (first.down @ seen), seen.sum(1, keepdims=True)
    time_mean = np.zeros_like(count)
    for _ in range(_ROUNDS):
        coarse = second.down @ (first.down @ ((y - time_mean) * seen)) / np.maximum(share, 1e-12)
        weather = first.up @ (second.up @ pyramid.fill(coarse, share.clip(0, 1), 2))
        time_mean = ((y - weather) * seen).sum(1, keepdims=True) / count
    return time_mean


def date_factors(squares: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return each date's factor on its variance, from the squared standardised residuals."""
    overall = np.maximum(squares.sum() / seen.sum(), np.float32(1e-6))
    factors = (squares.sum(0) + _PRIOR_COUNT * overall) / (seen.sum(0) + _PRIOR_COUNT)
    return np.where(seen.any(0), factors, np.maximum(factors[seen.any(0)].mean(), 1))


def _site_factors(pyramid: Pyramid, squares: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return how much more than its date's usual each site has erred on the other dates."""
    relative = squares / date_factors(squares, seen)
    sums, counts = pyramid.near_sum(relative), pyramid.near_sum(seen)
    others = [(part.sum(1, keepdims=True) + _PRIOR_COUNT) - part for part in (sums, counts)]
    return others[0] / others[1]


def tile_background(
    values: np.ndarray, days: np.ndarray, sites: Sites, weights: np.ndarray | None = None
) -> Background:
    """Return the backgrounds of (dates, sites) values with NaN gaps. Each site has some value."""
    centre, unit = np.nanmean(values, dtype=float), np.nanstd(values, dtype=float)
    unit = unit or 1e-9 * (abs(centre) or 1.0)
    y = np.ascontiguousarray(((values - centre) / unit).T, np.float32)
    seen = np.isfinite(y).astype(np.float32)
    y[seen == 0] = 0
    if weights is not None:
        seen *= weights.T.clip(1e-6, 1)
    informed, pyramid = np.asarray(seen.any(0)), Pyramid(sites)
    mean = np.repeat(_time_mean(pyramid, y, seen), len(days), 1)
    smooth = pyramid.fill(y - mean, seen)
    levels: list[_Level] = []
    for cells, share, mass in zip(pyramid.sites, pyramid.means(seen), pyramid.mass, strict=True):
        levels.append(_Level(cells, share.clip(0, 1), mass, DateCovariance(days, informed)))
    for turn in range(_ROUNDS):
        for height, parts in enumerate(
            zip(pyramid.split(mean), pyramid.split(smooth), strict=True)
        ):
            if height and not turn:
                levels[height].covariance.start_from(levels[height - 1].covariance)
            levels[height].update(*parts, last=turn == _ROUNDS - 1)
        mean = pyramid.join([level.mean for level in levels])
        variance = pyramid.join([level.variance for level in levels])
        residual = y - mean
        by_site = _site_factors(pyramid, seen * residual**2 / variance, seen)
        variance *= by_site
        scale = residual_scale(variance)
        # A few values shift the whole date only if its mean is what was uncertain.
        prior_count = variance.mean(0) / levels[-1].variance.mean(0)
        offset = (residual * seen).sum(0) / (seen.sum(0) + prior_count)
        smooth = offset + scale * pyramid.fill((residual - offset) / scale, seen)
    by_date = date_factors(seen * residual**2 / variance, seen)
    # A level is settled by far less than a full view of its cell.
    left = pyramid.join([level.variance * (1 - level.share) ** SETTLING for level in levels])
    # A date that is quiet where it is seen may still hide a change that no date saw.
    in_gaps = np.maximum(by_date, (1 + by_date) / 2) * np.float32(unit**2)
    above_mean = variance - variance.mean(0)
    return Background(
        (mean * unit + centre).T,
        (variance * by_date * np.float32(unit**2)).T,
        ((mean + smooth) * unit + centre).T,
        (left * by_site * in_gaps).T,
        ((above_mean - pyramid.fill(above_mean, seen)).clip(0) * in_gaps).T,
    )


def residual_scale(variance: np.ndarray) -> np.ndarray:
    """Return the local size of what a background misses, up to a factor for each date.

    The square root of the sd, because the sd is itself an estimate, and its broad part is shared
    with places where it is smaller.
    """
    return np.sqrt(np.sqrt(variance))
