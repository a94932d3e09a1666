"""Standard normal numbers that depend only on a seed and on the knot or point that they are for.

Tiles that share a knot or a point thus share its random numbers.
"""

from functools import cache

import numpy as np
from scipy import special

from msss.kernels.hashing import compiled_mix
from msss.kernels.splines import PLACE_BITS, F, Splines
from msss.runtime.compiled import lean_kernel

_BITS = 12
# Odd numbers of no pattern, which keep the rows and levels of keys apart.
_ROW, _LEVEL = 0x2545F4914F6CDD1D, 0x1B03738712FAD5C9


def knot_keys(splines: Splines, finest: int) -> np.ndarray:
    """Return a key for each knot of each level. The finest grid has the height `finest`."""
    keys = []
    for height in range(splines.n_levels):
        columns, rows = splines.axes(height)
        rows = rows * _ROW + np.array([finest + height + 1]) * _LEVEL
        keys.append(splines.at_knots(np.add.outer(rows, columns).ravel(), height))
        if splines.coast:  # the pieces of a knot come in the same order in every tile
            further = keys[-1][len(rows) * len(columns) :]
            order = further.argsort(kind="stable")
            ranks = np.arange(len(order)) - further[order].searchsorted(further[order])
            further[order] += ranks + 1 << 48
    return np.concatenate(keys)


def point_keys(splines: Splines, located: np.ndarray, finest: int) -> np.ndarray:
    """Return a key for each point. Those at one place must be next to each other."""
    x, y = located + (splines.origins[0, :, None] << PLACE_BITS)
    keys = y * _ROW + x
    repeats = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    firsts = np.maximum.accumulate(np.where(np.diff(repeats, prepend=-1) > 1, repeats, 0))
    keys[repeats] += (repeats - firsts + 1) << 48
    return keys - np.array([finest + 1]) * _LEVEL


def normals(keys: np.ndarray, seed: int) -> np.ndarray:
    """Return one number for each key."""
    out = np.empty(len(keys), F)
    _fill(keys.view(np.uint64), np.uint64(seed), _quantiles(), out)
    return out


@cache
def _quantiles() -> np.ndarray:
    quantiles = special.ndtri((np.arange(1 << _BITS) + 0.5) / (1 << _BITS))
    return (quantiles / quantiles.std()).astype(F)


@lean_kernel
def _fill(keys: np.ndarray, seed: np.uint64, quantiles: np.ndarray, out: np.ndarray) -> None:
    step = np.uint64(0x9E3779B97F4A7C15)
    start = compiled_mix(seed + step)
    for i in range(len(keys)):
        out[i] = quantiles[compiled_mix(start + keys[i] * step) >> np.uint64(64 - _BITS)]
