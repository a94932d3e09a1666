"""Compiled steps of a least-squares fit that gains and loses columns.

The Gram matrix G is a `SparseRows`. H is the inverse of its part in the model, indexed by slot,
and stands as ``base + pending' diag(scales) pending`` so that updates can wait for one BLAS-3 call.
"""

from typing import NamedTuple

import numpy as np

from msss.compiled import simd_kernel
from msss.kernels.blas import PLAIN, TRANSPOSED, dgemm

# Columns that share one pass over G. `multiply` is unrolled for this number.
BLOCK = 4


class SparseRows(NamedTuple):
    """A symmetric matrix whose rows arrive one by one.

    Row r is ``index[start:stop]``, ``value[start:stop]`` with ``start, mirror, stop = spans[r]``.
    Entries before `mirror` are stored once and stand for their transposes too.
    """

    spans: np.ndarray
    index: np.ndarray
    value: np.ndarray


@simd_kernel
def entries_with(
    gram: SparseRows, columns: np.ndarray, others: np.ndarray, position: np.ndarray
) -> np.ndarray:
    """Return dense G[columns, others]. `position` gives each column's place in `others`, or -1."""
    spans, index, value = gram
    out = np.zeros((len(columns), len(others)))
    row_of = np.full(len(spans), -1, np.int32)
    for i in range(len(columns)):
        row_of[columns[i]] = i
        for entry in range(spans[columns[i], 0], spans[columns[i], 2]):
            if position[index[entry]] >= 0:
                out[i, position[index[entry]]] = value[entry]
    for j in range(len(others)):
        for entry in range(np.uint64(spans[others[j], 0]), np.uint64(spans[others[j], 1])):
            if row_of[index[entry]] >= 0:
                out[row_of[index[entry]], j] = value[entry]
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
def apply_pending(base: np.ndarray, pending: np.ndarray, scales: np.ndarray, size: int) -> None:
    """Add the waiting updates to `base`."""
    scaled = np.empty((len(scales), size))
    for k in range(len(scales)):
        for j in range(size):
            scaled[k, j] = scales[k] * pending[k, j]
    shape, stride = (PLAIN, TRANSPOSED, size, size, len(scales)), len(base)
    dgemm((*shape, 1.0, scaled, size, pending, stride, 1.0, base, stride))


@simd_kernel
def multiply(gram: SparseRows, is_open: np.ndarray, group: int, vectors: np.ndarray) -> np.ndarray:
    """Return G @ `vectors`, (columns, BLOCK), right in the rows of open families."""
    spans, index, value = gram
    out = np.zeros((len(vectors), BLOCK))
    for row in range(len(vectors)):
        if not is_open[row // group]:
            continue
        start, mirror = np.uint64(spans[row, 0]), np.uint64(spans[row, 1])
        s0 = s1 = s2 = s3 = 0.0
        for entry in range(start, np.uint64(spans[row, 2])):
            column, g = index[entry], value[entry]
            s0 += g * vectors[column, 0]
            s1 += g * vectors[column, 1]
            s2 += g * vectors[column, 2]
            s3 += g * vectors[column, 3]
        out[row, 0] += s0
        out[row, 1] += s1
        out[row, 2] += s2
        out[row, 3] += s3
        v0, v1, v2, v3 = vectors[row, 0], vectors[row, 1], vectors[row, 2], vectors[row, 3]
        if v0 != 0.0 or v1 != 0.0 or v2 != 0.0 or v3 != 0.0:
            for entry in range(start, mirror):
                column, g = index[entry], value[entry]
                out[column, 0] += g * v0
                out[column, 1] += g * v1
                out[column, 2] += g * v2
                out[column, 3] += g * v3
    return out


@simd_kernel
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
    """
    group, gain = residual_gram.shape[1], 0.0
    for step in range(len(columns)):
        scale = scales[step]
        size = correlation[columns[step]] if scale > 0.0 else coefficient[columns[step]]
        gain += scale * size * size
        for family in range(len(directions) // group):
            if not is_open[family]:
                continue
            first = family * group
            for a in range(group):
                w, c = scale * directions[first + a, step], scale * products[first + a, step]
                coefficient[first + a] += w * size
                correlation[first + a] -= c * size
                for b in range(group):
                    inverse_gram[family, a, b] += w * directions[first + b, step]
                    residual_gram[family, a, b] -= c * products[first + b, step]
    return gain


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
    may_add: np.ndarray,
    may_drop: np.ndarray,
    may_prune: np.ndarray,
    floors: np.ndarray,
    correlation: np.ndarray,
    coefficient: np.ndarray,
    residual_gram: np.ndarray,
    inverse_gram: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each move's fall in RSS, and its family, member mask and change in size, (3, m)."""
    group = residual_gram.shape[1]
    gains, moves = np.empty(2 * len(may_add)), np.empty((3, 2 * len(may_add)), np.int64)
    block, vector, limits = np.empty((group, group)), np.empty(group), np.empty(group)
    count = 0
    for sign in (1, -1):
        allowed = may_add if sign > 0 else may_drop
        blocks = residual_gram if sign > 0 else inverse_gram
        sizes = correlation if sign > 0 else coefficient
        for family in range(len(may_prune)):
            members = 0
            for a in range(group):
                column = family * group + a
                limits[a] = np.inf
                floor = floors[column] if sign > 0 else 0.0
                if allowed[column] and blocks[family, a, a] > floor:
                    limits[a] = floor
                    gains[count] = sign * sizes[column] ** 2 / blocks[family, a, a]
                    moves[0, count], moves[1, count], moves[2, count] = family, 1 << a, sign
                    count += 1
                    members += 1
            if members < 2 or (sign < 0 and not may_prune[family]):
                continue
            for a in range(group):
                vector[a] = sizes[family * group + a]
                for b in range(a, group):
                    block[a, b] = blocks[family, a, b]
            gain, mask = joint_gain(block, vector, limits)
            members = 0
            for a in range(group):
                members += (mask >> a) & 1
            if members > 1:
                gains[count] = sign * gain
                moves[0, count], moves[1, count], moves[2, count] = family, mask, sign * members
                count += 1
    return gains[:count], moves[:, :count]
