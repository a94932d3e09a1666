"""The sweep within one task: up from the leaves to a boundary, and down again."""

from collections.abc import Iterator
from typing import Protocol, Self, TypeVar

import numpy as np

from msss.errors import InputError
from msss.kernels.basis import fill_moments, packed_diagonal, packed_gram
from msss.kernels.points import Points
from msss.shrinkage import fronts
from msss.shrinkage.dissection import Layout, Leaf, Node, Path, dissect

Front = tuple[np.ndarray, np.ndarray]


class Factors:
    """The eliminated panels of a subtree, by box, and the log-determinant that they hold."""

    def __init__(self) -> None:
        self.panels: dict[tuple, np.ndarray] = {}
        self.log_det = 0.0

    def __sizeof__(self) -> int:
        return sum(panel.nbytes for panel in self.panels.values())

    def eliminate(self, node: Node, front: Front) -> np.ndarray:
        """Eliminate a node's own variables and return the matrix left on its boundary."""
        self.log_det += fronts.eliminate(*front)
        if np.isnan(self.log_det):
            raise InputError(
                "The posterior is singular to rounding. Check for weights or covariates that span "
                "more than ten orders of magnitude."
            )
        self.panels[node.box] = front[0]
        return front[1]

    def join(self, node: Node, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Add the boundary matrices of a node's children, then `eliminate`."""
        left_at, right_at = node.positions
        front = fronts.empty_front(node.n_own, node.size)
        fronts.fill_merged(*front, left, left_at, right, right_at)
        return self.eliminate(node, front)

    def climb(self, node: Node, leaf_fronts: Iterator[Front]) -> np.ndarray:
        """Eliminate a whole subtree, taking its leaves' fronts from left to right."""
        if not node.children:
            return self.eliminate(node, next(leaf_fronts))
        return self.join(node, *(self.climb(child, leaf_fronts) for child in node.children))


class Belief(Protocol):
    """What is known about some variables: their moments, or draws of them."""

    def expand(self, node: Node, factor: np.ndarray) -> Self:
        """Extend from a node's boundary to its whole front."""

    def restrict(self, positions: np.ndarray) -> Self:
        """Keep some of a front's variables."""


Known = TypeVar("Known", bound=Belief)


class Moments:
    """A mean and a covariance, stored like a front. By default, those of the response alone."""

    def __init__(self, mean: np.ndarray | None = None, *covariance: np.ndarray) -> None:
        self.mean = -np.ones(1) if mean is None else mean
        self.covariance: tuple[np.ndarray, ...] = covariance or (np.zeros((1, 1)),)

    def __sizeof__(self) -> int:
        return sum(part.nbytes for part in self.covariance)

    def expand(self, node: Node, factor: np.ndarray) -> "Moments":
        """Extend from a node's boundary to its whole front."""
        (rest,), panel = self.covariance, np.empty_like(factor)
        return Moments(fronts.expand_moments(factor, self.mean, rest, panel), panel, rest)

    def restrict(self, positions: np.ndarray) -> "Moments":
        """Keep some of a front's variables."""
        (panel, rest), part = self.covariance, np.empty((len(positions), len(positions)))
        fronts.fill_child(panel, rest, positions, part)
        return Moments(self.mean[positions], part)


class Draws:
    """Joint draws, one column each. Every box has its own random stream."""

    def __init__(self, values: np.ndarray, entropy: int) -> None:
        self.values, self.entropy = values, entropy

    def __sizeof__(self) -> int:
        return self.values.nbytes

    def expand(self, node: Node, factor: np.ndarray) -> "Draws":
        """Extend from a node's boundary to its whole front."""
        rng = np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=node.box))
        noise = rng.standard_normal((node.n_own, self.values.shape[1]))
        own = factor @ np.vstack([noise, -self.values])
        return Draws(np.vstack([own, self.values]), self.entropy)

    def restrict(self, positions: np.ndarray) -> "Draws":
        """Keep some of a front's variables."""
        return Draws(self.values[positions], self.entropy)


def descend(node: Node, factors: Factors, boundary: Known) -> Iterator[Known]:
    """Yield what is known about each leaf's front, from left to right."""
    known = boundary.expand(node, factors.panels[node.box])
    if not node.children:
        yield known
    for child, positions in zip(node.children, node.positions, strict=True):
        yield from descend(child, factors, known.restrict(positions))


