import numpy as np
import pytest

from msss.temporal import plan_windows
from msss.temporal.cells import score, solve
from msss.temporal.pyramid import Pyramid
from msss.temporal.windows import WINDOW
from tests.temporal.series import sites_of


@pytest.mark.parametrize(("cells", "dates"), [(1, 1), (5, 2), (70, 13)])
def test_cells_match_dense_inverses(cells, dates):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(dates, dates))
    covariance, z = root @ root.T / dates, rng.normal(size=(cells, dates))
    noise, weight = np.exp(rng.normal(size=z.shape)), rng.uniform(size=cells)
    inverse = np.linalg.inv(covariance + noise[:, None] * np.eye(dates))
    product = np.einsum("kij,kj->ki", inverse, z)
    solved = solve(covariance, z, noise)
    np.testing.assert_allclose(solved.product, product, atol=1e-4)
    np.testing.assert_allclose(solved.diagonal, np.diagonal(inverse, 0, 1, 2), atol=1e-4)
    found, expected = score(covariance, z, noise, weight)
    np.testing.assert_allclose(found, (product.T * weight) @ product, atol=1e-3)
    np.testing.assert_allclose(expected, np.tensordot(weight, inverse, 1), atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (13, 22)])
@pytest.mark.parametrize("wraps", [False, True])
def test_levels_add_up_and_a_constant_has_no_detail(shape, wraps):
    rng = np.random.default_rng(0)
    mask = rng.uniform(size=shape) < 0.7
    pyramid = Pyramid(sites_of(mask, wraps))
    field = rng.normal(size=(mask.sum(), 3)).astype(np.float32)
    np.testing.assert_allclose(pyramid.join(pyramid.split(field)), field, atol=1e-5)
    for detail in pyramid.split(np.ones_like(field))[:-1]:
        np.testing.assert_allclose(detail, 0, atol=1e-5)


@pytest.mark.parametrize("step", [1 / 288, 1 / 24, 1, 30.4])
def test_each_date_has_one_window_of_bounded_size(step):
    days = 18000 + step * np.cumsum(np.random.default_rng(0).choice([1, 1, 1, 2, 40], 900))
    windows = plan_windows(days)
    np.testing.assert_array_equal(np.concatenate([w.core for w in windows]), np.arange(900))
    assert all(np.isin(w.core, w.members).all() for w in windows)
    assert max(len(w.members) for w in windows) <= WINDOW


def test_a_new_date_changes_only_the_windows_that_hold_it():
    days = 18000.0 + np.arange(300)

    def members(days):
        return {days[i]: tuple(days[w.members]) for w in plan_windows(days) for i in w.core}

    after = members(days)
    for new in (0, 150, 299):
        before = members(np.delete(days, new))
        assert all(abs(day - days[new]) <= WINDOW for day in before if before[day] != after[day])


def test_a_short_window_borrows_from_the_next_days_and_years():
    for days, period in ((np.arange(900) / 288, 1), (np.arange(1200.0), 365)):
        window = next(w for w in plan_windows(days) if len(days) // 2 in w.core)
        lags = days[window.members] - days[window.core].mean()
        for side in (-1, 1):
            assert (np.abs(lags - side * period) < period / 10).any()
