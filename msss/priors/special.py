"""Differences of log-gamma functions that keep their digits when the arguments are huge."""

import math

import numpy as np

from msss.runtime.compiled import kernel

_STIRLING_FROM = 15.0


@kernel
def _stirling_remainder(x: float) -> float:
    y = 1.0 / (x * x)
    return (1 / 12 - y * (1 / 360 - y * (1 / 1260 - y * (1 / 1680 - y / 1188)))) / x


@kernel
def log_rising_excess(x: float, k: float) -> float:
    """Return log(Γ(x+k) / (Γ(x) x^k)), which tends to 0 as x grows."""
    if x < _STIRLING_FROM:
        return math.lgamma(x + k) - math.lgamma(x) - k * math.log(x)
    remainder = _stirling_remainder(x + k) - _stirling_remainder(x)
    return (x + k - 0.5) * math.log1p(k / x) - k + remainder


@kernel
def log_rising(x: float, k: float) -> float:
    """Return log(Γ(x+k) / Γ(x))."""
    return k * math.log(x) + log_rising_excess(x, k)


@kernel
def log_beta(a: float, b: float) -> float:
    """Return log B(a, b)."""
    small, large = min(a, b), max(a, b)
    if small < _STIRLING_FROM:
        return math.lgamma(small) - log_rising(large, small)
    remainder = _stirling_remainder(a) + _stirling_remainder(b) - _stirling_remainder(a + b)
    entropy = a * math.log1p(b / a) + b * math.log1p(a / b)
    return 0.5 * math.log(2 * math.pi * (1 / a + 1 / b)) - entropy + remainder


@kernel
def log_rising_each(x: np.ndarray, k: np.ndarray) -> np.ndarray:
    """Apply `log_rising` to two vectors."""
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = log_rising(x[i], k[i])
    return out


@kernel
def log_beta_binomial(a: float, log_b: float, k: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Return log(B(a+k, b+j) / B(a, b)), where b itself may be too large for a float."""
    b = math.exp(min(log_b, 600.0))
    log_ratio = math.log1p(a / b)
    out = np.empty(len(k))
    for i in range(len(k)):
        powers = k[i] * (log_b + log_ratio) + j[i] * log_ratio
        excess = log_rising_excess(b, j[i]) - log_rising_excess(a + b, k[i] + j[i])
        out[i] = log_rising(a, k[i]) - powers + excess
    return out
