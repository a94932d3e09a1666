import copy
from dataclasses import replace

import numpy as np
import pytest

from tests.dense import all_knots, kernel_values, make_lattice, make_points
from tests.shrinkage.fields import knot_grids, make_field

CASES = {
    "2-D": ([5.5, 2.2], ("bezier", 2.0, 1.5), 5, 400),
    "2-D wide Wendland": ([9.0, 1.0], ("wendland", 2.0, 2.3), 4, 300),
    "2-D one level": ([3.0, 2.0], ("bezier", 1.0, 1.5), 1, 100),
    "1-D": ([3.3], ("bezier", 2.0, 1.5), 10, 500),
}


class Case:
    """A field with random variances, and its posterior by dense linear algebra."""

    def __init__(self, extent, shape, n_levels, n):
        rng = np.random.default_rng(0)
        self.lattice = lattice = make_lattice(extent, shape)
        self.points = points = make_points(lattice, n, rng, n_covariates=2)
        knots = all_knots(lattice, n_levels, lattice.reach[0])
        grids = knot_grids(lattice, n_levels, lambda at, shape: rng.uniform(0.2, 2, shape) / 2**at)
        prior = np.concatenate([*(grid.ravel() for grid in grids), [100.0, 30.0, 5.0]])
        noise = rng.uniform(0.02, 0.2, lattice.shape(n_levels - 1)[::-1])
        self.field = make_field(lattice, points.table, grids, prior[-3:], noise)

        # New places lie among the data, in its holes, and on it.
        self.places = np.hstack(
            [rng.random((2, 60)) * lattice.extent[:, None], points.places[:, ::40]]
        )
        count = self.places.shape[1]
        self.columns = np.vstack([np.ones(count), rng.normal(size=(2, count))])
        Z = np.hstack([kernel_values(lattice, points.places, *knots), points.columns[:-1].T])
        new = np.hstack([kernel_values(lattice, self.places, *knots), self.columns.T])
        errors = noise[tuple(lattice.cells(points.places, n_levels - 1)[::-1])] / points.weights
        marginal, cross = Z * prior @ Z.T + np.diag(errors), new * prior @ Z.T
        self.mean = cross @ np.linalg.solve(marginal, points.columns[-1])
        self.covariance = new * prior @ new.T - cross @ np.linalg.solve(marginal, cross.T)
        self.noise = noise[tuple(lattice.cells(self.places, n_levels - 1)[::-1])]
        fixed = Z[:, -3:] * prior[-3:]
        self.effects = fixed.T @ np.linalg.solve(marginal, points.columns[-1])
        self.effect_variances = prior[-3:] - np.diag(fixed.T @ np.linalg.solve(marginal, fixed))


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return Case(*CASES[request.param])


def test_means_and_variances_equal_a_dense_solve(case):
    mean, variance, noise = case.field.moments(case.places, case.columns)
    np.testing.assert_allclose(mean, case.mean, atol=1e-8)
    np.testing.assert_allclose(variance, np.diag(case.covariance), rtol=1e-7)
    np.testing.assert_array_equal(noise, case.noise)
    np.testing.assert_allclose(case.field.mean(case.places, case.columns), case.mean, atol=1e-8)
    np.testing.assert_allclose(
        case.field.fixed_effects(), [case.effects, case.effect_variances], rtol=1e-6
    )


def test_draws_have_the_dense_mean_and_covariance(case):
    draws = case.field.draws(case.places, case.columns, 4000, np.random.default_rng(1))
    sd = np.sqrt(np.diag(case.covariance))
    standard = (draws - case.mean[:, None]) / sd[:, None]
    np.testing.assert_allclose(standard.mean(axis=1), 0, atol=0.07)
    np.testing.assert_allclose(np.cov(standard), case.covariance / np.outer(sd, sd), atol=0.1)


def test_far_from_data_the_variance_and_the_draws_are_the_priors(case):
    places, columns = case.places[:, :20] + np.array([[40.0], [0.0]]), 0 * case.columns[:, :20]
    mean, variance, _ = case.field.moments(places, columns)
    draws = case.field.draws(places, columns, 3000, np.random.default_rng(2))
    assert not mean.any() and variance.min() > 0.2
    np.testing.assert_allclose(draws.var(axis=1), variance, rtol=0.12)


def test_local_variances_fade_beyond_the_lattice(case):
    field, (width, height) = copy.copy(case.field), case.lattice.extent
    knots, noise = (replace(own, fading=0.02) for own in (field.variances.knots, field.noise))
    field.variances, field.noise = field.variances._replace(knots=knots), noise
    field._name = "fading"
    # Whole root cells apart, so that the kernels are the same at each.
    places = np.array([np.full(3, width + 60), np.arange(3) * (height > 0) + 0.3 * (height > 0)])
    _, variance, noise = field.moments(places, np.zeros((3, 3)))
    np.testing.assert_allclose(variance, variance[0])
    np.testing.assert_allclose(noise, 1)
