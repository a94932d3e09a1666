"""The order of a sweep: a binary tree over its squares, and the variables in each node's front.

Nodes are numbered in preorder, so a left child follows its parent. A variable is eliminated in the
lowest node above all the tips that use it. Boxes are (west, south, east, north) in root cells.
The key of fixed column c is -1 - c.
"""

from typing import NamedTuple

import numpy as np

from msss.kernels.dense import at
from msss.kernels.lattice import INDEX_BITS, INDEX_MASK
from msss.runtime.compiled import Index, inner_kernel, keep_small, kernel

_EMPTY = np.iinfo(np.int64).min


class Cuts(NamedTuple):
    """By node: its parent and right child, its square if it is a tip (or -1), and its cut."""

    parent: np.ndarray
    right: np.ndarray
    square: np.ndarray
    axis: np.ndarray
    line: np.ndarray


class Fronts(NamedTuple):
    """The variables of each node, in the order in which they are eliminated.

    Attributes
    ----------
    starts, n_own : ndarray
        Where each node's list starts in the next two, and how many of it are eliminated there.
    members, in_parent : ndarray
        The variables, and the position of each in the parent's front.
    """

    starts: np.ndarray
    n_own: np.ndarray
    members: np.ndarray
    in_parent: np.ndarray


@kernel
def cut(centres: np.ndarray, orders: np.ndarray, side: float) -> Cuts:
    """Halve some squares again and again, evenly and where the seam is short.

    `centres` holds their (2, m) columns and rows, in units of `side`. `orders` sorts them along
    each axis, and is overwritten.
    """
    keep_small()
    n_squares = centres.shape[1]
    n_nodes = 2 * n_squares - 1
    table, line = np.full((6, n_nodes), -1), np.zeros(n_nodes)
    parent, right, square, axes = table[0], table[1], table[2], table[3]
    first, stop = table[4], table[5]
    first[0], stop[0] = 0, n_squares
    spare = np.empty(n_squares, np.int64)
    for node in range(n_nodes):
        low, high = first[node], stop[node]
        if high - low == 1:
            square[node] = orders[0, low]
            continue
        total, least, middle, best = high - low, np.inf, low, 0
        for axis in range(2):
            i, before, behind, last = low, 0.0, 0.0, 0
            while i < high:
                start, here, ahead = i, centres[axis, orders[axis, i]], 0.0
                while i < high and centres[axis, orders[axis, i]] == here:
                    ahead += 1
                    i += 1
                if start > low:
                    seam = min(behind, ahead) * (here == last + 1) + 0.5
                    cost = seam / (before * (total - before)) ** 2
                    if cost < least:
                        least, middle, axes[node], best = cost, start, axis, (last + here + 1) >> 1
                before, behind, last = before + ahead, ahead, here
        axis, left_at, right_at = axes[node], low, middle
        for i in range(low, high):
            one = orders[1 - axis, i]
            if centres[axis, one] < best:
                spare[left_at] = one
                left_at += 1
            else:
                spare[right_at] = one
                right_at += 1
        for i in range(low, high):
            orders[1 - axis, i] = spare[i]
        other = right[node] = node + 2 * (middle - low)
        line[node], parent[node + 1], parent[other] = best * side, node, node
        first[node + 1], stop[node + 1], first[other], stop[other] = low, middle, middle, high
    return Cuts(parent, right, square, axes, line)


@kernel
def tips_at(cuts: Cuts, places: np.ndarray) -> np.ndarray:
    """Return the tip whose part of the plane holds each place."""
    keep_small()
    tips = np.empty(places.shape[1], np.int64)
    for i in range(len(tips)):
        node = 0
        while cuts.square[node] < 0:
            node = node + 1 if places[cuts.axis[node], i] < cuts.line[node] else cuts.right[node]
        tips[i] = node
    return tips


@inner_kernel
def _touches(x: float, y: float, radius: float, box: tuple[float, float, float, float]) -> bool:
    gap_x, gap_y = max(max(box[0] - x, x - box[2]), 0.0), max(max(box[1] - y, y - box[3]), 0.0)
    return gap_x * gap_x + gap_y * gap_y < radius * radius


