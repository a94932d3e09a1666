"""Lists of points that are really the cells of a grid."""

import numpy as np

from msss.geo import Projection, fitting_projection, wrap_longitude
from msss.io.grid import Grid

# Points that leave more of a lattice than this empty are scattered, with rounded coordinates.
_MAX_CELLS_A_POINT = 10


def listed_grid(points: Grid) -> Grid | None:
    """Return the evenly spaced grid whose cells some points list, once or on many dates."""
    assert points.places is not None
    x, y = points.places.coordinates(points.index or {}, points.dims)
    distinct = np.unique((x + 1j * y)[np.isfinite(x + y)])
    x, y = distinct.real, distinct.imag
    if Projection(points.places.crs).is_geographic and x.size and np.ptp(x) > 180:
        x = wrap_longitude(x, fitting_projection(x, y).center_lon)
    across, down = _even_axis(x), _even_axis(-y)
    if across is None or down is None or across.size * down.size > _MAX_CELLS_A_POINT * x.size:
        return None
    return Grid.regular(across, -down, points.places.crs)


def _even_axis(positions: np.ndarray) -> np.ndarray | None:
    """Return an evenly spaced axis through all the positions."""
    distinct = np.unique(positions)
    if len(distinct) < 5:
        return None
    steps = np.diff(distinct)
    count = np.rint(steps / np.median(steps)).sum() + 1
    if count > _MAX_CELLS_A_POINT * len(distinct):
        return None
    axis, step = np.linspace(distinct[0], distinct[-1], int(count), retstep=True)
    index = np.rint((distinct - axis[0]) / step).astype(np.intp)
    return axis if np.abs(axis[index] - distinct).max() < step / 20 else None
