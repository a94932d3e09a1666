"""Where a set of observations lies: its outline, its spacing and the distance to it."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely

from msss.errors import InputError
from msss.geo import NearestPoint, Projection, Region, fitting_projection
from msss.geo.sphere import EARTH_RADIUS_KM
from msss.report.frame import Bounds, Raster
from msss.runtime.blocks import map_blocks

#: Beyond this many places, distances are measured to the centres of small occupied cells.
MAX_EXACT_PLACES = 5_000_000
_THINNED_CELLS = 2500


def units_per_km(projection: Projection) -> float:
    """Return the length of a kilometre in a fitting plane: metres, or degrees of latitude."""
    return float(np.degrees(1 / EARTH_RADIUS_KM)) if projection.is_geographic else 1000.0


def longer_side(bounds: Bounds) -> float:
    """Return the greater of a rectangle's width and height."""
    return max(bounds[2] - bounds[0], bounds[3] - bounds[1])


def round_length(length: float) -> float:
    """Return the length among 1, 2, 5, 10, 20, ... (and tenths of them) nearest in ratio."""
    decade = 10.0 ** math.floor(math.log10(length))
    return min((decade * m for m in (1, 2, 5, 10)), key=lambda n: abs(math.log(n / length)))


def own_plane(region: Region) -> Projection | None:
    """Return the equal-area plane that suits a region, or None if it exceeds a hemisphere."""
    projection = fitting_projection(*region.outline())
    return None if projection.is_geographic else projection


def bounds_in(projection: Projection, lon: np.ndarray, lat: np.ndarray) -> Bounds:
    """Return the rectangle that places span in a plane."""
    x, y = projection.forward(lon, lat)
    return np.nanmin(x), np.nanmin(y), np.nanmax(x), np.nanmax(y)


def check_extent(bounds: Bounds, count: int) -> None:
    """Refuse to map `count` observations whose `bounds` are a single point."""
    if not longer_side(bounds) > 0:
        raise InputError(f"All {count:,} observations lie at one place. A map needs more.")


def convex_hull(x: Any, y: Any) -> shapely.Geometry:
    """Return the convex hull of points held in numpy or dask arrays."""
    return shapely.GeometryCollection(map_blocks(_hull, x, y)).convex_hull


def _hull(x: np.ndarray, y: np.ndarray) -> shapely.Geometry:
    # One line through the points is far quicker to build than a point object for each.
    return (
        shapely.linestrings(x, y) if len(x) > 1 else shapely.multipoints(np.c_[x, y])
    ).convex_hull


@dataclass(frozen=True)
class Footprint:
    """The places of some observations, as a search tree and a typical spacing."""

    nearest: NearestPoint
    spacing_km: float

    @classmethod
    def of(cls, x: Any, y: Any, count: int, bounds: Bounds, projection: Projection) -> "Footprint":
        """Index `count` points of a plane, which lie within `bounds`."""
        if count > MAX_EXACT_PLACES:
            cell = longer_side(bounds) / _THINNED_CELLS
            occupied = cell_means(x, y, x, bounds, cell, projection)
            row, column = np.nonzero(np.isfinite(occupied.values))
            left, _, _, top = occupied.bounds
            x, y = left + (column + 0.5) * cell, top - (row + 0.5) * cell
            y = y.clip(bounds[1], bounds[3])
        else:
            x, y = np.concatenate(map_blocks(lambda *pair: np.array(pair), x, y), axis=1)
        lon, lat = projection.inverse(x, y)
        nearest, some = NearestPoint(lon, lat), slice(None, None, len(lon) // 2000 + 1)
        # On a regular grid, a place and its four neighbours reach one step.
        reach, _ = nearest.query(lon[some], lat[some], rank=min(5, len(lon)))
        return cls(nearest, float(np.median(reach)))

    def distance_km(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Return the great-circle distance from each place to the nearest observation."""
        return self.nearest.query(lon, lat)[0]


def cell_means(
    x: Any, y: Any, values: Any, bounds: Bounds, cell: float, projection: Projection
) -> Raster:
    """Average values over square cells that cover `bounds`. Empty cells hold NaN."""
    # Half a cell of margin keeps points of a regular grid off the cells' edges.
    left, top = bounds[0] - cell / 2, bounds[3] + cell / 2
    rows, columns = int((top - bounds[1]) / cell) + 1, int((bounds[2] - left) / cell) + 1
    totals, counts = np.zeros((2, rows * columns))
    summed = partial(_cell_sums, left=left, top=top, cell=cell, columns=columns)
    for index, total, count in map_blocks(summed, x, y, values):
        totals[index] += total
        counts[index] += count
    means = np.divide(totals, counts, out=np.full_like(totals, np.nan), where=counts > 0)
    edges = (left, top - rows * cell, left + columns * cell, top)
    return Raster(means.reshape(rows, columns).astype(np.float32), edges, projection)


def _cell_sums(
    x: np.ndarray,
    y: np.ndarray,
    values: np.ndarray,
    *,
    left: float,
    top: float,
    cell: float,
    columns: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    index = ((top - y) / cell).astype(np.intp) * columns + ((x - left) / cell).astype(np.intp)
    counts = np.bincount(index)
    occupied = np.flatnonzero(counts)
    return occupied, np.bincount(index, values)[occupied], counts[occupied]
