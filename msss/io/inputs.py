"""Opening inputs: every setting is checked and every step is dated and grouped."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from os import PathLike
from typing import Any

import xarray as xr

from msss.data.counts import FilterCounts
from msss.data.observations import SATELLITE
from msss.data.sources import Source
from msss.data.times import Times, label_like
from msss.errors import InputError
from msss.geo import Region, get_region
from msss.geo.projections import NOWHERE
from msss.io.cf.coordinates import NoCoordinatesError
from msss.io.cf.no_data import parse_missing
from msss.io.covariates import FILE_AND_VARIABLE, Covariate, Layer, parse_covariates
from msss.io.dates import Date
from msss.io.dating.names import AmbiguousDateError
from msss.io.formats import Origin
from msss.io.formats.arrays import as_dataset
from msss.io.opening import labelled
from msss.io.opening.opener import OpenedInput, Opener, unit_of
from msss.io.opening.sources import number_sources
from msss.io.opening.steps import (
    choose_steps,
    find_mismatches,
    group_into_dates,
    refuse_restarting_axes,
)
from msss.io.opening.units import Unit
from msss.io.options import ReadOptions
from msss.io.pooling import POOL_ALL_MINUTES, refuse_unless_one_field
from msss.io.quality import files_behind
from msss.io.remote.paths import expand_paths, short_name
from msss.io.remote.recent import in_use
from msss.io.scene import Scene, keep_limits
from msss.io.tables.where import parse_where, where_in_words
from msss.io.timeline import group_by_period, period_for
from msss.io.variables import declared_range
from msss.runtime.cache import MemoryBudget
from msss.runtime.progress import track

#: One input, as a user gives it.
Input = Origin | PathLike | xr.DataArray
Data = Input | Iterable[Input]
#: As a mask: the cells that hold a value on some date.
OBSERVED = "observed"


@dataclass(frozen=True, eq=False)
class Inputs:
    """Opened inputs.

    Attributes
    ----------
    dates : list of Date
        In time order.
    opened : list of OpenedInput
        The inputs that those come from, in the order given.
    failures : dict
        For each input that belongs to no date, its name and the reason.
    description : dict
        The field's names, units and sources.
    layers : dict of Layer
        Each covariate that is read and not worked out, by name.
    mask : Layer, OBSERVED or None
    files, side_files : list of str
        Every file that is read, and those that are not inputs.
    options : ReadOptions
        As they were given.
    """

    dates: list[Date]
    opened: list[OpenedInput]
    failures: dict[str, str]
    description: dict[str, Any]
    region: Region | None
    covariates: list[Covariate]
    layers: dict[str, Layer]
    mask: Layer | str | None
    files: list[str]
    side_files: list[str]
    options: ReadOptions

    @property
    def first(self) -> Scene:
        """The first input, whose grid results take."""
        return self.opened[0].steps[0].scene

    @property
    def timeline(self) -> Times:
        """The dates' times."""
        times = [date.time for date in self.dates]
        ends = [date.until or date.time for date in self.dates]
        bounds = {date.time: date.bounds for date in self.dates if date.bounds}
        return Times(times, self.opened[0].calendar, ends, bounds, self.dates[0].period)

    @property
    def satellites(self) -> list[float]:
        """The longitudes of the satellites, in the order given; none unless every input has one."""
        by_input = [item.satellites for item in self.opened]
        return [*dict.fromkeys(chain(*by_input))] if all(by_input) else []

    @property
    def sources(self) -> Sequence[Source]:
        """What made the observations, in the order given."""
        return next((scene.sources for date in self.dates for scene in date.scenes), ())

    def as_field(self, description: Mapping[str, Any], known: Sequence[Source]) -> "Inputs":
        """Return the inputs under a field's name and units, if theirs are of a `known` source."""
        ours = self.description["variable"], self.description["units"]
        if ours not in {(source.variable.rpartition("/")[2], source.units) for source in known}:
            return self
        names = {key: description[key] for key in ("variable", "long_name", "units")}
        unit = Unit.of(names["units"], f"{names['variable']} {names['long_name']}")
        for date in self.dates:
            date.description = date.description | names
            for number, scene in enumerate(date.scenes):
                if (stored := unit_of(scene.field.variable)).dimension == unit.dimension:
                    date.scenes[number] = replace(scene, conversion=stored.into(unit))
        return replace(self, description=self.description | names)

    @property
    def is_series(self) -> bool:
        """Whether there are several dates, or may have been before some input failed."""
        return len(self.dates) > 1 or bool(self.failures)

    @property
    def undated(self) -> FilterCounts:
        """The rows and pixels of dated inputs whose own time is missing."""
        return FilterCounts(
            removed=+Counter(no_time=sum(item.undated_count for item in self.opened))
        )


