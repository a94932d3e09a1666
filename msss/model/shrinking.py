"""The steps of the default model: lay a lattice, deal out the points, search, and estimate."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import dask
import numpy as np
from scipy.spatial import KDTree

from msss.kernels.lattice import Lattice
from msss.kernels.points import Points
from msss.model.arguments import Settings
from msss.model.scale import Scale
from msss.model.survey import Survey
from msss.model.training import MIN_POINTS, Baseline
from msss.runtime import parallel
from msss.runtime.chunks import Chunks
from msss.shrinkage import geometry
from msss.shrinkage.calibration import CalibratedField, Corrections, calibrate
from msss.shrinkage.censoring import Bounds, Censored, propagate, stand_in
from msss.shrinkage.estimation import estimate_field, sampled_start, start_like
from msss.shrinkage.field import SweepField
from msss.shrinkage.layout import TILE, Layout, Levels
from msss.shrinkage.memory import require_memory
from msss.shrinkage.outliers import ABSENT, Doubts, Screening
from msss.shrinkage.patches import Patches, leaves_of
from msss.shrinkage.preparation import Prepared, prepare
from msss.trees.fitting import Tree

# Prior variances of the fixed columns, in units of the data's: flat for all practical purposes.
_TREND_VARIANCE, _COVARIATE_VARIANCE = 1e2, 1e6
# The tree only guides the variances, so on more points than this it is searched on a sample.
SEARCHED_POINTS = 1 << 17
# Without noise, the search would go on until it interpolates.
_SEARCH_STEPS = 1500
_ROWS_A_PIECE = 1 << 20
# Places are kept to this many bits within a finest cell, and values to single precision. Model
# files then compress, and the last bits of a sum over chunks cannot reach the result.
_PLACE_BITS = 20
# A lattice loses levels until its occupied tiles are few, or hold this many points on average.
_FEW_TILES, _POINTS_A_TILE = 256, 16
# Under this share, values on a bound are fitted as they stand. So they are if few others are left.
_LEAST_CENSORED, _FEWEST_LEFT = 0.01, 10


def _columns(table: np.ndarray, start: int) -> np.ndarray:
    return table[:, start : start + _ROWS_A_PIECE]


def in_pieces(tables: Chunks) -> Chunks:
    """Return a large table in memory as lazy pieces, so that no step copies all of it at once."""
    table = tables.pieces[0]
    if tables.lazy or table.shape[1] <= 2 * _ROWS_A_PIECE or parallel.active_client():
        return tables
    starts = range(0, table.shape[1], _ROWS_A_PIECE)
    return Chunks([dask.delayed(partial(_columns, table, at), pure=False)() for at in starts])


def _residuals(baseline: Baseline, data: Survey) -> np.ndarray:
    """Return the sample's two coordinates, its weights and its residuals."""
    table, sample = np.zeros((4, data.sample.shape[1])), data.sample
    table[: data.n_dims] = sample[: data.n_dims]
    table[2], table[3] = sample[-1], baseline.response(sample)[1]
    return table


def _lay_lattice(
    data: Survey, sample: np.ndarray, settings: Settings, like: CalibratedField | None
) -> tuple[Lattice, int]:
    if like:
        root = abs(np.linalg.det(like.lattice.matrix)) ** (-1 / data.n_dims)
        metric, finest = like.lattice.matrix * root, root * 0.5 ** (like.sweep.levels.count - 1)
    else:
        spacing, metric = geometry.spacing_and_metric(sample)
        finest = geometry.finest_side(spacing, data.n, data.n_dims)
    low, negated_high = data.tables.reduce(partial(geometry.corners, metric), np.minimum)
    length = (-negated_high - low).max()
    root, n_levels = geometry.choose_levels(length, finest, settings.roots, settings.max_depth)
    return Lattice.covering(metric, low, -negated_high, root, settings.shape), n_levels


def _slim(baseline: Baseline, levels: Levels, table: np.ndarray) -> np.ndarray:
    """Return a chunk's places, weights, covariates and response. The trend follows from place."""
    lattice, steps = levels.lattice, 2.0 ** (levels.count - 1 + _PLACE_BITS)
    places = np.rint(lattice.locate(table[: lattice.n_dims].T) * steps) / steps
    columns, response = baseline.response(table)
    rest = np.vstack([table[-1] / baseline.weight_unit, columns[len(levels.trend) :], response])
    bits = rest.view(np.int64)
    bits += 1 << 28
    bits &= -1 << 29
    return np.vstack([places, rest])


def _points(lattice: Lattice, slim: Callable, table: np.ndarray) -> Points:
    return Points(lattice, slim(table))


def _deal(chunks: Chunks, n: int, levels: Levels) -> Patches:
    leaves = chunks.gather(partial(leaves_of, levels))
    layout, dropped = Layout.of(levels, leaves), 0
    counts = [squares.shape[1] for squares in layout.squares[TILE:]]
    while dropped < len(counts) - 1 and counts[dropped] > max(_FEW_TILES, n / _POINTS_A_TILE):
        dropped += 1
    if dropped := min(dropped, levels.count - 1):
        levels = replace(levels, count=levels.count - dropped)
        leaves = [own >> dropped for own in leaves]
        layout = Layout.of(levels, leaves)
    return Patches(layout, chunks, leaves)


def _search(sample: Points, levels: Levels, settings: Settings, rng: np.random.Generator) -> Tree:
    points = Points.in_order(levels.with_trend(sample.table), sample.codes)
    if len(points) < MIN_POINTS + levels.n_fixed - len(levels.trend):
        return Tree.empty()
    settings = replace(settings, max_iter=_SEARCH_STEPS) if settings.max_iter is None else settings
    # The finest knots have only a handful of points each, and would double the search's time.
    depth = levels.count - (levels.count > 3)
    return settings.search(Chunks([points]), levels.lattice, len(points), depth, rng).tree()


