"""Which time steps of the opened inputs are read, and which of them are fitted together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import mode

import numpy as np

from msss.data.times import TimeLike, Times, as_index, calendar_family
from msss.errors import InputError
from msss.io.dating.files import unit_seconds
from msss.io.dating.names import PathDates
from msss.io.opening.opener import OpenedInput
from msss.io.timeline import TimeStep, group_steps


def refuse_restarting_axes(opened: list[OpenedInput], path_dates: PathDates) -> None:
    """Refuse inputs whose undated steps share a number, but may each count from another start."""
    first_with: dict[str, OpenedInput] = {}
    for item in opened:
        numbers = [step.time for step in item.steps if step.time and "T" not in step.time]
        other = next((first_with[time] for time in numbers if time in first_with), None)
        scene = item.steps[0].scene
        if other and (
            (other.steps[0].scene.locator is scene.locator and unit_seconds(scene.field))
            or path_dates.of(other.path) != path_dates.of(item.path)
        ):
            raise InputError(
                f"{other.label} and {item.label} both have times such as {numbers[0]}, and do "
                "not say since when. Give their time axes units such as 'hours since 2020-01-01'; "
                "or, if plain hours or days count from the date in each name, spell that with "
                "time_from_name (--time-from-name), as in '%Y%m%d'."
            )
        first_with = dict.fromkeys(numbers, item) | first_with


def choose_steps(opened: list[OpenedInput], time: TimeLike | None) -> list[TimeStep]:
    """Keep the steps that `time` picks. East and West of one moment stay together."""
    steps = [step for item in opened for step in item.steps]
    if time is None:
        return steps
    index = as_index(time)
    if index is not None and abs(index) < min(len(item.steps) for item in opened) > 1:
        return [item.steps[index] for item in opened]
    timed = [step for step in steps if step.time]
    moments = group_steps(timed or steps)
    label = opened[0].label if len(opened) == 1 else f"The set of {len(opened):,} inputs"
    if index is not None and -len(moments) <= index < len(moments) and timed:
        chosen = [moments[index]]
    else:
        times = list(dict.fromkeys(step.time for moment in moments for step in moment))
        picked = {times[i] for i in Times(times).choose(time, label)}
        chosen = [moment for moment in moments if any(step.time in picked for step in moment)]
    return [step for moment in chosen for step in moment] + [s for s in steps if not s.time]


def find_mismatches(opened: list[OpenedInput], sources: Sequence[object]) -> dict[int, str]:
    """Return why any input cannot go with the others: its quantity or calendar differs.

    Variables may differ in name only between the inputs' `sources`.
    """
    names = ["" if item.is_table else item.variable.base_name for item in opened]
    units = [item.variable.text("units") for item in opened]
    calendars = [item.steps[0].time and calendar_family(item.calendar) for item in opened]
    everyone = [*range(len(opened))]
    alike: dict[object, list[int]] = defaultdict(list)
    for number, source in enumerate(sources):
        alike[source if isinstance(source, int) else None].append(number)
    mismatches: dict[int, str] = {}
    for verb, values, kinds, members in [
        *(("holds", names, [*map(str.casefold, names)], members) for members in alike.values()),
        ("is in", units, [item.unit.dimension for item in opened], everyone),
        ("has the calendar", calendars, calendars, everyone),
    ]:
        stated = [number for number in members if kinds[number]]
        commonest = mode([kinds[number] for number in stated] or [""])
        for number in stated:
            if kinds[number] != commonest and number not in mismatches:
                usual = next(other for other in stated if kinds[other] == commonest)
                mismatches[number] = (
                    f"{opened[number].label} {verb} {values[number]!r} but {opened[usual].label} "
                    f"{verb} {values[usual]!r}. Merge only inputs of one field in one unit."
                )
    return mismatches


def group_into_dates(
    steps: list[TimeStep],
    opened: list[OpenedInput],
    window_minutes: float | None,
    failures: dict[str, str],
    as_one: bool,
) -> list[list[TimeStep]]:
    """Sort steps into dates. An input without a time joins the only date, or else is a failure."""
    dated = [step for step in steps if "T" in step.time] or [step for step in steps if step.time]
    kind = {"T" in step.time for step in dated}
    others = [step for step in steps if not step.time or ("T" in step.time) not in kind]
    groups = group_steps(dated, window_minutes) or [[]]
    if as_one:
        if window_minutes is not None:
            dated = [
                step._replace(time=group[0].time, seconds=group[0].seconds)
                for group in groups
                for step in group
            ]
        unknown = [step._replace(time="", seconds=np.nan) for step in others]
        return [sorted(dated, key=lambda step: step.seconds) + unknown]
    for number, count in Counter(step.input for step in others).items():
        if len(groups) > 1 or count > 1:
            label = opened[number].label
            failures[label] = f"{label} has no dates, so it belongs to no scene of the series."
        else:
            groups[0] += [step for step in others if step.input == number]
    return groups
