"""Cut the domain into boxes, and decide in which box each knot is eliminated.

Boxes are (west, south, east, north) in cells of the finest level, with the last two exclusive.
The domain is halved again and again: into patches, which are the tasks; into tiles; and into
leaves. Every box holds data, and empty space stays with the box beside it. A knot is eliminated
in the smallest box that holds all the cells it touches.
"""

import copy
from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage

from msss.kernels.grids import KnotGrids
from msss.kernels.lattice import Lattice
from msss.runtime.compiled import kernel

Box = tuple[int, int, int, int]
Path = tuple[Box, ...]

# A variable's key is its flat index, under a rank that is lower the deeper it is eliminated.
_RANK_SHIFT, _TOP_RANK = 48, 1 << 12
_INDEX_MASK = (1 << _RANK_SHIFT) - 1


class Layout:
    """The knots that touch data, and the sizes of boxes.

    Parameters
    ----------
    lattice : Lattice
    occupied : ndarray of bool, shape (rows, columns)
        The finest cells that hold data.
    n_levels, n_fixed : int
        The numbers of levels and of fixed columns.

    Attributes
    ----------
    leaf_bits, tile_bits : int
        A leaf's and a tile's side are 2 to these powers, in finest cells.
    active : ndarray of bool
        By flat index, whether a knot touches a cell with data.
    tiles : ndarray of shape (2, m)
        The columns and rows of the tiles that hold data.
    """

    def __init__(self, lattice: Lattice, occupied: np.ndarray, n_levels: int, n_fixed: int) -> None:
        self.lattice, self.n_levels, self.n_fixed = lattice, n_levels, n_fixed
        self.grids = KnotGrids(lattice, n_levels)
        self.leaf_bits, self.tile_bits = (3, 5) if lattice.n_dims == 2 else (5, 9)
        self.domain: Box = (0, 0, *lattice.shape(n_levels - 1))
        self.n_cells = int(np.count_nonzero(occupied))
        self.tiles = np.array(np.nonzero(coarsen(occupied, self.tile_bits, np.logical_or))[::-1])
        self.active = np.zeros(self.grids.size, bool)
        reach_x, reach_y = lattice.reach
        for level in reversed(range(n_levels)):
            ringed = np.pad(occupied, ((reach_y, reach_y), (reach_x, reach_x)))
            stencil = 2 * reach_y + 1, 2 * reach_x + 1
            self.grids.grid(self.active, level)[:] = ndimage.maximum_filter(ringed, stencil)
            occupied = coarsen(occupied, 1, np.logical_or)

    def __sizeof__(self) -> int:
        return self.active.nbytes


def coarsen(grid: np.ndarray, bits: int, combine: np.ufunc = np.add) -> np.ndarray:
    """Combine the entries of a grid in aligned squares of side 2 to the power `bits`."""
    for axis in (0, 1):
        grid = combine.reduceat(grid, np.arange(0, grid.shape[axis], 1 << bits), axis)
    return grid


def halve(box: Box, squares: np.ndarray, bits: int) -> list[tuple[Box, np.ndarray]]:
    """Cut a box in two between its occupied (2, m) squares, where few of them meet the cut."""
    axis, line = _best_cut(squares.ravel())
    west, south, east, north = box
    cut, low = line << bits, squares[axis] < line
    first = (west, south, east, cut) if axis else (west, south, cut, north)
    second = (west, cut, east, north) if axis else (cut, south, east, north)
    return [(first, squares[:, low]), (second, squares[:, ~low])]


class Node:
    """A box with the order of its front.

    Attributes
    ----------
    box : tuple
    n_own, size : int
        The variables eliminated here, and all those in the front.
    boundary : ndarray
        The keys of the others.
    children : tuple of Node
    positions : tuple of ndarray
        Where each child's boundary lies in this front.
    """

    __slots__ = ("boundary", "box", "children", "n_own", "positions", "size")

    def __init__(self, path: Path, keys: np.ndarray) -> None:
        self.box, self.size = path[-1], len(keys)
        self.n_own = int(keys.searchsorted((_TOP_RANK - len(path) + 1) << _RANK_SHIFT))
        self.boundary = keys[self.n_own :]
        self.children: tuple[Node, ...] = ()
        self.positions: tuple[np.ndarray, ...] = ()

    @classmethod
    def joining(cls, path: Path, left: "Node", right: "Node") -> "Node":
        """Return the parent of two nodes."""
        keys, left_at, right_at = _merge(left.boundary, right.boundary)
        node = cls(path, keys)
        node.children, node.positions = (left, right), (left_at, right_at)
        return node

    def alone(self) -> "Node":
        """Return a copy without the nodes below, to send to a task."""
        node = copy.copy(self)
        node.children = ()
        return node

    def tips(self) -> Iterator["Node"]:
        """Yield the nodes without children, from left to right."""
        if not self.children:
            yield self
        for child in self.children:
            yield from child.tips()


class Leaf(Node):
    """A box whose front comes straight from its points.

    Attributes
    ----------
    square : tuple
        The column and row of its one occupied square.
    discs : ndarray of shape (3, m)
        The supports of the front's knots, which the fixed columns and the response follow.
    owned, indices : ndarray
        The positions and flat indices of the variables whose prior this leaf alone carries.
    """

    __slots__ = ("discs", "indices", "owned", "square")

    def __init__(self, layout: Layout, levels: range, path: Path, square: np.ndarray) -> None:
        knots = layout.grids.table, layout.active, levels.start, levels.stop
        shape = layout.lattice.reach, float(layout.lattice.width), layout.n_fixed
        keys, self.discs, self.owned = _leaf_variables(np.array(path), *knots, *shape)
        super().__init__(path, keys)
        self.indices = keys[self.owned] & _INDEX_MASK
        self.square = int(square[0]), int(square[1])


