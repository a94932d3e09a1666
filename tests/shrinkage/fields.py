"""Fields with chosen variances, and synthetic data drawn from them."""

import numpy as np

from msss.kernels.points import Points
from msss.shrinkage.field import SweepField
from msss.shrinkage.layout import Levels
from msss.shrinkage.mosaic import Mosaic
from msss.shrinkage.sweep import Variances


def knot_grids(lattice, n_levels, make):
    """Return `make(level, shape)` for each level's knots, with the ring outside the domain."""
    shapes = lattice.shapes[:n_levels] + 2 * np.array(lattice.reach)
    return [make(level, tuple(shape[::-1])) for level, shape in enumerate(shapes)]


def make_field(lattice, table, grids, fixed, noise):
    """Return the field of a table with an intercept. `noise` is by finest cell, or one number."""
    count, (reach_x, reach_y) = len(grids), lattice.reach
    noise = np.broadcast_to(noise, lattice.shape(count - 1)[::-1])
    cells = [np.zeros((0, 0))] * (count - 1) + [np.pad(noise, ((reach_y, 0), (reach_x, 0)))]
    knots, noise = (Mosaic.of_grids(each, lattice.n_dims) for each in (grids, cells))
    levels = Levels(lattice, count, np.eye(1, 3), len(fixed))
    points = Points(lattice, np.delete(table, 3, axis=0))
    return SweepField.of_points(levels, [points], Variances(knots, fixed, noise), noise, 1.0)


def prior_draw(lattice, grids, places, rng):
    """Return one draw of the knots' sum, from a field whose only point says nothing."""
    table = np.array([[0.0], [0.0], [1e-12], [1.0], [0.0]])
    field = make_field(lattice, table, grids, np.array([1e-12]), 1.0)
    return field.draws(places, np.ones((1, places.shape[1])), 1, rng)[:, 0]
