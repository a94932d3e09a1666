"""Grids written tile by tile: as CF NetCDF, Zarr or GeoTIFF, or as an xarray Dataset."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from pyproj import CRS

from msss import __version__
from msss.data.times import TIME_UNITS, Times, from_seconds, to_seconds
from msss.errors import InputError, unknown_name
from msss.geo.projections import LONLAT, is_lonlat
from msss.io.cf.mappings import axis_attributes, mapping_attributes
from msss.io.formats.netcdf import describe_netcdf
from msss.io.grid import Grid
from msss.io.pixels import Tile
from msss.io.timeline import STEP_NAME
from msss.io.write.files import Array, Blueprint, GeoTiffFile, HeldArrays, NetcdfFile, ZarrStore
from msss.runtime.atomic import atomic_path
from msss.runtime.scratch import temporary_folder

_FORMATS: dict[str, Any] = {
    ".nc": NetcdfFile,
    ".nc4": NetcdfFile,
    ".zarr": ZarrStore,
    ".tif": GeoTiffFile,
    ".tiff": GeoTiffFile,
}
_DASK_CHUNK_CELLS = 4_000_000
TIME_BOUNDS = "time_bnds"
# A lone scene of a shorter period is a snapshot. It gets no bounds, which CF checkers warn of.
_SCAN_SECONDS = 3600
# Spellings that products use and CF does not know: the attribute, a pattern and CF's own.
_NOT_CF = (
    (
        "units",
        r"(.+, *)?(no units?|none|n/a|-|\w+less|fraction|\(0 ?- ?1\)|reflectance|[ne]d?vi)",
        "1",
    ),
    ("units", r"(°|deg(ree)?s?\.?) (c|celsius|centigrade)", "degC"),
    ("units", r"(°|deg(ree)?s?\.?) (f|fahrenheit)", "degF"),
    ("units", r"(°|deg(ree)?s?\.?) (k|kelvin)", "K"),
    (
        "standard_name",
        "atmosphere_extinction_optical_thickness_due_to_ambient_aerosol",
        "atmosphere_optical_thickness_due_to_ambient_aerosol_particles",
    ),
)


class GridWriter:
    """An open output of `write_grid`."""

    def __init__(self, path: object, file: Any, blueprint: Blueprint) -> None:
        self._path, self._file, self._blueprint = path, file, blueprint

    def write(
        self,
        tile: Tile | slice,
        blocks: Mapping[str, np.ndarray],
        time: int | None = None,
        draw: int | None = None,
        band: int | None = None,
    ) -> None:
        """Store a tile, or whole rows, of each named variable, for a `time`, `draw` and `band`."""
        if isinstance(tile, slice):
            tile = (tile, slice(None))[: len(self._blueprint.grid.dims)]
        leading = [index for index in (band, draw) if index is not None]
        with _disk_errors(self._path):
            for name, block in blocks.items():
                is_stacked = self._blueprint.times and name in self._blueprint.fields
                if is_stacked and time is None:
                    raise ValueError("A stacked grid needs the index of the time to write.")
                key = (time, *tile) if is_stacked else tile
                self._file.write(name, (*leading, *key), block)

    def describe(self, attrs: Mapping[str, Any]) -> None:
        """Add global attributes."""
        self._blueprint.attrs.update(storable(attrs))

    @property
    def arrays(self) -> dict[str, Any]:
        """The variables of an output that has no path."""
        return {name: self._file.arrays[name] for name in self._blueprint.fields}

    def dataset(self) -> xr.Dataset:
        """Return an output that has no path, as xarray would open its file."""

        def variable(name: str, array: Array) -> xr.Variable:
            values = self._file.arrays[name] if array.values is None else array.values
            attrs = {key: item for key, item in array.typed_attrs.items() if key != "coordinates"}
            encoding = {key: attrs.pop(key) for key in ["grid_mapping"] if key in attrs}
            if array.values is not None:
                encoding["_FillValue"] = None
            if name in ("time", TIME_BOUNDS) and clock:
                texts = from_seconds(np.ravel(values), clock["calendar"])
                values = Times(texts, clock["calendar"]).values().reshape(np.shape(values))
                attrs = {key: item for key, item in attrs.items() if key not in clock}
                encoding |= clock | {"dtype": array.dtype}
            return xr.Variable(array.dims, values, attrs, encoding)

        time = self._blueprint.coordinates.get("time")
        clock = {
            key: time.attrs[key] for key in ("units", "calendar") if time and key in time.attrs
        }
        fields, coordinates = (
            {name: variable(name, array) for name, array in arrays.items()}
            for arrays in (self._blueprint.fields, self._blueprint.coordinates)
        )
        return xr.Dataset(fields, coordinates, self._blueprint.attrs)


@contextmanager
def write_grid(
    path: str | os.PathLike | None,
    grid: Grid,
    variables: Mapping[str, Mapping[str, Any]],
    *,
    attrs: Mapping[str, Any] | None = None,
    times: Sequence[str] | None = None,
    calendar: str = "standard",
    time_bounds: Mapping[str, tuple[str, str]] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    draws: int = 0,
    bands: tuple[str, np.ndarray] | None = None,
    on_disk: bool = False,
) -> Iterator[GridWriter]:
    """Open a georeferenced output, which appears at `path` only once the block succeeds.

    Parameters
    ----------
    path : path or None
        Ends in .nc, .zarr or .tif. With None, the writer keeps the arrays.
    grid : Grid
        The places of the cells.
    variables : mapping
        The attributes of each variable, by name.
    attrs : mapping, optional
        Global attributes. Without `times`, an ISO "time" among them also becomes a coordinate.
    times : list of str, optional
        ISO times along a leading dimension.
    calendar : str
        The CF calendar of the times.
    time_bounds : mapping, optional
        The ISO start and end of the period that a time stands for. Written if every time has them.
    dtypes : mapping, optional
        The type of any variable that is not float32. Unwritten cells are NaN, or 0 in integers.
    draws : int
        The length of the first dimension, ``draw``, of each variable of ``draws``.
    bands : (str, ndarray), optional
        The name and the labels of a dimension that comes before all others.
    on_disk : bool
        Without a path, keep dask arrays that read a temporary file, which lasts as long as they do.
    """
    source = f"msss {__version__}"
    attrs = {
        "Conventions": "CF-1.8",
        "source": source,
        "history": f"Made by {source}",
        **(attrs or {}),
    }
    coordinates = _space_coordinates(grid)
    if "time" not in grid.dims:
        timeline = Times(times or [str(attrs.get("time"))], calendar)
        coordinates |= _time_coordinates(timeline, time_bounds or {}, is_stacked=bool(times))
    beside = " ".join(
        name for name, array in coordinates.items() if array.dims != (name,) and name != TIME_BOUNDS
    )
    if path is not None:
        variables = {name: _in_cf_spelling(described) for name, described in variables.items()}
    links = {"grid_mapping": "crs" if grid.has_axes else None, "coordinates": beside}
    sizes = ({"time": len(times)} if times else {}) | dict(zip(grid.dims, grid.shape, strict=True))
    fields = {
        name: Array(
            tuple(sizes), np.dtype((dtypes or {}).get(name, "f4")), storable({**described, **links})
        )
        for name, described in variables.items()
    }
    if draws:
        sizes = {"draw": draws} | sizes
        for name in (name for name in fields if name.endswith("draws")):
            fields[name] = replace(fields[name], dims=tuple(sizes))
        coordinates["draw"] = Array(
            ("draw",),
            np.dtype("i4"),
            {"standard_name": "realization", "units": "1"},
            np.arange(draws, dtype="i4"),
        )
    if bands:
        dim, labels = bands
        labels = labels.astype("i4") if labels.dtype.kind == "i" else labels
        sizes[dim], coordinates[dim] = (
            len(labels),
            Array((dim,), labels.dtype, {"long_name": dim}, labels),
        )
        fields = {name: replace(one, dims=(dim, *one.dims)) for name, one in fields.items()}
    sizes |= {"nv": 2} if TIME_BOUNDS in coordinates else {}
    blueprint = Blueprint(grid, sizes, coordinates, fields, storable(attrs), times or ())
    with ExitStack() as stack:
        if path is not None:
            file = stack.enter_context(_file_at(path, blueprint))
        else:
            file = stack.enter_context(_temporary(blueprint)) if on_disk else HeldArrays(blueprint)
        writer = GridWriter(path, file, blueprint)
        if _lists_places(grid) and not isinstance(file, GeoTiffFile):
            locate = grid.lonlat if grid.places is None else grid.stored_lonlat
            for rows in grid.row_blocks():
                writer.write(rows, dict(zip(_place_names(grid), locate(rows), strict=True)))
        yield writer


@contextmanager
def _file_at(path: str | os.PathLike, blueprint: Blueprint) -> Iterator[Any]:
    suffix = Path(path).suffix.casefold()
    if suffix not in _FORMATS:
        raise InputError(f"Cannot write {path}. {unknown_name('file ending', suffix, _FORMATS)}")
    # GDAL keeps what a GeoTIFF cannot hold in a side file, and an old one would override ours.
    with atomic_path(path, stale=[f"{Path(path).name}.aux.xml"]) as temporary:
        with _disk_errors(path):
            file = _FORMATS[suffix](temporary, blueprint)
        try:
            yield file
        except BaseException:
            with suppress(OSError, RuntimeError):
                file.close()
            raise
        with _disk_errors(path):
            file.close()
            file.verify()


class _Owner:
    """Stands for a temporary file, which goes when the last array that holds this does."""


@dataclass(frozen=True, eq=False)
class _TemporaryArray:
    read: Callable[[tuple], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype
    owner: object

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: tuple) -> np.ndarray:
        return self.read(key)


@contextmanager
def _temporary(blueprint: Blueprint) -> Iterator[Any]:
    from dask.array import from_array

    owner = _Owner()
    path = temporary_folder(owner) / "result.nc"
    with _file_at(path, blueprint) as file:
        yield file
    file.arrays, stored = {}, describe_netcdf(str(path)).variables
    for name, array in (blueprint.coordinates | blueprint.fields).items():
        shape = tuple(blueprint.sizes[dim] for dim in array.dims)
        if array.values is None:
            held = _TemporaryArray(stored[name].store.read, shape, array.dtype, owner)
            steps = [1, max(_DASK_CHUNK_CELLS // int(np.prod(blueprint.grid.shape)), 1)]
            sides = [2048 ** (3 - len(blueprint.grid.dims))] * len(blueprint.grid.dims)
            chunks = tuple((steps + sides)[-len(shape) :])
            file.arrays[name] = from_array(held, chunks, name=False, meta=np.empty(0, array.dtype))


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


def _lists_places(grid: Grid) -> bool:
    """Tell whether each cell's degrees are written. Readers of rotated grids expect them."""
    return grid.places is not None or (grid.crs.is_geographic and not is_lonlat(grid.crs))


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
        arrays["crs"] = Array((), np.dtype("i4"), storable(_grid_mapping(grid.crs)), np.int32(0))
    if _lists_places(grid):
        for name, attrs in zip(_place_names(grid), axis_attributes(LONLAT), strict=True):
            del attrs["axis"]
            arrays[name] = Array(grid.dims, np.dtype("f8"), attrs)
    return arrays


