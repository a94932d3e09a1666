"""Compiled sums of kernel values over points.

Consecutive points share most of their knots, so a run of them makes one small dense design matrix.
Knots come as `Lattice.discs` and the kernel as `Lattice.profile`. A packed matrix holds its upper
triangle row by row.
"""

from typing import NamedTuple

import numpy as np

from msss.kernels.dense import COLUMNS, ROWS, Pointer, at, copy, copy_fours, multiply
from msss.runtime.compiled import inner_kernel, keep_small, lean_kernel

Profile = tuple[bool, float]

RUN = 64
_SHORTEST_RUN = 20


class Basis(NamedTuple):
    """Some knots, and room to work on them.

    Attributes
    ----------
    discs, profile
        The variables are these knots, and after them the fixed columns.
    runs_across : float
        A run of points ends with its square, of 1 / `runs_across` on a side.
    room, chosen : ndarray
        Work space. `chosen` gets the positions, in a list of variables, of a design's columns.
    """

    discs: np.ndarray
    profile: Profile
    runs_across: float
    room: np.ndarray
    chosen: np.ndarray

    @staticmethod
    def room_for(size: int, m: int) -> int:
        """Return the length of `room` for lists of up to `size` variables, and `m` draws."""
        return (size + m + 24) * (2 * RUN + 2 * COLUMNS) + (size + RUN) * (m + 4)


def packed_diagonal(rows: np.ndarray, size: int) -> np.ndarray:
    """Return where some rows' diagonal entries lie in a packed matrix."""
    return rows * size - rows * (rows - 1) // 2


@inner_kernel
def apply_profile(values: Pointer, count: int, profile: Profile) -> None:
    """Turn squared distances, in squared radii, into kernel values, in place."""
    wendland, nu = profile
    if not wendland and (nu == 1.0 or nu == 2.0):
        for i in range(count):
            rest = max(1.0 - values[i], 0.0)
            values[i] = rest * (rest if nu == 2.0 else 1.0)
    elif wendland and nu == 2.0:
        for i in range(count):
            distance = np.sqrt(values[i])
            rest = max(1.0 - distance, 0.0)
            values[i] = (rest * rest) * (rest * rest) * (4.0 * distance + 1.0)
    else:
        for i in range(count):
            if not values[i] < 1.0:
                values[i] = 0.0
            elif wendland:
                distance = np.sqrt(values[i])
                values[i] = (1.0 - distance) ** (nu + 2.0) * ((nu + 2.0) * distance + 1.0)
            else:
                values[i] = (1.0 - values[i]) ** nu


@inner_kernel
def next_design(
    places: np.ndarray,
    columns: np.ndarray,
    start: int,
    stop: int,
    basis: Basis,
    members: Pointer,
    size: int,
    spare: int,
) -> tuple[int, int, int]:
    """Write the design of the run from `start` into `basis.room`, with a row for each point.

    Its columns are those of the `size` listed variables that meet the run, and `spare` more are
    left free. Return its numbers of rows and columns, and its stride.
    """
    xs, ys, across = at(places, start), at(places, places.shape[1] + start), basis.runs_across
    most, count = min(RUN, stop - start), 1
    west, east, south, north = xs[0], xs[0], ys[0], ys[0]
    while count < most:
        x, y = xs[count], ys[count]
        if _SHORTEST_RUN <= count < most - _SHORTEST_RUN // 2 and (
            np.floor(x * across) != np.floor(xs[count - 1] * across)
            or np.floor(y * across) != np.floor(ys[count - 1] * across)
        ):
            break
        west, east, south, north = min(west, x), max(east, x), min(south, y), max(north, y)
        count += 1

    design, chosen, discs = at(basis.room, 0), at(basis.chosen, 0), at(basis.discs, 0)
    n_discs, n_fixed, used = basis.discs.shape[1], len(columns), 0
    knot_xs = at(design, RUN * (size + spare + 16))
    knot_ys, scales = at(knot_xs, size + 16), at(knot_xs, 2 * size + 32)
    for k in range(size - n_fixed):
        disc = at(discs, members[k])
        x, y, scale = disc[0], disc[n_discs], disc[2 * n_discs]
        gap_x, gap_y = max(max(west - x, x - east), 0.0), max(max(south - y, y - north), 0.0)
        knot_xs[used], knot_ys[used], scales[used], chosen[used] = x, y, scale, k
        used += (gap_x * gap_x + gap_y * gap_y) * scale < 1.0
    stride = used + n_fixed + spare + 7 & -8 | 8
    # Whole blocks of 16 spare the loop its slow remainder. What passes a row's end is overwritten.
    for k in range(used, used + 16):
        knot_xs[k], knot_ys[k], scales[k] = 0.0, 0.0, 0.0
    for i in range(count):
        row, x, y = at(design, i * stride), xs[i], ys[i]
        for k in range(used + 15 & -16):
            dx, dy = x - knot_xs[k], y - knot_ys[k]
            row[k] = (dx * dx + dy * dy) * scales[k]
    apply_profile(design, count * stride, basis.profile)
    for k in range(n_fixed):
        chosen[used + k], column = size - n_fixed + k, at(columns, k * columns.shape[1] + start)
        for i in range(count):
            design[i * stride + used + k] = column[i]
    return count, used + n_fixed, stride


