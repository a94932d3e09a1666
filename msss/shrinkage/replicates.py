"""Rows that share a place and covariates, merged into one.

Replicates are seldom independent: a file read twice, or a moored ship, repeats its error. Counted
row by row they would drive the noise variance towards zero. So the model sees each place's mean,
and estimates the noise of such means. A new observation's noise is that, plus the scatter within
places: an identity that holds however much of their error the replicates really share.
"""

from typing import NamedTuple

import numpy as np

from msss.kernels.points import Points
from msss.shrinkage.layout import Levels, run_edges

# The correlation assumed among replicates' errors. It only weighs one place against another.
_SHARED = 0.25
# Near copies are told by a range of distances, this many times as long as it starts, that holds
# under this share of the steps between sites.
_GAP, _IN_GAP, _FEWEST_SITES = 3.0, 0.05, 5
# A mean square of differences, in units of the data's variance, that is not worth resolving.
_NEGLIGIBLE = 1e-4


class Merged(NamedTuple):
    """One point for each place.

    Attributes
    ----------
    points : Points
    of_row : ndarray
        The point that each row went into.
    scatter, share : ndarray
        The variance within each place at unit weight, and the assumed variance of its mean as a
        share of one row's.
    """

    points: Points
    of_row: np.ndarray
    scatter: np.ndarray
    share: np.ndarray


def copy_radius(points: Points) -> float:
    """Return the distance within which points are copies of one site, or 0 if there is none.

    Such copies form small clusters, far apart, within which place says nothing about the value.
    """
    steps, values = np.hypot(*np.diff(points.places)), points.columns[-1]
    ordered = np.sort(steps[steps > 0])
    above = len(ordered) - 1 - np.arange(len(ordered))
    in_gap = ordered.searchsorted(_GAP * ordered) - 1 - np.arange(len(ordered))
    clear = (in_gap <= _IN_GAP * above) & (above >= _FEWEST_SITES) & (above < 0.95 * len(ordered))
    if not clear.any():
        return 0.0
    radius = np.sqrt(_GAP) * ordered[np.argmax(clear[:-1] * ordered[1:] / ordered[:-1])]
    linked = steps <= radius
    firsts = np.flatnonzero(np.append(True, ~linked))
    counts = np.diff(firsts, append=len(values))
    low, high = (end.reduceat(points.places, firsts, axis=1) for end in (np.minimum, np.maximum))
    widths = np.hypot(*(high - low))
    if 5 * np.median(widths[widths > 0]) > np.median(steps[~linked]):
        return 0.0
    offsets = values - np.repeat(np.add.reduceat(values, firsts) / counts, counts)
    # Without structure, a step from one point to the next is as large as any within the cluster.
    lacking = 1.4 * offsets @ offsets - np.sum(np.diff(values)[linked] ** 2)
    return radius if lacking < _NEGLIGIBLE * len(values) else 0.0


def gather_copies(points: Points, joined: np.ndarray) -> Points:
    """Return the points with each run whose steps are all `joined` moved to one place."""
    firsts = np.flatnonzero(np.append(True, ~joined))
    counts, table = np.diff(firsts, append=len(points)), points.table.copy()
    table[:2] = np.minimum.reduceat(table[:2], firsts, axis=1).repeat(counts, axis=1)
    return Points.in_order(table, points.codes[firsts].repeat(counts))


def in_fixed_order(levels: Levels, radius: float, points: Points) -> Points:
    """Return points in an order that does not depend on how they came, near copies gathered."""
    if len(run_edges(points.codes)) <= len(points):
        order = np.lexsort([*points.table[::-1], points.codes])
        points = Points.in_order(points.table[:, order], points.codes[order])
    if not radius:
        return points
    same_leaf = np.diff(points.codes >> levels.shift(0)) == 0
    return gather_copies(points, same_leaf & (np.hypot(*np.diff(points.places)) <= radius))


def merge_replicates(points: Points, apart: np.ndarray) -> Merged | None:
    """Merge the rows of each place, if any has several. Those `apart` join only their equals."""
    if np.diff(points.places).any(axis=0).all():
        return None
    own = np.where(apart, points.columns[-1], 0)
    keys = np.vstack([own, apart, points.columns[:-1], points.places, points.codes])
    order = np.lexsort(keys)
    table, starts = points.table[:, order], np.append(True, np.diff(keys[:, order]).any(axis=0))
    firsts, of_row = np.flatnonzero(starts), np.empty(len(order), np.int64)
    counts, of_row[order] = np.diff(firsts, append=len(order)), np.cumsum(starts) - 1

    weights, values, merged = table[2], table[-1], table[:, firsts]
    total = np.add.reduceat(weights, firsts)
    offsets = values - np.repeat(merged[-1], counts)
    shift = np.add.reduceat(weights * offsets, firsts) / total
    scatter = np.add.reduceat(weights * (offsets - np.repeat(shift, counts)) ** 2, firsts) / counts
    merged[-1] += shift
    # The weighted mean of the weights, so that a poor replicate does not spoil a good one.
    typical = np.add.reduceat(weights**2, firsts) / total
    share = _SHARED + (1 - _SHARED) / counts
    merged[2] = np.where(counts > 1, typical / share, merged[2])
    return Merged(Points.in_order(merged, points.codes[order[firsts]]), of_row, scatter, share)
