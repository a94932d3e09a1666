"""Hold-outs of a record through time: its end, outages, and whole tracks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from msss.data.observations import ROWS_A_SCENE, Column, Observations
from msss.errors import InputError
from msss.fit.sites import place_keys
from msss.io.by_date import DateWork
from msss.io.dates import Date
from msss.io.tables.catalog import TableCatalog
from msss.io.tables.cells import as_text
from msss.io.tables.stations import STATION, come_back, is_named, labels_of
from msss.io.variables import Catalog
from msss.predict.history import times_of
from msss.runtime.cache import digest
from msss.runtime.chunks import Chunks
from msss.runtime.parallel import Task, compute
from msss.runtime.records import Record
from msss.validation.holdout import LAST, OUTAGES, SITES, TRAINING, UNUSED, Rule, uniform_by_place

_TRACK = rf"{STATION}|track|trajectory|float|platform|ship|vessel|cruise|flight|orbit|pass|drifter"


@dataclass(frozen=True)
class _ByTime(Rule):
    """A rule that goes by the date's `seconds` or, if that is None, by each row's own time."""

    seconds: float | None

    @property
    def name(self) -> str:
        """Text that changes whenever the labels do."""
        return repr(self)

    def assign(self, obs: Observations) -> Column:
        """Work out each observation's label."""
        times = obs.time if self.seconds is None else 0 * obs.row + self.seconds
        return Chunks.of(obs.columns["lon"], obs.columns["lat"], times).array(self._label, np.int8)

    def _label(self, lon: np.ndarray, lat: np.ndarray, times: np.ndarray) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class Last(_ByTime):
    """Trains up to the time `cut`, and scores from there to the `end`."""

    cut: float
    end: float

    def lead_seconds(self, at: Mapping[str, np.ndarray]) -> float:
        """Return how far ahead the latest of some held-out rows is forecast."""
        return float(at["time"].max() if self.seconds is None else self.seconds) - self.cut

    def _label(self, lon: np.ndarray, lat: np.ndarray, times: np.ndarray) -> np.ndarray:
        labels = np.select([times <= self.cut, times <= self.end], [TRAINING, LAST], UNUSED)
        return labels.astype(np.int8)


