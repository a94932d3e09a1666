"""The compiled sweep: up a tree of dense symmetric matrices, the fronts, and down again.

A front has a row for each of its variables: the node's own e first, then the b on its boundary.
Only the upper triangle is used, and m columns of right-hand sides follow it. A child's boundary
keeps its order in the parent, so triangles map to triangles. All fronts lie in one `work` array.
"""

from typing import NamedTuple

import numpy as np

from msss.kernels.basis import RUN, Profile, fill_design, fill_draws, fill_moments, run_length
from msss.kernels.blas import (
    LEFT,
    LOWER,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    dgemm,
    dpotrf,
    dsymm,
    dsyrk,
    dtrsm,
)
from msss.runtime.compiled import Index, kernel, simd_kernel
from msss.shrinkage.dissection import Cuts, Fronts
from msss.shrinkage.normals import Draws, add_normals

U = np.uint64


class Inputs(NamedTuple):
    """What the tips are made from: points for the first squares, and messages for the rest.

    Attributes
    ----------
    places, columns, roots, values : ndarray
        The points' (2, n) places, (q, n) fixed columns, square roots of precisions, and responses.
    spans : ndarray of shape (squares, 3)
        Where a square's points, or its message's `knots`, start and stop. Then a leaf's Morton
        code, or where the message's packed matrix starts in `matrices`.
    """

    n_leaves: int
    places: np.ndarray
    columns: np.ndarray
    roots: np.ndarray
    values: np.ndarray
    spans: np.ndarray
    knots: np.ndarray
    matrices: np.ndarray


class Basis(NamedTuple):
    """The knots of a sweep: their `Lattice.discs` and `profile`, and the cells in a unit length.

    Points are taken in runs that share a square of 1 / `runs_across` on a side.
    """

    discs: np.ndarray
    profile: Profile
    runs_across: float


@kernel
def allot(cuts: Cuts, fronts: Fronts, m: int) -> tuple[np.ndarray, int]:
    """Return where each node's front and its stored rows start in `work`, and its length."""
    n_nodes = len(cuts.parent)
    slots, sizes = np.zeros(n_nodes, np.int64), np.zeros(2 * n_nodes + 2, np.int64)
    offsets, length = np.empty((2, n_nodes), np.int64), 0
    for node in range(n_nodes):
        # Two fronts of each depth are enough, since a node waits only for its sibling.
        if node:
            parent = cuts.parent[node]
            slots[node] = (slots[parent] | 1) + 1 + (node == parent + 1)
        size = fronts.starts[node + 1] - fronts.starts[node]
        sizes[slots[node]] = max(sizes[slots[node]], size * (size + m))
    for slot in range(len(sizes)):
        sizes[slot], length = length, length + sizes[slot]
    for node in range(n_nodes):
        offsets[0, node], offsets[1, node] = sizes[slots[node]], length
        length += fronts.n_own[node] * (fronts.starts[node + 1] - fronts.starts[node] + m)
    return offsets, length + 1


@simd_kernel
def _exchange(
    work: np.ndarray,
    fronts: Fronts,
    offsets: np.ndarray,
    child: Index,
    parent: Index,
    m: int,
    upward: bool,
    triangle: bool,
) -> None:
    """Add a child's boundary rows to its parent's front, or copy them from there."""
    e, first = fronts.n_own[child], fronts.starts[child]
    size = fronts.starts[child + 1] - first
    above = fronts.starts[parent + 1] - fronts.starts[parent]
    # Columns that are neighbours in both fronts move together.
    runs, n_runs, previous = np.empty((size - e + 2, 2), np.int64), 0, -2
    for i in range(e, size + 1):
        at = fronts.in_parent[first + i] if i < size else above
        if at != previous + 1:
            runs[n_runs, 0], runs[n_runs, 1] = i, at - i
            n_runs += 1
        previous = at
    runs[n_runs, 0], run = size + m, 0
    for i in range(e, size):
        own = offsets[0, child] + i * (size + m)
        other = offsets[0, parent] + fronts.in_parent[first + i] * (above + m)
        start = i if triangle else size
        while runs[run + 1, 0] <= start:
            run += 1
        for k in range(run, n_runs):
            here, there = U(own + start), U(other + start + runs[k, 1])
            count = runs[k + 1, 0] - start
            if upward:
                for j in range(U(count)):
                    work[there + j] += work[here + j]
            else:
                for j in range(U(count)):
                    work[here + j] = work[there + j]
            start += count


