"""The first pass over a tile, or over the whole domain as one: all that needs no other tile.

It estimates the variances, judges the outliers and replaces the censored values. A tile then sums
up its points as block means, for the fit of the coarser levels.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from msss.kernels.splines import PLACE_BITS, F, Splines
from msss.kernels.walls import Walls
from msss.shrinkage.censoring import Censored, propagate
from msss.shrinkage.estimation import estimate_variances, local_noise
from msss.shrinkage.outliers import Candidates
from msss.shrinkage.problem import ABSENT, Data, Spectrum, SplineProblem, Variances
from msss.shrinkage.smoother import Smoother
from msss.shrinkage.solver import System, lumped
from msss.shrinkage.tiling.layout import BLOCK_HEIGHT, FADE, MARGIN, TILE_LEVELS
from msss.shrinkage.tiling.patches import PatchFrame
from msss.shrinkage.tiling.preparation import Prepared, Rows, in_core

_PILOT_SIDE = {1: 4096, 2: 128}
# While it is alone, a tile has this many levels in place of those that it will be given.
_LEVELS_ABOVE = 3

_SUMMARY_TOLERANCE = 1e-5
# A knot with less than this share of a point under it says nothing.
_LEAST_SEEN = 0.01


class KnownVariances(Protocol):
    """Variances that are not to be estimated. The weights are then precisions."""

    @property
    def spectrum(self) -> Spectrum:
        """Each level's variance away from the data, and a new observation's noise there."""

    def prior(self, splines: Splines, finest: int) -> np.ndarray:
        """Return the variance of each knot of some levels, from the height `finest` up."""

    def noise(self, splines: Splines) -> np.ndarray:
        """Return a finest grid of a new observation's noise variance."""


class Setting(NamedTuple):
    """What the tiles of one tier share.

    Attributes
    ----------
    n_levels, n_dims, finest : int
    trend : ndarray of shape (k, 3)
        As in `SplineProblem`.
    start : Spectrum or None
        That of a similar field.
    known : KnownVariances or None
    factor : float
        What the response is multiplied by.
    censors : bool
        Whether values on a bound count as censored.
    walls : Walls or None
        In this tier's finest cells.
    """

    n_levels: int
    n_dims: int
    trend: np.ndarray
    start: Spectrum | None = None
    known: KnownVariances | None = None
    finest: int = 0
    factor: float = 1.0
    censors: bool = False
    walls: Walls | None = None

    def coarser(self) -> "Setting":
        """Return the setting of the block means."""
        trend, finest = self.trend * [1, *[2**BLOCK_HEIGHT] * 2], self.finest + BLOCK_HEIGHT
        walls = self.walls and Walls(self.walls.points * 0.5**BLOCK_HEIGHT)
        n_levels = self.n_levels - BLOCK_HEIGHT
        return Setting(n_levels, self.n_dims, trend, None, self.known, finest, walls=walls)


class Findings(NamedTuple):
    """What the first pass found in a tile's core.

    Attributes
    ----------
    splines : Splines
        The tile's own levels.
    spectrum : Spectrum
    noise, typical_noise : float
        A new observation's variance away from the data, and its median among them.
    outliers : ndarray
        The numbers of the rows that were left out.
    blocks : Rows or None
        The block means of one tile among several.
    """

    splines: Splines
    spectrum: Spectrum
    noise: float
    typical_noise: float
    outliers: np.ndarray
    blocks: Rows | None


@dataclass(frozen=True, eq=False)
class Tile:
    """All that it takes to solve a tile, given the levels above it.

    Attributes
    ----------
    problem : SplineProblem
    log_prior, log_noise : ndarray
        The logs of its variances, in half precision.
    core : ndarray of shape (2, 2) or None
        The first and last cell of its core, or None if it is the whole domain.
    """

    problem: SplineProblem
    log_prior: np.ndarray
    log_noise: np.ndarray
    core: np.ndarray | None

    def system(self) -> tuple[SplineProblem, System]:
        """Return a problem that may cache its keys, and its linear system."""
        problem = replace(self.problem)
        return problem, problem.system(
            *(np.exp(log, dtype=F) for log in (self.log_prior, self.log_noise))
        )

    def in_core(self) -> np.ndarray:
        """Return which of its points lie in its core."""
        return in_core(self.problem.data.located, self.problem.splines.origins[0], self.core)

    def frames(self, first: int = 0) -> list[PatchFrame]:
        """Return the frames in which it answers for the sum of its levels from the `first` up."""
        splines, finest = self.problem.splines, self.problem.finest
        if self.core is not None:
            return [PatchFrame.of(splines, first, finest, FADE)]
        return [PatchFrame.of(splines, height, finest) for height in range(first, splines.n_levels)]

    def halved_frame(self) -> PatchFrame:
        """Return the frame of a whole domain in cells half as wide as its finest."""
        return PatchFrame.of(self.problem.splines.halved(), 0, -1)

    def base_frames(self) -> list[PatchFrame]:
        """Return the frames of the levels that finer tiles are given."""
        return self.frames(TILE_LEVELS - BLOCK_HEIGHT)


class Estimated(NamedTuple):
    """A `tile`, a finest grid of a new observation's `noise`, and any `smooths` to start from."""

    tile: Tile
    noise: np.ndarray
    smoother: Smoother | None


