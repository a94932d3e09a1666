"""The three grid formats behind `write_grid`, each with the same write, close and verify."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from msss.errors import InputError
from msss.io.extras import import_extra
from msss.io.grid import Grid
from msss.runtime.lock import NETCDF_LOCK


@dataclass(frozen=True, eq=False)
class Array:
    """A variable to create, with its `values` if they are known now."""

    dims: tuple[str, ...]
    dtype: np.dtype
    attrs: dict[str, Any]
    values: Any = None

    def chunks(self, grid: Grid) -> tuple[int, ...]:
        """Return a chunk shape that a block of rows fills exactly, so none is compressed twice."""
        spatial = (grid.block_rows(), *(min(size, 1024) for size in grid.shape[1:]))
        return (1,) * (len(self.dims) - len(spatial)) + spatial


@dataclass(frozen=True, eq=False)
class Layout:
    """Everything that a file declares before its first block."""

    grid: Grid
    sizes: dict[str, int]
    coordinates: dict[str, Array]
    fields: dict[str, Array]
    attrs: dict[str, Any]


class NetcdfFile:
    """A compressed NetCDF-4 file."""

    def __init__(self, path: Path, layout: Layout) -> None:
        with NETCDF_LOCK:
            self._dataset = netCDF4.Dataset(path, "w")
            self._dataset.setncatts(layout.attrs)
            for dim, size in layout.sizes.items():
                self._dataset.createDimension(dim, size)
            for name, array in (layout.coordinates | layout.fields).items():
                if array.values is not None:
                    stored = self._dataset.createVariable(name, array.dtype, array.dims)
                    stored[...] = array.values
                else:
                    stored = self._dataset.createVariable(
                        name,
                        array.dtype,
                        array.dims,
                        compression="zlib",
                        complevel=1,
                        chunksizes=array.chunks(layout.grid),
                        fill_value=np.nan if array.dtype.kind == "f" else None,
                        chunk_cache=8 << 20,
                    )
                stored.setncatts(array.attrs)

    def write(self, name: str, key: tuple, block: np.ndarray) -> None:
        """Store a block."""
        with NETCDF_LOCK:
            self._dataset[name][key] = block

    def close(self) -> None:
        """Flush everything to disk."""
        with NETCDF_LOCK:
            self._dataset.close()

    def verify(self) -> None:
        """Do nothing: the library reports every failed write."""


class ZarrStore:
    """A Zarr store that xarray opens."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._zarr = import_extra("zarr", "zarr", "Writing Zarr")
        # Format 2 has consolidated metadata in its specification, and GDAL reads it.
        self._group = self._zarr.open_group(path, mode="w", zarr_format=2, attributes=layout.attrs)
        for name, array in (layout.coordinates | layout.fields).items():
            shape = tuple(layout.sizes[dim] for dim in array.dims)
            stored = self._group.create_array(
                name,
                shape=shape,
                dtype=array.dtype,
                chunks=array.chunks(layout.grid) if array.values is None else shape,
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
        self._zarr.consolidate_metadata(self._group.store, zarr_format=2)

    def verify(self) -> None:
        """Do nothing: the library reports every failed write."""


class GeoTiffFile:
    """A north-up GeoTIFF with one named band for each variable."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self._rasterio = import_extra("rasterio", "geotiff", "Writing GeoTIFF")
        grid, fields = layout.grid, layout.fields
        is_one_map = grid.has_axes and len(layout.sizes) == 2
        if not is_one_map or not (_is_even(grid.x) and _is_even(grid.y)):
            raise InputError(
                f"Cannot write {path.name}: a GeoTIFF holds one evenly spaced grid, which this is "
                "not. Write NetCDF (.nc) instead."
            )
        self._path, self._grid, self._bands = path, grid, list(fields)
        self._finite_cells = 0
        width, height = (np.ptp(axis) / (len(axis) - 1) for axis in (grid.x, grid.y))
        west, north = grid.x.min() - width / 2, grid.y.max() + height / 2
        self._raster = self._rasterio.open(
            path,
            "w",
            driver="GTiff",
            width=len(grid.x),
            height=len(grid.y),
            count=len(fields),
            dtype=np.result_type("f4", *(array.dtype for array in fields.values())),
            crs=grid.crs.to_wkt(),
            transform=self._rasterio.Affine(width, 0, west, 0, -height, north),
            nodata=np.nan,
            compress="deflate",
            zlevel=1,
            predictor=3,
            interleave="band",
            bigtiff="if_safer",
        )
        self._raster.update_tags(**layout.attrs)
        for band, (name, array) in enumerate(fields.items(), start=1):
            self._raster.set_band_description(band, name)
            self._raster.set_band_unit(band, array.attrs.get("units", ""))

    def write(self, name: str, key: tuple, block: np.ndarray) -> None:
        """Store a block, turned so that north is up and east is right."""
        grid = self._grid
        start, stop, _ = key[0].indices(grid.shape[0])
        window = [(start, stop), (0, grid.shape[1])]
        if grid.transposed:
            block, window = block.T, window[::-1]
        for axis, ordered in enumerate((-grid.y, grid.x)):
            if ordered[0] > ordered[-1]:
                block = np.flip(block, axis)
                window[axis] = (len(ordered) - window[axis][1], len(ordered) - window[axis][0])
        block = block.astype(self._raster.dtypes[0])
        self._finite_cells += np.isfinite(block).sum()
        self._raster.write(block, self._bands.index(name) + 1, window=tuple(window))

    def close(self) -> None:
        """Flush everything to disk."""
        self._raster.close()

    def verify(self) -> None:
        """Read the file back, because GDAL only logs a write that fails as it closes."""
        with self._rasterio.open(self._path) as raster:
            found = sum(
                np.isfinite(raster.read(window=window)).sum()
                for _, window in raster.block_windows()
            )
        if found != self._finite_cells:
            raise OSError("the file is incomplete")


def _is_even(axis: np.ndarray) -> bool:
    if len(axis) < 2:
        return False
    even, step = np.linspace(axis[0], axis[-1], len(axis), retstep=True)
    return bool(np.abs(axis - even).max() < abs(step) / 20)
