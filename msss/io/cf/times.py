"""Times in any calendar: finding a variable's, and turning them into text and back."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any

import cftime
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from msss.errors import InputError
from msss.io.variables import Catalog, Index, Variable

TIME_UNITS = "seconds since 1970-01-01 00:00:00"
_CALENDARS = {
    **dict.fromkeys(("", "gregorian"), "standard"),
    **dict.fromkeys(("360", "360day", "360_days"), "360_day"),
    **dict.fromkeys(("365", "365_day", "365_days", "no_leap"), "noleap"),
    **dict.fromkeys(("366", "366_day", "366_days"), "all_leap"),
}
_ISO = re.compile(r"(-?\d{1,4})-(\d\d?)-(\d\d?)(?:[T _](\d\d?)(?::(\d\d?)(?::(\d\d?))?)?)?")
_YEAR, _MONTH, _DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<month>[01]\d)", r"(?P<day>[0-3]\d)"
_CLOCK = r"(?P<hour>[0-2]\d)[-:]?(?:(?P<minute>[0-5]\d)[-:]?(?P<second>[0-5]\d)?)?"
_DATES_IN_NAMES = [
    re.compile(rf"(?<!\d){pattern}(?!\d)")
    for pattern in (
        rf"{_YEAR}(?P<mark>[-_./:]?){_MONTH}(?P=mark){_DAY}(?:(?:[T ]|[-_]?(?=\d{{4}})){_CLOCK})?",
        rf"{_YEAR}(?P<doy>[0-3]\d\d)(?:[T.]?(?=\d{{4}}){_CLOCK}\d?)?",
        rf"{_YEAR}[-_.](?P<doy>[0-3]\d\d)",
        rf"{_YEAR}[-_.]?{_MONTH}",
        rf"(?<![^_. X-])(?<!\d[-_]){_YEAR}(?![^_. -]|[-_]\d)",
    )
]
_make_date: Any = cftime.datetime


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """The dimension along which a variable's time runs, if any, and what tells the time."""

    dim: str | None
    size: int
    clock: Variable | None

    @property
    def calendar(self) -> str:
        """The CF name of the calendar."""
        return _calendar(self.clock) if self.clock else "standard"

    def texts(self, levels: Index | None = None) -> list[str]:
        """Return the times as ISO text. Steps that cannot be dated are named by their index."""
        dates = []
        if self.clock:
            # A forecast's valid time varies with its lead as well as its start.
            index = {dim: (levels or {}).get(dim, 0) for dim in self.clock.dims if dim != self.dim}
            dates = _dates(self.clock, self.clock.values(index, [self.dim] if self.dim else []))
        return dates or [str(step) for step in range(self.size if self.dim else 0)]


def time_axis(catalog: Catalog, variable: Variable, spatial: Sequence[str]) -> TimeAxis:
    """Find the times of a variable whose places lie along the dimensions `spatial`."""
    listed = variable.text("coordinates").split()
    clocks = [
        other
        for other in catalog.variables.values()
        if is_clock(other) and other.lies_on(variable) and not set(other.dims) & set(spatial)
        if len(other.dims) == 1 or _is_valid_time(other, listed)
    ]
    clocks.sort(
        key=lambda clock: (
            not _is_valid_time(clock, listed),
            clock.group != variable.group,
            clock.dims != (clock.base_name,),
        )
    )
    for dim in variable.dims:
        clock = next((clock for clock in clocks if dim in clock.dims), None)
        if clock or (dim.casefold() == "time" and dim not in spatial):
            return TimeAxis(dim, variable.sizes[dim], clock)
    for clock in clocks:
        if _is_valid_time(clock, listed) and (axis := TimeAxis(None, 1, clock)).texts():
            return axis
    stated = (catalog.attrs | variable.attrs).get("time_coverage_start")
    start = pd.to_datetime(str(stated), errors="coerce", utc=True)
    return TimeAxis(None, 1, None if pd.isna(start) else clock_of([start.isoformat()]))


def is_clock(variable: Variable) -> bool:
    """Tell whether a variable holds times."""
    return re.search(r"\ssince\s|^day as %y%m%d", variable.text("units").casefold()) is not None


def clock_of(
    texts: Sequence[str], dim: str | None = None, name: str = "time", calendar: str = "standard"
) -> Variable:
    """Return a time variable for ISO times along `dim`, or for one time without it."""
    seconds = to_seconds(texts, calendar).reshape([len(texts)] if dim else [])
    attrs = {"standard_name": "time", "units": TIME_UNITS, "calendar": calendar}
    return Variable(name, {dim: len(texts)} if dim else {}, seconds.dtype, attrs, seconds)


