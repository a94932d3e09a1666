"""The backgrounds of a window of dates, tile by tile."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from msss.runtime.cache import scratch
from msss.runtime.parallel import one_blas_thread, stream
from msss.temporal.pyramid import Coarsening, Sites
from msss.temporal.tile import Background, tile_background

#: A tile's longest side, and how far it reaches into the next, in cells. Features broader than
#: that reach come from a coarse series, whose cells are as wide.
TILE, HALO = 320, 16
_MOST_TILES_AT_ONCE = 4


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
    for strip, rows, tall, down in _strips(position[:, 0], height, False):
        for which, columns, wide, across in _strips(position[strip, 1], width, sites.wraps):
            if len(which):
                places = np.stack([rows[which], columns], 1)
                members, wraps = recorded[strip[which]], sites.wraps and wide == width
                tile = replace(sites[members], position=places, shape=(tall, wide), wraps=wraps)
                yield _Tile(members, tile, down[which] * across)


def _solve_tile(
    tile: _Tile, days: np.ndarray, values: np.ndarray, weights: np.ndarray | None
) -> tuple[_Tile, Background]:
    weights = None if weights is None else weights[:, tile.members]
    with one_blas_thread():
        return tile, tile_background(values[:, tile.members], days, tile.sites, weights)


def _join_tiles(out: Background, values: np.ndarray, days: np.ndarray, sites: Sites) -> None:
    """Replace what the tiles say of broad features, which they see in part, by one coarse solve."""
    recorded = np.flatnonzero(np.isfinite(out.mean[0]))
    step = Coarsening(sites[recorded], np.ones(len(recorded), np.float32), HALO)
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
    values: np.ndarray, days: np.ndarray, sites: Sites, weights: np.ndarray | None = None
) -> Background:
    """Return the backgrounds of a few dozen dates, each from all the others.

    Parameters
    ----------
    values : ndarray of shape (dates, sites)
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
    precise = np.result_type(values.dtype, np.float32)
    kinds = precise, np.float32, precise, np.float32, np.float32
    out = Background(*(scratch((len(days), len(sites)), kind, len(kinds)) for kind in kinds))
    tiles = _tiles(sites, np.flatnonzero(recorded)) if recorded.any() else ()
    jobs = (partial(_solve_tile, tile, days, values, weights) for tile in tiles)
    for tile, solved in stream(jobs, _MOST_TILES_AT_ONCE - 1):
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
