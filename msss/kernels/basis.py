"""Compiled sums of kernel values over points.

Knots come as `Lattice.discs` and the kernel as `Lattice.profile`. A packed matrix holds its upper
triangle row by row.
"""

import numpy as np

from msss.kernels.blas import LOWER, PLAIN, RIGHT, TRANSPOSED, dgemm, dtrmm
from msss.kernels.lattice import INDEX_BITS, INDEX_MASK
from msss.runtime.compiled import kernel, simd_kernel

Profile = tuple[bool, float]

# Consecutive points share most of their knots, so a run of them makes one small dense matrix.
RUN = 64
_SHORTEST_RUN = 20


@simd_kernel
def apply_profile(values: np.ndarray, profile: Profile) -> None:
    """Turn squared distances, in squared radii, into kernel values, in place."""
    wendland, nu = profile
    if wendland:
        for i in range(len(values)):
            distance = np.sqrt(values[i])
            rest = max(1.0 - distance, 0.0)
            power = (rest * rest) * (rest * rest) if nu == 2.0 else rest ** (nu + 2.0)
            values[i] = power * ((nu + 2.0) * distance + 1.0)
    elif nu == 1.0:
        for i in range(len(values)):
            values[i] = max(1.0 - values[i], 0.0)
    elif nu == 2.0:
        for i in range(len(values)):
            rest = max(1.0 - values[i], 0.0)
            values[i] = rest * rest
    else:
        for i in range(len(values)):
            values[i] = (1.0 - values[i]) ** nu if values[i] < 1.0 else 0.0