def _grid_mapping(crs: CRS) -> dict[str, Any]:
    """Return a grid mapping's attributes, with those that CF asks for and pyproj leaves out."""
    attrs = {"long_name": "coordinate reference system"} | mapping_attributes(crs)
    if attrs.get("grid_mapping_name") == "polar_stereographic" and "standard_parallel" in attrs:
        attrs["latitude_of_projection_origin"] = np.copysign(90, attrs["standard_parallel"])
    if "grid_mapping_name" not in attrs and crs.equals("EPSG:3857"):
        attrs |= {
            "grid_mapping_name": "mercator",
            "longitude_of_projection_origin": 0.0,
            "standard_parallel": 0.0,
            "earth_radius": 6378137.0,
        }
    return attrs


def _time_coordinates(
    timeline: Times, bounds: Mapping[str, tuple[str, str]], is_stacked: bool
) -> dict[str, Array]:
    dims, kept = (("time",), slice(None)) if is_stacked else ((), 0)
    if not timeline.is_dated:
        if not is_stacked:
            return {}
        steps = timeline.values()
        steps = steps.astype("i4") if (steps.astype("i4") == steps).all() else steps.astype("f8")
        return {"time": Array(dims, steps.dtype, {"long_name": STEP_NAME}, steps)}
    calendar, f8 = timeline.calendar, np.dtype("f8")
    clock = {"standard_name": "time", "units": TIME_UNITS, "calendar": calendar, "axis": "T"}
    time = Array(dims, f8, clock, timeline.seconds[kept])
    if not bounds.keys() >= {*timeline.labels}:
        return {"time": time}
    ends = to_seconds([end for text in timeline.labels for end in bounds[text]], calendar)
    if not is_stacked and np.ptp(ends) < _SCAN_SECONDS:
        return {"time": time}
    return {
        "time": replace(time, attrs=clock | {"bounds": TIME_BOUNDS}),
        TIME_BOUNDS: Array((*dims, "nv"), f8, {}, ends.reshape(-1, 2)[kept]),
    }


def _in_cf_spelling(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    for key, pattern, spelling in _NOT_CF:
        if re.fullmatch(pattern, attrs.get(key, ""), re.IGNORECASE):
            attrs = {**attrs, key: spelling, f"original_{key}": attrs[key]}
    return attrs


@contextmanager
def _disk_errors(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # HDF5 reports a full disk as a RuntimeError
        raise InputError(
            f"Cannot write {path} ({error}). Nothing was changed. Check that the disk has room."
        ) from None
