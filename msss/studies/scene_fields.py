"""The made-up landscape and clouds behind the synthetic scene."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

_WEST, _NORTH, _SIZE = -135.0, 55.0, (35.0, 80.0)
_KM_PER_DEGREE = (111.0, 86.0)

# Longitude, latitude, half-widths in degrees, and how much brighter each patch is.
_PATCHES = (
    (-113.0, 34.0, 5.0, 3.0, 0.10),  # south-western deserts
    (-116.0, 40.0, 3.0, 3.0, 0.05),  # Great Basin
    (-113.6, 40.7, 0.45, 0.5, 0.17),  # salt flats
    (-106.3, 32.9, 0.25, 0.3, 0.17),  # gypsum dunes
    (-102.0, 38.0, 4.0, 8.0, 0.05),  # High Plains
    (-122.5, 45.0, 2.0, 5.0, -0.04),  # north-western forests
    (-90.0, 47.0, 6.0, 2.0, -0.03),  # northern forests
    (-81.0, 37.5, 4.0, 4.0, -0.02),  # Appalachians
)


@dataclass(frozen=True)
class SyntheticField:
    """Values on a longitude/latitude raster over North America, from north to south."""

    values: np.ndarray
    step: float

    def at(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Interpolate to places in degrees."""
        index = np.array([_NORTH - lat, lon - _WEST]) / self.step
        return ndimage.map_coordinates(self.values, index, order=1, mode="mirror")


def albedo(seed: np.random.SeedSequence) -> SyntheticField:
    """Return an albedo that is rough over the western ranges and smooth over the plains."""
    rng, step = np.random.default_rng(seed), 0.04
    lat, lon = np.ix_(*(np.arange(0, size, step) for size in _SIZE))
    lat, lon = _NORTH - lat, _WEST + lon

    def patch(lon_0: float, lat_0: float, wide: float, tall: float) -> np.ndarray:
        return np.exp(-(((lon - lon_0) / wide) ** 2)) * np.exp(-(((lat - lat_0) / tall) ** 2))

    broad = 0.12 + sum(gain * patch(*shape) for *shape, gain in _PATCHES)
    mountains = patch(-113, 41, 9, 12) + 0.4 * patch(-81, 37.5, 3, 4)
    texture = 0.07 * _noise(rng, step, 700, 1.3)
    texture += (0.035 + 0.19 * mountains) * _noise(rng, step, 200, 0.8)
    return SyntheticField(broad * np.exp(texture), step)


def cloudiness(seed: np.random.SeedSequence) -> SyntheticField:
    """Return a standard normal field whose high parts are banks of cloud with ragged edges."""
    return SyntheticField(_noise(np.random.default_rng(seed), 0.08, 600, 0.8), 0.08)


def _noise(rng: np.random.Generator, step: float, range_km: float, smoothness: float) -> np.ndarray:
    """Draw a field of unit variance with a Matérn spectrum."""
    shape = [len(np.arange(0, size, step)) for size in _SIZE]
    along_lat = fft.fftfreq(shape[0], step * _KM_PER_DEGREE[0])[:, None]
    along_lon = fft.rfftfreq(shape[1], step * _KM_PER_DEGREE[1])
    amplitude = (1 + range_km**2 * (along_lat**2 + along_lon**2)) ** (-(1 + smoothness) / 2)
    field = fft.irfft2(fft.rfft2(rng.standard_normal(shape)) * amplitude, s=shape)
    return (field - field.mean()) / field.std()
