"""A result of `fill` or `predict`, in memory or in a file, opened for drawing."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from msss.data.times import Times
from msss.errors import InputError, unknown_name
from msss.geo.projections import NOWHERE
from msss.io.cf.coordinates import NoCoordinatesError
from msss.io.field import Field, describe, open_steps
from msss.io.opening import labelled
from msss.io.pixels import Locator, Tile, crop, read_raw, split, whole
from msss.io.remote.paths import expand_paths
from msss.io.slices import SeveralBandsError
from msss.io.timeline import rows_by_time, time_of
from msss.predict import metadata
from msss.predict.layers import Layers

ResultLike: TypeAlias = xr.Dataset | pd.DataFrame | str | os.PathLike

#: A table of no more places than this is a series at each.
FEW_PLACES = 6
_NEEDED = ("mean", "lower", "upper")
_OPTIONAL = ("filled", "distance_to_data", "outlier")
_PLACES_A_TILE = 40_000


@dataclass(frozen=True, eq=False)
class Result:
    """The variable ``mean`` at each time of a result, from which the others are found.

    `rows` are those of a table at each time. `label` names the place of a lone series, and
    `prefix` begins the variables of one band.
    """

    timeline: Times
    steps: Sequence[Field]
    rows: Sequence[np.ndarray | None]
    attrs: dict[str, Any]
    label: str | None = None
    prefix: str = ""

    @classmethod
    def open(cls, origin: ResultLike, crs: object = None, band: object = None) -> "Result":
        """Open a Dataset, a DataFrame or a file, at one `band` if it has several."""
        label = None
        if isinstance(origin, str | os.PathLike):
            origin = expand_paths(origin)[0]
        elif not (isinstance(origin, pd.DataFrame) or hasattr(origin, "data_vars")):
            raise InputError(
                f"plot takes the whole result of fill or predict, not a {type(origin).__name__}."
            )
        elif hasattr(origin, "data_vars"):
            origin, band = _one_band(origin, band), None
            if "mean" in origin and _is_one_place(origin):
                origin, label = _as_grid(origin)
        catalog = describe(origin)
        attrs = {**catalog.attrs, **getattr(origin, "attrs", {})}
        names = [
            name.removesuffix("_sd_field") for name in catalog.variables if "_sd_field" in name
        ]
        bands = names or str(attrs.get("bands", "")).split()
        chosen = _band_among(bands, band)
        prefix, attrs = f"{chosen}_" * bool(names), _of_band(attrs, chosen)
        if missing := [name for name in _NEEDED if not catalog.find(prefix + name)]:
            raise InputError(
                f"{catalog.label} has no {missing[0]!r}. Give the result of fill or predict."
            )
        if catalog.is_synthetic or (catalog.is_table and catalog.find("synthetic")):
            attrs["synthetic"] = 1
        if crs is None and catalog.is_table:
            crs = attrs.get("crs")
        try:
            steps = open_steps(catalog, f"{prefix}mean", crs=crs)
        except SeveralBandsError as found:
            level = {found.dimension: found.values[bands.index(chosen) if chosen else 0]}
            steps = open_steps(catalog, "mean", level=level, crs=crs)
        except NoCoordinatesError:
            if not isinstance(origin, xr.Dataset) or origin["mean"].squeeze().ndim < 2:
                raise
            steps = open_steps(describe(labelled.in_own_plane(origin, "mean")), "mean", crs=NOWHERE)
        timeline = Times([time_of(step) for step in steps], steps[0].calendar)
        if len(steps) > 1 or not (by_row := rows_by_time(steps[0])):
            return cls(timeline, steps, [None] * len(steps), attrs, label, prefix)
        timeline, rows = by_row
        if np.median([*map(len, rows)]) < 5 and len(_distinct(steps[0])) > FEW_PLACES:
            # Points taken one after another, as from a ship, were fitted as one map.
            return cls(Times([""]), steps, [None], attrs, prefix=prefix)
        return cls(timeline, steps * len(rows), rows, attrs, prefix=prefix)

    @cached_property
    def locator(self) -> Locator:
        """The result's places."""
        return Locator(self.steps[0].grid)

    @property
    def is_points(self) -> bool:
        """Whether they are a list, and not a grid."""
        return len(self.locator.grid.dims) == 1

    @property
    def on_earth(self) -> bool:
        """Whether they have longitudes and latitudes."""
        return not (self.locator.grid.crs and self.locator.grid.crs.is_engineering)

    @cached_property
    def distinct_places(self) -> np.ndarray:
        """The longitude and latitude of each place of a list, in order of appearance."""
        return _distinct(self.steps[0])

    @cached_property
    def description(self) -> dict[str, Any]:
        """The field's ``long_name``, ``variable``, ``units``, ``synthetic`` and ``interval``."""
        mean, attrs = self.steps[0].variable, self.attrs
        name = mean.text("long_name").rpartition(f": {metadata.MEANINGS['mean']}")[0]
        column = self.steps[0].catalog.find("interval") if self.is_points else None
        level = column.values()[0] if column else metadata.USUAL_LEVEL
        return {
            "band": attrs.get("band"),
            "interval": attrs.get("interval", level if 0 < level < 1 else metadata.USUAL_LEVEL),
            "variable": attrs.get("variable"),
            "long_name": attrs.get("long_name") or name or attrs.get("variable") or "",
            "units": attrs.get("units") or mean.text("units"),
            "synthetic": attrs.get("synthetic") == 1,
        }

    def tiles(self, step: int) -> list[Tile]:
        """Return the parts in which to read a time."""
        rows = self.rows[step]
        if self.is_points:
            return [(np.arange(self.locator.grid.shape[0]) if rows is None else rows,)]
        return split(whole(self.locator.grid))

    def read(self, step: int, tile: Tile, names: Sequence[str] = _NEEDED + _OPTIONAL) -> Layers:
        """Return those of the variables that the result has, and from them ``observed``."""
        mean = self.steps[step]
        held = (name for name in names if mean.catalog.find(self.prefix + name))
        fields = {name: mean.sibling(self.prefix + name) for name in held}
        blocks = {name: field.physical(read_raw(field, tile)) for name, field in fields.items()}
        if (filled := blocks.get("filled")) is not None:
            # A gap holds the mean, which a file may keep less exactly.
            differs = filled.astype(np.float32) != blocks["mean"].astype(np.float32)
            was_fitted = (blocks.get("distance_to_data") == 0) & (blocks.get("outlier") != 1)
            blocks["observed"] = np.where(differs | was_fitted, filled, np.nan)
        return blocks

    def places(
        self, tile: Tile, where: np.ndarray | EllipsisType = ...
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the longitudes and latitudes on a tile, or of a mask within it."""
        return crop(self.locator.grid, tile).lonlat(where=where)

    def mapped_places(self, steps: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return enough of the places that have a value at some times to show where they lie."""
        if self.is_points:
            return self.distinct_places[:, 0], self.distinct_places[:, 1]
        parts = []
        for tile in self.tiles(0):
            means = (self.read(step, tile, ["mean"])["mean"] for step in steps)
            mapped = np.any([*map(np.isfinite, means)], axis=0)
            stride = int(np.sqrt(mapped.sum() / _PLACES_A_TILE)) + 1
            some = np.zeros_like(mapped)
            some[::stride, ::stride] = mapped[::stride, ::stride]
            parts.append(self.places(tile, some))
        lon, lat = np.hstack(parts)
        return lon[np.isfinite(lon)], lat[np.isfinite(lon)]


def _distinct(points: Field) -> np.ndarray:
    return pd.DataFrame(np.column_stack(points.grid.lonlat())).dropna().drop_duplicates().to_numpy()


def _band_among(bands: Sequence[str], band: object) -> str:
    """Return the name of a band, or of the first, or "" where there are none."""
    if band is None:
        return bands[0] if bands else ""
    if not bands:
        raise InputError(f"band is {band!r}, but the result has just one field. Leave it out.")
    if str(band) not in bands:
        raise unknown_name("band", str(band), bands)
    return str(band)


def _of_band(attrs: Mapping[str, Any], band: str) -> dict[str, Any]:
    """Return a result's attributes, with those that begin with a band's name under their own."""
    start = f"{band}_"
    its = {key.removeprefix(start): attrs[key] for key in attrs if band and key.startswith(start)}
    return (
        {key: attrs[key] for key in attrs if key != "bands"} | its | {"band": band}
        if band
        else {**attrs}
    )


def _one_band(result: xr.Dataset, band: object) -> xr.Dataset:
    """Return one band of a result in memory, as if it had been filled alone."""
    bands = result.attrs.get("bands", "").split()
    if not (chosen := _band_among(bands, band)):
        return result
    if dims := [dim for dim in result.dims if str(dim).casefold() in ("band", "bands")]:
        result = result.isel({dims[0]: bands.index(chosen)}, drop=True)
    elif "mean" not in result:
        names = {f"{chosen}_{name}": name for name in _NEEDED + _OPTIONAL}
        held = {name: plain for name, plain in names.items() if name in result}
        result = result[[*held]].rename(held)
    return result.drop_attrs(deep=False).assign_attrs(_of_band(result.attrs, chosen))


def _is_one_place(result: xr.Dataset) -> bool:
    """Tell whether a Dataset runs along time alone, as one cell of a cube does."""
    dims = [dim for dim, size in result["mean"].sizes.items() if size > 1]
    if len(dims) != 1 or not (dims == ["time"] or result[dims[0]].dtype.kind in "MO"):
        return False
    others = (coord for name, coord in result.coords.items() if name != dims[0])
    return not any(coord.size > 1 and coord.dtype.kind == "f" for coord in others)


def _as_grid(series: xr.Dataset) -> tuple[xr.Dataset, str]:
    """Return the series at one place as a small cube in a plane, with that place in words."""
    series = series.squeeze()
    fixed = {name: coord for name, coord in series.coords.items() if not coord.dims}
    numbers = {name: coord for name, coord in fixed.items() if coord.dtype.kind == "f"}
    label = ", ".join(f"{name} {coord.item():.7g}" for name, coord in numbers.items())
    cube = series[[name for name in _NEEDED + _OPTIONAL if name in series]].drop_vars([*fixed])
    return cube.drop_encoding().expand_dims(y=[0, 1], x=[0, 1], axis=(-2, -1)), label
