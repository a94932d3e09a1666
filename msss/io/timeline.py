"""Times as msss passes them around, and which steps of the inputs make one date.

A time is ISO text in the inputs' calendar. A step that has no date goes by its index, in digits,
and an input with no time at all by the empty string.
"""

import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import cftime
import numpy as np

from msss.errors import InputError
from msss.io.cf.times import TIME_UNITS, TimeAxis, from_seconds, is_clock, to_seconds
from msss.io.field import Field
from msss.io.formats.tables import row_times
from msss.io.slices import listing
from msss.io.variables import Variable

# Half of the five minutes between one satellite's scans of the contiguous US.
SAME_MOMENT_SECONDS = 150.0
STEP_NAME = "index of the time step"
_DAY = 86_400.0
# For steps a day, a month or a year apart: their spacing in days, and the ISO text that they share.
_PERIODS = ((1, 1, 10), (28, 31, 7), (360, 366, 4))
_GREGORIAN = ("standard", "proleptic_gregorian")


@dataclass(frozen=True, eq=False)
class Timeline:
    """Some times in order, with their CF calendar and, if they pool steps, when each `ends`."""

    times: Sequence[str]
    calendar: str = "standard"
    ends: Sequence[str] = ()

    @cached_property
    def seconds(self) -> np.ndarray:
        """The times as seconds since 1970. A step without a date counts as a day."""
        if self.is_dated:
            return to_seconds(self.times, self.calendar)
        return np.array([float(time or 0) * _DAY for time in self.times])

    @property
    def is_dated(self) -> bool:
        """Whether the times are dates."""
        return "-" in self.times[0]

    def values(self) -> np.ndarray:
        """Return the times as numpy's dates, or cftime's in other calendars, or steps' indices."""
        if not self.is_dated:
            return np.array([int(time or 0) for time in self.times])
        if self.calendar in _GREGORIAN and all("1678" < time < "2262" for time in self.times):
            return np.array(self.times, "M8[ns]")
        return np.asarray(cftime.num2date(self.seconds, TIME_UNITS, self.calendar))

    def choose(self, time: Any, label: str) -> list[int]:
        """Return the positions that an index, a date or the start of an ISO time picks."""
        if not self.times[0]:
            raise InputError(f"{label} has no times to choose from. Leave time out.")
        text, count = as_text(time), len(self.times)
        if is_index(time) and -count <= int(text) < count:
            return [int(text) % count]
        start = re.compile(rf"{re.escape(text)}(\D|$)")
        if found := [i for i, iso in enumerate(self.times) if start.match(iso)]:
            return found
        raise InputError(
            f"{label} has no time that matches {text!r}. Give an index from 0 to {count - 1}, "
            f"or one of {listing(self.times)}."
        )

    def resolve(self, wanted: Any) -> list[str]:
        """Return the times that a user's time, or each of several, picks or lies between."""
        found: set[str] = set()
        for time in wanted if np.ndim(wanted) else [wanted]:
            try:
                found.update(self.times[i] for i in self.choose(time, "The model"))
            except InputError:
                if is_index(time) or not self.is_dated:
                    raise
                (iso,) = from_seconds(to_seconds([as_text(time)], self.calendar), self.calendar)
                found.add(self.snap(iso))
        if not found:
            raise InputError("time is an empty list. Give a time, or leave it out.")
        return sorted(found, key=lambda time: (len(time), time))

    def snap(self, time: str) -> str:
        """Return the one of these times that another means, or else that other.

        It may lie among a date's pooled steps, be moments away, or be a day that has one date.
        """
        if time in self._positions or "T" not in time or not self.is_dated:
            return time
        before, day = bisect(self.times, time) - 1, time.removesuffix("00:00:00")
        if self.ends and before >= 0 and time <= self.ends[before]:
            return self.times[before]
        near = self.times[max(before, 0) : before + 3]
        if len(same_day := [own for own in near if own.startswith(day)]) == 1:
            return same_day[0]
        position, gap = self.nearest(time)
        return self.times[position] if gap <= SAME_MOMENT_SECONDS else time

    def nearest(self, time: str) -> tuple[int, float]:
        """Return the position of the nearest time, and how many seconds away it is."""
        if time in self._positions or "T" not in time or not self.is_dated:
            return self._positions.get(time, 0), 0.0 if time in self._positions else np.inf
        gaps = np.abs(self.seconds - to_seconds([time], self.calendar)[0])
        return int(gaps.argmin()), float(gaps.min())

    def covering(self, time: str) -> int | None:
        """Return the step for a time: that of its day, month or year, or else the nearest."""
        if len(self.times) == 1 or time in self._positions:
            return self._positions.get(time, 0)
        for least, most, length in _PERIODS:
            if least <= self._spacing / _DAY <= most:
                own = (i for i, iso in enumerate(self.times) if iso[:length] == time[:length])
                return next(own, None) if "T" in time else None
        position, gap = self.nearest(time)
        return position if gap < self._spacing else None

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {time: position for position, time in enumerate(self.times)}

    @cached_property
    def _spacing(self) -> float:
        return float(np.median(np.diff(self.seconds)))


