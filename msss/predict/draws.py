"""Joint draws on a target: of the field itself, or of whole scenes as they might be observed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from msss.data.times import time_order
from msss.errors import InputError
from msss.io.pixels import pixel_numbers
from msss.model.estimator import MAX_DRAWN_VALUES
from msss.model.predictive import Predictive
from msss.predict.domain import PlaceColumns, joined, narrow
from msss.predict.field import FittedField
from msss.predict.layers import Layers
from msss.predict.options import OutputOptions
from msss.predict.outputs import Output, open_output
from msss.predict.target import Block, Target
from msss.runtime import progress

MAX_DRAWN_PLACES = 50_000_000
_VALUES_AT_ONCE = 20_000_000


@dataclass(frozen=True, eq=False)
class _Gaps:
    """A block's `observed` values, and the `wanted` cells between them, with their distribution."""

    block: Block
    observed: np.ndarray
    wanted: np.ndarray
    places: PlaceColumns
    predictive: Predictive


class Draws:
    """The sink that notes which cells were predicted, and then adds ``draws`` to the outputs.

    A draw is of the field plus noise, but for the cells where `fill` keeps an observation.
    """

    def __init__(
        self, fitted: FittedField, outputs: Sequence[Output], options: OutputOptions
    ) -> None:
        self._fitted, self._count, self._seed = fitted, options.draws or 0, options.draw_seed
        self._outputs = {output.target: output for output in outputs}
        self._by_time: dict[str, list[_Gaps]] = {}

    @staticmethod
    def refuse_too_many(count: int, places: int) -> None:
        """Refuse `count` draws at so many places and times, if they are over the limits."""
        if count and (places > MAX_DRAWN_PLACES or places * count > MAX_DRAWN_VALUES):
            raise InputError(
                f"{count:,} draws at {places:,} places and times are over the limit of "
                f"{MAX_DRAWN_VALUES:,} values at {MAX_DRAWN_PLACES:,} places and times. Ask for "
                "fewer, or crop the grid to a region."
            )

    def add(self, block: Block, layers: Layers) -> None:
        """Note a block's gaps. One that has none is the same in every draw."""
        if not self._count:
            return
        observed, predictive = layers["observed"], layers.get("predictive")
        if predictive:
            wanted, places = block.cells.within(block.tile)
            narrow(wanted, places, (np.isfinite(layers["mean"]) & np.isnan(observed))[wanted])
            gaps = _Gaps(block, observed, wanted, places, predictive)
            self._by_time.setdefault(block.time.time, []).append(gaps)
        elif np.isfinite(observed).any():
            for number in range(self._count):
                self._outputs[block.target].add(block, {"draws": observed}, number)

    def write(self) -> None:
        """Draw in batches, each of them date by date, and store the draws."""
        by_time = {time: self._by_time[time] for time in sorted(self._by_time, key=time_order)}
        if not by_time:
            return
        requests = [(time, joined([gaps.places for gaps in by_time[time]])) for time in by_time]
        parts = batches(self._count, max(len(places["lon"]) for _, places in requests))
        rng = np.random.default_rng([self._fitted.seed_or(self._seed), self._count])
        for numbers in parts:
            fields = self._fitted.fit.draws(requests, len(numbers), rng, noisy=True)
            for blocks in by_time.values():
                with progress.silent():
                    field = next(fields)
                ends = np.cumsum([len(gaps.predictive) for gaps in blocks])
                for gaps, values in zip(blocks, np.split(field, ends), strict=False):
                    self._store(gaps, values, numbers)
                progress.step("Drawing", len(parts) * len(by_time))

    def _store(self, gaps: _Gaps, values: np.ndarray, numbers: np.ndarray) -> None:
        scene = gaps.observed.copy()
        for number, column in zip(numbers.tolist(), values.T, strict=True):
            scene[gaps.wanted] = column
            self._outputs[gaps.block.target].add(gaps.block, {"draws": scene}, number)


def batches(count: int, places: int) -> list[np.ndarray]:
    """Split the numbers of `count` draws at so many places into even batches of bounded size.

    Each call to a fit solves the whole scene once a draw, so draws are split and places are not.
    """
    number = min(math.ceil(count * max(places, 1) / _VALUES_AT_ONCE), count)
    return np.array_split(np.arange(count), number)


def sample(
    fitted: FittedField, target: Target, count: int, rng: np.random.Generator
) -> np.ndarray | xr.DataArray:
    """Return `count` joint draws of the field without noise, laid out as a prediction is."""
    if target.size * count > MAX_DRAWN_VALUES:
        raise InputError(
            f"{count:,} draws at {target.size:,} places and times are over the limit of "
            f"{MAX_DRAWN_VALUES:,} values. Ask for fewer, or crop the grid to a region."
        )
    requests, positions, cells = [], [], math.prod(target.grid.shape)
    for time, blocks in target.blocks(fitted.domain).items():
        if fitted.fit.knows(time.time):
            found = {block: block.cells.predictable(block.tile) for block in blocks}
            pixels = [pixel_numbers(block.tile, found[block][0], target.window) for block in blocks]
            if any(map(len, pixels)):
                requests.append((time.time, joined([places for _, places in found.values()])))
                positions.append(np.concatenate(pixels) + cells * (time.step or 0))
    values = np.full((target.size, count), np.nan)
    for rows, drawn in zip(positions, fitted.fit.draws(requests, count, rng), strict=True):
        values[rows] = drawn
    if target.is_table:
        return values.reshape(-1, cells, count).swapaxes(0, 1).reshape(target.size, count)
    with open_output(target, fitted.description, ["mean"], OutputOptions()) as output:
        pass
    form = output.in_memory({})["mean"]
    array = form.expand_dims(draw=count, axis=-1).copy(data=values.reshape(*form.shape, count))
    array.encoding = form.encoding
    name = fitted.description.get("long_name") or fitted.description["variable"]
    return array.rename("draws").assign_attrs(long_name=f"{name}: joint draws, without noise")
