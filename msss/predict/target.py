"""Where and when to predict, and the one loop over those places: `Target.blocks`."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from msss.data.times import Times
from msss.errors import InputError
from msss.geo import Projection, Region, fitting_projection
from msss.geo.extent import Extent, common_plane
from msss.geo.raster import bounds_in, longer_side, round_length
from msss.geo.sphere import MAX_LONGITUDE
from msss.io.covariates import Covariate, Layer, Sampler
from msss.io.dates import Date
from msss.io.field import Field, describe, open_places, open_steps
from msss.io.formats import Origin
from msss.io.formats.arrays import as_dataset
from msss.io.grid import Grid, check_size
from msss.io.inputs import Inputs
from msss.io.mosaic import Mosaic, locate_tiles, spread_over
from msss.io.opening.opener import OpenedInput
from msss.io.pixels import Locator, Tile, crop, signature, split, whole
from msss.io.remote.paths import expand_paths
from msss.io.timeline import rows_by_period, rows_by_time
from msss.predict.domain import Cells, Domain
from msss.predict.options import PlacesLike
from msss.predict.times import epoch_holding

# The default spacing follows the data's, within these numbers of cells along the longer side.
_FEWEST_CELLS, _MOST_CELLS = 200, 1200


@dataclass(frozen=True, eq=False)
class OutputTime:
    """One time of a result: its `step` in a stack, or the `rows` of a table that have it.

    `date` is what was observed then, of which the `scene`-th lies on the target's places.
    Rows of tracks each have their `seconds`, within one period of the fit.
    """

    time: str
    step: int | None = None
    rows: np.ndarray | None = None
    date: Date | None = None
    scene: int | None = None
    seconds: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Block:
    """One tile of a target at one time."""

    target: "Target"
    time: OutputTime
    tile: Tile
    _cells_at: Callable[[OutputTime], Cells]

    @property
    def cells(self) -> Cells:
        """The rule for which cells are wanted, which the blocks of a time share."""
        return self._cells_at(self.time)

    @property
    def seconds(self) -> float | np.ndarray:
        """The time, or that of each row if they have their own."""
        if self.time.seconds is None:
            return Times([self.time.time], self.target.timeline.calendar).seconds[0]
        return Cells(
            self.target.locator, rows=self.time.rows, seconds=self.time.seconds
        ).seconds_on(self.tile)


@dataclass(frozen=True, eq=False)
class Target:
    """Some places and times, and the form in which a result is wanted at them.

    Attributes
    ----------
    locator : Locator
        The grid or list of points, and the region.
    places : Field or None
        A variable at those places, in the input that they came from.
    origin : path, DataFrame, Dataset or None
        That input.
    is_input : bool
        Whether it is one of those that were fitted.
    is_cropped : bool
        Whether the result ends at the region.
    projection, spacing_km
        Of a new grid.
    areas : dict of shapely geometry
        In that projection: all that is mapped at each time, and under "" at any other.
    times : sequence of OutputTime
        In order. `at` sets them, and the `timeline`, which has their calendar and bounds.
    ranks : ndarray or None
        If a table's rows are chosen or reordered: each one's position in the result, or -1.
    is_everywhere : bool
        Whether a sea product is wanted over land too, and a land product over the sea.
    """

    locator: Locator
    places: Field | None = None
    origin: Origin | None = None
    is_input: bool = False
    is_cropped: bool = False
    projection: Projection | None = None
    spacing_km: float | None = None
    areas: Mapping[str, shapely.Geometry] = field(default_factory=dict)
    times: Sequence[OutputTime] = ()
    timeline: Times = field(default_factory=lambda: Times([]))
    is_everywhere: bool = False
    ranks: np.ndarray | None = None
    _layers: dict[str, Layer | None] = field(default_factory=dict, init=False)

    @classmethod
    def of_input(cls, opened: OpenedInput) -> "Target":
        """Return the pixels or rows of an input."""
        scene = opened.steps[0].scene
        if isinstance(scene, Mosaic):
            rows, columns = scene.locator.grid.shape
            check_size(rows, columns, "Give fewer tiles, or a smaller grid as like.")
        return cls(scene.locator, scene.field, opened.origin, is_input=True)

    @classmethod
    def of_input_grid(cls, inputs: Inputs) -> "Target | None":
        """Return the first input's grid, or the one whose cells it lists, if there is one."""
        opened, locator = inputs.opened[0], inputs.first.locator
        if len(locator.grid.dims) == 2:
            return cls.of_input(opened)
        if (lattice := locator.lattice) is None:
            return None
        rows = opened.steps[0].rows
        places = np.column_stack(locator.grid.lonlat(where=... if rows is None else rows))
        if pd.DataFrame(places).dropna().duplicated().any():  # replicates have no one value
            return None
        return cls(Locator(lattice, inputs.region), is_input=True)

    @classmethod
    def of_points(cls, inputs: Inputs, spacing_km: float | None) -> "Target":
        """Return the grid whose cells some points are, or a new one with all its cells wanted."""
        if spacing_km is None and (lattice := cls.of_input_grid(inputs)):
            return lattice
        extents = {}
        for date in inputs.dates:
            with suppress(*[InputError] * inputs.is_series):  # the fit reports a bad date
                (obs := date.read()).require(2, date.description)
                extents[date.time] = obs.data_extent.extent
        if not extents:
            inputs.dates[0].read().require(2, inputs.description)
        return replace(cls.covering(extents, inputs.region, spacing_km), areas={})

    @classmethod
    def like(
        cls, origin: PlacesLike, region: Region | None, inputs: Inputs | None, **choices: Any
    ) -> "Target":
        """Return the places of a file, a table or an xarray object, chosen as by `open_places`."""
        given, *others = _as_origins(origin)
        places = open_places(describe(given, choices.get("group")), **choices)
        if others:
            more = (open_places(describe(path, choices.get("group")), **choices) for path in others)
            grids = {signature(one.grid): one.grid for one in (places, *more)}.values()
            tiles = locate_tiles(Locator(grid, region) for grid in grids)
            if len(places.grid.dims) == 1 or len(tiles) < len(grids) > 1:
                raise InputError(
                    f"{origin} matches {len(others) + 1} files, which are not tiles of one "
                    "lattice. Name one."
                )
            for tile in tiles.values():
                return cls(tile.union, spread_over(places, tile.union.grid), given)
        grid, fitted = places.grid, inputs and inputs.first.locator
        if fitted and fitted.region is region and fitted.grid.shape == grid.shape:
            is_same = len(grid.dims) == 2 and signature(fitted.grid) == signature(grid)
            if is_same and fitted.grid.dims == grid.dims:
                return cls(fitted, places, given)
        return cls(Locator(grid, region), places, given)

    @classmethod
    def covering(
        cls, extents: Mapping[str, Extent], region: Region | None, spacing_km: float | None
    ) -> "Target":
        """Return a north-up grid over a region or, if that is too wide for a plane, the extents."""
        projection, bounds = common_plane([*extents.values()])
        if not longer_side(bounds) > 0:
            raise InputError("All the observations lie at one place. A map needs more.")
        if projection.crs.is_engineering:
            raise InputError("The array does not say where it lies, so it has no map in km.")
        has_plane = False
        if region and not (plane := fitting_projection(*region.outline())).is_geographic:
            has_plane, projection, bounds = True, plane, bounds_in(plane, *region.outline())
        per_km, side = projection.units_per_km, longer_side(bounds)
        if spacing_km is None:
            spacing = 0.7 * per_km * min(extent.spacing_km for extent in extents.values())
            spacing = round_length(np.clip(spacing, side / _MOST_CELLS, side / _FEWEST_CELLS))
        elif isinstance(spacing_km, int | float | np.number) and 0 < spacing_km < np.inf:
            spacing = spacing_km * per_km
        else:
            raise InputError(f"spacing_km is {spacing_km!r}. Give a number above zero.")
        if projection.is_geographic:  # a world that ends within a cell would leave it blank
            west = round((projection.center_lon - 180) / spacing) * spacing
            projection = replace(projection, center_lon=float(west + 180))
        areas = {}
        if not has_plane:
            areas = {time: _reach(extents[time], projection, spacing) for time in extents}
            areas[""] = shapely.GeometryCollection([*areas.values()]).convex_hull
            bounds = areas[""].bounds
        try:
            grid = Grid.covering(bounds, spacing, projection.crs)
        except InputError as error:
            raise InputError(f"spacing_km is {spacing / per_km:g}. {error}") from None
        locator = Locator(grid, region)
        return cls(locator, projection=projection, spacing_km=spacing / per_km, areas=areas)

    @property
    def is_points(self) -> bool:
        """Whether the places are a list of points, and not a grid."""
        return len(self.locator.grid.dims) == 1

    @property
    def is_table(self) -> bool:
        """Whether the places are the rows of a table."""
        return bool(self.places and self.places.catalog.is_table)

    @property
    def is_own_rows(self) -> bool:
        """Whether the places are the rows of an input, each of which has just one time."""
        return bool(self.places and self.is_input and self.is_points and not self.places.time_dim)

    @property
    def window(self) -> Tile:
        """The part of the locator's grid that the result holds."""
        return self.locator.tight_window if self.is_cropped else whole(self.locator.grid)

    @property
    def grid(self) -> Grid:
        """The grid of the result."""
        return crop(self.locator.grid, self.window) if self.is_cropped else self.locator.grid

    @property
    def label(self) -> str:
        """The name of the input that the places came from, if any."""
        return self.places.catalog.label if self.places else ""

    @property
    def is_stacked(self) -> bool:
        """Whether the result has every place at each of several times."""
        return self.times[0].step is not None

    @property
    def size(self) -> int:
        """How many values the result has room for."""
        return math.prod(self.grid.shape) * (len(self.times) if self.is_stacked else 1)

    def on_common_ground(self) -> "Target":
        """Return a new grid on which every time is mapped as far as any time's data reach."""
        return replace(self, areas={"": self.areas[""]}) if self.areas else self

    def beside(self, first: "Target") -> "Target":
        """Return this target, or the grid of the `first` band if that is another."""
        if first.is_points or signature(first.locator.grid) == signature(self.locator.grid):
            return self
        return replace(first, is_input=False)

    def cropped(self, wanted: bool) -> "Target":
        """Return the target, cut to its region if that is `wanted`."""
        if wanted and (self.locator.region is None or self.is_points):
            raise InputError("crop cuts a grid to a region. Give both, or leave it out.")
        return replace(self, is_cropped=wanted)

    def at(
        self, timeline: Times, inputs: Inputs | None = None, wanted: Sequence[str] | None = None
    ) -> "Target":
        """Return the target at the `wanted` times, or else its rows', or else the fit's."""
        times = self._output_times(timeline, inputs.dates if inputs else [], wanted)
        distinct = [*dict.fromkeys(item.time for item in times)]
        timeline = Times(distinct, timeline.calendar, bounds=timeline.bounds)
        return replace(self, times=times, timeline=timeline)

    def tiles(self) -> list[Tile]:
        """Return the tiles that may hold wanted cells. There is at least one."""
        tiles = split(self.window if self.is_cropped else self.locator.window)
        return [*filter(self.locator.covers, tiles)] or tiles[:1]

    def blocks(
        self, domain: Domain, tiles: Sequence[Tile] | None = None
    ) -> dict[OutputTime, list[Block]]:
        """Return the blocks of each time: every tile that may hold wanted cells, or the `tiles`."""
        cells_at = lru_cache(1)(partial(self.cells, domain))
        tiles = tiles or self.tiles()

        def tiles_at(time: OutputTime) -> Sequence[Tile]:
            if time.rows is None:
                return tiles
            return [(time.rows[part],) for (part,) in split((slice(0, len(time.rows)),))]

        return {
            time: [Block(self, time, tile, cells_at) for tile in tiles_at(time)]
            for time in self.times
        }

    def area_at(self, time: str) -> shapely.Geometry | None:
        """Return the part of a new grid that is mapped at a time, unless all of it is."""
        return self.areas.get(time, self.areas.get(""))

    def cells(self, domain: Domain, at: OutputTime) -> Cells:
        """Return the wanted cells at a time. A covariate that they cannot get is refused."""
        # Only an input's cells take a scene's layers: a like= file may bring other covariates.
        is_observed = self.is_input and at.scene is not None
        scene = at.date.scenes[at.scene or 0] if at.date and is_observed else None
        mask = scene.mask if scene and scene.mask else domain.mask and domain.mask.at(at.time)
        covariates = {
            item.name: scene.covariates[item.name] if scene else self._samplers(domain, item, at)
            for item in domain.covariates
        }
        area, surface = self.area_at(at.time), None if self.is_everywhere else domain.surface
        cells = Cells(self.locator, area, domain.satellites, mask or (), covariates, surface)
        broad = domain.scales.reader(domain.broad(at.time, covariates)) if domain.scales else None
        return replace(cells, rows=at.rows, seconds=at.seconds, broad=broad)

    def _output_times(
        self, timeline: Times, observed: Sequence[Date], wanted: Sequence[str] | None
    ) -> list[OutputTime]:
        dates, places = {date.time: date for date in observed}, self.places
        if self.is_own_rows:
            dates = {time: dates[time] for time in wanted or dates if time in dates}
            return [
                OutputTime(
                    time,
                    None,
                    scene.rows,
                    date,
                    number,
                    scene.seconds_by_row() if date.period else None,
                )
                for time, date in dates.items()
                for number, scene in enumerate(date.scenes)
                if scene.field is places
            ]

        def output_time(time: str, step: int | None, rows: np.ndarray | None = None) -> OutputTime:
            date = dates.get(epoch_holding(timeline, time))
            scenes = date.scenes if date else []
            here = (i for i, scene in enumerate(scenes) if scene.locator is self.locator)
            return OutputTime(time, step, rows, date, next(here, None))

        is_free = wanted is None and len(timeline.labels) > 1
        if places and is_free and (by_row := rows_by_time(places)):
            if timeline.period:
                return [
                    OutputTime(time, None, rows, seconds=seconds)
                    for time, rows, seconds in rows_by_period(*by_row, timeline)
                ]
            parts: dict[str, list[np.ndarray]] = {}
            for time, rows in zip(by_row[0].labels, by_row[1], strict=True):
                parts.setdefault(timeline.snap(time), []).append(rows)
            return [output_time(time, None, np.sort(np.concatenate(parts[time]))) for time in parts]
        times = wanted or timeline.labels
        return [output_time(time, i if len(times) > 1 else None) for i, time in enumerate(times)]

    def _samplers(self, domain: Domain, item: Covariate, at: OutputTime) -> list[Sampler]:
        """Return where to look a covariate up: first among the variables of the places' input."""
        if item.name not in self._layers:
            self._layers[item.name] = self._find(item)
        time = at.time if at.seconds is None else None
        if not (given := self._layers[item.name]):
            return domain.samplers(item, time, self.is_points)
        samplers = [*given.at(at.time)]
        with suppress(InputError):  # the covariate's file, for any blanks, may have moved
            samplers += () if item.from_inputs else domain.samplers(item, time, self.is_points)
        return samplers

    def _find(self, item: Covariate) -> Layer | None:
        places, grid = self.places, self.locator.grid
        names = [item.name, str(item.variable)] if item.from_inputs else [item.name]
        for name in names if places else ():
            assert places is not None
            if found := places.catalog.find(name, places.variable):
                if found.lies_on(places.variable):
                    return Layer.of([places.sibling(found)], self.locator, smooth=True)
                system = grid.crs if grid.places is None else None
                steps = open_steps(places.catalog, found.name, crs=system)
                return Layer.of(steps, self.locator, smooth=True)
        return None


