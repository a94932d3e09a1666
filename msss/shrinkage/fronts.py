"""The compiled way up a tree of dense symmetric matrices, the fronts. `descent` goes down.

A front has a row for each of its variables: the node's own first, then those on its boundary. Up
to three idle rows go before them, so that the own rows fill whole panels of `kernels.cholesky`.
Going up, only the upper triangle is used, and m columns of right-hand sides follow it. A child's
boundary keeps its order in the parent, so triangles map to triangles.
"""

from typing import NamedTuple

import numpy as np

from msss.kernels.basis import RUN, Basis, next_design
from msss.kernels.cholesky import eliminate, keep
from msss.kernels.dense import COLUMNS, ROWS, Pointer, add_masked, at, copy, multiply
from msss.runtime.compiled import inner_kernel, keep_small, lean_kernel
from msss.shrinkage.normals import Draws, add_normals

# The columns of `Plan.nodes`. FIRST is where a node's lists start. OWN and SIZE count rows, with
# the IDLE ones. FRONT and KEPT are where its front and its factor start in their arrays.
PARENT, RIGHT, SQUARE, FIRST, IDLE, OWN, SIZE, STRIDE, FRONT, KEPT, FIELDS = range(11)
# The integers in one of `_list_moves`.
MOVE = 6


class Plan(NamedTuple):
    """A row for each node, and the lists of `dissection.Fronts`."""

    nodes: np.ndarray
    members: np.ndarray
    in_parent: np.ndarray


class Factors(NamedTuple):
    """Room for the factors in each precision. One array is empty, or both if none are kept."""

    double: np.ndarray
    single: np.ndarray


class TipInputs(NamedTuple):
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


@lean_kernel
def allot(nodes: np.ndarray, m: int, slots: np.ndarray) -> tuple[int, int, int, int]:
    """Fill in the nodes from IDLE on, given their true numbers of rows.

    `slots` is two zeros a node and two more. Return the room needed for fronts, for factors and
    by `eliminate`, and the most rows of any front.
    """
    keep_small()
    sizes, for_fronts, for_factors, to_eliminate, most = at(slots, 0), 0, 0, 0, 0
    for number in range(len(nodes)):
        node, idle = at(nodes, number * FIELDS), -nodes[number, OWN] & 3
        own, size, parent = node[OWN] + idle, node[SIZE] + idle, node[PARENT]
        # An odd number of cache lines, so that a column does not crowd into a few cache sets.
        node[IDLE], node[OWN], node[SIZE], node[STRIDE] = idle, own, size, size + m + 15 & -8 | 8
        # Two fronts of each depth are enough, since a node waits only for its sibling.
        slot = (nodes[parent, FRONT] | 1) + 1 + (number == parent + 1) if number else 0
        node[FRONT], node[KEPT] = slot, for_factors
        sizes[slot] = max(sizes[slot], (size + ROWS + 1 & -2) * node[STRIDE])
        for_factors += own * (size + m + 3 & -4)
        to_eliminate, most = max(to_eliminate, own * (size + m + 16) + 96), max(most, size)
    for slot in range(len(slots)):
        sizes[slot], for_fronts = for_fronts, for_fronts + sizes[slot]
    for number in range(len(nodes)):
        nodes[number, FRONT] = sizes[nodes[number, FRONT]]
    return for_fronts, for_factors, to_eliminate, most


@inner_kernel
def _list_moves(
    child: Pointer, parent: Pointer, in_parent: Pointer, m: int, moves: Pointer
) -> Pointer:
    """List how a child's row adds to its parent's, a vector at a time. Return the list's end.

    A move is the first of four columns in the parent, the same in the child, and a mask.
    """
    keep_small()
    targets, size, first, shift = at(in_parent, child[FIRST] - child[IDLE]), child[SIZE], -1, 0
    for j in range(child[OWN], size + m):
        column = targets[j] + parent[IDLE] if j < size else parent[SIZE] + j - size
        if column & -4 != first or j - column != shift:
            first, shift = column & -4, j - column
            moves[0], moves[1] = first, first + shift
            moves[2] = moves[3] = moves[4] = moves[5] = 0
            moves = at(moves, MOVE)
        moves[(column & 3) - 4] = -1
    moves[0] = -1
    return moves


@inner_kernel
def _add_row(row: Pointer, i: int, source: Pointer, moves: Pointer) -> Pointer:
    """Add to row `i`, from about its diagonal on. Return the first move that was needed."""
    while moves[0] < i & -4:
        moves = at(moves, MOVE)
    move = moves
    while move[0] >= 0:
        add_masked((at(row, move[0]), at(source, move[1]), at(move, 2)))
        move = at(move, MOVE)
    return moves


@inner_kernel
def _assemble(
    work: Pointer, nodes: Pointer, number: int, in_parent: Pointer, m: int, room: Pointer
) -> None:
    """Set a front to the sum of its children's boundaries, a row at a time while it is in cache."""
    node = at(nodes, number * FIELDS)
    idle, size, stride, n_children = node[IDLE], node[SIZE], node[STRIDE], 2 * (node[SQUARE] < 0)
    # Each child's node, its next row and its moves. The two take turns.
    one = other = node, 0, room
    for turn in range(n_children):
        child = at(nodes, (node[RIGHT] if turn else number + 1) * FIELDS)
        one, other = other, (child, child[OWN], room)
        room = at(_list_moves(child, node, in_parent, m, room), 1)
    for i in range(size + 3 & -4):
        row = at(work, node[FRONT] + i * stride)
        for j in range(max(i - 8, 0) & -4, min(size + m + 11 & -4, stride)):
            row[j] = 0.0
        for _ in range(n_children):
            child, j, moves = one
            if j < child[SIZE] and in_parent[child[FIRST] + j - child[IDLE]] == i - idle:
                moves = _add_row(row, i, at(work, child[FRONT] + j * child[STRIDE]), moves)
                j += 1
            one, other = other, (child, j, moves)


