"""Whether barriers would help, judged without a fit.

Values on the coast are held out, and predicted from those around them, with and without the far
side's. All is in a raster's pixels. A *date* has a row each for columns, rows and values.
"""

import math

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from msss.kernels.walls import Walls

#: Barriers are used if the held-out error with them is under this share of that without.
HELPFUL = 0.95
# The radii of the rings that predict a value, in widths of the land beside it, and their points.
_RADII, _DIRECTIONS = (1.25, 2.0), 12
# The most crossings of the land that are tried, and the fewest errors that count.
_CROSSINGS, _FEWEST_HELD = 300, 24
# A basin without data is worth the time that walls take if it has this share of the open ground.
_LEAST_BASIN = 1e-3


def _crossings(is_open: np.ndarray) -> np.ndarray:
    """Return the two ends, (2, 2, n), of some runs of closed pixels along rows and columns."""
    found = []
    for axis, lines in enumerate([is_open, is_open.T]):
        line, at = np.nonzero(lines[:, 1:] != lines[:, :-1])
        first = np.flatnonzero(lines[line, at][:-1] & (np.diff(line) == 0))
        ends = np.array([[at[first], line[first]], [at[first + 1] + 1, line[first]]])
        found.append(ends[:, :: 1 - 2 * axis])
    ends = np.concatenate(found, axis=2)
    return ends[..., :: ends.shape[2] // _CROSSINGS + 1]


def _held_out(walls: Walls, ends: np.ndarray, date: np.ndarray) -> np.ndarray:
    """Predict the values at some crossings' ends by the mean of a ring that reaches across.

    Return each ring's radius, the squared error with all its values, and that with one side's.
    """
    places, values, tree = date[:2], date[2], KDTree(date[:2].T, balanced_tree=False)
    pairs = np.unique(tree.query(ends.swapaxes(1, 2))[1], axis=1)
    pairs = pairs[:, walls.divide(places[:, pairs[0]], places[:, pairs[1]])]
    widths = np.hypot(*(places[:, pairs[0]] - places[:, pairs[1]]))
    held, radii = (
        np.tile(pairs.ravel(), len(_RADII)),
        np.outer(np.repeat(_RADII, 2), widths).ravel(),
    )
    centres, angles = places[:, held, None], np.linspace(0, math.tau, _DIRECTIONS, endpoint=False)
    rings = centres + radii[:, None] * np.array([np.cos(angles), np.sin(angles)])[:, None]
    miss, others = tree.query(np.moveaxis(rings, 0, -1))
    is_found = miss <= radii[:, None] / 2
    is_clear = is_found & ~walls.divide(centres, places[:, others])
    kept = is_clear.any(axis=1) & (is_found != is_clear).any(axis=1)
    errors = (values[others] - values[held, None])[kept]
    squares = (errors.mean(axis=1, where=used[kept]) ** 2 for used in (is_found, is_clear))
    return np.array([radii[kept], *squares])


def error_ratio(is_open: np.ndarray, walls: Walls, dates: list[np.ndarray]) -> float:
    """Return the held-out error at the coast with barriers over that without, or NaN."""
    if not (walls and (ends := _crossings(is_open)).size):
        return math.nan
    turns = ((ends[..., turn :: len(dates)], date) for turn, date in enumerate(dates) if date.size)
    found = np.hstack([np.zeros((3, 0)), *(_held_out(walls, *turn) for turn in turns)])
    radii, without, within = found
    if len(radii) < _FEWEST_HELD or not without.any():
        return math.nan
    # The large errors across wide lands must not hide what a narrow one does.
    is_narrow = radii <= np.sort(radii)[max(len(radii) // 2, _FEWEST_HELD - 1)]
    sums = np.array([[part.sum(), part[is_narrow].sum()] for part in (within, without)])
    return math.sqrt(np.min(sums[0] / sums[1].clip(1e-300), where=sums[1] > 0, initial=np.inf))


def unseen_basins(is_open: np.ndarray, dates: list[np.ndarray]) -> np.ndarray | None:
    """Mark the basins of some size that have no data, if there are any."""
    basins, count = ndimage.label(is_open)
    if count < 2:
        return None
    column, row = np.hstack(dates)[:2].astype(int)
    sizes = np.bincount(basins[is_open], minlength=count + 1)
    is_unseen = sizes >= _LEAST_BASIN * sizes.sum()
    is_unseen[basins[row, column]] = False
    return is_unseen[basins] if is_unseen.any() else None
