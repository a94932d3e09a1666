"""xarray objects as catalogs, whether or not xarray has decoded them."""

import os
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from msss.errors import InputError
from msss.io.extras import import_extra
from msss.io.formats.netcdf import describe_netcdf
from msss.io.sources import local_copy, short_name
from msss.io.variables import Catalog, Variable
from msss.runtime.lock import NETCDF_LOCK

_RANGE = ("valid_range", "valid_min", "valid_max")
_PACKING = ("scale_factor", "add_offset", "_Unsigned")
_EPOCH = "seconds since 1970-01-01"


@dataclass(frozen=True, eq=False)
class _HeldArray:
    variable: xr.Variable

    def __getitem__(self, key: tuple) -> np.ndarray:
        with NETCDF_LOCK:  # the array may still be on disk
            return self.variable[key].to_numpy()


def as_dataset(data: xr.DataArray | xr.Dataset) -> xr.Dataset:
    """Return a Dataset in which a lone array has a name."""
    if isinstance(data, xr.Dataset):
        return data
    return data.to_dataset(name="value" if data.name is None else str(data.name))


def describe_dataset(dataset: xr.Dataset) -> Catalog:
    """List the numeric and time variables of a Dataset."""
    variables = {}
    for name, held in dataset.variables.items():
        if held.dtype.kind == "M" or isinstance(dataset.indexes.get(name), xr.CFTimeIndex):
            held = xr.Variable(held.dims, held.data, encoding={"units": _EPOCH, "dtype": "f8"})
            held = xr.coders.CFDatetimeCoder().encode(held)
        if held.dtype.kind in "iufb" or held.ndim == 0:
            variables[str(name)] = _describe(str(name), held, is_axis=name in dataset.indexes)
    return Catalog("The array", _lost_mappings(dataset, variables) | variables, dataset.attrs)


def describe_geotiff(source: str) -> Catalog:
    """List the bands of a GeoTIFF, under their descriptions or as band_1, band_2 and so on."""
    rioxarray = import_extra("rioxarray", "geotiff", "Reading GeoTIFF")
    label = short_name(source)
    try:
        dataset = rioxarray.open_rasterio(local_copy(source), band_as_variable=True, cache=False)
    except OSError as error:
        raise InputError(
            f"Cannot read {label} as GeoTIFF ({error}). Check that it is whole."
        ) from None
    if dataset.rio.crs is None:
        dataset = dataset.drop_vars("spatial_ref", errors="ignore")
    elif dataset.rio.crs.linear_units == "metre":
        dataset["x"].attrs["units"] = dataset["y"].attrs["units"] = "m"
    names = {name: band.attrs.get("long_name") or name for name, band in dataset.items()}
    if len({*names.values(), *dataset.coords}) == len(dataset.variables):
        dataset = dataset.rename(names)
    return replace(describe_dataset(dataset), label=label)


def _describe(name: str, held: xr.Variable, is_axis: bool) -> Variable:
    encoding = held.encoding
    attrs = {key: encoding[key] for key in ("grid_mapping", "coordinates") if encoding.get(key)}
    attrs |= held.attrs
    sizes = {str(dim): size for dim, size in held.sizes.items()}
    variable = Variable(name, sizes, held.dtype, attrs, _HeldArray(held))
    if held.dtype.kind != "f" or "scale_factor" in attrs:
        return variable

    # xarray unpacks the values but leaves the valid range in counts. Arithmetic then drops the
    # encoding and may keep the range, which no longer describes anything.
    plain = {key: value for key, value in attrs.items() if key not in _RANGE}
    if "dtype" not in encoding:
        return replace(variable, attrs=plain)
    packing = {key: encoding[key] for key in _PACKING if key in encoding}
    packed = replace(variable, dtype=np.dtype(encoding["dtype"]), attrs=attrs | packing)
    if packed.dtype.kind == "f":
        limits = np.array(packed.valid_range())
    elif is_axis:  # float32 decoding makes the steps uneven, so go back to the counts
        scale, offset = packed.packing()
        counts = np.rint((held.to_numpy() - offset) / scale)
        exact = packed.unpack(counts)
        if np.allclose(exact, held, rtol=0, atol=abs(scale) / 100):
            return replace(variable, dtype=exact.dtype, attrs=plain, store=exact)
        return replace(variable, attrs=plain)
    else:
        limits = np.add(packed.valid_range(), [-0.5, 0.5])
    return replace(variable, attrs=plain | {"valid_range": np.sort(packed.unpack(limits))})


def _lost_mappings(dataset: xr.Dataset, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Fetch from the file the grid mapping that taking an array out of a Dataset leaves behind."""
    lost = {variable.text("grid_mapping") for variable in variables.values()} - {"", *variables}
    sources = [held.encoding.get("source", "") for held in dataset.variables.values()]
    source = next(filter(os.path.isfile, sources), None)
    if not lost or source is None:
        return {}
    stored = describe_netcdf(source).variables
    return {name: stored[name] for name in lost if name in stored}
