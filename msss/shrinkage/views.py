"""Cheap sweeps that yield the sums from which variances are estimated.

The exact sweep costs n^1.5, nearly all of it in the nodes above the tiles. Fine levels are local,
so they are estimated from tiles taken as independent problems (a composite likelihood). Coarse
levels are estimated over the whole domain with the finest levels left out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from msss.kernels.points import Points
from msss.runtime import parallel
from msss.shrinkage import fronts
from msss.shrinkage.dissection import Box, Layout
from msss.shrinkage.patches import Patches, Sweep, cell_sums, cell_values, task, window
from msss.shrinkage.subtree import Factors, LeafPosterior, Moments, Subtree


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one sweep says about the variances.

    Attributes
    ----------
    squares, freedom : ndarray
        By flat index, the squared posterior mean and γ = 1 - posterior / prior variance, each
        summed over the problems that hold the variable.
    """

    squares: np.ndarray
    freedom: np.ndarray

    @classmethod
    def gather(
        cls, indices: Sequence[np.ndarray], moments: Sequence[np.ndarray], prior: np.ndarray
    ) -> "Evidence":
        """Sum the (2, m) means and variances that tasks report for variables that may repeat."""
        flat, (mean, variance) = np.hstack(indices), np.hstack(moments)
        freedom = (1 - variance / prior[flat]).clip(0)
        return cls(np.bincount(flat, mean**2, len(prior)), np.bincount(flat, freedom, len(prior)))


def _owned_moments(subtree: Subtree, posteriors: Iterable[LeafPosterior]) -> np.ndarray:
    pairs = zip(subtree.leaves, posteriors, strict=True)
    return np.hstack(
        [(known.mean[leaf.owned], known.variances(leaf.owned)) for leaf, known in pairs]
    )


