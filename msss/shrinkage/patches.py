"""The data dealt out to patches, and the sweep over the nodes above them, as dask tasks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed

from msss.kernels.lattice import Lattice
from msss.kernels.points import Points
from msss.runtime import parallel
from msss.runtime.chunks import Chunks
from msss.shrinkage.dissection import Box, Layout, Node, Path, dissect, patch_paths
from msss.shrinkage.replicates import merge_replicates
from msss.shrinkage.subtree import Belief, Factors, Subtree

_MOST_TILES = 32


def task(function: Callable[..., Any], *arguments: Any, nout: int | None = None) -> Any:
    """Return a lazy call whose arguments are neither hashed nor copied."""
    return dask.delayed(function, pure=False, nout=nout)(*arguments)


def _occupied(lattice: Lattice, level: int, points: Points) -> np.ndarray:
    column, row = lattice.cells(points.places, level)
    grid = np.zeros(lattice.shape(level)[::-1], bool)
    grid[row, column] = True
    return np.packbits(grid)


def find_layout(chunks: Chunks, lattice: Lattice, n_levels: int, n_fixed: int) -> Layout:
    """Return the layout of the knots that some chunks of points touch."""
    n_across, n_up = lattice.shape(n_levels - 1)
    bits = chunks.reduce(partial(_occupied, lattice, n_levels - 1), np.bitwise_or)
    occupied = np.unpackbits(bits, count=n_across * n_up).view(bool).reshape(n_up, n_across)
    return Layout(lattice, occupied, n_levels, n_fixed)


class BoxFinder:
    """Finds which of some boxes, with corners on multiples of 2^`bits`, holds a place."""

    def __init__(self, lattice: Lattice, level: int, boxes: Sequence[Box], bits: int) -> None:
        self.lattice, self.level, self.bits, self.count = lattice, level, bits, len(boxes)
        squares = (np.array(boxes) - [0, 0, 1, 1]) >> bits
        self.corner = squares[:, :2].min(axis=0)
        squares -= np.tile(self.corner, 2)
        self.labels = np.zeros(squares[:, 2:].max(axis=0) + 1, np.uint16)
        for label, (west, south, east, north) in enumerate(squares):
            self.labels[west : east + 1, south : north + 1] = label

    def group(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the stable order that sorts places by box, and where each box starts and stops."""
        column, row = (self.lattice.cells(places, self.level) >> self.bits) - self.corner[:, None]
        labels = self.labels[column, row]
        ends = np.cumsum(np.bincount(labels, minlength=self.count))
        return np.argsort(labels, kind="stable"), np.append(0, ends)

    def split(self, places: np.ndarray) -> list[np.ndarray]:
        """Return the indices of the places in each box."""
        order, edges = self.group(places)
        return np.split(order, edges[1:-1])


def _deal(finder: BoxFinder, points: Points) -> list[np.ndarray]:
    return [points.table.take(own, axis=1) for own in finder.split(points.places)]


def _collect(lattice: Lattice, *tables: np.ndarray) -> Points:
    return Points(lattice, np.hstack(tables))


def window(box: Box) -> tuple[slice, slice]:
    """Return the part of a grid of finest cells that a box covers."""
    return slice(box[1], box[3]), slice(box[0], box[2])


def _cell_indices(layout: Layout, box: Box, points: Points) -> np.ndarray:
    column, row = layout.lattice.cells(points.places, layout.n_levels - 1)
    return (row - box[1]) * (box[2] - box[0]) + column - box[0]


def cell_values(layout: Layout, grid: np.ndarray, box: Box, points: Points) -> np.ndarray:
    """Return at each point the value of its finest cell, from a grid that covers `box`."""
    return grid.ravel()[_cell_indices(layout, box, points)]


def cell_sums(layout: Layout, box: Box, points: Points, *values: np.ndarray) -> np.ndarray:
    """Return a grid over `box` for each of `values`, with its sums by finest cell."""
    cells, shape = _cell_indices(layout, box, points), (box[3] - box[1], box[2] - box[0])
    return np.array([np.bincount(cells, part, np.prod(shape)).reshape(shape) for part in values])


def _merge_patch(layout: Layout, box: Box, points: Points) -> tuple[Points, np.ndarray]:
    places, *values = merge_replicates(points)
    return places, cell_sums(layout, box, places, *values, np.ones(len(places)))


