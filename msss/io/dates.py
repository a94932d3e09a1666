"""The observations of one date, which can be read again on demand."""

import pickle
import shutil
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from msss.data.counts import FilterCounts
from msss.data.observations import ROWS_A_SCENE, Column, Observations
from msss.data.sources import SOURCE
from msss.errors import InputError
from msss.io.pixels import Tile, indices, tile_size
from msss.io.remote.paths import is_url
from msss.io.remote.recent import in_use
from msss.io.scene import Scene
from msss.runtime.cache import MemoryBudget
from msss.runtime.parallel import active_client, compute, map_threads, persist
from msss.runtime.scratch import temporary_folder

# Inputs of more pixels than this are read as dask chunks: on a cluster, and on one machine.
_MAX_ON_A_CLUSTER, _MAX_HERE, _CHUNK_PIXELS = 10_000_000, 16_000_000, 600_000
# Without a cluster, more chunked rows than this are not held in memory between passes.
_MAX_PERSISTED = 16_000_000
# Chunks wait on a disk only while so much of it is left for the result.
_LEAST_FREE_BYTES = 4 << 30
# They stay there between passes only while the disk has room for so many more such dates.
_DATES_OF_ROOM = 8
# The identities and a search tree take the room of so many more columns.
_SEARCH_COLUMNS = 6


