"""One variable of one input at one time and level, with its places."""

import math
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from msss.errors import InputError, unknown_name
from msss.io import goes
from msss.io.cf.coordinates import EASTING, LATITUDE, LONGITUDE, NORTHING, coordinate_pairs, locate
from msss.io.cf.quality import is_flag
from msss.io.formats.arrays import describe_dataset, describe_geotiff
from msss.io.formats.netcdf import describe_netcdf
from msss.io.formats.tables import describe_table, is_table
from msss.io.grid import Grid, check_size
from msss.io.slices import ChoiceNeededError, choose_levels, choose_time, listing, time_axis
from msss.io.sources import expand_paths, short_name
from msss.io.variables import Catalog, Variable

Source = str | xr.Dataset
_LABEL_COLUMNS = r"(.*[_ ])?(id|index|station|date|time)|column \d+|satellite_lon"


@dataclass(frozen=True, eq=False)
class Field:
    """A map or a list of points, not read yet. `index` fixes its other dimensions."""

    catalog: Catalog
    variable: Variable
    grid: Grid
    index: dict[str, int]
    time: str | None
    level: str
    missing: Sequence[float]

    def raw(self, rows: slice, columns: slice = slice(None)) -> np.ndarray:
        """Read the stored numbers of a window."""
        window = dict(zip(self.grid.dims, (rows, columns), strict=False))
        shape = [
            len(range(size)[part])
            for size, part in zip(self.grid.shape, window.values(), strict=True)
        ]
        return np.broadcast_to(self.variable.raw(self.index | window, self.grid.dims), shape)

    def values(self, rows: slice, where: Any = ...) -> np.ndarray:
        """Read the physical values of some rows, or of a mask `where` within them."""
        return self.physical(self.raw(rows)[where])

    def physical(self, raw: np.ndarray) -> np.ndarray:
        """Unpack stored numbers, blanking also those that the user calls missing."""
        values = self.variable.physical(raw)
        for code in self.missing:
            values[np.isclose(values, code, rtol=1e-7, atol=0) | (raw == code)] = np.nan
        return values

    def sibling(self, variable: str | Variable) -> "Field":
        """Return another variable of the same input at the same pixels."""
        if isinstance(variable, str):
            variable = self.catalog.get(variable, self.variable.group)
        if not variable.lies_on(self.variable):
            raise InputError(
                f"{self.catalog.label}: {variable.base_name!r} has the dimensions {variable.dims}, "
                f"not {self.variable.dims}. Give it as FILE:VARIABLE to sample it by place."
            )
        return replace(self, variable=variable)


def describe(source: Source) -> Catalog:
    """List what an input holds."""
    if isinstance(source, xr.Dataset):
        return goes.with_gsa_conventions(describe_dataset(source))
    if is_table(source):
        return describe_table(source)
    if short_name(source).casefold().endswith((".tif", ".tiff")):
        return describe_geotiff(source)
    return goes.with_gsa_conventions(describe_netcdf(source))


def open_field(
    catalog: Catalog,
    variable: str | None = None,
    *,
    time: Any = None,
    level: Any = None,
    group: str | None = None,
    crs: Any = None,
    missing: Sequence[float] = (),
    helpers: Collection[str] = (),
) -> Field:
    """Pick a field. `helpers` name variables with other jobs, which are never the default."""
    chosen = choose_variable(catalog, variable, group, helpers)
    if 0 in chosen.sizes.values():
        raise InputError(f"{catalog.label}: {chosen.base_name!r} is empty. Give a file with data.")
    grid = locate(catalog, chosen, crs)
    check_size(grid.shape[0], math.prod(grid.shape[1:]), f"Cut {catalog.label} into tiles.")
    time_dim, times = time_axis(catalog, chosen, grid.dims)
    step = choose_time(catalog.label, times, time)
    others = [dim for dim in chosen.dims if dim not in (*grid.dims, time_dim)]
    index, level_text = choose_levels(catalog, chosen, others, level)
    if time_dim is not None:
        index[time_dim] = step
    date = times[step] if times and "T" in times[step] else None
    return Field(catalog, chosen, replace(grid, index=index), index, date, level_text, missing)


