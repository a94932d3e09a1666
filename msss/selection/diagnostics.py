"""Whether chains have mixed, after Vehtari et al. (2021). Draws have shape (chain, draw)."""

import numpy as np
from scipy import fft, special, stats

_BATCHES_A_CHAIN = 16


def r_hat_and_ess(draws: np.ndarray) -> tuple[float, float]:
    """Return the rank-normalised split R-hat and the bulk effective sample size."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    if halves.min() == halves.max():
        return 1.0, float(halves.size)
    ranks = stats.rankdata(halves).reshape(halves.shape)
    scores = special.ndtri((ranks - 0.375) / (halves.size + 0.25))
    means = scores.mean(axis=1, keepdims=True)
    length = fft.next_fast_len(2 * half)
    spectrum = np.mean(abs(fft.rfft(scores - means, length)) ** 2, axis=0)
    autocovariance = fft.irfft(spectrum, length)[:half] / half
    within = max(autocovariance[0] * half / (half - 1), 1e-12)
    pooled = autocovariance[0] + means.var(ddof=1)
    correlation = 1 - (within - autocovariance) / pooled
    correlation[0] = 1
    # Geyer's rule: sums of neighbouring lags are positive and falling until noise takes over.
    pairs = correlation[: half // 2 * 2].reshape(-1, 2).sum(axis=1)
    time = 2 * np.minimum.accumulate(pairs).clip(0).sum() - 1
    return float(np.sqrt(pooled / within)), halves.size / max(time, 1 / np.log10(halves.size))


def frequency_errors(labels: np.ndarray, n_labels: int) -> np.ndarray:
    """Return the Monte Carlo standard error of each label's frequency, by batch means."""
    batches = [part for chain in labels for part in np.array_split(chain, _BATCHES_A_CHAIN)]
    total, squares = np.zeros(n_labels), np.zeros(n_labels)
    for batch in batches:
        frequency = np.bincount(batch, minlength=n_labels) / len(batch)
        total += frequency
        squares += frequency**2
    variance = (squares - total**2 / len(batches)).clip(0) / (len(batches) - 1)
    return np.sqrt(variance / len(batches))
