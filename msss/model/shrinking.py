"""The steps of the default model: lay a lattice, deal out the points, search, and estimate."""

from functools import partial

import dask
import numpy as np

from msss.kernels.lattice import Lattice
from msss.kernels.points import Points
from msss.model.arguments import Settings
from msss.model.training import MIN_POINTS, Baseline, Summary
from msss.runtime import parallel
from msss.runtime.chunks import Chunks
from msss.shrinkage import estimation, geometry
from msss.shrinkage.field import SweepField
from msss.shrinkage.layout import TILE, Layout, Levels
from msss.shrinkage.memory import require_memory
from msss.shrinkage.patches import Patches, leaves_of
from msss.trees.fitting import Tree

# Prior variances of the fixed columns, in units of the data's: flat for all practical purposes.
_TREND_VARIANCE, _COVARIATE_VARIANCE = 1e2, 1e6
# The tree only guides the variances, so on more points than this it is searched on a sample.
SEARCHED_POINTS = 1 << 18
_ROWS_A_PIECE = 1 << 20
# Places are kept to this many bits within a finest cell, and values to single precision. Model
# files then compress, and the last bits of a sum over chunks cannot reach the result.
_PLACE_BITS = 20
# A lattice loses levels until its occupied tiles are few, or hold this many points on average.
_FEW_TILES, _POINTS_A_TILE = 256, 16


def _columns(table: np.ndarray, start: int) -> np.ndarray:
    return table[:, start : start + _ROWS_A_PIECE]


def in_pieces(tables: Chunks) -> Chunks:
    """Return a large table in memory as lazy pieces, so that no step copies all of it at once."""
    table = tables.pieces[0]
    if tables.lazy or table.shape[1] <= 2 * _ROWS_A_PIECE or parallel.active_client():
        return tables
    starts = range(0, table.shape[1], _ROWS_A_PIECE)
    return Chunks([dask.delayed(partial(_columns, table, at), pure=False)() for at in starts])


def _residuals(baseline: Baseline, n_dims: int, table: np.ndarray) -> np.ndarray:
    return np.vstack([table[:n_dims], baseline.response(table)[1]])


def _corners(metric: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the least and, negated, the greatest of each coordinate under a linear map."""
    mapped = sum(metric[:, [axis]] * table[axis] for axis in range(len(metric)))
    return np.array([np.min(side, axis=1, initial=np.inf) for side in (mapped, -mapped)])


def _lay_lattice(
    tables: Chunks,
    summary: Summary,
    baseline: Baseline,
    settings: Settings,
    n_dims: int,
    like: SweepField | None,
) -> tuple[Lattice, int]:
    if like:
        root = abs(np.linalg.det(like.lattice.matrix)) ** (-1 / n_dims)
        metric, finest = like.lattice.matrix * root, root * 0.5 ** (like.levels.count - 1)
    else:
        residuals = tables.map(partial(_residuals, baseline, n_dims))
        box = summary.low[:n_dims], summary.high[:n_dims]
        sample = geometry.neighbourhoods(residuals, summary.n, *box)
        spacing, metric = geometry.spacing_and_metric(sample)
        finest = geometry.finest_side(spacing, summary.n, n_dims)
    low, negated_high = tables.reduce(partial(_corners, metric), np.minimum)
    length = (-negated_high - low).max()
    root, n_levels = geometry.choose_levels(length, finest, settings.roots, settings.max_depth)
    return Lattice.covering(metric, low, -negated_high, root, settings.shape), n_levels


def _points(baseline: Baseline, levels: Levels, table: np.ndarray) -> Points:
    """Return a chunk with the covariates and the response for columns. The trend follows place."""
    lattice, steps = levels.lattice, 2.0 ** (levels.count - 1 + _PLACE_BITS)
    places = np.rint(lattice.locate(table[: lattice.n_dims].T) * steps) / steps
    columns, response = baseline.response(table)
    rest = np.vstack([table[-1] / baseline.weight_unit, columns[len(levels.trend) :], response])
    bits = rest.view(np.int64)
    bits += 1 << 28
    bits &= -1 << 29
    return Points(lattice, np.vstack([places, rest]))


def _deal(tables: Chunks, n: int, baseline: Baseline, lattice: Lattice, n_levels: int) -> Patches:
    trend = baseline.trend(lattice)
    levels = Levels(lattice, n_levels, trend, len(baseline.fit))
    chunks = tables.map(partial(_points, baseline, levels))
    leaves = chunks.gather(partial(leaves_of, levels))
    layout, dropped = Layout.of(levels, leaves), 0
    counts = [squares.shape[1] for squares in layout.squares[TILE:]]
    while dropped < len(counts) - 1 and counts[dropped] > max(_FEW_TILES, n / _POINTS_A_TILE):
        dropped += 1
    if dropped := min(dropped, n_levels - 1):
        levels = Levels(lattice, n_levels - dropped, trend, len(baseline.fit))
        leaves = [own >> dropped for own in leaves]
        layout = Layout.of(levels, leaves)
    return Patches(layout, chunks, leaves)


def _thinned(levels: Levels, step: int, points: Points) -> tuple[np.ndarray, np.ndarray]:
    table = points.table[:, ::step]
    return np.vstack([table[:3], levels.trend_at(table[:2]), table[3:]]), points.codes[::step]


def _searched_points(patches: Patches, n: int) -> Points:
    thin = partial(_thinned, patches.layout.levels, -(-n // SEARCHED_POINTS))
    return Points.in_order(*map(np.hstack, zip(*patches.each(thin, "sorting"), strict=True)))


def _search(points: Points, levels: Levels, settings: Settings, rng: np.random.Generator) -> Tree:
    if len(points) < MIN_POINTS + levels.n_fixed - len(levels.trend):
        return Tree.empty()
    return settings.search(Chunks([points]), levels.lattice, len(points), levels.count, rng).tree()


def fit(
    tables: Chunks,
    summary: Summary,
    baseline: Baseline,
    settings: Settings,
    n_dims: int,
    rng: np.random.Generator,
    like: SweepField | None,
) -> tuple[Tree, SweepField]:
    """Return the selected tree and the field. A fit `like` another searches no tree."""
    n_covariates = len(baseline.centre) - n_dims
    require_memory(summary.n, n_covariates)
    lattice, n_levels = _lay_lattice(tables, summary, baseline, settings, n_dims, like)
    patches = _deal(tables, summary.n, baseline, lattice, n_levels)
    levels, replicates = patches.layout.levels, estimation.merge(patches)
    fixed = np.repeat([_TREND_VARIANCE, _COVARIATE_VARIANCE], [len(levels.trend), n_covariates])
    if like:
        tree, start = Tree.empty, estimation.start_like(like, patches, fixed)
    else:
        points = _searched_points(patches, replicates.n_places)
        tree = parallel.meanwhile(partial(_search, points, levels, settings, rng))
        start = estimation.sampled_start(patches, fixed)
    field = estimation.estimate_field(patches, replicates, start, fixed, lambda: tree().selected)
    return tree(), field