def open_places(
    catalog: Catalog, variable: str | None = None, group: str | None = None, crs: Any = None
) -> Field:
    """Return an empty field at an input's pixels, for when only its places matter."""
    fields = [] if catalog.is_table else candidate_fields(catalog)
    if variable or group or len({tuple(_spatial_dims(catalog, item)) for item in fields}) > 1:
        template = choose_variable(catalog, variable, group)
    elif fields:
        template = fields[0]
    else:
        axes = [
            item for item in catalog.variables.values() if catalog.is_table or _is_coordinate(item)
        ]
        sizes = {dim: size for axis in reversed(axes) for dim, size in axis.sizes.items()}
        template = Variable("the places", sizes, np.dtype(float), {}, None)
    grid = locate(catalog, template, crs)
    check_size(grid.shape[0], math.prod(grid.shape[1:]), f"Cut {catalog.label} into tiles.")
    index = {dim: 0 for dim in template.dims if dim not in grid.dims}
    empty = replace(template, sizes=dict(zip(grid.dims, grid.shape, strict=True)), store=None)
    return Field(catalog, empty, replace(grid, index=index), index, None, "", ())


def list_times(
    path: str | os.PathLike, variable: str | None = None, group: str | None = None
) -> list[str]:
    """Return a file's times as ISO text, without reading its field.

    Entry ``i`` is what ``read(path, time=i)`` reads. Steps without a date are named by their
    index, and the list is empty if the file gives no time at all.
    """
    catalog = describe(expand_paths(path)[0])
    if catalog.is_table:
        return []
    chosen = choose_variable(catalog, variable, group)
    return time_axis(catalog, chosen, _spatial_dims(catalog, chosen))[1]


def candidate_fields(catalog: Catalog) -> list[Variable]:
    """List the variables that a user might want mapped."""
    variables = catalog.variables.values()
    supporting = {
        name.rpartition("/")[2]
        for variable in variables
        for key in ("coordinates", "bounds", "ancillary_variables")
        for name in variable.text(key).split()
    }
    fields = [
        variable
        for variable in variables
        if variable.dims
        and variable.base_name not in (*supporting, *variable.dims[: not catalog.is_table])
        if not is_flag(variable)
        and not _is_coordinate(variable)
        and " since " not in variable.text("units")
    ]
    located = [variable for variable in fields if _spatial_dims(catalog, variable)]
    if catalog.is_table and located:
        coordinates = [
            item for pair in coordinate_pairs(catalog, located[0]) for item in pair or ()
        ]
        return [column for column in located if column not in coordinates]
    return located or [variable for variable in fields if len(variable.dims) > 1]


def choose_variable(
    catalog: Catalog, name: str | None, group: str | None, helpers: Collection[str] = ()
) -> Variable:
    """Return the named variable, or else the input's one main field."""
    if group is not None:
        group = f"/{group.strip('/')}".rstrip("/")
        groups = dict.fromkeys(variable.group for variable in catalog.variables.values())
        if group not in groups:
            error = unknown_name("group", group, [path or "/" for path in groups])
            raise InputError(f"{catalog.label}: {error}")
    if name is not None:
        chosen = catalog.get(name, group)
        if group in (None, chosen.group):
            return chosen
        raise InputError(f"{catalog.label}: {name!r} is not in {group or '/'!r}. Leave group out.")

    taken = [catalog.find(helper) for helper in helpers]
    fields = [
        item
        for item in candidate_fields(catalog)
        if item not in taken and group in (None, item.group)
    ]
    if catalog.is_table:
        main = [item for item in fields if not re.fullmatch(_LABEL_COLUMNS, item.name.casefold())]
    else:
        main = [item for item in fields if item.name in goes.MAIN_FIELDS and goes.is_goes(catalog)]
    if len(main or fields) == 1 and (main or not catalog.is_table):
        return (main or fields)[0]
    if not fields:
        raise InputError(f"{catalog.label} has no numeric field with coordinates. Check the file.")
    names = listing([item.name for item in fields], most=60)
    raise ChoiceNeededError(
        f"{catalog.label} has no single main field. Choose a variable from: {names}."
    )


def _is_coordinate(variable: Variable) -> bool:
    return any(
        role.attribute_score(variable) or role.name_score(variable.base_name) == 2
        for role in (LONGITUDE, LATITUDE, EASTING, NORTHING)
    )


def _spatial_dims(catalog: Catalog, variable: Variable) -> list[str]:
    lonlat, xy = coordinate_pairs(catalog, variable)
    spanned = {dim for coordinate in lonlat or xy or () for dim in coordinate.dims}
    return [dim for dim in variable.dims if dim in spanned][-2:]
