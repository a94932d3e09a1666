"""The one way from a fit to a result: each block of a target is predicted and handed to sinks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from msss.errors import InputError
from msss.io.by_date import WORTH_KEEPING, DateWork
from msss.io.inputs import Inputs
from msss.io.pixels import signature, tile_size
from msss.io.remote.recent import in_use
from msss.io.tables.files import is_table_output
from msss.predict import metadata
from msss.predict.domain import NOWHERE, Cells
from msss.predict.draws import Draws
from msss.predict.field import FittedField
from msss.predict.history import History
from msss.predict.layers import LayerMaker, Layers
from msss.predict.options import OutputOptions
from msss.predict.outputs import Output, joined_frames, open_output, write_tables
from msss.predict.target import Block, OutputTime, Target
from msss.predict.times import is_within, seconds_to_nearest
from msss.runtime.cache import Cache, digest
from msss.runtime.parallel import reason
from msss.runtime.progress import shown


class Sink(Protocol):
    """Takes what is predicted, a block at a time: an output, its draws or its pictures."""

    def add(self, block: Block, layers: Layers) -> None:
        """Take a block's layers."""


@dataclass(frozen=True)
class Outcome:
    """What a job gave, unless it went to a file; a summary in words; and what failed, and why."""

    result: Any
    text: str
    failures: Mapping[str, str] = field(default_factory=dict)
    inputs: Inputs | None = None


@dataclass(eq=False)
class OpenResult:
    """The `outputs` of a job, which get the layers `names`, and what has been written to them.

    Attributes
    ----------
    counts : Counter
        Of the places: ``predicted``, ``observed``, ``filled``, ``wild`` (well outside the observed
        range), and left empty as too ``far``, too ``late`` or for an ``unknown`` covariate.
    farthest_km : float
        From data, of any place that was filled.
    gaps : dict
        For each time, the seconds to the nearest time with data.
    failures : dict
        Why some times of a series could not be mapped.
    """

    outputs: Sequence[Output]
    names: Sequence[str]
    options: OutputOptions
    counts: Counter[str] = field(default_factory=Counter)
    farthest_km: float = 0.0
    gaps: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def write(
        self, fitted: FittedField, sinks: Sequence[Sink] = (), cache: Cache | None = None
    ) -> None:
        """Predict every block into the outputs and any other `sinks`, and then add the draws."""
        draws = Draws(fitted, self.outputs, self.options)
        cache, history = cache or Cache(), None
        if "time_to_data" in self.names and fitted.inputs:
            history = History(DateWork(fitted.inputs, cache), self.outputs[0].target.locator)
        known = history.seconds if history else fitted.seconds_with_data
        for output in self.outputs:
            target, every_sink = output.target, list[Sink]([output, draws, *sinks])
            times = target.timeline.labels
            self.gaps |= dict.fromkeys(times, 0.0)
            if target.times[0].seconds is None:
                gaps = seconds_to_nearest(known, target.timeline.seconds)
                self.gaps.update(zip(times, gaps.tolist(), strict=True))
            for block, layers in self._predicted(fitted, target, cache, known):
                if history:
                    days = history.days_to_data(target.locator, block.tile, block.seconds)
                    layers = layers | {"time_to_data": days}
                for sink in every_sink:
                    sink.add(block, layers)
        draws.write()

    def describe(self, attrs: Mapping[str, Any]) -> None:
        """Add global attributes."""
        for output in self.outputs:
            output.writer.describe(attrs)

    def in_memory(self, steps: Mapping[str, int] | None = None) -> xr.Dataset | pd.DataFrame | None:
        """Return the result, unless it went to a file. `steps` are as in `Output.in_memory`."""
        if self.options.out is not None:
            return None
        first, *others = (output.in_memory(steps or {}) for output in self.outputs)
        is_table = isinstance(first, pd.DataFrame)
        return joined_frames([first, *others], self.outputs) if is_table else first

    def _predicted(
        self, fitted: FittedField, target: Target, cache: Cache, known: np.ndarray
    ) -> Iterator[tuple[Block, Layers]]:
        """Yield each block with its layers, which tasks work out unless they are in the cache.

        `known` are the times with data.
        """
        by_time = target.blocks(fitted.domain)
        grid = signature(target.locator.grid) if cache.is_persistent else ""
        reach = self.options.reach_seconds(fitted.fit.times)
        near = [time for time in target.timeline.labels if self.gaps[time] <= reach]
        fitted.fit.expect(near)
        keys = {
            block: self._cache_key(fitted, block, grid, cache)
            if cache.is_persistent and self.gaps[block.time.time] <= reach
            else None
            for blocks in by_time.values()
            for block in blocks
        }

        @lru_cache(1)
        def maker(time: OutputTime) -> LayerMaker:
            fit = fitted.fit.at(time.time) if self.gaps[time.time] <= reach else None
            first, *others = by_time[time]
            cells = first.cells if fit else Cells(target.locator)
            replaces_outliers = fitted.fit.settings.model.outliers == "replace"
            made = LayerMaker.of(fit, cells, time, self.names, self.options, replaces_outliers)
            if time.seconds is not None and reach < np.inf:
                made = replace(made, in_reach=partial(is_within, known, reach))
            if others:
                made.prepare()
            return made

        dates = [time.date for time in by_time if time.date]
        # The tiles of one date share its observations, and so stay in this process.
        is_tiled = len(keys) > len(by_time)
        read = 0 if is_tiled else max([date.size for date in dates], default=0)
        work = cache.each(
            keys,
            lambda block: partial(maker(block.time).record, block.tile),
            "Mapping",
            read + tile_size(next(iter(keys)).tile) / 10,
            is_tiled or not all(date.travels for date in dates),
        )
        for block, record, _ in work:
            if not isinstance(record, Exception):
                self.counts.update(record["counts"])
                self.farthest_km = max(self.farthest_km, record["farthest_km"])
                yield block, record["layers"]
            elif len(by_time) > 1 and dates:
                self.failures.setdefault(block.time.time, reason(record))
            else:
                raise record

    def _cache_key(self, fitted: FittedField, block: Block, grid: str, cache: Cache) -> str | None:
        """Return the key under which a block is kept for a later run, if it is worth keeping."""
        summary, domain = fitted.fit.summaries.get(block.time.time), fitted.domain
        if not summary or summary["tally"]["count"] < WORTH_KEEPING:
            return None
        area = block.target.area_at(block.time.time)
        places = [grid, repr(block.tile), area and area.wkb_hex, self.options.reach_km]
        surface = domain.surface
        limits = [
            [*domain.satellites],
            domain.mask_key,
            self.options.interval,
            surface and digest(surface.strays.tolist()),
        ]
        return cache.name("layers", summary["key"], [*self.names], places, limits)


