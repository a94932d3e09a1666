"""Areas of interest: named ones, boxes and polygons."""

import os
import threading
from functools import cache
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import ArrayLike
from scipy import ndimage

from msss.errors import InputError, unknown_name
from msss.geo import borders
from msss.geo.areas import area_of
from msss.geo.sphere import fold_longitudes, wrap_longitude
from msss.geo.vector import read_features

NAMED = {
    "conus": borders.conus,
    "land": borders.land,
    "ocean": lambda: shapely.box(-180, -90, 180, 90) - borders.land(),
}
_CELLS = 512
_OUTSIDE, _INSIDE, _ON_EDGE = 0, 1, 2
# GEOS builds a prepared geometry's index on first use, which threads must not share.
_geos_lock = threading.Lock()


class Region:
    """An area in longitude (-180 to 180) and latitude, its edge included."""

    def __init__(self, name: str, geometry: shapely.Geometry, file: str | None = None) -> None:
        self.name = name
        self.file = file
        self.geometry = geometry
        west, south, east, north = geometry.bounds
        self._origin = np.array([west, south])
        self._step = np.array([east - west, north - south]) / _CELLS
        self._cells = self._classify_cells()

    def __repr__(self) -> str:
        return f"Region({self.name!r})"

    def contains(self, lon: ArrayLike, lat: ArrayLike) -> np.ndarray:
        """Tell which places lie in the region. NaN lies nowhere."""
        lon, lat = np.broadcast_arrays(wrap_longitude(lon), np.asarray(lat, dtype=np.float64))
        shape, lon, lat = lon.shape, lon.ravel(), lat.ravel()
        state = self._cells[self._cell_of(lon, lat)]
        inside, unsure = state == _INSIDE, state == _ON_EDGE
        inside[unsure] = self._covers(lon[unsure], lat[unsure])
        on_seam = lon == -180
        inside[on_seam] |= self._covers(180.0, lat[on_seam])
        return inside.reshape(shape)

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the longitudes and latitudes of closely spaced points along the edge."""
        edge = shapely.segmentize(self.geometry.boundary, self._step.max() / 2)
        lon, lat = shapely.get_coordinates(edge).T
        return lon, lat

    def _covers(self, lon: ArrayLike, lat: ArrayLike) -> np.ndarray:
        with _geos_lock:
            shapely.prepare(self.geometry)
            return shapely.intersects_xy(self.geometry, lon, lat)

    def _cell_of(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, ...]:
        """Index a raster whose two outer rings of cells lie beyond the bounds and take NaN."""
        return tuple(
            np.fmin(np.fmax((values - start) / step + 2, 0), _CELLS + 4).astype(np.intp)
            for values, start, step in zip((lon, lat), self._origin, self._step, strict=True)
        )

    def _classify_cells(self) -> np.ndarray:
        """Settle whole cells once, so that only points near the edge need the polygon."""
        in_cells = shapely.transform(self.geometry.boundary, lambda points: points / self._step)
        edge = shapely.get_coordinates(shapely.segmentize(in_cells, 0.5)) * self._step
        near_edge = np.zeros((_CELLS + 5, _CELLS + 5), dtype=bool)
        near_edge[self._cell_of(*edge.T)] = True
        near_edge = ndimage.maximum_filter(near_edge, size=3)
        # A patch of cells that the edge does not cross is all in or all out.
        patches, _ = ndimage.label(~near_edge)
        labels, first_cells = np.unique(patches, return_index=True)
        corners = np.column_stack(np.unravel_index(first_cells, patches.shape))
        centers = self._origin + (corners - 1.5) * self._step
        states = np.where(self._covers(*centers.T), _INSIDE, _OUTSIDE).astype(np.uint8)
        states[labels == 0] = _ON_EDGE
        return states[np.searchsorted(labels, patches)]


def is_everywhere(spec: object) -> bool:
    """Tell whether a region is given as "all", which also fills a sea product over land."""
    return isinstance(spec, str) and spec.strip().casefold() == "all"


def get_region(spec: object) -> Region | None:
    """Return the region that `spec` describes.

    Parameters
    ----------
    spec : str, path, sequence, shapely polygon, GeoDataFrame, Region or None
        "conus", "land" or "ocean"; ``[west, south, east, north]`` in degrees, also as text with
        commas, where west > east crosses 180 degrees; or polygons, as `read_features` takes them.
        "all" is no region.
    """
    if is_everywhere(spec):
        return None
    if spec is None or isinstance(spec, Region):
        return spec
    text = os.fspath(spec).strip() if isinstance(spec, str | os.PathLike) else None
    if text and text.casefold() in NAMED:
        return _named(text.casefold())
    if features := read_features(spec, "region"):
        name = Path(features.file).name if features.file else "the given polygon"
        label = f"region {name}" if features.file else "given region"
        area = area_of(label, shapely.GeometryCollection(features.shapes), features.crs)
        return Region(name, area, features.file)
    if text is None:
        return _box(spec)
    if "," in text:
        return _box(text.strip("[]()").split(","))
    error = unknown_name("region", text, [*NAMED, "all"])
    raise InputError(f"{error} Or give west,south,east,north in degrees, or a file of polygons.")


@cache
def _named(name: str) -> Region:
    return Region(name, NAMED[name]())


def _box(edges: object) -> Region:
    try:
        west, south, east, north = map(float, edges)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise InputError(
            f"The region {edges!r} is not four numbers. Give west, south, east, north in degrees."
        ) from None
    name = f"[{west:g}, {south:g}, {east:g}, {north:g}]"
    width = east - west if east >= west else east - west + 360
    if not (-90 <= south < north <= 90 and abs(west) <= 360 and abs(east) <= 360 and width > 0):
        raise InputError(
            f"The region {name} is not a box. Give west, south, east, north in degrees, "
            "with south below north and both within -90 to 90."
        )
    if width >= 360:
        west, east = -180.0, 180.0
    elif east < west:
        west, east = (west, east + 360) if east <= 180 else (west - 360, east)
    return Region(name, fold_longitudes(shapely.box(west, south, east, north)))
