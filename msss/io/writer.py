"""Grids written block by block as CF NetCDF, Zarr or GeoTIFF."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cftime
import numpy as np

from msss import __version__
from msss.errors import InputError, unknown_name
from msss.geo.projections import LONLAT
from msss.io.cf.mappings import axis_attributes, mapping_attributes
from msss.io.grid import Grid
from msss.io.grid_files import Array, GeoTiffFile, Layout, NetcdfFile, ZarrStore
from msss.runtime.atomic import atomic_path

_FORMATS: dict[str, Any] = {
    ".nc": NetcdfFile,
    ".nc4": NetcdfFile,
    ".zarr": ZarrStore,
    ".tif": GeoTiffFile,
    ".tiff": GeoTiffFile,
}
_TIME_UNITS = "seconds since 1970-01-01 00:00:00"


class GridWriter:
    """An open output of `write_grid`."""

    def __init__(self, path: object, file: Any, stacked: bool) -> None:
        self._path, self._file, self._stacked = path, file, stacked

    def write(self, rows: slice, blocks: Mapping[str, np.ndarray], time: int | None = None) -> None:
        """Store some whole rows of each named variable, at step `time` if times are stacked."""
        if self._stacked and time is None:
            raise ValueError("A stacked grid needs the index of the time to write.")
        with _disk_errors(self._path):
            for name, block in blocks.items():
                self._file.write(name, (time, rows) if self._stacked else (rows,), block)


@contextmanager
def write_grid(
    path: str | os.PathLike,
    grid: Grid,
    variables: Mapping[str, Mapping[str, Any]],
    *,
    attrs: Mapping[str, Any] | None = None,
    times: Sequence[str] | None = None,
    dtypes: Mapping[str, Any] | None = None,
) -> Iterator[GridWriter]:
    """Open a georeferenced output, which appears at `path` only once the block succeeds.

    Parameters
    ----------
    path : path
        Ends in .nc, .zarr or .tif.
    grid : Grid
        The places of the cells.
    variables : mapping
        The attributes of each variable, by name.
    attrs : mapping, optional
        Global attributes. Without `times`, an ISO "time" among them also becomes a coordinate.
    times : list of str, optional
        ISO times along a leading dimension.
    dtypes : mapping, optional
        The type of any variable that is not float32. Unwritten cells are NaN, or 0 in integers.
    """
    suffix = Path(path).suffix.casefold()
    if suffix not in _FORMATS:
        raise InputError(f"Cannot write {path}. {unknown_name('file ending', suffix, _FORMATS)}")
    attrs = {"Conventions": "CF-1.8", "source": f"msss {__version__}", **(attrs or {})}
    coordinates = _space_coordinates(grid)
    if "time" not in grid.dims:
        coordinates |= _time_coordinate(times, attrs.get("time"))
    links = {
        "grid_mapping": "crs" if grid.has_axes else None,
        "coordinates": " ".join(
            name for name, array in coordinates.items() if array.dims != (name,)
        )
        or None,
    }
    sizes = ({} if times is None else {"time": len(times)}) | dict(
        zip(grid.dims, grid.shape, strict=True)
    )
    fields = {
        name: Array(
            tuple(sizes), np.dtype((dtypes or {}).get(name, "f4")), storable({**own, **links})
        )
        for name, own in variables.items()
    }
    layout = Layout(grid, sizes, coordinates, fields, storable(attrs))
    # GDAL keeps what a GeoTIFF cannot hold in a side file, and an old one would override ours.
    with atomic_path(path, stale=[f"{Path(path).name}.aux.xml"]) as temporary:
        with _disk_errors(path):
            file = _FORMATS[suffix](temporary, layout)
        try:
            if grid.places is not None and not isinstance(file, GeoTiffFile):
                for rows in grid.row_blocks():
                    lonlat = dict(zip(_place_names(grid), grid.stored_lonlat(rows), strict=True))
                    GridWriter(path, file, stacked=False).write(rows, lonlat)
            yield GridWriter(path, file, stacked=times is not None)
        except BaseException:
            with suppress(OSError, RuntimeError):
                file.close()
            raise
        with _disk_errors(path):
            file.close()
            file.verify()


def storable(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return attributes that every format can hold: numbers, lists of numbers and text."""
    result = {}
    for key, value in attrs.items():
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
            value = ", ".join(value)
        elif isinstance(value, list | tuple) and all(
            isinstance(item, int | float) for item in value
        ):
            value = list(value)
        elif isinstance(value, int):
            value = int(value) if abs(value) < 2**63 else str(value)
        elif value is not None and not isinstance(value, str | float):
            value = json.dumps(value, default=str)
        if value not in (None, ""):
            result[key] = value
    return result


def _place_names(grid: Grid) -> tuple[str, str]:
    return ("longitude", "latitude") if {"lon", "lat"} & set(grid.dims) else ("lon", "lat")


def _space_coordinates(grid: Grid) -> dict[str, Array]:
    arrays = {}
    if grid.has_axes:
        dims = grid.dims if grid.transposed else grid.dims[::-1]
        for dim, values, attrs in zip(
            dims, (grid.x, grid.y), axis_attributes(grid.crs), strict=True
        ):
            arrays[dim] = Array((dim,), values.dtype, attrs, values)
        arrays["crs"] = Array(
            (), np.dtype("i4"), storable(mapping_attributes(grid.crs)), np.int32(0)
        )
    if grid.places is not None:
        for name, attrs in zip(_place_names(grid), axis_attributes(LONLAT), strict=True):
            del attrs["axis"]
            arrays[name] = Array(grid.dims, np.dtype("f8"), attrs)
    return arrays


def _time_coordinate(times: Sequence[str] | None, single: Any) -> dict[str, Array]:
    texts = [single] if times is None else times
    parts = [
        re.match(r"(\d{4})-(\d\d)-(\d\d)(?:.(\d\d):(\d\d)(?::(\d\d))?)?", str(text))
        for text in texts
    ]
    if not all(parts):
        return {}
    numbers: list[Any] = [[int(number) for number in part.groups("0")] for part in parts if part]
    make_date: Any = cftime.datetime
    # Climate models have a 30th of February.
    calendar = "proleptic_gregorian"
    try:
        dates = [make_date(*row, calendar=calendar) for row in numbers]
    except ValueError:
        calendar = "360_day"
        dates = [make_date(*row, calendar=calendar) for row in numbers]
    seconds = np.asarray(cftime.date2num(dates, _TIME_UNITS, calendar), dtype=np.float64)
    attrs = {"standard_name": "time", "units": _TIME_UNITS, "calendar": calendar, "axis": "T"}
    if times is None:
        return {"time": Array((), seconds.dtype, attrs, seconds[0])}
    return {"time": Array(("time",), seconds.dtype, attrs, seconds)}


@contextmanager
def _disk_errors(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # HDF5 reports a full disk as a RuntimeError
        raise InputError(
            f"Cannot write {path} ({error}). Nothing was changed. Check that the disk has room."
        ) from None
