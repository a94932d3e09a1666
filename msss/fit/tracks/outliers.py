"""Rows that their neighbours in space and time contradict."""

import numpy as np
from scipy import stats

from msss.model.survey import fences
from msss.shrinkage.outliers import FEWEST_POINTS, OUTLIER_FROM
from msss.temporal.kriging.model import Kriging, Process
from msss.temporal.kriging.rows import Neighbours, TrackRows

_ROUNDS = 3


def suspects(rows: TrackRows, known: TrackRows, metrics: np.ndarray) -> np.ndarray:
    """Mark the rows that are far from the median of the nearest of them and of the `known` ones."""
    pool = TrackRows.merged([known, rows])
    if pool.size <= FEWEST_POINTS or not rows.size:
        return np.zeros(rows.size, bool)
    search, usual = Neighbours(pool.points, metrics[:1]), pool.take(slice(2000))

    def deviations(some: TrackRows) -> np.ndarray:
        near = search.find(some.points, [FEWEST_POINTS + 1])[0]
        middle = np.partition(pool.values[near], FEWEST_POINTS // 2)[:, FEWEST_POINTS // 2]
        return np.abs(some.values - middle) * np.sqrt(some.weights.clip(max=1))

    sizes, (low, high) = deviations(usual), fences(usual.values)
    sd = np.median(sizes[sizes > 0]) / stats.norm.ppf(0.75) if sizes.any() else np.inf
    return (deviations(rows) > OUTLIER_FROM * sd) | (rows.values < low) | (rows.values > high)


def outliers_among(
    rows: TrackRows, marked: np.ndarray, known: TrackRows, process: Process
) -> np.ndarray:
    """Return which of the `marked` rows the others cannot explain.

    Those that pass then vouch for their neighbours, so that a real peak is regained from its foot.
    """
    marked = marked.copy()
    for _ in range(_ROUNDS if marked.any() else 0):
        judged = rows.take(marked)
        kriging = Kriging(process, TrackRows.merged([known, rows.take(~marked)]))
        mean, variance, local = kriging.predict(judged.points, judged.columns)
        limit = OUTLIER_FROM * np.sqrt(variance + local * process.noise_of(judged))
        marked[marked] = is_far = np.abs(judged.values - mean) > limit
        if is_far.all() or not is_far.any():
            break
    return marked