class Patches:
    """Boxes of a few tiles, each with its points kept wherever its tasks run.

    Attributes
    ----------
    paths, boxes, tiles : list
        Each patch's path from the domain, the box in which that ends, and its occupied tiles.
    points : list of Delayed
    """

    def __init__(self, chunks: Chunks, layout: Layout) -> None:
        self.layout, lattice = layout, layout.lattice
        self.most = int(np.clip(layout.tiles.shape[1] // 8, 2, _MOST_TILES))
        found = patch_paths((layout.domain,), layout.tiles, layout.tile_bits, self.most)
        self.paths, self.tiles = [path for path, _ in found], [tiles for _, tiles in found]
        self.boxes = boxes = [path[-1] for path in self.paths]
        self.finder = BoxFinder(lattice, layout.n_levels - 1, boxes, layout.tile_bits)
        dealt = chunks.map(partial(_deal, self.finder)).pieces
        points = [task(_collect, lattice, *(part[i] for part in dealt)) for i in range(len(boxes))]
        self.shared_layout, *self.points = parallel.persist(
            dask.delayed(layout, traverse=False), *points
        )

    def merge_replicates(self) -> np.ndarray:
        """Keep one point a place.

        Return, by finest cell, the sums of `merge_replicates`' two values and the number of places.
        """
        pairs = zip(self.boxes, self.points, strict=True)
        merged = parallel.persist(
            *(task(_merge_patch, self.shared_layout, *pair) for pair in pairs)
        )
        self.points = list(parallel.persist(*(part[0] for part in merged)))
        return self.assemble(parallel.compute(*(part[1] for part in merged)))

    def assemble(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Lay each patch's stack of grids into one stack that covers the domain."""
        _, _, n_across, n_up = self.layout.domain
        whole = np.empty((len(parts[0]), n_up, n_across))
        for box, part in zip(self.boxes, parts, strict=True):
            whole[:, *window(box)] = part
        return whole

    def subtrees(self, levels: range) -> list[Delayed]:
        """Return each patch as a subtree of the whole domain."""
        return [
            task(
                partial(Subtree, levels=levels, path=path, tiles=tiles), self.shared_layout, points
            )
            for path, tiles, points in zip(self.paths, self.tiles, self.points, strict=True)
        ]


def _outline(subtree: Subtree) -> tuple[np.ndarray, np.ndarray]:
    return subtree.root.boundary, subtree.indices


def _join(node: Node, left: np.ndarray, right: np.ndarray) -> tuple[Factors, np.ndarray]:
    factors = Factors()
    return factors, factors.join(node, left, right)


def _fork(node: Node, factors: Factors, boundary: Belief) -> list[Belief]:
    known = boundary.expand(node, factors.panels[node.box])
    return [known.restrict(positions) for positions in node.positions]


class Sweep:
    """The whole domain as one problem. Only boundary matrices pass between its tasks.

    Attributes
    ----------
    subtrees : list of Delayed
        One for each patch.
    indices : list of ndarray
        The flat indices of the variables that each patch owns.
    """

    def __init__(self, patches: Patches, levels: range) -> None:
        layout = patches.layout
        self.subtrees = list(parallel.persist(*patches.subtrees(levels)))
        outlines = parallel.compute(*(task(_outline, subtree) for subtree in self.subtrees))
        self.indices = [indices for _, indices in outlines]
        boundaries = (boundary for boundary, _ in outlines)

        def stub(path: Path, _: np.ndarray) -> Node:
            return Node(path, next(boundaries))

        self.top = dissect((layout.domain,), layout.tiles, layout.tile_bits, patches.most, stub)

    def run(self, climbs: Sequence[Delayed], start: Belief) -> list[tuple[Delayed, Delayed]]:
        """Return each patch's factors and what is known of its boundary, lazily.

        `climbs` give the result of each patch's `Subtree.climb`; `start` describes the response.
        """
        factors, _ = self.climb(climbs)
        results: list[tuple[Delayed, Delayed]] = []

        def down(node: Node, boundary: Any) -> None:
            if not node.children:
                results.append((factors[node.box], boundary))
                return
            parts = task(_fork, node.alone(), factors[node.box], boundary, nout=2)
            for child, part in zip(node.children, parts, strict=True):
                down(child, part)

        down(self.top, start)
        return results

    def climb(self, climbs: Sequence[Delayed]) -> tuple[dict[Box, Delayed], Delayed]:
        """Return the factors of each patch and node above, and the response's 1 × 1 remainder."""
        factors, remaining = {}, iter(climbs)

        def up(node: Node) -> Delayed:
            below = [up(child) for child in node.children]
            result: Any = task(_join, node.alone(), *below) if below else next(remaining)
            factors[node.box] = result[0]
            return result[1]

        return factors, up(self.top)
