"""Turning each input into scenes, under one set of options."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from msss.data.sources import SOURCE
from msss.data.times import Times
from msss.errors import InputError
from msss.geo import Region
from msss.io.cf.coordinates import NoCoordinatesError
from msss.io.covariates import RESERVED, Covariate, Layer, Sampler
from msss.io.dates import Date
from msss.io.dating.files import dated, path_of, periods, with_date_column
from msss.io.dating.names import PathDates
from msss.io.field import Field, Origin, describe, open_steps
from msss.io.grid import Grid
from msss.io.opening import labelled
from msss.io.opening.sources import Numbered
from msss.io.opening.units import Unit
from msss.io.pixels import Locator, signature
from msss.io.products import satellite_longitude, with_product
from msss.io.quality import files_behind, quality_rule
from msss.io.remote.paths import expand_paths, fingerprint
from msss.io.scene import Scene
from msss.io.tables.catalog import TableCatalog, narrowed
from msss.io.tables.files import is_table
from msss.io.tables.sampling_geometries import with_samples_as_rows
from msss.io.tables.where import Where
from msss.io.timeline import TimeStep, rows_by_time, time_of
from msss.io.variables import Catalog, Variable

# A station's own value and the grid's at its place, in the same unit, differ less in size.
_SAME_UNIT_RATIO = 2.0
_SHARED_GRIDS: ContextVar[dict[tuple, Locator] | None] = ContextVar("shared_grids", default=None)


@dataclass(frozen=True, eq=False)
class OpenedInput:
    """One opened input. Each of its `steps` holds a `Scene` that lacks other files' layers.

    `origin` is what a result takes its form from, and `path` the file behind it, if any.
    """

    origin: Any
    path: str
    label: str
    version: str
    calendar: str
    steps: list[TimeStep]

    @property
    def variable(self) -> Variable:
        """The field that is read."""
        return self.steps[0].scene.field.variable

    @property
    def unit(self) -> Unit:
        """The unit that the field is stored in."""
        return unit_of(self.variable)

    @property
    def travels(self) -> bool:
        """Whether a worker can read a date of it without being sent the whole."""
        return isinstance(self.origin, str) and not self.is_table

    @property
    def satellites(self) -> list[float]:
        """The longitudes of the satellites that saw it."""
        seen_from = self.steps[0].scene.satellite
        if not isinstance(seen_from, Field):
            return [] if seen_from is None else [seen_from]
        return pd.Series(seen_from.values(slice(None))).dropna().unique().tolist()

    @property
    def is_table(self) -> bool:
        """Whether the input is a table."""
        return self.steps[0].scene.field.catalog.is_table

    @property
    def undated_count(self) -> int:
        """How many rows or pixels have no time, where others do."""
        scene = self.steps[0].scene
        step_count = scene.field.variable.sizes.get(scene.field.time_dim or "", 1)
        return step_count * scene.size - sum(step.size for step in self.steps)


@dataclass(eq=False)
class Opener:
    """The options of `msss.read`, and what its inputs share: grids, covariates and a cache."""

    origins: list[Origin]
    choices: dict[str, Any]
    region: Region | None
    keep: tuple[float, float]
    quality: object
    covariates: list[Covariate]
    mask: Covariate | None
    error: Covariate | None
    versioned: bool
    where: Where
    time_from_name: str | None
    source: str | bool
    other_names: Sequence[str]
    masks_observed: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self._locators: dict[str, Locator] = {}
        self._units: dict[str, Unit] = {}  # the first of each dimension
        self._seconds: dict[Field, np.ndarray] = {}
        self.path_dates = PathDates(map(path_of, self.origins), self.time_from_name)
        # The covariates, mask and errors to read. The last two go by names that no covariate has.
        self._ancillaries = {
            name: item
            for name, item in [
                *((item.name, item) for item in self.covariates if not item.is_viewing_geometry),
                ("value", self.mask),
                ("error", self.error),
            ]
            if item
        }
        self._external: dict[str, Layer] = {}  # those that come from other files or arrays
        for name, item in self._ancillaries.items():
            if isinstance(item.array, Layer):
                self._external[name] = item.array
            elif attached := labelled.attach(self.origins, item):
                self._ancillaries[name] = attached
            elif not item.from_inputs:
                self._external[name] = self._open_layer(item, smooth=name not in RESERVED)

    @property
    def files(self) -> list[str]:
        """Every file that is read."""
        files = [*self.origins, *self.side_files, self.region and self.region.file]
        return [file for file in files if isinstance(file, str)]

    @cached_property
    def side_files(self) -> list[str]:
        """The files of covariates, the mask and the errors."""
        names = [item.file for item in self._ancillaries.values() if item.file]
        return expand_paths(names) if names else []

    def open(self, origin: Origin, number: int, variable: str | None, name: str) -> OpenedInput:
        """Open one input, which is the `number`-th. A `name` replaces its label."""
        is_file = isinstance(origin, str)
        version = fingerprint(origin) if is_file and self.versioned else str(number)
        catalog, choices, path = self._describe(origin, name), dict(self.choices), path_of(origin)
        if isinstance(origin, pd.DataFrame) and isinstance(catalog, TableCatalog) and self.where:
            origin = origin.iloc[catalog.table.cells.index - 1]
        if not catalog.is_table and any(map(_is_table, self.origins)):  # the text is for those
            choices["missing"] = [code for code in choices["missing"] if not isinstance(code, str)]
        is_list = catalog.is_table or bool(labelled.described_by_read(origin))
        taken = [
            label
            for name, item in self._ancillaries.items()
            if is_list or name not in self._external
            for label in (str(item.variable), *[item.name] * (item.array is None))
        ]
        if variable and self.other_names:
            variable = next(filter(catalog.find, [variable, *self.other_names]), variable)
        if isinstance(catalog, TableCatalog) and variable and not catalog.find(variable):
            catalog.table.refuse_text(variable)
        helpers = [*taken, *self.where, self.source if isinstance(self.source, str) else SOURCE]
        fields = open_steps(catalog, variable, helpers=helpers, **choices)
        by_row = rows_by_time(fields[0]) if len(fields) == 1 else None
        fields = fields if by_row else dated(fields, path, self.path_dates)
        first = fields[0]
        first.require_quantity()
        rule = quality_rule(fields, self.quality, self.choices["crs"])
        if self.versioned:  # a quality layer may lie in another file
            version += "".join(map(fingerprint, files_behind(rule)))
        satellite, within = self._satellite(first), self._variables_within(first)
        grids = {id(item.grid): item.grid for item in fields}
        locators = {key: self._locator(grid, len(grids) > 1) for key, grid in grids.items()}
        unit = unit_of(first.variable)
        conversion = unit.into(self._units.setdefault(unit.dimension, unit))

        def scene(step: Field) -> Scene:
            locator = locators[id(step.grid)]
            layers = {
                name: [Sampler(step.sibling(within[name]), locator, smooth=name not in RESERVED)]
                for name in within
            }
            bare = Scene(
                step, locator, rule, self.keep, satellite, {}, (), (), conversion=conversion
            )
            return _with_layers(bare, layers)

        timeline = Times([time_of(item) for item in fields], first.calendar)
        parts: list[tuple[Scene, np.ndarray | None]] = [(scene(item), None) for item in fields]
        if by_row:
            timeline, groups = by_row
            parts = [(parts[0][0], rows if len(groups) > 1 else None) for rows in groups]
        lon = satellite if isinstance(satellite, float) else None
        bounds = periods(first)
        steps = [
            TimeStep(time, float(seconds), number, lon, seen, rows, bounds.get(time))
            for time, seconds, (seen, rows) in zip(
                timeline.moments, timeline.seconds, parts, strict=True
            )
        ]
        for name in within.keys() & self._external.keys():
            self._compare_units(name, steps[0])
        label = catalog.label
        return OpenedInput(origin, path, label, f"{label} {version}", timeline.calendar, steps)

    def scenes(self, steps: Sequence[TimeStep], numbered: Numbered, timed: bool) -> list[Scene]:
        """Return the scenes of one date's steps. With `timed`, they give each pixel's time."""
        alike: dict[tuple, tuple[dict, list[TimeStep]]] = {}
        for step in steps:
            key = (step.scene, *(layer.span_of(step.time) for layer in self._external.values()))
            if key not in alike:
                alike[key] = {name: one.at(step.time) for name, one in self._external.items()}, []
            alike[key][1].append(step)
        timed |= any(len({step.seconds for step in some}) > 1 for _, some in alike.values())
        scenes = []
        for (scene, *_), (layers, members) in alike.items():
            rows = None
            seconds: float | Field = members[0].seconds
            if members[0].rows is not None:
                rows = np.sort(np.concatenate([step.rows for step in members]))
                seconds = self._row_seconds(scene.field, members) if timed else seconds
            within = {
                name: [replace(sampler, rows=rows) for sampler in samplers]
                for name, samplers in _layers_of(scene).items()
            }
            layers = {
                name: [*within.get(name, ()), *layers.get(name, ())] for name in self._ancillaries
            }
            scene = replace(_with_layers(scene, layers), rows=rows, sources=numbered.sources)
            scene = replace(scene, source=numbered.numbers[members[0].input])
            row_times = seconds if timed else None
            scenes.append(replace(scene, seconds=members[0].seconds, row_times=row_times))
        return scenes

    def layers(self, dates: list[Date], calendar: str) -> tuple[dict[str, Layer], Layer | None]:
        """Return the covariates and the mask, as they are to be had at new places."""
        dates = [date for date in dates if date.scenes]
        layers = dict(self._external)
        for name in self._ancillaries.keys() - layers.keys() - {"error"} if dates else ():
            steps = [
                [item for scene in date.scenes for item in _layers_of(scene).get(name, ())]
                for date in dates
            ]
            if all(map(_same_values, steps[:-1], steps[1:])):
                steps = steps[:1]
            times = [date.time for date in dates[: len(steps)]]
            layers[name] = Layer(Times(times, calendar), steps)
        layers.pop("error", None)
        return layers, layers.pop("value", None)

    def _row_seconds(self, points: Field, steps: list[TimeStep]) -> Field:
        """Return the times of some steps' rows, in an array that all the list's scenes share."""
        if points not in self._seconds:
            self._seconds[points] = np.full(points.grid.shape, np.nan)
        seconds, sizes = self._seconds[points], {points.grid.dims[0]: points.grid.shape[0]}
        for step in steps:
            seconds[step.rows] = step.seconds
        variable = Variable("time", sizes, seconds.dtype, {}, seconds)
        return replace(points, variable=variable, missing=())

    def _describe(self, origin: Origin, name: str) -> Catalog:
        catalog = describe(origin, self.choices["group"])
        described = catalog = replace(catalog, label=name or catalog.label)
        catalog = with_samples_as_rows(catalog, always=bool(self.where))
        if not isinstance(catalog, TableCatalog):
            return catalog
        texts = tuple(code for code in self.choices["missing"] if isinstance(code, str))
        if self.where or texts:
            catalog = narrowed(catalog, self.where, texts)
        if len(self.origins) > 1 and isinstance(origin, str):
            catalog = with_date_column(catalog, path_of(origin), self.path_dates)
        # A table's columns were listed anew, without what is known of their product.
        return catalog if catalog is described or catalog.table.stored else with_product(catalog)

    def _open_layer(self, item: Covariate, smooth: bool) -> Layer:
        try:
            steps = item.open_steps()
        except NoCoordinatesError:
            if item.file:
                raise
            raise InputError(
                f"The array {item.name!r} is not on the field's grid, and does not say where it "
                "lies. Put it on that grid first, as with its interp_like method."
            ) from None
        return Layer.of(steps, smooth=smooth)

    def _variables_within(self, first: Field) -> dict[str, Variable]:
        """Find the ancillaries among an input's variables. A station's value beats a grid's."""
        within, catalog = {}, first.catalog
        for name, item in self._ancillaries.items():
            if name in self._external:
                found = catalog.find(item.name) or catalog.find(str(item.variable))
                is_at_points = len(first.grid.dims) == 1 and item in self.covariates
                if is_at_points and found and found is not first.variable and found.dims:
                    within[name] = found
            elif name == "value" and item.variable == "observed" and not catalog.find("observed"):
                self.masks_observed = True
            else:
                within[name] = first.sibling(str(item.variable)).variable
        return within

    def _compare_units(self, name: str, step: TimeStep) -> None:
        column = step.scene.covariates[name][0].field
        (lon, lat), values = column.grid.lonlat(), column.values(slice(None))
        some = slice(None, None, len(values) // 1000 + 1)
        grid = self._external[name].samplers[0][0]
        pairs = np.abs([values[some], grid.lookup(lon[some], lat[some])[0]])
        sizes = pairs[:, np.isfinite(pairs).all(axis=0)].sum(axis=1)
        if len(self._external[name].samplers) == 1 and max(sizes) > _SAME_UNIT_RATIO * min(sizes):
            raise InputError(
                f"{column.catalog.label} and {grid.field.catalog.label} disagree on {name!r}: the "
                f"values of one are {max(sizes) / max(min(sizes), 1e-300):.2g} times the other's. "
                "Put them in one unit, or rename the column so that the grid alone is used."
            )

    def _satellite(self, first: Field) -> float | Field | None:
        catalog = first.catalog
        column = catalog.find("satellite_lon") if len(first.grid.dims) == 1 else None
        found = first.sibling(column) if column else satellite_longitude(catalog, first.variable)
        for item in self.covariates:
            if item.is_viewing_geometry and found is None:
                raise InputError(
                    f"{catalog.label} does not say where its satellite was, which the covariate "
                    f"{item.name!r} needs. Remove it, or give a table the column satellite_lon."
                )
        return found

    def _locator(self, grid: Grid, moves: bool) -> Locator:
        if (shared := _SHARED_GRIDS.get()) is not None:
            return shared.setdefault((signature(grid), grid.dims), Locator(grid, self.region))
        if len(self.origins) == 1 and not moves:
            return Locator(grid, self.region)
        return self._locators.setdefault(signature(grid), Locator(grid, self.region))


@contextmanager
def sharing_grids() -> Iterator[None]:
    """Locate each grid once for all that is opened within the block, which has one region."""
    token = _SHARED_GRIDS.set({})
    try:
        yield
    finally:
        _SHARED_GRIDS.reset(token)


def unit_of(variable: Variable) -> Unit:
    """Return the unit that a variable is stored in."""
    names = variable.base_name, variable.text("standard_name"), variable.text("long_name")
    return Unit.of(variable.text("units"), " ".join(names))


def _is_table(origin: object) -> bool:
    return isinstance(origin, pd.DataFrame) or (isinstance(origin, str) and is_table(origin))


def _layers_of(scene: Scene) -> dict[str, Sequence[Sampler]]:
    return {**scene.covariates, "value": scene.mask, "error": scene.error}


def _with_layers(scene: Scene, layers: Mapping[str, Sequence[Sampler]]) -> Scene:
    covariates = dict(layers)
    mask, error = covariates.pop("value", ()), covariates.pop("error", ())
    return replace(scene, covariates=covariates, mask=mask, error=error)


def _same_values(first: list[Sampler], second: list[Sampler]) -> bool:
    """Tell whether two dates' samplers read the same variables, which have no time."""
    return len(first) == len(second) and all(
        a.field.variable is b.field.variable
        and a.field.time_dim not in a.field.variable.dims
        and a.rows is b.rows
        for a, b in zip(first, second, strict=True)
    )
