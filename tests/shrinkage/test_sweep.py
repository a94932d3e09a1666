import dask
import numpy as np
import pytest

from msss.kernels.grids import KnotGrids
from msss.kernels.points import Points
from msss.runtime.chunks import Chunks
from msss.shrinkage.field import SweepField
from msss.shrinkage.variances import Variances
from tests.dense import all_knots, kernel_values, make_lattice, make_points

# Each has several patches, so the nodes above the tasks take part.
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
        prior = np.r_[rng.uniform(0.2, 2, knots.shape[1]) * 0.5 ** knots[0], 100.0, 30.0, 5.0]
        assert len(prior) == KnotGrids(lattice, n_levels).size + 3
        noise = rng.uniform(0.02, 0.2, lattice.shape(n_levels - 1)[::-1])
        self.field = SweepField(lattice, n_levels, Chunks([points]), Variances(prior, noise, noise))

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
        # det(Z'WZ + P) = det(P) det(W) det(Z P⁻¹ Z' + W⁻¹).
        self.log_det_ratio = np.linalg.slogdet(marginal)[1] - np.log(errors).sum()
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
    np.testing.assert_allclose(
        case.field.fixed_effects(), [case.effects, case.effect_variances], rtol=1e-6
    )


def test_the_log_determinant_equals_a_dense_one(case):
    active = np.r_[case.field._current().patches.layout.active, [True] * 3]
    expected = case.log_det_ratio - np.log(case.field.variances.prior[active]).sum()
    assert case.field.log_determinant() == pytest.approx(expected, rel=1e-10)


def test_draws_have_the_dense_mean_and_covariance(case):
    draws = case.field.draws(case.places, case.columns, 4000, np.random.default_rng(1))
    sd = np.sqrt(np.diag(case.covariance))
    standard = (draws - case.mean[:, None]) / sd[:, None]
    np.testing.assert_allclose(standard.mean(axis=1), 0, atol=0.07)
    np.testing.assert_allclose(np.cov(standard), case.covariance / np.outer(sd, sd), atol=0.1)


def test_workers_and_chunks_do_not_change_the_posterior(case):
    field, tables = case.field, np.array_split(case.points.table[:, ::-1], 3, axis=1)
    expected = field.moments(case.places, case.columns)
    for workers in (1, 3):
        chunks = Chunks([dask.delayed(Points)(case.lattice, table) for table in tables])
        with dask.config.set(num_workers=workers):
            other = SweepField(case.lattice, field.n_levels, chunks, field.variances)
            np.testing.assert_array_equal(other.moments(case.places, case.columns), expected)