def _as_origins(origin: PlacesLike) -> list[Origin]:
    if isinstance(origin, str | os.PathLike):
        return [*expand_paths(origin)]
    return [_as_origin(origin)]


def _as_origin(origin: PlacesLike) -> Origin:
    if isinstance(origin, xr.DataArray | xr.Dataset):
        return as_dataset(origin)
    if isinstance(origin, pd.DataFrame):
        return origin
    if isinstance(origin, Mapping):
        return pd.DataFrame({key: np.atleast_1d(column) for key, column in origin.items()})
    pairs = np.asarray(origin if isinstance(origin, Sequence | np.ndarray) else [], object)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not (np.abs(pairs) <= [MAX_LONGITUDE, 90]).all():
        raise InputError(
            "A Mapper takes places in degrees, as a DataFrame with the columns lon and lat and any "
            "covariates, or as pairs of (lon, lat). For other coordinates, name them x and y and "
            "give their CRS (crs)."
        )
    return pd.DataFrame(pairs.astype(float), columns=["lon", "lat"])


def _reach(extent: Extent, projection: Projection, spacing: float) -> shapely.Geometry:
    """Widen a hull, which runs through pixels' centres, so that a map reaches their edges."""
    hull = extent.area_in(projection)
    reach = min(extent.spacing_km * projection.units_per_km / 2, longer_side(hull.bounds) / 20)
    hull = hull.buffer(max(reach, 0.75 * spacing), join_style="bevel")
    if projection.is_geographic:
        center = projection.center_lon
        return hull.buffer(reach) & shapely.box(center - 180, -90, center + 180, 90)
    return hull
