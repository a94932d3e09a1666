"""The times of a result: named or regular ones, and how far each is from data."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

from msss.data.times import (
    SAME_MOMENT_SECONDS,
    TimeLike,
    Times,
    from_seconds,
    label_like,
    to_seconds,
)
from msss.errors import InputError

#: The times to predict, as a user gives them.
WantedTimes = TimeLike | Sequence[TimeLike]
#: A length of time as a user gives it: "6h", "1D", a timedelta, or a number of undated steps.
DurationLike: TypeAlias = str | float | datetime.timedelta | np.timedelta64

DAY = 86_400.0
MAX_TIMES = 1_000_000
_MONTH = 365.25 / 12 * DAY
_CALENDAR_UNIT = re.compile(r"(\d*) *(?:(M|(?i:m[se]|mo|months?))|(?i:[ya]s?|ye|yr|years?))")
_UNITS = (("D", "day", DAY), ("h", "hour", 3600.0), ("min", "minute", 60.0), ("s", "second", 1.0))


@dataclass(frozen=True)
class Duration:
    """The value of the option `name`: about so many `seconds`, or exactly so many `months`.

    A bare number, which `is_steps`, counts undated steps. Each stands for a day, as in `Times`.
    """

    name: str
    seconds: float
    months: int = 0
    is_steps: bool = False

    @classmethod
    def parse(cls, name: str, given: DurationLike, least_seconds: float = 0.0) -> "Duration":
        """Read a length of time."""
        text, found = str(given).strip(), None
        with suppress(ValueError, OverflowError):
            if isinstance(given, datetime.timedelta | np.timedelta64):
                found = cls(name, pd.Timedelta(given).total_seconds())
            elif isinstance(given, Real) or re.fullmatch(r"[-+\d.]+", text):
                found = cls(name, float(text) * DAY, is_steps=True)
            elif unit := _CALENDAR_UNIT.fullmatch(text):
                months = int(unit[1] or 1) * (1 if unit[2] else 12)
                found = cls(name, months * _MONTH, months)
            else:
                found = cls(name, pd.Timedelta(_as_pandas_spells(text)).total_seconds())
        if found is None or not least_seconds <= found.seconds < np.inf:
            raise InputError(
                f"{name} is {given!r}. Give a length of time, such as 30min, 6h, 10D or 1month."
            )
        return found

    def on(self, timeline: Times) -> float:
        """Return the seconds, unless it is a bare number and the times are dates."""
        if self.is_steps and self.seconds and timeline.is_dated:
            count = f"{self.seconds / DAY:g}"
            raise InputError(f"{self.name} is {count}. Give its unit, as in {count}D or {count}h.")
        return self.seconds


def _as_pandas_spells(text: str) -> str:
    if text.startswith("P"):  # ISO 8601
        return text
    text = re.sub(r"^(?=[a-z])", "1", text.lower().replace("weeks", "w").replace("week", "w"))
    return re.sub(r"(?<![a-z])[dw](?![a-z])", lambda unit: unit[0].upper(), text)


def in_words(seconds: float, is_dated: bool = True) -> str:
    """Return a length of time in the largest unit that it fills."""
    _, unit, size = next((unit for unit in _UNITS if seconds >= unit[2]), _UNITS[-1])
    unit, size = (unit, size) if is_dated else ("step", DAY)
    count = round(seconds / size, 1)
    return f"{count:,g} {unit}{'s' * (count != 1)}"


def usual_step(timeline: Times) -> str | None:
    """Return the value of `every` that the times follow, but for those that they skip, if any."""
    if len(timeline.labels) < 2 or timeline.period:
        return None
    step = float(pd.Series(np.diff(timeline.seconds)).mode().iloc[0])
    if not timeline.is_dated:
        guesses = [f"{step / DAY:g}"]
    else:
        unit, _, size = next(unit for unit in _UNITS if step % unit[2] == 0)
        guesses = [f"{round(step / _MONTH)}month", f"{step / size:.0f}{unit}"]
    for every in guesses:
        with suppress(InputError):
            if {*regular_times(timeline, every)} >= {*timeline.labels}:
                return every
    return None


def wanted_times(
    timeline: Times, time: WantedTimes | None, every: DurationLike | None
) -> list[str] | None:
    """Return the times that the arguments `time` and `every` ask for, unless neither is given."""
    named = None if time is None else timeline.resolve(time)
    return named if every is None else regular_times(timeline, every, named)


def regular_times(
    timeline: Times, every: DurationLike, span: Sequence[str] | None = None
) -> list[str]:
    """Return regular times over a `span`, or the timeline's. One that means a date is that date."""
    step = Duration.parse("every", every, least_seconds=1)
    if len(timeline.labels) < 2 and not timeline.period:
        raise InputError("every needs data of several times, and these have one. Leave it out.")
    span = span or [timeline.labels[0], (timeline.ends or timeline.labels)[-1]]
    first, last = Times([span[0], span[-1]], timeline.calendar).seconds
    slack = min(SAME_MOMENT_SECONDS, step.on(timeline) / 4) * (not timeline.period)
    if (count := int((last + slack - first) / step.seconds) + 1) > MAX_TIMES:
        raise InputError(
            f"every is {every!r}, which gives {count:,} times, over the limit of {MAX_TIMES:,}. "
            "Give a longer step, or a shorter span with time."
        )
    if step.months and timeline.is_dated:
        return _monthly(timeline, span[0], span[-1], step.months)
    seconds = first + step.seconds * np.arange(count)
    labels = [label_like(span[0], moment, timeline.calendar) for moment in seconds]
    nearest = pd.Index(timeline.seconds).get_indexer(seconds, "nearest", tolerance=slack)
    return [
        timeline.labels[at] if at >= 0 else new for at, new in zip(nearest, labels, strict=True)
    ]


def _monthly(timeline: Times, first: str, last: str, step: int) -> list[str]:
    """Return a time in every few months: that month's only date, or else on the day of `first`."""

    def month_of(time: str) -> int:
        return 12 * int(time[:4]) + int(time[5:7]) - 1

    dates = {month_of(time): time for time in timeline.labels}
    dates = dates if len(dates) == len(timeline.labels) else {}
    months = range(month_of(first), month_of(last) + 1, step)
    starts, ends = (
        to_seconds([f"{k // 12}-{k % 12 + 1}-1" for k in np.add(months, ahead)], timeline.calendar)
        for ahead in (0, 1)
    )
    days, clock = divmod(to_seconds([first], timeline.calendar)[0] - starts[0], DAY)
    seconds = np.minimum(starts + days * DAY, ends - DAY) + clock
    pairs = zip(months, from_seconds(seconds, timeline.calendar), strict=True)
    return [time for month, new in pairs if (time := dates.get(month, new)) <= last]


def epoch_holding(timeline: Times, time: str) -> str:
    """Return the start of the period that holds a time, for tracks, and else the time itself."""
    if not timeline.period:
        return time
    start = Times([time], timeline.calendar).seconds[0] // timeline.period * timeline.period
    return label_like(time, start, timeline.calendar)


def is_within(known: np.ndarray, reach: float, seconds: np.ndarray) -> np.ndarray:
    """Mark the times that are at most `reach` seconds from one of some sorted ones."""
    return seconds_to_nearest(known, seconds) <= reach


def seconds_to_nearest(known: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return how far each time is from the nearest of some sorted ones, or infinity."""
    known = np.r_[-np.inf, known, np.inf]
    after = known.searchsorted(seconds).clip(1, len(known) - 1)
    return np.minimum(known[after] - seconds, seconds - known[after - 1])
