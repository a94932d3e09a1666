"""Covariates and masks: how users name them, and their values at any place and time."""

import os
import re
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from msss.data.observations import BROAD, SATELLITE, VIEW_ZENITH
from msss.data.times import Times, from_seconds, time_order, to_seconds
from msss.errors import InputError, listing, unknown_name
from msss.io.dating.files import dated, path_of, periods
from msss.io.dating.names import PathDates
from msss.io.field import Field, describe, open_steps
from msss.io.formats import ENDINGS
from msss.io.pixels import Locator, signature
from msss.io.remote.paths import expand_paths, is_url, short_name
from msss.io.sampling import BetweenSteps, Pixels
from msss.io.sampling import Sampler as Sampler
from msss.io.sampling import sample as sample
from msss.io.timeline import time_of

FILE_AND_VARIABLE = re.compile(rf"(.+\.(?:{ENDINGS})(?:\?[^:]*)?)(?::(.+))?", re.IGNORECASE)
RESERVED = (
    "lon",
    "lat",
    "time",
    "value",
    "error",
    "satellite_lon",
    "obs",
    VIEW_ZENITH,
    SATELLITE,
    BROAD,
)
_KEYS = ("file", "variable", "name")


@dataclass(frozen=True)
class Covariate:
    """A variable of each input, of another `file` or an `array`, that goes by `name` in results.

    The file may be a glob, whose files are matched by time.
    """

    name: str
    variable: str | None = None
    file: str | None = None
    array: Any = field(default=None, compare=False, repr=False)  # a DataArray, or a saved Layer

    @classmethod
    def parse(cls, spec: object, role: str = "covariate") -> "Covariate":
        """Read "VARIABLE", "FILE", "FILE:VARIABLE", a mapping of those and a name, or an array."""
        if isinstance(spec, cls):
            return spec
        if isinstance(spec, xr.DataArray):
            label = role if spec.name in (None, *spec.coords, *RESERVED) else str(spec.name)
            return cls(label, label, array=spec)
        if not isinstance(spec, str | int | os.PathLike | Mapping) or isinstance(spec, xr.Dataset):
            kind = "bare array" if isinstance(spec, np.ndarray) else type(spec).__name__
            raise InputError(
                f"The {role} is a {kind}. Give a variable's name, FILE:VARIABLE or a DataArray."
            )
        if not isinstance(spec, Mapping):
            text = os.fspath(spec) if isinstance(spec, os.PathLike) else str(spec)
            parts = FILE_AND_VARIABLE.fullmatch(text)
            spec = {"file": parts[1], "variable": parts[2]} if parts else {"variable": text}
        for key in set(spec).difference(_KEYS):
            raise unknown_name("covariate key", key, _KEYS)
        file, variable, name = map(spec.get, _KEYS)
        if file is not None:
            first, *others = expand_paths(file)
            pattern = file if is_url(str(file)) else os.path.abspath(os.path.expanduser(file))
            file = pattern if others else first
            variable = variable or open_steps(describe(first))[0].variable.name
        if not (variable or name):
            raise InputError(
                f"The covariate {dict(spec)} names nothing. Give a variable or a file."
            )
        variable = str(variable or name)
        if file and not name and re.fullmatch(r"band_?1|band_data", variable, re.IGNORECASE):
            name = re.split(r"[-_]*[.*?[]", short_name(file))[0]  # the band of dem.tif is dem
        return cls(name or variable.rpartition("/")[2], variable, file)

    @property
    def from_inputs(self) -> bool:
        """Whether it comes from the inputs themselves."""
        return self.file is None and self.array is None

    @property
    def is_viewing_geometry(self) -> bool:
        """Whether it is worked out from the satellite's place and not read."""
        return (
            self.name in (VIEW_ZENITH, SATELLITE)
            and self.variable == self.name
            and self.from_inputs
        )

    def open_steps(self) -> list[Field]:
        """Open the covariate's own files or array."""
        origins = expand_paths(self.file) if self.file else [self.array.to_dataset(name=self.name)]
        path_dates = PathDates(map(path_of, origins))
        opened = (open_steps(describe(origin), self.variable) for origin in origins)
        pairs = zip(opened, map(path_of, origins), strict=True)
        return [step for steps, path in pairs for step in dated(steps, path, path_dates)]


def parse_covariates(specs: object) -> list[Covariate]:
    """Return the covariates that a user gave. A column and a grid of one name are one covariate."""
    listed = specs if isinstance(specs, list | tuple | Iterator | Set) else [specs]
    found: dict[str, Covariate] = {}
    for number, spec in enumerate(() if specs is None else listed, start=1):
        item = Covariate.parse(spec, f"covariate_{number}")
        if item.name in found and item.from_inputs == found[item.name].from_inputs:
            raise InputError(f"The covariate {item.name!r} is repeated. Give it once.")
        if item.name in RESERVED and not item.is_viewing_geometry:
            raise InputError(
                f"A covariate cannot be called {item.name!r}. Rename it, as in "
                f"{{variable: {item.variable}, name: my_{item.name}}}."
            )
        if item.name not in found or not item.from_inputs:
            found[item.name] = item
    return list(found.values())


