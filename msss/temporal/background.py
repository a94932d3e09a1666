"""The backgrounds of a series, window by window and tile by tile."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import dask
import dask.system
import numpy as np

from msss.runtime.parallel import compute, one_blas_thread, serial
from msss.temporal.pyramid import Coarsening, Sites
from msss.temporal.tile import Background, tile_background
from msss.temporal.windows import DateWindow, plan_windows

#: A tile's longest side, and how far it reaches into the next, in cells.
TILE, HALO = 320, 12
# Cells along the side of a cell of the coarse series that joins the tiles.
_COARSE = 16
_MOST_BYTES_IN_MEMORY = 1 << 28
_MOST_TASKS_AT_ONCE = 4


def scratch(shape: tuple[int, ...], dtype: Any = np.float32, alike: int = 1) -> np.ndarray:
    """Return zeros, which lie in a temporary file if `alike` such arrays would be large."""
    if alike * np.prod(shape) * np.dtype(dtype).itemsize <= _MOST_BYTES_IN_MEMORY:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


class _Tile(NamedTuple):
    members: np.ndarray
    sites: Sites
    weight: np.ndarray


def _strips(
    at: np.ndarray, size: int, wraps: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, int, np.ndarray]]:
    """Yield each overlapping strip's members, their places in it, its width and their weights."""
    count = -(-size // TILE)
    if count == 1:
        yield np.arange(len(at)), at, size, np.ones(len(at), np.float32)
        return
    for i in range(count):
        low, high = size * i // count - HALO, size * (i + 1) // count + HALO
        offset = (at - low) % size if wraps else at - low
        inside = np.flatnonzero((offset > 0) & (offset < high - low))
        offset = offset[inside]
        rising = offset / (2 * HALO) if wraps or i else np.ones_like(offset)
        falling = (high - low - offset) / (2 * HALO) if wraps or i < count - 1 else 1
        yield inside, offset, high - low, np.minimum(rising, falling).clip(0, 1)


def _tiles(sites: Sites, recorded: np.ndarray) -> Iterator[_Tile]:
    """Yield tiles of the recorded sites, with weights that sum to 1 at each."""
    if len(recorded) <= TILE**2:
        yield _Tile(recorded, sites[recorded], np.ones(len(recorded), np.float32))
        return
    position, (height, width) = sites.position[recorded], sites.shape
    for band, rows, tall, down in _strips(position[:, 0], height, False):
        for which, columns, wide, across in _strips(position[band, 1], width, sites.wraps):
            if len(which):
                places = np.stack([rows[which], columns], 1)
                tile = Sites(places, (tall, wide), sites.wraps and wide == width)
                yield _Tile(recorded[band[which]], tile, down[which] * across)


def _in_tasks(function: Any, jobs: Iterator[tuple[Any, ...]]) -> Iterator[Any]:
    """Yield the results of jobs in order, with only a few in memory at a time."""

    def alone(*arguments: Any) -> Any:
        with serial():
            return function(*arguments)

    workers = dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    while batch := list(islice(jobs, min(workers, _MOST_TASKS_AT_ONCE))):
        if len(batch) == 1:
            with one_blas_thread():
                result = function(*batch[0])
            yield result
        else:
            yield from compute(*(dask.delayed(alone)(*map(_opaque, job)) for job in batch))


def _opaque(argument: Any) -> Any:
    return dask.delayed(argument, traverse=False)


def _solve_tile(
    tile: _Tile, days: np.ndarray, values: np.ndarray, weights: np.ndarray | None
) -> tuple[_Tile, Background]:
    return tile, tile_background(values, days, tile.sites, weights)


def _join_tiles(
    out: Background, values: Sequence[np.ndarray], days: np.ndarray, sites: Sites
) -> None:
    """Replace what the tiles say of broad features, which they see in part, by one coarse solve."""
    recorded = np.flatnonzero(np.isfinite(out.mean[0]))
    step = Coarsening(sites[recorded], np.ones(len(recorded), np.float32), _COARSE)
    share = np.array([step.down @ np.isfinite(date[recorded]) for date in values])
    fill = np.array([step.down @ date[recorded] for date in out.fill])
    coarse = window_background(np.where(share > share.max(0) / 4, fill, np.nan), days, step.sites)
    for date in range(len(days)):
        shift = np.nan_to_num(coarse.mean[date] - step.down @ out.mean[date, recorded])
        out.mean[date, recorded] += step.up @ shift
        # Near the date's own values the tiles' fill is the better one.
        far = (1 - share[date].clip(0, 1)) ** 32
        shift = step.up @ np.nan_to_num((coarse.fill[date] - fill[date]) * far)
        out.fill[date, recorded] += shift * np.isnan(values[date][recorded])


def window_background(
    values: Any, days: np.ndarray, sites: Sites, weights: Any = None
) -> Background:
    """Return the backgrounds of a few dozen dates, each from all the others.

    Parameters
    ----------
    values : array of shape (dates, sites), or a sequence of its rows
        NaN marks a gap, or a value that is set aside. A date that is all NaN stands for any time
        at which a prediction is wanted.
    days : ndarray
        Strictly rising times, in days.
    sites : Sites
    weights : array like `values`, optional
        From 0 to 1: below 1 for a value that is less precise than most.
    """
    recorded = np.zeros(len(sites), bool)
    for date in values:
        recorded |= np.isfinite(date)
    precise = np.result_type(values[0].dtype, np.float32)
    kinds = precise, np.float32, precise, np.float32, np.float32, np.float32
    out = Background(*(scratch((len(days), len(sites)), kind, len(kinds)) for kind in kinds))
    tiles = _tiles(sites, np.flatnonzero(recorded)) if recorded.any() else ()

    def on(tile: _Tile, rows: Any) -> np.ndarray | None:
        return None if rows is None else np.array([date[tile.members] for date in rows])

    jobs = ((tile, days, on(tile, values), on(tile, weights)) for tile in tiles)
    for tile, solved in _in_tasks(_solve_tile, jobs):
        for whole, part in zip(out, solved, strict=True):
            if len(tile.members) == len(sites):
                whole += part * tile.weight
            else:
                whole[:, tile.members] += part * tile.weight
    for whole in out:
        whole[:, ~recorded] = np.nan
    if recorded.sum() > TILE**2 and max(sites.shape) > TILE:
        _join_tiles(out, values, days, sites)
    return out


def _own_background(
    values: list[np.ndarray], days: np.ndarray, sites: Sites, window: DateWindow
) -> tuple[np.ndarray, Background]:
    solved = window_background(values, days[window.members], sites)
    first = int(np.searchsorted(window.members, window.own[0]))
    return window.own, Background(*(part[first : first + len(window.own)] for part in solved))


def backgrounds(values: Any, days: Any, sites: Sites) -> Iterator[tuple[np.ndarray, Background]]:
    """Yield the indices and backgrounds of each block of dates, for a series of any length.

    The parameters are those of `window_background`. `values` is read a date at a time.
    """
    days = np.asarray(days, float)
    jobs = (
        ([np.asarray(values[date]) for date in window.members], days, sites, window)
        for window in plan_windows(days)
    )
    if len(sites) > TILE**2:
        return (_own_background(*job) for job in jobs)
    return _in_tasks(_own_background, jobs)
