"""The pieces into which walls cut the cells of a lattice, and which pieces touch."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from msss.kernels.walls import Walls
from msss.runtime.compiled import lean_kernel

# A cell with a wall is cut into squares whose side is under this share of a short wall, which keeps
# the centres of a mask's open pixels on the open side. There may be about so many squares.
_SQUARE, _MOST_SQUARES = 0.7, 2_000_000
# A place on a wall's closed side is moved to the open side, if that is within so many cells.
_REACH = 2.0
_CLOSED = -1
_SQUARE_STEPS = np.array([[0, 1, 0, 1], [0, 0, 1, 1]])


@lean_kernel
def _join(edges: np.ndarray, groups: np.ndarray, roots: np.ndarray) -> None:
    for edge in range(edges.shape[1]):
        a, b = edges[0, edge], edges[1, edge]
        if groups[a] == groups[b]:
            while roots[a] != a:
                roots[a] = roots[roots[a]]
                a = roots[a]
            while roots[b] != b:
                roots[b] = roots[roots[b]]
                b = roots[b]
            roots[max(a, b)] = min(a, b)
    for node in range(len(roots)):
        roots[node] = roots[roots[node]]


def components(edges: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's connected part of its group, and each part's first node, in order."""
    nodes = np.arange(len(groups), dtype=np.int32)
    _join(edges.astype(np.int32, "C", copy=False), groups.astype(np.int64), roots := nodes.copy())
    firsts = np.flatnonzero(roots == nodes)
    nodes[firsts] = np.arange(len(firsts))
    return nodes[roots], firsts


