"""The grid on which a list of points is mapped."""

from collections.abc import Callable

import numpy as np

from msss.geo import wrap_longitude
from msss.io import Grid
from msss.io.covariates import Sampler
from msss.io.field import Field
from msss.pipeline.fill_model import GapFiller
from msss.pipeline.footprint import (
    bounds_in,
    check_extent,
    longer_side,
    own_plane,
    round_length,
    units_per_km,
)
from msss.pipeline.predict_blocks import Target

_FEWEST_CELLS, _MOST_CELLS = 200, 1000
# Points that leave more of a lattice than this empty are scattered, with rounded coordinates.
_MAX_CELLS_A_POINT = 10


def map_of_points(
    filler: GapFiller, spacing_km: float | None
) -> tuple[Target, Callable[[slice], np.ndarray]]:
    """Return the cells of a map, and the function that gives their observed values.

    A table that lists the cells of a grid is put back on that grid, unless a spacing is given.
    """
    scene = filler.scene
    mask = Sampler(scene.mask) if isinstance(scene.mask, Field) else scene.mask
    if spacing_km is None and (lattice := _own_lattice(filler)):
        grid, observed = lattice
        return Target(grid, scene.region, mask), observed.__getitem__
    grid = _covering_grid(filler, spacing_km)
    return Target(grid, scene.region, mask), lambda rows: np.full(
        (rows.stop - rows.start, grid.shape[1]), np.nan
    )


def _own_lattice(filler: GapFiller) -> tuple[Grid, np.ndarray] | None:
    grid = filler.scene.field.grid
    assert grid.places is not None
    x, y = grid.places.coordinates(grid.index or {}, grid.dims)
    located = np.isfinite(x + y)
    if grid.places.crs.is_geographic and np.ptp(x[located]) > 180:
        x = wrap_longitude(x, filler.design.projection.center_lon)
    across, down = _even_axis(x[located]), _even_axis(-y[located])
    if across is None or down is None:
        return None
    (x_axis, column), (y_axis, row) = across, down
    if x_axis.size * y_axis.size > _MAX_CELLS_A_POINT * row.size:
        return None
    if np.unique(row * x_axis.size + column).size < row.size:
        return None
    observed = np.full((y_axis.size, x_axis.size), np.nan)
    observed[row, column] = filler.scene.read(slice(None)).observed[located]
    return Grid.regular(x_axis, -y_axis, grid.places.crs), observed


def _even_axis(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return an evenly spaced axis through all the positions, with the index of each on it."""
    distinct = np.unique(positions)
    if len(distinct) < 5:
        return None
    steps = np.diff(distinct)
    count = np.rint(steps / np.median(steps)).sum() + 1
    if count > _MAX_CELLS_A_POINT * len(distinct):
        return None
    axis, step = np.linspace(distinct[0], distinct[-1], int(count), retstep=True)
    index = np.rint((positions - axis[0]) / step).astype(np.intp)
    return (axis, index) if np.abs(axis[index] - positions).max() < step / 20 else None


def _covering_grid(filler: GapFiller, spacing_km: float | None) -> Grid:
    projection, region = filler.design.projection, filler.scene.region
    lon, lat = filler.obs["lon"].values, filler.obs["lat"].values
    if region and (own := own_plane(region)):
        projection, (lon, lat) = own, region.outline()
    bounds, count = bounds_in(projection, lon, lat), filler.obs.sizes["obs"]
    check_extent(bounds, count)
    if spacing_km is None:
        cells = np.clip(3 * np.sqrt(count), _FEWEST_CELLS, _MOST_CELLS)
        spacing = round_length(longer_side(bounds) / cells)
    else:
        spacing = spacing_km * units_per_km(projection)
    return Grid.covering(bounds, spacing, projection.crs)