def open_inputs(
    data: Data,
    options: ReadOptions,
    *,
    as_one: bool = False,
    anywhere: bool = False,
    versioned: bool = False,
    period: float | None = None,
    other_names: Sequence[str] = (),
) -> Inputs:
    """Open the inputs, and sort their steps into dates.

    Parameters
    ----------
    as_one : bool
        Give one date, in which each observation has its ``time``. Any bad input is then an error.
    anywhere : bool
        Take an array that does not say where it lies as lying in the plane of its last two axes.
    versioned : bool
        Make each date's key depend on its files' sizes and ages.
    period : float, optional
        As in `Times`. By default, the rows' times decide.
    other_names : sequence of str
        What the variable may be called in an input that lacks it.
    """
    if not isinstance(options.variable, str | None):
        raise InputError(f"variable is {options.variable!r}. Read one variable at a time.")
    origins, variables = _origins(data, options.variable)
    error, mask, window_minutes = options.error, options.mask, options.window_minutes
    if (known := labelled.described_by_read(origins[0])) and error is None:
        error = "error" if "error" in origins[0] else None
    known = known if len(origins) == 1 else {key: known[key] for key in known if key != "sources"}
    choices = {"level": options.level, "group": options.group, "crs": options.crs}
    choices["missing"] = parse_missing(options.missing)
    opener = Opener(
        origins,
        choices,
        get_region(options.region),
        keep_limits(options.keep),
        options.quality,
        parse_covariates(options.covariates),
        None if mask is None else Covariate.parse(mask, "mask"),
        None if error is None else Covariate.parse(error, "standard_error"),
        versioned,
        parse_where(options.where),
        options.time_from_name,
        options.source if isinstance(options.source, str) else options.source is not False,
        other_names,
    )
    try:
        opened, failures = _open_each(opener, variables, as_one)
    except NoCoordinatesError:
        arrays = [item for item in origins if isinstance(item, xr.Dataset) and len(item.dims) > 1]
        if not (anywhere and len(arrays) == len(origins) and opener.region is None):
            raise
        given, choices["crs"] = origins[0], NOWHERE
        origins[:] = map(labelled.in_own_plane, arrays, variables)
        opened, failures = _open_each(opener, variables, as_one)
        opened[0] = replace(opened[0], origin=given)
    if len(origins) > 1:  # several arrays give the result that their files would
        opened = [replace(s, origin=None) if labelled.is_labelled(s.origin) else s for s in opened]
    if opener.where:
        known |= {"where": where_in_words(opener.where)}
        if not any(item.is_table for item in opened):
            raise InputError(
                f"where chooses the rows of a table, but {opened[0].label} is a grid. Choose "
                "within it with variable, level or time."
            )

    steps = choose_steps(opened, options.time)
    by_satellite = any(item.name == SATELLITE for item in opener.covariates)
    numbered = number_sources([one.steps[0].scene for one in opened], opener.source or by_satellite)
    mismatches = find_mismatches(opened, numbered.numbers)
    if window_minutes is not None and window_minutes >= POOL_ALL_MINUTES:
        window_minutes = math.inf
    else:
        refuse_restarting_axes(opened, opener.path_dates)
        matching = [step for step in steps if step.input not in mismatches]
        refuse_unless_one_field(matching, opened, numbered)
    groups = group_into_dates(steps, opened, window_minutes, failures, as_one)
    if period is None:
        period = period_for(groups) if window_minutes is None else 0.0
    if period and groups[0] and groups[0][0].time:
        groups = group_by_period([*chain(*groups)], period)
    budget = MemoryBudget(is_limited=len(groups) > 1)
    dates = []
    for members in groups:
        date = Date(members[0].time, members[-1].time, [], {}, "", budget, chunks=options.chunks)
        if period and date.time:
            start = members[0].seconds // period * period
            date.time, date.period = label_like(date.time, start, opened[0].calendar), period
        elif all(step.bounds for step in members):
            ends = [end for step in members for end in step.bounds or ()]
            date.bounds = min(ends), max(ends)
        members = sorted(members, key=lambda step: step.input)
        inputs = [opened[number] for number in dict.fromkeys(step.input for step in members)]
        date.description, date.is_partial = _describe(inputs) | known, len(groups) > 1
        date.key = repr([(opened[step.input].version, step.time) for step in members])
        date.travels = all(item.travels for item in inputs)
        date.files = [item.origin for item in inputs if item.travels] + opener.side_files
        try:
            for reason in filter(None, (mismatches.get(step.input) for step in members)):
                raise InputError(reason)
            date.scenes = opener.scenes(members, numbered, timed=as_one or bool(period))
        except InputError as problem:
            if len(groups) == 1:
                raise
            date.error = str(problem)
        dates.append(date)
    used = {step.input for members in groups for step in members}.difference(mismatches)
    opened = [item for number, item in enumerate(opened) if number in used]
    if not opened:
        raise InputError(dates[0].error)
    paths = {origin for origin in origins if isinstance(origin, str)}
    flag_files = [file for item in opened for file in files_behind(item.steps[0].scene.quality)]
    layers, mask_layer = opener.layers(dates, opened[0].calendar)
    return Inputs(
        dates,
        opened,
        failures,
        _describe(opened) | known,
        opener.region,
        opener.covariates,
        layers,
        OBSERVED if opener.masks_observed else mask_layer,
        opener.files + flag_files,
        [file for file in opener.files if file not in paths],
        options,
    )


