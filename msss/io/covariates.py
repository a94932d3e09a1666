"""Covariates and masks: how users name them, and their values at other places."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from msss.errors import InputError, unknown_name
from msss.geo import NearestPoint, Projection, wrap_longitude
from msss.io.field import Field, describe, open_field
from msss.io.sources import expand_paths

VIEW_ZENITH, SATELLITE = "view_zenith", "satellite"
FILE_AND_VARIABLE = re.compile(
    r"(.+\.(?:nc4?|cdf|h5|he5|tiff?|csv|tsv|txt|gz|parquet|pq))(?::(.+))?", re.IGNORECASE
)
_KEYS = ("file", "variable", "name")


@dataclass(frozen=True)
class Covariate:
    """A variable of each input, or of another `file`, that goes by `name` in the results."""

    name: str
    variable: str | None = None
    file: str | None = None

    @classmethod
    def parse(cls, spec: Any) -> "Covariate":
        """Read "VARIABLE", "FILE", "FILE:VARIABLE" or a mapping of file, variable and name."""
        if not isinstance(spec, Mapping):
            text = os.fspath(spec) if isinstance(spec, os.PathLike) else str(spec)
            parts = FILE_AND_VARIABLE.fullmatch(text)
            spec = {"file": parts[1], "variable": parts[2]} if parts else {"variable": text}
        for key in set(spec).difference(_KEYS):
            raise unknown_name("covariate key", key, _KEYS)
        file, variable, name = map(spec.get, _KEYS)
        if file is not None:
            file, *others = expand_paths(file)
            if others:
                raise InputError(f"The covariate file {spec['file']} matches several. Name one.")
            variable = variable or open_field(describe(file)).variable.name
        if not (variable or name):
            raise InputError(
                f"The covariate {dict(spec)} names nothing. Give a variable or a file."
            )
        variable = str(variable or name)
        return cls(name or variable.rpartition("/")[2], variable, file)

    @property
    def is_viewing_geometry(self) -> bool:
        """Whether it is worked out from the satellite's place and not read."""
        return (
            self.name in (VIEW_ZENITH, SATELLITE) and self.variable == self.name and not self.file
        )

    def sampler(self) -> "Sampler":
        """Open the covariate's own file."""
        return Sampler(open_field(describe(expand_paths(str(self.file))[0]), self.variable))


class Sampler:
    """Gives a field's value at any place: that of the nearest pixel, or NaN beyond its edge.

    A list of points has no edge, and its nearest point with a value is used.
    """

    def __init__(self, field: Field) -> None:
        self.field = field

    def at(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Return the values at places given as 1-D arrays of degrees."""
        return self.lookup(lon, lat)[0]

    def lookup(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the values, and how many km each was carried: 0 from the pixel underfoot."""
        values, distance = np.full(len(lon), np.nan), np.zeros(len(lon))
        known = np.isfinite(lon) & np.isfinite(lat)
        if known.any() and self.field.grid.has_axes:
            values[known] = self._on_axes(lon[known], lat[known])
        elif known.any() and self._points[1].size:
            values[known], distance[known] = self._by_distance(lon[known], lat[known])
        return values, distance

    def _on_axes(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        grid = self.field.grid
        x_axis = np.unwrap(grid.x, period=360) if grid.crs.is_geographic else grid.x
        x, y = Projection(grid.crs).forward(lon, lat)
        if grid.crs.is_geographic:
            x = wrap_longitude(x, (x_axis.min() + x_axis.max()) / 2)
        row, column = _nearest_cell(grid.y, y), _nearest_cell(x_axis, x)
        if grid.transposed:
            row, column = column, row
        values = np.full(len(lon), np.nan)
        inside = np.flatnonzero((row >= 0) & (column >= 0))
        inside = inside[np.argsort(row[inside], kind="stable")]
        # One band of rows at a time, so that a fine covariate grid is never in memory whole.
        bands = row[inside] // grid.block_rows(8_000_000)
        for part in np.split(inside, np.flatnonzero(np.diff(bands)) + 1) if inside.size else []:
            rows, columns = row[part], column[part]
            top, left = rows.min(), columns.min()
            raw = self.field.raw(slice(top, rows.max() + 1), slice(left, columns.max() + 1))
            values[part] = self.field.physical(raw[rows - top, columns - left])
        return values

    def _by_distance(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, Any]:
        nearest, values, own_lon, own_lat = self._points
        distance, index = nearest.query(lon, lat)
        if len(self.field.grid.dims) == 1:
            return values[index], distance
        # A swath ends about one pixel past its last centre; three neighbours span its longer side.
        reach, _ = nearest.query(own_lon[index], own_lat[index], rank=min(4, values.size))
        return np.where(distance <= reach, values[index], np.nan), 0.0

    @cached_property
    def _points(self) -> tuple[NearestPoint, np.ndarray, np.ndarray, np.ndarray]:
        (lon, lat), values = self.field.grid.lonlat(), self.field.values(slice(None))
        usable = np.isfinite(lon) & (np.isfinite(values) | (values.ndim > 1))
        return NearestPoint(lon[usable], lat[usable]), values[usable], lon[usable], lat[usable]


def sample_first(samplers: list[Sampler], lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return each place's value in the first grid that has one, else at the nearest point."""
    values, best = np.full(len(lon), np.nan), np.full(len(lon), np.inf)
    for sampler in samplers:
        unsettled = np.flatnonzero(best > 0)
        found, distance = sampler.lookup(lon[unsettled], lat[unsettled])
        closer = np.isfinite(found) & (distance < best[unsettled])
        values[unsettled[closer]], best[unsettled[closer]] = found[closer], distance[closer]
    return values


def _nearest_cell(axis: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the index of the cell that holds each position, or -1."""
    order = np.argsort(axis)
    centers = axis[order]
    if len(centers) == 1:
        return np.where(np.isclose(positions, centers[0]), 0, -1)
    # The outer edges get a hair more, so that rounding opens no crack along a global grid's seam.
    margins = 0.501 * (centers[1] - centers[0]), 0.501 * (centers[-1] - centers[-2])
    inside = (positions >= centers[0] - margins[0]) & (positions <= centers[-1] + margins[1])
    return np.where(inside, order[np.searchsorted((centers[1:] + centers[:-1]) / 2, positions)], -1)
