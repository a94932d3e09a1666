"""A synthetic East + West albedo scene, in the layout of the GOES Surface Albedo product.

The published study's own files are not openly available. This stands in for them, at their size.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
from pyproj import CRS

from msss.geo import Projection, Region, get_region, view_zenith
from msss.io import NETCDF_LOCK
from msss.runtime.parallel import map_threads
from msss.studies.scene_fields import albedo, cloudiness

#: Albedo added for each degree of view zenith. The demo should recover it.
VIEW_ZENITH_BIAS = 0.001
NOISE_SD = 0.008

_UNBIASED_ZENITH = 50.0
_LARGEST_ZENITH = 70.0
_CLEAR_SHARE = 0.372
_OUTLIER_SHARE = 0.03
_HEIGHT_M = 35_786_023.0
_PIXEL_RADIANS = 56e-6
_OFF_DISK = 999.0
_FULL_COUNT, _FILL_COUNT = 254, 255
_LINES_AT_ONCE = 64  # for memory's sake


@dataclass(frozen=True)
class Satellite:
    """A satellite's pixel grid: line 0 is the south, and pixel 0 the east."""

    name: str
    lon: float
    nadir_pixel: float
    nadir_line: float

    @property
    def file_name(self) -> str:
        """The product's name for day 181 of 2000, marked as synthetic."""
        return f"SYNTHETIC_GSA_AlbedoProd_GOES_{-self.lon:03.0f}_VIS02_2000_181.nc"

    def lonlat(self, line: np.ndarray, pixel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the places of cells, in degrees; NaN off the disk."""
        step = _PIXEL_RADIANS * _HEIGHT_M
        return self._view.inverse(
            (self.nadir_pixel - pixel) * step, (line - self.nadir_line) * step
        )

    def cell(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the line and pixel, counted from 0, of the cells that hold these places."""
        x, y = np.array(self._view.forward(lon, lat)) / (_PIXEL_RADIANS * _HEIGHT_M)
        return np.rint(self.nadir_line + y), np.rint(self.nadir_pixel - x)

    @property
    def _view(self) -> Projection:
        return Projection(CRS(f"+proj=geos +h={_HEIGHT_M} +ellps=GRS80 +sweep=y +lon_0={self.lon}"))


# The nadir cells are inferred from the places of real pixels.
EAST = Satellite("GO08", -75.0, 2614.5, 2431.5)
WEST = Satellite("GO10", -135.0, 2620.5, 2090.5)


class SyntheticScene:
    """A landscape under clouds, which two satellites see. `seed` chooses both, and the noise."""

    def __init__(self, seed: int = 0) -> None:
        seeds = np.random.SeedSequence(seed).spawn(4)
        self.surface, self._weather = albedo(seeds[0]), cloudiness(seeds[1])
        self._seeds = {EAST: seeds[2].spawn(2), WEST: seeds[3].spawn(2)}
        self._clouds = {view: cloudiness(seed) for view, (_, seed) in self._seeds.items()}
        self._overcast: dict[Satellite, float] = {}

    def write(self, folder: Path, stride: int = 1) -> list[Path]:
        """Write the East and West files, cropped to the contiguous US, and return their paths.

        `stride` keeps one line and pixel in that many, for a smaller scene.
        """
        conus = get_region("conus")
        assert conus is not None
        return map_threads(partial(self._write, folder, conus, stride), (EAST, WEST))

    def truth(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Return the albedo without noise, as the satellite with the better view would see it."""
        return self._seen_at(lon, lat, best_zenith(lon, lat))

    def is_clouded(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Mark the places that are clear in neither of the files written."""
        hidden = [
            (self._cloud(satellite, lon, lat) >= self._overcast[satellite])
            | (view_zenith(lon, lat, satellite.lon) > _LARGEST_ZENITH)
            for satellite in (EAST, WEST)
        ]
        return hidden[0] & hidden[1]

    def _seen_at(self, lon: np.ndarray, lat: np.ndarray, zenith: np.ndarray) -> np.ndarray:
        return self.surface.at(lon, lat) + VIEW_ZENITH_BIAS * (zenith - _UNBIASED_ZENITH)

    def _cloud(self, satellite: Satellite, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        # The satellites look at different hours, so they share only part of their clouds.
        return self._weather.at(lon, lat) + 0.7 * self._clouds[satellite].at(lon, lat)

    def _write(self, folder: Path, conus: Region, stride: int, satellite: Satellite) -> Path:
        rng = np.random.default_rng(self._seeds[satellite][0])
        lines, pixels = (
            np.arange(np.nanmin(index) - 10, np.nanmax(index) + 11, stride)
            for index in satellite.cell(*conus.outline())
        )
        shape = len(lines), len(pixels)
        lon, lat, values, cloud = (np.full(shape, np.nan, np.float32) for _ in range(4))
        counted = np.zeros(shape, bool)
        for start in range(0, len(lines), _LINES_AT_ONCE):
            rows = slice(start, start + _LINES_AT_ONCE)
            lon[rows], lat[rows] = x, y = satellite.lonlat(lines[rows, None], pixels)
            zenith = view_zenith(x, y, satellite.lon)
            seen = zenith <= _LARGEST_ZENITH
            place = x[seen], y[seen]
            noise = rng.normal(0, NOISE_SD, seen.sum())
            values[rows][seen] = self._seen_at(*place, zenith[seen]) + noise
            cloud[rows][seen] = self._cloud(satellite, *place)
            counted[rows][seen] = conus.contains(*place)

        ragged = cloud + 0.3 * rng.standard_normal(shape, np.float32)
        overcast = self._overcast[satellite] = float(np.quantile(cloud[counted], _CLEAR_SHARE))
        # Cloud that escaped the mask, mostly at the edge of a gap, reads far too bright.
        bright = ragged > np.quantile(ragged[counted & (cloud < overcast)], 1 - _OUTLIER_SHARE)
        values[bright] = 0.51 + rng.exponential(0.15, bright.sum())

        rounded = np.rint(values.clip(0, 1) * _FULL_COUNT)
        counts = np.where(cloud < overcast, rounded, _FILL_COUNT).astype(np.uint8)
        _write_file(folder / satellite.file_name, satellite, lon, lat, counts)
        return folder / satellite.file_name


def best_zenith(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return the smaller of the two satellites' view zeniths, for which maps are drawn."""
    return np.minimum(view_zenith(lon, lat, EAST.lon), view_zenith(lon, lat, WEST.lon))


def _write_file(
    path: Path, satellite: Satellite, lon: np.ndarray, lat: np.ndarray, counts: np.ndarray
) -> None:
    dims = ("line", "pixel")
    with NETCDF_LOCK, netCDF4.Dataset(path, "w") as file:
        file.setncatts(
            {
                "product_name": "Global Surface Albedo",
                "nominal_ssp": satellite.lon,
                "avg_ssp_lon": 0.0,
                "geo_sat_id": satellite.name,
                "Year": 2000,
                "day_in_year_start": 181,
                "day_in_year_end": 190,
                "synthetic": "Made by msss demo. These values are not measurements.",
            }
        )
        for dim, size in zip(dims, counts.shape, strict=True):
            file.createDimension(dim, size)
        for name, units, degrees in (("latitude", "north", lat), ("longitude", "east", lon)):
            variable = file.createVariable(name, "f4", dims, zlib=True, complevel=1)
            variable.units = f"degrees_{units}"
            variable[:] = np.nan_to_num(degrees, nan=_OFF_DISK)
        variable = file.createVariable(
            "BHRiso", "u1", dims, zlib=True, complevel=1, fill_value=_FILL_COUNT
        )
        variable.setncatts(
            {
                "long_name": "White-sky albedo",
                "units": "p.n.",
                "scale_factor": np.float32(1 / _FULL_COUNT),
                "valid_min": np.uint8(0),
                "valid_max": np.uint8(_FULL_COUNT),
            }
        )
        variable.set_auto_maskandscale(False)
        variable[:] = counts
