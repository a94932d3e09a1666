"""The steps of the default model: lay a lattice, put the points on it, solve, and calibrate."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import dask
import numpy as np

from msss.errors import InputError
from msss.kernels.lattice import Lattice
from msss.kernels.points import Points
from msss.kernels.splines import PLACE_BITS, F
from msss.kernels.walls import Walls
from msss.model.arguments import ModelSettings
from msss.model.scale import Scale
from msss.model.survey import DataSummary
from msss.model.training import Baseline
from msss.runtime import parallel
from msss.runtime.chunks import ROWS_A_PIECE, Chunks
from msss.runtime.memory import memory_limit
from msss.shrinkage import calibration, geometry
from msss.shrinkage.calibration import Corrections
from msss.shrinkage.censoring import Bounds
from msss.shrinkage.field import SplineField
from msss.shrinkage.outliers import Screening
from msss.shrinkage.tiling import layout
from msss.shrinkage.tiling.first_pass import Setting
from msss.shrinkage.tiling.preparation import Cleaning, Rows
from msss.shrinkage.tiling.tiers import Occupancy, Tier, fit_tiers

# A response beyond this many sd is an outlier anyway, and its square must fit single precision.
_FARTHEST = 1e15
# What a fitted model holds for each point and for each of its covariates, with the tiles' margins;
# the work space of one solve; and the points for which asking takes longer than it is worth.
_BYTES_A_POINT, _BYTES_A_COVARIATE, _BYTES_A_SOLVE, _ALWAYS_FITS = 60, 12, 150e6, 10_000


def _require_memory(n: int, n_covariates: int) -> None:
    """Raise `InputError` unless this process can hold a model of `n` points."""
    need = n * (_BYTES_A_POINT + _BYTES_A_COVARIATE * n_covariates) + _BYTES_A_SOLVE
    if n > _ALWAYS_FITS and need > (memory := memory_limit()):
        raise InputError(
            f"The default model needs about {need / 1e9:.3g} GB for {n:,} points, and there are "
            f"{memory / 1e9:.3g} GB. Fit a smaller region, or use unselected='zero'."
        )


def _columns(table: np.ndarray, start: int) -> np.ndarray:
    return table[:, start : start + ROWS_A_PIECE]


def in_pieces(tables: Chunks) -> Chunks:
    """Return a large table in memory as lazy pieces, so that no step copies all of it at once."""
    table = tables.pieces[0]
    if tables.lazy or table.shape[1] <= 2 * ROWS_A_PIECE or parallel.active_client():
        return tables
    starts = range(0, table.shape[1], ROWS_A_PIECE)
    return Chunks([dask.delayed(partial(_columns, table, at), pure=False)() for at in starts])


def _residuals(baseline: Baseline, data: DataSummary) -> np.ndarray:
    """Return the sample's two coordinates, its weights and its residuals."""
    table, sample = np.zeros((4, data.sample.shape[1])), data.sample
    table[: data.n_dims] = sample[: data.n_dims]
    table[2], table[3] = sample[-1], baseline.response(sample)[1]
    return table


def _lay_lattice(
    data: DataSummary,
    sample: Points,
    screening: Screening | None,
    settings: ModelSettings,
    like: SplineField | None,
    walls: Walls | None,
) -> tuple[Lattice, int]:
    if like:
        root = abs(np.linalg.det(like.lattice.matrix)) ** (-1 / data.n_dims)
        metric, finest = like.lattice.matrix * root, root * 0.5 ** (like.n_levels - 1)
    else:
        spacing, metric = geometry.spacing_and_metric(
            geometry.sites(sample, data.n_dims, screening), walls
        )
        spacing = min(spacing, geometry.precise_spacing(sample, data.n_dims))
        finest = geometry.finest_side(spacing, data.n, data.n_dims)
    low, negated_high = data.tables.reduce(partial(geometry.corners, metric), np.minimum)
    length = (-negated_high - low).max()
    root, n_levels = geometry.choose_levels(length, finest, settings.roots, settings.max_depth)
    return Lattice.covering(metric, low, -negated_high, root, settings.shape), n_levels


def _in_cells(lattice: Lattice, n_levels: int, table: np.ndarray) -> np.ndarray:
    """Return a chunk's places in finest cells, rounded as the solver keeps them."""
    places = lattice.locate(table[: lattice.n_dims].T).clip(0)
    places *= 2.0 ** (n_levels - 1 + PLACE_BITS)
    return np.multiply(np.rint(places, out=places), 0.5**PLACE_BITS, out=places)


