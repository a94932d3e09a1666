"""Small synthetic data sets, for trying msss and for the examples of the manual."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

_WEST, _SOUTH, _EAST, _NORTH = -104.0, 33.0, -92.0, 41.0


def cube(days: int = 8, *, cloud: float = 0.4, random_state: int = 0) -> xr.Dataset:
    """Return daily land temperature under clouds, over the southern Great Plains.

    Parameters
    ----------
    days : int
        How many days, from 1 July 2024.
    cloud : float
        The share of all cells that clouds hide.
    random_state : int

    Returns
    -------
    xarray.Dataset
        ``temperature`` (K, with noise, and NaN under cloud) and the ``truth`` (K, complete and
        without noise), on (time, lat, lon) in cells of 0.1°.
    """
    rng = np.random.default_rng(random_state)
    lon, lat = np.linspace(_WEST, _EAST, 121).round(1), np.linspace(_SOUTH, _NORTH, 81).round(1)
    shape = (days, lat.size, lon.size)
    ground = _texture(rng, (1, *shape[1:]), 0, (1.2, 3, 8))
    weather = _texture(rng, shape, 1, (8, 16))
    truth = 303 - 0.5 * (lat[:, None] - lat.mean()) + 2.5 * ground + 1.5 * weather
    clouds = _texture(rng, shape, 0, (1, 3, 7))
    is_clear = clouds >= np.quantile(clouds, cloud)
    observed = np.where(is_clear, truth + rng.normal(0, 0.3, shape), np.nan)
    dims, attrs = ("time", "lat", "lon"), {"long_name": "Synthetic land temperature", "units": "K"}
    return xr.Dataset(
        {"temperature": (dims, observed, attrs), "truth": (dims, truth, attrs)},
        {"time": pd.date_range("2024-07-01", periods=days), "lat": lat, "lon": lon},
        {"synthetic": "Made by msss.synthetic. These values are not measurements."},
    )


def scene(*, cloud: float = 0.4, random_state: int = 0) -> xr.Dataset:
    """Return one day of a `cube`, on (lat, lon)."""
    return cube(1, cloud=cloud, random_state=random_state).isel(time=0)


def _texture(
    rng: np.random.Generator, shape: tuple[int, ...], days: float, widths: tuple[float, ...]
) -> np.ndarray:
    """Return noise of unit variance, smoothed over some days and over each width, in cells."""
    total = np.zeros(shape)
    for width in widths:
        smooth = ndimage.gaussian_filter(rng.normal(size=shape), (days, width, width))
        total += width**0.5 * smooth / smooth.std()
    return (total - total.mean()) / total.std()
