"""The formats behind `write_grid`, each with the same write, close and verify."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np

from msss.errors import InputError
from msss.io.grid import Grid
from msss.io.pixels import CHUNK_SIDE
from msss.io.write.deflate import shuffled_and_deflated
from msss.runtime.extras import import_extra
from msss.runtime.lock import NETCDF_LOCK

_MAX_BANDS = 65_535
_MOST_WAITING = 256


@dataclass(frozen=True, eq=False)
class Array:
    """A variable to create, with its `values` if they are known now."""

    dims: tuple[str, ...]
    dtype: np.dtype
    attrs: dict[str, Any]
    values: Any = None

    @property
    def typed_attrs(self) -> dict[str, Any]:
        """The attributes, with flag values in the variable's own type, as CF asks."""
        flags = self.attrs.get("flag_values")
        return self.attrs | ({"flag_values": np.array(flags, self.dtype)} if flags else {})

    def chunks(self, grid: Grid) -> tuple[int, ...]:
        """Return a chunk shape that tiles fill exactly, so that none is compressed twice."""
        spatial = tuple(min(size, CHUNK_SIDE ** (3 - len(grid.shape))) for size in grid.shape)
        return (1,) * (len(self.dims) - len(spatial)) + spatial


@dataclass(frozen=True, eq=False)
class Blueprint:
    """Everything that a file declares before its first block."""

    grid: Grid
    sizes: dict[str, int]
    coordinates: dict[str, Array]
    fields: dict[str, Array]
    attrs: dict[str, Any]
    times: Sequence[str] = ()


