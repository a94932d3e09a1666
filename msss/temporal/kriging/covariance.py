"""A covariance in space and time, and the small kriging systems that it gives.

It is a sum of scales. Each is Matérn 3/2 in space, times a lasting variance plus a passing one
whose correlation in time is a mixture of an exponential and a Matérn 3/2. A *point* is a row of x,
y, z and time. z runs along the Earth's axis, and has ranges of its own.
"""

from typing import NamedTuple

import numpy as np

from msss.runtime.compiled import inner_kernel, simd_kernel

#: The columns of a table of scales: two variances, 1 / duration, the odds of the smooth part of
#: the mixture in time, and 1 / range² in x and y, and in z.
LASTING, PASSING, RATE, SMOOTH, ACROSS, ALONG = range(6)
# So many systems are solved side by side, in the lanes of the processor's vectors.
_LANES = 32


class Systems(NamedTuple):
    """For each target: its neighbours' `weights`, and the `variance` of the field given them.

    `precise` is the neighbours' values times the inverse of their covariance matrix.
    """

    weights: np.ndarray
    variance: np.ndarray
    precise: np.ndarray


def solve(
    scales: np.ndarray,
    points: np.ndarray,
    near: np.ndarray,
    noise: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
) -> Systems:
    """Krige each target from the points that are `near` it, which have `noise` and `values`."""
    solved = Systems(np.empty(near.shape), np.empty(len(near)), np.empty(near.shape))
    _solve(scales, points, near, noise, values, targets, *solved)
    return solved


def between(scales: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the field's covariance over some steps, which are given as points are."""
    x, y, z, lag = steps.T[..., None]
    reach = np.sqrt((x**2 + y**2) * scales[:, ACROSS] + z**2 * scales[:, ALONG])
    age, smooth = np.abs(lag) * scales[:, RATE], scales[:, SMOOTH] / (1 + scales[:, SMOOTH])
    in_time = scales[:, LASTING] + scales[:, PASSING] * (1 + smooth * age) * np.exp(-age)
    return ((1 + reach) * np.exp(-reach) * in_time).sum(axis=-1)


@inner_kernel
def _decay(x: float) -> float:
    """Return exp(-x) to within 1e-10, in arithmetic that the compiler can vectorise."""
    u = (x if x < 40.0 else 40.0) * (-1 / 128)
    y = 1 + u * (1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24 + u * (1 / 120)))))
    y = (y * y) * (y * y)
    y = (y * y) * (y * y)
    y = (y * y) * (y * y)
    return y * y


@simd_kernel
def _solve(
    scales: np.ndarray,
    points: np.ndarray,
    near: np.ndarray,
    noise: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    variance: np.ndarray,
    precise: np.ndarray,
) -> None:
    """Factorise each matrix of the neighbours, with the target and the values as two more rows."""
    count, size = near.shape
    at, factor = np.empty((4, (size + 1) * _LANES)), np.empty((size + 2, (size + 1) * _LANES))
    steps = np.empty((3, (size + 1) * _LANES))
    for first in range(0, count, _LANES):
        for lane in range(_LANES):
            target = min(first + lane, count - 1)
            for axis in range(4):
                at[axis, size * _LANES + lane] = targets[target, axis]
                for i in range(size):
                    at[axis, i * _LANES + lane] = points[near[target, i], axis]
            for i in range(size):
                factor[size + 1, i * _LANES + lane] = values[target, i]
        for i in range(size + 1):
            _fill_row(scales, at, i, steps, factor[i])
            for lane in range(_LANES if i < size else 0):
                factor[i, i * _LANES + lane] += noise[min(first + lane, count - 1), i]
        _factorise(factor, size)
        for lane in range(min(_LANES, count - first)):
            variance[first + lane] = factor[size, size * _LANES + lane]
            for i in range(size):
                weights[first + lane, i] = factor[size, i * _LANES + lane]
                precise[first + lane, i] = factor[size + 1, i * _LANES + lane]