@dataclass(frozen=True, eq=False)
class Layer:
    """A covariate, mask or error through time: for each step, the fields that supply it."""

    timeline: Times
    samplers: Sequence[Sequence[Sampler]]

    @classmethod
    def of(
        cls, steps: Sequence[Field], locator: Locator | None = None, smooth: bool = False
    ) -> "Layer":
        """Return the layer of one variable's steps. `locator` is that of their grid, if known.

        A covariate is to be `smooth`, and a mask or an error is not.
        """
        grids = {id(step.grid): step.grid for step in steps}
        keys = {key: signature(grid) if len(grids) > 1 else "" for key, grid in grids.items()}
        locators = {keys[key]: locator or Locator(grid) for key, grid in grids.items()}
        by_time: dict[str, dict[str, Sampler]] = {}
        for step in steps:
            key, tiles = keys[id(step.grid)], by_time.setdefault(time_of(step), {})
            if key in tiles or ("T" in time_of(step)) != ("T" in time_of(steps[0])):
                raise InputError(
                    f"{step.catalog.label}: a step of {step.variable.base_name!r} has no date of "
                    "its own, by which to match it. Date every step or file, or name just one."
                )
            tiles[key] = Sampler(step, locators[key], smooth=smooth)
        times, bounds = sorted(by_time, key=time_order), dict[str, tuple[str, str]]()
        for step in {step.catalog: step for step in steps}.values():
            bounds |= periods(step)
        timeline = Times(times, steps[0].calendar, bounds=bounds)
        return cls(timeline, [[*by_time[time].values()] for time in times])

    def at(self, time: str) -> Sequence[Sampler]:
        """Return the fields that stand for a time."""
        if (step := self.timeline.covering(time)) is None:
            field = self.samplers[0][0].field
            raise InputError(
                f"{field.catalog.label}: {field.variable.base_name!r} varies in time, and has no "
                f"step for {time or 'data without a time'}. It has {listing(self.timeline.labels)}."
            )
        nearest = self.samplers[step]
        if not nearest or (first := self._step_before(time)) is None or not nearest[0].interpolates:
            return nearest
        seconds = self.timeline.seconds
        start, end = seconds[first : first + 2]
        # A cubic takes an outer step only if that is as far on as the middle two are apart.
        steps = [
            self.samplers[number]
            if 0 <= number < len(seconds)
            and abs((seconds[number] - start) / (end - start) - (number - first)) < 0.1
            else ()
            for number in range(first - 1, first + 3)
        ]
        times = start, to_seconds([time], self.timeline.calendar)[0], end
        return [BetweenSteps(nearest[0].field, nearest[0].locator, None, True, steps, times)]

    def by_row(self) -> Sequence[Sampler]:
        """Return the fields for places that each have their own time."""
        first = self.samplers[0]
        if len(self.samplers) == 1 or not self.timeline.is_dated:
            return first
        return [_ByRow(first[0].field, first[0].locator, layer=self)]

    def span_of(self, time: str) -> tuple[int | None, int | None]:
        """Return what two times share if the fields `at` one serve rows of the other too."""
        return self.timeline.covering(time), self._step_before(time)

    def _step_before(self, time: str) -> int | None:
        """Return the first of two steps that a time lies between, if they stand for moments."""
        timeline = self.timeline
        if "T" not in time or not timeline.is_dated or len(timeline.labels) < 2:
            return None
        first = bisect(timeline.labels, time) - 1
        if not 0 <= first < len(timeline.labels) - 1 or timeline.labels[first] == time:
            return None
        return None if timeline.stands_for_periods else first


@dataclass(frozen=True, eq=False)
class _ByRow(Sampler):
    """Looks each place up at its own time, and gives NaN if the `layer` has no step for that."""

    layer: Layer | None = None

    def lookup(
        self,
        lon: np.ndarray,
        lat: np.ndarray,
        pixels: Pixels | None = None,
        seconds: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        assert self.layer is not None and seconds is not None
        distinct, which = np.unique(seconds, return_inverse=True)
        times, spans = from_seconds(distinct, self.layer.timeline.calendar), dict[tuple, int]()
        firsts = [spans.setdefault(self.layer.span_of(time), i) for i, time in enumerate(times)]
        values, groups = np.full(len(lon), np.nan), np.array(firsts, int)[which]
        for (step, _), first in spans.items():
            if step is not None:
                rows, samplers = groups == first, self.layer.at(times[first])
                values[rows] = sample(samplers, lon[rows], lat[rows], None, seconds[rows])
        return values, np.zeros(len(lon))
