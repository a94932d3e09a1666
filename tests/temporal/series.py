"""Synthetic series with clouds."""

import numpy as np
from scipy.ndimage import gaussian_filter

from msss.temporal import Background, Sites, backgrounds


def smooth(rng, shape, widths):
    field = gaussian_filter(rng.normal(size=shape), widths, mode="wrap")
    return field / field.std()


def weather(rng, dates=12, shape=(24, 32), memory=1.5):
    """Lasting rough ground, drifting weather and a little noise."""
    ground = 3 * smooth(rng, shape, 0.6)
    drift = smooth(rng, (dates, *shape), (memory, 3, 3))
    return ground + drift + 0.1 * rng.normal(size=drift.shape)


def clouds(rng, shape, share=0.3):
    field = smooth(rng, shape, (0, 3, 3))
    return field < np.quantile(field, share)


def solved(cube, days=None, wraps=False):
    days = np.arange(len(cube)) if days is None else days
    sites = Sites.of_mask(np.ones(cube.shape[1:], bool), wraps)
    parts = [part for _, part in backgrounds(cube.reshape(len(cube), -1), days, sites)]
    return Background(*np.concatenate(parts, 1).reshape(-1, *cube.shape))


def rms(errors):
    return np.sqrt(np.mean(errors**2))
