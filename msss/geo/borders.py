"""Borders that ship with the package, in longitude and latitude, so that maps need no network."""

from functools import cache
from pathlib import Path

import numpy as np
import shapely

ARCHIVE = Path(__file__).parent / "data" / "borders.npz"
CREDIT = "Borders: Natural Earth and the U.S. Census Bureau"


@cache
def _layer(name: str) -> shapely.Geometry:
    with np.load(ARCHIVE) as archive:
        return shapely.from_wkb(archive[name].tobytes())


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
