"""The lattice that suits a data set: its anisotropy and its depth, from neighbouring points."""

import operator
from functools import partial

import numpy as np
from scipy import optimize
from scipy.spatial import KDTree

from msss.kernels.lattice import MAX_LEVELS, Lattice
from msss.kernels.points import Points, morton_order
from msss.kernels.walls import Walls
from msss.runtime.chunks import Chunks
from msss.shrinkage.outliers import PROVISIONAL, Screening, screen
from msss.shrinkage.replicates import copy_radius, gathered

_SAMPLE, _POINTS_A_BLOCK = 30_000, 500
_CENTRES, _NEIGHBOURS = 8_000, 24
# The largest axis ratio, and the prior sd of its logarithm.
_MAX_RATIO, _LOG_RATIO_SD = 4.0, 0.3
# Pairs are pooled on a grid of lags with this many steps to the longest one.
_LAG_STEPS = 10
# Points in a finest cell: under one where that is cheap, rising as a power of their number.
_MOST_A_CELL, _LARGE_SCENE, _GROWTH = 1.5, 5e5, 0.15


def _blocks_a_side(n: int, n_dims: int) -> int:
    return int((n / _POINTS_A_BLOCK) ** (1 / n_dims))


def _blocks(low: np.ndarray, high: np.ndarray, count: int, sample: np.ndarray) -> np.ndarray:
    side = (high - low).max() / count
    cells = ((sample[: len(low)].T - low) / side).astype(np.int64).clip(0, count - 1)
    return cells @ count ** np.arange(len(low))


def neighbourhoods(chunks: Chunks, n_dims: int) -> tuple[int, np.ndarray]:
    """Return the number of points, and all those of some blocks spread over the data.

    The first rows of each chunk are coordinates, and the last but one holds the values.
    The result does not depend on the chunks.
    """
    found = chunks.gather(partial(_count_and_box, n_dims))
    n, (low, negated_high) = sum(count for count, _ in found), np.min([b for _, b in found], axis=0)
    if n > _SAMPLE and np.any(low < -negated_high):
        count = _blocks_a_side(n, n_dims)
        block = partial(_blocks, low, -negated_high, count)
        sizes = chunks.reduce(
            lambda chunk: np.bincount(block(chunk), minlength=count**n_dims), operator.add
        )
        # A fixed shuffle, so that the lattice does not depend on the search's seed.
        order = np.random.default_rng(0).permutation(np.flatnonzero(sizes))
        chosen = np.zeros(len(sizes), bool)
        chosen[order[: np.cumsum(sizes[order]).searchsorted(_SAMPLE) + 1]] = True
        chunks = chunks.map(lambda chunk: chunk[:, chosen[block(chunk)]])
    sample = np.hstack(chunks.gather(np.asarray))
    # `in_morton_order` sorts by place, so this settles the order within one.
    return n, sample.take(sample[-2].argsort(), axis=1)


def _count_and_box(n_dims: int, table: np.ndarray) -> tuple[int, np.ndarray]:
    return table.shape[1], corners(np.eye(n_dims), table)