def _occupancy(lattice: Lattice, n_levels: int, table: np.ndarray) -> Occupancy:
    return Occupancy(table.shape[1], layout.occupied(_in_cells(lattice, n_levels, table)))


def _rows(baseline: Baseline, lattice: Lattice, n_levels: int, table: np.ndarray) -> Rows:
    """Return a chunk in single precision, which also hides the last bits of sums over chunks."""
    columns, response = baseline.response(table)
    covariates = columns[len(columns) - (len(table) - 2 - lattice.n_dims) :]
    values = np.vstack([covariates, response.clip(-_FARTHEST, _FARTHEST)], dtype=F)
    weights = (table[-1] / baseline.weight_unit).astype(F)
    return Rows(_in_cells(lattice, n_levels, table), weights, values)


def trend_in_cells(trend: np.ndarray, n_levels: int) -> np.ndarray:
    """Return a `Baseline.trend` as multiples of 1 and the coordinates in finest cells."""
    return trend * [1, *[0.5 ** (n_levels - 1)] * 2]


def _bounds(scale: Scale, baseline: Baseline, trend: np.ndarray) -> Bounds | None:
    if not any(scale.censored):
        return None
    limits, fit = np.where(scale.censored, scale.latent_bounds, [-np.inf, np.inf]), baseline.fit
    slopes = np.append(fit[: len(trend)] @ trend, fit[len(trend) :])
    return Bounds(limits / baseline.unit, slopes / baseline.unit)


def _screening(data: DataSummary, baseline: Baseline, walls: Walls | None) -> Screening:
    plausible = tuple((np.array(data.fences) - baseline.fit[0]) / baseline.unit)
    return Screening(data.n, plausible if data.is_intermittent else None, walls)


def _corrections(tier: Tier, n_fixed: int) -> Corrections:
    found, whole = Corrections(), tier.upward[-1]
    # Beyond a bound the field is free to swing as widely as it likes.
    if not tier.setting.censors:
        overshoots = calibration.overshoots(whole.solved[0].tile.problem, whole.spectrum)
        found = calibration.widening(tier.spectrum, tier.setting.n_dims)
        found = found._replace(overshoots=overshoots)
    return found.with_tails(sum(tier.counts), n_fixed)


class Shrunk(NamedTuple):
    """A fit of the default model, and the numbers of the rows that it set aside."""

    baseline: Baseline
    field: SplineField
    outliers: np.ndarray


def fit(
    data: DataSummary,
    baseline: Baseline,
    settings: ModelSettings,
    like: SplineField | None,
    walls: Walls | None,
) -> Shrunk:
    """Fit the default model. A fit `like` another has its cells, and starts from its variances."""
    _require_memory(data.n, len(baseline.centre) - data.n_dims)
    screening = _screening(data, baseline, walls) if settings.finds_outliers else None
    sample, radius = geometry.in_morton_order(_residuals(baseline, data), data.n, data.n_dims)
    lattice, n_levels = _lay_lattice(data, sample, screening, settings, like, walls)
    occupancies = data.tables.gather(partial(_occupancy, lattice, n_levels))
    squares = layout.distinct(np.hstack([each.squares for each in occupancies]))
    if dropped := layout.levels_to_drop(squares, data.n, n_levels, data.n_dims):
        n_levels -= dropped
        occupancies = data.tables.gather(partial(_occupancy, lattice, n_levels))

    radius *= np.linalg.norm(lattice.matrix, 2) * 2.0 ** (n_levels - 1)
    trend = trend_in_cells(baseline.trend(lattice), n_levels)
    if walls:
        cells = walls.mapped(lambda xy: lattice.locate(xy.T) * 2.0 ** (n_levels - 1))
        walls = Walls(cells.points.astype(F))  # as they are stored
        screening = screening and screening._replace(walls=walls)
    cleaning = Cleaning(screening, radius, _bounds(data.scale, baseline, trend))
    setting = Setting(n_levels, data.n_dims, trend, like.spectrum if like else None, walls=walls)
    rows = data.tables.map(partial(_rows, baseline, lattice, n_levels))
    tier = fit_tiers(rows, occupancies, setting, cleaning)
    field = SplineField.of(lattice, tier, _corrections(tier, len(baseline.fit)))
    outliers = np.sort(np.concatenate([each.outliers for each in tier.findings]))
    return Shrunk(replace(baseline, unit=baseline.unit / tier.setting.factor), field, outliers)
