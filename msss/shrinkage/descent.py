"""The compiled way down a tree of fronts, from their factors to the results at some places."""

import numpy as np

from msss.kernels.basis import Basis, fill_draws, fill_moments
from msss.kernels.cholesky import back_substitute, invert
from msss.kernels.dense import ROWS, Pointer, at, copy_eight, copy_fours
from msss.runtime.compiled import inner_kernel, keep_small, lean_kernel
from msss.shrinkage.fronts import (
    FIELDS,
    FIRST,
    FRONT,
    IDLE,
    KEPT,
    OWN,
    PARENT,
    SIZE,
    STRIDE,
    Factors,
    Plan,
)


@lean_kernel
def solve(
    factors: Factors, plan: Plan, wanted: np.ndarray, m: int, room: np.ndarray, solution: np.ndarray
) -> None:
    """Fill the rows of `solution` for the `wanted` nodes and those above, which become wanted.

    It has a row for each variable, of `m` columns padded to a multiple of four.
    """
    keep_small()
    step, flags = m + 3 & -4, at(wanted, 0)
    for number in range(len(wanted) - 1, 0, -1):
        flags[at(plan.nodes, number * FIELDS)[PARENT]] |= flags[number]
    for number in range(len(wanted)):
        node = at(plan.nodes, number * FIELDS)
        own, size, members = node[OWN], node[SIZE], at(plan.members, node[FIRST] - node[IDLE])
        if not (own and flags[number]):
            continue
        for i in range(own, size):
            copy_fours((at(room, i * step), at(solution, members[i] * step), m))
        length = size + m + 3 & -4
        for i in range(own - ROWS, -1, -ROWS):
            panel, start = at(room, size * step), node[KEPT] + i * length
            if len(factors.double):
                panel = at(factors.double, start)
            else:
                copy_fours((panel, at(factors.single, start), ROWS * length))
            back_substitute(panel, i, size, m, at(room, 0))
        for i in range(node[IDLE], own):
            copy_fours((at(solution, members[i] * step), at(room, i * step), m))


@lean_kernel
def draws_at(
    plan: Plan,
    basis: Basis,
    places: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    solution: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write a row of `out` for each place. `edges` says where each node's places start."""
    for number in range(len(plan.nodes)):
        node, span = at(plan.nodes, number * FIELDS), at(edges, number)
        members = at(plan.members, node[FIRST]), node[SIZE] - node[IDLE]
        fill_draws(places, columns, span[0], span[1], basis, *members, solution, out)


@inner_kernel
def _covariance(
    work: Pointer,
    lanes: int,
    factor: Pointer,
    node: Pointer,
    parent: Pointer,
    sources: Pointer,
    moves: Pointer,
) -> Pointer:
    """Make a node's covariance from its parent's, and return where it starts.

    `sources` has each row's position in the parent, and a vector holds `lanes` numbers.
    """
    keep_small()
    own, size, stride = node[OWN], node[SIZE], node[STRIDE]
    # The boundary's columns start on a whole vector.
    front = at(work, node[FRONT] + own % lanes)
    above = at(work, parent[FRONT] + parent[OWN] % lanes + parent[IDLE] * (parent[STRIDE] + 1))
    # Columns that are neighbours in both fronts move together, eight at a time.
    count = 0
    for j in range(own, size):
        if j == own or sources[j] != sources[j - 1] + 1 or j == moves[count - 2] + 8:
            moves[count], moves[count + 1] = j, sources[j]
            count += 2
    for i in range(size):
        row = at(front, i * stride)
        if i >= own:
            source = at(above, sources[i] * parent[STRIDE])
            for k in range(count >> 1):
                copy_eight((at(row, moves[2 * k]), at(source, moves[2 * k + 1])))
        for j in range(8):
            row[size + j] = 0.0
    if own:
        invert(factor, own, size, front, stride, lanes)
    return front


@lean_kernel
def moments_at(
    plan: Plan,
    basis: Basis,
    places: np.ndarray,
    columns: np.ndarray,
    edges: np.ndarray,
    solution: np.ndarray,
    work: Factors,
    factors: Factors,
    wanted: np.ndarray,
    spare: np.ndarray,
    variances: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write a row of means and one of variances at the places; see `draws_at`.

    Covariances are made for the `wanted` nodes, in the precision of the factors. In single
    precision, `work.double` is room for one front. In double, the variables get their `variances`.
    """
    keep_small()
    moves = at(spare, 0)
    for number in range(len(wanted)):
        if not at(wanted, 0)[number]:
            continue
        node, span = at(plan.nodes, number * FIELDS), at(edges, number)
        idle, size, stride = node[IDLE], node[SIZE], node[STRIDE]
        parent, members = (
            at(plan.nodes, max(node[PARENT], 0) * FIELDS),
            at(plan.members, node[FIRST]),
        )
        links = node, parent, at(plan.in_parent, node[FIRST] - idle), moves
        front = at(work.double, 0)
        if len(factors.double):
            front = _covariance(front, 4, at(factors.double, node[KEPT]), *links)
            for i in range(idle, node[OWN]):
                at(variances, 0)[members[i - idle]] = front[i * stride + i]
        else:
            short = _covariance(at(work.single, 0), 8, at(factors.single, node[KEPT]), *links)
            # Sums in double precision make a place's result the same whatever is asked with it.
            for i in range(idle, size if span[1] > span[0] else 0):
                copy_fours((at(front, i * stride + i), at(short, i * stride + i), size - i))
        for i in range(idle, size):
            moves[i - idle] = i * stride + idle
        variables = members, size - idle, solution, front, moves
        fill_moments(places, columns, span[0], span[1], basis, *variables, out)
