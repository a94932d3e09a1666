"""Model files: named records of plain values and arrays in NetCDF. Nothing in one is executed.

A group for each record would make a long series slow to open, since NetCDF reads every group's
header first. So version 2 has a few checksummed vectors, which records are appended to:

- ``float64``, ``int64`` and so on hold every array of that type, flattened, end to end.
- ``text`` holds a JSON document for each record: its plain ``values``, and its ``arrays`` as
  [path of keys, type, start, shape]. A last document maps the records' names to their
  [start, stop] in ``text``, and the attribute ``index_start`` says where that begins.

Version 1 had one model, in groups. They are read as a single record named ``model``.
"""

import json
import math
import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import takewhile
from operator import getitem
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from msss import __version__
from msss.errors import InputError
from msss.runtime.atomic import atomic_path
from msss.runtime.lock import NETCDF_LOCK

#: Nested dicts and lists of numeric arrays and plain values.
Record = dict[str, Any]

FORMAT_VERSION = 3
_VERSION_ATTRIBUTE = "msss_model_format"
_CHUNK, _MOST_BYTES_WAITING = 1 << 14, 4 << 20


def write_records(
    path: str | os.PathLike,
    records: Iterable[tuple[str, Record]],
    synthetic: bool = False,
    base: "ModelFile | None" = None,
    kept: Collection[str] = (),
    compress: bool = True,
) -> None:
    """Write (name, record) pairs, one at a time. The file appears whole or not at all.

    An iterator within a record is written an item at a time, and read back as a list. The
    `kept` records of a `base` file come first, and are copied without being decoded.
    """
    with atomic_path(path) as temporary:
        index, lengths = base.copy_to(temporary, kept) if base and kept else ({}, {})
        with NETCDF_LOCK:
            file = netCDF4.Dataset(temporary, "a" if index else "w")
            file.set_auto_maskandscale(False)
            file.title = "A fitted msss model; open it with msss.load"
            file.source = f"msss {__version__}"
            file.setncattr(_VERSION_ATTRIBUTE, FORMAT_VERSION)
            if synthetic:
                file.comment = "Fitted to SYNTHETIC data"
        # The lock is released between arrays, whose tasks may have to read NetCDF themselves.
        try:
            vectors = _Joined(file, lengths, compress)
            for name, record in records:
                arrays: list = []
                values = _set_arrays_aside(vectors, record, [], arrays)
                index[name] = vectors.append_text({"values": values, "arrays": arrays})
            start, stop = vectors.append_text(index)
            vectors.flush()
            with NETCDF_LOCK:
                if (end := file["text"].size) > stop:  # the index is read to the end of the text
                    file["text"][stop:end] = ord(" ")
                file.index_start = start
        finally:
            with NETCDF_LOCK:
                file.close()


class _Joined:
    """Appends to a file's vectors. Small arrays wait to be written together, which is quicker."""

    def __init__(self, file: netCDF4.Dataset, lengths: dict[str, int], compress: bool) -> None:
        self._file, self._compress, self._waiting_bytes = file, compress, 0
        self._lengths = Counter(lengths)
        self._waiting: dict[str, list[np.ndarray]] = {}

    def append(self, name: str, values: np.ndarray) -> int:
        self._waiting.setdefault(name, []).append(values)
        self._lengths[name] += values.size
        self._waiting_bytes += values.nbytes
        if self._waiting_bytes > _MOST_BYTES_WAITING:
            self.flush()
        return self._lengths[name] - values.size

    def append_text(self, document: Record) -> tuple[int, int]:
        start = self.append("text", np.frombuffer(json.dumps(document).encode(), "uint8"))
        return start, self._lengths["text"]

    def flush(self) -> None:
        file = self._file
        packing: Record = {"zlib": self._compress, "complevel": 1, "chunksizes": [_CHUNK]}
        with NETCDF_LOCK:
            for name, parts in self._waiting.items():
                values, end = np.concatenate(parts), self._lengths[name]
                if name not in file.variables:
                    axis = file.createDimension(f"n_{name}")
                    file.createVariable(name, values.dtype, [axis], fletcher32=True, **packing)
                    file.set_auto_maskandscale(False)
                if values.size:
                    file[name][end - values.size : end] = values
        self._waiting, self._waiting_bytes = {}, 0


def _set_arrays_aside(vectors: _Joined, value: object, path: list, arrays: list) -> object:
    """Return a value with None for each array, which is written and listed in `arrays`."""
    if isinstance(value, np.ndarray):
        flat = value.ravel().view("uint8") if value.dtype == bool else value.ravel()
        arrays.append([path, value.dtype.name, vectors.append(flat.dtype.name, flat), value.shape])
        return None
    if isinstance(value, dict):
        return {key: _set_arrays_aside(vectors, value[key], [*path, key], arrays) for key in value}
    if isinstance(value, list | tuple | Iterator):
        return [
            _set_arrays_aside(vectors, item, [*path, i], arrays) for i, item in enumerate(value)
        ]
    return value.item() if isinstance(value, np.generic) else value


