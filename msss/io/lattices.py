"""Lattices: of the points that list a grid's cells, and of the tiles of a product."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from msss.geo import Projection, fitting_projection, wrap_longitude
from msss.io.grid import Grid

# Points that leave more of a lattice than this empty are scattered, with rounded coordinates.
_MAX_CELLS_A_POINT = 10
# How far a centre may lie off its lattice, in cells.
_TOLERANCE = 0.05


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


def union_of(grids: Sequence[Grid]) -> tuple[Grid, dict[int, tuple[Grid, list[np.ndarray]]]]:
    """Return the least grid that holds all those on the lattice of the first.

    For the position of each of those comes that grid with the union's very coordinates, and the
    union's index for each place along its two dimensions.
    """
    first = grids[0]
    if len(grids) < 2 or first.places or not first.has_axes or min(first.shape) < 2:
        return first, {}
    axes = {
        number: [grid.x, grid.y]
        for number, grid in enumerate(grids)
        if grid.has_axes and not grid.places and grid.crs.equals(first.crs, ignore_axis_order=True)
    }
    if Projection(first.crs).is_geographic:
        _side_by_side(axes)
    steps = {
        number: found
        for number, pair in axes.items()
        if len(found := [*_steps_along(axes[0][0], pair[0]), *_steps_along(first.y, pair[1])]) == 2
    }
    if 0 not in steps:
        return first, {}
    joined = []
    for side in 0, 1:
        lowest = min(pair[side].min() for pair in steps.values())
        for pair in steps.values():
            pair[side] -= lowest
        at, chosen = np.unique(np.hstack([pair[side] for pair in steps.values()]), True)
        centres = np.hstack([axes[number][side] for number in steps])[chosen]
        joined.append(np.interp(np.arange(at[-1] + 1), at, centres))
    x, y = joined
    union = replace(first, shape=(len(y), len(x))[:: -1 if first.transposed else 1], x=x, y=y)
    return union, {
        number: (
            replace(grids[number], crs=first.crs, x=x[across], y=y[down]),
            [across, down] if grids[number].transposed else [down, across],
        )
        for number, (across, down) in steps.items()
    }


def _steps_along(lattice: np.ndarray, axis: np.ndarray) -> list[np.ndarray]:
    """Return, alone in a list, how many cells from a lattice's start each centre is, if whole."""
    cells = (axis - lattice[0]) * (len(lattice) - 1) / (lattice[-1] - lattice[0])
    steps = np.rint(cells).astype(np.int64)
    is_run = {*np.diff(steps).tolist()} in (set(), {1}, {-1})
    return [steps] * bool(is_run and np.abs(cells - steps).max() < _TOLERANCE)


def _side_by_side(axes: dict[int, list[np.ndarray]]) -> None:
    """Move tiles' longitudes by whole turns, if they then span less, as across 180 degrees."""
    middles = np.array([x.mean() for x, _ in axes.values()])
    order = np.sort(middles % 360)
    west = order[np.diff(order, prepend=order[-1] - 360).argmax()]
    turns = -360 * np.floor((middles - wrap_longitude(west)) / 360 + 1e-9)
    if np.ptp(middles + turns) < np.ptp(middles) - 1e-6:
        for pair, turn in zip(axes.values(), turns, strict=True):
            pair[0] = pair[0] + turn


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
    return axis if np.abs(axis[index] - distinct).max() < step * _TOLERANCE else None
