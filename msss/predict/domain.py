"""The one rule for which places get a prediction, and the covariates that they get it with."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import shapely

from msss.data.observations import BROAD
from msss.errors import InputError
from msss.geo import Region
from msss.geo.sphere import in_sight
from msss.io.broad_scales import BroadScales, Reader
from msss.io.covariates import Covariate, Layer, Sampler, sample
from msss.io.dates import Date
from msss.io.inputs import OBSERVED, Inputs
from msss.io.pixels import Locator, Tile, indices
from msss.io.variables import Variable
from msss.predict.surface import Surface
from msss.runtime.cache import digest

#: ``lon``, ``lat`` and each covariate, of some places.
PlaceColumns = dict[str, np.ndarray]
NOWHERE = "off the Earth, outside the region, mask or coast, out of the satellites' sight"


@dataclass(frozen=True, eq=False)
class Cells:
    """The places of a target that are wanted at one time.

    They lie on the Earth, in the region, in the `area` of a new grid, where the `mask` is not zero,
    on the product's `surface` and above the horizon of one of the `satellites`. Some rising `rows`
    of a list may each have a time, in `seconds`.
    """

    locator: Locator
    area: shapely.Geometry | None = None
    satellites: Sequence[float] = ()
    mask: Sequence[Sampler] = ()
    covariates: Mapping[str, Sequence[Sampler]] = field(default_factory=dict)
    surface: Surface | None = None
    rows: np.ndarray | None = None
    seconds: np.ndarray | None = None
    broad: Reader | None = None

    def within(self, tile: Tile) -> tuple[np.ndarray, PlaceColumns]:
        """Return which cells of a tile are wanted, and their columns. A covariate may be NaN."""
        wanted, grid = self.locator.near(tile), self.locator.grid
        if self.area is not None:
            area, (rows, columns) = copy.copy(self.area), indices(tile)  # threads share no index
            shapely.prepare(area)
            wanted &= shapely.intersects_xy(area, grid.x[columns], grid.y[rows, None])
        lon, lat, inside = self.locator.locate(tile, wanted)
        at = {"lon": lon, "lat": lat}
        if self.seconds is not None:
            at["time"] = self.seconds_on(tile)[wanted]

        def sampled(samplers: Sequence[Sampler]) -> np.ndarray:
            return sample(
                samplers, at["lon"], at["lat"], (self.locator, tile, wanted), at.get("time")
            )

        narrow(wanted, at, inside)
        if self.satellites:
            sees = [in_sight(at["lon"], at["lat"], lon) for lon in self.satellites]
            narrow(wanted, at, np.any(sees, axis=0))
        if self.mask:
            narrow(wanted, at, np.abs(sampled(self.mask)) > 0)
        if self.surface:
            narrow(wanted, at, self.surface.contains(at["lon"], at["lat"]))
        if self.broad:
            at[BROAD] = self.broad(at["lon"], at["lat"])
        return wanted, at | {name: sampled(self.covariates[name]) for name in self.covariates}

    def seconds_on(self, tile: Tile) -> np.ndarray:
        """Return the times of a tile's rows."""
        assert self.seconds is not None
        (rows,) = indices(tile)
        return self.seconds[rows if self.rows is None else self.rows.searchsorted(rows)]

    def predictable(self, tile: Tile) -> tuple[np.ndarray, PlaceColumns]:
        """Like `within`, but only the cells that have every covariate."""
        wanted, at = self.within(tile)
        narrow(wanted, at, is_complete(at))
        return wanted, at


def narrow(wanted: np.ndarray, at: PlaceColumns, passes: np.ndarray) -> None:
    """Keep, in place, only those of the `wanted` cells and of their columns that pass."""
    if not passes.all():
        wanted[wanted] = passes
        at.update({name: column[passes] for name, column in at.items()})


