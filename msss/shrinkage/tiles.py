"""Tiles taken as independent problems, which is enough to estimate the variances of fine levels."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from msss.kernels.points import Points
from msss.shrinkage.layout import TILE, Levels, run_edges
from msss.shrinkage.outliers import ABSENT, Doubts, judge
from msss.shrinkage.sweep import Leaves, Sweep, Variances


class Evidence(NamedTuple):
    """Sums from which a variance follows, as the first row over the second.

    Attributes
    ----------
    keys : ndarray
        Knots or finest cells. They may repeat.
    sums : ndarray of shape (2, m)
        For a knot, its squared posterior mean and γ = 1 - posterior / prior variance. For a point,
        its squared residual at unit weight and 1 - its leverage.
    """

    keys: np.ndarray
    sums: np.ndarray

    @classmethod
    def of_knots(cls, sweep: Sweep, moments: np.ndarray) -> "Evidence":
        """Return what the means and variances of a sweep's variables say of its knots."""
        knots, (mean, variance) = sweep.keys >= 0, moments
        sums = np.array([mean**2, (1 - variance / sweep.prior).clip(0)])
        return cls(sweep.keys[knots], sums[:, knots])

    @classmethod
    def joined(cls, parts: "list[Evidence]") -> "Evidence":
        """Return several as one."""
        return cls(*(np.hstack(side) for side in zip(*parts, strict=True)))


def tile_levels(levels: Levels) -> range:
    """Return the levels whose cells fit inside a tile."""
    return range(max(levels.level_of(TILE), 0), levels.count)


def solve_tiles(
    levels: Levels, variances: Variances, doubts: Doubts | None, points: Points
) -> tuple[Evidence, Evidence, Doubts | None]:
    """Return what each tile, on its own, says of the knots, of the noise and of some doubts."""
    leaves, fitted = Leaves.of(levels, points, variances.place_noise), np.empty((2, len(points)))
    parts = []
    for start, stop in pairwise(run_edges(leaves.spans[:, 2] >> 2 * TILE)):
        own = slice(leaves.spans[start, 0], leaves.spans[stop - 1, 1])
        sweep = Sweep(levels, variances, leaves[start:stop], first_level=tile_levels(levels).start)
        moments, fitted[:, own] = sweep.evidence(leaves.table[:, own])
        parts.append(Evidence.of_knots(sweep, moments))
    misfit = points.weights * (points.columns[-1] - fitted[0]) ** 2
    freedom = (1 - leaves.table[2] ** 2 * fitted[1]).clip(0)
    present = points.weights > ABSENT
    noise = Evidence(levels.cell_keys(points.places), np.array([misfit, freedom]) * present)
    judged = doubts and judge(doubts, points, fitted, points.weights / leaves.table[2] ** 2)
    return Evidence.joined(parts), noise, judged