def _rescaled(factor: float, points: Points) -> tuple[Points, None]:
    table = np.vstack([points.table[:-1], points.table[-1] * factor])
    return Points.in_order(table, points.codes), None


def _censor(patches: Patches, scale: Scale, baseline: Baseline, n: int) -> list[Censored]:
    """Return the points on a bound, unless they are very few, and make the inner ones absent."""
    if not any(scale.censored):
        return []
    limits = np.where(scale.censored, scale.latent_bounds, [-np.inf, np.inf])
    bounds = Bounds(limits / baseline.unit, baseline.fit / baseline.unit)
    censored = list(patches.each(partial(Censored.of, patches.layout.levels, bounds), "bounds"))
    absent = [own.rows[own.inner] for own in censored]
    count, left = sum(len(own.rows) for own in censored), n - sum(map(len, absent))
    if count < _LEAST_CENSORED * n or left < _FEWEST_LEFT:
        return []
    list(patches.revise(lambda at: partial(stand_in, absent[at], ABSENT, 0.0), "bounds"))
    return censored


def _screening(data: Survey, baseline: Baseline) -> Screening:
    plausible = tuple((np.array(data.fences) - baseline.fit[0]) / baseline.unit)
    return Screening(data.n, plausible if data.is_intermittent else None)


def _set_aside(doubts: Doubts, points: Points) -> np.ndarray:
    return np.vstack([points.places[:, doubts.rows], doubts.values])[:, doubts.out]


def _is_among(marked: np.ndarray, reach: float, slim: Callable, table: np.ndarray) -> np.ndarray:
    """Return which rows of a chunk have one of some (3, m) places and responses."""
    own, known = slim(table), np.sort(marked[2])
    rows = np.flatnonzero(known.take(known.searchsorted(own[-1]), mode="clip") == own[-1])
    found, near = np.zeros(table.shape[1], bool), own[:, rows][[0, 1, -1]]
    found[rows] = np.isfinite(KDTree(marked.T).query(near.T, distance_upper_bound=reach)[0])
    return found


def _estimate(
    patches: Patches,
    prepared: Prepared,
    scale: Scale,
    baseline: Baseline,
    selected: Callable[[], np.ndarray],
    like: CalibratedField | None,
) -> CalibratedField:
    levels = patches.layout.levels
    counts = [len(levels.trend), levels.n_fixed - len(levels.trend)]
    fixed = np.repeat([_TREND_VARIANCE, _COVARIATE_VARIANCE], counts)
    censored = _censor(patches, scale, baseline, prepared.n_places)
    start = start_like(like.sweep, patches) if like else sampled_start(patches, fixed)
    field = estimate_field(patches, prepared, start, fixed, selected)
    # The test in gaps cannot tell an intermittent field's heavy tails from too narrow an interval.
    earlier = Corrections.none() if censored else like.calibration if like else None
    calibration = calibrate(patches, field.variances, prepared.n_places, earlier)
    if censored:
        anew = partial(SweepField, patches, field.variances, field.noise, field.typical_noise)
        field = propagate(patches, censored, field, anew)
        # Beyond a bound the field is free to swing as widely as it likes.
        calibration = calibration._replace(overshoots=False)
    return CalibratedField(field, calibration)


class Shrunk(NamedTuple):
    """A fit of the default model. `is_outlier` says of a chunk which rows were set aside."""

    baseline: Baseline
    tree: Tree
    field: CalibratedField
    is_outlier: Callable[[np.ndarray], np.ndarray] | None


def fit(
    data: Survey,
    baseline: Baseline,
    settings: Settings,
    rng: np.random.Generator,
    like: CalibratedField | None,
) -> Shrunk:
    """Fit the default model. A fit `like` another searches no tree, and runs no test in gaps."""
    require_memory(data.n, len(baseline.centre) - data.n_dims)
    screening = _screening(data, baseline) if settings.finds_outliers else None
    sample, radius = geometry.sites(_residuals(baseline, data), data.n_dims, screening)
    lattice, n_levels = _lay_lattice(data, sample, settings, like)
    radius *= np.linalg.norm(lattice.matrix, 2)
    levels = Levels(lattice, n_levels, baseline.trend(lattice), len(baseline.fit))
    slim = partial(_slim, baseline, levels)
    patches = _deal(data.tables.map(partial(_points, lattice, slim)), data.n, levels)
    prepared = prepare(patches, radius, screening, 0 if like else -(-data.n // SEARCHED_POINTS))
    # Far values that the screen let stand are real, and the unit has to allow for them.
    factor = 0.5 ** int(np.log2(prepared.mean_square + 1) / 2)
    if factor < 1:
        list(patches.revise(lambda _: partial(_rescaled, factor), "screening"))
        prepared = prepared.rescaled(factor)
        baseline = replace(baseline, unit=baseline.unit / factor)

    tree: Callable[[], Tree] = Tree.empty
    if not like:
        search = partial(_search, prepared.sample, patches.layout.levels, settings, rng)
        tree = parallel.meanwhile(search)
    field = _estimate(patches, prepared, data.scale, baseline, lambda: tree().selected, like)

    doubts, is_outlier = enumerate(prepared.doubts), None
    if jobs := [(partial(_set_aside, own), [at]) for at, own in doubts if own.out.any()]:
        marked = np.hstack(list(patches.run(iter(jobs), "screening")))
        marked[2] /= factor
        # Near copies were moved onto one place, a few steps of `radius` away at most.
        is_outlier = partial(_is_among, marked, 30 * radius + 1e-12, slim)
    return Shrunk(baseline, tree(), field, is_outlier)