@kernel
def run_length(places: np.ndarray, start: int, stop: int, across: float) -> int:
    """Return how many points to take together. A run ends with its square, 1 / `across` wide."""
    most = min(RUN, stop - start)
    for count in range(_SHORTEST_RUN, most - _SHORTEST_RUN // 2):
        for axis in range(2):
            before, here = places[axis, start + count - 1], places[axis, start + count]
            if np.floor(before * across) != np.floor(here * across):
                return count
    return most


@simd_kernel
def fill_design(
    places: np.ndarray,
    columns: np.ndarray,
    start: int,
    count: int,
    discs: np.ndarray,
    profile: Profile,
    chosen: np.ndarray,
    design: np.ndarray,
) -> int:
    """Fill `design`, a row of `count` for each knot that meets a run and then each column."""
    xs, ys = places[0, start : start + count], places[1, start : start + count]
    west, east, south, north = xs[0], xs[0], ys[0], ys[0]
    for i in range(count):
        west, east = min(west, xs[i]), max(east, xs[i])
        south, north = min(south, ys[i]), max(north, ys[i])
    size = 0
    for knot in range(discs.shape[1]):
        x, y, scale = discs[0, knot], discs[1, knot], discs[2, knot]
        gap_x, gap_y = max(west - x, x - east, 0.0), max(south - y, y - north, 0.0)
        if (gap_x * gap_x + gap_y * gap_y) * scale >= 1.0:
            continue
        row = design[size * count : (size + 1) * count]
        inside = 0
        for i in range(count):
            distance = ((xs[i] - x) ** 2 + (ys[i] - y) ** 2) * scale
            row[i] = distance
            inside += distance < 1.0
        if inside:
            chosen[size] = knot
            size += 1
    apply_profile(design[: size * count], profile)
    for column in range(len(columns)):
        for i in range(count):
            design[size * count + i] = columns[column, start + i]
        chosen[size] = discs.shape[1] + column
        size += 1
    return size


@simd_kernel
def packed_row(row: np.int64, size: int) -> np.int64:
    """Return the offset at which adding a column index, `row` or more, finds a packed entry."""
    return row * size - row * (row + 1) // 2


def packed_diagonal(rows: np.ndarray, size: int) -> np.ndarray:
    """Return where some rows' diagonal entries lie in a packed matrix."""
    return rows * size - rows * (rows - 1) // 2


@simd_kernel
def fill_moments(
    places: np.ndarray,
    columns: np.ndarray,
    first: int,
    stop: int,
    across: float,
    discs: np.ndarray,
    profile: Profile,
    mean: np.ndarray,
    covariance: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write z'μ and z'Σz into the two rows of `out`, for a slice of points. Σ is packed."""
    total = len(mean)
    chosen, design = np.empty(total, np.uint32), np.empty(total * RUN)
    product, block = np.empty(total * RUN), np.empty(0)
    start = first
    while start < stop:
        count = run_length(places, start, stop, across)
        size = fill_design(places, columns, start, count, discs, profile, chosen, design)
        if len(block) < size * size:
            block = np.empty(2 * size * size)
        for a in range(size):
            source = covariance[packed_row(np.int64(chosen[a]), total) :]
            target, where = block[a * size + a : (a + 1) * size], chosen[a:size]
            for b in range(len(target)):
                target[b] = source[where[b]]
            target[0] *= 0.5  # z'Σz is twice the form of this triangle
        for i in range(size * count):
            product[i] = design[i]
        dtrmm((RIGHT, LOWER, PLAIN, PLAIN, count, size, 2.0, block, size, product, count))
        means, variances = out[0, start : start + count], out[1, start : start + count]
        for i in range(count):
            means[i] = variances[i] = 0.0
        for a in range(size):
            row, other = design[a * count : (a + 1) * count], product[a * count : (a + 1) * count]
            coefficient = mean[chosen[a]]
            for i in range(count):
                means[i] += coefficient * row[i]
                variances[i] += row[i] * other[i]
        start += count


@simd_kernel
def fill_draws(
    places: np.ndarray,
    columns: np.ndarray,
    first: int,
    stop: int,
    across: float,
    discs: np.ndarray,
    profile: Profile,
    draws: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write Z @ `draws` into the rows of `out`, for a slice of points."""
    total, n_draws = draws.shape
    chosen, design = np.empty(total, np.uint32), np.empty(total * RUN)
    used = np.empty((total, n_draws))
    start = first
    while start < stop:
        count = run_length(places, start, stop, across)
        size = fill_design(places, columns, start, count, discs, profile, chosen, design)
        for a in range(size):
            for draw in range(n_draws):
                used[a, draw] = draws[chosen[a], draw]
        shape = (PLAIN, TRANSPOSED, n_draws, count, size)
        dgemm((*shape, 1.0, used, n_draws, design, count, 0.0, out[start], n_draws))
        start += count


@simd_kernel
def window_side(reach: int, same_level: bool) -> int:
    """Return how many knots along an axis, on its own or a coarser level, may overlap a knot."""
    return 4 * reach + 1 if same_level else 3 * reach + 1


@simd_kernel
def add_gram_rows(
    table: np.ndarray,
    cells: np.ndarray,
    targets: np.ndarray,
    level: int,
    reach: tuple[int, int],
    width: float,
    profile: Profile,
    rows: np.ndarray,
) -> None:
    """Add the points of some cells to the Gram rows of the knots around them.

    `table` is that of `Points`. Each row of `cells` holds a column, a row, a start and a stop.
    `targets` gives the row of `rows` (or -1) for each knot of the stencil around each cell.
    `msss.kernels.gram` describes a row.
    """
    reach_x, reach_y = reach
    side_x, side_y = 2 * reach_x + 1, 2 * reach_y + 1
    stencil, n_columns = side_x * side_y, len(table) - 3
    n_knots = stencil * (level + 1)
    length = n_knots + n_columns
    xs, ys, scales = np.empty(n_knots), np.zeros(n_knots), np.empty(n_knots)
    values, sums = np.zeros((4, length)), np.empty((stencil, length))
    counts = np.empty(stencil)
    for cell in range(len(cells)):
        column, row, start, stop = cells[cell, 0], cells[cell, 1], cells[cell, 2], cells[cell, 3]
        for other in range(level + 1):
            shift, side = level - other, 1.0 / (1 << other)
            for k in range(stencil):
                at = other * stencil + k
                xs[at] = ((column >> shift) + k % side_x - reach_x + 0.5) * side
                if reach_y:
                    ys[at] = ((row >> shift) + k // side_x - reach_y + 0.5) * side
                scales[at] = 1.0 / (width * side) ** 2
        for k in range(stencil):
            counts[k] = 0.0
            for j in range(length):
                sums[k, j] = 0.0
        # Four points at a time, to load and store each sum a quarter as often.
        for first in range(start, stop, 4):
            for i in range(4):
                point = min(first + i, stop - 1)
                x, y = table[0, point], table[1, point]
                for j in range(n_knots):
                    values[i, j] = ((x - xs[j]) ** 2 + (y - ys[j]) ** 2) * scales[j]
            apply_profile(values.reshape(4 * length), profile)
            for i in range(4):
                for j in range(n_columns):
                    values[i, n_knots + j] = table[3 + j, min(first + i, stop - 1)]
            w0 = table[2, first]
            w1 = table[2, first + 1] if first + 1 < stop else 0.0
            w2 = table[2, first + 2] if first + 2 < stop else 0.0
            w3 = table[2, first + 3] if first + 3 < stop else 0.0
            for k in range(stencil):
                own = level * stencil + k
                k0, k1 = w0 * values[0, own], w1 * values[1, own]
                k2, k3 = w2 * values[2, own], w3 * values[3, own]
                inside = int(k0 > 0.0) + int(k1 > 0.0) + int(k2 > 0.0) + int(k3 > 0.0)
                if inside == 0 or targets[cell, k] < 0:
                    continue
                counts[k] += inside
                for j in range(length):
                    pair = k0 * values[0, j] + k1 * values[1, j]
                    sums[k, j] += pair + k2 * values[2, j] + k3 * values[3, j]
        for k in range(stencil):
            target = targets[cell, k]
            if counts[k] == 0.0:
                continue
            rows[target, 0] += counts[k]
            for j in range(n_columns):
                rows[target, 1 + j] += sums[k, n_knots + j]
            # The lowest cell under the target knot fixes the corner of each window.
            low_x, low_y = column + k % side_x - 2 * reach_x, row + k // side_x - 2 * reach_y
            offset = 1 + n_columns
            for other in range(level + 1):
                shift = level - other
                across = window_side(reach_x, shift == 0)
                corner = offset + (column >> shift) - (low_x >> shift)
                corner += ((row >> shift) - (low_y >> shift)) * across
                for dy in range(side_y):
                    for dx in range(side_x):
                        value = sums[k, other * stencil + dy * side_x + dx]
                        rows[target, corner + dy * across + dx] += value
                offset += across * window_side(reach_y, shift == 0)


@kernel
def nonzero_entries(
    rows: np.ndarray,
    keys: np.ndarray,
    n_fixed: int,
    reach: tuple[int, int],
    shapes: np.ndarray,
    min_points: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Unpack the Gram rows of knots, laid end to end. A knot under `min_points` gets no entries.

    Return each knot's number of points, its product with the response, and its numbers of entries
    before its own level and in all. Then return the entries' partners and values. A partner is a
    knot's key, or -1 - c for fixed column c.
    """
    reach_x, reach_y = reach
    n_points, cross = np.empty(len(keys)), np.empty(len(keys))
    counts = np.zeros((len(keys), 2), np.int64)
    partners, values = np.empty(len(rows), np.int64), np.empty(len(rows))
    at = stop = 0
    for knot in range(len(keys)):
        level, first = keys[knot] >> 2 * INDEX_BITS, stop
        column, row = keys[knot] & INDEX_MASK, (keys[knot] >> INDEX_BITS) & INDEX_MASK
        n_points[knot], cross[knot] = rows[at], rows[at + 1 + n_fixed]
        for fixed in range(n_fixed):
            partners[stop], values[stop] = -1 - fixed, rows[at + 1 + fixed]
            stop += 1
        at += n_fixed + 2
        for other in range(level + 1):
            west = ((column - reach_x) >> level - other) - reach_x
            south = ((row - reach_y) >> level - other) - reach_y
            counts[knot, 0] = stop - first
            for y in range(south, south + window_side(reach_y, other == level)):
                for x in range(west, west + window_side(reach_x, other == level)):
                    if rows[at] != 0.0 and 0 <= x < shapes[other, 0] and 0 <= y < shapes[other, 1]:
                        partners[stop] = other << 2 * INDEX_BITS | y << INDEX_BITS | x
                        values[stop] = rows[at]
                        stop += 1
                    at += 1
        if n_points[knot] < min_points:
            counts[knot, 0], stop = 0, first
        counts[knot, 1] = stop - first
    return n_points, cross, counts, partners[:stop], values[:stop]
