"""The knots that no data informs, which keep their prior."""

import numpy as np

from msss.kernels.basis import Profile, apply_profile
from msss.kernels.dense import at
from msss.kernels.lattice import INDEX_BITS, INDEX_MASK
from msss.runtime.compiled import lean_kernel
from msss.shrinkage.dissection import slot_of
from msss.shrinkage.mosaic import value_at
from msss.shrinkage.normals import Draws, add_normals


@lean_kernel
def add_unknown(
    places: np.ndarray,
    known: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray, np.ndarray],
    fading: float,
    shapes: np.ndarray,
    reach: tuple[int, int],
    width: float,
    profile: Profile,
    draws: Draws,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to (n, m) `out` the variance, or draws, of every knot not in the hash table `known`.

    `prior` and `fading` are those of a `Mosaic`, and `shapes` has each level's columns and rows of
    cells. The lattice has no edge: it has knots beyond its grids too.
    `room` needs m + 3 elements for each knot that covers a cell.
    """
    reach_x, reach_y = reach
    most, m, drawing = (2 * reach_x + 1) * (2 * reach_y + 1), draws.size, len(draws.quantiles) > 0
    xs, ys, values, sizes = at(room, 0), at(room, most), at(room, 2 * most), at(room, 3 * most)
    for level in range(len(shapes)):
        shape, top = at(shapes, 2 * level), level << 2 * INDEX_BITS
        last_i, last_j = shape[0] + 2 * reach_x - 1, shape[1] + 2 * reach_y - 1
        column = row = count = 0
        for point in range(len(out)):
            x, y = at(places, point)[0] * (1 << level), at(places, point)[len(out)] * (1 << level)
            # Places come sorted by cell, so the list of unknown knots mostly stays.
            if point == 0 or np.floor(x) != column or np.floor(y) != row:
                column, row, count = int(np.floor(x)), int(np.floor(y)), 0
                for j in range(row, row + 2 * reach_y + 1):
                    for i in range(column, column + 2 * reach_x + 1):
                        key = top | (j & INDEX_MASK) << INDEX_BITS | i & INDEX_MASK
                        near_i, near_j = min(max(i, 0), last_i), min(max(j, 0), last_j)
                        near = top | near_j << INDEX_BITS | near_i
                        if key == near and at(known, 0)[slot_of(known, key)] == key:
                            continue
                        xs[count], ys[count] = (
                            i - reach_x + 0.5,
                            j - reach_y + 0.5 if reach_y else y,
                        )
                        variance, own = value_at(*prior, near), at(sizes, count * m)
                        if key != near:
                            beyond = float(i - near_i) ** 2 + float(j - near_j) ** 2
                            lost = 1.0 - np.exp(-fading * beyond)
                            variance += lost * (at(prior[2], level)[0] - variance)
                        for draw in range(m):
                            own[draw] = 0.0
                        own[0] = 0.0 if drawing else variance
                        add_normals(draws, key, 0, np.sqrt(variance), own)
                        count += 1
            if count == 0:
                continue
            for k in range(count):
                dx, dy = x - xs[k], y - ys[k]
                values[k] = (dx * dx + dy * dy) / (width * width)
            apply_profile(values, count, profile)
            result = at(out, point * m)
            for k in range(count):
                if not drawing:
                    result[0] += values[k] * values[k] * sizes[k]
                    continue
                weight, own = values[k], at(sizes, k * m)
                for draw in range(m):
                    result[draw] += weight * own[draw]
