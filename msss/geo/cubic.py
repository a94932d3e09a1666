"""Cubic convolution (Keys, 1981) that passes through the values, and stops at gaps and edges."""

import numpy as np

from msss.runtime.compiled import kernel


@kernel
def _cubic(before: float, first: float, second: float, after: float, share: float) -> float:
    """Return the value at a `share` of the way from `first` to `second`, or NaN nearer a gap."""
    if np.isnan(first) or np.isnan(second):
        return first if share <= 0.5 else second
    rise = second - first
    start = 0.0 if np.isnan(before) else (second - before) / 2 - rise
    end = 0.0 if np.isnan(after) else (after - first) / 2 - rise
    return first + share * (rise + (1 - share) * (start * (1 - share) - end * share))


@kernel
def along_columns(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Interpolate each column of four values, at its share of the way between the middle two."""
    out = np.empty(len(shares))
    for i in range(len(shares)):
        out[i] = _cubic(values[0, i], values[1, i], values[2, i], values[3, i], shares[i])
    return out


@kernel
def on_grid(grid: np.ndarray, rows: np.ndarray, columns: np.ndarray, wraps: bool) -> np.ndarray:
    """Interpolate a grid at fractional indices. If it `wraps`, its first column follows its last.

    A place whose nearest cell is NaN, or beyond the grid, gets NaN.
    """
    out, taps = np.empty(len(rows)), np.empty((4, 4))
    height, width = grid.shape
    for i in range(len(rows)):
        top, left = int(np.floor(rows[i])), int(np.floor(columns[i]))
        for b in range(4):
            column = (left + b - 1) % width if wraps else left + b - 1
            for a in range(4):
                is_inside = 0 <= top + a - 1 < height and 0 <= column < width
                taps[a, b] = grid[top + a - 1, column] if is_inside else np.nan
        for a in range(4):
            taps[a, 0] = _cubic(taps[a, 0], taps[a, 1], taps[a, 2], taps[a, 3], columns[i] - left)
        out[i] = _cubic(taps[0, 0], taps[1, 0], taps[2, 0], taps[3, 0], rows[i] - top)
    return out