@lean_kernel
def climb(
    work: np.ndarray,
    factors: Factors,
    plan: Plan,
    inputs: TipInputs,
    basis: Basis,
    keys: np.ndarray,
    prior: np.ndarray,
    draws: Draws,
) -> float:
    """Eliminate every node's own variables, and return the least pivot, or 0 on failure.

    A draw is the mean given data and a prior mean that have both been jolted by their own noise.
    """
    keep_small()
    m, n_fixed, least, nodes = draws.size, len(inputs.columns), np.inf, at(plan.nodes, 0)
    room, chosen = at(basis.room, 0), at(basis.chosen, 0)
    for number in range(len(plan.nodes) - 1, -1, -1):
        _assemble(at(work, 0), nodes, number, at(plan.in_parent, 0), m, chosen)
        node = at(nodes, number * FIELDS)
        idle, own, stride, square = node[IDLE], node[OWN], node[STRIDE], node[SQUARE]
        size, members = node[SIZE] - idle, at(plan.members, node[FIRST])
        padded, span = at(work, node[FRONT]), at(inputs.spans, 3 * max(square, 0))
        front, start, stop = at(padded, idle * stride + idle), span[0], span[1]
        while 0 <= square < inputs.n_leaves and start < stop:
            # Add Z'WZ and Z'Wy for a run of the leaf's points.
            count, used, step = next_design(
                inputs.places, inputs.columns, start, stop, basis, members, size, m
            )
            for i in range(count):
                row, root = at(room, i * step), at(inputs.roots, start)[i]
                _weigh(row, used, m, at(inputs.values, start)[i], root)
                add_normals(draws, span[2], start + i - span[0] + 1, 1.0, at(row, used))
            _add_gram(room, count, used, step, chosen, front, size, stride, m)
            start += count
        if square >= inputs.n_leaves:
            listed = at(inputs.knots, start), stop - start, at(inputs.matrices, span[2])
            _add_message(*listed, n_fixed, members, chosen, front, size, stride, m)
        for i in range(idle):
            padded[i * stride + i] = 1e30
        for i in range(own - idle):
            precision = 1.0 / at(prior, 0)[members[i]]
            front[i * stride + i] += precision
            key = at(keys, 0)[members[i]]
            add_normals(draws, key, 0, np.sqrt(precision), at(front, i * stride + size))
        if own:
            width = node[SIZE] + m
            least = min(least, eliminate(padded, stride, own, node[SIZE], width, room))
            if len(factors.double):
                keep(room, own, width, at(factors.double, node[KEPT]))
            elif len(factors.single):
                keep(room, own, width, at(factors.single, node[KEPT]))
    return least


@inner_kernel
def _weigh(row: Pointer, used: int, m: int, value: float, root: float) -> None:
    for j in range(used + m + 7 & -8):
        row[j] = root * (row[j] if j < used else value)


@inner_kernel
def _add_gram(
    design: Pointer,
    count: int,
    used: int,
    step: int,
    chosen: Pointer,
    front: Pointer,
    size: int,
    stride: int,
    m: int,
) -> None:
    """Add the products of a design's `used` columns with themselves and with the m after them."""
    sums, width = at(design, RUN * step), used + m
    for i in range(0, used, ROWS):
        for j in range(i, width, COLUMNS):
            multiply(
                (
                    at(sums, j),
                    step,
                    at(design, i),
                    1,
                    step,
                    at(design, j),
                    step,
                    count,
                    width - j,
                    1,
                    False,
                )
            )
        for a in range(i, min(i + ROWS, used)):
            row, source = at(front, chosen[a] * stride), at(sums, (a - i) * step)
            for b in range(a, used):
                row[chosen[b]] += source[b]
            for j in range(m):
                row[size + j] += source[used + j]


@inner_kernel
def _add_message(
    knots: Pointer,
    n_knots: int,
    matrix: Pointer,
    n_fixed: int,
    members: Pointer,
    room: Pointer,
    front: Pointer,
    size: int,
    stride: int,
    m: int,
) -> None:
    """Add a packed matrix on some knots and the fixed columns."""
    keep_small()
    count, positions = n_knots + n_fixed, at(room, size)
    for i in range(size):
        positions[members[i]] = i
    for a in range(count):
        room[a] = positions[knots[a]] if a < n_knots else size - count + a
    for a in range(count):
        row = room[a]
        for b in range(a, count):
            front[min(row, room[b]) * stride + max(row, room[b])] += matrix[b - a]
        for j in range(m):
            front[row * stride + size + j] += matrix[count - a + j]
        matrix = at(matrix, count - a + m)


@lean_kernel
def pack(work: np.ndarray, nodes: np.ndarray, m: int, packed: np.ndarray) -> None:
    """Write the boundary rows of the root's front, each from its diagonal on."""
    root, target = at(nodes, 0), at(packed, 0)
    for i in range(root[OWN], root[SIZE]):
        source, count = at(work, root[FRONT] + i * root[STRIDE] + i), root[SIZE] + m - i
        copy((target, source, count))
        target = at(target, count)
