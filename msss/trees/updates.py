"""Compiled steps of a least-squares fit that gains and loses columns.

The Gram matrix G is a `SparseRows`. H is the inverse of its part in the model, indexed by slot,
and stands as ``base + pending' diag(scales) pending`` so that updates can wait for one BLAS-3 call.
"""

from typing import NamedTuple

import numpy as np

from msss.compiled import kernel, simd_kernel
from msss.kernels import lanes
from msss.kernels.blas import PLAIN, TRANSPOSED, dgemm

# Columns that share one pass over G. `multiply` and `update_families` are unrolled for this number.
BLOCK = lanes.LANES
# A column is dependent on the model when under this share of its squared length is left.
PIVOT_TOLERANCE = 1e-6


class SparseRows(NamedTuple):
    """A symmetric matrix whose rows arrive one by one.

    With ``start, mirror, stop, head = spans[r]``, row r is `index` and `value` from start to stop.
    Entries before `mirror` are stored once and stand for their transposes too. Those that lie in
    column r form a chain from `head`, and ``links[entry]`` holds an entry's row and the next entry.
    Entry 0 is unused, and ends every chain.
    """

    spans: np.ndarray
    index: np.ndarray
    value: np.ndarray
    links: np.ndarray


@kernel
def append_rows(
    gram: SparseRows,
    entry: int,
    rows: np.ndarray,
    counts: np.ndarray,
    partners: np.ndarray,
    values: np.ndarray,
    diagonal: np.ndarray,
) -> None:
    """Store rows from `entry` on. `counts` holds each row's mirrored entries, and all of them."""
    spans, index, value, links = gram
    first = entry
    for i in range(len(rows)):
        row, mirror, stop = rows[i], entry + counts[i, 0], entry + counts[i, 1]
        spans[row, 0], spans[row, 1], spans[row, 2] = entry, mirror, stop
        while entry < stop:
            column = partners[entry - first]
            index[entry], value[entry] = column, values[entry - first]
            if column == row:
                diagonal[row] = value[entry]
            if entry < mirror:
                links[entry, 0], links[entry, 1], spans[column, 3] = row, spans[column, 3], entry
            entry += 1


@kernel
def entries_with(gram: SparseRows, rows: np.ndarray, position: np.ndarray, size: int) -> np.ndarray:
    """Return dense rows of G, each column at its `position` among `size`, or left out at -1."""
    spans, index, value, links = gram
    out = np.zeros((len(rows), size))
    for i in range(len(rows)):
        for entry in range(spans[rows[i], 0], spans[rows[i], 2]):
            if position[index[entry]] >= 0:
                out[i, position[index[entry]]] = value[entry]
        entry = spans[rows[i], 3]
        while entry:
            if position[links[entry, 0]] >= 0:
                out[i, position[links[entry, 0]]] = value[entry]
            entry = links[entry, 1]
    return out


