"""Times: numbers in a calendar, each with a label for files, messages and keys.

A label is ISO text in the inputs' calendar. A step that has no date goes by its number or its
index, and an input with no time at all by the empty string.
"""

import dataclasses
import datetime
import re
from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import cftime
import numpy as np
from numpy.typing import ArrayLike

from msss.errors import InputError, listing

#: A time as a user gives it: an index, a date, or the start of an ISO time.
TimeLike = int | str | datetime.date | np.datetime64 | cftime.datetime
# Half of the five minutes between one satellite's scans of the contiguous US.
SAME_MOMENT_SECONDS = 150.0
TIME_UNITS = "seconds since 1970-01-01 00:00:00"
_DAY, _MIDNIGHT = 86_400.0, "T00:00:00"
# For steps a day, a month or a year apart: their spacing in days, and the ISO text that they share.
_PERIODS = ((1, 1, 10), (28, 31, 7), (360, 366, 4))
_ISO = re.compile(r"(-?\d{1,4})-(\d\d?)-(\d\d?)(?:[T _](\d\d?)(?::(\d\d?)(?::(\d\d?))?)?)?")
_GREGORIAN = ("standard", "proleptic_gregorian")
# numpy reads many such times far sooner than cftime, and agrees with it.
_MANY, _MODERN = 100, re.compile(r"(1[6-9]|2\d)\d\d-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d+)?)?")