class LeafPosterior:
    """The mean and packed covariance of one leaf's front."""

    __slots__ = ("box", "covariance", "discs", "mean")

    def __init__(self, leaf: Leaf, moments: Moments) -> None:
        self.box, self.discs = leaf.box, leaf.discs
        self.mean, self.covariance = moments.mean, fronts.pack(*moments.covariance)

    def __sizeof__(self) -> int:
        return self.covariance.nbytes

    def variances(self, positions: np.ndarray) -> np.ndarray:
        """Return the variances of some of the front's variables."""
        return self.covariance[packed_diagonal(positions, len(self.mean))]

    def fill(
        self,
        places: np.ndarray,
        columns: np.ndarray,
        span: tuple[int, int],
        profile: tuple[bool, float],
        out: np.ndarray,
    ) -> None:
        """Write the mean and variance at a span of points. `columns` ends with the response."""
        fill_moments(places, columns, *span, self.discs, profile, self.mean, self.covariance, out)


class Subtree:
    """A box's nodes and the points in its leaves.

    Parameters
    ----------
    layout : Layout
    points : Points
        Those of the patch that holds the box.
    levels : range
        The levels whose knots take part. Without the finest ones, each tile is one leaf.
    path : tuple of boxes
        From the whole domain of the problem down to this box.
    tiles : ndarray of shape (2, m)
        The box's occupied tiles.

    Attributes
    ----------
    indices : ndarray
        The flat indices of the variables that its leaves own, leaf by leaf.
    """

    def __init__(
        self, layout: Layout, points: Points, levels: range, path: Path, tiles: np.ndarray
    ) -> None:
        whole_tiles = levels.stop < layout.n_levels
        bits = layout.tile_bits if whole_tiles else layout.leaf_bits
        finest = layout.n_levels - 1
        side = 1 << layout.tile_bits - bits
        steps = np.indices((side, side if layout.lattice.n_dims == 2 else 1)).reshape(2, -1)

        def leaf(path: Path, squares: np.ndarray) -> Node:
            return Leaf(layout, levels, path, squares[:, 0])

        def tile(path: Path, square: np.ndarray) -> Node:
            squares = square * side + steps
            start, stop = points.slices(squares[0], squares[1], finest - bits)
            return dissect(path, squares[:, stop > start], bits, 1, leaf)

        self.root = dissect(path, tiles, layout.tile_bits, 1, tile)
        self.leaves = [node for node in self.root.tips() if isinstance(node, Leaf)]
        column, row = np.array([leaf.square for leaf in self.leaves]).T.copy()
        starts, stops = points.slices(column, row, finest - bits)
        self.spans: list[tuple[int, int]] = list(zip(starts.tolist(), stops.tolist(), strict=True))
        self.indices = np.concatenate([leaf.indices for leaf in self.leaves])
        self.points, self.profile = points, layout.lattice.profile

    def __sizeof__(self) -> int:
        share = sum(stop - start for start, stop in self.spans) / len(self.points)
        return sum(80 * leaf.size for leaf in self.leaves) + int(share * self.points.__sizeof__())

    def grams(self, weights: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each leaf's packed Gram matrix."""
        places, columns = self.points.places, self.points.columns
        for leaf, span in zip(self.leaves, self.spans, strict=True):
            yield packed_gram(places, columns, weights, *span, leaf.discs, self.profile)

    def climb(
        self, grams: Iterator[np.ndarray], scale: float, precision: np.ndarray
    ) -> tuple[Factors, np.ndarray]:
        """Return the factors and boundary matrix of `scale` × Gram + the prior `precision`."""

        def leaf_fronts() -> Iterator[Front]:
            start = 0
            for leaf, gram in zip(self.leaves, grams, strict=True):
                front = fronts.empty_front(leaf.n_own, leaf.size)
                fronts.fill_leaf(*front, gram, scale, leaf.owned, precision[start:])
                yield front
                start += len(leaf.owned)

        factors = Factors()
        return factors, factors.climb(self.root, leaf_fronts())

    def posteriors(self, factors: Factors, boundary: Moments) -> Iterator[LeafPosterior]:
        """Yield each leaf's posterior."""
        return map(LeafPosterior, self.leaves, descend(self.root, factors, boundary))
