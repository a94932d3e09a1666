"""Where a set of observations lies: its plane, its outline, its spacing and the distance to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import shapely
from scipy.spatial import KDTree

from msss.geo.projections import NOWHERE, Projection, fitting_projection, occupied_degrees
from msss.geo.raster import Bounds, bounds_in, cell_means, longer_side
from msss.geo.sphere import NearestPoint, unit_vectors
from msss.runtime.chunks import Chunks, Column

#: Beyond this many places, distances are measured to the centres of small occupied cells.
MAX_EXACT_PLACES = 5_000_000
_THINNED_CELLS = 2500
_OUTLINE_STEPS = 400
_STRIPS = 1000


@dataclass(frozen=True, eq=False)
class Extent:
    """A convex `area` of a plane that holds some observations, `spacing_km` apart if known."""

    projection: Projection
    area: shapely.Geometry
    spacing_km: float = 0.0

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the longitudes and latitudes of points along the edge."""
        edge = shapely.segmentize(self.area, longer_side(self.area.bounds) / _OUTLINE_STEPS or 1)
        lon, lat = self.projection.inverse(*shapely.get_coordinates(edge).T)
        return lon[np.isfinite(lon)], lat[np.isfinite(lon)]

    def area_in(self, projection: Projection) -> shapely.Geometry:
        """Return the area's convex hull in a plane."""
        return self.area if projection == self.projection else _hull(projection, *self.outline())

    def suits(self, lon: Column, lat: Column) -> bool:
        """Tell whether its plane could serve other places: all are on its half of the Earth."""
        if self.projection.is_geographic or self.projection.crs.is_engineering:
            return True
        middle = unit_vectors(*self.projection.inverse(*self.area.centroid.coords[0]))
        return bool(np.all(unit_vectors(*occupied_degrees(lon, lat)) @ middle > 0))

    def to_record(self) -> dict[str, Any]:
        """Return the extent as plain values."""
        corners = shapely.get_coordinates(self.area)
        return self.projection.to_record() | {"corners": corners, "spacing_km": self.spacing_km}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Extent":
        """Return the extent of `to_record`."""
        area = shapely.multipoints(record["corners"]).convex_hull
        return cls(Projection.from_record(record), area, record["spacing_km"])


@dataclass(frozen=True, eq=False)
class DataExtent:
    """The places of `count` observations, as numpy or dask arrays of degrees."""

    lon: Column
    lat: Column
    count: int
    on_earth: bool = True

    @cached_property
    def projection(self) -> Projection:
        """The plane in which to fit them."""
        return fitting_projection(self.lon, self.lat) if self.on_earth else Projection(NOWHERE)

    @cached_property
    def hull(self) -> shapely.Geometry:
        """Their convex hull in that plane."""
        parts = Chunks.of(self.lon, self.lat).gather(partial(_hull, self.projection))
        return shapely.GeometryCollection(parts).convex_hull

    @cached_property
    def extent(self) -> Extent:
        """Their hull and typical spacing."""
        nearest, lon, lat = self._index
        # On a regular grid, a place and its four neighbours reach one step.
        reach, _ = nearest.query(lon, lat, rank=min(5, len(lon)))
        return Extent(self.projection, self.hull, float(np.median(reach)))

    def distance_km(self, lon: np.ndarray, lat: np.ndarray, within: float = np.inf) -> np.ndarray:
        """Return the great-circle distance to the nearest of them, or infinity beyond `within`."""
        if not self.on_earth:
            return self.nearest(self.lat)(lon, lat)[0]
        return self._index[0].query(lon, lat, within_km=within)[0]

    def plane(self) -> tuple[Column, Column]:
        """Return their x and y."""
        xy = Chunks.of(self.lon, self.lat).array(partial(_projected, self.projection), float, 2)
        return xy[:, 0], xy[:, 1]

    def nearest(self, values: Column) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
        """Return a function of lon and lat: the distance to the nearest of them, and its value.

        Off the Earth, the distance is in the units of the plane.
        """
        lon, lat, known = self._gathered(values)
        search = NearestPoint(lon, lat).query if self.on_earth else _planar_search(lon, lat)

        def find(lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            distance, index = search(lon, lat)
            return distance, known[index]

        return find

    @cached_property
    def _index(self) -> tuple[NearestPoint, np.ndarray, np.ndarray]:
        """A search among them, and the lon and lat of a sample."""
        lon, lat, _ = self._gathered(self.lat)
        some = slice(None, None, len(lon) // 2000 + 1)
        return NearestPoint(lon, lat), lon[some].copy(), lat[some].copy()

    def _gathered(self, values: Column) -> tuple[np.ndarray, ...]:
        """Return lon, lat and `values` in memory, as the means of small cells if they are many."""
        if self.count <= MAX_EXACT_PLACES:
            parts = Chunks.of(self.lon, self.lat, values).gather(lambda *part: part)
            return parts[0] if len(parts) == 1 else tuple(np.hstack(parts))
        bounds: Bounds = self.hull.bounds
        (x, y), cell = self.plane(), longer_side(bounds) / _THINNED_CELLS
        means = cell_means(x, y, values, bounds, cell, self.projection)
        row, column = np.nonzero(np.isfinite(means.values))
        left, _, _, top = means.bounds
        y = (top - (row + 0.5) * cell).clip(bounds[1], bounds[3])
        return *self.projection.inverse(left + (column + 0.5) * cell, y), means.values[row, column]


def _planar_search(x: np.ndarray, y: np.ndarray) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    tree = KDTree(np.column_stack([x, y]), compact_nodes=False, balanced_tree=False)
    return lambda *places: tree.query(np.column_stack(places))


def common_plane(extents: list[Extent]) -> tuple[Projection, Bounds]:
    """Return the plane that suits all the extents, and the rectangle that they span in it."""
    projection = extents[0].projection
    if all(extent.projection == projection for extent in extents):
        return projection, tuple(shapely.total_bounds([extent.area for extent in extents]))
    lon, lat = np.hstack([extent.outline() for extent in extents])
    projection = fitting_projection(lon, lat)
    return projection, bounds_in(projection, lon, lat)


def _projected(projection: Projection, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    return np.column_stack(projection.forward_many(lon, lat))


def _hull(projection: Projection, lon: np.ndarray, lat: np.ndarray) -> shapely.Geometry:
    xy = _projected(projection, lon, lat)
    xy = xy[np.isfinite(xy[:, 0])]
    if len(xy) > _STRIPS:
        xy = xy[_may_be_corners(*xy.T)]
    # One line through the points is far quicker to build than a point object for each.
    return (shapely.linestrings(xy) if len(xy) > 1 else shapely.multipoints(xy)).convex_hull


def _may_be_corners(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Mark all points but those with a higher and a lower one in strips on both sides."""
    strips = ((x - x.min()) * (_STRIPS / (np.ptp(x) or 1))).astype(np.intp)
    marks = np.zeros(len(x), bool)
    for height in (y, -y):
        tops = np.full(_STRIPS + 3, -np.inf)
        np.maximum.at(tops[1:], strips, height)
        left, right = np.maximum.accumulate(tops), np.maximum.accumulate(tops[::-1])[::-1]
        marks |= height >= np.minimum(left[:-2], right[2:])[strips]
    return marks