def joined(parts: Sequence[PlaceColumns]) -> PlaceColumns:
    """Return the places of some blocks, one after another."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def is_complete(at: Mapping[str, np.ndarray]) -> np.ndarray:
    """Mark the places that have a value in every column."""
    return np.isfinite(sum(at.values()))


@dataclass(frozen=True, eq=False)
class Domain:
    """Where a fit holds, and where its covariates come from.

    `layers` has each covariate that is at hand. Any other that has a file is opened when needed.
    `mask_key` changes with a mask that is made from the observations.
    """

    region: Region | None = None
    mask: Layer | None = None
    satellites: Sequence[float] = ()
    covariates: Sequence[Covariate] = ()
    layers: dict[str, Layer] = field(default_factory=dict)
    mask_key: str = ""
    surface: Surface | None = None
    scales: BroadScales | None = None

    @classmethod
    def of(cls, inputs: Inputs) -> "Domain":
        """Return the domain of some inputs."""
        mask = ever_observed(inputs) if inputs.mask == OBSERVED else inputs.mask
        assert not isinstance(mask, str)
        read = [item for item in inputs.covariates if not item.is_viewing_geometry]
        key = digest([date.key for date in inputs.dates] if inputs.mask == OBSERVED else [])
        return cls(inputs.region, mask, inputs.satellites, read, dict(inputs.layers), key)

    def complete(self, date: Date) -> Date:
        """Return a date whose observations have every covariate of the fit."""
        return self.scales.added_to(date) if self.scales else date

    def broad(self, time: str, given: Mapping[str, Sequence[Sampler]]) -> np.ndarray:
        """Return the map of the broad scales at a time. New places have `given` covariates."""
        assert self.scales is not None
        items = {item.name: item for item in self.covariates}

        def samplers(name: str) -> Sequence[Sampler]:
            with suppress(InputError):
                return self.samplers(items[name], time, at_points=False)
            return given.get(name, ())

        return self.scales.map_at(time, samplers)

    def samplers(self, item: Covariate, time: str | None, at_points: bool) -> list[Sampler]:
        """Return where to look a covariate up, at new points or on a new grid.

        With no `time`, each place has its own.
        """
        if item.name not in self.layers and item.file:
            self.layers[item.name] = Layer.of(item.open_steps(), smooth=True)
        samplers: Sequence[Sampler] = ()
        if layer := self.layers.get(item.name):
            samplers = layer.by_row() if time is None else layer.at(time)
        if samplers and not item.from_inputs and at_points:
            return [*samplers]
        if gridded := [sampler for sampler in samplers if sampler.locator.is_gridded]:
            return gridded
        if samplers and not at_points:
            raise InputError(
                f"The covariate {item.name!r} is known only at scattered points, so a map would be "
                "a mosaic of the nearest ones. Give a grid of it: as the covariate "
                f"FILE:{item.name}, or as a variable of the grid to predict on (like)."
            )
        raise InputError(
            f"The model needs the covariate {item.name!r} at the new places. Add a column or "
            f"variable called {item.variable if item.from_inputs else item.name!r} to them."
        )


def ever_observed(inputs: Inputs, earlier: Layer | None = None) -> Layer:
    """Return the mask of the first input's cells that hold a value on some date, or `earlier`."""
    first = inputs.first
    grid = first.field.grid
    if len(grid.dims) < 2:
        raise InputError(f"The mask {OBSERVED!r} needs a grid, and the input is a list of points.")
    seen = np.zeros(grid.shape, np.uint8)
    if earlier:
        lon, lat = (side.ravel() for side in grid.lonlat())
        seen.ravel()[sample(earlier.samplers[0], lon, lat) > 0] = 1
    for date in inputs.dates:
        with suppress(InputError):  # the fit reports a date that cannot be read
            obs = date.read()
            for number, scene in enumerate(date.scenes):
                if scene.locator is first.locator:
                    seen.flat[date.valid_pixels(obs, number)[0]] = 1
            if any(scene.locator is not first.locator for scene in date.scenes):
                pixels = first.locator.find(
                    *(np.asarray(obs.columns[key]) for key in ("lon", "lat"))
                )
                seen.flat[pixels[pixels >= 0]] = 1
    variable = Variable(
        OBSERVED, dict(zip(grid.dims, grid.shape, strict=True)), seen.dtype, {}, seen
    )
    return Layer.of([replace(first.field, variable=variable, missing=())], first.locator)
