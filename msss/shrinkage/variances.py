"""Prior and noise variances by the evidence fixed point, first by level and then by place.

The fixed point sets a group's variance to Σ β² / Σ γ, and the noise's to RSS / (n - Σ leverage).
All variances are in units of the data's variance about the fixed columns.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from msss.kernels.basis import apply_profile
from msss.shrinkage.dissection import Layout, coarsen
from msss.shrinkage.patches import Patches
from msss.shrinkage.views import Evidence, TileView, WholeView

# The floor keeps fronts positive definite to rounding when the data has no noise.
_NOISE_FLOOR, _KNOT_FLOOR, _KNOT_CEILING = 1e-6, 1e-9, 1e3
_FIRST_NOISE, _FIRST_KNOT = 0.05, 0.2
_SAMPLED_TILES = 8
_SAMPLE_ROUNDS, _TILE_ROUNDS = 8, 2
_WHOLE_ROUNDS, _LOCAL_WHOLE_ROUNDS = 3, 2
# The whole view's finest levels are better known from the tiles, so it leaves this many alone.
_OVERLAP = 2
# The local windows' sd, in cells of their level; a second window is 2^_WIDER_BITS times as wide.
_WINDOW, _NOISE_WINDOW, _WIDER_BITS = 3.0, 1.5, 2
# How many degrees of freedom an estimate borrows: a window from the wider one, a level from its
# two neighbours, and a level's selected knots from the rest.
_PSEUDO_KNOTS, _PSEUDO_NOISE = 4.0, 8.0
_PSEUDO_LEVEL, _PSEUDO_SELECTED = 0.5, 1.0
# The search picks knots for fitting these very data, outliers too, so their own evidence flatters
# them. Their variance is at most this many times that of the rest.
_MOST_SELECTED = 4.0


class Variances(NamedTuple):
    """The variances that define the default model.

    Attributes
    ----------
    prior : ndarray
        Of the knots by flat index, then of the fixed columns.
    place_noise, noise : ndarray
        By finest cell and at unit weight: of a merged point, and of a new observation.
    """

    prior: np.ndarray
    place_noise: np.ndarray
    noise: np.ndarray


def _window_sum(grid: np.ndarray, sd: float) -> np.ndarray:
    """Return sums under a Gaussian window whose peak is 1."""
    offsets = np.arange(-int(3 * sd), int(3 * sd) + 1)
    weights = np.exp(-0.5 * (offsets / sd) ** 2)
    for axis in np.flatnonzero(np.array(grid.shape) > 1):
        grid = ndimage.correlate1d(grid, weights, axis, mode="constant")
    return grid


def _refine(grid: np.ndarray, bits: int, shape: tuple[int, ...]) -> np.ndarray:
    """Interpolate the result of `coarsen` back onto a grid of the original shape."""
    for axis, length in enumerate(shape):
        at = ((np.arange(length) + 0.5) / (1 << bits) - 0.5).clip(0, grid.shape[axis] - 1)
        below, share = at.astype(np.int64), np.expand_dims(at % 1, 1 - axis)
        grid = (
            grid.take(below, axis) * (1 - share) + grid.take(below + 1, axis, mode="clip") * share
        )
    return grid


def local_factor(squares: np.ndarray, freedom: np.ndarray, sd: float, pseudo: float) -> np.ndarray:
    """Return the ratio of two grids under a window, leaning on a wider one, which leans on 1."""
    wide = [_window_sum(coarsen(grid, _WIDER_BITS), sd) for grid in (squares, freedom)]
    regional = _refine((wide[0] + pseudo) / (wide[1] + pseudo), _WIDER_BITS, squares.shape)
    return (_window_sum(squares, sd) + pseudo * regional) / (_window_sum(freedom, sd) + pseudo)


class _Knots:
    """Each knot's prior variance: its level's, times a factor that varies smoothly with place.

    A selected knot has at least the variance of its level's selected knots.
    """

    def __init__(self, layout: Layout, selected: np.ndarray, fixed: np.ndarray) -> None:
        self.grids = layout.grids
        self.selected = np.zeros(self.grids.size, bool)
        self.selected[selected] = True
        # Roots are in every tree, so being selected says nothing about them.
        self.grids.grid(self.selected, 0)[:] = False
        self.by_level = _FIRST_KNOT * 0.5 ** np.arange(layout.n_levels)
        sizes = self.grids.table[:, 1:].prod(axis=1)
        self.variance = np.append(np.repeat(self.by_level, sizes), fixed)

    def update(self, evidence: Evidence, levels: range, local: bool) -> None:
        for level in levels:
            selected, squares, freedom, variance = (
                self.grids.grid(flat, level)
                for flat in (self.selected, evidence.squares, evidence.freedom, self.variance)
            )
            beside = self.by_level.take([level - 1, level + 1], mode="clip")
            borrowed = _PSEUDO_LEVEL * np.sqrt(beside.prod())
            rest = (squares[~selected].sum() + borrowed) / (
                freedom[~selected].sum() + _PSEUDO_LEVEL
            )
            self.by_level[level] = rest = max(rest, _KNOT_FLOOR)
            chosen = squares[selected].sum() + _PSEUDO_SELECTED * rest
            chosen /= freedom[selected].sum() + _PSEUDO_SELECTED
            chosen = np.clip(chosen, rest, _MOST_SELECTED * rest)
            variance[:] = rest
            if local:
                # A large selected knot is partly its own story, and partly a sign of rough ground.
                expected = np.where(selected, np.sqrt(rest * chosen), rest)
                variance *= local_factor(squares / expected, freedom, _WINDOW, _PSEUDO_KNOTS)
            variance[selected] = np.maximum(variance[selected], chosen)
            variance.clip(_KNOT_FLOOR, _KNOT_CEILING, out=variance)


def _noise_level(misfit: np.ndarray, freedom: np.ndarray) -> float:
    return max(misfit.sum() / max(freedom.sum(), 1e-3), _NOISE_FLOOR)


def _local_noise(misfit: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Return a variance by finest cell, from grids of sums of squares and their freedom."""
    level = _noise_level(misfit, freedom)
    factor = local_factor(misfit / level, freedom, _NOISE_WINDOW, _PSEUDO_NOISE)
    return (level * factor).clip(_NOISE_FLOOR)