@kernel
def knots_touching(
    boxes: np.ndarray, first_level: int, stop_level: int, reach: tuple[int, int], width: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys of the knots that touch each box, end to end, and how many each box has."""
    keep_small()
    reach_x, reach_y = reach
    keys, counts, size = np.empty(0, np.int64), np.zeros(len(boxes), np.int64), 0
    # The first pass only finds how much room is needed.
    for writing in range(2):
        keys, size = np.empty(size, np.int64), 0
        for box in range(len(boxes)):
            sides = at(boxes, 4 * box)
            own = sides[0], sides[1], sides[2], sides[3]
            for level in range(first_level, stop_level):
                cells = 1 << level
                west, south, side = int(own[0] * cells), int(own[1] * cells), 1.0 / cells
                east = int(own[2] * cells) + 2 * reach_x + 1
                north = int(own[3] * cells) + 2 * reach_y + 1
                if not writing:
                    size += (east - west) * (north - south)
                    continue
                for j in range(south, north):
                    y = (j - reach_y + 0.5) * side if reach_y else 0.0
                    for i in range(west, east):
                        if _touches((i - reach_x + 0.5) * side, y, width * side, own):
                            keys[size] = level << 2 * INDEX_BITS | j << INDEX_BITS | i
                            size += 1
                            counts[box] += 1
    return keys[:size], counts


@inner_kernel
def slot_of(table: np.ndarray, key: Index) -> Index:
    """Return where a key is, or would go, in a hash table whose length is a power of two."""
    slot = (key ^ key >> 27) * 0x2545F4914F6CDD1D >> 32 & len(table) - 1
    while table[slot] != key and table[slot] != _EMPTY:
        slot = slot + 1 & len(table) - 1
    return slot


@kernel
def number_knots(
    keys: np.ndarray, reach: tuple[int, int], width: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Number the distinct keys as they first come.

    Return each key's number, the distinct keys, a hash table of them, and their `Lattice.discs`.
    """
    keep_small()
    size = 2
    while size <= 1.25 * len(keys):
        size *= 2
    table, numbers = np.full(size, _EMPTY), np.empty(size, np.int64)
    variables, distinct, count = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64), 0
    for i in range(len(keys)):
        slot = slot_of(table, keys[i])
        if table[slot] == _EMPTY:
            table[slot], numbers[slot], distinct[count] = keys[i], count, keys[i]
            count += 1
        variables[i] = numbers[slot]
    discs = np.empty((3, count))
    for i in range(count):
        key = distinct[i]
        side = 1.0 / (1 << (key >> 2 * INDEX_BITS))
        discs[0, i] = ((key & INDEX_MASK) - reach[0] + 0.5) * side
        discs[1, i] = ((key >> INDEX_BITS & INDEX_MASK) - reach[1] + 0.5) * side * (reach[1] > 0)
        discs[2, i] = 1.0 / (width * side) ** 2
    return variables, distinct[:count], table, discs


@kernel
def covering_tips(cuts: Cuts, discs: np.ndarray, boxes: np.ndarray, small: float) -> np.ndarray:
    """Return (2, m) pairs of a knot and a tip, wherever it covers the tip's part of a box.

    The first of `boxes` is for knots whose radius is `small` or less, and the second for the rest.
    """
    keep_small()
    n_nodes = len(cuts.parent)
    parts, waiting = np.empty((n_nodes, 4)), np.empty(n_nodes + 1, np.int64)
    for node in range(n_nodes):
        parent = cuts.parent[node]
        for side in range(4):
            parts[node, side] = parts[parent, side] if node else boxes[1, side]
        if node and node == parent + 1:
            side = cuts.axis[parent] + 2
            parts[node, side] = min(parts[node, side], cuts.line[parent])
        elif node:
            side = cuts.axis[parent]
            parts[node, side] = max(parts[node, side], cuts.line[parent])
    pairs, size = np.empty((2, 0), np.int64), 0
    for writing in range(2):
        pairs, size = np.empty((2, size), np.int64), 0
        for knot in range(discs.shape[1]):
            x, y, radius = discs[0, knot], discs[1, knot], 1.0 / np.sqrt(discs[2, knot])
            waiting[0], count, box = 0, 1, at(boxes, 4 * (radius > small))
            while count:
                count -= 1
                node = waiting[count]
                west, south = max(parts[node, 0], box[0]), max(parts[node, 1], box[1])
                east, north = min(parts[node, 2], box[2]), min(parts[node, 3], box[3])
                if west >= east or south >= north:
                    continue
                if not _touches(x, y, radius, (west, south, east, north)):
                    continue
                if cuts.square[node] < 0:
                    waiting[count], waiting[count + 1] = node + 1, cuts.right[node]
                    count += 2
                    continue
                if writing:
                    pairs[0, size], pairs[1, size] = knot, node
                size += 1
    return pairs


