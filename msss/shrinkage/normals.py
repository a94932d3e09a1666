"""Standard normal numbers that depend only on a seed and on whom they are for.

Windows that share a knot or a point thus share its random numbers, without any message.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from msss.kernels.dense import Pointer, at
from msss.runtime.compiled import Index, inner_kernel

_BITS = 16
_STEP = np.uint64(0x9E3779B97F4A7C15)


class Draws(NamedTuple):
    """What a sweep solves for: `size` joint draws, or with no `quantiles` the mean."""

    size: int
    seed: int
    quantiles: np.ndarray

    @classmethod
    def of(cls, count: int, seed: int) -> "Draws":
        """Return random draws, or the mean if `count` is 0."""
        return cls(count, seed, _quantiles()) if count else cls(1, 0, np.zeros(0, np.float32))


@cache
def _quantiles() -> np.ndarray:
    return special.ndtri((np.arange(1 << _BITS) + 0.5) / (1 << _BITS)).astype(np.float32)


@inner_kernel
def _mix(state: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)


@inner_kernel
def add_normals(draws: Draws, key: Index, number: Index, sd: float, out: Pointer) -> None:
    """Add one normal number for each draw to `out`. `key` and `number` name their owner."""
    if len(draws.quantiles):
        state = _mix(_mix(_mix(np.uint64(draws.seed)) + np.uint64(key)) + np.uint64(number))
        bits, quantiles = state, at(draws.quantiles, 0)
        for i in range(draws.size):
            if i & 3 == 0:
                state += _STEP
                bits = _mix(state)
            out[i] += sd * quantiles[bits & np.uint64((1 << _BITS) - 1)]
            bits >>= np.uint64(_BITS)
