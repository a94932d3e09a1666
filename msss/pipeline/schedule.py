"""Grouping files and time steps into scenes, so that East goes with West and not with tomorrow."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any

from msss.errors import InputError
from msss.io import list_times
from msss.io.field import choose_variable, describe
from msss.io.formats.tables import is_table
from msss.io.goes import satellite_longitude
from msss.io.slices import choose_time
from msss.io.sources import short_name

if TYPE_CHECKING:
    from msss.config import Config
    from msss.runtime.progress import Progress

# Half of the five minutes between one satellite's scans of the contiguous US.
_SAME_MOMENT_SECONDS = 150.0


@dataclass(frozen=True)
class Step:
    """One time of one file."""

    path: str
    time: str
    index: int = 0
    satellite: float | None = None


@dataclass(frozen=True)
class Scene:
    """The steps that are fitted together, earliest first."""

    steps: tuple[Step, ...]

    @property
    def time(self) -> str:
        """The scene's ISO time."""
        return self.steps[0].time

    @property
    def paths(self) -> list[str]:
        """The scene's files."""
        return [step.path for step in self.steps]

    @property
    def choice(self) -> Any:
        """The `time` that picks the scene's step from every one of its files."""
        indexes = {step.index for step in self.steps}
        if len(indexes) == 1:
            return indexes.pop()
        return self.time


def find_scenes(
    config: Config, paths: list[str], progress: Progress
) -> tuple[list[Scene], list[dict]]:
    """Return the scenes in time order, and a failure record for each file that has no place."""
    steps, unplaced = [], []
    for path in paths:
        progress("Listing times", len(paths))
        try:
            steps += _steps_of(path, config)
        except InputError as error:
            unplaced.append({"scene": short_name(path), "error": str(error)})
    return group_steps(steps, config.series.window_minutes), unplaced


def group_steps(steps: list[Step], window_minutes: float | None) -> list[Scene]:
    """Group steps that are simultaneous, or within the window of their scene's first step.

    With no window given, only different satellites join across a short interval.
    """
    groups: list[list[Step]] = []
    for step in sorted(steps, key=lambda step: (len(step.time), step.time)):
        if groups and _joins(groups[-1], step, window_minutes):
            groups[-1].append(step)
        else:
            groups.append([step])
    return [Scene(tuple(group)) for group in groups]


def _joins(group: list[Step], step: Step, window_minutes: float | None) -> bool:
    if any(step.path == other.path for other in group):
        return False
    delay = _seconds(step.time) - _seconds(group[0].time)
    if window_minutes is not None:
        return delay <= 60 * window_minutes
    satellites = {other.satellite for other in group}
    is_another = None not in {step.satellite, *satellites} and step.satellite not in satellites
    return step.time == group[-1].time or (is_another and delay <= _SAME_MOMENT_SECONDS)


def _steps_of(path: str, config: Config) -> list[Step]:
    times = [] if is_table(path) else list_times(path, config.variable, config.group)
    if not times:
        raise InputError(
            f"{short_name(path)} has no time, so it belongs to no scene of the series."
        )
    chosen = list(range(len(times)))
    if config.time is not None:
        chosen = [choose_time(short_name(path), times, config.time)]
    catalog = describe(path)
    satellite = satellite_longitude(
        catalog, choose_variable(catalog, config.variable, config.group)
    )
    return [Step(path, times[index], index, satellite) for index in chosen]


def _seconds(time: str) -> float:
    """Count seconds from the start of the era, allowing a climate model's 30 February."""
    if time.isdigit():  # a step with no date counts as a day
        return float(time) * 86_400
    year, month, day, hour, minute, second = map(int, re.findall(r"\d+", time)[:6])
    days = date(max(year, 1), month, 1).toordinal() + day
    return ((days * 24 + hour) * 60 + minute) * 60.0 + second
