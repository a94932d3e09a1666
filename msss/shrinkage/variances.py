"""Prior and noise variances by the evidence fixed point, first by level and then by place.

The fixed point sets a group's variance to Σ β² / Σ γ, and the noise's to RSS / (n - Σ leverage).
All variances are in units of the data's variance about the fixed columns.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from msss.kernels.basis import apply_profile
from msss.shrinkage.dissection import Layout, coarsen
from msss.shrinkage.patches import Patches
from msss.shrinkage.views import Evidence, TileView, WholeView

# The floor keeps fronts positive definite to rounding when the data has no noise.
_NOISE_FLOOR, _KNOT_FLOOR, _KNOT_CEILING = 1e-6, 1e-9, 1e3
_SAMPLED_TILES = 8
_SAMPLE_ROUNDS, _TILE_ROUNDS = 8, 2
_WHOLE_ROUNDS, _LOCAL_WHOLE_ROUNDS = 3, 2
# The local window's sd, in cells of its level; a second window is 2^_WIDER_BITS times as wide.
_WINDOW, _WIDER_BITS = 3.0, 2
_PSEUDO_KNOTS = 4.0
_NOISE_WINDOW = 1.5
_PSEUDO_NOISE = 8.0
_LEAN = 0.5
_SEL = 1.0
_DECAY = 0.5
_N0 = 0.05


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
    """Each knot's prior variance: its group's, times a factor that varies smoothly with place."""

    def __init__(self, layout: Layout, selected: np.ndarray, fixed: np.ndarray) -> None:
        self.grids = layout.grids
        self.selected = np.zeros(self.grids.size, bool)
        self.selected[selected] = True
        self.selected[: self.grids.table[1:2, 0].sum() or None] = False
        # A first guess: each level has half the variance of the one above.
        self.groups = np.tile(0.2 * _DECAY ** np.arange(layout.n_levels), (2, 1)).T
        self.variance = np.append(np.zeros(self.grids.size), fixed)
        for level in range(layout.n_levels):
            self._set(level, 1.0)

    def update(self, evidence: Evidence, levels: range, local: bool) -> None:
        for level in levels:
            selected = self.grids.grid(self.selected, level)
            squares, freedom = (
                self.grids.grid(sums, level) for sums in (evidence.squares, evidence.freedom)
            )
            own = squares[selected].sum(), freedom[selected].sum()
            lean = self.groups[[max(level - 1, 0), min(level + 1, len(self.groups) - 1)], 0]
            rest = (squares.sum() - own[0] + _LEAN * np.sqrt(lean.prod())) / (
                freedom.sum() - own[1] + _LEAN
            )
            rest = max(rest, _KNOT_FLOOR)
            self.groups[level] = rest, max(rest, (own[0] + _SEL * rest) / (own[1] + _SEL))
            if _MODE:
                factor = local_factor(squares / rest, freedom, _WINDOW, _PSEUDO_KNOTS) if local else 1.0
                self.grids.grid(self.variance, level)[:] = np.maximum(rest * factor, selected * self.groups[level, 1]).clip(_KNOT_FLOOR, _KNOT_CEILING)
                continue
            relative = squares / self.groups[level][selected.view(np.uint8)]
            self._set(level, local_factor(relative, freedom, _WINDOW, _PSEUDO_KNOTS) if local else 1.0)

    def _set(self, level: int, factor: np.ndarray | float) -> None:
        group = self.groups[level][self.grids.grid(self.selected, level).view(np.uint8)]
        self.grids.grid(self.variance, level)[:] = (group * factor).clip(_KNOT_FLOOR, _KNOT_CEILING)


def _noise_level(residuals: np.ndarray) -> float:
    misfit, freedom = residuals
    return max(misfit.sum() / max(freedom.sum(), 1e-3), _NOISE_FLOOR)


def _blur(layout: Layout, variance: np.ndarray, levels: range, n: int) -> np.ndarray:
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
        rows, columns = (np.arange(n_up) >> shift) + reach_y, (np.arange(n_across) >> shift) + reach_x
        points_a_cell = n / layout.n_cells * 2 ** (n_dims * shift)
        blur += layout.grids.grid(variance, level)[np.ix_(rows, columns)] * mass**2 * points_a_cell
    return blur


def estimate_variances(
    patches: Patches, n: int, selected: np.ndarray, fixed: np.ndarray, on_round: Callable[[], object]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the prior variances by flat index, and the noise variance by finest cell.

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
    layout = patches.layout
    depth, skipped = layout.n_levels, layout.tile_bits - layout.leaf_bits
    knots, level = _Knots(layout, selected, fixed), _N0

    in_tiles = range(max(depth - 1 - layout.tile_bits, 0), depth)
    tiles = TileView(patches, in_tiles, _SAMPLED_TILES)
    for _ in range(_SAMPLE_ROUNDS):
        evidence, residuals = tiles.sampled_evidence(knots.variance, level)
        knots.update(evidence, in_tiles, local=False)
        level = _noise_level(residuals)
        on_round()
        if DEBUG: print('S',np.sqrt(knots.groups.T[0]).round(4), level**.5)
    noise = np.full(layout.lattice.shape(depth - 1)[::-1], level)
    for _ in range(_TILE_ROUNDS):
        evidence, residuals = tiles.evidence(knots.variance, noise)
        knots.update(evidence, in_tiles, local=True)
        level = _noise_level(residuals)
        factor = local_factor(residuals[0] / level, residuals[1], _NOISE_WINDOW, _PSEUDO_NOISE)
        noise = (level * factor).clip(_NOISE_FLOOR)
        on_round()
        if DEBUG: print('T',np.sqrt(knots.groups.T[0]).round(4), level**.5)
    del tiles

    coarse = range(depth - skipped - _OVERLAP)
    if coarse:
        blur = _blur(layout, knots.variance, range(depth - skipped, depth), n)
        whole = WholeView(patches, range(depth - skipped), noise, blur)
        for count in range(_WHOLE_ROUNDS + _LOCAL_WHOLE_ROUNDS):
            knots.update(whole.evidence(knots.variance), coarse, local=count >= _WHOLE_ROUNDS)
            on_round()
            if DEBUG: print('W',np.sqrt(knots.groups.T[0]).round(4))
    if _EXACT:
        whole = WholeView(patches, range(depth), noise, 0*noise)
        for count in range(_EXACT):
            knots.update(whole.evidence(knots.variance), range(depth), local=True)
            if DEBUG: print('E',np.sqrt(knots.groups.T[0]).round(4))
    return knots.variance, noise
DEBUG=False
_OVERLAP=2
_EXACT=0
_MODE=0
