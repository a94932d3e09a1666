"""Borders that ship with the package, in longitude and latitude, so that maps need no network."""

from functools import cache
from pathlib import Path

import numpy as np
import shapely

ARCHIVE = Path(__file__).parent / "data" / "borders.npz"
#: The step of the coordinates, in degrees: about 100 m.
PRECISION = 2.0**-10
CREDIT = "Borders: Natural Earth and the U.S. Census Bureau"


@cache
def _shapes(layer: str) -> dict[str, shapely.Geometry]:
    """Return a layer's geometries by name. Each point is stored as its step from the last."""
    with np.load(ARCHIVE) as archive:
        points = archive[f"{layer}.steps"].cumsum(axis=1).T * PRECISION
        keys = sorted(key for key in archive if key.startswith(f"{layer}.offsets"))
        kind = shapely.GeometryType["MULTIPOLYGON" if len(keys) == 3 else "MULTILINESTRING"]
        offsets = tuple(archive[key].astype(np.int64) for key in keys)
        shapes = shapely.from_ragged_array(kind, np.ascontiguousarray(points), offsets)
        return dict(zip(archive[f"{layer}.names"].tolist(), shapes, strict=True))


def _layer(name: str) -> shapely.Geometry:
    return _shapes(name)[name]


def coastlines() -> shapely.MultiLineString:
    """Return the world's coasts, at 1:50 million."""
    return _layer("coastlines")


def countries() -> shapely.MultiLineString:
    """Return the borders between countries, at 1:50 million."""
    return _layer("countries")


def states() -> shapely.MultiLineString:
    """Return the borders between the contiguous US states, at 1:10 million."""
    return _layer("states")


def conus() -> shapely.MultiPolygon:
    """Return the area of the 48 contiguous US states and the District of Columbia."""
    return _layer("conus")


def land() -> shapely.MultiPolygon:
    """Return the world's land, lakes included, at 1:50 million."""
    return _layer("land")


def state_areas() -> dict[str, shapely.MultiPolygon]:
    """Return the 50 US states and the District of Columbia by name, at 1:10 million."""
    return dict(_shapes("state_areas"))


def country_areas() -> dict[str, shapely.MultiPolygon]:
    """Return the world's countries and territories by name, at 1:50 million."""
    return dict(_shapes("country_areas"))