def _blur(layout: Layout, variance: np.ndarray, levels: range, n: float) -> np.ndarray:
    """Return, by finest cell, the white noise that has these levels' power at long wavelengths."""
    lattice, (_, _, n_across, n_up) = layout.lattice, layout.domain
    (reach_x, reach_y), n_dims = lattice.reach, lattice.n_dims
    radii = (np.arange(200) + 0.5) / 200
    values = radii**2
    apply_profile(values, lattice.profile)
    mass = 2 * lattice.width**n_dims * np.mean(values * (np.pi * radii) ** (n_dims - 1))
    blur = np.zeros((n_up, n_across))
    for level in levels:
        shift = layout.n_levels - 1 - level
        rows, columns = (
            (np.arange(n_up) >> shift) + reach_y,
            (np.arange(n_across) >> shift) + reach_x,
        )
        points_a_cell = n / layout.n_cells * 2 ** (n_dims * shift)
        blur += layout.grids.grid(variance, level)[np.ix_(rows, columns)] * mass**2 * points_a_cell
    return blur


def estimate_variances(
    patches: Patches, selected: np.ndarray, fixed: np.ndarray, on_round: Callable[[], object]
) -> Variances:
    """Merge the patches' replicates and estimate every variance.

    Parameters
    ----------
    patches : Patches
    selected : ndarray
        The flat indices of the knots that the tree search chose.
    fixed : ndarray
        The prior variances of the fixed columns.
    on_round : callable
        Called after each round.
    """
    layout, (scatter, share, count) = patches.layout, patches.merge_replicates()
    knots = _Knots(layout, selected, fixed)
    noise = _fit_fine_levels(patches, knots, on_round)

    in_whole = layout.n_levels - (layout.tile_bits - layout.leaf_bits)
    if in_whole > _OVERLAP:
        blur = _blur(layout, knots.variance, range(in_whole, layout.n_levels), count.sum())
        whole = WholeView(patches, range(in_whole), noise, blur)
        for turn in range(_WHOLE_ROUNDS + _LOCAL_WHOLE_ROUNDS):
            evidence = whole.evidence(knots.variance)
            knots.update(evidence, range(in_whole - _OVERLAP), local=turn >= _WHOLE_ROUNDS)
            on_round()
    if np.array_equal(share, count):
        return Variances(knots.variance, noise, noise)
    of_a_row = noise * _local_noise(share, count) + _local_noise(scatter, count)
    return Variances(knots.variance, noise, of_a_row)


def _fit_fine_levels(patches: Patches, knots: _Knots, on_round: Callable[[], object]) -> np.ndarray:
    """Update the levels that fit inside a tile, and return the noise variance by finest cell."""
    layout, level = patches.layout, _FIRST_NOISE
    levels = range(max(layout.n_levels - 1 - layout.tile_bits, 0), layout.n_levels)
    tiles = TileView(patches, levels, _SAMPLED_TILES)
    for _ in range(_SAMPLE_ROUNDS):
        evidence, residuals = tiles.sampled_evidence(knots.variance, level)
        knots.update(evidence, levels, local=False)
        level = _noise_level(*residuals)
        on_round()
    noise = np.full(layout.lattice.shape(layout.n_levels - 1)[::-1], level)
    for _ in range(_TILE_ROUNDS):
        evidence, residuals = tiles.evidence(knots.variance, noise)
        knots.update(evidence, levels, local=True)
        noise = _local_noise(*residuals)
        on_round()
    return noise
