"""The knots that no data informs, which keep their prior."""

import numpy as np

from msss.kernels.basis import Profile, apply_profile
from msss.kernels.dense import at
from msss.kernels.lattice import INDEX_BITS, INDEX_MASK
from msss.runtime.compiled import simd_kernel
from msss.shrinkage.dissection import slot_of
from msss.shrinkage.mosaic import value_at
from msss.shrinkage.normals import Draws, add_normals


@simd_kernel
def add_unknown(
    places: np.ndarray,
    known: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray, np.ndarray],
    shapes: np.ndarray,
    reach: tuple[int, int],
    width: float,
    profile: Profile,
    draws: Draws,
    out: np.ndarray,
) -> None:
    """Add to (n, m) `out` the variance, or draws, of every knot not in the hash table `known`.

    `prior` holds the arrays of a `Mosaic`, and `shapes` each level's columns and rows of cells. The
    lattice has no edge: a knot beyond its level's grid has the variance of the nearest one on it.
    """
    reach_x, reach_y = reach
    room, m = (2 * reach_x + 1) * (2 * reach_y + 1), draws.size
    centres, values, sizes = np.empty((2, room)), np.empty(room), np.empty(room * m)
    for level in range(len(shapes)):
        last_i, last_j = shapes[level, 0] + 2 * reach_x - 1, shapes[level, 1] + 2 * reach_y - 1
        column = row = count = 0
        for point in range(places.shape[1]):
            x, y = places[0, point] * (1 << level), places[1, point] * (1 << level)
            # Places come sorted by cell, so the list of unknown knots mostly stays.
            if point == 0 or np.floor(x) != column or np.floor(y) != row:
                column, row, count = int(np.floor(x)), int(np.floor(y)), 0
                for j in range(row, row + 2 * reach_y + 1):
                    for i in range(column, column + 2 * reach_x + 1):
                        top = level << 2 * INDEX_BITS
                        key = top | (j & INDEX_MASK) << INDEX_BITS | i & INDEX_MASK
                        near = top | min(max(j, 0), last_j) << INDEX_BITS | min(max(i, 0), last_i)
                        if key == near and known[slot_of(known, key)] == key:
                            continue
                        centres[0, count] = i - reach_x + 0.5
                        centres[1, count] = j - reach_y + 0.5 if reach_y else y
                        variance = value_at(*prior, near)
                        for draw in range(m):
                            sizes[count * m + draw] = 0.0 if len(draws.quantiles) else variance
                        add_normals(
                            draws, key, np.int64(0), np.sqrt(variance), at(sizes, count * m)
                        )
                        count += 1
            if count == 0:
                continue
            for k in range(count):
                values[k] = ((x - centres[0, k]) ** 2 + (y - centres[1, k]) ** 2) / width**2
            apply_profile(at(values, 0), count, profile)
            for k in range(count):
                weight = values[k] if len(draws.quantiles) else values[k] ** 2
                for draw in range(np.uint64(m)):
                    out[point, draw] += weight * sizes[np.uint64(k * m) + draw]