@inner_kernel
def _fill_row(
    scales: np.ndarray, at: np.ndarray, i: int, steps: np.ndarray, row: np.ndarray
) -> None:
    """Fill in the covariances of each lane's point `i` with its points up to that one."""
    across, along, lag = steps[0], steps[1], steps[2]
    here = at[:, i * _LANES :]
    for j in range(i + 1):
        for lane in range(_LANES):
            k = np.uint64(j * _LANES + lane)
            across[k] = (at[0, k] - here[0, lane]) ** 2 + (at[1, k] - here[1, lane]) ** 2
            along[k], lag[k] = (at[2, k] - here[2, lane]) ** 2, abs(at[3, k] - here[3, lane])
            row[k] = 0.0
    for s in range(len(scales)):
        lasting, passing, rate = scales[s, LASTING], scales[s, PASSING], scales[s, RATE]
        wide, high = scales[s, ACROSS], scales[s, ALONG]
        smooth = scales[s, SMOOTH] / (1 + scales[s, SMOOTH])
        for n in range((i + 1) * _LANES):
            reach, age = np.sqrt(across[n] * wide + along[n] * high), lag[n] * rate
            in_time = lasting + passing * (1 + smooth * age) * _decay(age)
            row[n] += (1 + reach) * _decay(reach) * in_time


@inner_kernel
def _factorise(factor: np.ndarray, size: int) -> None:
    """Take Cholesky's factor in place, and solve the last two rows with its transpose.

    The diagonal is left as its reciprocal, but for the target's, which is left as a variance.
    """
    for i in range(size + 2):
        row = factor[i]
        for j in range(min(i + 1, size + 1) if i <= size else size):
            other, entry = factor[j], row[j * _LANES :]
            for k in range(j):
                _subtract(entry, row[k * _LANES :], other[k * _LANES :])
            if j < i:
                _multiply(entry, other[j * _LANES :])
            elif i < size:
                for lane in range(_LANES):
                    entry[lane] = 1 / np.sqrt(entry[lane])
    for i in range(size, size + 2):
        row = factor[i]
        for j in range(size - 1, -1, -1):
            _multiply(row[j * _LANES :], factor[j, j * _LANES :])
            for k in range(j):
                _subtract(row[k * _LANES :], row[j * _LANES :], factor[j, k * _LANES :])


@inner_kernel
def _subtract(total: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for lane in range(_LANES):
        total[lane] -= first[lane] * second[lane]


@inner_kernel
def _multiply(total: np.ndarray, by: np.ndarray) -> None:
    for lane in range(_LANES):
        total[lane] *= by[lane]


@simd_kernel
def derivatives(
    scales: np.ndarray, points: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Return the derivatives of left' K right by the logarithm of each entry of `scales`.

    Each row of `left` and `right` goes with a set of `points`, whose covariance matrix is K.
    """
    count, size = left.shape
    found, pairs = np.empty((count, len(scales), 6)), np.empty((4, size * (size + 1) // 2))
    across, along, lag, share = pairs[0], pairs[1], pairs[2], pairs[3]
    for target in range(count):
        at, a, b, n = points[target], left[target], right[target], 0
        for i in range(size):
            for j in range(i + 1):
                across[n] = (at[i, 0] - at[j, 0]) ** 2 + (at[i, 1] - at[j, 1]) ** 2
                along[n], lag[n] = (at[i, 2] - at[j, 2]) ** 2, abs(at[i, 3] - at[j, 3])
                share[n] = a[i] * b[j] + a[j] * b[i]
                n += 1
            share[n - 1] /= 2
        for s in range(len(scales)):
            lasting, passing, rate = scales[s, LASTING], scales[s, PASSING], scales[s, RATE]
            wide, high = scales[s, ACROSS], scales[s, ALONG]
            smooth = scales[s, SMOOTH] / (1 + scales[s, SMOOTH])
            # Sums with the lag's powers 0, 1 and 2 give all three derivatives in time.
            still = zeroth = first = second = by_wide = by_high = 0.0
            for k in range(n):
                reach, age = np.sqrt(across[k] * wide + along[k] * high), lag[k] * rate
                fallen, left_over = share[k] * _decay(reach), passing * _decay(age)
                in_space, in_time = (1 + reach) * fallen, lasting + left_over * (1 + smooth * age)
                still += in_space
                zeroth += in_space * left_over
                first += in_space * left_over * age
                second += in_space * left_over * age * age
                by_wide += fallen * in_time * across[k]
                by_high += fallen * in_time * along[k]
            out = found[target, s]
            out[LASTING], out[PASSING] = still * lasting, zeroth + smooth * first
            out[RATE] = (smooth - 1) * first - smooth * second
            out[SMOOTH] = smooth * (1 - smooth) * first
            out[ACROSS], out[ALONG] = -by_wide * wide / 2, -by_high * high / 2
    return found
