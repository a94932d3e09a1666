"""The shape of the backgrounds' errors: their tails, and their spread over scales."""

from collections.abc import Sequence

import numpy as np

from msss.kernels import student_t
from msss.temporal.pyramid import Pyramid, Sites
from msss.temporal.tile import Background

#: A date with fewer values than this is not fitted, and says nothing of a window's errors.
LEAST_A_DATE = 12
#: What a window's dates have in common is measured on so many of them.
EXAMPLE_DATES = 7
_SAMPLED = 4000
# The variance of a long gap is in doubt too, so its errors never become normal.
_SUMMED_DF = 6


def residual_t_df(values: np.ndarray, background: Background) -> float:
    """Return the degrees of freedom of the Student's t that the residuals follow.

    A few places, such as the edges of clouds, err far more than the rest. Normal intervals would
    hold at 95% but be too wide in the middle, and so would the chance of passing a threshold.
    """
    some, scores = slice(None, None, values.shape[1] // _SAMPLED + 1), [np.zeros(0)]
    for row, mean, variance in zip(values, background.mean, background.variance, strict=True):
        seen = np.isfinite(row[some])
        if seen.sum() >= LEAST_A_DATE:
            residuals = (row[some] - mean[some])[seen]
            z = (residuals - residuals.mean()) / np.sqrt(variance[some][seen])
            scores.append(z / (z.std() or 1))
    return student_t.estimate_df(np.concatenate(scores))


def gap_t_df(t_df: float, values: np.ndarray, background: Background) -> list[float]:
    """Return the degrees of freedom of each date's errors, given those of the residuals.

    An error after a long gap is the sum of many steps, and so has lighter tails than one of them.
    """
    some = slice(None, None, values.shape[1] // _SAMPLED + 1)
    gaps, variances = np.isnan(values[:, some]), background.variance[:, some]
    usual = max(np.median(variances[~gaps]), 1e-30) if not gaps.all() else np.inf
    pairs = zip(gaps, variances, strict=True)
    steps = [np.median(row[gap]) / usual if gap.any() else 1 for gap, row in pairs]
    return np.clip(t_df * np.fmax(steps, 1), t_df, max(t_df, _SUMMED_DF)).tolist()


def level_variances(sites: Sites, fields: np.ndarray) -> np.ndarray:
    """Return the mean square of (sites, fields) as (levels, fields), finest first."""
    pyramid = Pyramid(sites)
    levels = zip(pyramid.split(fields.astype(np.float32)), pyramid.mass, strict=True)
    return np.array([mass @ level**2 / mass.sum() for level, mass in levels])


def shares_missed(
    sites: Sites, values: Sequence[np.ndarray], means: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the share of some dates' variance that their backgrounds miss, at several scales.

    The finest level comes first, then the others that have cells enough, and last all together.
    Only sites seen more than once are evidence. Without enough of them, the result is NaN.
    """
    again = sum(np.isfinite(row).astype(np.uint8) for row in values) > 1
    counts = np.array([np.count_nonzero(np.isfinite(row) & again) for row in values])
    dates = [date for date in np.argsort(-counts)[:EXAMPLE_DATES] if counts[date] >= LEAST_A_DATE]
    if not dates:
        return np.array([np.nan])
    levels, shares = 1 + int(np.log(counts[dates].min() / LEAST_A_DATE) / np.log(4)), []
    for date in dates:
        seen = np.isfinite(values[date]) & again
        both = np.column_stack([(values[date] - means[date])[seen], values[date][seen]])
        both -= both.mean(0)
        missed, whole = np.vstack([level_variances(sites[seen], both)[:levels], both.var(0)]).T
        shares.append(missed / np.maximum(whole, 1e-30))
    return np.median(shares, axis=0)
