"""Fields of many windows against the exact sweep, on synthetic data with wide gaps."""

import pickle

import dask
import numpy as np
import pytest

from msss.shrinkage import windows
from tests.dense import make_lattice
from tests.shrinkage.fields import knot_grids, make_field, prior_draw


class Case:
    """A rough field with an offset between two instruments, solved both ways."""

    def __init__(self, extent, n_levels, n):
        rng, lattice = np.random.default_rng(0), make_lattice(extent, ("bezier", 2.0, 1.5))
        grids = knot_grids(lattice, n_levels, lambda level, shape: np.full(shape, 0.6**level))
        places = rng.random((2, n + 3000)) * lattice.extent[:, None]
        gaps = np.sin(2.5 * places[0]) * np.cos(2 * places[1] + 1) > 0.45
        columns = np.vstack([np.ones(len(gaps)), rng.random(len(gaps)) < 0.5])
        values = prior_draw(lattice, grids, places, rng) + columns[1]
        values += 0.1 * rng.normal(size=len(values))
        table = np.vstack([places, columns[0], columns, values])[:, :n][:, ~gaps[:n]]
        self.make = lambda: make_field(lattice, table, grids, np.array([100.0, 1e6]), 0.01)
        self.asked = places[:, n:] * 1.1 - 0.1 * (lattice.extent[:, None] > 0), columns[:, n:]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(windows, "MOST_LEAVES", 10**9)
            self.exact = self.make().moments(*self.asked)
            patch.setattr(windows, "MOST_LEAVES", 100)
            self.field, self.other = self.make(), self.make()
            assert self.field.stored_messages() and self.other.stored_messages()
        self.found = self.field.moments(*self.asked)


@pytest.fixture(scope="module", params=[([3.3, 2.2], 7, 25_000), ([3.0], 13, 15_000)], ids=str)
def case(request):
    return Case(*request.param)


def test_windows_agree_with_the_exact_sweep(case):
    sd = np.sqrt(case.exact[1])
    assert np.sqrt(np.mean(((case.found[0] - case.exact[0]) / sd) ** 2)) < 0.03
    assert np.quantile(abs(np.sqrt(case.found[1]) / sd - 1), 0.999) < 0.02


def test_a_place_gets_one_answer_whatever_is_asked_with_it_and_on_any_number_of_workers(case):
    few = [part[:, ::500] for part in case.asked]
    with dask.config.set(num_workers=3):
        np.testing.assert_allclose(case.other.moments(*few), case.found[:, ::500], atol=1e-10)
    np.testing.assert_allclose(case.field.mean(*few), case.found[0, ::500], atol=1e-10)


def test_draws_are_right_at_each_place_and_in_their_mean_over_windows(case):
    places, columns = (part[:, :400] for part in case.asked)
    draws = case.field.draws(places, columns, 200, np.random.default_rng(1))
    standard = (draws - case.found[0, :400, None]) / np.sqrt(case.found[1, :400, None])
    assert abs(standard.mean()) < 0.03 and standard.std() == pytest.approx(1, abs=0.03)
    # The exact sweep turns the same random numbers into the same fields.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "MOST_LEAVES", 10**9)
        exact = case.make().draws(places, columns, 200, np.random.default_rng(1))
    assert np.sqrt(np.mean((draws - exact) ** 2 / case.exact[1, :400, None])) < 0.05
    assert draws.mean(axis=0).std() == pytest.approx(exact.mean(axis=0).std(), rel=0.03)
    again = case.field.draws(places[:, 7:9], columns[:, 7:9], 200, np.random.default_rng(1))
    np.testing.assert_allclose(again, draws[7:9], atol=1e-9)


def test_the_windows_shares_of_a_place_sum_to_one(case):
    places, total = case.asked[0], np.zeros(case.asked[0].shape[1])
    wider = case.field._widening(places)
    dealt = list(case.field._plane.deal(places, wider, np.arange(len(total)), np.ones(len(total))))
    for _, which, weights in dealt:
        total[which] += weights
    assert len(dealt) > 3
    np.testing.assert_allclose(total, 1)


def test_a_pickled_field_keeps_its_messages(case):
    copy = pickle.loads(pickle.dumps(case.field))
    few = [part[:, :5] for part in case.asked]
    np.testing.assert_allclose(copy.moments(*few)[0], case.found[0, :5], atol=0.05)
    assert len(copy._districts) == len(case.field.stored_messages())