@inner_kernel
def fill_moments(
    places: np.ndarray,
    columns: np.ndarray,
    start: int,
    stop: int,
    basis: Basis,
    members: Pointer,
    size: int,
    means: np.ndarray,
    covariance: Pointer,
    rows: Pointer,
    out: np.ndarray,
) -> None:
    """Write z'μ and z'Σz into the two rows of `out`, for a slice of points.

    `means` is like the `draws` of `fill_draws`. The covariance of members a and b, for a ≤ b, is
    at `rows[a] + b`.
    """
    design, chosen = at(basis.room, 0), at(basis.chosen, 0)
    while start < stop:
        count, used, stride = next_design(places, columns, start, stop, basis, members, size, 0)
        product, strip = at(design, RUN * stride), at(design, 2 * RUN * stride)
        for k in range(used, used + COLUMNS):
            chosen[k] = chosen[used - 1]
        # z'Σz is twice the form of the upper triangle with its diagonal halved.
        for j in range(0, used, COLUMNS):
            depth, some = min(j + COLUMNS, used), at(chosen, j)
            for a in range(j):
                source, target = at(covariance, rows[chosen[a]]), at(strip, a * COLUMNS)
                for b in range(COLUMNS):
                    target[b] = source[some[b]]
            for a in range(j, depth):
                source, target = at(covariance, rows[chosen[a]]), at(strip, a * COLUMNS)
                for b in range(COLUMNS):
                    target[b] = source[some[max(b, a - j)]] if b >= a - j else 0.0
                target[a - j] *= 0.5
            for i in range(0, count, ROWS):
                tile, own = at(product, i * stride + j), at(design, i * stride)
                multiply((tile, stride, own, stride, 1, strip, COLUMNS, depth, used - j, 2, False))
        for a in range(used):
            strip[a] = at(means, 0)[4 * members[chosen[a]]]
        for i in range(count):
            row, other, mean, variance = at(design, i * stride), at(product, i * stride), 0.0, 0.0
            for a in range(used):
                mean += row[a] * strip[a]
                variance += row[a] * other[a]
            result = at(out, start + i)
            result[0], result[out.shape[1]] = mean, variance
        start += count


@inner_kernel
def fill_draws(
    places: np.ndarray,
    columns: np.ndarray,
    start: int,
    stop: int,
    basis: Basis,
    members: Pointer,
    size: int,
    draws: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write Z @ `draws` into a slice of the rows of `out`.

    `draws` has a row for each variable, which is padded to a multiple of four.
    """
    keep_small()
    design, chosen = at(basis.room, 0), at(basis.chosen, 0)
    m, length = out.shape[1], out.shape[1] + 3 & -4
    while start < stop:
        count, used, stride = next_design(places, columns, start, stop, basis, members, size, 0)
        product, taken = at(design, RUN * stride), at(design, RUN * (stride + length))
        for a in range(used):
            copy_fours((at(taken, a * length), at(draws, members[chosen[a]] * length), m))
        for j in range(0, m, COLUMNS):
            for i in range(0, count, ROWS):
                tile, own = at(product, i * length + j), at(design, i * stride)
                multiply(
                    (tile, length, own, stride, 1, at(taken, j), length, used, m - j, 1, False)
                )
        for i in range(count):
            copy((at(out, (start + i) * m), at(product, i * length), m))
        start += count


@lean_kernel
def _moments_of_all(
    places: np.ndarray,
    columns: np.ndarray,
    basis: Basis,
    members: np.ndarray,
    means: np.ndarray,
    packed: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    variables = at(members, 0), len(members), means, at(packed, 0), at(rows, 0)
    fill_moments(places, columns, 0, places.shape[1], basis, *variables, out)


@lean_kernel
def _draws_of_all(
    places: np.ndarray,
    columns: np.ndarray,
    basis: Basis,
    members: np.ndarray,
    draws: np.ndarray,
    out: np.ndarray,
) -> None:
    fill_draws(places, columns, 0, places.shape[1], basis, at(members, 0), len(members), draws, out)


def _on_all(
    places: np.ndarray, columns: np.ndarray, discs: np.ndarray, profile: Profile, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Basis, np.ndarray, np.ndarray]:
    size, m = values.shape
    room, chosen = np.zeros(Basis.room_for(size, m)), np.zeros(size + COLUMNS, np.int64)
    padded, basis = np.zeros((size, m + 3 & -4)), Basis(discs, profile, 0.0, room, chosen)
    padded[:, :m] = values
    return (
        np.ascontiguousarray(places),
        np.ascontiguousarray(columns),
        basis,
        np.arange(size),
        padded,
    )


def moments_of(
    places: np.ndarray,
    columns: np.ndarray,
    discs: np.ndarray,
    profile: Profile,
    means: np.ndarray,
    packed: np.ndarray,
) -> np.ndarray:
    """Return the (2, n) mean and variance at places, from those of all the coefficients."""
    members, out = np.arange(len(means)), np.empty((2, places.shape[1]))
    rows = packed_diagonal(members, len(means)) - members
    _moments_of_all(*_on_all(places, columns, discs, profile, means[:, None]), packed, rows, out)
    return out


def draws_of(
    places: np.ndarray, columns: np.ndarray, discs: np.ndarray, profile: Profile, draws: np.ndarray
) -> np.ndarray:
    """Return (n, m) values at places, from m draws of all the coefficients."""
    out = np.empty((places.shape[1], draws.shape[1]))
    _draws_of_all(*_on_all(places, columns, discs, profile, draws), out)
    return out