def corners(metric: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the least and, negated, the greatest of each coordinate under a linear map."""
    mapped = sum(metric[:, [axis]] * table[axis] for axis in range(len(metric)))
    return np.array([np.min(side, axis=1, initial=np.inf) for side in (mapped, -mapped)])


def in_morton_order(table: np.ndarray, n: int, n_dims: int) -> tuple[Points, float]:
    """Return a sample as points, with near copies moved to one place, and its `copy_radius`.

    `table` has two coordinates, weights and residuals, for the `neighbourhoods` of `n` points.
    """
    low, high = table[:n_dims].min(axis=1), table[:n_dims].max(axis=1)
    square = Lattice.covering(np.eye(n_dims), low, high, (high - low).max() or 1, ("", 0, 0))
    order, codes = morton_order(square, square.locate(table[:n_dims].T))
    points = Points.in_order(table.take(order, axis=1), codes)
    block = (high - low).max() / _blocks_a_side(n, n_dims) if n > _SAMPLE else np.inf
    if radius := copy_radius(points, block):
        points.table[:2] = gathered(points.places, radius)
    return points, radius


def sites(points: Points, n_dims: int, screening: Screening | None) -> np.ndarray:
    """Return a sample's distinct places over their mean residuals, without likely outliers."""
    table = points.table[:, screen(points, screening) < PROVISIONAL] if screening else points.table
    table = table[:, np.lexsort(table[1::-1])]
    firsts = np.flatnonzero(np.append(True, np.diff(table[:2]).any(axis=0)))
    means = np.add.reduceat(table[-1], firsts) / np.diff(firsts, append=table.shape[1])
    return np.vstack([table[:n_dims, firsts], means])


def spacing_and_metric(sample: np.ndarray, walls: Walls | None = None) -> tuple[float, np.ndarray]:
    """Return the side of the space that a point has to itself, and a map to isotropic coordinates.

    The map has determinant 1. It ignores the points whose neighbours may lie across `walls`.
    """
    places, values = sample[:-1].T, sample[-1]
    n_dims, count = places.shape[1], min(_NEIGHBOURS, len(places) - 1)
    centres = np.arange(0, len(places), -(-len(places) // _CENTRES))
    # A grid's neighbours tie, and the last bits of its coordinates must not choose among them.
    shifted = places - places.min(axis=0)
    rounded = np.ldexp(shifted, -np.frexp(shifted.max())[1]).astype(np.float32)
    others = KDTree(rounded).query(rounded[centres], range(2, count + 2))[1]
    distances = np.linalg.norm(places[others] - places[centres, None], axis=2)
    near = min(count, 12)
    radius = np.median(distances[:, near - 1])
    if n_dims == 1:
        return 2 * radius / near, np.eye(1)
    spacing = radius * np.sqrt(np.pi / near)
    lags = (places[others] - places[centres, None]) / distances[:, -1:, None]
    changes = np.abs(values[others] - values[centres, None])
    if walls:
        is_clear = walls.distance(places[centres].T) > distances[:, -1]
        lags, changes = lags[is_clear], changes[is_clear]
    return spacing, _fit_metric(lags, changes)


def precise_spacing(points: Points, n_dims: int) -> float:
    """Return the spacing of a precise minority, such as a fine image's pixels among coarse ones."""
    weights = points.table[2]
    places = np.unique(points.table[:n_dims, weights > 1.2 * np.median(weights)], axis=1)
    if places.shape[1] <= 4 * _NEIGHBOURS:
        return np.inf
    return spacing_and_metric(np.vstack([places, 0 * places[0]]))[0]


def _stretch(a: float, b: float) -> np.ndarray:
    half, angle = min(np.hypot(a, b), np.log(_MAX_RATIO)) / 2, np.arctan2(b, a) / 2
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[cos, sin], [-sin, cos]]) * np.exp([[-half], [half]])


def _pool(lags: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the counts of pairs with much the same (m, 2) lag, and their mean lag and square."""
    folded = lags * np.sign(lags[:, :1] + 1e-9)
    bins = ((folded + 1) * _LAG_STEPS).round().astype(int) @ [2 * _LAG_STEPS + 1, 1]
    counts = np.bincount(bins)
    sums = np.array([np.bincount(bins, part) for part in (*folded.T, squares)])
    return counts[counts > 0], sums[:, counts > 0] / counts[counts > 0]


def _fit_metric(lags: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Fit nugget + slope × distance^power to squared changes over (centres, neighbours) lags."""
    squares = changes.ravel() ** 2
    if not squares.any():
        return np.eye(2)
    counts, (x, y, mean) = _pool(lags.reshape(-1, 2), squares / squares.mean())
    # A centre's pairs share its value, so together they count as half a degree of freedom.
    share = counts / lags.shape[1] / 4

    def loss(theta: np.ndarray) -> float:
        a, b, power, nugget, slope = theta
        distance = ((_stretch(a, b) @ [x, y]) ** 2).sum(axis=0)
        expected = nugget + slope * distance ** (power / 2)
        return share @ (mean / expected + np.log(expected)) + (a**2 + b**2) / _LOG_RATIO_SD**2 / 2

    bounds = [(-1.4, 1.4), (-1.4, 1.4), (0.5, 2), (1e-6, 10), (1e-6, 10)]
    # The loss is nearly flat: a looser search stops wherever the last bits of the data leave it.
    start = [0.0, 0.0, 1.0, 0.3, 1.0]
    theta = optimize.minimize(loss, start, jac="3-point", bounds=bounds, tol=1e-14).x
    # Rounded, so that the last bits of a sum over chunks cannot move the lattice.
    stretch = _stretch(*theta[:2].round(2))
    # The lattice may be turned freely: keep its rows along the x axis.
    return np.linalg.cholesky(stretch.T @ stretch).T


def angle_and_ratio(matrix: np.ndarray) -> tuple[float, float]:
    """Return a map's direction of least change, in degrees from the x axis, and its axis ratio."""
    _, scales, axes = np.linalg.svd(matrix)
    ratio = float(scales[0] / scales[-1])
    if np.isclose(ratio, 1):
        return 0.0, 1.0
    return float((np.degrees(np.arctan2(axes[-1, 1], axes[-1, 0])) + 90) % 180 - 90), ratio


def finest_side(spacing: float, n: int, n_dims: int) -> float:
    """Return the side of a finest cell for `n` points that each have `spacing` to themselves."""
    a_cell = _MOST_A_CELL * min(n / _LARGE_SCENE, 1) ** _GROWTH
    return spacing * a_cell ** (1 / n_dims)


def choose_levels(
    length: float, finest: float, roots: int | None, max_depth: int | None
) -> tuple[float, int]:
    """Return the side of a root cell and the number of levels, for a domain of this length."""
    finest = max(finest, length / 2 ** (MAX_LEVELS + 1))
    if roots is None:
        halvings = max(int(np.log2(length / finest / 2.5)), 0)
        root = min(finest * 2**halvings, length / 2.5)
    else:
        root = length / roots
        halvings = max(round(np.log2(root / finest)), 0)
    return root, min(halvings + 1, max_depth or MAX_LEVELS, MAX_LEVELS)