@kernel
def _discs_of(fronts: Fronts, node: Index, n_fixed: int, discs: np.ndarray) -> np.ndarray:
    first = fronts.starts[node]
    own = np.empty((3, fronts.starts[node + 1] - first - n_fixed))
    for row in range(3):
        for i in range(own.shape[1]):
            own[row, i] = discs[row, fronts.members[first + i]]
    return own


@simd_kernel
def _add_points(
    front: np.ndarray, inputs: Inputs, square: Index, basis: Basis, draws: Draws
) -> None:
    """Add Z'WZ and Z'Wy of a leaf's points. `basis` holds the knots of its front."""
    size, m = basis.discs.shape[1] + len(inputs.columns), draws.size
    chosen, design = np.empty(size, np.uint32), np.empty(size * RUN)
    block, sides, sums = np.empty(size * size), np.empty(RUN * m), np.empty(size * m)
    start, stop = inputs.spans[square, 0], inputs.spans[square, 1]
    while start < stop:
        count = run_length(inputs.places, start, stop, basis.runs_across)
        points = inputs.places, inputs.columns, start, count
        used = fill_design(*points, basis.discs, basis.profile, chosen, design)
        for a in range(used):
            for i in range(U(count)):
                design[U(a * count) + i] *= inputs.roots[U(start) + i]
        for i in range(count):
            for draw in range(U(m)):
                sides[U(i * m) + draw] = inputs.roots[start + i] * inputs.values[start + i]
            number = start + i - inputs.spans[square, 0] + 1
            add_normals(draws, inputs.spans[square, 2], number, 1.0, sides, i * m)
        dsyrk((LOWER, TRANSPOSED, used, count, 1.0, design, count, 0.0, block, used))
        dgemm((PLAIN, PLAIN, m, used, count, 1.0, sides, m, design, count, 0.0, sums, m))
        for a in range(used):
            row, source = U(chosen[a] * (size + m)), U(a * used)
            for b in range(U(a), U(used)):
                front[row + chosen[b]] += block[source + b]
            for draw in range(U(m)):
                front[row + U(size) + draw] += sums[U(a * m) + draw]
        start += count


@simd_kernel
def _add_message(
    front: np.ndarray, inputs: Inputs, square: Index, positions: np.ndarray, size: int, m: int
) -> None:
    """Add a packed matrix, given the position in this front of each of the sweep's knots."""
    first, n_knots = inputs.spans[square, 0], inputs.spans[square, 1] - inputs.spans[square, 0]
    count, source = n_knots + len(inputs.columns), inputs.spans[square, 2]
    at = np.empty(count + m, np.int64)
    for a in range(count + m):
        at[a] = positions[inputs.knots[first + a]] if a < n_knots else size - count + a
    for a in range(count):
        for b in range(a, count + m):
            low, high = min(at[a], at[U(b)]), max(at[a], at[U(b)])
            front[U(low * (size + m) + high)] += inputs.matrices[U(source)]
            source += 1


@simd_kernel
def climb(
    work: np.ndarray,
    cuts: Cuts,
    fronts: Fronts,
    offsets: np.ndarray,
    inputs: Inputs,
    basis: Basis,
    keys: np.ndarray,
    prior: np.ndarray,
    draws: Draws,
) -> bool:
    """Eliminate every node's own variables, and return whether all could be.

    For the front [[A, B, r], [B', C, s]] with A = U'U, the stored rows become [U, W, v] with
    U'[W, v] = [B, r], and the boundary rows become [C - W'W, s - W'v]. A draw is the mean given
    data and a prior mean that have both been jolted by their own noise.
    """
    m, info, positions = draws.size, np.zeros(1, np.int32), np.empty(len(keys), np.int64)
    for node in range(len(cuts.parent) - 1, -1, -1):
        first, e, square = fronts.starts[node], fronts.n_own[node], cuts.square[node]
        size = fronts.starts[node + 1] - first
        b, stride, front = size - e, size + m, work[offsets[0, node] :]
        for i in range(size):
            for j in range(U(i * stride + i), U((i + 1) * stride)):
                front[j] = 0.0
        if square < 0:
            for child in (node + 1, cuts.right[node]):
                _exchange(work, fronts, offsets, child, node, m, square < 0, square < 0)
        elif square < inputs.n_leaves:
            discs = _discs_of(fronts, node, len(inputs.columns), basis.discs)
            _add_points(front, inputs, square, Basis(discs, *basis[1:]), draws)
        else:
            for i in range(size):
                positions[fronts.members[first + i]] = i
            _add_message(front, inputs, square, positions, size, m)
        if e == 0:
            continue
        for i in range(e):
            variable = fronts.members[first + i]
            front[i * stride + i] += 1.0 / prior[variable]
            jolt = 1.0 / np.sqrt(prior[variable])
            add_normals(draws, keys[variable], np.int64(0), jolt, front, i * stride + size)
        dpotrf((LOWER, e, front, stride, info))
        if info[0] != 0:
            return False
        side, rest = front[e:], front[e * stride + e :]
        dtrsm((RIGHT, LOWER, TRANSPOSED, PLAIN, b + m, e, 1.0, front, stride, side, stride))
        if b:
            dsyrk((LOWER, PLAIN, b, e, -1.0, side, stride, 1.0, rest, stride))
            shape = PLAIN, TRANSPOSED, m, b, e
            dgemm((*shape, -1.0, front[size:], stride, side, stride, 1.0, rest[b:], stride))
        stored = work[offsets[1, node] :]
        for j in range(U(e * stride)):
            stored[j] = front[j]
    return True


