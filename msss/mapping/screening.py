"""The outliers of a window of dates, found before they can reach any background.

A value is an outlier if its neighbours contradict it, and its place does not stand out in the same
way on other dates, as a lake or a city does.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from msss.kernels.lattice import MAX_LEVELS
from msss.kernels.points import Points, morton_codes
from msss.mapping.ground import Ground
from msss.mapping.readings import Reading
from msss.model.survey import fences
from msss.runtime.parallel import map_threads
from msss.shrinkage.outliers import FEWEST_POINTS, SUSPECT, Screening, screen
from msss.temporal.background import scratch

_NEIGHBOURS, _SITES_AT_ONCE, _SAMPLED = 12, 8192, 50_000
# A site's usual relief on a date is the median over so many dates on each side.
_DATES_A_SIDE, _FEWEST_DATES = 3, 3
# Another date is a witness if the place deviates by this share as much, and on the same side.
_LIKEWISE = 0.5
# A value is real if most dates are witnesses. Of the values that are left in, fewer will do: this
# share, or this many within as many dates.
_MOST, _SOME, _IN_A_ROW = 0.6, 0.25, 2
# A value's own neighbours must show this share of its deviation from what other dates suggest.
_SHOWN = 0.4
# Over this share, outliers distort the usual relief, so the dates are screened again without them.
_DIRTY, _PASSES = 0.002, 3


class Outliers(NamedTuple):
    """Some rows of a reading and their sites, with their neighbours' sites and median anomaly."""

    rows: np.ndarray
    sites: np.ndarray
    near: np.ndarray
    around: np.ndarray
    deviation: np.ndarray

    @classmethod
    def none(cls) -> "Outliers":
        """Return those of a clean date."""
        return cls(*np.zeros((2, 0), int), np.zeros((0, 1), int), *np.zeros((2, 0)))

    def without(self, real: np.ndarray) -> "Outliers":
        """Return all but those that a boolean array marks."""
        return Outliers(*(part[~real] for part in self))

    def removed_from(self, reading: Reading) -> Reading:
        """Return the rest of a reading."""
        if not len(self.rows):
            return reading
        return reading[np.delete(np.arange(len(reading)), self.rows)].set_down()


def find_outliers(ground: Ground, readings: Sequence[Reading]) -> list[Outliers]:
    """Return the outliers of each of some dates, which are in time order."""
    window = _Comparison(ground, readings)
    for _ in range(_PASSES):
        found = window.screen()
        if sum(len(own.rows) for own in found) < _DIRTY * sum(map(len, readings)):
            break
    return found


