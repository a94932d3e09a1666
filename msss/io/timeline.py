"""The times of the inputs' steps and rows, and which steps make one date."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from msss.data.times import SAME_MOMENT_SECONDS, Times, label_like
from msss.errors import InputError
from msss.io.cf.times import calendar_of, clock_texts, sample_clocks
from msss.io.field import Field
from msss.io.tables.catalog import TableCatalog

STEP_NAME = "index of the time step"
# In seconds, from a thousand days down.
_ROUND_PERIODS = 86_400_000, 8_640_000, 864_000, 86_400, 21_600, 3600, 600, 60, 10, 1
_FEWEST_PERIODS, _ROWS_A_PERIOD = 3, 50_000
# Fewer rows than this make no map, and more times than this are no handful of surveys.
_FEWEST_FOR_A_MAP, _MANY_TIMES = 5, 400


def time_of(field: Field) -> str:
    """Return the time of one step of a field."""
    return field.time or (str(field.step) if field.time_dim else "")


def rows_by_time(field: Field) -> tuple[Times, list[np.ndarray]] | None:
    """Return the times of a list of points that each have their own, and the rows of each.

    A table that gives no time of day has bare dates.
    """
    catalog = field.catalog
    if isinstance(catalog, TableCatalog) and (stamps := catalog.dates.values) is not None:
        distinct, rows = _grouped(stamps, ~np.isnat(stamps))
        if not catalog.dates.has_clock and (distinct == distinct.astype("M8[D]")).all():
            distinct = distinct.astype("M8[D]")
        return (Times(distinct.astype(str).tolist()), rows) if rows else None
    numbered = catalog.dates.numbered if isinstance(catalog, TableCatalog) else None
    counters = [
        variable
        for variable in catalog.variables.values()
        if variable.text("long_name") == STEP_NAME or variable.name == numbered
    ]
    clocks = (item for item in sample_clocks(catalog) + counters if item.dims == field.grid.dims)
    if len(field.grid.dims) > 1 or (clock := next(clocks, None)) is None:
        return None
    values = clock.values()
    distinct, rows = _grouped(values, np.isfinite(values))
    if not rows:
        return None
    return Times(clock_texts(clock, distinct, catalog.label), calendar_of(clock)), rows


def rows_by_period(
    times: Times, rows: Sequence[np.ndarray], timeline: Times
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Regroup what `rows_by_time` gave: each period of a timeline, its rows and their seconds."""
    if times.is_dated != timeline.is_dated:
        kinds = ["numbered steps", "dates"]
        raise InputError(
            f"The places' times are {kinds[times.is_dated]}, but the model's are "
            f"{kinds[timeline.is_dated]}."
        )
    seconds = np.full(max(some[-1] for some in rows) + 1, np.nan)
    in_calendar = Times(times.labels, timeline.calendar).seconds
    seconds[np.concatenate(rows)] = in_calendar.repeat([*map(len, rows)])
    starts = seconds // timeline.period * timeline.period
    for start, some in zip(*_grouped(starts, np.isfinite(starts)), strict=True):
        yield label_like(timeline.labels[0], start, timeline.calendar), some, seconds[some]


def _grouped(values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    order = np.flatnonzero(known)[np.argsort(values[known], kind="stable")]
    distinct, starts = np.unique(values[order], return_index=True)
    return distinct, [order[start:end] for start, end in pairwise([*starts.tolist(), len(order)])]


class TimeStep(NamedTuple):
    """One time of one input. `rows` are those of that time, in a list of points."""

    time: str
    seconds: float
    input: int
    satellite: float | None = None
    scene: Any = None  # a Scene, whose module imports this one
    rows: np.ndarray | None = None
    bounds: tuple[str, str] | None = None

    @property
    def size(self) -> int:
        """The number of pixels or rows."""
        return self.scene.size if self.rows is None else len(self.rows)


def group_steps(
    steps: Sequence[TimeStep], window_minutes: float | None = None
) -> list[list[TimeStep]]:
    """Group steps that are simultaneous, or within the window of their group's first step.

    With no window given, only different satellites join across a short interval, so that East
    goes with West and not with its own next scan.
    """
    groups: list[list[TimeStep]] = []
    for step in sorted(steps, key=lambda step: step.seconds):
        if groups and _joins(groups[-1], step, window_minutes):
            groups[-1].append(step)
        else:
            groups.append([step])
    return groups


def period_for(groups: Sequence[Sequence[TimeStep]]) -> float:
    """Return the seconds of the periods to keep rows in if they have times of their own, or 0.

    They have if they were taken one after another, as from a ship, and not as maps.
    """
    steps = [step for group in groups for step in group]
    if len(groups) < 2 or any(len(step.scene.field.grid.dims) > 1 for step in steps):
        return 0.0
    sizes = np.array([sum(step.size for step in group) for group in groups])
    rows = sizes.sum()
    is_thin = 2 * sizes[sizes < _FEWEST_FOR_A_MAP].sum() > rows
    if not is_thin and len(groups) <= _MANY_TIMES:
        return 0.0
    grids = {id(step.scene.field.grid): step.scene.field.grid for step in steps}.values()
    lon, lat = np.hstack([grid.lonlat() for grid in grids])
    places = len(pd.unique(lat + 1j * lon))
    # Stations report together: a row mostly shares its time, and a time has a fair share of them.
    if 2 * sizes[sizes > 1].sum() > rows and 50 * rows > places * len(groups) and rows > 4 * places:
        return 0.0
    seconds = np.array([group[0].seconds for group in groups])
    least = min(max(_FEWEST_PERIODS, rows // _ROWS_A_PERIOD), len(groups))
    return next((float(p) for p in _ROUND_PERIODS if len(np.unique(seconds // p)) >= least), 0.0)


def group_by_period(steps: Sequence[TimeStep], period: float) -> list[list[TimeStep]]:
    """Group steps by the round period that holds them."""
    in_order = sorted(steps, key=lambda step: step.seconds)
    return [[*group] for _, group in groupby(in_order, lambda step: step.seconds // period)]


def _joins(group: list[TimeStep], step: TimeStep, window_minutes: float | None) -> bool:
    delay = step.seconds - group[0].seconds
    if window_minutes is not None:
        return delay <= 60 * window_minutes
    if step.time == group[-1].time:
        return True
    satellites = {other.satellite for other in group}
    is_another = None not in {step.satellite, *satellites} and step.satellite not in satellites
    return is_another and delay <= SAME_MOMENT_SECONDS
