"""How much of each zone lies in each cell of a grid."""

import copy
import math

import numpy as np
import shapely
from scipy import sparse

from msss.geo import wrap_longitude
from msss.geo.sphere import EARTH_RADIUS_KM, unit_vectors
from msss.geo.zones import Zones
from msss.io.pixels import Locator, Tile, crop

# Cells are subdivided until a zone holds so many points, and until at most so many are tested.
_POINTS_IN_A_ZONE, _POINTS = 5000, 2_000_000
_FINEST = 32


def zone_weights(zones: Zones, sizes: np.ndarray, locator: Locator, tile: Tile) -> sparse.csc_array:
    """Return the square km of each zone, of known `sizes`, in each of a tile's flattened cells."""
    mesh = _Mesh(locator, tile)
    rows, columns, areas = [np.empty(0, int)], [np.empty(0, int)], [np.empty(0)]
    for number, area in enumerate(zones.areas.values() if len(mesh.cells) else ()):
        steps = math.ceil(math.sqrt(_POINTS_IN_A_ZONE * mesh.usual_area / sizes[number]))
        found = [mesh.overlaps(part, min(steps, _FINEST)) for part in shapely.get_parts(area)]
        cells, shares = map(np.concatenate, zip(*found, strict=True))
        if not len(cells) and sizes[number] < mesh.usual_area:  # it fell between the points
            cells = _cell_at(locator, tile, area.representative_point())
            shares = np.full(len(cells), sizes[number])
        rows.append(np.full(len(cells), number))
        columns.append(cells)
        areas.append(shares)
    entries = np.concatenate(areas), (np.concatenate(rows), np.concatenate(columns))
    return sparse.csc_array(entries, (len(sizes), mesh.size))


class _Mesh:
    """A tile's cells on the Earth, from south to north, each as a centre and two sides."""

    def __init__(self, locator: Locator, tile: Tile) -> None:
        sides = zip(tile, locator.grid.shape, strict=True)
        wider = tuple(slice(max(at.start - 1, 0), min(at.stop + 1, size)) for at, size in sides)
        pairs = zip(tile, wider, strict=True)
        inner = tuple(slice(at.start - out.start, at.stop - out.start) for at, out in pairs)
        lon, lat = crop(locator.grid, wider).lonlat()
        centres = unit_vectors(lon, lat)
        down, across = (_steps(centres, axis)[inner].reshape(-1, 3) for axis in (0, 1))
        area = np.linalg.norm(np.cross(down, across), axis=1) * EARTH_RADIUS_KM**2
        lon, lat, self.size = lon[inner].ravel(), lat[inner].ravel(), len(area)
        usable = np.flatnonzero(area > 0)
        self.cells = cells = usable[np.argsort(lat[usable], kind="stable")]
        self._lon, self._lat, self._area = wrap_longitude(lon[cells]), lat[cells], area[cells]
        self._down, self._across = down[cells], across[cells]
        self._reach = np.degrees(np.linalg.norm([self._down, self._across], axis=2).sum(0) / 2)
        self._widest = self._reach.max(initial=0)
        self.usual_area = float(np.median(self._area)) if len(cells) else 0.0

    def overlaps(self, polygon: shapely.Polygon, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells that a polygon meets and its area in each, by `steps`² points."""
        west, south, east, north = polygon.bounds
        strip = slice(*self._lat.searchsorted([south - self._widest, north + self._widest]))
        lat, reach = self._lat[strip], self._reach[strip]
        outside = np.abs(wrap_longitude(self._lon[strip] - (west + east) / 2)) - (east - west) / 2
        is_near = outside * np.cos(np.radians(np.minimum(np.abs(lat) + reach, 90))) <= reach
        near = strip.start + np.flatnonzero(
            is_near & (lat >= south - reach) & (lat <= north + reach)
        )
        # A thin zone may be near very many cells.
        steps = max(min(steps, math.isqrt(_POINTS // max(len(near), 1))), 1)
        lon, lat = self._lon[near, None], self._lat[near, None]
        if steps > 1:
            first, second = (np.indices((steps, steps)).reshape(2, -1, 1) + 0.5) / steps - 0.5
            points = unit_vectors(lon, lat) + first * self._down[near, None]
            x, y, z = np.moveaxis(points + second * self._across[near, None], -1, 0)
            lon, lat = np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y)))
        polygon = copy.copy(polygon)  # threads share no index
        shapely.prepare(polygon)
        share = shapely.intersects_xy(polygon, lon, lat).mean(axis=1)
        return self.cells[near[share > 0]], (share * self._area[near])[share > 0]


def _steps(centres: np.ndarray, axis: int) -> np.ndarray:
    """Return each cell's side along an axis, from whichever of its neighbours are on the Earth."""
    ahead = np.diff(centres, axis=axis, append=np.nan)
    behind = np.roll(ahead, 1, axis)
    return (
        np.where(np.isnan(ahead), behind, ahead) + np.where(np.isnan(behind), ahead, behind)
    ) / 2


def _cell_at(locator: Locator, tile: Tile, point: shapely.Point) -> np.ndarray:
    pixel = locator.find(np.array([point.x]), np.array([point.y]))
    (rows, columns), (row, column) = tile, np.divmod(pixel, locator.grid.shape[1])
    inside = (
        (row >= rows.start)
        & (row < rows.stop)
        & (column >= columns.start)
        & (column < columns.stop)
    )
    return ((row - rows.start) * (columns.stop - columns.start) + column - columns.start)[inside]