@kernel
def _group(labels: np.ndarray, n_labels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order that sorts labels, and where each label starts and stops in it."""
    keep_small()
    edges, order = np.zeros(n_labels + 2, np.int64), np.empty(len(labels), np.int64)
    for label in labels:
        edges[label + 2] += 1
    for label in range(n_labels):
        edges[label + 2] += edges[label + 1]
    for i in range(len(labels)):
        order[edges[labels[i] + 1]] = i
        edges[labels[i] + 1] += 1
    return order, edges[:-1]


def group(labels: np.ndarray, n_labels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order that sorts labels, and where each label starts and stops in it."""
    return _group(np.ascontiguousarray(labels, np.int64), int(n_labels))


@kernel
def list_fronts(cuts: Cuts, pairs: np.ndarray, kept: np.ndarray, n_fixed: int) -> Fronts:
    """Return the fronts, given (2, m) pairs of a knot and a tip that uses it.

    The fixed columns are numbered after the knots, are in every front, and come last. Variables
    that are `kept` are eliminated nowhere.
    """
    keep_small()
    n_nodes, n_knots, parent = len(cuts.parent), len(kept) - n_fixed, cuts.parent
    by_knot, edges = _group(pairs[0], n_knots)
    turn, n_own = np.empty(n_knots, np.int64), np.zeros(n_nodes, np.int64)
    for knot in range(n_knots):
        first, home = n_nodes, 0
        for pair in range(edges[knot], edges[knot + 1]):
            first, home = min(first, pairs[1, by_knot[pair]]), max(home, pairs[1, by_knot[pair]])
        while home > first:
            home = parent[home]
        turn[knot] = n_nodes if kept[knot] else n_nodes - 1 - home
        n_own[home] += not kept[knot]
    n_own[0] += 0 if kept[-1] else n_fixed
    order = _group(turn, n_nodes + 1)[0]

    starts, filled = np.zeros(n_nodes + 1, np.int64), np.zeros(n_nodes, np.int64)
    members, in_parent = np.empty(0, np.int64), np.empty(0, np.int64)
    for writing in range(2):
        if writing:
            for node in range(n_nodes):
                starts[node + 1] = starts[node] + filled[node] + n_fixed
                filled[node] = 0
            members, in_parent = np.empty(starts[-1], np.int64), np.empty(starts[-1], np.int64)
        latest = np.full(n_nodes, -1)
        for knot in order:
            home = max(n_nodes - 1 - int(turn[knot]), 0)
            for pair in range(edges[knot], edges[knot + 1]):
                node = pairs[1, by_knot[pair]]
                while node >= home and latest[node] != knot:
                    latest[node], above = knot, parent[node]
                    if writing:
                        entry = starts[node] + filled[node]
                        members[entry], in_parent[entry] = (
                            knot,
                            filled[above] - (latest[above] == knot),
                        )
                    filled[node] += 1
                    node = above
    for node in range(n_nodes):
        for column in range(n_fixed):
            entry = starts[node] + filled[node] + column
            members[entry], in_parent[entry] = n_knots + column, filled[parent[node]] + column
    return Fronts(starts, n_own, members, in_parent)