def _set_up(setting: Setting, tile: Prepared) -> tuple[SplineProblem, Candidates, Censored | None]:
    """Return the problem of a copy of a tile's data, its candidates, and its censored points."""
    given, n_levels, factor = tile.data, setting.n_levels, setting.factor
    ends = given.located.min(axis=1), given.located.max(axis=1)
    low, high = (np.array(ends) >> PLACE_BITS) + tile.corner
    if (core := tile.core) is not None:
        # The grids reach a margin beyond the core, or beyond the points if that is less.
        low, high = np.maximum(low, core[0]) - MARGIN, np.minimum(high, core[1]) + MARGIN
        n_levels = min(n_levels, TILE_LEVELS + _LEVELS_ABOVE)
    splines = Splines(low, high, n_levels, setting.n_dims)
    shift = (tile.corner - splines.origins[0] << PLACE_BITS).astype(np.int32)
    data = Data(given.located + shift[:, None], given.weights.copy(), given.values.copy())
    splines = splines.split_by(setting.walls, data.located if core is None else None)
    data.values[-1] *= factor
    censored = tile.censored if setting.censors else None
    if censored:
        censored = censored._replace(limit=censored.limit * factor)
        data.weights[censored.rows[censored.inner]] = ABSENT
    candidates = tile.candidates._replace(
        values=tile.candidates.values * factor, out=tile.candidates.out.copy()
    )
    return SplineProblem(splines, data, setting.trend, setting.finest), candidates, censored


def pilot(setting: Setting, tile: Prepared) -> tuple[Spectrum, int]:
    """Return the spectrum of a box of a tile, and its number of points."""
    problem = _set_up(setting, tile)[0]
    box = problem.around(len(problem) // 2, _PILOT_SIDE[setting.n_dims])
    return estimate_variances(Smoother(box)).spectrum, len(box)


def estimate_tile(setting: Setting, prepared: Prepared) -> tuple[Estimated, Findings]:
    """Run the first pass."""
    problem, candidates, censored = _set_up(setting, prepared)
    splines, smoother, finest = problem.splines, Smoother(problem), setting.finest
    if known := setting.known:
        spectrum = Spectrum(known.spectrum.by_level[finest:][: splines.n_levels], 1.0)
        variances = Variances(known.prior(splines, finest), np.ones(splines.sizes[0], F), spectrum)
        noise, level = variances.noise if finest else known.noise(splines), known.spectrum.noise
    else:
        variances = estimate_variances(smoother, setting.start, candidates)
        noise, level = _noise_of_new_rows(problem, variances, prepared.replicates, setting.factor)
    if censored and len(censored.rows):
        propagate(smoother, variances, censored)

    is_whole, prior, blocks = prepared.core is None, variances.prior, None
    if prepared.core is not None:
        blocks = _summary(problem, problem.system(*variances[:2]), smoother, prepared.core)
        splines = replace(splines, n_levels=TILE_LEVELS)
        problem = SplineProblem(splines, problem.data, problem.trend[:0], finest)
    log_prior, log_noise = (
        np.log(each).astype(np.float16) for each in (prior[: splines.edges[-1]], variances.noise)
    )
    tile = Tile(replace(problem), log_prior, log_noise, prepared.core)
    inside = tile.in_core()
    findings = Findings(
        splines,
        variances.spectrum.with_levels(splines.n_levels),
        level,
        float(np.median(problem.read(noise)[inside][:: len(problem) // 10_000 + 1])),
        prepared.origins[0, candidates.out[prepared.origins[1]]],
        blocks,
    )
    return Estimated(tile, noise, smoother if is_whole else None), findings


def _noise_of_new_rows(
    problem: SplineProblem,
    variances: Variances,
    replicates: tuple[np.ndarray, np.ndarray] | None,
    factor: float,
) -> tuple[np.ndarray, float]:
    """Return a grid of the variance of one row, not of a merged point, and its level."""
    if replicates is None:
        return variances.noise, variances.spectrum.noise
    each, (share, scatter) = np.ones(len(problem), F), replicates
    means = float(share.mean()), float(scatter.mean()) * factor**2
    shares = local_noise(problem, share, each, means[0]) * F(means[0])
    scatters = local_noise(problem, scatter * F(factor**2), each, means[1]) * F(means[1])
    return variances.noise * shares + scatters, variances.spectrum.noise * means[0] + means[1]


def _summary(problem: SplineProblem, system: System, smoother: Smoother, core: np.ndarray) -> Rows:
    """Return a pseudo-observation for each knot of the core on the coarse fit's finest level.

    Its precision is the lumped one. Its value is such that it pulls on the knot as the points do,
    so a coarse fit that agrees with the tile's own solution is exact.
    """
    splines, height = problem.splines, BLOCK_HEIGHT
    smoother.solve(system, _SUMMARY_TOLERANCE)
    priors, sds = splines.split(system.prior), splines.split(system.prior_sd)
    ratios = splines.split(lumped(splines, system.precision, system.prior, 1.0))
    places, middles = splines.centres(height), splines.middles(height).T
    # Nothing lies before the domain's first cells, so the first tiles have the knots there too.
    low, high = np.where(core[0] > 0, core[0], -np.inf) / 2**height, (core[1] + 1) / 2**height
    seen = splines.coarser(problem.spread(problem.data.weights > 2 * ABSENT), 0, height)
    kept = np.flatnonzero((seen > _LEAST_SEEN) & ((low <= middles) & (high > middles)).all(axis=1))
    precision, values = (ratios[height] / priors[height])[kept], []
    for totals, whitened, residuals in smoother.smooths:
        pull = problem.spread(residuals * system.weights)
        for below, coefficients in enumerate(splines.split(whitened)[:height]):
            # At the solution these two are equal, and each is accurate where the other is not.
            pull = (pull + ratios[below] * coefficients / sds[below]) / (1 + ratios[below])
            pull = splines.coarser(pull, below)
        fitted = splines.at_centres(splines.split(totals)[height], height)
        values.append(fitted[kept] + pull[kept] / precision)
    return Rows(places[:, kept], precision, np.array(values))
