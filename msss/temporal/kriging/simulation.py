"""Draws of the field before any data, as sums of waves, which can be read at any point."""

import numpy as np
from scipy import special, stats

from msss.kernels.hashing import mix
from msss.temporal.kriging.covariance import ACROSS, ALONG, LASTING, PASSING, RATE, SMOOTH

# So many draws share their waves, of which each part of each scale has so many.
_DRAWS_AT_ONCE, _WAVES = 25, 48
_POINTS_AT_ONCE = 256


def prior_draws(scales: np.ndarray, points: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return `count` draws of the field, a row a point."""
    fields = np.empty((len(points), count))
    for first in range(0, count, _DRAWS_AT_ONCE):
        rng, some = np.random.default_rng([seed, 1, first]), slice(first, first + _DRAWS_AT_ONCE)
        frequencies, sd = _waves(scales, rng)
        sizes = (sd * rng.standard_normal((_DRAWS_AT_ONCE, 2, len(sd)))).astype(np.float32)
        of_cosines, of_sines = sizes[: count - first].transpose(1, 2, 0)
        for start in range(0, len(points), _POINTS_AT_ONCE):
            turns = points[start : start + _POINTS_AT_ONCE] @ frequencies
            # Single precision is far quicker, and enough once whole turns are taken off.
            angles = (turns - np.rint(turns)).astype(np.float32) * np.float32(2 * np.pi)
            waves = np.cos(angles) @ of_cosines + np.sin(angles) @ of_sines
            fields[start : start + _POINTS_AT_ONCE, some] = waves
    return fields


def _waves(scales: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return waves' frequencies, in turns for a unit of each axis, and their amplitudes' sd.

    The spectrum is Student's t with 3 degrees in space, and in time a reweighted Cauchy.
    Kriging misses mostly the tails in space, so these are sampled more often, and weighted down.
    """
    shape = len(scales), 2, _WAVES
    level, in_time = (np.arange(_WAVES) + rng.random((2, *shape))) / _WAVES
    radius = np.sqrt(stats.f.isf(level**3, 3, 3))
    directions = rng.standard_normal((3, *shape))
    directions /= np.linalg.norm(directions, axis=0)
    in_space = directions * radius * np.sqrt(scales.T[[ACROSS, ACROSS, ALONG], :, None, None])
    cauchy = np.tan(np.pi * (rng.permuted(in_time, axis=-1) - 0.5)) * np.array([[0], [1]])
    rates = scales[:, RATE, None, None] * cauchy
    shares = 3 * level**2 / _WAVES
    odds = scales[:, SMOOTH, None]
    shares[:, 1] *= (1 + 2 * odds / (1 + cauchy[:, 1] ** 2)) / (1 + odds)
    variance = scales[:, [LASTING, PASSING], None] * shares
    return np.vstack([in_space, [rates]]).reshape(4, -1) / (2 * np.pi), np.sqrt(variance).ravel()


def keyed_noise(keys: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Return standard normal numbers that depend only on the key, the draw and the seed."""
    draws = mix(np.arange(count, dtype=np.uint64) + mix(np.array([seed], np.uint64)))
    return special.ndtri(((mix(keys[:, None] + draws) >> np.uint64(12)) + 0.5) / 2.0**52)
