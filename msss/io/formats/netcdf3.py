"""The length that a NetCDF-3 file should have, which the library neither checks nor tells."""

import math
import os
from typing import BinaryIO

import netCDF4

_TYPE_SIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def full_length(path: str, dataset: netCDF4.Dataset) -> int:
    """Return the position at which the last value of an open file ends."""
    with open(path, "rb") as file:
        starts, header_end = _Header(file).starts(), file.tell()
    ends, records = [header_end], []
    for start, variable in zip(starts, dataset.variables.values(), strict=True):
        if variable.ndim and variable.get_dims()[0].isunlimited():
            size = math.prod(variable.shape[1:]) * variable.dtype.itemsize
            records.append((start, size, variable.shape[0]))
        else:
            ends.append(start + variable.size * variable.dtype.itemsize)
    # Records are padded to four bytes, unless they hold just one variable.
    stride = sum(size + (-size % 4 if len(records) > 1 else 0) for _, size, _ in records)
    ends += [start + (count - 1) * stride + size for start, size, count in records if count]
    return max(ends)


class _Header:
    """Walks the header of the classic, 64-bit offset and 64-bit data variants."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        version = file.read(4)[3]
        self._count_size, self._offset_size = 8 if version == 5 else 4, 4 if version == 1 else 8

    def starts(self) -> list[int]:
        """Return the position of each variable's first value."""
        self._count()  # records
        for _ in self._list():  # dimensions
            self._skip(self._count())
            self._count()
        self._skip_attributes()
        starts = []
        for _ in self._list():
            self._skip(self._count())  # name
            self._skip(self._count() * self._count_size)  # dimensions
            self._skip_attributes()
            self._skip(4 + self._count_size)  # type and size
            starts.append(self._integer(self._offset_size))
        return starts

    def _skip_attributes(self) -> None:
        for _ in self._list():
            self._skip(self._count())
            self._skip(_TYPE_SIZES[self._integer(4)] * self._count())

    def _list(self) -> range:
        self._skip(4)  # the tag that says what is listed
        return range(self._count())

    def _count(self) -> int:
        return self._integer(self._count_size)

    def _integer(self, size: int) -> int:
        if len(data := self._file.read(size)) < size:
            raise OSError(0, "its header is cut short")
        return int.from_bytes(data)

    def _skip(self, size: int) -> None:
        self._file.seek(size + -size % 4, os.SEEK_CUR)
