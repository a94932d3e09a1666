"""The steps from checked arrays to a fitted field."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from msss.kernels.lattice import MAX_LEVELS, Lattice, split_keys
from msss.model.arguments import Settings
from msss.model.predictive import Scale
from msss.model.training import Baseline, Summary
from msss.runtime.chunks import Chunks
from msss.shrinkage import geometry
from msss.shrinkage.field import SweepField
from msss.shrinkage.memory import require_memory
from msss.shrinkage.patches import Patches, find_layout
from msss.shrinkage.variances import estimate_variances
from msss.trees.field import TreeField
from msss.trees.fitting import Tree, TreeSearch

# Prior variances of the fixed columns, in units of the data's: flat for all practical purposes.
_TREND_VARIANCE, _COVARIATE_VARIANCE = 1e2, 1e6


@dataclass(frozen=True, eq=False)
class Fit:
    """Everything that a fitted model needs in order to predict."""

    scale: Scale
    baseline: Baseline
    tree: Tree
    field: TreeField | SweepField


def _residuals(baseline: Baseline, n_dims: int, table: np.ndarray) -> np.ndarray:
    return np.vstack([table[:n_dims], baseline.response(table)[1]])


def _corners(metric: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the least and, negated, the greatest of each coordinate under a linear map."""
    mapped = sum(metric[:, [axis]] * table[axis] for axis in range(len(metric)))
    return np.array([np.min(side, axis=1, initial=np.inf) for side in (mapped, -mapped)])


def _lattice_for_shrinking(
    tables: Chunks, summary: Summary, baseline: Baseline, settings: Settings, n_dims: int
) -> tuple[Lattice, int]:
    residuals = tables.map(partial(_residuals, baseline, n_dims))
    box = summary.low[:n_dims], summary.high[:n_dims]
    spacing, metric = geometry.spacing_and_metric(
        geometry.neighbourhoods(residuals, summary.n, *box)
    )
    low, negated_high = tables.reduce(partial(_corners, metric), np.minimum)
    root, n_levels = geometry.choose_levels(
        -negated_high - low, spacing, summary.n, settings.roots, settings.max_depth
    )
    return Lattice.covering(metric, low, -negated_high, root, settings.shape), n_levels


def fit(
    tables: Chunks,
    settings: Settings,
    n_dims: int,
    names: Sequence[str],
    rng: np.random.Generator,
    progress: Callable[[str], object],
) -> Fit:
    """Fit a model to the chunks of `training.on_model_scale`. `names` are the covariates'."""
    summary = tables.reduce(Summary.of, Summary.merge)
    baseline = Baseline.of(summary, n_dims, names, trend=settings.shrink)
    n_fixed, shrink = len(baseline.fit), settings.shrink and not baseline.exact
    if shrink:
        lattice, n_levels = _lattice_for_shrinking(tables, summary, baseline, settings, n_dims)
    else:
        low, high = summary.low[:n_dims], summary.high[:n_dims]
        root = (high - low).max() / (settings.roots or 1)
        lattice = Lattice.covering(np.eye(n_dims), low, high, root, settings.shape)
        n_levels = settings.max_depth or MAX_LEVELS
    if baseline.exact:
        tree, packed = Tree.empty(), np.zeros(n_fixed * (n_fixed + 1) // 2)
        plane = TreeField(lattice, tree.keys, np.zeros(n_fixed), packed, noise=1.0, spread=0.0)
        return Fit(settings.scale, baseline, tree, plane)

    chunks = tables.map(partial(baseline.points, lattice))
    if shrink:
        layout = find_layout(chunks, lattice, n_levels, n_fixed)
        require_memory(layout, summary.n)
        patches = Patches(chunks, layout)
    search = TreeSearch(
        # The patches hold the points anyway, so the search need not read the chunks again.
        Chunks(patches.points) if shrink and chunks.lazy else chunks,
        lattice,
        n=summary.n,
        n_levels=n_levels,
        g_prior=settings.g_prior,
        split_prior=settings.split_prior,
        rng=rng,
        n_models=settings.n_models,
        max_iter=settings.max_iter,
        on_iteration=lambda: progress("tree search"),
    )
    tree = search.tree()
    if not shrink:
        return Fit(settings.scale, baseline, tree, search.field(settings.least_squares))
    del search

    fixed = np.repeat([_TREND_VARIANCE, _COVARIATE_VARIANCE], [n_fixed - len(names), len(names)])
    selected = layout.grids.index(*split_keys(tree.selected))
    variances = estimate_variances(patches, selected, fixed, lambda: progress("variances"))
    progress("posterior")
    field = SweepField(lattice, n_levels, chunks, variances, patches)
    return Fit(settings.scale, baseline, tree, field)