def dissect(
    path: Path, squares: np.ndarray, bits: int, most: int, tip: Callable[[Path, np.ndarray], Node]
) -> Node:
    """Halve the last box of `path` until no part has over `most` squares; `tip` makes those."""
    if squares.shape[1] <= most:
        return tip(path, squares)
    parts = halve(path[-1], squares, bits)
    return Node.joining(path, *(dissect((*path, box), own, bits, most, tip) for box, own in parts))


def patch_paths(
    path: Path, tiles: np.ndarray, bits: int, most: int
) -> list[tuple[Path, np.ndarray]]:
    """Return the path and the tiles of each tip that `dissect` would reach, in the same order."""
    if tiles.shape[1] <= most:
        return [(path, tiles)]
    parts = halve(path[-1], tiles, bits)
    return [found for box, own in parts for found in patch_paths((*path, box), own, bits, most)]


@kernel
def _best_cut(squares: np.ndarray) -> tuple[int, int]:
    """Return the axis and line of an even cut with a short seam. Columns come first, then rows."""
    total, least, best = len(squares) // 2, np.inf, (0, 0)
    for axis in range(2):
        indices = squares[axis * total : (axis + 1) * total]
        first = indices.min()
        counts = np.zeros(indices.max() - first + 1, np.int64)
        for index in indices:
            counts[index - first] += 1
        last, before = 0, counts[0]
        for line in range(1, len(counts)):
            if counts[line]:
                seam = min(counts[line - 1], counts[line]) + 0.5
                cost = seam / float(before * (total - before)) ** 2
                if cost < least:
                    least, best = cost, (axis, first + (last + line + 1) // 2)
                last, before = line, before + counts[line]
    return best


@kernel
def _merge(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the union of sorted keys that end alike, and where each side's keys lie in it."""
    keys = np.empty(len(left) + len(right), np.int64)
    left_at, right_at = np.empty(len(left), np.uint32), np.empty(len(right), np.uint32)
    i = j = size = 0
    while i < len(left):
        keys[size] = min(left[i], right[j])
        if left[i] == keys[size]:
            left_at[i] = size
            i += 1
        if right[j] == keys[size]:
            right_at[j] = size
            j += 1
        size += 1
    return keys[:size], left_at, right_at


@kernel
def _leaf_variables(
    path: np.ndarray,
    grids: np.ndarray,
    active: np.ndarray,
    first_level: int,
    stop_level: int,
    reach: tuple[int, int],
    width: float,
    n_fixed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the sorted keys of a leaf's variables, its knots' discs, and what it owns."""
    reach_x, reach_y = reach
    west, south, east, north = path[-1, 0], path[-1, 1], path[-1, 2], path[-1, 3]
    found = []
    starts = np.zeros(len(path) + 1, np.int64)
    for level in range(first_level, stop_level):
        shift = len(grids) - 1 - level
        for j in range((south >> shift) - reach_y, ((north - 1) >> shift) + reach_y + 1):
            for i in range((west >> shift) - reach_x, ((east - 1) >> shift) + reach_x + 1):
                index = grids[level, 0] + (j + reach_y) * grids[level, 1] + i + reach_x
                if not active[index]:
                    continue
                low_x = max((i - reach_x) << shift, path[0, 0])
                low_y = max((j - reach_y) << shift, path[0, 1])
                high_x = min((i + reach_x + 1) << shift, path[0, 2])
                high_y = min((j + reach_y + 1) << shift, path[0, 3])
                climb = 0
                while (
                    low_x < path[-1 - climb, 0]
                    or low_y < path[-1 - climb, 1]
                    or high_x > path[-1 - climb, 2]
                    or high_y > path[-1 - climb, 3]
                ):
                    climb += 1
                # The leaf that holds a knot's first cell carries its prior.
                found.append((climb, index, level, i, j, int(low_x >= west and low_y >= south)))
                starts[climb + 1] += 1
    for climb in range(len(path)):
        starts[climb + 1] += starts[climb]

    n_knots = len(found)
    keys, discs = np.empty(n_knots + n_fixed + 1, np.int64), np.zeros((3, n_knots))
    is_owned = np.zeros(len(keys), np.bool_)
    for climb, index, level, i, j, owns in found:
        at, side = starts[climb], 1.0 / (1 << level)
        starts[climb] += 1
        keys[at], is_owned[at] = (_TOP_RANK - len(path) + climb) << _RANK_SHIFT | index, owns
        discs[0, at], discs[2, at] = (i + 0.5) * side, 1.0 / (width * side) ** 2
        if reach_y:
            discs[1, at] = (j + 0.5) * side
    for column in range(n_fixed):
        keys[n_knots + column] = (_TOP_RANK - 1) << _RANK_SHIFT | (len(active) + column)
        is_owned[n_knots + column] = west == path[0, 0] and south == path[0, 1]
    keys[-1] = _TOP_RANK << _RANK_SHIFT
    return keys, discs, np.nonzero(is_owned)[0]
