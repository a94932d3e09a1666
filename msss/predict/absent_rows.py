"""The rows of a table's result at chosen times: those that it has, and those that stations lack."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from msss.data.times import Times
from msss.errors import InputError
from msss.fit.sites import place_keys
from msss.io.inputs import Inputs
from msss.io.pixels import Locator, crop
from msss.io.tables.catalog import ROW, TableCatalog
from msss.io.tables.cells import as_text
from msss.io.tables.stations import come_back, fixed_columns
from msss.io.variables import Variable
from msss.predict.target import OutputTime, Target
from msss.predict.times import epoch_holding, regular_times, usual_step

MAX_ADDED_ROWS = 50_000_000
# How a column may spell a part of a date.
_PARTS = ("%Y", "%m", "%d", "%j", "%H", "%H%M", "%H:%M", "%H:%M:%S", "%M", "%S", "%y", "%b", "%B")


class StationRows:
    """The rows of the `targets`, which are the input tables, by station and time.

    A station is a place. Rows that have no place belong to the station -1.
    """

    def __init__(self, targets: Sequence[Target], inputs: Inputs) -> None:
        self._targets, self._inputs, self._timeline = targets, inputs, inputs.timeline
        self._starts = np.cumsum([0, *(target.grid.shape[0] for target in targets)])
        places = np.hstack([place_keys(*target.grid.lonlat()) for target in targets])
        self.stations = pd.factorize(np.where(np.isfinite(places), places, np.nan))[0]
        self.come_back = come_back(self.stations)

    def in_words(self, is_complete: bool) -> list[str]:
        """Return sentences on rows without a place and, unless it `is_complete`, absent ones."""
        unplaced = np.count_nonzero(self.stations < 0)
        lines = [f"Left {unplaced:,} rows that have no place empty."] * bool(unplaced)
        if is_complete or not (self.come_back and (every := usual_step(self._timeline))):
            return lines
        count = (self.stations.max() + 1) * len(regular_times(self._timeline, every))
        pairs = self.stations + 1j * self._seconds
        absent = count - len(pd.unique(pairs[(self.stations >= 0) & np.isfinite(pairs)]))
        line = f"{absent:,} of the {count:,} rows of a whole record are absent from the table."
        return lines + [f"{line} To add and fill them, give --every {every}."] * bool(absent)

    def at(self, times: Sequence[str], is_regular: bool) -> list[Target]:
        """Return the rows that have these times, and new ones for the stations that lack them.

        Unless the times are regular, only a time that has no row at all gets new ones.
        """
        wanted, by_row = Times(times, self._timeline.calendar), self._timeline.period > 0
        steps = pd.Index(wanted.seconds).get_indexer(self._seconds)
        stations, count = self.stations, self.stations.max() + 1
        new = np.flatnonzero([is_regular or by_row or time not in self._dates for time in times])
        if count * len(new) > MAX_ADDED_ROWS:
            raise InputError(
                f"{count:,} stations at {len(new):,} times are over the limit of "
                f"{MAX_ADDED_ROWS:,} rows. Ask for fewer times."
            )
        held = (steps * count + stations)[(steps >= 0) & (stations >= 0)]
        step, station = np.divmod(
            np.setdiff1d(np.add.outer(new * count, range(count)), held), count
        )
        # New rows go where the table would have them: it runs through time, or through stations.
        seconds = pd.Series(self._seconds)
        is_by_time = seconds.dropna().is_monotonic_increasing
        fullest = stations[seconds == seconds.mode()[0]] if is_by_time else []
        listed = pd.Index(pd.unique(np.r_[fullest, stations].astype(int)))
        keys = [listed.get_indexer(np.r_[stations, station]), np.r_[steps, step]]
        order = np.lexsort(keys if is_by_time else keys[::-1]) if len(step) else np.r_[: len(steps)]
        ranks = np.where(keys[1] >= 0, np.argsort(order), -1)
        numbers, firsts = np.unique(stations, return_index=True)
        donors, targets = firsts[numbers >= 0][station], []
        for target, start, end in zip(self._targets, self._starts, self._starts[1:], strict=False):
            if ranks[start:end].max() >= 0:
                kept = target.at(self._timeline, self._inputs, None if by_row else times)
                targets.append(replace(kept, ranks=ranks[start:end]))
            if (rows := np.flatnonzero((donors >= start) & (donors < end))).size:
                rows = rows[np.argsort(donors[rows], kind="stable")]
                added = self._added(target, slice(start, end), donors[rows], wanted, step[rows])
                targets.append(replace(added, ranks=ranks[len(steps) + rows]))
        return targets

    @cached_property
    def _dates(self) -> dict:
        return {date.time: date for date in self._inputs.dates}

    @cached_property
    def _seconds(self) -> np.ndarray:
        """The time of each row's date, or its own."""
        seconds, timeline = np.full(len(self.stations), np.nan), self._timeline
        starts = dict(zip((target.places for target in self._targets), self._starts, strict=False))
        for date, time in zip(self._inputs.dates, timeline.seconds, strict=True):
            for scene in (scene for scene in date.scenes if scene.field in starts):
                rows = np.arange(scene.size) if scene.rows is None else scene.rows
                seconds[starts[scene.field] + rows] = (
                    scene.seconds_by_row() if date.period else time
                )
        return seconds

    def _added(
        self, target: Target, part: slice, donors: np.ndarray, wanted: Times, steps: np.ndarray
    ) -> Target:
        """Return copies of some rows at other times, blank but for what describes their station."""
        places, donors = target.places, donors - part.start
        assert places and isinstance(places.catalog, TableCatalog)
        catalog = places.catalog
        cells, is_placed = catalog.table.cells, self.stations[part] >= 0
        fixed = {*catalog.table.coordinates}
        fixed |= {*fixed_columns(cells[is_placed], self.stations[part][is_placed])}
        fixed -= {places.variable.name, *catalog.dates.columns}
        rows = cells.iloc[donors].reset_index(drop=True)
        changed = {
            name: rows[name].mask(np.ones(len(rows), bool)) for name in rows if name not in fixed
        }
        dates = {
            name: _spelled_like(cells[name], self._seconds[part], wanted)
            for name in catalog.dates.columns
        }
        if dates and pd.DataFrame(dates).duplicated().any():  # they lack the time of day, say
            first = next(iter(dates))
            dates[first] = pd.Series(wanted.labels)
        changed |= {name: dates[name].iloc[steps].reset_index(drop=True) for name in dates}
        rows = rows.assign(**changed)

        def numbers(name: str) -> Variable:
            if name in fixed:
                values = catalog.variables[name].values()[donors]
            else:
                values = pd.to_numeric(rows[name], errors="coerce").to_numpy(float, na_value=np.nan)
            return Variable.of(name, values, dims=[ROW])

        variables = {name: numbers(name) for name in catalog.variables}
        catalog = replace(catalog, variables=variables, table=replace(catalog.table, cells=rows))
        grid = crop(places.grid, (donors,))
        field = replace(
            places, catalog=catalog, variable=variables[places.variable.name], grid=grid
        )
        origin = target.origin
        if isinstance(origin, pd.DataFrame):
            origin = _with_cells(origin.iloc[donors], changed)
        by_step = pd.Series(steps).groupby(steps).indices
        by_time = {wanted.labels[step]: rows for step, rows in by_step.items()}
        times = [
            OutputTime(time, None, rows, self._dates.get(epoch_holding(self._timeline, time)))
            for time, rows in by_time.items()
        ]
        timeline = replace(wanted, labels=[*by_time])
        locator = Locator(grid, target.locator.region)
        return Target(locator, field, origin, times=times, timeline=timeline)