@dataclass(frozen=True)
class Outages(_ByTime):
    """Hides the `fold`-th `length` of each `period` from `start`, all in seconds.

    With a `seed`, each place has a start of its own.
    """

    start: float
    length: float
    period: float
    fold: int
    seed: int | None
    label: int = OUTAGES

    def _label(self, lon: np.ndarray, lat: np.ndarray, times: np.ndarray) -> np.ndarray:
        shift = 0.0 if self.seed is None else uniform_by_place(lon, lat, self.seed, OUTAGES)
        phase = (times - self.start + shift * self.period) % self.period
        return np.where(phase // self.length == self.fold, self.label, TRAINING).astype(np.int8)


@dataclass(frozen=True, eq=False)
class Tracks(Rule):
    """Hides the rows of whole tracks. `marks` has those of the table behind each scene."""

    marks: Sequence[np.ndarray]
    key: str

    @property
    def name(self) -> str:
        """Text that changes whenever the labels do."""
        return self.key

    def assign(self, obs: Observations) -> Column:
        """Work out each observation's label."""
        return Chunks.of(obs.row).array(self._label, np.int8)

    def _label(self, rows: np.ndarray) -> np.ndarray:
        (scenes, rows), labels = np.divmod(rows, ROWS_A_SCENE), np.zeros(len(rows), np.int8)
        for number, marks in enumerate(self.marks):
            labels[scenes == number] = SITES * marks[rows[scenes == number]]
        return labels


class Schedule:
    """When and where the inputs of `work` have data, from which the folds are laid out.

    Attributes
    ----------
    seconds : ndarray
        The rising times that have any observation.
    is_gridded, are_stations : bool
        Points that are neither are tracks, whose places do not come back.
    """

    def __init__(self, work: DateWork, seed: int) -> None:
        inputs, self._seed = work.inputs, seed
        timeline, self._dates = inputs.timeline, inputs.dates
        self._has_own_times = timeline.period > 0
        self._at = dict(zip(timeline.labels, timeline.seconds.tolist(), strict=True))
        self.is_gridded = all(date.is_gridded for date in inputs.dates)

        def task_for(date: Date) -> Task:
            return partial(_surveyed, date, self._at[date.time], self._has_own_times)

        parts = work.each("schedule", "Timing the data", task_for).values()
        self.seconds = np.unique(np.hstack([[], *(part["seconds"] for part in parts)]))
        lon, lat = np.hstack([np.empty((2, 0)), *(part["places"] for part in parts)])
        self.count = sum(part["count"] for part in parts)
        self.are_stations = not self.is_gridded and come_back(pd.factorize(place_keys(lon, lat))[0])

    def last(self, folds: int, fraction: float) -> tuple[list[dict[str, Rule]], float]:
        """Return forecasts of a `fraction` of the times each, and the seconds that one spans."""
        times = self.seconds
        length = max(round(fraction * len(times)), 1)
        if len(times) - folds * length < 2:
            raise InputError(
                f"The hold-out last leaves under 2 of the {len(times):,} times with data to fit. "
                "Give more dates, fewer folds or a lower fraction."
            )
        ends = times[::-length].tolist()
        rules = (Last(None, ends[fold + 1], ends[fold]) for fold in range(folds))
        return [*map(self._each_date, rules)], ends[0] - ends[1]

    def outage_seconds(self, fraction: float) -> float:
        """Return the default length of an outage: of n times, about the square root of n."""
        count = max(round(min(math.sqrt(len(self.seconds)), fraction * len(self.seconds))), 1)
        return count * self._step

    def outages(
        self, folds: int, fraction: float, length: float, label: int = OUTAGES
    ) -> list[dict[str, Rule]]:
        """Return outages: of each station at its own times, or else of everything at once."""
        first, period = self.seconds[0] - self._step / 2, length / fraction
        if (room := np.ptp(self.seconds) + self._step - length) <= 0:
            raise InputError("An outage is as long as the whole record. Give a shorter one.")
        # The first fold's outage lies within the record, however short that is.
        start = first + np.random.default_rng([self._seed, label]).random() * min(period, room)
        seed = self._seed if self.are_stations else None
        rule = partial(Outages, None, float(start), length, period)
        return [self._each_date(rule(fold, seed, label)) for fold in range(folds)]

    def tracks(self, folds: int, fraction: float) -> list[dict[str, Rule]]:
        """Return folds of the tracks that the tables name, if they all do."""
        fields = dict.fromkeys(scene.field for date in self._dates for scene in date.scenes)
        names = {field: _track_names(field.catalog) for field in fields}
        if any(column is None for column in names.values()):
            return []
        tracks = np.unique(np.concatenate([*names.values()]).astype(str))
        order = np.random.default_rng([self._seed, SITES]).permutation(len(tracks))
        fold_of = pd.Series((order + 0.5) / len(tracks) // fraction, tracks)
        found: list[dict[str, Rule]] = []
        for fold in range(folds if len(tracks) > 1 else 0):
            marks = {field: fold_of[names[field]].to_numpy() == fold for field in fields}
            key = digest(tracks[fold_of == fold].tolist())
            rules = (Tracks([marks[one.field] for one in day.scenes], key) for day in self._dates)
            found.append(dict(zip(self._at, rules, strict=True)))
        return found

    @property
    def _step(self) -> float:
        """The usual step between dates or, for rows at their own times, the mean one."""
        if len(self.seconds) < 2:
            raise InputError("This hold-out needs data of several times. Choose another kind.")
        steps = np.diff(self.seconds)
        return float(steps.mean() if self._has_own_times else np.median(steps))

    def _each_date(self, rule: _ByTime) -> dict[str, Rule]:
        if self._has_own_times:
            return dict.fromkeys(self._at, rule)
        return {time: replace(rule, seconds=seconds) for time, seconds in self._at.items()}


def _surveyed(date: Date, seconds: float, by_row: bool) -> Record:
    obs = date.read()
    places = () if date.is_gridded else compute(obs.columns["lon"], obs.columns["lat"])
    times = np.unique(times_of(obs, seconds, by_row))
    return {"seconds": times, "places": np.reshape(places, (2, -1)), "count": obs.count}


def _track_names(catalog: Catalog) -> np.ndarray | None:
    """Return each row's track, from the column that has most names and repeats them."""
    if not isinstance(catalog, TableCatalog):
        return None
    cells = catalog.table.cells
    counts = {name: labels_of(cells[name]).max() + 1 for name in cells if is_named(name, _TRACK)}
    repeated = [name for name, count in counts.items() if 0 < 2 * count <= len(cells)]
    return as_text(cells[max(repeated, key=counts.__getitem__)]).to_numpy() if repeated else None
