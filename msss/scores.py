"""Scores of predictions against held-out values, in the data's units. Lower is better."""

from collections.abc import Iterable

import numpy as np

from msss.predictive import Predictive


def summarize(predictive: Predictive, values: np.ndarray, level: float = 0.95) -> dict[str, float]:
    """Return the mean scores of a predictive distribution.

    Parameters
    ----------
    predictive : Predictive
        From `MSSS.predict_distribution`.
    values : array of shape (n,)
        What was observed at the same points.
    level : float
        The probability of the central interval.

    Returns
    -------
    dict
        ``mse`` (squared units), ``mae``, ``crps``, ``interval_score``, and ``coverage``, the share
        of values inside the interval.
    """
    import scoringrules

    values = np.asarray(values, float)
    errors = predictive.mean - values
    lower, upper = predictive.interval(level)
    interval = scoringrules.interval_score(values, lower, upper, 1 - level, backend="numpy")
    return {
        "mse": float(np.mean(errors**2)),
        "mae": float(np.mean(np.abs(errors))),
        "crps": float(np.mean(predictive.crps(values))),
        "interval_score": float(np.mean(interval)),
        "coverage": float(calibration(predictive, values, [level])[0]),
    }


def calibration(predictive: Predictive, values: np.ndarray, levels: Iterable[float]) -> np.ndarray:
    """Return the share of `values` inside the central interval of each probability in `levels`."""
    intervals = map(predictive.interval, levels)
    return np.array([np.mean((lower <= values) & (values <= upper)) for lower, upper in intervals])
