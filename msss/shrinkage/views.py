"""Cheap sweeps that yield the sums from which variances are estimated.

The exact sweep costs n^1.5, nearly all of it in the nodes above the tiles. Fine levels are local,
so they are estimated from tiles taken as independent problems (a composite likelihood). Coarse
levels are estimated over the whole domain with the finest levels left out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from msss import parallel
from msss.kernels.points import Points
from msss.shrinkage import fronts
from msss.shrinkage.dissection import Box, Layout
from msss.shrinkage.patches import Patches, Sweep, task
from msss.shrinkage.subtree import Factors, LeafPosterior, Moments, Subtree


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one sweep says about the variances.

    Attributes
    ----------
    squares, freedom : ndarray
        By flat index, the squared posterior mean and γ = 1 - posterior / prior variance, each
        summed over the problems that hold the variable.
    misfit, residual_freedom : ndarray
        The weighted RSS and the number of points less their leverage, in all or by finest cell.
    """

    squares: np.ndarray
    freedom: np.ndarray
    misfit: np.ndarray
    residual_freedom: np.ndarray

    @classmethod
    def gather(
        cls, indices: np.ndarray, moments: np.ndarray, variance: np.ndarray, residuals: np.ndarray
    ) -> "Evidence":
        """Sum the (2, m) means and variances of variables that may repeat."""
        freedom = (1 - moments[1] / variance[indices]).clip(0)
        sums = (np.bincount(indices, part, len(variance)) for part in (moments[0] ** 2, freedom))
        return cls(next(sums), next(sums), residuals[0], residuals[1])


def cell_values(layout: Layout, grid: np.ndarray, box: Box, points: Points) -> np.ndarray:
    """Return at each point the value of its finest cell, from a grid that covers `box`."""
    return grid.ravel()[_cell_indices(layout, box, points)]


def _cell_indices(layout: Layout, box: Box, points: Points) -> np.ndarray:
    column, row = layout.lattice.cells(points.places, layout.n_levels - 1)
    return (row - box[1]) * (box[2] - box[0]) + column - box[0]


def window(box: Box) -> tuple[slice, slice]:
    """Return the part of a grid of finest cells that a box covers."""
    return slice(box[1], box[3]), slice(box[0], box[2])


def _owned_moments(subtree: Subtree, posteriors: Iterable[LeafPosterior]) -> np.ndarray:
    pairs = zip(subtree.leaves, posteriors, strict=True)
    return np.hstack(
        [(known.mean[leaf.owned], known.variances(leaf.owned)) for leaf, known in pairs]
    )


class _Summed:
    """A subtree with its Gram matrices kept, for sweeps that need not touch the data."""

    def __init__(self, subtree: Subtree) -> None:
        self.subtree, self.grams = subtree, list(subtree.grams(subtree.points.weights))

    def __sizeof__(self) -> int:
        return sum(gram.nbytes for gram in self.grams)

    def climb(self, noise: float, precision: np.ndarray) -> tuple[Factors, np.ndarray]:
        return self.subtree.climb(iter(self.grams), 1 / noise, precision)

    def report(self, noise: float, factors: Factors, boundary: Moments) -> tuple[np.ndarray, ...]:
        known = list(self.subtree.posteriors(factors, boundary))
        pairs = zip(self.grams, known, strict=True)
        sums = [
            fronts.misfit_and_leverage(gram, leaf.mean, leaf.covariance) for gram, leaf in pairs
        ]
        misfit, leverage = np.sum(sums, axis=0)
        n_points = sum(stop - start for start, stop in self.subtree.spans)
        return _owned_moments(self.subtree, known), np.array([misfit, n_points - leverage / noise])

    def solve(self, noise: float, precision: np.ndarray) -> tuple[np.ndarray, ...]:
        return self.report(noise, self.climb(noise, precision)[0], Moments())


def _total(indices: Sequence[np.ndarray], variance: np.ndarray, reports: Sequence) -> Evidence:
    moments, residuals = zip(*reports, strict=True)
    return Evidence.gather(np.hstack(indices), np.hstack(moments), variance, np.sum(residuals, 0))


class WholeView:
    """The whole domain, on some levels, with one noise variance."""

    def __init__(self, patches: Patches, levels: range) -> None:
        self._sweep = Sweep(patches, levels)
        self._summed = parallel.persist(*(task(_Summed, part) for part in self._sweep.subtrees))

    def evidence(self, variance: np.ndarray, noise: float) -> Evidence:
        """Sweep with these prior variances, by flat index, and this noise variance."""
        indices = self._sweep.indices
        pairs = zip(self._summed, indices, strict=True)
        climbs = [task(_Summed.climb, part, noise, 1 / variance[own]) for part, own in pairs]
        below = zip(self._summed, self._sweep.run(climbs, Moments()), strict=True)
        reports = (task(_Summed.report, part, noise, *known) for part, known in below)
        return _total(indices, variance, parallel.compute(*reports))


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
    cells = _cell_indices(layout, box, points)
    parts = points.weights * fitted[0] ** 2, (1 - weights * fitted[1]).clip(0)
    residuals = np.array([np.bincount(cells, part, noise.size) for part in parts])
    return np.hstack(moments), residuals.reshape(2, *noise.shape)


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
        self._sample = parallel.persist(*(task(_Summed, self._tiles[p][t]) for p, t in sample))
        self._sample_indices = [self._indices[p][t] for p, t in sample]

    def sampled_evidence(self, variance: np.ndarray, noise: float) -> Evidence:
        """Sweep an even sample of the tiles with one noise variance."""
        pairs = zip(self._sample, self._sample_indices, strict=True)
        reports = (task(_Summed.solve, tile, noise, 1 / variance[own]) for tile, own in pairs)
        return _total(self._sample_indices, variance, parallel.compute(*reports))

    def evidence(self, variance: np.ndarray, noise: np.ndarray) -> Evidence:
        """Sweep every tile, with a noise variance for each finest cell."""
        patches, indices = self._patches, [np.hstack(own) for own in self._indices]
        boxes = [path[-1] for path in patches.paths]
        solves = [
            task(
                _solve_tiles,
                box,
                patches.shared_layout,
                tiles,
                noise[window(box)],
                1 / variance[own],
            )
            for box, tiles, own in zip(boxes, self._tiles, indices, strict=True)
        ]
        moments, parts = zip(*parallel.compute(*solves), strict=True)
        residuals = np.empty((2, *noise.shape))
        for box, part in zip(boxes, parts, strict=True):
            residuals[:, *window(box)] = part
        return Evidence.gather(np.hstack(indices), np.hstack(moments), variance, residuals)