def _with_cells(frame: pd.DataFrame, columns: dict[str, pd.Series]) -> pd.DataFrame:
    """Return a user's frame with other cells in some columns, which may be levels of its index."""
    frame, index = frame.copy(), frame.index.to_frame(index=False)
    for name in frame.columns:
        if (key := str(name).strip()) in columns:
            frame[name] = columns[key].array
    is_time = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    levels = [
        columns.get(str(name or "time" * is_time), index.iloc[:, number]).rename(name)
        for number, name in enumerate(frame.index.names)
    ]
    return frame.set_index(levels)


def _spelled_like(cells: pd.Series, seconds: np.ndarray, wanted: Times) -> pd.Series:
    """Return some times as a column would hold them, given the `seconds` that its rows have."""
    distinct, rows = np.unique(seconds, return_index=True)
    seconds, cells = distinct[np.isfinite(distinct)], cells.iloc[rows[np.isfinite(distinct)]]
    known, new = (pd.Series(times.astype("M8[s]")) for times in (seconds, wanted.seconds))
    if pd.api.types.is_datetime64_any_dtype(cells):
        new = new.dt.tz_localize("UTC").dt.tz_convert(cells.dt.tz)
        return new.astype(cells.dtype)
    if isinstance(cells.dtype, pd.PeriodDtype):
        return new.dt.to_period(cells.dt.freq)
    text = as_text(cells).reset_index(drop=True)
    with warnings.catch_warnings(action="ignore"):  # of a day that does not come first
        whole = [guess_datetime_format(text.iloc[-1], dayfirst) for dayfirst in (False, True)]
    for spelling in filter(None, [*_PARTS, *whole] if wanted.is_dated else []):
        if _unpadded(known.dt.strftime(spelling)).equals(_unpadded(text)):
            written = new.dt.strftime(spelling)
            is_padded = known.dt.strftime(spelling).eq(text).all()
            return _typed(written if is_padded else _unpadded(written), cells)
    with suppress(ValueError):  # a count from some origin
        counts = text.to_numpy(float)
        slope = np.ptp(counts) / (np.ptp(seconds) or 1)
        counted = counts[0] + slope * (wanted.seconds - seconds[0])
        return _typed(pd.Series([f"{count:.15g}" for count in counted]), cells)
    return pd.Series(wanted.labels)


def _unpadded(text: pd.Series) -> pd.Series:
    return text.astype(str).str.replace(r"\b0+(?=\d)", "", regex=True)


def _typed(text: pd.Series, like: pd.Series) -> pd.Series:
    return pd.to_numeric(text) if pd.api.types.is_numeric_dtype(like) else text