@dataclass(eq=False)
class Date:
    """The scenes that are fitted together: an `Epoch`.

    Attributes
    ----------
    time, until : str
        Of the first and the last scene; see `msss.data.times`.
    scenes : list of Scene
    description : dict
        The field's names, units and sources.
    key : str
        Changes whenever the files or the choice of their steps do.
    error : str or None
        Why the date cannot be read, if that is known already.
    chunks : int or None
        Pixels a dask chunk. By default, only very large dates are chunked.
    is_partial : bool
        Whether only the region's window is read, so that all beyond it counts under ``region``.
    travels : bool
        Whether the scenes are in files, which a worker can read for itself.
    files : sequence of str
        Those that reading opens.
    bounds : (str, str) or None
        The period that the scenes stand for, if they state one.
    period : float
        As in `Times`. If it is not zero, `time` is its start and each row has its ``time``.
    """

    time: str
    until: str
    scenes: list[Scene]
    description: dict[str, Any]
    key: str
    budget: MemoryBudget
    error: str | None = None
    chunks: int | None = None
    is_partial: bool = False
    travels: bool = True
    files: Sequence[str] = ()
    bounds: tuple[str, str] | None = None
    period: float = 0.0
    _choice: "tuple[Date, Callable[[Observations], Column]] | None" = None
    _held: Observations | None = field(default=None, init=False)
    _on_disk: Observations | None = field(default=None, init=False)
    _spilled: Path | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        if self.travels or self.error:
            return vars(self) | dict.fromkeys(["_held", "_on_disk", "_spilled"])
        return vars(self) | {
            "_held": replace(self.read()),
            "scenes": [],
            "_choice": None,
            "_on_disk": None,
        }

    @property
    def size(self) -> int:
        """The most observations that the date can have."""
        tiles = (tile for scene in self.scenes for tile in scene.tiles(1 << 40, near_region=True))
        return sum(map(tile_size, tiles))

    @property
    def is_whole(self) -> bool:
        """Whether no observation has been set aside by `select`."""
        return self._choice is None

    @property
    def is_gridded(self) -> bool:
        """Whether the scenes are all grids."""
        return all(scene.locator.is_gridded for scene in self.scenes)

    def select(self, choose: Callable[[Observations], Column], name: str) -> "Date":
        """Return the date with only the observations that `choose` marks. `name` tells the rule."""
        return replace(self, key=f"{self.key} {name}", _choice=(self, choose))

    def read(self) -> Observations:
        """Return the observations, of which there may be none."""
        if self.error:
            raise InputError(self.error)
        if self._held is not None:
            return self._held
        if self._on_disk is not None:
            return replace(self._on_disk)  # a copy, so that no search tree stays with it
        if self._spilled:
            return pickle.loads(self._spilled.read_bytes())
        is_on_disk = False
        if self._choice:
            everything = self._choice[0].read()
            obs = everything.take(self._choice[1](everything)) if everything.count else everything
        else:
            client = active_client()
            is_large = self.size > (_MAX_ON_A_CLUSTER if client else _MAX_HERE)
            chunks = self.chunks or (_CHUNK_PIXELS if is_large else None)
            obs = self.read_as(chunks, spills=is_large and not client)
            if obs.is_lazy and (client or obs.count <= _MAX_PERSISTED):
                columns, row = persist(obs.columns, obs.row)
                obs = replace(obs, columns=columns, row=row)
            else:
                is_on_disk = obs.is_lazy and is_large
        size = 8 * obs.count * (len(obs.columns) + _SEARCH_COLUMNS)
        if is_on_disk:
            if shutil.disk_usage(self.budget.folder).free > _DATES_OF_ROOM * size:
                self._on_disk = replace(obs)
        elif self.budget.grant(size):
            self._held = obs
        elif self.is_whole and not obs.is_lazy and any(map(is_url, self.files)):
            path = self.budget.folder / uuid.uuid4().hex  # to spare another download
            path.write_bytes(pickle.dumps(obs))
            self._spilled = path
        return obs

    def read_as(self, chunks: int | None, spills: bool = False) -> Observations:
        """Read every block, now or (with `chunks`) whenever it is computed.

        If it `spills`, a chunk is read and located just once, and then waits in a temporary file.
        """
        jobs = [
            (number, tile)
            for number, scene in enumerate(self.scenes)
            for tile in scene.tiles(chunks, self.is_partial)
        ]
        if chunks:
            obs = _read_lazily(self.scenes, jobs, _Spill().block if spills else _block)
        else:
            with in_use(self.files):
                obs = joined(map_threads(lambda job: _block(self.scenes[job[0]], *job), jobs))
        counts, crs = obs.counts, self.scenes[0].field.grid.crs
        if unread := sum(scene.size for scene in self.scenes) - counts.pixels:
            counts.removed["region"] += unread
        return replace(
            obs,
            counts=counts if "satellite_lon" in obs.columns else replace(counts, satellites=()),
            on_earth=not (crs and crs.is_engineering),
            scene_times=[scene.seconds for scene in self.scenes],
            sources=self.scenes[0].sources,
        )

    def valid_pixels(self, obs: Observations, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one scene's valid pixels and their values, given what `read` returned."""
        if not obs.is_lazy:
            return obs.valid_pixels(number)
        scene = self.scenes[number]
        parts = [scene.read(tile).valid_pixels() for tile in scene.tiles(near_region=True)]
        pixels, values = map(np.concatenate, zip(*parts, strict=True))
        return pixels, values


def _block(scene: Scene, number: int, tile: Tile) -> Observations:
    obs, first = scene.read(tile), number * ROWS_A_SCENE
    return replace(obs, row=obs.row + first, unused_rows=obs.unused_rows + first)


class _Spill:
    """Blocks that have been read, in a folder that lasts as long as the tasks that need them."""

    def __init__(self) -> None:
        self._folder = temporary_folder(self)

    def block(self, scene: Scene, number: int, tile: Tile) -> Observations:
        """Return a block from its file, or else read it, and keep it if the disk has room."""
        path = self._folder / f"{number}-{indices(tile)[0][0]}"
        with suppress(FileNotFoundError), path.open("rb") as file:
            return pickle.load(file)
        obs = _block(scene, number, tile)
        with suppress(OSError):  # the block is then read again
            if shutil.disk_usage(self._folder).free > _LEAST_FREE_BYTES:
                unfinished = self._folder / uuid.uuid4().hex
                with unfinished.open("wb") as file:
                    pickle.dump(obs, file, pickle.HIGHEST_PROTOCOL)
                unfinished.replace(path)
        return obs


def _shared(names: Sequence[Collection[str]]) -> list[str]:
    """Return the columns that every block has, the places first."""
    candidates = dict.fromkeys(("lon", "lat", *names[0]))
    return [name for name in candidates if all(name in block for block in names)]


def joined(blocks: Sequence[Observations]) -> Observations:
    """Return some blocks one after another, and empty their columns."""
    names = _shared([block.columns for block in blocks])
    return Observations(
        {name: np.concatenate([block.columns.pop(name) for block in blocks]) for name in names},
        sum((block.counts for block in blocks), FilterCounts()),
        np.concatenate([block.row for block in blocks]),
        unused_rows=np.concatenate([block.unused_rows for block in blocks]),
        unused_values=np.concatenate([block.unused_values for block in blocks]),
    )


def _counted(block: Observations) -> tuple[FilterCounts, list[str]]:
    return block.counts, [*block.columns]


def _column_of(name: str, block: Delayed) -> Delayed:
    return block.columns[name]


def _read_lazily(
    scenes: list[Scene], jobs: list[tuple[int, Tile]], read: Callable[..., Observations]
) -> Observations:
    from dask.array import concatenate, from_delayed

    shipped = [dask.delayed(scene, traverse=False) for scene in scenes]  # once for all its blocks
    blocks = [dask.delayed(read)(shipped[number], number, tile) for number, tile in jobs]
    counts, names = zip(*compute(*map(dask.delayed(_counted), blocks)), strict=True)
    sizes = {block: n.count for block, n in zip(blocks, counts, strict=True) if n.count}

    def column(pick: Callable[[Delayed], Delayed], dtype: type) -> Column:
        chunks = [from_delayed(pick(block), (size,), dtype) for block, size in sizes.items()]
        return concatenate(chunks or [np.empty(0, dtype)])

    dtypes = {name: np.int8 if name == SOURCE else float for name in _shared(names)}
    columns = {name: column(partial(_column_of, name), dtype) for name, dtype in dtypes.items()}
    return Observations(
        columns, sum(counts, FilterCounts()), column(lambda block: block.row, np.int64)
    )