def written_clock(name: str, dim: str, read: Callable[[], np.ndarray]) -> Variable | None:
    """Return a time variable for a variable of text that spells times out, as WRF's does."""
    if not re.fullmatch(r"(?i)(.*/)?(times?|dates?|datetime)", name):
        return None
    texts = read().astype(str)
    try:
        return clock_of(texts.tolist(), dim, name) if texts.ndim == 1 else None
    except InputError:
        return None


def split_date(text: str) -> tuple[str | None, str]:
    """Return as ISO text the first date in a name or a tag, and the words around it.

    The year comes first: 2020-07-15, 20200715T1830, A2020197 (day of the year), 2020_07 or 2020.
    """
    for pattern in _DATES_IN_NAMES:
        for match in pattern.finditer(text):
            parts = {key: int(part) for key, part in match.groupdict("").items() if part.isdigit()}
            year, days = parts["year"], parts.get("doy", 1) - 1
            try:
                day = date(year, parts.get("month", 1), parts.get("day", 1)) + timedelta(days)
            except ValueError:
                continue
            clock = [parts.get(key, 0) for key in ("hour", "minute", "second")]
            if day.year == year:
                before = re.sub(r"(?<![A-Za-z])([AX]|doy)$", "", text[: match.start()])
                words = (part.strip(" _-.:") for part in (before, text[match.end() :]))
                moment = datetime.combine(day, time(*clock if clock[0] < 24 else ()))
                return moment.isoformat(), "_".join(filter(None, words))
    return None, text


def date_in_text(text: str) -> str | None:
    """Return as ISO text the first date in a name or a tag."""
    return split_date(text)[0]


def to_seconds(texts: Sequence[str], calendar: str = "standard") -> np.ndarray:
    """Return ISO times as seconds since 1970, counted in `calendar`."""
    dates = []
    for text in texts:
        match = _ISO.match(str(text))
        try:
            dates.append(
                _make_date(*map(int, match.groups("0") if match else "?"), calendar=calendar)
            )
        except ValueError:
            raise InputError(
                f"{text!r} is not a time of the {calendar} calendar. Give one such as 2020-07-15."
            ) from None
    return np.asarray(cftime.date2num(dates, TIME_UNITS, calendar) if dates else [], np.float64)


def from_seconds(seconds: ArrayLike, calendar: str = "standard") -> list[str]:
    """Return seconds since 1970, counted in `calendar`, as ISO times."""
    return _as_text(cftime.num2date(np.ravel(seconds), TIME_UNITS, calendar))


def _calendar(clock: Variable) -> str:
    name = (clock.text("calendar") or clock.text("calendar_type")).casefold()
    return _CALENDARS.get(name, name)


def _is_valid_time(clock: Variable, listed: Sequence[str]) -> bool:
    """Tell the time of the data from others, such as that of a forecast's start."""
    if standard_name := clock.text("standard_name"):
        return standard_name == "time"
    return clock.base_name.casefold() in ("time", "valid_time") or clock.base_name in listed


def _dates(clock: Variable, values: np.ndarray) -> list[str]:
    values, calendar = values.ravel(), _calendar(clock)
    if not np.isfinite(values).all():
        return []
    unit, _, origin = re.sub(r"(?i)\s+since\s+", "|", clock.text("units")).partition("|")
    months = {"month": 1, "year": 12}.get(unit.casefold().removesuffix("s").split("_")[-1])
    origin = re.sub(r"^(\d{4}-\d\d?)$", r"\1-01", re.sub(r"^(\d{4})$", r"\1-01", origin))
    try:
        if not origin:  # CDO's absolute time, as in 20200715.5
            days = [(int(day) // 10000, int(day) // 100 % 100, int(day) % 100) for day in values]
            starts = [_make_date(*day, calendar=calendar) for day in days]
            return _as_text(
                day + timedelta(part) for day, part in zip(starts, values % 1, strict=True)
            )
        if months:
            start = cftime.num2date(0, f"days since {origin}", calendar)
            return _as_text(_add_months(start, value * months) for value in values)
        return _as_text(cftime.num2date(values, f"{unit} since {origin}", calendar))
    except (ValueError, OverflowError):
        return []


def _add_months(start: Any, months: float) -> Any:
    """Count months of the calendar, as the authors of such files do, and not of equal length."""
    whole = math.floor(months + 1e-4)

    def after(count: int) -> Any:
        years, month = divmod(start.month - 1 + count, 12)
        first = start.replace(year=start.year + years, month=month + 1, day=1)
        return first.replace(day=min(start.day, first.daysinmonth))

    return after(whole) + (after(whole + 1) - after(whole)) * max(months - whole, 0)


def _as_text(dates: Iterable[Any]) -> list[str]:
    return [(moment + timedelta(seconds=0.5)).isoformat(timespec="seconds") for moment in dates]
