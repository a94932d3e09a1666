"""The steps from checked arrays to a fitted field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from msss.kernels.lattice import MAX_LEVELS, Lattice
from msss.kernels.walls import Walls
from msss.model import shrinking
from msss.model.arguments import ModelSettings
from msss.model.scale import Scale
from msss.model.selected_tree import PendingSearch
from msss.model.survey import DataSummary, suited_scale
from msss.model.training import Baseline, Summary, on_model_scale, with_weight
from msss.runtime import seeds
from msss.runtime.chunks import Chunks
from msss.shrinkage.field import SplineField
from msss.shrinkage.geometry import neighbourhoods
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

    @property
    def t_df(self) -> float:
        """The degrees of freedom of its Student's t, or infinity if it is normal."""

    def fixed_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of the last fixed columns' coefficients, or of all."""

    def mean(self, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the field's mean."""

    def moments(self, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the field's mean and variance and the noise variance, (3, n)."""

    def draws(
        self, places: np.ndarray, columns: np.ndarray, n_draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return (n, `n_draws`) joint draws. One seed gives the same fields at whatever places."""


@dataclass(eq=False)
class PlanarFit:
    """Everything that a fitted model needs in order to predict, and the rows that it set aside."""

    scale: Scale
    baseline: Baseline
    search: Tree | PendingSearch
    field: Posterior
    outliers: np.ndarray

    @property
    def tree(self) -> Tree:
        """The selected tree. A default model searches it now, if it has not yet."""
        if isinstance(search := self.search, PendingSearch):
            assert isinstance(self.field, SplineField)
            self.search = search = search.run(self.field, self.baseline)
        return search


def _weightless(table: np.ndarray) -> tuple[int, np.ndarray]:
    return table.shape[1], np.flatnonzero(table[-1] == 0)


def _as_given(numbers: np.ndarray, rows: Chunks) -> np.ndarray:
    """Turn numbers among the rows that have weight into numbers among all `rows`."""
    lengths, found = zip(*rows.gather(_weightless), strict=True)
    starts = np.cumsum([0, *lengths[:-1]])
    skipped = np.concatenate([start + some for start, some in zip(starts, found, strict=True)])
    return numbers + (skipped - np.arange(len(skipped))).searchsorted(numbers, "right")


def scale_of(rows: Chunks, settings: ModelSettings, n_dims: int) -> Scale:
    """Return the scale that `fit` would take for the chunks of `training.as_tables`."""
    if not settings.shrink:
        return settings.scale
    tables = shrinking.in_pieces(rows).map(with_weight)
    n, sample = neighbourhoods(tables, n_dims)
    if not n:
        return settings.scale
    return suited_scale(settings.scale, settings.finds_bounds, tables, sample[-2])


def fit(
    rows: Chunks,
    weighted: bool,
    settings: ModelSettings,
    n_dims: int,
    names: Sequence[str],
    seed: int,
    like: PlanarFit | None = None,
    shared: Scale | None = None,
    walls: Walls | None = None,
) -> PlanarFit:
    """Fit a model to the chunks of `training.as_tables`. `names` are the covariates'."""
    rows = shrinking.in_pieces(rows) if settings.shrink else rows
    scale, none = shared or settings.scale, np.zeros(0, int)
    tables = rows.map(with_weight)
    if settings.shrink:
        data = DataSummary.of(tables, n_dims, scale, settings.finds_bounds, weighted, bool(shared))
        tables, scale = data.tamed() if settings.finds_outliers else data.tables, data.scale
    else:
        tables = on_model_scale(tables, scale, weighted)
    summary = tables.reduce(Summary.of, Summary.merge)
    baseline = Baseline.of(summary, n_dims, names, trend=settings.shrink)
    if walls:  # least squares would carry a trend across them, so it is left to the knots
        level = Baseline.of(summary, n_dims, names, trend=False)
        no_slopes = np.zeros(len(baseline.fit) - len(level.fit))
        baseline = replace(baseline, fit=np.insert(level.fit, 1, no_slopes), unit=level.unit)
    if settings.shrink and not baseline.exact:
        model = like.field if like and isinstance(like.field, SplineField) else None
        baseline, field, outliers = shrinking.fit(data, baseline, settings, model, walls)
        outliers = _as_given(outliers, rows) if weighted and len(outliers) else outliers
        pending = Tree.empty() if model else PendingSearch(settings, seed)
        return PlanarFit(scale, baseline, pending, field, outliers)

    low, high, n_fixed = summary.low[:n_dims], summary.high[:n_dims], len(baseline.fit)
    root = (high - low).max() / (settings.roots or 1)
    lattice = Lattice.covering(np.eye(n_dims), low, high, root, settings.shape)
    if baseline.exact:
        tree, packed = Tree.empty(), np.zeros(n_fixed * (n_fixed + 1) // 2)
        plane = TreeField(lattice, tree.keys, np.zeros(n_fixed), packed, noise=1.0, spread=0.0)
        return PlanarFit(scale, baseline, tree, plane, none)
    chunks = tables.map(partial(baseline.points, lattice))
    rng = seeds.generator(seed)
    search = settings.search(chunks, lattice, summary.n, settings.max_depth or MAX_LEVELS, rng)
    return PlanarFit(scale, baseline, search.tree(), search.field(settings.least_squares), none)
