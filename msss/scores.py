"""Scores of predictions against held-out values, in the data's units. Lower is better."""

from collections.abc import Iterable

import numpy as np
from sklearn import metrics

from msss.errors import InputError
from msss.model.predictive import Predictive


def summarize(predictive: Predictive, values: np.ndarray, level: float = 0.95) -> dict[str, float]:
    """Return the mean scores of a predictive distribution.

    Parameters
    ----------
    predictive : Predictive
        From `MSSS.predict_distribution`.
    values : array of shape (n,) or (n, 1)
        What was observed at the same points. Those that are NaN or masked are left out.
    level : float
        The probability of the central interval.

    Returns
    -------
    dict
        ``mse`` (squared units), ``mae``, ``crps``, ``interval_score``, and ``coverage``, the share
        of values inside the interval.
    """
    predictive, values = _observed(predictive, values)
    tail = (1 - level) / 2
    # The interval score is the sum of its two ends' quantile losses, over the tail probability.
    ends = zip(predictive.interval(level), (tail, 1 - tail), strict=True)
    losses = [metrics.mean_pinball_loss(values, end, alpha=alpha) for end, alpha in ends]
    return {
        "mse": float(metrics.mean_squared_error(values, predictive.mean)),
        "mae": float(metrics.mean_absolute_error(values, predictive.mean)),
        "crps": float(np.mean(predictive.crps(values))),
        "interval_score": float(sum(losses) / tail),
        "coverage": float(calibration(predictive, values, [level])[0]),
    }


def calibration(predictive: Predictive, values: np.ndarray, levels: Iterable[float]) -> np.ndarray:
    """Return the share of `values` inside the central interval of each probability in `levels`."""
    predictive, values = _observed(predictive, values)
    intervals = map(predictive.interval, levels)
    return np.array([np.mean((lower <= values) & (values <= upper)) for lower, upper in intervals])


def _observed(predictive: Predictive, values: np.ndarray) -> tuple[Predictive, np.ndarray]:
    values = predictive.aligned(values)
    seen = np.isfinite(values)
    if len(values) != len(predictive) or not seen.any():
        raise InputError(
            f"Cannot score {len(predictive):,} predictions against {len(values):,} values, "
            f"{np.count_nonzero(~seen):,} of them missing. Give what was observed at each point."
        )
    return (predictive, values) if seen.all() else (predictive[seen], values[seen])
