"""Intervals widened where the model fails its own test, and given heavier tails on few points.

The model takes a field to be no smoother than its kernels and its variances to be known. Neither
need hold, so it hides shifted copies of the data's own gaps and sees how far off it is in them.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from msss.kernels.lattice import Lattice
from msss.kernels.points import Points
from msss.shrinkage.field import SweepField
from msss.shrinkage.layout import Levels
from msss.shrinkage.messages import Neighbourhood
from msss.shrinkage.outliers import ABSENT
from msss.shrinkage.patches import Patches
from msss.shrinkage.sweep import MEAN, Sweep, Variances

# Each test takes a box of this many leaves a side, and shifts its gaps by these shares of that.
_BOX, _SHIFTS = 8, ((0.33, 0.5), (0.67, 0.25), (0.5, 0.8))
_FEWEST_TESTED, _BANDS = 100, 3
# Copies of gaps should hide a share of the points in this range. Otherwise a disc is hidden.
_HIDDEN, _DISC = (0.05, 0.5), 0.2
# One gap can be unlucky, so the mildest test counts. Errors up to the first multiple of those
# expected are put down to chance, and from the second on they are believed whole.
_CHANCE, _BELIEVED = 1.1, 1.4
# A field is smooth if variances fall by this much, or more surely that much, over two levels. Its
# test is then believed, and flatters by so much in each band: the variances were fitted to it.
_STEEP, _FLATTERY = (40, 200), (0.5, 1.0, 2.0)
# The prior overshoots if the levels with many occupied cells hold this many times the data's
# variance. The field falls back on the baseline around the last of these variances.
_MANY_CELLS, _OVERSHOOT, _FALLING_BACK = 20, 4.0, 0.7
# Widening stops at this variance, in units of the data's own.
_WIDEST = 2.0
# Several variances are estimated, so each degree of freedom of the tails costs a few points.
_POINTS_A_DEGREE, _LEAST_FREEDOM, _NORMAL_FROM = 3, 3.0, 200


class Corrections(NamedTuple):
    """How the posterior is corrected.

    Attributes
    ----------
    depths, factors : ndarray
        The field's variance is multiplied by these factors at these depths into a gap. A depth is
        the log of that variance over those of the noise there and of the finest level.
    freedom, inflation : float
        The degrees of freedom of the Student's t, and a factor on all variances.
    overshoots : bool
        Whether the prior swings far wider than the data, as between dense lines far apart. Where
        it rules, the field then falls back on the baseline.
    """

    depths: np.ndarray
    factors: np.ndarray
    freedom: float = np.inf
    inflation: float = 1.0
    overshoots: bool = False

    @classmethod
    def none(cls) -> "Corrections":
        """Return the calibration that changes nothing."""
        return cls(np.zeros(1), np.ones(1))


def _depth(
    levels: Levels, variances: Variances, at: np.ndarray, variance: np.ndarray
) -> np.ndarray:
    finest = variances.place_noise.at_places(levels, at) + variances.knots.elsewhere[-1]
    return np.log(variance.clip(1e-300) / finest)


def _hidden(levels: Levels, places: np.ndarray, shift: tuple[float, float]) -> np.ndarray:
    """Return which places lie under a shifted copy of the gaps among them."""
    cells = levels.lattice.cells(places, levels.count - 1)
    cells -= cells.min(axis=1, keepdims=True)
    shape, seen = cells.max(axis=1) + 1, np.zeros(cells.max(axis=1) + 1, bool)
    seen[*cells] = True
    steps = (shape * shift).astype(int)
    gaps = ndimage.maximum_filter(~ndimage.maximum_filter(seen, 5), 5)
    hidden = np.roll(gaps, steps, (0, 1))[*cells]
    if _HIDDEN[0] < hidden.mean() < _HIDDEN[1]:
        return hidden
    centre = cells[:, np.hypot(*(cells - steps[:, None])).argmin()]
    return np.hypot(*(cells - centre[:, None])) < _DISC * shape.max()


def _test(
    levels: Levels,
    variances: Variances,
    squares: np.ndarray,
    shift: tuple[float, float],
    *patches: Points,
) -> np.ndarray:
    """Return each hidden point's depth, squared error, field variance and noise variance."""
    leaves = Neighbourhood(levels, variances, MEAN, None, patches).leaves(squares, 0)
    present = np.flatnonzero(leaves.table[2] ** 2 > np.sqrt(ABSENT))
    if len(present) < _FEWEST_TESTED:
        return np.zeros((4, 0))
    rows = present[_hidden(levels, leaves.table[:2, present], shift)]
    table, leaves.table[2, rows] = leaves.table[:, rows], 0.0
    mean, variance = Sweep(levels, variances, leaves).evidence(table)[1]
    depth = _depth(levels, variances, table[:2], variance)
    return np.array([depth, (table[-1] - mean) ** 2, variance, table[2] ** -2])