@dataclass(frozen=True, eq=False)
class Times:
    """Some times in order, with their CF calendar and, if they pool steps, when each `ends`.

    `bounds` has the start and the end of each time that stands for a period. If rows have times
    of their own, these are the starts of the round periods, `period` seconds long, that hold any.
    """

    labels: Sequence[str]
    calendar: str = "standard"
    ends: Sequence[str] = ()
    bounds: Mapping[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    period: float = 0.0

    @cached_property
    def seconds(self) -> np.ndarray:
        """The times as seconds since 1970. Steps without a date count in days."""
        if self.is_dated:
            return to_seconds(self.labels, self.calendar)
        return np.array([float(time or 0) * _DAY for time in self.labels])

    @cached_property
    def days(self) -> np.ndarray:
        """The times in days."""
        return self.seconds / _DAY

    @property
    def is_dated(self) -> bool:
        """Whether the times are dates."""
        return is_date(self.labels[0])

    @property
    def stands_for_periods(self) -> bool:
        """Whether each of several times has bounds, or means its whole day, month or year."""
        is_by_calendar = any(least <= self._spacing / _DAY <= most for least, most, _ in _PERIODS)
        return is_by_calendar or self.bounds.keys() >= self._positions.keys()

    @property
    def moments(self) -> list[str]:
        """The times, with midnight for a bare date."""
        return [time + _MIDNIGHT * is_day(time) for time in self.labels]

    def values(self) -> np.ndarray:
        """Return the times as numpy's dates, or cftime's in other calendars, or steps' numbers."""
        if not self.is_dated:
            return np.array([(float if "." in time else int)(time or 0) for time in self.labels])
        if self.calendar in _GREGORIAN and all("1678" < time < "2262" for time in self.labels):
            return np.array(self.labels, "M8[ns]")
        return np.asarray(cftime.num2date(self.seconds, TIME_UNITS, self.calendar))

    def values_at(self, seconds: Iterable[float]) -> np.ndarray:
        """Return other moments in the form that `values` gives."""
        labels = [label_like(self.labels[0], moment, self.calendar) for moment in seconds]
        return Times(labels, self.calendar).values()

    def union(self, other: "Times") -> "Times":
        """Return these dates and some others."""
        ends: dict[str, str] = {}
        for times in (other, self):
            ends |= zip(times.labels, times.ends or times.labels, strict=True)
        labels, bounds = sorted(ends), {**other.bounds, **self.bounds}
        return Times(labels, self.calendar, [ends[time] for time in labels], bounds, self.period)

    def choose(self, time: TimeLike, label: str) -> list[int]:
        """Return the positions that an index, a date or the start of an ISO time picks."""
        if not self.labels[0]:
            raise InputError(f"{label} has no times to choose from. Leave time out.")
        text, count = _as_text(time), len(self.labels)
        if (index := as_index(time)) is not None and -count <= index < count:
            return [index % count]
        start = re.compile(re.escape(text) + (r"(\D|$)" if self.is_dated else "$"))
        if found := [i for i, iso in enumerate(self.labels) if start.match(iso)]:
            return found
        raise InputError(
            f"{label} has no time that matches {text!r}. Give an index from 0 to {count - 1}, "
            f"or one of {listing(self.labels)}."
        )

    def resolve(self, wanted: TimeLike | Sequence[TimeLike]) -> list[str]:
        """Return the times that a user's time, or each of several, picks or lies between."""
        found: set[str] = set()
        several = np.ndim(cast(ArrayLike, wanted))
        for time in cast(Iterable[TimeLike], wanted if several else [wanted]):
            if self.period and self.is_dated and _ISO.match(text := _as_text(time)):
                found.update(from_seconds(to_seconds([text], self.calendar), self.calendar))
                continue
            try:
                found.update(self.labels[i] for i in self.choose(time, "The model"))
            except InputError:
                if as_index(time) is not None or not self.is_dated:
                    raise
                (iso,) = from_seconds(to_seconds([_as_text(time)], self.calendar), self.calendar)
                found.add(self.snap(iso))
        if not found:
            raise InputError("time is an empty list. Give a time, or leave it out.")
        return sorted(found, key=time_order)

    def snap(self, time: str) -> str:
        """Return the one of these times that another means, or else that other.

        It may lie among a date's pooled steps, be moments away, or be a day that has one date.
        """
        if self.period:
            return time + _MIDNIGHT * is_day(time)
        if is_day(time):
            start = bisect(self.labels, time)
            same_day = [other for other in self.labels[start : start + 2] if other.startswith(time)]
            time = same_day[0] if len(same_day) == 1 else time + _MIDNIGHT
        if time in self._positions or "T" not in time or not self.is_dated:
            return time
        before = bisect(self.labels, time) - 1
        if self.ends and before >= 0 and time <= self.ends[before]:
            return self.labels[before]
        position, gap = self.nearest(time)
        return self.labels[position] if gap <= SAME_MOMENT_SECONDS else time

    def nearest(self, time: str) -> tuple[int, float]:
        """Return the position of the nearest time, and how many seconds away it is."""
        if time in self._positions or "T" not in time or not self.is_dated:
            return self._positions.get(time, 0), 0.0 if time in self._positions else np.inf
        gaps = np.abs(self.seconds - to_seconds([time], self.calendar)[0])
        return int(gaps.argmin()), float(gaps.min())

    def covering(self, time: str) -> int | None:
        """Return the step for a time: by its bounds, its day, month or year, or the nearest."""
        if len(self.labels) == 1 or time in self._positions:
            return self._positions.get(time, 0)
        if self.bounds.keys() >= self._positions.keys() and "T" in time:
            return self._bounding(to_seconds([time], self.calendar)[0])
        for least, most, length in _PERIODS:
            if least <= self._spacing / _DAY <= most:
                alike = (i for i, iso in enumerate(self.labels) if iso[:length] == time[:length])
                return next(alike, None) if "T" in time else None
        position, gap = self.nearest(time)
        return position if gap < self._spacing else None

    def _bounding(self, seconds: float) -> int | None:
        """Return the period that holds a time, or the nearer of two that it lies between."""
        starts, ends = self._periods
        if (holding := np.flatnonzero((starts <= seconds) & (seconds < ends))).size:
            return int(holding[np.abs((starts + ends)[holding] / 2 - seconds).argmin()])
        gaps = np.maximum(starts - seconds, seconds - ends)
        pause = max(np.median(starts[1:] - ends[:-1]), 0)
        return int(gaps.argmin()) if gaps.min() <= pause else None

    @cached_property
    def _periods(self) -> np.ndarray:
        ends = [end for time in self.labels for end in self.bounds[time]]
        return to_seconds(ends, self.calendar).reshape(-1, 2).T

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {time: position for position, time in enumerate(self.labels)}

    @cached_property
    def _spacing(self) -> float:
        return float(np.median(np.diff(self.seconds)))


def to_seconds(texts: Sequence[str], calendar: str = "standard") -> np.ndarray:
    """Return ISO times as seconds since 1970, counted in `calendar`."""
    if len(texts) > _MANY and calendar in _GREGORIAN and all(map(_MODERN.fullmatch, texts)):
        with suppress(ValueError):
            return np.array(texts, "M8[s]").astype(np.float64)
    dates = []
    for text in texts:
        parts = match.groups("0") if (match := _ISO.match(str(text))) else ()
        try:
            year, month, day, hour, minute, second = map(int, parts)
            dates.append(cftime.datetime(year, month, day, hour, minute, second, calendar=calendar))
        except ValueError:
            raise InputError(
                f"{text!r} is not a time of the {calendar} calendar. Give one such as 2020-07-15."
            ) from None
    return np.asarray(cftime.date2num(dates, TIME_UNITS, calendar) if dates else [], np.float64)


def from_seconds(seconds: ArrayLike, calendar: str = "standard") -> list[str]:
    """Return seconds since 1970, counted in `calendar`, as ISO times."""
    return as_iso(cftime.num2date(np.ravel(seconds), TIME_UNITS, calendar))


def label_like(time: str, seconds: float, calendar: str) -> str:
    """Return the label of a moment: a date if this other `time` is one, or else a number."""
    return from_seconds(seconds, calendar)[0] if is_date(time) else f"{seconds / _DAY:.12g}"


def as_iso(dates: Iterable[cftime.datetime]) -> list[str]:
    """Return dates of any calendar as ISO text, to the nearest second."""
    return [
        (moment + datetime.timedelta(seconds=0.5)).isoformat(timespec="seconds") for moment in dates
    ]


def _as_text(time: TimeLike) -> str:
    """Return a time that a user gave as ISO text in UTC, or as much of it as was given."""
    if isinstance(time, datetime.datetime) and time.tzinfo:
        time = time.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(time, np.datetime64) and np.datetime_data(time.dtype)[0] not in "YMD":
        time = time.astype("M8[s]")
    text = str(time).strip().upper().replace(" ", "T")
    return re.sub(r"((?<=:\d\d)\.\d+|\.0+)?(Z|\+00:00)?$", "", text)


def is_date(time: str) -> bool:
    """Tell the label of a date from that of a numbered step."""
    return "-" in time[1:]


def is_day(time: str) -> bool:
    """Tell a bare date, which stands for its whole day, from a moment such as its midnight."""
    return len(time) == len("2020-07-15") and bool(re.fullmatch(r"\d{4}-\d\d-\d\d", time))


def time_order(time: str) -> float | str:
    """Return the key by which times of one kind are sorted."""
    return time if is_date(time) else float(time or 0)


def as_index(time: TimeLike) -> int | None:
    """Return a user's time as a position, if it may be one."""
    return int(text) if re.fullmatch(r"-?\d+", text := _as_text(time)) else None


def calendar_family(calendar: str) -> str:
    """Return one name for the calendars that have agreed since 1582."""
    return _GREGORIAN[0] if calendar in _GREGORIAN else calendar


def spoken(times: Sequence[str]) -> list[str]:
    """Return times to the minute, or only their dates if all are at midnight."""
    parts = [time.partition("T") for time in times]
    if all(clock in ("", "00:00:00") for _, _, clock in parts):
        return [day if mark or not day else f"step {day}" for day, mark, _ in parts]
    return [f"{day} {clock[:5]} UTC" for day, _, clock in parts]
