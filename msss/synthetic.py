"""Small synthetic data sets, for trying msss and for the examples of the manual."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

from msss.geo import view_zenith

_LIMITS = (-104.0, -92.0), (33.0, 41.0)


def cube(
    days: int = 8, *, cloud: float = 0.4, spacing: float = 0.1, random_state: int = 0
) -> xr.Dataset:
    """Return daily land temperature under clouds, over the southern Great Plains.

    Parameters
    ----------
    days : int
        How many days, from 1 July 2024.
    cloud : float
        The share of all cells that clouds hide.
    spacing : float
        The side of a cell, in degrees.
    random_state : int
        The seed.

    Returns
    -------
    xarray.Dataset
        ``temperature`` (K, with noise, and NaN under cloud) and the ``truth`` (K, complete and
        without noise), on (time, lat, lon).
    """
    rng = np.random.default_rng(random_state)
    lon, lat = (np.arange(low, high + spacing / 2, spacing).round(6) for low, high in _LIMITS)
    shape = (days, lat.size, lon.size)
    ground = _texture(rng, (1, *shape[1:]), 0, np.array([0.12, 0.3, 0.8]) / spacing)
    weather = _texture(rng, shape, 1, np.array([0.8, 1.6]) / spacing)
    truth = 303 - 0.5 * (lat[:, None] - lat.mean()) + 2.5 * ground + 1.5 * weather
    clouds = _texture(rng, shape, 0, np.array([0.1, 0.3, 0.7]) / spacing)
    is_clear = clouds >= np.quantile(clouds, cloud)
    observed = np.where(is_clear, truth + rng.normal(0, 0.3, shape), np.nan)
    dims, attrs = ("time", "lat", "lon"), {"long_name": "Synthetic land temperature", "units": "K"}
    return xr.Dataset(
        {"temperature": (dims, observed, attrs), "truth": (dims, truth, attrs)},
        {"time": pd.date_range("2024-07-01", periods=days), "lat": lat, "lon": lon},
        {"synthetic": "Made by msss.synthetic. These values are not measurements."},
    )


def scene(*, cloud: float = 0.4, spacing: float = 0.1, random_state: int = 0) -> xr.Dataset:
    """Return one day, on (lat, lon). The arguments and variables are those of `cube`."""
    return cube(1, cloud=cloud, spacing=spacing, random_state=random_state).isel(time=0)


def east_and_west(*, random_state: int = 0) -> tuple[xr.Dataset, xr.Dataset]:
    """Return one day as two geostationary satellites see it, which overlap in the middle.

    Both read 0.05 K colder for each degree of view zenith over 45, and West reads 2 K warmer.
    The variables are those of `cube`.
    """
    day, rng = scene(cloud=0.15, random_state=random_state), np.random.default_rng(random_state)
    views = ("East", -75.0, 0, day.lon > -100), ("West", -137.0, 2, day.lon < -96)
    pair = []
    for platform, longitude, offset, in_view in views:
        angle = view_zenith(day.lon.values, day.lat.values[:, None], longitude)
        values = day.truth.values + offset - 0.05 * (angle - 45) + rng.normal(0, 0.3, angle.shape)
        seen = day.temperature.copy(data=values).where(day.temperature.notnull() & in_view)
        attrs = {"title": "Synthetic ABI-L2-", "nominal_satellite_subpoint_lon": longitude}
        pair.append(day.assign(temperature=seen).assign_attrs(attrs, platform=platform))
    return pair[0], pair[1]


def _texture(
    rng: np.random.Generator, shape: tuple[int, ...], days: float, widths: np.ndarray
) -> np.ndarray:
    """Return noise of unit variance, smoothed over some days and over each width, in cells."""
    total = np.zeros(shape)
    for width in widths:
        smooth = ndimage.gaussian_filter(rng.normal(size=shape), (days, width, width))
        total += width**0.5 * smooth / smooth.std()
    return (total - total.mean()) / total.std()