def _widening(patches: Patches, variances: Variances) -> Corrections:
    """Return the widening that some boxes of the data call for."""
    levels, leaves = patches.layout.levels, patches.layout.squares[0]
    jobs, side = [], 0.5 ** levels.level_of(0)
    for turn, shift in enumerate(_SHIFTS):
        middle = leaves[:, (2 * turn + 1) * leaves.shape[1] // (2 * len(_SHIFTS))]
        low = np.minimum(middle - _BOX // 2, leaves.max(axis=1) + 1 - _BOX).clip(0)
        squares = leaves[:, ((low <= leaves.T) & (low + _BOX > leaves.T)).all(axis=1)]
        near = variances.near(np.append(low, low + _BOX) * side, 0.0)
        reads = patches.holding(levels.codes(squares, 0))
        jobs.append((partial(_test, levels, near, squares, shift), reads))
    tests = list(patches.run(iter(jobs), "testing"))
    found = np.hstack(tests)
    if found.shape[1] < 10 * _BANDS:
        return Corrections.none()
    by_level, depths, factors = variances.knots.elsewhere, [], [1.0]
    steepest = np.max(by_level[:-2] / by_level[2:], initial=1)
    smooth = np.interp(np.log(steepest), np.log(_STEEP), [0, 1])
    mildest = min(np.quantile(own[1] / own[2:].sum(axis=0), 0.95) for own in tests if own.size)
    belief = max(np.interp(np.sqrt(mildest) / 1.96, [_CHANCE, _BELIEVED], [0, 1]), smooth)
    for depth, error, variance, noise in np.array_split(found[:, found[0].argsort()], _BANDS, 1):
        needed = np.quantile((error / 1.96**2 - noise) / variance, 0.95)
        depths.append(np.median(depth))
        factors.append(
            (1 + belief * max(needed - 1, 0)) * (1 + smooth * _FLATTERY[len(factors) - 1])
        )
    if max(factors) == 1:
        return Corrections.none()
    # Among data, the variances were fitted to be right.
    among_data = min(np.quantile(found[0], 0.05), depths[0] - 0.5)
    return Corrections(np.array([among_data, *depths]), np.maximum.accumulate(factors))


def calibrate(
    patches: Patches, variances: Variances, n_places: int, like: Corrections | None
) -> Corrections:
    """Return the corrections that a fit needs. One `like` another takes over its test in gaps."""
    levels, by_level = patches.layout.levels, variances.knots.elsewhere
    spare = max(n_places - levels.n_fixed, 1)
    freedom = max(spare / _POINTS_A_DEGREE, _LEAST_FREEDOM)
    inflation = max(_LEAST_FREEDOM * _POINTS_A_DEGREE / spare, 1) / (1 - 2 / freedom)
    tails = (freedom, inflation) if freedom < _NORMAL_FROM else (np.inf, 1.0)
    counts = patches.layout.cell_counts()
    overshoots = n_places >= _FEWEST_TESTED and by_level[counts >= _MANY_CELLS].sum() > _OVERSHOOT
    return Corrections(*(like or _widening(patches, variances))[:2], *tails, bool(overshoots))


@dataclass(frozen=True, eq=False)
class CalibratedField:
    """A `SweepField` with its `Corrections`."""

    sweep: SweepField
    calibration: Corrections

    @property
    def freedom(self) -> float:
        """The degrees of freedom of its Student's t, or infinity if it is normal."""
        return self.calibration.freedom

    @property
    def lattice(self) -> Lattice:
        """The lattice of its knots."""
        return self.sweep.lattice

    @property
    def typical_noise(self) -> float:
        """The median, at the data, of the variance of an observation of unit weight."""
        return self.sweep.typical_noise

    def fixed_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each fixed column's coefficient."""
        mean, variance = self.sweep.fixed_effects()
        return mean, variance * self.calibration.inflation

    def mean(self, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the field's mean."""
        if self.calibration.overshoots:
            return self.moments(places, columns)[0]
        return self.sweep.mean(places, columns)

    def moments(self, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the field's mean and variance and the noise variance, (3, n)."""
        return self._corrected(places, self.sweep.moments(places, columns))

    def draws(
        self, places: np.ndarray, columns: np.ndarray, n_draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return (n, `n_draws`) joint draws. One seed gives the same fields at whatever places."""
        draws, own = self.sweep.draws(places, columns, n_draws, rng), self.calibration
        if own.factors.max() > 1 or own.inflation > 1 or own.overshoots:
            plain = self.sweep.moments(places, columns)
            mean, variance, _ = self._corrected(places, plain.copy())
            draws -= plain[0, :, None]
            draws *= np.sqrt(variance / plain[1].clip(1e-300))[:, None]
            if np.isfinite(own.freedom):
                draws *= np.sqrt((own.freedom - 2) / rng.chisquare(own.freedom, n_draws))
            draws += mean[:, None]
        return draws

    def _corrected(self, places: np.ndarray, moments: np.ndarray) -> np.ndarray:
        own, variance = self.calibration, moments[1].clip(0)
        if own.overshoots:
            kept = 1 / (1 + (variance / _FALLING_BACK) ** 2)
            moments[0] *= kept
            variance = kept * variance + (1 - kept) * _WIDEST
        if own.factors.max() > 1:
            depth = _depth(self.sweep.levels, self.sweep.variances, places, variance)
            widened = variance * np.interp(depth, own.depths, own.factors)
            variance = np.maximum(variance, widened.clip(max=_WIDEST))
        moments[1] = variance
        moments[1:] *= own.inflation
        return moments