@contextmanager
def open_result(
    targets: Sequence[Target],
    description: Mapping[str, Any],
    names: Sequence[str],
    options: OutputOptions,
    exact: Sequence[str] = (),
    title: str | None = None,
) -> Iterator[OpenResult]:
    """Open a result, which needs no fit yet. Its file appears only if the block succeeds.

    It has the layers `names` and those that the options add. A file keeps the `exact` in float64.
    Only tables can have several `targets`.
    """
    Draws.refuse_too_many(options.draws or 0, sum(target.size for target in targets))
    names = [*names, *options.thresholds]
    with ExitStack() as stack:
        outputs = [
            stack.enter_context(open_output(target, description, names, options, exact, title))
            for target in targets
        ]
        yield OpenResult(outputs, names, options)
    if options.out is not None and is_table_output(options.out):
        write_tables(options.out, outputs, description.get("synthetic"), options.interval)


@shown()
def predict(fitted: FittedField, target: Target, options: OutputOptions) -> Outcome:
    """Predict a target, as `Mapper.predict` and `msss predict` do."""
    if options.out is not None:
        region = target.locator.region
        fitted.refuse_overwrite(options.out, target.origin, region and region.file)
    too_late = ", farther than max_gap from a time with data" * (options.max_gap is not None)
    with (
        in_use([target.origin]),
        open_result([target], fitted.description, [*metadata.MEANINGS], options) as result,
    ):
        result.write(fitted)
        if not (predicted := result.counts["predicted"]):
            raise InputError(
                f"No place in {target.label or 'the grid'} can be predicted: each is {NOWHERE}"
                f"{too_late} or short of a covariate. Check the region and the columns."
            )
    times = target.timeline.labels
    title = metadata.heading(metadata.at_times(fitted.description, times))
    places = f"places and times ({len(times):,} times)" if len(times) > 1 else "places"
    level = metadata.level_in_words(options.interval)
    lines = [f"Predicted {title} at {predicted:,} of {target.size:,} {places}{level}."]
    if predicted < target.size:
        undated = ", at a time without a fit" * (len(fitted.fit.times.labels) > 1)
        lines.append(f"The others are {NOWHERE}{undated}{too_late} or short of a covariate.")
    lines += [note for note in fitted.fit.settings.design.notes if note.startswith("Maps show")]
    return Outcome(result.in_memory(), "\n".join([*lines, f"Wrote {options.out}"]))
