"""Compiled steps of the sweep on one node's dense symmetric matrix, its front.

A front's variables are ordered by when they are eliminated: the node's own e first, then the b on
its boundary, and the response last of all. It is stored as a `panel`, the first e rows, and a
`rest`, the b × b corner; only upper triangles are used. A child's boundary keeps its order in the
parent, so triangles map to triangles. Treating the response as a variable fixed at -1 makes the
right-hand side, the means and the residuals fall out of the same steps.
"""

import numpy as np

from msss.kernels.blas import (
    LEFT,
    LOWER,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    dgemm,
    dlauum,
    dpotrf,
    dsymm,
    dsyrk,
    dtrmm,
    dtrsm,
    dtrtri,
)
from msss.runtime.compiled import simd_kernel


@simd_kernel
def _row(panel: np.ndarray, rest: np.ndarray, i: int | np.int64) -> np.ndarray:
    """Return row i of a front, from its diagonal on."""
    return panel[i, i:] if i < len(panel) else rest[i - len(panel), i - len(panel) :]


def empty_front(e: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Allocate a front. numpy asks for huge pages, which numba's allocator does not."""
    return np.zeros((e, size)), np.empty((size - e, size - e))


@simd_kernel
def fill_leaf(
    panel: np.ndarray,
    rest: np.ndarray,
    gram: np.ndarray,
    scale: float,
    owned: np.ndarray,
    precision: np.ndarray,
) -> None:
    """Write `scale` times a packed Gram matrix, plus the prior precisions of `owned` variables."""
    size = panel.shape[1]
    start = 0
    for i in range(size):
        target, source = _row(panel, rest, i), gram[start:]
        for j in range(len(target)):
            target[j] = scale * source[j]
        start += len(target)
    for k in range(len(owned)):
        _row(panel, rest, np.int64(owned[k]))[0] += precision[k]


@simd_kernel
def fill_merged(
    panel: np.ndarray,
    rest: np.ndarray,
    left: np.ndarray,
    left_at: np.ndarray,
    right: np.ndarray,
    right_at: np.ndarray,
) -> None:
    """Write the sum of two children's boundary matrices, placed at `left_at` and `right_at`."""
    size = panel.shape[1]
    next_left = next_right = 0
    for i in range(size):
        target, first = _row(panel, rest, i), np.uint32(i)
        for j in range(len(target)):
            target[j] = 0.0
        if left_at[next_left] == i:
            source, where = left[next_left, next_left:], left_at[next_left:]
            for j in range(len(source)):
                target[where[j] - first] = source[j]
            next_left += 1
        if right_at[next_right] == i:
            source, where = right[next_right, next_right:], right_at[next_right:]
            for j in range(len(source)):
                target[where[j] - first] += source[j]
            next_right += 1


@simd_kernel
def eliminate(panel: np.ndarray, rest: np.ndarray) -> float:
    """Eliminate a front's own variables in place. Return their block's log-determinant, or NaN.

    For the front [[A, B], [B', C]] with A = U'U, `panel` becomes [U⁻¹, A⁻¹B] and `rest` becomes
    C - B'A⁻¹B.
    """
    e, size = panel.shape
    if e == 0:
        return 0.0
    b, side, info = size - e, panel[0, e:], np.zeros(1, np.int32)
    dpotrf((LOWER, e, panel, size, info))
    if info[0] != 0:
        return np.nan
    log_det = 0.0
    for i in range(e):
        log_det += 2.0 * np.log(panel[i, i])
    dtrsm((RIGHT, LOWER, TRANSPOSED, PLAIN, b, e, 1.0, panel, size, side, size))
    dsyrk((LOWER, PLAIN, b, e, -1.0, side, size, 1.0, rest, b))
    dtrtri((LOWER, PLAIN, e, panel, size, info))
    dtrmm((RIGHT, LOWER, PLAIN, PLAIN, b, e, 1.0, panel, size, side, size))
    return log_det


@simd_kernel
def expand_moments(
    factor: np.ndarray, boundary_mean: np.ndarray, rest: np.ndarray, panel: np.ndarray
) -> np.ndarray:
    """Return a front's mean and write the `panel` of its covariance, given its boundary's."""
    e, size = factor.shape
    b, mean = size - e, np.empty(size)
    for j in range(b):
        mean[e + j] = boundary_mean[j]
    if e == 0:
        return mean
    for i in range(e):
        total, row = 0.0, factor[i, e:]
        for j in range(b):
            total += row[j] * boundary_mean[j]
        mean[i] = -total
        for j in range(e):
            panel[i, j] = factor[i, j]
    slopes, side = factor[0, e:], panel[0, e:]
    dlauum((LOWER, e, panel, size, np.zeros(1, np.int32)))
    dsymm((LEFT, LOWER, b, e, -1.0, rest, b, slopes, size, 0.0, side, size))
    dgemm((TRANSPOSED, PLAIN, e, e, b, -1.0, slopes, size, side, size, 1.0, panel, size))
    return mean


@simd_kernel
def fill_child(panel: np.ndarray, rest: np.ndarray, at: np.ndarray, out: np.ndarray) -> None:
    """Write the part of a front at the positions `at`."""
    for i in range(len(at)):
        source, target, where = _row(panel, rest, np.int64(at[i])), out[i, i:], at[i:]
        first = at[i]
        for j in range(len(target)):
            target[j] = source[where[j] - first]


@simd_kernel
def pack(panel: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Return a front as a packed upper triangle."""
    size = panel.shape[1]
    packed, start = np.empty(size * (size + 1) // 2), 0
    for i in range(size):
        source, target = _row(panel, rest, i), packed[start:]
        for j in range(len(source)):
            target[j] = source[j]
        start += len(source)
    return packed


@simd_kernel
def misfit_and_leverage(
    gram: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> tuple[float, float]:
    """Return μ'Gμ, a leaf's weighted RSS, and trace(GΣ). G and Σ are packed."""
    misfit = leverage = 0.0
    start = 0
    for i in range(len(mean)):
        row, other, tail = gram[start:], covariance[start:], mean[i:]
        fitted, shared = -0.5 * row[0] * tail[0], -0.5 * row[0] * other[0]
        for j in range(len(tail)):
            fitted += row[j] * tail[j]
            shared += row[j] * other[j]
        misfit += 2.0 * mean[i] * fitted
        leverage += 2.0 * shared
        start += len(tail)
    return misfit, leverage
