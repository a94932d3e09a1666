"""The synthetic one-dimensional data of Fontana and Sansó's hinge and tree experiments."""

import numpy as np

from msss.model.predictive import Predictive
from msss.model.scale import Scale

SAMPLE_SIZES = (1_000, 5_000, 10_000, 50_000, 100_000, 500_000, 1_000_000)
# Cell centres, which keep clear of the jumps at 2, 4 and 6.
GRID = (np.arange(10_000) + 0.5) / 1000


def true_curve(x: np.ndarray) -> np.ndarray:
    """Return the function on [0, 10] whose four pieces differ in roughness."""
    wave = np.sin(2 * np.pi * x)
    pieces = [wave, -(abs(np.sin(x - 3)) ** 3), 5 * abs(np.sin(x - 5))]
    return 5 + np.select([x < 2, x < 4, x < 6], pieces, -x * wave)


def noisy_sample(n: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return X of shape (n, 1) and y with unit noise. A larger sample extends a smaller one."""
    places, noise = np.random.default_rng(seed).spawn(2)
    x = places.uniform(0, 10, n)
    return x[:, None], true_curve(x) + noise.standard_normal(n)


def errors_on_grid(mean: np.ndarray, sd: np.ndarray) -> tuple[float, float]:
    """Return the MSE and CRPS against the true curve of normal predictions on `GRID`."""
    truth = true_curve(GRID)
    crps = Predictive(Scale.of(None, None), mean, np.zeros_like(sd), sd**2).crps(truth)
    return float(np.mean((mean - truth) ** 2)), float(np.mean(crps))
