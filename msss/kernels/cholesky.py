"""Partial Cholesky factors of a dense symmetric matrix, and its inverse from them.

The matrix has `own` rows to eliminate, a multiple of four, and `size` rows in all. Right-hand
sides follow its columns, up to `width`. Rows are eliminated four at a time, and each such panel is
kept as [D⁻¹, D⁻¹ R]: D is its diagonal block once earlier panels are gone, and R what lies to the
right of that. The rows of a kept factor are `width` long, rounded up to a multiple of four.
"""

import numpy as np

from msss.kernels.dense import (
    COLUMNS,
    ROWS,
    Pointer,
    at,
    copy_fours,
    multiply,
    substitute,
    transpose,
)
from msss.runtime.compiled import inner_kernel, keep_small


@inner_kernel
def _factor_block(block: Pointer, stride: int, factor: Pointer) -> float:
    """Write a (4, 4) block's Cholesky factor as `substitute` takes it. Return its least pivot."""
    least = np.inf
    for i in range(ROWS):
        for j in range(i + 1):
            rest = block[j * stride + i]
            for k in range(j):
                rest -= factor[i * ROWS + k] * factor[j * ROWS + k]
            if j < i:
                factor[i * ROWS + j] = -rest * factor[j * ROWS + j]
            else:
                least = min(least, rest) if rest > 0 else 0.0
                factor[i * ROWS + i] = 1.0 / np.sqrt(rest)
    return least


@inner_kernel
def eliminate(front: Pointer, stride: int, own: int, size: int, width: int, room: Pointer) -> float:
    """Leave the Schur complement in the upper triangle past `own`, and return the least pivot.

    `room` needs `own` × (`width` + 16) elements. It gets each panel's own factor and then, in
    strips of 12 columns, the rows of the whole Cholesky factor.
    """
    keep_small()
    strips, least = at(room, ROWS * own), np.inf
    for j in range(0, width, COLUMNS):
        strip = at(strips, j * own)
        for i in range(0, min(j + COLUMNS, size), ROWS):
            skip = max(i - j, 0)
            tile, above = (
                at(front, i * stride + j),
                at(strips, (i - i % COLUMNS) * own + i % COLUMNS),
            )
            depth, count = min(i, own), min(width - j, COLUMNS) - skip
            multiply(
                (
                    at(tile, skip),
                    stride,
                    above,
                    1,
                    COLUMNS,
                    at(strip, skip),
                    COLUMNS,
                    depth,
                    count,
                    -1,
                    True,
                )
            )
            if i < own:
                factor = at(room, i * ROWS)
                if i >= j:
                    least = min(least, _factor_block(at(tile, skip), stride, factor))
                substitute((at(strip, i * COLUMNS), tile, stride, factor))
    return least


@inner_kernel
def keep(room: Pointer, own: int, width: int, kept: Pointer) -> None:
    """Write the panels of what `eliminate` left in `room`, which needs 96 more elements."""
    keep_small()
    strips, length = at(room, ROWS * own), width + 3 & -4
    unit = at(room, own * (width + 16))
    inverse = at(unit, ROWS * COLUMNS)
    for k in range(ROWS * COLUMNS):
        unit[k] = k % (COLUMNS + 1) == 0
    for i in range(0, own, ROWS):
        substitute((inverse, unit, COLUMNS, at(room, i * ROWS)))
        panel = at(kept, i * length)
        for j in range(i - i % COLUMNS, width, COLUMNS):
            rows = at(strips, j * own + i * COLUMNS)
            multiply(
                (
                    at(panel, j),
                    length,
                    inverse,
                    1,
                    COLUMNS,
                    rows,
                    COLUMNS,
                    ROWS,
                    width - j,
                    1,
                    False,
                )
            )
        multiply(
            (at(panel, i), length, inverse, 1, COLUMNS, inverse, COLUMNS, ROWS, ROWS, 1, False)
        )


@inner_kernel
def invert(kept: Pointer, own: int, size: int, front: Pointer, stride: int, lanes: int) -> None:
    """Complete a covariance matrix from its block past `own`, by Takahashi's recurrence.

    Both triangles are held. The factor has one right-hand side, and a vector holds `lanes` numbers.
    """
    keep_small()
    length, j = size + 4 & -4, own
    while j < size:
        # Two tiles of two vectors are quicker than one of three and one of one.
        count = 2 * lanes if 3 * lanes < size - j <= 4 * lanes else min(3 * lanes, size - j)
        for i in range(own - ROWS, -1, -ROWS):
            k = i + ROWS
            panel, below = at(kept, i * length + k), at(front, k * stride + j)
            multiply(
                (
                    at(front, i * stride + j),
                    stride,
                    panel,
                    length,
                    1,
                    below,
                    stride,
                    size - k,
                    count,
                    -1,
                    False,
                )
            )
        for column in range(j, j + count, ROWS):
            for i in range(0, own, ROWS):
                transpose((at(front, column * stride + i), at(front, i * stride + column), stride))
        j += count
    for i in range(own - ROWS, -1, -ROWS):
        k = i + ROWS
        panel, rows, below = at(kept, i * length + k), at(front, i * stride), at(front, k * stride)
        for j in range(k, own, 3 * lanes):
            multiply(
                (
                    at(rows, j),
                    stride,
                    panel,
                    length,
                    1,
                    at(below, j),
                    stride,
                    size - k,
                    own - j,
                    -1,
                    False,
                )
            )
        for j in range(k, own, ROWS):
            transpose((at(front, j * stride + i), at(rows, j), stride))
        multiply(
            (at(rows, i), stride, panel, length, 1, at(below, i), stride, size - k, ROWS, -1, False)
        )
        for k in range(ROWS * ROWS):
            rows[(k >> 2) * stride + i + (k & 3)] += panel[(k >> 2) * length - ROWS + (k & 3)]


@inner_kernel
def back_substitute(panel: Pointer, first: int, size: int, m: int, solution: Pointer) -> None:
    """Find the four rows of a solution from `first`, given their panel and the rows after them.

    The solution's rows are `m` long, rounded up to a multiple of four.
    """
    keep_small()
    length, stride, k = size + m + 3 & -4, m + 3 & -4, first + ROWS
    for i in range(ROWS):
        row = at(solution, (first + i) * stride)
        copy_fours((row, at(panel, i * length + size), m))
        for j in range(m, stride):
            row[j] = 0.0
    for j in range(0, m, COLUMNS):
        tile, below = at(solution, first * stride + j), at(solution, k * stride + j)
        multiply((tile, stride, at(panel, k), length, 1, below, stride, size - k, m - j, -1, True))
