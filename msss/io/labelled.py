"""What an xarray object needs before it is read as an input."""

from dataclasses import replace
from typing import Any

import numpy as np

from msss.errors import InputError
from msss.io.covariates import Covariate

_DESCRIBED = (
    "variable",
    "long_name",
    "standard_name",
    "sources",
    "quality",
    "level",
    "declared_range",
)


def is_labelled(data: Any) -> bool:
    """Tell whether this is a DataArray or a Dataset, without importing xarray to find out."""
    return hasattr(data, "coords") and not hasattr(data, "children")


def described_by_read(data: Any) -> dict[str, Any]:
    """Return what `msss.read` said of the field, if this is its result, or else nothing."""
    if not (hasattr(data, "data_vars") and {"lon", "lat", "value"} <= set(data.variables)):
        return {}
    known = {key: data.attrs[key] for key in _DESCRIBED if key in data.attrs}
    if "pixels" not in data.attrs or "sources" not in known:
        return {}
    return known | {"sources": np.ravel(known["sources"]).tolist()}


def attach(dataset: Any, item: Covariate) -> Covariate | None:
    """Put an array into a Dataset on the same grid, and return it as a variable of that."""
    import xarray as xr

    if not set(item.array.dims) <= set(dataset.dims):
        return None
    try:
        xr.align(dataset, item.array, join="exact", copy=False)
    except ValueError:
        return None
    name = item.name
    while name in dataset.variables:
        name += "_"
    dataset[name] = item.array.variable
    return replace(item, variable=name)


def in_own_plane(dataset: Any, variable: str | None) -> Any:
    """Mark the last two axes of an array that lies nowhere as those of a plane."""
    template = dataset[variable] if variable in dataset else max(dataset.values(), key=np.ndim)
    dims = [dim for dim in template.dims if dim != "time" and template.sizes[dim] > 1][-2:]
    if len(dims) < 2:
        raise InputError(
            f"The array has the shape {template.shape}. To fill a line, use msss.MSSS."
        )
    axes = [template[dim].values for dim in dims]
    if any(axis.dtype.kind not in "iuf" for axis in axes):
        axes = [np.arange(len(axis)) for axis in axes]
    names = "XY" if str(dims[0]).casefold() == "x" or str(dims[1]).casefold() == "y" else "YX"
    marked = zip(dims, axes, names, strict=True)
    return dataset.assign_coords(
        {dim: (dim, at, {"axis": name, "units": "m"}) for dim, at, name in marked}
    )