def _origins(data: object, variable: str | None) -> tuple[list[Origin], list[str | None]]:
    """Return the inputs one by one, with globs expanded, and the variable to read in each."""
    found: dict[object, tuple[Origin, str | None]] = {}
    items = data if isinstance(data, Iterable) and not isinstance(data, Input | Mapping) else [data]
    for number, item in enumerate(items):
        if isinstance(item, str | PathLike):
            parts = FILE_AND_VARIABLE.fullmatch(item) if isinstance(item, str) else None
            pattern, chosen = parts.groups() if parts and parts[2] else (item, variable)
            found |= {path: (path, chosen) for path in expand_paths(pattern)}
        elif isinstance(item, xr.DataArray):
            dataset = as_dataset(item).copy()
            found[number] = dataset, str(next(iter(dataset.data_vars)))
        elif isinstance(item, xr.Dataset):
            name = (variable or "value") if labelled.described_by_read(item) else variable
            found[number] = item.copy(), name
        elif isinstance(item, Origin):
            found[number] = item, variable
        else:
            raise InputError(
                f"An input is of the type {type(item).__name__}. Give a path, a URL, an xarray "
                "object or a DataFrame, or a list of them."
            )
    if not found:
        raise InputError("No input was given. Name at least one file.")
    return [origin for origin, _ in found.values()], [name for _, name in found.values()]


def _open_each(
    opener: Opener, variables: Sequence[str | None], strict: bool
) -> tuple[list[OpenedInput], dict[str, str]]:
    opened: list[OpenedInput] = []
    failures: dict[str, InputError] = {}
    for number, origin in enumerate(track(opener.origins, "Listing times")):
        is_file = isinstance(origin, str)
        name = f"input {number + 1}" if len(variables) > 1 and not is_file else ""
        try:
            with in_use([origin, *opener.side_files]):
                opened.append(opener.open(origin, len(opened), variables[number], name))
        except InputError as error:
            if strict or len(opener.origins) == 1 or isinstance(error, AmbiguousDateError):
                raise
            name = name or short_name(str(origin))
            while name in failures:
                name += "'"
            failures[name] = error
    if not opened:
        raise next(iter(failures.values()))
    return opened, {name: str(error) for name, error in failures.items()}


def _describe(opened: list[OpenedInput]) -> dict[str, Any]:
    first, scenes = opened[0].variable, [item.steps[0].scene for item in opened]
    rules = (scene.quality.description if scene.quality else "no flag applied" for scene in scenes)
    region = scenes[0].locator.region
    optional = {
        "standard_name": first.text("standard_name"),
        "cell_methods": first.text("cell_methods"),
        "declared_range": declared_range(first),
        "level": scenes[0].field.level,
        "region": region and region.name,
    }
    return {
        "variable": first.base_name,
        "long_name": first.text("long_name") or first.base_name,
        "units": first.text("units"),
        "sources": [item.label for item in opened],
        "quality": "; ".join(dict.fromkeys(rules)),
        "synthetic": int(any(scene.field.catalog.is_synthetic for scene in scenes)),
    } | {key: value for key, value in optional.items() if value}
