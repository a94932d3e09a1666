"""Each cell's values on all dates as one small Gaussian problem, solved many cells at a time.

A cell's values z have covariance C + diag(N): C is shared by the cells, and the noise N is the
cell's own. With A the inverse, everything that is needed follows from A z and entries of A.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from msss.runtime.compiled import instruction, simd_kernel
from msss.runtime.parallel import map_slices

LANES = 64
_CELLS_A_TASK = 4096
_CELLS = ir.VectorType(ir.FloatType(), LANES)
# Keeps a pivot positive when rounding has eaten it.
_LEAST_PIVOT = np.float32(1e-6)


def _typed_dot(
    _: BaseContext,
    work: types.Array,
    left: types.Integer,
    right: types.Integer,
    count: types.Integer,
    out: types.Array,
) -> tuple[Signature, Callable[..., ir.Value]]:
    """Set `out` to the sum of products of `count` rows of `work`, from rows `left` and `right`.

    numba would keep the running sums in memory, which is three times slower.
    """

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        work, out = (
            builder.bitcast(
                context.make_array(signature.args[i])(context, builder, values[i]).data,
                _CELLS.as_pointer(),
            )
            for i in (0, 4)
        )
        total = cgutils.alloca_once_value(builder, ir.Constant(_CELLS, None))
        with cgutils.for_range(builder, values[3]) as loop:
            a, b = (
                builder.load(builder.gep(work, [builder.add(row, loop.index)]), align=4)
                for row in values[1:3]
            )
            term = builder.fmul(a, b, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), out, align=4)
        return context.get_dummy_value()

    return types.void(work, *[types.int64] * 3, out), generate


_dot = instruction(_typed_dot)


@simd_kernel
def _solve(
    covariance: np.ndarray,
    z: np.ndarray,
    noise: np.ndarray,
    weight: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
    total: np.ndarray,
) -> None:
    """Fill `out` with A z and A's diagonal.

    If there are weights, `total` gains the weighted sum of A's lower triangle.
    """
    n, dates = z.shape
    # Row i of the Cholesky factor starts at i * stride, and column i of its inverse follows the
    # diagonal in the same stretch. z is solved as one more row.
    stride = dates + 1
    dot, pivots = work[-1], work[-stride:]
    for start in range(0, n, LANES):
        used = min(LANES, n - start)
        for i in range(dates):
            for j in range(i):
                _dot(work, i * stride, j * stride, j, dot)
                shared = covariance[i, j]
                for lane in range(LANES):
                    work[i * stride + j, lane] = (shared - dot[lane]) * pivots[j, lane]
            _dot(work, i * stride, i * stride, i, dot)
            for lane in range(LANES):
                dot[lane] -= noise[min(start + lane, n - 1), i]
            for lane in range(LANES):
                square = max(covariance[i, i] - dot[lane], _LEAST_PIVOT)
                pivots[i, lane] = np.float32(1) / np.sqrt(square)
            _dot(work, dates * stride, i * stride, i, dot)
            for lane in range(used):
                work[dates * stride + i, lane] = (z[start + lane, i] - dot[lane]) * pivots[i, lane]
        for j in range(dates):
            column = j * stride + 1
            for lane in range(LANES):
                work[column + j, lane] = pivots[j, lane]
            for i in range(j + 1, dates):
                _dot(work, i * stride + j, column + j, i - j, dot)
                for lane in range(LANES):
                    work[column + i, lane] = -dot[lane] * pivots[i, lane]
        for i in range(dates):
            first = i * stride + 1 + i
            for part in range(2):
                other = dates * stride + i if part == 0 else first
                _dot(work, first, other, dates - i, dot)
                for lane in range(used):
                    out[part, start + lane, i] = dot[lane]
        for i in range(dates if len(weight) else 0):
            for j in range(i + 1):
                _dot(work, i * stride + 1 + i, j * stride + 1 + i, dates - i, dot)
                weighted = np.float32(0)
                for lane in range(used):
                    weighted += dot[lane] * weight[start + lane]
                total[i, j] += weighted


class Solved(NamedTuple):
    """For each cell and date: A z, and A's diagonal."""

    product: np.ndarray
    diagonal: np.ndarray


def _run(
    covariance: np.ndarray, z: np.ndarray, noise: np.ndarray, weight: np.ndarray
) -> tuple[Solved, np.ndarray]:
    dates = len(covariance)
    # A load that straddles two cache lines costs double, so the rows start on one.
    size = (dates + 2) * (dates + 1) * LANES
    memory = np.zeros(size + 16, np.float32)
    work = memory[-memory.ctypes.data // 4 % 16 :][:size].reshape(-1, LANES)
    out, total = np.zeros((2, len(z), dates), np.float32), np.zeros((dates, dates))
    given = covariance, z, noise, weight
    covariance, z, noise, weight = (np.ascontiguousarray(array, np.float32) for array in given)
    _solve(covariance, z, noise, weight, work, out, total)
    return Solved(*out), total


def solve(covariance: np.ndarray, z: np.ndarray, noise: np.ndarray) -> Solved:
    """Solve (cells, dates) values."""
    out = np.zeros((2, *z.shape), np.float32)

    def part(cells: slice) -> None:
        out[:, cells] = _run(covariance, z[cells], noise[cells], np.zeros(0))[0]

    map_slices(part, len(z), _CELLS_A_TASK)
    return Solved(*out)


def score(
    covariance: np.ndarray, z: np.ndarray, noise: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted sums of (A z)(A z)' and of A, which agree at the likeliest covariance."""
    solved, lower = _run(covariance, z, noise, weight)
    product = solved.product.astype(float)
    return (product.T * weight) @ product, lower + np.tril(lower, -1).T
