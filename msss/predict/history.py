"""When each place of a target was observed, for the layer ``time_to_data``."""

import math
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import chain

import numpy as np
import pandas as pd

from msss.data.observations import Observations, pixels_of
from msss.fit.sites import place_keys
from msss.io.by_date import DateWork
from msss.io.dates import Date
from msss.io.pixels import Locator, Tile, crop, indices, pixel_numbers, signature, whole
from msss.io.remote.recent import in_use
from msss.predict.times import DAY
from msss.runtime.chunks import Chunks
from msss.runtime.compiled import kernel
from msss.runtime.parallel import Task, compute
from msss.runtime.records import Record


class History:
    """The times of the observations at the places of a `locator`, from one pass over the dates.

    What grids saw takes a bit for each cell and date. What points saw is kept as sorted pairs of a
    place and a time.

    Attributes
    ----------
    seconds : ndarray
        The rising times that have any observation.
    """

    def __init__(self, work: DateWork, locator: Locator) -> None:
        self._locator, under = locator, lru_cache(2)(partial(_pixels_under, locator))
        timeline, key = work.inputs.timeline, work.cache.is_persistent and signature(locator.grid)
        by_row = timeline.period > 0
        seconds = dict(zip(timeline.labels, timeline.seconds.tolist(), strict=True))

        def task_for(date: Date) -> Task:
            grids = {scene.locator for scene in date.scenes if len(scene.locator.grid.dims) == 2}
            lookups = {other: under(other) for other in grids - {locator}}
            return partial(_seen, date, seconds[date.time], by_row, locator, lookups)

        records = work.each("history", "Timing the gaps", task_for, dict.fromkeys(seconds, key))
        parts = [*records.values()]
        self.seconds = np.unique(np.hstack([[], *(part["seconds"] for part in parts)]))
        gridded = [time for time, part in records.items() if len(part["bits"])]
        self._dates = np.array([seconds[time] for time in gridded])
        self._bits = np.array([records[time]["bits"] for time in gridded], np.uint8, ndmin=2)
        self._ever = np.bitwise_or.reduce(self._bits)
        x, y, when = np.hstack([np.empty((3, 0)), *(part["points"] for part in parts)])
        sites, places = pd.factorize(place_keys(x, y))
        self._places = pd.Index(places)
        self._pairs = np.sort(np.r_[-2, sites + 1j * when, len(places)])

    def days_to_data(self, locator: Locator, tile: Tile, seconds: float | np.ndarray) -> np.ndarray:
        """Return how far some cells are in time from their own nearest observation, or NaN."""
        shape = [*map(len, indices(tile))]
        cells = pixel_numbers(tile, np.ones(shape, bool), whole(locator.grid))
        times, gaps = np.zeros(len(cells)) + seconds, np.full(len(cells), np.nan)
        if len(self._dates) and locator is self._locator:
            _nearest_bit(self._bits, self._ever, self._dates, cells, times, gaps)
        if len(self._places):
            places = crop(locator.grid, tile).lonlat() if len(shape) == 1 else (0.0, cells)
            sites = self._places.get_indexer(place_keys(*places))
            after = self._pairs.searchsorted(sites + 1j * times)
            for pair in self._pairs[after - 1], self._pairs[after]:
                gaps = np.fmin(gaps, np.where(pair.real == sites, abs(pair.imag - times), np.nan))
        return gaps.reshape(shape) / DAY


def times_of(obs: Observations, seconds: float, by_row: bool) -> np.ndarray:
    """Return the time of each observation if they go `by_row`, or else their date's, just once."""
    return compute(obs.time)[0] if by_row and obs.count else np.full(min(obs.count, 1), seconds)


def _pixels_under(locator: Locator, other: Locator) -> np.ndarray:
    """Return the pixel of another grid that holds the centre of each cell, or -1."""
    grid = locator.grid
    parts = (other.find(*map(np.ravel, grid.lonlat(rows))) for rows in grid.row_blocks())
    return np.concatenate([part.astype(np.int32) for part in parts])


def _seen(
    date: Date, seconds: float, by_row: bool, locator: Locator, under: dict[Locator, np.ndarray]
) -> Record:
    """Return a date's times, and which cells hold an observation or lie on a valid pixel."""
    cells: list[Iterable[np.ndarray]] = []
    is_grid, points = len(locator.grid.dims) == 2, [np.empty((3, 0))]
    with in_use(date.files):
        obs = date.read()
        times = times_of(obs, seconds, by_row)
        for number, scene in enumerate(date.scenes if obs.count else ()):
            if len(scene.locator.grid.dims) == 1:
                continue
            if scene.locator is locator:  # a chunk at a time, since a date may be very large
                parts = Chunks.of(obs.row).stream(partial(pixels_of, scene=number))
                cells.append(chain(parts, [pixels_of(np.sort(obs.unused_rows), number)]))
            else:
                pixels = date.valid_pixels(obs, number)[0]
                is_valid = np.zeros(math.prod(scene.locator.grid.shape) + 1, bool)  # and for -1
                is_valid[pixels] = True
                cells.append([np.flatnonzero(is_valid[under[scene.locator]])])
        if obs.count and any(scene.locator is not locator or not is_grid for scene in date.scenes):
            lon, lat = compute(obs.columns["lon"], obs.columns["lat"])
            when = np.broadcast_to(times, obs.count)
            if not is_grid:
                points.append(np.array([lon, lat, when]))
            elif cells:
                cells.append([(found := locator.find(lon, lat))[found >= 0]])
            else:
                found = locator.find(lon, lat)
                points.append(np.array([0 * found, found, when])[:, found >= 0])
    bits = np.zeros(math.prod(locator.grid.shape) // 8 + 1 if cells else 0, np.uint8)
    for pixels in chain(*cells):
        _set_bits(bits, pixels.astype(np.int64, copy=False))
    return {"seconds": np.unique(times), "bits": bits, "points": np.hstack(points)}


@kernel
def _set_bits(bits: np.ndarray, cells: np.ndarray) -> None:
    for cell in cells:
        bits[cell >> 3] |= 1 << (cell & 7)


@kernel
def _nearest_bit(
    bits: np.ndarray,
    ever: np.ndarray,
    dates: np.ndarray,
    cells: np.ndarray,
    times: np.ndarray,
    gaps: np.ndarray,
) -> None:
    """Step outward from each cell's time, through the rising `dates`, until its bit is set."""
    start = 0
    for i in range(len(cells)):
        byte, bit, time = cells[i] >> 3, 1 << (cells[i] & 7), times[i]
        while start < len(dates) and dates[start] < time:
            start += 1
        while start > 0 and dates[start - 1] >= time:
            start -= 1
        before, after = start - 1, start
        while ever[byte] & bit:
            if before < 0 or (after < len(dates) and dates[after] - time < time - dates[before]):
                date, after = after, after + 1
            else:
                date, before = before, before - 1
            if bits[date, byte] & bit:
                gaps[i] = abs(dates[date] - time)
                break