@simd_kernel
def pack(front: np.ndarray, stride: int, first: Index, size: int, stop: int) -> np.ndarray:
    """Return a front's rows from `first` to `size`, each from its diagonal to column `stop`."""
    rows = size - first
    packed, at = np.empty(rows * (stop - first) - rows * (rows - 1) // 2), 0
    for i in range(first, size):
        for j in range(U(stop - i)):
            packed[U(at) + j] = front[U(i * stride + i) + j]
        at += stop - i
    return packed


@simd_kernel
def descend(
    work: np.ndarray,
    cuts: Cuts,
    fronts: Fronts,
    offsets: np.ndarray,
    basis: Basis,
    places: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    with_variance: bool,
    of_variables: np.ndarray,
    out: np.ndarray,
) -> None:
    """Solve for the fronts above some places, and write the result at those into `out`.

    `edges` says where each node's places start. `out` gets a row of the mean and one of the
    variance or, without `with_variance`, a row of draws for each place. `of_variables` gets the
    mean and variance of every variable, unless it is empty.
    """
    n_nodes, m = len(cuts.parent), 1 if with_variance else out.shape[1]
    wanted = np.zeros(n_nodes + 1, np.bool_)
    for node in range(n_nodes - 1, -1, -1):
        wanted[node] |= of_variables.size > 0 or edges[node + 1] > edges[node]
        wanted[cuts.parent[node]] |= wanted[node]
    for node in range(n_nodes):
        if not wanted[node]:
            continue
        first, e = fronts.starts[node], fronts.n_own[node]
        size = fronts.starts[node + 1] - first
        b, stride = size - e, size + m
        front, stored = work[offsets[0, node] :], work[offsets[1, node] :]
        if node:
            _exchange(work, fronts, offsets, node, cuts.parent[node], m, node < 0, with_variance)
        for i in range(e):
            for j in range(U(i * stride + size), U((i + 1) * stride)):
                front[j] = stored[j]
            for j in range(U(e if with_variance else 0)):
                front[U(i * stride) + j] = j == i
        if e and b:
            slopes, side, rest = stored[e:], front[e:], front[e * stride + e :]
            shape = PLAIN, PLAIN, m, e, b
            dgemm((*shape, -1.0, rest[b:], stride, slopes, stride, 1.0, front[size:], stride))
            if with_variance:
                dsymm((LEFT, LOWER, b, e, -1.0, rest, stride, slopes, stride, 0.0, side, stride))
                shape = TRANSPOSED, PLAIN, e, e, b
                dgemm((*shape, -1.0, slopes, stride, side, stride, 1.0, front, stride))
        if e:
            skip = 0 if with_variance else size
            solve = RIGHT, LOWER, PLAIN, PLAIN, stride - skip, e
            dtrsm((*solve, 1.0, stored, stride, front[skip:], stride))
            if with_variance:
                dtrsm((LEFT, LOWER, TRANSPOSED, PLAIN, e, e, 1.0, stored, stride, front, stride))
        for i in range(e if of_variables.size else 0):
            of_variables[0, fronts.members[first + i]] = front[i * stride + size]
            of_variables[1, fronts.members[first + i]] = front[i * stride + i]
        if edges[node + 1] == edges[node]:
            continue
        solution = np.empty((size, m))
        for i in range(size):
            for draw in range(m):
                solution[i, draw] = front[i * stride + size + draw]
        discs = _discs_of(fronts, node, len(columns), basis.discs)
        points = places, columns, edges[node], edges[node + 1], basis.runs_across
        if with_variance:
            covariance = pack(front, stride, np.int64(0), size, size)
            fill_moments(*points, discs, basis.profile, solution.reshape(size), covariance, out)
        else:
            fill_draws(*points, discs, basis.profile, solution, out)
