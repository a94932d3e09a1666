"""The posterior of the default model: grids that a prediction only has to read."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from msss.kernels import student_t
from msss.kernels.lattice import Lattice
from msss.kernels.points import morton_order
from msss.runtime import parallel
from msss.shrinkage.calibration import Corrections
from msss.shrinkage.normals import normals
from msss.shrinkage.problem import Spectrum
from msss.shrinkage.smoother import slopes_of
from msss.shrinkage.tiling import patches
from msss.shrinkage.tiling.draws import draw_errors
from msss.shrinkage.tiling.first_pass import Tile
from msss.shrinkage.tiling.patches import Patch
from msss.shrinkage.tiling.second_pass import MEAN, NOISE, VARIANCE
from msss.shrinkage.tiling.tiers import Tier
from msss.shrinkage.uncertainty import SQUARED_WEIGHTS

_PLACES_A_TASK = 1 << 15
# With more patches than this, places are sorted so that each task meets only a few.
_FEW_PATCHES = 24


@dataclass(frozen=True, eq=False)
class SplineField:
    """A fitted field, in units of the data's sd about the baseline.

    Attributes
    ----------
    lattice : Lattice
    spectrum : Spectrum
        One variance for each level.
    tiles : list of Tile
        Fine ones first. Only joint draws and the tree search use them.
    patches : list of Patch
        In the tiles' frames. Their mean leaves out the covariates' effect.
    slopes, covariance : ndarray
        The posterior of the covariates' coefficients.
    typical_noise : float
        The median, at the data, of the variance of an observation of unit weight.
    corrections : Corrections
    """

    lattice: Lattice
    spectrum: Spectrum
    tiles: list[Tile]
    patches: list[Patch]
    slopes: np.ndarray
    covariance: np.ndarray
    typical_noise: float
    corrections: Corrections

    @classmethod
    def of(cls, lattice: Lattice, tier: Tier, corrections: Corrections) -> "SplineField":
        """Return the field of some fits, whose patches it finishes in place."""
        spectrum, (slopes, covariance) = tier.spectrum, slopes_of(tier.products)
        noises = np.array([[each.noise, each.typical_noise] for each in tier.findings])
        noise, typical = np.quantile(
            noises, 0.5, axis=0, weights=tier.counts, method="inverted_cdf"
        )
        finer = np.cumsum([0, *spectrum.by_level]) * SQUARED_WEIGHTS**lattice.n_dims
        for frame, grids in tier.patches:
            grids[MEAN] -= slopes.astype(grids.dtype) @ grids[:MEAN]
            # A coarse patch answers far from data, where the finer levels keep their prior.
            if frame.height > 0:
                grids[VARIANCE] = np.log(np.exp(grids[VARIANCE]) + finer[frame.height])
                grids[NOISE] = np.log(noise)
            # A variance needs no more digits than this, and a model file then compresses.
            grids[VARIANCE:] = np.rint(grids[VARIANCE:] * 256) / 256
        tiles = [solved.tile for each in tier.upward for solved in each.solved]
        return cls(lattice, spectrum, tiles, tier.patches, slopes, covariance, typical, corrections)

    @property
    def n_levels(self) -> int:
        """The number of levels, roots included."""
        return len(self.spectrum.by_level)

    @property
    def t_df(self) -> float:
        """The degrees of freedom of its Student's t, or infinity if it is normal."""
        return self.corrections.t_df

    def fixed_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each covariate's coefficient."""
        return self.slopes, self.covariance.diagonal() * self.corrections.inflation

    def mean(self, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the field's mean."""
        if self.corrections.overshoots:
            return self.moments(places, columns)[0]
        mean = self._read(places, slice(MEAN, MEAN + 1))[0]
        return mean + self.slopes @ self._covariates(columns)

    def moments(self, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the field's mean and variance and the noise variance, (3, n)."""
        return self.corrections.apply(self._uncorrected(places, columns)[0])

    def draws(
        self, places: np.ndarray, columns: np.ndarray, n_draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return (n, `n_draws`) joint draws. One seed gives the same fields at whatever places."""
        seeds = rng.integers(1 << 62, size=n_draws).tolist()
        draws = draw_errors(self.tiles, self._in_cells(places), seeds)
        plain, unexplained = self._uncorrected(places, columns)
        basins = self._unseen_basins(places)
        for draw, seed in zip(draws.T, seeds if basins.any() else (), strict=False):
            draw[basins > 0] += normals(-basins[basins > 0].astype(np.int64), seed)
        if len(self.slopes):
            slopes = rng.multivariate_normal(0 * self.slopes, self.covariance, n_draws, "ignore")
            draws += unexplained.T @ slopes.T
        mean, variance, _ = self.corrections.apply(plain.copy())
        if self.corrections.changes_draws:
            draws *= np.sqrt(variance / plain[1])[:, None]
        draws *= student_t.random_factors(self.t_df, n_draws, rng)
        draws += mean[:, None]
        return draws

    def points(self) -> Iterator[np.ndarray]:
        """Yield each tile's own points: their lattice coordinates, weights and `Data.values`."""
        for tile in (each for each in self.tiles if not each.problem.finest):
            located, *rest = tile.problem.data.take(np.flatnonzero(tile.in_core()))
            yield np.vstack(
                [tile.problem.splines.places(located) * 0.5 ** (self.n_levels - 1), *rest]
            )

    def _in_cells(self, places: np.ndarray) -> np.ndarray:
        return places * 2.0 ** (self.n_levels - 1)

    def _unseen_basins(self, places: np.ndarray) -> np.ndarray:
        whole = self.tiles[-1].problem
        if not ((coast := whole.splines.coast) and coast.pieces.has_unseen):
            return np.zeros(1, int)
        return coast.pieces.unseen_basins(self._in_cells(places) * 0.5**whole.finest)

    def _covariates(self, columns: np.ndarray) -> np.ndarray:
        return columns[len(columns) - len(self.slopes) :]

    def _uncorrected(
        self, places: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's own moments, and what the covariates' smooths leave of them."""
        values, covariates = self._read(places, slice(None)), self._covariates(columns)
        moments, unexplained = values[MEAN:], covariates - values[:MEAN]
        np.exp(moments[1:], out=moments[1:])
        # Nothing ties a basin without data to the others: its level is as free as the data are.
        moments[1] += self._unseen_basins(places) > 0
        if len(self.slopes):
            moments[0] += self.slopes @ covariates
            moments[1] += (self.covariance @ unexplained * unexplained).sum(axis=0)
        return moments, unexplained

    def _read(self, places: np.ndarray, which: slice) -> np.ndarray:
        n, cells = places.shape[1], self._in_cells(places)
        out = np.empty((len(self.patches[0].grids[which]), n))
        is_sorted = len(self.patches) > _FEW_PATCHES and n > _PLACES_A_TASK
        order = morton_order(self.lattice, places)[0] if is_sorted else None

        def fill(some: slice) -> None:
            rows = some if order is None else order[some]
            out[:, rows] = patches.read(self.patches, cells[:, rows], which)

        starts = range(0, n, _PLACES_A_TASK)
        parallel.run([partial(fill, slice(at, at + _PLACES_A_TASK)) for at in starts])
        return out
