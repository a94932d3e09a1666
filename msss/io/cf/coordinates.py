"""Finding a variable's coordinates by their attributes or, failing those, their names."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from pyproj import CRS

from msss.errors import InputError
from msss.geo.projections import LONLAT, get_crs, is_lonlat
from msss.io.cf.mappings import find_mapping, in_axis_units, is_scan_angle, mapping_crs
from msss.io.grid import Grid, Places, degrees
from msss.io.variables import Catalog, Variable

Pair = tuple[Variable, Variable]


class NoCoordinatesError(InputError):
    """Nothing says where on the Earth an array lies."""


@dataclass(frozen=True, eq=False)
class Role:
    """The marks of one kind of coordinate, as patterns on lower-case text."""

    names: str
    attributes: dict[str, str]

    def name_score(self, name: str) -> int:
        """Score 2 for a name such as "Lat (°N)", 1 for one such as "station_lat", else 0."""
        words = _words(name)
        found = any(re.fullmatch(self.names, word) for word in words)
        return (2 if len(words) == 1 else 1) if found else 0

    def attribute_score(self, variable: Variable) -> int:
        """Count the attributes that declare this role."""
        return sum(
            re.fullmatch(pattern, variable.text(key).casefold()) is not None
            for key, pattern in self.attributes.items()
        )


LONGITUDE = Role(
    "x?long?|lons|lng|longitudes?",
    {"units": "degrees?[_ ]?e(ast)?", "standard_name": "longitude", "_CoordinateAxisType": "lon"},
)
LATITUDE = Role(
    "x?lat|lats|latitudes?",
    {"units": "degrees?[_ ]?n(orth)?", "standard_name": "latitude", "_CoordinateAxisType": "lat"},
)
EASTING = Role("xc?|rlon|easting", {"standard_name": "projection_x_.*|grid_longitude", "axis": "x"})
NORTHING = Role(
    "yc?|rlat|northing", {"standard_name": "projection_y_.*|grid_latitude", "axis": "y"}
)


def coordinate_pairs(catalog: Catalog, variable: Variable) -> tuple[Pair | None, Pair | None]:
    """Return a variable's (longitude, latitude) and its (x, y); either may be None."""
    lon, lat, x, y = (
        _best(catalog, variable, role) for role in (LONGITUDE, LATITUDE, EASTING, NORTHING)
    )
    lonlat = (lon, lat) if lon and lat and lon is not lat else None
    xy = (x, y) if x and y and x is not y else None
    return lonlat, None if xy == lonlat else xy


def locate(catalog: Catalog, variable: Variable, crs: Any = None) -> Grid:
    """Work out where a variable's pixels lie. A given `crs` overrides what the file says."""
    label, (lonlat, xy) = catalog.label, coordinate_pairs(catalog, variable)
    if crs is not None and (pair := xy or lonlat):
        system = get_crs(crs)
        if system.is_geographic:
            pair = lonlat if lonlat and is_lonlat(system) else pair
        elif pair is lonlat:
            _refuse_degrees(label, pair, crs)
        return _grid(label, variable, pair, *in_axis_units(label, system, *pair, declared=True))

    mapping, projected = find_mapping(catalog, variable), None
    if xy and mapping:
        try:
            system = mapping_crs(label, mapping, xy[0])
            projected = _grid(
                label, variable, xy, *in_axis_units(label, system, *xy, declared=False)
            )
        except InputError:
            if lonlat is None:
                raise
    if lonlat:
        grid = _grid(label, variable, lonlat, LONLAT, 1.0)
        if projected is None or grid.has_axes:
            return grid
        # Stored longitudes are surer than a mapping, whose datum is often left out.
        return replace(projected, places=grid.places) if grid.dims == projected.dims else projected
    if projected:
        return projected
    if xy and is_scan_angle(xy[0]):
        raise InputError(
            f"{label}: {variable.base_name!r} has scan angles but no grid mapping. Give the CRS "
            "(crs), or in xarray open the file with decode_coords='all'."
        )
    if xy:
        raise NoCoordinatesError(
            f"{label}: nothing says what {xy[0].base_name!r} and {xy[1].base_name!r} measure. Give "
            "their CRS (crs): 'EPSG:4326' for degrees, or a projection such as 'EPSG:32633'."
        )
    raise NoCoordinatesError(
        f"{label}: found no coordinates for {variable.base_name!r}. It needs variables with the "
        "units degrees_east and degrees_north, or x and y axes with a grid mapping."
    )


@lru_cache(maxsize=4096)
def _words(name: str) -> list[str]:
    """Split a name, less any unit in brackets, at punctuation and camelCase."""
    bare = re.sub(r"[(\[].*", "", name)
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", bare).casefold())


def _best(catalog: Catalog, variable: Variable, role: Role) -> Variable | None:
    listed = [name.rpartition("/")[2] for name in variable.text("coordinates").split()]
    ranked = []
    for other in catalog.variables.values():
        if other is variable or not other.lies_on(variable):
            continue
        if not set(other.dims) & set(variable.dims):
            continue
        declared, named = role.attribute_score(other), role.name_score(other.base_name)
        if role in (LONGITUDE, LATITUDE) and other.text("standard_name").startswith("grid_"):
            continue
        if declared or named == 2 or (named and (catalog.is_table or other.base_name in listed)):
            is_listed = other.base_name in listed or other.dims == (other.base_name,)
            rank = (is_listed, named == 2, len(other.dims), declared, other.group == variable.group)
            ranked.append((rank, other))
    top = max((rank for rank, _ in ranked), default=None)
    best = [other for rank, other in ranked if rank == top]
    if len(best) > 1 and role in (LONGITUDE, LATITUDE):
        raise InputError(
            f"{catalog.label}: {' and '.join(repr(other.name) for other in best)} could each be "
            "the same coordinate. Rename or remove all but one."
        )
    return best[0] if len(best) == 1 else None


def _grid(label: str, variable: Variable, pair: Pair, crs: CRS, scale: float) -> Grid:
    x, y = pair
    dims = [dim for dim in variable.dims if dim in x.dims or dim in y.dims]
    if len(dims) > 2:  # coordinates repeated along time
        long = [dim for dim in dims if variable.sizes[dim] > 1]
        dims = (long if len(long) > 1 else dims)[-2:]
    grid = Grid(tuple(dims), tuple(variable.sizes[dim] for dim in dims))
    if len(dims) < 2 or len(x.dims) > 1 or len(y.dims) > 1:
        return replace(grid, places=Places(label, x, y, crs, scale))
    # Axes have no gaps, and their declared range is often stale (0..360 after a shift to ±180).
    x_values, y_values = (axis.unpack(axis.raw({}, axis.dims)) * scale for axis in pair)
    if crs.is_geographic:
        degrees(label, x, x_values, 720)
        y_values = degrees(label, y, y_values, 90)
    return replace(grid, crs=crs, x=x_values, y=y_values, transposed=x.dims[0] == dims[0])


def _refuse_degrees(label: str, pair: Pair, crs: Any) -> None:
    sample = {dim: slice(1000) for coordinate in pair for dim in coordinate.dims}
    lon, lat = (np.abs(coordinate.values(sample)) for coordinate in pair)
    if not (np.any(lon > 360) or np.any(lat > 90)):
        raise InputError(
            f"{label}: {pair[0].base_name!r} and {pair[1].base_name!r} look like degrees, but the "
            f"CRS {crs!r} is projected. Leave crs out, or name the coordinates x and y."
        )
