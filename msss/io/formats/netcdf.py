"""NetCDF files as catalogs of lazily read variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import netCDF4
import numpy as np

from msss.errors import InputError
from msss.io.sources import local_copy, short_name
from msss.io.variables import Catalog, Variable
from msss.runtime.lock import NETCDF_LOCK


@dataclass(frozen=True)
class StoredArray:
    """A variable on disk. It holds no open file, so it can travel to any thread or worker."""

    source: str
    name: str
    chunks: dict[str, int]

    def __getitem__(self, key: tuple) -> np.ndarray:
        with _opened(self.source) as dataset:
            variable = dataset[self.name]
            variable.set_auto_maskandscale(False)
            return variable[key or ...]


def describe_netcdf(source: str) -> Catalog:
    """List the numeric variables of every group."""
    with _opened(source) as dataset:
        variables = {variable.name: variable for variable in _walk(dataset, source)}
        if dataset.data_model.startswith("NETCDF3"):
            _refuse_truncated(source, dataset)
        return Catalog(short_name(source), variables, _attributes(dataset))


def _walk(group: netCDF4.Dataset, source: str) -> Iterator[Variable]:
    prefix = "" if group.parent is None else f"{group.path}/"
    for name, stored in group.variables.items():
        attrs, dtype = _attributes(stored), np.dtype(stored.dtype)
        # A grid mapping is only a holder of attributes, and often has the type char.
        if dtype.kind not in "iuf" and stored.ndim > 0:
            continue
        if dtype.kind in "iuf" and dtype.itemsize > 1 and "_Unsigned" not in attrs:
            attrs.setdefault("_FillValue", netCDF4.default_fillvals[dtype.str[1:]])
        chunking = stored.chunking()
        chunks = (
            dict(zip(stored.dimensions, chunking, strict=True))
            if isinstance(chunking, list)
            else {}
        )
        sizes = dict(zip(stored.dimensions, stored.shape, strict=True))
        yield Variable(
            prefix + name, sizes, dtype, attrs, StoredArray(source, prefix + name, chunks)
        )
    for child in group.groups.values():
        yield from _walk(child, source)


def _attributes(holder: Any) -> dict[str, Any]:
    return {name: holder.getncattr(name) for name in holder.ncattrs()}


def _refuse_truncated(source: str, dataset: netCDF4.Dataset) -> None:
    """Catch a cut NetCDF-3 file, whose lost end the library would read as zeros."""
    needed = sum(stored.size * stored.dtype.itemsize for stored in dataset.variables.values())
    if os.path.getsize(local_copy(source)) < needed:
        raise OSError(0, "it is shorter than its header says")


@contextmanager
def _opened(source: str) -> Iterator[netCDF4.Dataset]:
    path = local_copy(source)
    try:
        with NETCDF_LOCK, netCDF4.Dataset(path) as dataset:
            yield dataset
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read {short_name(source)} as NetCDF ({reason}). Check that the file is whole. "
            "A table's name must end in .csv, .tsv, .txt or .parquet."
        ) from None