class _Summed:
    """A subtree with its Gram matrices kept, for sweeps that need not touch the data."""

    def __init__(self, subtree: Subtree, weights: np.ndarray) -> None:
        self.subtree, self.grams = subtree, list(subtree.grams(weights))

    def __sizeof__(self) -> int:
        return sum(gram.nbytes for gram in self.grams)

    @classmethod
    def plain(cls, subtrees: list[Subtree], which: int) -> "_Summed":
        return cls(subtrees[which], subtrees[which].points.weights)

    @classmethod
    def blurred(
        cls, layout: Layout, subtree: Subtree, noise: np.ndarray, blur: np.ndarray
    ) -> "_Summed":
        points, box = subtree.points, subtree.root.box
        own = cell_values(layout, noise, box, points) / points.weights
        return cls(subtree, 1 / (own + cell_values(layout, blur, box, points)))

    def climb(self, precision: np.ndarray, noise: float = 1.0) -> tuple[Factors, np.ndarray]:
        return self.subtree.climb(iter(self.grams), 1 / noise, precision)

    def report(self, factors: Factors, boundary: Moments) -> np.ndarray:
        return _owned_moments(self.subtree, self.subtree.posteriors(factors, boundary))

    def solve(self, precision: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        known = list(self.subtree.posteriors(self.climb(precision, noise)[0], Moments()))
        pairs = zip(self.grams, known, strict=True)
        sums = [fronts.misfit_and_leverage(g, leaf.mean, leaf.covariance) for g, leaf in pairs]
        misfit, leverage = np.sum(sums, axis=0)
        n_points = sum(stop - start for start, stop in self.subtree.spans)
        return _owned_moments(self.subtree, known), np.array([misfit, n_points - leverage / noise])


class WholeView:
    """The whole domain, on its coarser levels.

    `noise` is the variance at unit weight and `blur` a variance added whatever the weight, each by
    finest cell.
    """

    def __init__(
        self, patches: Patches, levels: range, noise: np.ndarray, blur: np.ndarray
    ) -> None:
        self._sweep = Sweep(patches, levels)
        windows = map(window, patches.boxes)
        sums = [
            task(_Summed.blurred, patches.shared_layout, subtree, noise[cells], blur[cells])
            for subtree, cells in zip(self._sweep.subtrees, windows, strict=True)
        ]
        self._summed = parallel.persist(*sums)

    def evidence(self, variance: np.ndarray) -> Evidence:
        """Sweep with these prior variances, by flat index."""
        indices = self._sweep.indices
        pairs = zip(self._summed, indices, strict=True)
        climbs = [task(_Summed.climb, part, 1 / variance[own]) for part, own in pairs]
        below = zip(self._summed, self._sweep.run(climbs, Moments()), strict=True)
        moments = parallel.compute(*(task(_Summed.report, part, *known) for part, known in below))
        return Evidence.gather(indices, moments, variance)


def _lone_tiles(levels: range, tiles: np.ndarray, layout: Layout, points: Points) -> list[Subtree]:
    side, (_, _, east, north) = 1 << layout.tile_bits, layout.domain
    boxes = [
        (x, y, min(x + side, east), min(y + side, north)) for x, y in (tiles.T * side).tolist()
    ]
    return [Subtree(layout, points, levels, (box,), tiles[:, [i]]) for i, box in enumerate(boxes)]


def _indices_of(subtrees: list[Subtree]) -> list[np.ndarray]:
    return [subtree.indices for subtree in subtrees]


def _solve_tiles(
    box: Box,
    layout: Layout,
    tiles: list[Subtree],
    noise: np.ndarray,
    precision: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    points = tiles[0].points
    weights = points.weights / cell_values(layout, noise, box, points)
    fitted, moments, start = np.empty((2, len(points))), [], 0
    for tile in tiles:
        factors, _ = tile.climb(tile.grams(weights), 1.0, precision[start:])
        known = list(tile.posteriors(factors, Moments()))
        for leaf, span in zip(known, tile.spans, strict=True):
            leaf.fill(points.places, points.columns, span, tile.profile, fitted)
        moments.append(_owned_moments(tile, known))
        start += len(tile.indices)
    parts = points.weights * fitted[0] ** 2, (1 - weights * fitted[1]).clip(0)
    return np.hstack(moments), cell_sums(layout, box, points, *parts)


class TileView:
    """Each tile as a problem of its own, on some levels."""

    def __init__(self, patches: Patches, levels: range, n_sampled: int) -> None:
        self._patches = patches
        plans = [
            task(partial(_lone_tiles, levels, tiles), patches.shared_layout, points)
            for tiles, points in zip(patches.tiles, patches.points, strict=True)
        ]
        self._tiles = parallel.persist(*plans)
        self._indices = parallel.compute(*(task(_indices_of, tiles) for tiles in self._tiles))
        every = [(p, t) for p, tiles in enumerate(self._indices) for t in range(len(tiles))]
        count = min(n_sampled, len(every))
        sample = [every[(2 * i + 1) * len(every) // (2 * count)] for i in range(count)]
        self._sample = parallel.persist(
            *(task(_Summed.plain, self._tiles[p], t) for p, t in sample)
        )
        self._sample_indices = [self._indices[p][t] for p, t in sample]

    def sampled_evidence(self, variance: np.ndarray, noise: float) -> tuple[Evidence, np.ndarray]:
        """Sweep an even sample of the tiles with one noise variance.

        Also return the weighted RSS, and the number of points less their leverage.
        """
        pairs = zip(self._sample, self._sample_indices, strict=True)
        reports = (task(_Summed.solve, tile, 1 / variance[own], noise) for tile, own in pairs)
        moments, residuals = zip(*parallel.compute(*reports), strict=True)
        return Evidence.gather(self._sample_indices, moments, variance), np.sum(residuals, axis=0)

    def evidence(self, variance: np.ndarray, noise: np.ndarray) -> tuple[Evidence, np.ndarray]:
        """Sweep every tile, with a noise variance for each finest cell.

        Also return the two sums of `sampled_evidence`, by finest cell.
        """
        patches, indices = self._patches, [np.hstack(own) for own in self._indices]
        layout = patches.shared_layout
        solves = [
            task(_solve_tiles, box, layout, tiles, noise[window(box)], 1 / variance[own])
            for box, tiles, own in zip(patches.boxes, self._tiles, indices, strict=True)
        ]
        moments, residuals = zip(*parallel.compute(*solves), strict=True)
        return Evidence.gather(indices, moments, variance), patches.assemble(residuals)
