"""The second pass over a tile: its solve, given the levels above it, and the grids that result.

A patch's grids are each covariate's smooth, the response's, and the logs of the field's variance
and of the noise's.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from msss.kernels.splines import F, Splines
from msss.shrinkage.smoother import Smoother
from msss.shrinkage.solver import System
from msss.shrinkage.tiling import patches
from msss.shrinkage.tiling.first_pass import Estimated, Tile
from msss.shrinkage.tiling.layout import BLOCK_HEIGHT, TILE_LEVELS
from msss.shrinkage.tiling.patches import Patch
from msss.shrinkage.uncertainty import Shape, posterior_variances

#: Where a patch's last grids are: the response's smooth, and the two log variances.
MEAN, VARIANCE, NOISE = -3, -2, -1
# The solve stops when two steps gain under this share of the objective.
_TOLERANCE = 3e-7


class SolvedTile(NamedTuple):
    """A tile's results.

    Attributes
    ----------
    tile : Tile
    patches, bases : list of Patch
        In the tile's `frames`, perhaps after its `halved_frame`, and in its `base_frames`. The
        bases have only the smooths.
    products, base_products : ndarray
        Its core's share of `Smoother.products`, and the part that is due to its bases' levels.
    """

    tile: Tile
    patches: list[Patch]
    bases: list[Patch]
    products: np.ndarray
    base_products: np.ndarray


def at_block_knots(
    coarse: list[Patch], splines: Splines, finest: int, which: slice = slice(None)
) -> np.ndarray:
    """Return a coarse fit's quantities as a tile's grids of the height of the blocks."""
    places = splines.centres(BLOCK_HEIGHT) * 2.0 ** (finest + BLOCK_HEIGHT)
    values = patches.read(coarse, places, which).astype(F)
    return np.array([splines.through(row, BLOCK_HEIGHT) for row in values])


def with_base(splines: Splines, totals: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Add one grid of `at_block_knots` to those of a tile's totals that its frames show."""
    grids, height = splines.split(totals), TILE_LEVELS - BLOCK_HEIGHT
    grids[0] += splines.finer(base, 0, BLOCK_HEIGHT)
    # The base is smooth, so on a coarser grid it is nearly its local mean.
    total, count = (
        splines.coarser(each, BLOCK_HEIGHT, height - BLOCK_HEIGHT)
        for each in (base, np.ones_like(base))
    )
    grids[height] += total / count.clip(1e-6)
    return totals


def solve_tile(base: np.ndarray | None, effort: float, estimated: Estimated) -> SolvedTile:
    """Run the second pass.

    For one tile of several, `base` holds the smooths of the levels above it and then the coarse
    fit's log variance, from `at_block_knots`. `effort` is that of `posterior_variances`.
    """
    tile, noise, smoother = estimated
    (problem, system), splines = tile.system(), tile.problem.splines
    if base is not None:
        given = [problem.read(splines.finer(grid, 0, BLOCK_HEIGHT)) for grid in base[:-1]]
        problem = replace(problem, data=problem.data._replace(values=problem.data.values - given))
    smoother = smoother or Smoother(problem)
    problem = smoother.problem
    # A covariate's tolerance rests on its objective, which only a first solve shows.
    for _ in range(1 + (len(smoother.smooths) > 1)):
        smoother.solve(system, _TOLERANCE)
    first = splines.edges[min(TILE_LEVELS - BLOCK_HEIGHT, splines.n_levels)]
    upper = np.array([each.whitened[first:] for each in smoother.smooths], float)
    smooths = np.array([each.totals for each in smoother.smooths])
    smoother.smooths.clear()
    logs, halved = posterior_variances(problem, system, effort)
    if base is not None:
        for totals, grid in zip(smooths, base, strict=False):
            with_base(splines, totals, grid)
        logs[0] = _with_coarse_variance(system, logs[0], base[-1])

    spans = [slice(*splines.edges[height : height + 2]) for height in range(splines.n_levels)]
    found, share = [], tile.in_core().mean()
    for height, frame in enumerate(tile.frames()):
        variance = splines.through(logs[height], height)
        rest = [variance, np.zeros_like(variance) if height else np.log(noise)]
        found.append(Patch(frame, np.vstack([smooths[:, spans[height]], *rest])))
    if halved is not None:
        found.insert(0, _halved(tile, found[0], halved))
    bases = [
        Patch(frame, smooths[:, spans[frame.height - problem.finest]].copy())
        for frame in tile.base_frames()
    ]
    return SolvedTile(tile, found, bases, smoother.products * share, upper @ upper.T * share)


def _halved(tile: Tile, finest: Patch, log_variance: np.ndarray) -> Patch:
    """Return a patch on cells half as wide, with a variance of its own."""
    splines = tile.problem.splines.halved()
    grids = np.array([splines.finer(grid, 0) for grid in finest.grids])
    grids[VARIANCE] = splines.through(log_variance, 0)
    return Patch(tile.halved_frame(), grids)


def _with_coarse_variance(
    system: System, log_variance: np.ndarray, coarse: np.ndarray
) -> np.ndarray:
    """Near data the tile knows the variance, but deep in a gap only the coarse fit does."""
    splines, passed = system.splines, Shape(system).passed
    share = passed[TILE_LEVELS - 2]
    for height in range(TILE_LEVELS - 3, -1, -1):
        share = splines.finer(share, height) * passed[height]
    variance, coarse = np.exp(log_variance), np.exp(splines.finer(coarse, 0, BLOCK_HEIGHT))
    return np.log(variance + share * (coarse - variance).clip(0))
