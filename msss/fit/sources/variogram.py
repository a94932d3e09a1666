"""How much a source's values differ with distance, or its level with time."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls


class Variogram(NamedTuple):
    """A `nugget`, plus Gaussian variograms with some `lengths` and `sills`."""

    nugget: float
    lengths: np.ndarray = np.zeros(0)
    sills: np.ndarray = np.zeros(0)

    @classmethod
    def of(
        cls, lags: np.ndarray, changes: np.ndarray, spacing: float, reach: float
    ) -> "Variogram | None":
        """Fit the changes over some lags above zero, between points that are `spacing` apart.

        Beyond the longest lag, it goes on rising up to `reach`.
        """
        if not changes.any():
            return None
        bins = np.unique(np.rint(2 * np.log2(lags / spacing)), return_inverse=True)[1]
        counts = np.bincount(bins)
        lag = np.bincount(bins, lags) / counts
        half_square = [np.mean(clipped(changes[bins == k]) ** 2) / 2 for k in range(len(counts))]
        # A bin of a few pairs may be near zero by chance, and must not then rule the fit.
        usual = np.average(half_square, weights=counts)
        expected = (counts * half_square + usual) / (counts + 1)
        lengths = 1.5 * spacing * 2.0 ** np.arange(np.log2(lag.max() / spacing))
        basis = np.column_stack([np.ones(len(lag)), -np.expm1(-((lag[:, None] / lengths) ** 2))])
        weights = np.sqrt(counts.clip(max=1000)) / expected
        fit = nnls(basis * weights[:, None], half_square * weights, maxiter=1000)[0]
        longest = max(lag.max(), spacing)
        beyond = 2 * longest * 2.0 ** np.arange(np.log2(max(reach / longest / 2, 1)))
        sills = np.append(fit[1:], np.full(len(beyond), fit[-3:].mean()))
        # No fit can tell a nugget that is small beside the change from one point to the next.
        nugget = max(fit[0], 0.1 * np.interp(spacing, lag, expected))
        return cls(float(nugget), np.append(lengths, beyond), sills)

    def signal(self, lags: np.ndarray | float) -> np.ndarray:
        """Return half the variance of a change over some lags, without the nugget."""
        total = np.zeros(np.shape(lags))
        for length, sill in zip(self.lengths, self.sills, strict=True):
            if sill:
                total -= sill * np.expm1(-((lags / length) ** 2))
        return total

    def whole(self, lags: np.ndarray) -> np.ndarray:
        """Return half the variance of a change over some lags."""
        return self.signal(lags) + self.nugget * (lags > 0)


def clipped(deviations: np.ndarray) -> np.ndarray:
    """Return deviations with the wild ones drawn in, to about four sd if they are normal."""
    sizes = np.abs(deviations)
    limit = 2.5 * np.partition(sizes, rank := int(0.9 * len(sizes)))[rank]
    return deviations.clip(-limit, limit) if limit else deviations
