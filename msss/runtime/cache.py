"""Where finished work waits: in memory, temporary files, a run's folder or a model file."""

import hashlib
import json
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from msss.errors import InputError
from msss.runtime.parallel import Key, Task, each
from msss.runtime.records import FilePart, ModelFile, Record, write_records
from msss.runtime.scratch import temporary_folder

#: Each store of observations, work arrays or records holds this much in memory, and then spills.
HELD_BYTES = 256 << 20
# A file of so few records holds one date. It is read at once, so that it need not stay open.
_FEW = 4
_FILE_NAME = re.compile(r"[a-z]+-[0-9a-f]{32}\.nc")


def scratch(shape: tuple[int, ...], dtype: DTypeLike = np.float32, alike: int = 1) -> np.ndarray:
    """Return zeros, which lie in a temporary file if `alike` such arrays would be large."""
    if alike * np.prod(shape) * np.dtype(dtype).itemsize <= HELD_BYTES:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


class MemoryBudget:
    """The room that some things share in memory, and a temporary folder for the others."""

    def __init__(self, is_limited: bool = True, folder: Path | None = None) -> None:
        self._left = HELD_BYTES if is_limited else np.inf
        self._folder, self._lock = folder, threading.Lock()

    def __reduce__(self) -> tuple:
        return type(self), (False,)  # a worker gets one thing at a time

    def grant(self, size: int) -> bool:
        """Set aside so many bytes, if they are left."""
        with self._lock:
            granted = size <= self._left
            self._left -= size * granted
        return granted

    @property
    def folder(self) -> Path:
        """A private folder, which lasts as long as the budget."""
        with self._lock:
            self._folder = self._folder or temporary_folder(self)
        return self._folder


class Cache:
    """Records by name: in memory while they are few, and then in temporary files.

    Parameters
    ----------
    file : ModelFile or FilePart, optional
        Its records count as being in the cache.
    """

    #: Whether the records outlast this process, so that a later run may find its work done.
    is_persistent = False

    def __init__(self, file: ModelFile | FilePart | None = None) -> None:
        self.file, self._held, self._budget = file, dict[str, Record](), MemoryBudget()
        self._in_files = set[str]()
        if isinstance(file, ModelFile) and len(file.names) <= _FEW:
            with file:
                self.file, self._held = None, {name: file.read(name) for name in file.names}

    def __getstate__(self) -> dict[str, Any]:
        return vars(Cache()) | {"_held": {name: self.get(name) for name in self.names}}

    @property
    def names(self) -> set[str]:
        """The names of the records."""
        return self._in_files.union(self._held, self.file.names if self.file else ())

    def name(self, kind: str, *inputs: object) -> str:
        """Return the name of a `kind` of record that depends on nothing but its `inputs`."""
        return f"{kind}-{digest(inputs)}"

    def put(self, name: str, record: Record) -> None:
        """Keep a record, which must hold no iterators."""
        if not self.is_persistent and self._budget.grant(_size(record)):
            self._held[name] = record
        else:
            path = self._budget.folder / f"{name}.nc"
            write_records(path, [("record", record)], compress=self.is_persistent)
            self._in_files.add(name)

    def get(self, name: str) -> Record:
        """Return a record that was put here."""
        if name in self._held:
            return self._held[name]
        if self.file and name not in self._in_files:
            return self.file.read(name)
        with ModelFile(self._budget.folder / f"{name}.nc") as file:
            return file.read("record")

    def copyable(self, names: Iterable[str]) -> set[str]:
        """Return those of some records that can be copied from the model file as they lie there."""
        if not (self.file and self.file.whole.can_be_extended):
            return set()
        return set(names).intersection(self.file.names).difference(self._held, self._in_files)

    def find(self, name: str | None) -> Record | None:
        """Return a record if an earlier run left it whole."""
        return None

    def each(
        self,
        names: Mapping[Key, str | None],
        task_for: Callable[[Key], Task],
        stage: str,
        pixels: float,
        local: bool = False,
        keeps: Callable[[Record], object] = bool,
    ) -> Iterator[tuple[Key, Any, bool]]:
        """Like `parallel.each` for tasks that give records, skipping those that were done before.

        Results are kept under their `names`, unless None or unless `keeps` says otherwise. With
        each comes whether it is old.
        """
        undone = []
        for key, name in names.items():
            if (record := self.find(name)) is None:
                undone.append(key)
            else:
                yield key, record, True
        for key, result in each(undone, task_for, stage, pixels, local):
            if (name := names[key]) and not isinstance(result, Exception) and keeps(result):
                self.put(name, result)
            yield key, result, False


class PersistentCache(Cache):
    """Records in a folder, from which an interrupted or extended run resumes.

    `settings` are part of every name, and `claim` marks the folder before the first is put.
    """

    is_persistent = True

    def __init__(self, folder: Path, settings: object, claim: Callable[[], None]) -> None:
        super().__init__()
        self._budget, self._settings = MemoryBudget(folder=folder), digest(settings)
        self._claim: Callable[[], None] | None = claim

    def name(self, kind: str, *inputs: object) -> str:
        """Return the name of a `kind` of record that depends on the settings and its `inputs`."""
        return super().name(kind, self._settings, *inputs)

    def put(self, name: str, record: Record) -> None:
        """Write a record."""
        if self._claim:
            self._claim()
            self._claim = None
        super().put(name, record)

    def find(self, name: str | None) -> Record | None:
        """Return a record if an earlier run left it whole."""
        try:
            record = self.get(name) if name else None
        except InputError:
            return None
        self._in_files.update(filter(None, [name]))
        return record

    def remove_unused(self) -> None:
        """Delete the records that this run has neither put nor found."""
        for name in filter(_FILE_NAME.fullmatch, os.listdir(self._budget.folder)):
            if name.removesuffix(".nc") not in self._in_files:
                (self._budget.folder / name).unlink()


def digest(content: object) -> str:
    """Return a short text that stands for some plain values."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def without_iterators(value: Any) -> Any:
    """Return a record with lists for its iterators, so that it can be kept and sent."""
    if isinstance(value, dict):
        return {key: without_iterators(item) for key, item in value.items()}
    return [*map(without_iterators, value)] if isinstance(value, list | Iterator) else value


def _size(value: object) -> int:
    if isinstance(value, list) and value and isinstance(value[0], float | list):
        return len(value) * _size(value[0])  # an outline's many corners are all alike
    if isinstance(value, dict | list):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 100 + getattr(value, "nbytes", 0)