@simd_kernel
def explained_blocks(
    entries: np.ndarray, group: int, base: np.ndarray, pending: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Return g H g' for each `group` consecutive rows g of `entries`, which are mostly zero."""
    n_groups, size = len(entries) // group, entries.shape[1]
    blocks = np.zeros((n_groups, group, group))
    used, total = np.empty(size, np.uint32), np.empty(size)
    dense, gathered, products = np.empty((group, size)), np.empty(size), np.empty(group)
    for block in range(n_groups):
        for slot in range(size):
            total[slot] = 0.0
        for a in range(block * group, (block + 1) * group):
            for slot in range(size):
                total[slot] += abs(entries[a, slot])
        count = 0
        for slot in range(size):
            if total[slot] != 0.0:
                used[count] = slot
                for a in range(group):
                    dense[a, count] = entries[block * group + a, slot]
                count += 1
        for i in range(count + len(scales)):
            source = base[used[i]] if i < count else pending[i - count]
            for j in range(count):
                gathered[j] = source[used[j]]
            for a in range(group):
                product = 0.0
                for j in range(count):
                    product += gathered[j] * dense[a, j]
                products[a] = product
            for a in range(group):
                left = dense[a, i] if i < count else scales[i - count] * products[a]
                for b in range(group):
                    blocks[block, a, b] += left * products[b]
    return blocks


@simd_kernel
def times_inverse(
    vector: np.ndarray, base: np.ndarray, pending: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """Return H @ `vector`, reading only the rows of H where `vector` is not zero."""
    size = len(vector)
    out, weights = np.zeros(size), np.zeros(len(scales))
    for slot in range(size):
        factor = vector[slot]
        if factor != 0.0:
            for j in range(size):
                out[j] += factor * base[slot, j]
            for k in range(len(scales)):
                weights[k] += factor * pending[k, slot]
    for k in range(len(scales)):
        factor = weights[k] * scales[k]
        for j in range(size):
            out[j] += factor * pending[k, j]
    return out


@simd_kernel
def direction_of(
    gram: SparseRows,
    column: int,
    slot: np.ndarray,
    members: np.ndarray,
    diagonal: float,
    base: np.ndarray,
    pending: np.ndarray,
    scales: np.ndarray,
    directions: np.ndarray,
) -> float:
    """Return the scale by which H gains scale w w' when a column enters or leaves.

    Write w by slot into the next pending row, and by column into `directions`.
    """
    size, enters = len(members), slot[column] < 0
    if enters:
        vector = entries_with(gram, np.full(1, column), slot, size)[0]
        pending[len(scales), size] = directions[column] = 1.0
    else:
        vector = np.zeros(size)
        vector[slot[column]] = 1.0
    product, explained = times_inverse(vector, base, pending, scales), 0.0
    for j in range(size):
        explained += vector[j] * product[j]
    sign = -1.0 if enters else 1.0
    for j in range(size):
        pending[len(scales), j] = directions[members[j]] = sign * product[j]
    return 1.0 / (diagonal - explained) if enters else -1.0 / explained


@simd_kernel
def apply_pending(
    base: np.ndarray, pending: np.ndarray, scales: np.ndarray, size: int, first: int, stop: int
) -> None:
    """Add the waiting updates to some rows of `base`."""
    count = stop - first
    scaled = np.empty((len(scales), count))
    for k in range(len(scales)):
        for j in range(count):
            scaled[k, j] = scales[k] * pending[k, first + j]
    shape, stride = (PLAIN, TRANSPOSED, size, count, len(scales)), len(base)
    dgemm((*shape, 1.0, pending, stride, scaled, count, 1.0, base[first], stride))


@kernel
def multiply(gram: SparseRows, is_open: np.ndarray, group: int, vectors: np.ndarray) -> np.ndarray:
    """Return G @ `vectors`, (columns, BLOCK), right in the rows of open families."""
    spans, index, value, _ = gram
    out = np.zeros((len(vectors), BLOCK))
    for family in range(len(vectors) // group):
        if not is_open[family]:
            continue
        for row in range(family * group, (family + 1) * group):
            lanes.gather(index, value, vectors, out, row, spans[row, 0], spans[row, 2])
            if vectors[row, 0] or vectors[row, 1] or vectors[row, 2] or vectors[row, 3]:
                lanes.scatter(index, value, vectors, out, row, spans[row, 0], spans[row, 1])
    return out


@kernel
def update_families(
    columns: np.ndarray,
    scales: np.ndarray,
    directions: np.ndarray,
    products: np.ndarray,
    is_open: np.ndarray,
    correlation: np.ndarray,
    coefficient: np.ndarray,
    residual_gram: np.ndarray,
    inverse_gram: np.ndarray,
) -> float:
    """Carry each open family through H += scale w w', once a column. Return the fall in RSS.

    `directions` holds each w and `products` each G w. A positive scale adds the column.
    Only the upper triangles of the families' blocks are kept.
    """
    group, gain, sizes = residual_gram.shape[1], 0.0, np.zeros(BLOCK)
    for step in range(len(columns)):
        adds, column = scales[step] > 0.0, columns[step]
        sizes[step] = correlation[column] if adds else coefficient[column]
        for earlier in range(step):
            change = -products[column, earlier] if adds else directions[column, earlier]
            sizes[step] += scales[earlier] * change * sizes[earlier]
        gain += scales[step] * sizes[step] ** 2
    z0, z1, z2, z3 = sizes[0], sizes[1], sizes[2], sizes[3]
    for sign in (1.0, -1.0):
        steps, vector = (directions, coefficient) if sign > 0 else (products, correlation)
        blocks = inverse_gram if sign > 0 else residual_gram
        s0, s1, s2, s3 = sign * scales[0], sign * scales[1], sign * scales[2], sign * scales[3]
        for family in range(np.uint64(len(directions) // group)):
            if not is_open[family]:
                continue
            for a in range(np.uint64(group)):
                i = family * np.uint64(group) + a
                w0, w1, w2, w3 = (
                    s0 * steps[i, 0],
                    s1 * steps[i, 1],
                    s2 * steps[i, 2],
                    s3 * steps[i, 3],
                )
                if w0 == 0.0 and w1 == 0.0 and w2 == 0.0 and w3 == 0.0:
                    continue
                vector[i] += w0 * z0 + w1 * z1 + w2 * z2 + w3 * z3
                for b in range(a, np.uint64(group)):
                    j = i + b - a
                    pair = w0 * steps[j, 0] + w1 * steps[j, 1]
                    blocks[family, a, b] += pair + (w2 * steps[j, 2] + w3 * steps[j, 3])
    return gain


@kernel
def largest_drift(
    members: np.ndarray, moved: np.ndarray, products: np.ndarray, diagonal: np.ndarray
) -> float:
    """Return the largest squared product of the first direction with a unit column that stayed."""
    largest = 0.0
    for column in members:
        drift = products[column, 0] ** 2 / diagonal[column]
        if drift > largest and column not in moved:
            largest = drift
    return largest


@simd_kernel
def joint_gain(block: np.ndarray, vector: np.ndarray, floors: np.ndarray) -> tuple[float, int]:
    """Return v' B⁻¹ v and a bit mask of the rows used, skipping pivots at or under `floors`.

    Overwrites `block` and `vector`.
    """
    gain, mask = 0.0, 0
    for a in range(len(floors)):
        if not block[a, a] > floors[a]:
            continue
        mask |= 1 << a
        gain += vector[a] ** 2 / block[a, a]
        for b in range(a + 1, len(floors)):
            factor = block[a, b] / block[a, a]
            vector[b] -= factor * vector[a]
            for c in range(b, len(floors)):
                block[b, c] -= factor * block[a, c]
    return gain, mask


@simd_kernel
def list_moves(
    members: np.ndarray,
    slot: np.ndarray,
    parent: np.ndarray,
    is_open: np.ndarray,
    selectable: np.ndarray,
    diagonal: np.ndarray,
    correlation: np.ndarray,
    coefficient: np.ndarray,
    residual_gram: np.ndarray,
    inverse_gram: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each move's fall in RSS, and its family, member mask and change in size, (3, m)."""
    group = residual_gram.shape[1]
    # The spare last entry takes the -1 of families without a parent.
    has_children = np.zeros(len(slot) + 1, np.bool_)
    for column in members:
        has_children[parent[np.uint32(column) // np.uint32(group)]] = True
    room = (group + 2) * np.count_nonzero(is_open)
    gains, moves = np.empty(room), np.empty((3, room), np.int64)
    block, vector, limits = np.empty((group, group)), np.empty(group), np.empty(group)
    count = 0
    for sign in (1, -1):
        blocks = residual_gram if sign > 0 else inverse_gram
        sizes = correlation if sign > 0 else coefficient
        for family in range(len(is_open)):
            if not is_open[family]:
                continue
            n_moved, together = 0, True
            for a in range(group):
                column = family * group + a
                limits[a] = np.inf
                if not selectable[column] or (slot[column] < 0) != (sign > 0):
                    continue
                floor = PIVOT_TOLERANCE * diagonal[column] if sign > 0 else 0.0
                if has_children[column]:
                    together = False
                elif blocks[family, a, a] > floor:
                    limits[a] = floor
                    gains[count] = sign * sizes[column] ** 2 / blocks[family, a, a]
                    moves[0, count], moves[1, count], moves[2, count] = family, 1 << a, sign
                    count += 1
                    n_moved += 1
            if n_moved < 2 or not together:
                continue
            for a in range(group):
                vector[a] = sizes[family * group + a]
                for b in range(a, group):
                    block[a, b] = blocks[family, a, b]
            gain, mask = joint_gain(block, vector, limits)
            n_moved = 0
            for a in range(group):
                n_moved += (mask >> a) & 1
            if n_moved > 1:
                gains[count] = sign * gain
                moves[0, count], moves[1, count], moves[2, count] = family, mask, sign * n_moved
                count += 1
    return gains[:count], moves[:, :count]