def as_text(time: Any) -> str:
    """Return a time that a user gave as ISO text in UTC, or as much of it as was given."""
    if getattr(time, "tzinfo", None):
        time = (time - time.utcoffset()).replace(tzinfo=None)
    text = str(time.astype("M8[s]") if isinstance(time, np.datetime64) else time).strip()
    return re.sub(r"(\.\d+)?(Z|\+00:00)?$", "", text.upper().replace(" ", "T"))


def is_index(time: Any) -> bool:
    """Tell whether a user's time may be a position."""
    return re.fullmatch(r"-?\d+", as_text(time)) is not None


def calendar_family(calendar: str) -> str:
    """Return one name for the calendars that have agreed since 1582."""
    return _GREGORIAN[0] if calendar in _GREGORIAN else calendar


def spoken(times: Sequence[str]) -> list[str]:
    """Return times to the minute, or only their dates if all are at midnight."""
    parts = [time.partition("T") for time in times]
    if all(clock in ("", "00:00:00") for _, _, clock in parts):
        return [f"step {day}" if day.isdigit() else day for day, _, _ in parts]
    return [f"{day} {clock[:5]} UTC" for day, _, clock in parts]


def time_of(field: Field) -> str:
    """Return the time of one step of a field."""
    return field.time or (str(field.step) if field.time_dim else "")


def rows_by_time(field: Field) -> tuple[Timeline, list[np.ndarray]] | None:
    """Return the times of a list of points that each have their own, and the rows of each."""
    if (stamps := row_times(field.catalog)) is not None:
        distinct, rows = _grouped(stamps, ~np.isnat(stamps))
        return (Timeline(distinct.astype(str).tolist()), rows) if rows else None
    clocks = (
        variable
        for variable in field.catalog.variables.values()
        if variable.dims == field.grid.dims and len(variable.dims) == 1
        if variable.text("long_name") == STEP_NAME
        or (is_clock(variable) and "time" in (variable.base_name, variable.text("standard_name")))
    )
    if (clock := next(clocks, None)) is None:
        return None
    values = clock.values()
    distinct, rows = _grouped(values, np.isfinite(values))
    attrs = {key: clock.text(key) for key in ("units", "calendar")}
    axis = TimeAxis("t", len(rows), Variable("t", {"t": len(rows)}, values.dtype, attrs, distinct))
    times = axis.texts() if is_clock(clock) else [f"{step:.0f}" for step in distinct]
    return (Timeline(times, axis.calendar), rows) if rows else None


def _grouped(values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    order = np.flatnonzero(known)[np.argsort(values[known], kind="stable")]
    distinct, starts = np.unique(values[order], return_index=True)
    return distinct, np.split(order, starts[1:]) if order.size else []


class Step(NamedTuple):
    """One time of one input. `rows` are those of that time, in a list of points."""

    time: str
    seconds: float
    source: int
    satellite: float | None = None
    scene: Any = None
    rows: np.ndarray | None = None

    @property
    def size(self) -> int:
        """The number of pixels or rows."""
        return self.scene.size if self.rows is None else len(self.rows)


def group_steps(steps: Sequence[Step], window_minutes: float | None = None) -> list[list[Step]]:
    """Group steps that are simultaneous, or within the window of their group's first step.

    With no window given, only different satellites join across a short interval, so that East
    goes with West and not with its own next scan.
    """
    groups: list[list[Step]] = []
    for step in sorted(steps, key=lambda step: step.seconds):
        if groups and _joins(groups[-1], step, window_minutes):
            groups[-1].append(step)
        else:
            groups.append([step])
    return groups


def _joins(group: list[Step], step: Step, window_minutes: float | None) -> bool:
    delay = step.seconds - group[0].seconds
    if window_minutes is not None:
        return delay <= 60 * window_minutes
    if step.time == group[-1].time:
        return True
    satellites = {other.satellite for other in group}
    is_another = None not in {step.satellite, *satellites} and step.satellite not in satellites
    return is_another and delay <= SAME_MOMENT_SECONDS
