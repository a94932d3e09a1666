"""A series' variance, split among time scales from half a step upward."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

# exp(-_DECAY x²) is about the correlation, x knots apart, of noise interpolated between knots.
_DECAY = 1.2


def usual_step(days: np.ndarray) -> float:
    """Return the median step between some rising times, in days."""
    return float(np.median(np.diff(days))) if len(days) > 1 else 1.0


def time_scales(step: float, span: float) -> np.ndarray:
    """Return scales in days, each three times the last. Only the longest is over half the span."""
    return step / 2 * 3.0 ** np.arange(int(np.log(max(span / step, 1)) / np.log(3)) + 2)


def correlations(lags: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the correlation at some lags, with a last axis for the scales."""
    return np.exp(-_DECAY * (lags[..., None] / scales) ** 2)


class LagSpectrum(NamedTuple):
    """The `variances` at some time `scales`, of which the first is half a step."""

    scales: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(
        cls, days: np.ndarray, values: np.ndarray, weights: np.ndarray, step: float
    ) -> "LagSpectrum":
        """Fit the variogram of (dates, series) values with a mean of zero.

        What the variogram leaves of their mean square goes to the longest scale.
        """
        scales = time_scales(step, np.ptp(days))
        weights = np.asarray(weights, float)
        values = np.where(weights > 0, values, 0.0)
        weighted = weights * values
        pairs, squares = np.triu_indices(len(days), 1), (weighted * values) @ weights.T
        halves = ((squares + squares.T) / 2 - weighted @ weighted.T)[pairs]
        counts, lags = (weights @ weights.T)[pairs], days[pairs[1]] - days[pairs[0]]
        bins = np.round(2 * np.log2(np.maximum(lags / step, 0.25))).astype(int) + 4
        count, half, lag = np.array([np.bincount(bins, x) for x in (counts, halves, counts * lags)])
        variances, used = np.zeros(len(scales)), (count > 0) & (half > 0)
        if used.any():
            count, half, lag = count[used], half[used] / count[used], lag[used] / count[used]
            # Long lags have many pairs, but few that are independent.
            trust, unit = np.sqrt(count / (lag + step)), half.max()
            design = (1 - correlations(lag, scales[:-1])) * (trust * unit / half)[:, None]
            variances[:-1] = nnls(design, trust, maxiter=1000)[0] * unit
        square = (weighted * values).sum() / max(weights.sum(), 1e-30)
        variances[-1 if used.any() else 0] = max(square - variances.sum(), 0)
        return cls(scales, variances + 1e-30)

    def correlation(self, lags: np.ndarray) -> np.ndarray:
        """Return the correlation at some lags, in days."""
        return correlations(lags, self.scales) @ (self.variances / self.variances.sum())

    @property
    def lengths(self) -> np.ndarray:
        """How many steps make one independent sample, at each scale."""
        return np.maximum(np.sqrt(np.pi / _DECAY) * self.scales / (2 * self.scales[0]), 1)

    def inflation(self, frequencies: np.ndarray) -> np.ndarray:
        """Return the variance of a cycle's fitted amplitude, over what white noise would give."""
        passed = np.exp(-((np.pi * frequencies[:, None] * self.scales) ** 2) / _DECAY)
        return np.maximum(passed @ (self.lengths * self.variances) / self.variances.sum(), 1)