class HeldArrays:
    """The variables in memory."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.arrays = {
            name: np.full(
                [blueprint.sizes[dim] for dim in array.dims],
                np.nan if array.dtype.kind == "f" else 0,
                array.dtype,
            )
            for name, array in (blueprint.coordinates | blueprint.fields).items()
            if array.values is None
        }

    def write(self, name: str, key: tuple, block: np.ndarray) -> None:
        """Store a block."""
        self.arrays[name][key] = block


class NetcdfFile:
    """A compressed NetCDF-4 file. netCDF4 declares it, and h5py stores the chunks deflated here."""

    def __init__(self, path: Path, blueprint: Blueprint) -> None:
        self._path, self._attrs = path, blueprint.attrs
        # Chunks, and how many cells each lacks. h5py crashes if its own cache meets a full disk.
        self._waiting: dict[tuple[str, tuple[int, ...]], tuple[Any, Any]] = {}
        with NETCDF_LOCK, netCDF4.Dataset(path, "w") as dataset:
            for dim, size in blueprint.sizes.items():
                dataset.createDimension(dim, size)
            for name, array in (blueprint.coordinates | blueprint.fields).items():
                if array.values is not None:
                    stored = dataset.createVariable(name, array.dtype, array.dims)
                    stored[...] = array.values
                else:
                    stored = dataset.createVariable(
                        name,
                        array.dtype,
                        array.dims,
                        compression="zlib",
                        complevel=1,
                        shuffle=True,
                        chunksizes=array.chunks(blueprint.grid),
                        fill_value=np.nan if array.dtype.kind == "f" else 0,
                    )
                    if array.dtype.kind != "f":  # unwritten cells stay 0, which is not "missing"
                        dataset.sync()
                        stored.delncattr("_FillValue")
                stored.setncatts(array.typed_attrs)
        with NETCDF_LOCK:
            self._file = h5py.File(path, "r+", rdcc_nbytes=0)
            # NetCDF renames a variable that has the name of a dimension but is not its axis.
            self._stored = {
                name.removeprefix("_nc4_non_coord_"): (stored, stored.shape, stored.chunks)
                for name, stored in self._file.items()
                if stored.compression
            }

    def write(self, name: str, key: tuple, block: np.ndarray) -> None:
        """Store a block."""
        stored, shape, sides = self._stored[name]
        axes = [np.atleast_1d(np.arange(size)[at]) for size, at in zip(shape, key, strict=True)]
        block = np.reshape(block, [*map(len, axes)])
        with NETCDF_LOCK:
            for parts in product(*map(_by_chunk, axes, sides)):
                corner, given, inner = zip(*parts, strict=True)
                ends, part = np.minimum(np.add(corner, sides), shape), block[given]
                chunk, missing = self._waiting.pop((name, corner), (None, np.prod(ends - corner)))
                if chunk is None:
                    chunk = np.zeros(sides, stored.dtype)
                    if part.size < missing:
                        chunk[*map(slice, ends - corner)] = stored[*map(slice, corner, ends)]
                chunk[inner] = part
                self._waiting[name, corner] = chunk, missing - part.size
                if part.size >= missing:
                    self._store(name, corner)
                elif len(self._waiting) > _MOST_WAITING:
                    self._store(*next(iter(self._waiting)))

    def _store(self, name: str, corner: tuple[int, ...]) -> None:
        deflated = shuffled_and_deflated(self._waiting.pop((name, corner))[0])
        self._stored[name][0].id.write_direct_chunk(corner, deflated)

    def close(self) -> None:
        """Flush everything to disk."""
        with NETCDF_LOCK:
            with self._file:
                for key in [*self._waiting]:
                    self._store(*key)
            with netCDF4.Dataset(self._path, "a") as dataset:
                dataset.setncatts(self._attrs)

    def verify(self) -> None:
        """Do nothing: the library reports every failed write."""


def _by_chunk(positions: np.ndarray, side: int) -> Iterator[tuple[int, slice, Any]]:
    """Yield each chunk's start along an axis, which rising `positions` it holds, and where."""
    cuts = np.flatnonzero(np.diff(positions // side, prepend=-1, append=-1))
    for first, stop in pairwise(cuts):
        start = int(positions[first] // side * side)
        inner = positions[first:stop] - start
        is_run = inner[-1] - inner[0] == len(inner) - 1
        yield start, slice(first, stop), slice(inner[0], inner[-1] + 1) if is_run else inner


class ZarrStore:
    """A Zarr store that xarray opens."""

    def __init__(self, path: Path, blueprint: Blueprint) -> None:
        self._zarr = import_extra("zarr", "zarr", "Writing Zarr")
        # Format 2 has consolidated metadata in its specification, and GDAL reads it.
        self._group = self._zarr.open_group(path, mode="w", zarr_format=2)
        self._attrs = blueprint.attrs
        for name, array in (blueprint.coordinates | blueprint.fields).items():
            shape = tuple(blueprint.sizes[dim] for dim in array.dims)
            stored = self._group.create_array(
                name,
                shape=shape,
                dtype=array.dtype,
                chunks=array.chunks(blueprint.grid) if array.values is None else shape,
                fill_value=np.nan if array.dtype.kind == "f" else None,
                attributes=array.attrs | {"_ARRAY_DIMENSIONS": array.dims},
            )
            if array.values is not None:
                stored[...] = array.values

    def write(self, name: str, key: tuple, block: np.ndarray) -> None:
        """Store a block."""
        self._group[name][key] = block

    def close(self) -> None:
        """Gather the metadata in one file."""
        self._group.update_attributes(self._attrs)
        self._zarr.consolidate_metadata(self._group.store, zarr_format=2)

    def verify(self) -> None:
        """Do nothing: the library reports every failed write."""


class GeoTiffFile:
    """A north-up GeoTIFF with one named band for each variable, draw and time."""

    def __init__(self, path: Path, blueprint: Blueprint) -> None:
        self._rasterio = import_extra("rasterio", "geotiff", "Writing GeoTIFF")
        grid, fields = blueprint.grid, blueprint.fields
        if not (grid.has_axes and _is_even(grid.x) and _is_even(grid.y)):
            raise InputError(
                f"Cannot write {path.name}: a GeoTIFF holds one evenly spaced grid, which this is "
                "not. Write NetCDF (.nc) instead."
            )
        times, draws = blueprint.times or [""], range(blueprint.sizes.get("draw", 0))
        bands = [
            (name, f"{draw} {time}".strip())
            for name, array in fields.items()
            for draw in (draws if "draw" in array.dims else [""])
            for time in times
        ]
        if len(bands) > _MAX_BANDS:
            raise InputError(
                f"Cannot write {path.name}: a GeoTIFF holds {_MAX_BANDS:,} bands, and this needs "
                f"{len(bands):,}. Write NetCDF (.nc) instead."
            )
        self._path, self._grid, self._attrs = path, grid, blueprint.attrs
        self._first_bands = {name: [field for field, _ in bands].index(name) + 1 for name in fields}
        self._shapes = {
            name: [blueprint.sizes[dim] for dim in fields[name].dims[:-2]] for name in fields
        }
        self._finite_cells: dict[tuple, int] = {}
        width, height = (np.ptp(axis) / (len(axis) - 1) for axis in (grid.x, grid.y))
        west, north = grid.x.min() - width / 2, grid.y.max() + height / 2
        self._raster = self._rasterio.open(
            path,
            "w",
            driver="GTiff",
            width=len(grid.x),
            height=len(grid.y),
            count=len(bands),
            dtype=np.result_type("f4", *(array.dtype for array in fields.values())),
            crs=grid.crs.to_wkt(),
            transform=self._rasterio.Affine(width, 0, west, 0, -height, north),
            nodata=np.nan,
            compress="deflate",
            zlevel=1,
            predictor=3,
            interleave="band",
            bigtiff="if_safer",
            tiled=min(grid.shape) > CHUNK_SIDE,
            sparse_ok=True,
        )
        for band, (name, time) in enumerate(bands, start=1):
            self._raster.set_band_description(band, f"{name} {time}".strip())
            self._raster.set_band_unit(band, fields[name].attrs.get("units", ""))

    def write(self, name: str, key: tuple, block: np.ndarray) -> None:
        """Store a block, turned so that north is up and east is right."""
        step = np.ravel_multi_index((0, *key[:-2]), (1, *self._shapes[name]))
        grid, band = self._grid, self._first_bands[name] + int(step)
        window = [part.indices(size)[:2] for part, size in zip(key[-2:], grid.shape, strict=True)]
        if grid.transposed:
            block, window = block.T, window[::-1]
        for axis, ordered in enumerate((-grid.y, grid.x)):
            if ordered[0] > ordered[-1]:
                block = np.flip(block, axis)
                window[axis] = (len(ordered) - window[axis][1], len(ordered) - window[axis][0])
        block = block.astype(self._raster.dtypes[0])
        self._finite_cells[band, tuple(window)] = np.isfinite(block).sum()
        self._raster.write(block, band, window=tuple(window))

    def close(self) -> None:
        """Flush everything to disk."""
        with self._raster:
            self._raster.update_tags(**self._attrs)

    def verify(self) -> None:
        """Read the file back, because GDAL only logs a write that fails as it closes."""
        with self._rasterio.open(self._path) as raster:
            for (band, window), count in self._finite_cells.items():
                if np.isfinite(raster.read(band, window=window)).sum() != count:
                    raise OSError("the file is incomplete")


def _is_even(axis: np.ndarray) -> bool:
    if len(axis) < 2:
        return False
    even, step = np.linspace(axis[0], axis[-1], len(axis), retstep=True)
    return bool(np.abs(axis - even).max() < abs(step) / 20)
