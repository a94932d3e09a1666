"""The steps from checked arrays to a fitted field."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from msss.kernels.lattice import MAX_LEVELS, Lattice
from msss.model import shrinking
from msss.model.arguments import Settings
from msss.model.predictive import Scale
from msss.model.training import Baseline, Summary
from msss.runtime.chunks import Chunks
from msss.shrinkage.field import SweepField
from msss.trees.field import TreeField
from msss.trees.fitting import Tree


class Posterior(Protocol):
    """A fitted field, in units of `Baseline.unit` about the baseline.

    Places are (2, n) lattice coordinates, and columns the (q, n) fixed columns there.
    """

    @property
    def lattice(self) -> Lattice:
        """The lattice of its knots."""

    @property
    def typical_noise(self) -> float:
        """The median, at the data, of the variance of an observation of unit weight."""

    def fixed_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each fixed column's coefficient."""

    def mean(self, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the field's mean."""

    def moments(self, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the field's mean and variance and the noise variance, (3, n)."""

    def draws(
        self, places: np.ndarray, columns: np.ndarray, n_draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return (n, `n_draws`) joint draws. One seed gives the same fields at whatever places."""


@dataclass(frozen=True, eq=False)
class Fit:
    """Everything that a fitted model needs in order to predict."""

    scale: Scale
    baseline: Baseline
    tree: Tree
    field: Posterior


def fit(
    tables: Chunks,
    settings: Settings,
    n_dims: int,
    names: Sequence[str],
    rng: np.random.Generator,
    like: Fit | None = None,
) -> Fit:
    """Fit a model to the chunks of `training.on_model_scale`. `names` are the covariates'."""
    if settings.shrink:
        tables = shrinking.in_pieces(tables)
    summary = tables.reduce(Summary.of, Summary.merge)
    baseline = Baseline.of(summary, n_dims, names, trend=settings.shrink)
    if settings.shrink and not baseline.exact:
        model = like.field if like and isinstance(like.field, SweepField) else None
        found = shrinking.fit(tables, summary, baseline, settings, n_dims, rng, model)
        return Fit(settings.scale, baseline, *found)

    low, high, n_fixed = summary.low[:n_dims], summary.high[:n_dims], len(baseline.fit)
    root = (high - low).max() / (settings.roots or 1)
    lattice = Lattice.covering(np.eye(n_dims), low, high, root, settings.shape)
    if baseline.exact:
        tree, packed = Tree.empty(), np.zeros(n_fixed * (n_fixed + 1) // 2)
        plane = TreeField(lattice, tree.keys, np.zeros(n_fixed), packed, noise=1.0, spread=0.0)
        return Fit(settings.scale, baseline, tree, plane)
    chunks = tables.map(partial(baseline.points, lattice))
    search = settings.search(chunks, lattice, summary.n, settings.max_depth or MAX_LEVELS, rng)
    return Fit(settings.scale, baseline, search.tree(), search.field(settings.least_squares))
