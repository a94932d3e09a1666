"""Which observations are held out, decided by place alone.

A place's fate is a hash of its coordinates and the seed. So replicates stay together, and the
split is the same in any order, in any chunks and on any worker.
"""

import numpy as np
from numpy.typing import NDArray

TRAINING, RANDOM, BLOCKS = 0, 1, 2
KINDS = {"random": RANDOM, "blocks": BLOCKS}

# Places that agree to a hundred-thousandth of a degree (a metre) are one place.
_STEPS_PER_DEGREE = 100_000


def assign(
    lon: NDArray,
    lat: NDArray,
    x: NDArray,
    y: NDArray,
    *,
    kind: str,
    fraction: float,
    block_side: float,
    seed: int,
) -> NDArray[np.int8]:
    """Label each observation `TRAINING`, `RANDOM` or `BLOCKS`.

    Parameters
    ----------
    lon, lat : ndarray
        Places, in degrees.
    x, y : ndarray
        The same places in the fitting projection.
    kind : {"none", "random", "blocks", "both"}
        With "both", `fraction` of the blocks is held out, and `fraction` of the other places.
    fraction : float
        The chance that a place, or a block, is held out.
    block_side : float
        The side of a square block, in the units of `x` and `y`.
    seed : int
        Chooses the split.
    """
    labels = np.full(len(lon), TRAINING, dtype=np.int8)
    if kind in ("random", "both"):
        column = np.rint(lon * _STEPS_PER_DEGREE) % (360 * _STEPS_PER_DEGREE)
        row = np.rint(lat * _STEPS_PER_DEGREE)
        labels[_uniform(column, row, seed, RANDOM) < fraction] = RANDOM
    if kind in ("blocks", "both"):
        column, row = np.floor(x / block_side), np.floor(y / block_side)
        labels[_uniform(column, row, seed, BLOCKS) < fraction] = BLOCKS
    return labels


def _uniform(column: NDArray, row: NDArray, seed: int, stream: int) -> NDArray[np.float64]:
    """Map each pair of whole numbers to a number in [0, 1) that behaves as a uniform draw."""
    key = np.asarray(np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64), np.uint64)
    for part in (column, row):
        key = _mix(key + part.astype(np.int64).view(np.uint64))
    return key / 2.0**64


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble 64 bits with the finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
