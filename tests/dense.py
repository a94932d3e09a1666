"""The slow, obvious references: dense designs, and small synthetic data to put in them."""

import numpy as np

from msss.kernels.lattice import Lattice, split_keys
from msss.kernels.points import Points


def kernel_values(lattice, places, level, column, row):
    """Return the (points, knots) design, straight from the kernels' formulas."""
    side = 0.5**level
    across = places[0][:, None] - (column + 0.5) * side
    up = places[1][:, None] - (row + 0.5) * side if lattice.n_dims == 2 else 0.0
    r = np.minimum(np.hypot(across, up) / (lattice.width * side), 1)
    if lattice.kernel == "bezier":
        return (1 - r**2) ** lattice.nu
    return (1 - r) ** (lattice.nu + 2) * ((lattice.nu + 2) * r + 1)


def design_of_keys(lattice, places, keys):
    return kernel_values(lattice, places, *split_keys(keys))


def all_knots(lattice, n_levels, ring):
    """Return the level, column and row of every knot, level by level and row by row."""
    knots = []
    for level in range(n_levels):
        n_across, n_up = lattice.shape(level)
        ring_y = ring if lattice.n_dims == 2 else 0
        for row in range(-ring_y, n_up + ring_y):
            knots += [(level, column, row) for column in range(-ring, n_across + ring)]
    return np.array(knots).T


def make_lattice(extent, shape=("bezier", 1.0, 1.5)):
    """Return a lattice whose coordinates are the data's own."""
    extent = np.array(extent, float)
    return Lattice.covering(np.eye(len(extent)), 0 * extent, extent, 1.0, shape)


def make_points(lattice, n, rng, n_covariates=1, holes=True):
    """Return weighted points of a rough field, with an intercept and covariates."""
    places = rng.random((2, n)) * lattice.extent[:, None]
    if holes:
        u, v = places[0] / lattice.extent[0], places[1] / (lattice.extent[1] or 1)
        places = places[:, ~((abs(u - 0.35) < 0.15) & (v < 0.7)) & (u + v < 1.7)]
    n = places.shape[1]
    covariates = rng.normal(size=(n_covariates, n))
    x, y = places
    values = np.sin(3 * x * x) + np.cos(4 * y) * (x > 1) + covariates.sum(axis=0) / 2
    weights = rng.uniform(0.5, 2, n)
    values += 0.2 * rng.normal(size=n) / np.sqrt(weights)
    return Points(lattice, np.vstack([places, weights, np.ones(n), covariates, values]))


def wavy_field(n, seed=0, noise=0.2):
    """Return X on a 10 by 6 box, noisy values, and the truth."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, 2)) * [10, 6]
    truth = 20 + 2 * np.sin(X[:, 0]) * np.cos(X[:, 1]) + np.sin(4 * X[:, 1]) * (X[:, 0] > 7)
    return X, truth + noise * rng.normal(size=n), truth
