"""Which dates a job reads, which it fits, and at which times it maps."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from msss.data.times import Times
from msss.errors import InputError, listing
from msss.io.inputs import Inputs
from msss.io.options import ReadOptions
from msss.io.pooling import POOL_ALL_MINUTES
from msss.io.tables.files import is_table_output
from msss.mapping.options import Settings
from msss.predict.absent_rows import StationRows
from msss.predict.options import OutputOptions
from msss.predict.target import Target
from msss.predict.times import wanted_times


def borrows(settings: Settings) -> bool:
    """Tell whether the dates of a series will inform each other."""
    return settings.across_time and getattr(settings.model, "unselected", "shrink") == "shrink"


def require_borrowing(holdout: str, settings: Settings) -> None:
    """Refuse to forecast with dates that are each fitted alone."""
    if holdout == "last" and not borrows(settings):
        raise InputError(
            "The hold-out last scores forecasts, which need the default model and across_time."
        )


def to_read(read_options: ReadOptions, settings: Settings) -> ReadOptions:
    """Return what a job reads: every date, unless those that `time` leaves out are of no use."""
    is_pooled = (read_options.window_minutes or 0) >= POOL_ALL_MINUTES
    if np.ndim(np.asarray(read_options.time, object)) or (borrows(settings) and not is_pooled):
        return replace(read_options, time=None)
    return read_options


def times_to_map(
    inputs: Inputs, read_options: ReadOptions, settings: Settings, options: OutputOptions
) -> list[str] | None:
    """Return the times that `time` and `every` ask of what `to_read` gave, or None for all."""
    timeline, is_read = inputs.timeline, to_read(read_options, settings) is read_options
    options.reach_seconds(timeline)  # refuses a number without its unit before the fit
    times = wanted_times(timeline, None if is_read else read_options.time, options.every)
    unknown = sorted({*(times or ())}.difference(timeline.labels))
    if unknown and options.every is None and not (borrows(settings) and inputs.is_series):
        raise InputError(
            f"The data have no time that matches {listing(unknown, 4)}, and no other dates to "
            f"borrow from. Give one of {listing(timeline.labels)}."
        )
    return times


def all_times(timelines: Iterable[Times]) -> list[str] | None:
    """Return the times that any of some bands has, unless all have the same."""
    first, *others = timelines
    if all([*other.labels] == [*first.labels] for other in others):
        return None
    return [*reduce(Times.union, others, first).labels]


def at_times(
    targets: Sequence[Target], inputs: Inputs, times: Sequence[str] | None, options: OutputOptions
) -> tuple[list[Target], list[str]]:
    """Return some targets at the `times` or else their own, and notes on the rows of tables."""
    timeline, is_regular, notes = inputs.timeline, options.every is not None, []
    if targets[0].is_own_rows and (len(timeline.labels) > 1 or timeline.period):
        rows = StationRows(targets, inputs)
        notes = rows.in_words(is_complete=times is not None)
        needs_rows = is_regular or timeline.period or not dates_to_fit(inputs, times)
        if times and targets[0].is_table and (rows.come_back or not needs_rows):
            return rows.at(times, is_regular), notes
        if times and needs_rows:
            if options.out is not None and is_table_output(options.out):
                raise InputError(
                    f"Cannot write {options.out}: the rows are not those of stations, so they have "
                    "no places at other times. End it in .nc for maps, or give places with like."
                )
            targets, notes = [Target.of_points(inputs, None)], []
    targets = [target.at(timeline, inputs, times) for target in targets]
    return [target for target in targets if target.times], notes


def dates_to_fit(inputs: Inputs, times: Sequence[str] | None) -> Sequence[str] | None:
    """Return the only dates that need a fit of their own, unless a time between them needs all."""
    return times if times and {*times} <= {*inputs.timeline.labels} else None