def sound_sites(
    ground: Ground, kept: Sequence[Reading], found: Sequence[Outliers]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `Ground.at_sites` of each date. A site that had only outliers takes its neighbours'."""
    recorded = np.zeros(len(ground.places), bool)
    for reading in kept if any(len(own.rows) for own in found) else ():
        recorded[ground.places.index(*reading.places)] = True
    for reading, own in zip(kept, found, strict=True):
        (values, weights), lost = ground.at_sites(reading), own.without(recorded[own.sites])
        values[lost.sites], weights[lost.sites] = lost.around, 1
        yield values, weights


class _Comparison:
    """The dates' anomalies at the sites: all the `values`, and the `sound` ones.

    A sound value's `relief` is its height over the sites around it.
    """

    def __init__(self, ground: Ground, readings: Sequence[Reading]) -> None:
        self.ground, self.readings, position = ground, readings, ground.places.sites.position
        shape = len(readings), len(position)
        self.values, self.sound, self.relief = (scratch(shape, float, 3) for _ in range(3))
        for row, reading in enumerate(readings):
            self.values[row] = self.sound[row] = ground.at_sites(reading)[0]
        sample = self.values[:, :: self.values.size // _SAMPLED + 1]
        self.fences = fences(sample[np.isfinite(sample)])
        self._tree = KDTree(position, balanced_tree=False, compact_nodes=False)

    def screen(self) -> list[Outliers]:
        """Return each date's outliers, and renew the sound values."""
        map_threads(self._measure_relief, range(0, self._tree.n, _SITES_AT_ONCE))
        suspects = map_threads(self._suspects, range(len(self.readings)))
        for date, own in enumerate(suspects):
            self.sound[date] = self.values[date]
            real = _is_witnessed(self.values, date, own, _MOST, math.inf)
            self.sound[date, own.sites[~real]] = np.nan
        return [
            own.without(
                np.isfinite(self.sound[date, own.sites])
                | _is_witnessed(self.sound, date, own, _SOME, _IN_A_ROW)
            )
            for date, own in enumerate(suspects)
        ]

    def _measure_relief(self, start: int) -> None:
        some, count = slice(start, start + _SITES_AT_ONCE), min(_NEIGHBOURS + 1, self._tree.n)
        near = self._tree.query(self._tree.data[some], range(1, count + 1))[1]
        for values, relief in zip(self.sound, self.relief, strict=True):
            seen = np.flatnonzero(np.isfinite(values[some]))
            relief[some] = np.nan
            relief[start + seen] = values[start + seen] - _median(values[near[seen]])

    def _suspects(self, date: int) -> Outliers:
        """Return the values of a date that neither their neighbours nor their relief explain."""
        reading, places = self.readings[date], self.ground.places
        if not len(reading):
            return Outliers.none()
        (values, weights), sites = self.ground.anomalies(reading), places.index(*reading.places)
        position, level = places.sites.position[sites], values - self._usual_relief(date, sites)
        if places.is_binned:
            position = places.on_lattice(*reading.places).position
        suspect = (values < self.fences[0]) | (values > self.fences[1])
        # Fields like rain are spiky by nature, so that only gross values can be told.
        is_spiky = any(self.ground.scale.censored)
        if len(reading) >= FEWEST_POINTS and (suspect.any() or not is_spiky):
            unit = values.clip(*self.fences).std() or 1.0
            # A few stations that agree are a feature, but a few pixels may be one cloud.
            count = self.values.size if places.covers_area else len(reading)
            odd = _contradicted(position, level / unit, weights, count)
            suspect = odd & suspect if is_spiky else odd
        rows, rest = np.flatnonzero(suspect), np.flatnonzero(~suspect)
        if not (len(rows) and len(rest)):
            return Outliers.none()

        tree = KDTree(position[rest], balanced_tree=False, compact_nodes=False)
        near = rest[tree.query(position[rows], range(1, min(_NEIGHBOURS, len(rest)) + 1))[1]]
        around, unexpected = _median(values[near]), level[rows] - _median(level[near])
        found = Outliers(rows, sites[rows], sites[near], around, values[rows] - around)
        return found.without(found.deviation * np.sign(unexpected) <= _SHOWN * np.abs(unexpected))

    def _usual_relief(self, date: int, sites: np.ndarray) -> np.ndarray:
        """Return the relief of some sites on the dates around one, or else on all the others."""
        others = np.delete(np.arange(len(self.relief)), date)
        nearest = others[np.abs(others - date) <= _DATES_A_SIDE]
        usual = _median(self.relief[np.ix_(nearest, sites)].T, _FEWEST_DATES)
        unknown = np.isnan(usual)
        usual[unknown] = _median(self.relief[np.ix_(others, sites[unknown])].T, _FEWEST_DATES)
        return np.nan_to_num(usual)


def _is_witnessed(
    values: np.ndarray, date: int, suspects: Outliers, share: float, in_a_row: float
) -> np.ndarray:
    """Return which suspects have a `share` of the other dates, or some `in_a_row`, as witnesses."""
    if not len(suspects.rows):
        return np.zeros(0, bool)
    relief = np.array([own[suspects.sites] - _median(own[suspects.near]) for own in values])
    relief[date] = np.nan
    likewise = relief / suspects.deviation > _LIKEWISE
    often = likewise.sum(0) >= np.maximum(share * np.isfinite(relief).sum(0), 1)
    return often | (likewise[max(date - _IN_A_ROW, 0) : date + _IN_A_ROW + 1].sum(0) >= in_a_row)


def _contradicted(
    position: np.ndarray, values: np.ndarray, weights: np.ndarray, count: int
) -> np.ndarray:
    """Return which of a date's values their neighbours contradict, in data of some `count`."""
    offsets = position - position.min(0)
    cells = (offsets * (2 ** (MAX_LEVELS - 2) / (offsets.max() or 1))).astype(np.int64).T.copy()
    codes = morton_codes(cells[0], cells[1], MAX_LEVELS - 1)
    order, marks = np.argsort(codes), np.empty(len(values), np.int8)
    points = Points.in_order(np.vstack([position.T, weights, values])[:, order], codes[order])
    marks[order] = screen(points, Screening(count, None))
    return marks >= SUSPECT


def _median(rows: np.ndarray, fewest: int = 1) -> np.ndarray:
    """Return the median of each row's numbers, or NaN if they are too few. nanmedian is slow."""
    if not rows.shape[1]:
        return np.full(len(rows), np.nan)
    rows, counts, index = np.sort(rows), np.isfinite(rows).sum(1), np.arange(len(rows))
    middle = (rows[index, (counts - 1) // 2] + rows[index, counts // 2]) / 2
    return np.where(counts >= fewest, middle, np.nan)
