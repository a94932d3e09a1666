"""Choose r and C of the `fontana-sanso` priors from the test of one column against none."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from msss.errors import InputError
from msss.priors.g_priors import FontanaSanso, log_split_odds
from msss.priors.options import check_number


class Calibration(NamedTuple):
    """The `r` of the `fontana-sanso` prior on g and the `log10_c` of its prior on models."""

    r: float
    log10_c: float


def calibrate(
    n: int = 10_000, false_positive_rate: float = 0.05, *, r: float | None = None
) -> Calibration:
    """Return r and C at which a useless column is accepted at the given rate.

    Every pair with the same rate has the same power, so one of the two must be chosen.

    Parameters
    ----------
    n : int
        The sample size at which the rate holds. It is lower in larger samples.
    false_positive_rate : float
        The chance that one useless column beats the intercept alone.
    r : float, optional
        If given, C is solved for. If not, the model prior is flat (even odds at this n) and r is
        solved for.

    Examples
    --------
    >>> round(calibrate().r, 3)
    0.594
    """
    check_number("n", n, above=3)
    rate = check_number("false_positive_rate", false_positive_rate, above=0, below=1)
    log_s = math.log1p(stats.f.isf(rate, 1, n - 2) / (n - 2))
    if r is None:
        lowest, highest = math.log(2 + 1e-9) / math.log(n), 1 - 1e-6
        if _log_bayes_factor(n, lowest, log_s) * _log_bayes_factor(n, highest, log_s) > 0:
            raise InputError(
                f"No r gives a false-positive rate of {rate:g} at n={n} with even prior odds. "
                "Give r, and C is solved for."
            )
        r = optimize.brentq(lambda r: _log_bayes_factor(n, r, log_s), lowest, highest)
    log_odds = _log_bayes_factor(n, r, log_s)
    return Calibration(r, (log_odds - log_split_odds(n, 0.0)) / math.log(10))


def false_positive_rate(n: int, r: float, log10_c: float | None = None) -> float:
    """Return the chance that a useless column is accepted.

    The prior odds against it are C n^(log n), with no floor, or even if `log10_c` is None.
    """
    return float(stats.f.sf(_threshold(n, r, log10_c), 1, n - 2))


def power(n: int, r: float, log10_c: float | None = None, *, effect: float) -> float:
    """Return the chance of accepting a column of unit variance with coefficient `effect`·σ."""
    noncentrality = n * effect**2
    if noncentrality == 0:
        return false_positive_rate(n, r, log10_c)
    return float(stats.ncf.sf(_threshold(n, r, log10_c), 1, n - 2, noncentrality))


def _log_bayes_factor(n: int, r: float, log_s: float) -> float:
    value = FontanaSanso(r).log_bayes_factor(n=n, q=1, p=1, log_s=log_s)
    if np.isinf(value):
        raise InputError(f"r={r:g} allows no column at n={n}, since n^r ≤ 2. Give a larger r.")
    return float(value)


def _threshold(n: int, r: float, log10_c: float | None) -> float:
    """Return the F statistic above which the column is the more probable model."""
    log_odds = 0.0 if log10_c is None else log_split_odds(n, log10_c)
    log_s = 2 * (log_odds - _log_bayes_factor(n, r, 0.0)) / (n - n**r)
    return (n - 2) * math.expm1(min(log_s, 600.0))