@dataclass(frozen=True, eq=False)
class Graph:
    """Some pieces' (2, n) `cells`, and the (2, e) `edges` from each to those east and north.

    An edge is repeated for each unit of the border's length.
    """

    cells: np.ndarray
    edges: np.ndarray
    _merged: dict[int, tuple["Graph", np.ndarray]] = field(default_factory=dict, init=False)

    def merged(self, bits: int) -> tuple["Graph", np.ndarray]:
        """Return the graph of cells 2^`bits` times as wide, and the piece that holds each."""
        column, row = cells = self.cells >> bits
        parts, firsts = components(self.edges, (row.astype(np.int64) << 32) + column)
        edges = parts[self.edges]
        return Graph(cells[:, firsts], edges.compress(edges[0] != edges[1], axis=1)), parts

    def coarser(self, bits: int) -> tuple["Graph", np.ndarray]:
        """Return `merged`, for a graph that is asked again and again."""
        if bits not in self._merged:
            self._merged[bits] = self.merged(bits)
        return self._merged[bits]

    @cached_property
    def sides(self) -> np.ndarray:
        """By axis, the pieces before and after each, or that piece itself where there is none.

        Of several, it is the one with the longest border.
        """
        rows, count = self.cells[1], self.cells.shape[1]
        sides, (before, after) = np.tile(np.arange(count, dtype=np.int32), (2, 2, 1)), self.edges
        axis = rows[after] - rows[before]
        for number, (ends, others) in enumerate([(after, before), (before, after)]):
            side = sides[:, number]
            side[axis, ends] = others
            has_several = np.zeros(count, bool)
            has_several[ends[side[axis, ends] != others]] = True
            some = np.flatnonzero(has_several[ends])
            keys = ends[some].astype(np.int64) * count + others[some]
            _, firsts, lengths = np.unique(keys, return_index=True, return_counts=True)
            some = some[firsts[lengths.argsort(kind="stable")]]
            side[axis[some], ends[some]] = others[some]  # the last of each stays
        return sides

    def beside(self, pieces: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the pieces that some steps of -1, 0 or 1 along both axes lead to."""

        def moved(start: np.ndarray, axis: int) -> np.ndarray:
            return np.where(steps[axis], self.sides[axis, (steps[axis] > 0) * 1, start], start)

        across, up = moved(pieces, 0), moved(pieces, 1)
        first, second = moved(across, 1), moved(up, 0)
        return np.where(((across == pieces) | (first == across)) & (second != up), second, first)

    def square(self, pieces: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return each piece, and those across, up and both ways from it, as (2, n) signs say."""
        return self.beside(pieces[:, None], directions[..., None] * _SQUARE_STEPS[:, None])


class Pieces:
    """The open pieces of the unit cells from `low` to before `high`.

    Each cell that has a wall is cut into small squares, and a wall parts two of them if it runs
    between their centres. A *unit* is such a square, or a whole cell without a wall.

    If the places that are `seen` are given, a basin without any has no pieces. A *basin* is all
    the open ground that can be reached from one place.
    """

    def __init__(
        self, walls: Walls, low: np.ndarray, high: np.ndarray, seen: np.ndarray | None = None
    ) -> None:
        self.walls, self._low, self._shape = walls, low[:, None], (high - low)[:, None]
        lengths = walls.lengths
        finest = max(_SQUARE * np.quantile(lengths, 0.05), (lengths.sum() / _MOST_SQUARES) ** 0.5)
        self._bits = bits = int(np.clip(np.ceil(-np.log2(finest)), 0, 5))
        in_squares = walls.mapped(lambda places: (places.astype(float) - self._low) * 2**bits)
        crossings = [self._crossings(in_squares, axis) for axis in range(2)]
        has_wall = np.zeros(self._shape.prod(), bool)
        has_wall[self._cell(np.hstack([side for *sides, _ in crossings for side in sides]))] = True
        self._blocks = np.where(has_wall, np.cumsum(has_wall) - 1, -1).astype(np.int32)

        rows, columns = np.divmod(np.arange(len(has_wall), dtype=np.int32), int(self._shape[0, 0]))
        within = np.array(np.divmod(np.arange(4**bits), 2**bits)[::-1])
        cells = np.array([columns, rows])
        self._squares = ((cells[:, has_wall, None] << bits) + within[:, None]).reshape(2, -1)
        cells = np.hstack([cells, self._squares >> bits], dtype=np.int32)
        edges, votes = self._edges(has_wall, crossings, cells.shape[1])

        # Where walls do not close, both sides are one part, which is then open.
        basins = components(edges, np.zeros(cells.shape[1]))[0]
        is_open = (np.bincount(basins, np.where(votes > 0, 2 * votes, votes)) >= 0)[basins]
        is_open[: len(has_wall)] &= ~has_wall
        # For each unit, and last for none: its piece, `_CLOSED`, or less that its unseen basin.
        self._piece = np.append(np.where(is_open, 0, _CLOSED), _CLOSED).astype(np.int32)
        if seen is not None:
            units = self._units(seen)[1]
            is_seen = np.bincount(basins[units[units >= 0]], minlength=len(basins)) > 0
            unseen = np.flatnonzero(is_open & ~is_seen[basins])
            self._piece[unseen], is_open[unseen] = _CLOSED - 1 - basins[unseen], False
        number = np.cumsum(is_open, dtype=np.int32) - 1
        edges = number[edges.compress(is_open[edges[0]], axis=1)]
        cells = cells.compress(is_open, axis=1) + self._low.astype(np.int32)
        self.graph, self._piece[:-1][is_open] = Graph(cells, edges).merged(0)
        self.has_unseen = bool(self._piece.min() < _CLOSED)

    def find(self, places: np.ndarray, reach: float = _REACH) -> tuple[np.ndarray, np.ndarray]:
        """Return (2, n) places, with those just behind a wall moved out, and their pieces or -1."""
        places, units = self._units(places, reach)
        return places, self._piece[units].clip(_CLOSED)

    def unseen_basins(self, places: np.ndarray) -> np.ndarray:
        """Return a number for the basin of each of (2, n) places if it is unseen, or else 0."""
        return (_CLOSED - self._piece[self._units(places)[1]]).clip(0)

    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (2, n) centres of the units that are in pieces, and those pieces."""
        whole, squares = np.split(self._piece[:-1], [len(self._blocks)])
        cells = np.array(np.divmod(np.flatnonzero(whole >= 0), self._shape[0])[::-1]) + self._low
        return np.hstack([cells + 0.5, self._centres(squares >= 0)]), self._piece[self._piece >= 0]

    def _centres(self, squares: np.ndarray) -> np.ndarray:
        return (self._squares[:, squares] + 0.5) / 2**self._bits + self._low

    def _units(self, places: np.ndarray, reach: float = _REACH) -> tuple[np.ndarray, np.ndarray]:
        squares = np.floor((places - self._low) * 2**self._bits)
        inside, units = self._holds(squares), np.full(places.shape[1], -1)
        units[inside] = self._unit(squares.compress(inside, axis=1).astype(np.int64))
        if len(behind := np.flatnonzero(inside & (self._piece[units] == _CLOSED))):
            tree, coastal = self._coast
            distance, nearest = tree.query(places[:, behind].T, distance_upper_bound=reach)
            behind, nearest = (each[np.isfinite(distance)] for each in (behind, nearest))
            places = places.copy()
            places[:, behind], units[behind] = tree.data[nearest].T, coastal[nearest]
        return places, units

    @cached_property
    def _coast(self) -> tuple[KDTree, np.ndarray]:
        """A search among the open squares' centres, and their units."""
        squares = np.flatnonzero(self._piece[len(self._blocks) : -1] != _CLOSED)
        tree = KDTree(self._centres(squares).T, balanced_tree=False, compact_nodes=False)
        return tree, squares + len(self._blocks)

    def _holds(self, squares: np.ndarray) -> np.ndarray:
        return ((squares >= 0) & (squares < self._shape << self._bits)).all(axis=0)

    def _cell(self, squares: np.ndarray) -> np.ndarray:
        return (squares[1] >> self._bits) * self._shape[0] + (squares[0] >> self._bits)

    def _unit(self, squares: np.ndarray) -> np.ndarray:
        bits, cell = self._bits, self._cell(squares)
        block, (column, row) = self._blocks[cell], squares & (1 << bits) - 1
        square = len(self._blocks) + (((block << bits) + row << bits) + column)
        return np.where(block < 0, cell, square)

    def _crossings(self, walls: Walls, axis: int) -> tuple[np.ndarray, ...]:
        """Return the squares before and after each crossing along an axis, and its sign."""
        before, signs = walls.crossings(axis)
        after = before + np.eye(2, dtype=int)[:, [axis]]
        kept = self._holds(before) & self._holds(after)
        return before[:, kept], after[:, kept], signs[kept]

    def _edges(
        self, has_wall: np.ndarray, crossings: list[tuple[np.ndarray, ...]], n_units: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges between units, and by how many walls each lies on the open side."""
        edges, votes = [], np.zeros(n_units)
        is_whole, width = ~has_wall, int(self._shape[0, 0])
        for axis, (before, after, signs) in enumerate(crossings):
            stride, step = width if axis else 1, np.eye(2, dtype=int)[:, [axis]]
            are_whole = is_whole[:-stride] & is_whole[stride:]
            are_whole[width - 1 :: width] &= bool(axis)
            edges.append(np.flatnonzero(are_whole) + np.array([[0], [stride]]))
            before, after, is_cut = self._unit(before), self._unit(after), np.zeros(n_units, bool)
            is_cut[before] = True
            votes += np.bincount(after, signs, n_units) - np.bincount(before, signs, n_units)
            for direction in (1, -1):
                squares = np.flatnonzero(self._holds(beside := self._squares + direction * step))
                others, squares = self._unit(beside[:, squares]), squares + len(has_wall)
                kept = ~is_cut[squares] if direction > 0 else others < len(has_wall)
                edges.append(np.array([squares[kept], others[kept]])[::direction])
        return np.hstack(edges, dtype=np.int32), votes