class ModelFile:
    """An open model file, whose records are read when they are asked for.

    It keeps the file open, so it goes on reading the same model if the path is written over.

    Attributes
    ----------
    version : int
    names : list of str
        The records, in the order of writing.
    """

    def __init__(self, path: str | os.PathLike) -> None:
        if not os.path.isfile(path):
            raise InputError(f"The model file {path} does not exist.")
        self.path = path
        with self.checked(), NETCDF_LOCK:
            self._bytes = open(path, "rb")  # noqa: SIM115
            self._file = netCDF4.Dataset(os.path.abspath(path))
            self._file.set_auto_maskandscale(False)
            self.version = _version(path, self._file)
            self._index: Record = (
                {"model": ()} if self.version == 1 else self._document(self._file.index_start, None)
            )
        self.names = list(self._index)

    def __enter__(self) -> "ModelFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the file."""
        if file := self.__dict__.pop("_file", None):
            with NETCDF_LOCK:
                file.close()
        if stream := self.__dict__.pop("_bytes", None):
            stream.close()

    @property
    def whole(self) -> "ModelFile":
        """The file itself, as a `FilePart` also gives it."""
        return self

    @property
    def can_be_extended(self) -> bool:
        """Whether the file is of this version, and not mostly the space that HDF5 has let go."""
        with NETCDF_LOCK:
            held = sum(item.size * item.dtype.itemsize for item in self._file.variables.values())
        waste = os.fstat(self._bytes.fileno()).st_size - held
        return self.version == FORMAT_VERSION and waste < max(held, _MOST_BYTES_WAITING)

    def copy_to(self, path: Path, kept: Collection[str]) -> tuple[Record, dict[str, int]]:
        """Copy the file, and return the index of its `kept` records and where each vector is free.

        The records after the last kept one may be written over, so that a file that is extended
        again and again does not fill with old summaries.
        """
        with NETCDF_LOCK:
            self._bytes.seek(0)
            with path.open("wb") as copy:
                shutil.copyfileobj(self._bytes, copy)
        with self.checked(), NETCDF_LOCK:
            free = {name: vector.size for name, vector in self._file.variables.items()}
            free["text"] = int(self._file.index_start)
            for name in takewhile(lambda name: name not in kept, reversed(self.names)):
                free["text"] = self._index[name][0]
                for _, dtype, start, _ in self._document(*self._index[name])["arrays"]:
                    free[_vector_of(dtype)] = min(free[_vector_of(dtype)], start)
        return {name: self._index[name] for name in self.names if name in kept}, free

    def read(self, name: str) -> Record:
        """Return one record."""
        with self.checked(), NETCDF_LOCK:
            if self.version == 1:
                return _version_1_group(self._file)
            document = self._document(*self._index[name])
            by_vector: dict[str, list] = {}
            for path, dtype, start, shape in document["arrays"]:
                entry = path, dtype, shape, start, start + math.prod(shape)
                by_vector.setdefault(_vector_of(dtype), []).append(entry)
            for vector, entries in by_vector.items():
                first, last = entries[0][-2], entries[-1][-1]  # a record's arrays lie end to end
                run = self._file[vector][first:last] if last > first else np.empty(0, vector)
                for path, dtype, shape, start, stop in entries:
                    parent = reduce(getitem, path[:-1], document["values"])
                    parent[path[-1]] = run[start - first : stop - first].view(dtype).reshape(shape)
            return document["values"]

    @contextmanager
    def checked(self) -> Iterator[None]:
        """Report a failure to read or rebuild a record as damage to this file."""
        try:
            yield
        except InputError:
            raise
        except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"The model file {self.path} is damaged or incomplete ({error}). "
                "Fit and save it again."
            ) from error

    def _document(self, start: int, stop: int | None) -> Record:
        return json.loads(self._file["text"][start:stop].tobytes())


class FilePart:
    """The records of a `whole` file whose names begin with a `prefix`, without it."""

    def __init__(self, whole: ModelFile, prefix: str) -> None:
        self.whole, self._prefix = whole, prefix
        self.names = [name.removeprefix(prefix) for name in whole.names if name.startswith(prefix)]

    def read(self, name: str) -> Record:
        """Return one record."""
        return self.whole.read(self._prefix + name)


def _vector_of(dtype: str) -> str:
    return "uint8" if dtype == "bool" else dtype


def _version(path: str | os.PathLike, file: netCDF4.Dataset) -> int:
    version = getattr(file, _VERSION_ATTRIBUTE, None)
    if version is None:
        raise InputError(f"{path} is not an msss model file. A run names those NAME.model.nc.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"The model file {path} has format version {version}, and this msss "
            f"({__version__}) reads up to version {FORMAT_VERSION}. Upgrade msss."
        )
    return int(version)


def _version_1_group(group: netCDF4.Dataset) -> Record:
    values = json.loads(getattr(group, "json", "{}"))
    values |= {name: variable[:] for name, variable in group.variables.items()}
    return values | {name: _version_1_group(child) for name, child in group.groups.items()}
