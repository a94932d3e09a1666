"""Rows that share a place and covariates, merged into one.

Replicates are seldom independent: a file read twice, or a moored ship, repeats its error. Counted
row by row they would drive the noise variance towards zero. So the model sees each place's mean,
and estimates the noise of such means. A new observation's noise is that, plus the scatter within
places: an identity that holds however much of their error the replicates really share.
"""

import numpy as np

from msss.kernels.points import Points

# The correlation assumed among replicates' errors. It only weighs one place against another.
_SHARED = 0.25


def merge_replicates(points: Points) -> tuple[Points, np.ndarray, np.ndarray]:
    """Return one point for each place, and two values for each.

    They are the variance within the place at unit weight, and the assumed variance of its mean as
    a share of one row's.
    """
    same_cell = np.diff(points.codes) == 0
    if not same_cell.any():
        return points, np.zeros(len(points)), np.ones(len(points))
    # Single precision, because fixed columns can differ in the last bit from chunk to chunk.
    keys = np.vstack([points.columns[:-1].astype(np.float32), points.places, points.codes])
    order = np.lexsort(keys)
    table, keys = points.table[:, order], keys[:, order]
    firsts = np.flatnonzero(np.append(True, np.diff(keys).any(axis=0)))
    counts = np.diff(firsts, append=len(order))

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
    return Points.in_order(merged, points.codes[order[firsts]]), scatter, share
