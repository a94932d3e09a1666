"""Fields of many windows against the exact sweep, on synthetic data with wide gaps."""

import pickle

import dask
import numpy as np
import pytest

from msss.shrinkage import fronts, stored, sweep, windows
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
        self.make = lambda noise=0.01: make_field(
            lattice, table, grids, np.array([1e2, 1e6]), noise
        )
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


def test_three_places_from_a_stored_field_sweep_little_of_the_data(case, monkeypatch):
    field, swept, climb = case.field, [], fronts.climb
    copy = stored.from_record(stored.to_record(field), field.lattice, field.levels.n_fixed)

    def counting(work, factors, plan, inputs, *others):
        swept.append(inputs.n_leaves)
        return climb(work, factors, plan, inputs, *others)

    monkeypatch.setattr(fronts, "climb", counting)
    monkeypatch.setattr(windows, "MOST_LEAVES", 40)
    copy.moments(np.array([[0.1, 0.12, 0.14], [0.0, 0.0, 0.0]]), np.ones((2, 3)))
    assert 0 < sum(swept) < field._patches.layout.squares[0].shape[1] / 2


def test_single_precision_is_used_only_where_it_changes_nothing_that_matters(case, monkeypatch):
    few = [part[:, :300] for part in case.asked]
    monkeypatch.setattr(windows, "MOST_LEAVES", 100)
    tiny = case.make(1e-6).moments(*few)
    monkeypatch.setattr(sweep, "_SINGLE_RANGE", 0.0)
    double = case.make().moments(*few)
    assert not np.array_equal(double, case.found[:, :300])
    np.testing.assert_allclose(case.found[0, :300], double[0], atol=1e-5)
    np.testing.assert_allclose(case.found[1, :300], double[1], rtol=1e-3)
    np.testing.assert_array_equal(tiny, case.make(1e-6).moments(*few))


def test_no_crease_shows_where_windows_meet_outside_the_data(case, monkeypatch):
    if case.field.lattice.n_dims == 1:
        return
    places = np.array([np.linspace(0, 3.3, 400), np.full(400, -0.8)])
    monkeypatch.setattr(windows, "MOST_LEAVES", 10**9)
    exact = case.make().moments(places, np.ones((2, 400)))
    error = (case.field.mean(places, np.ones((2, 400))) - exact[0]) / np.sqrt(exact[1])
    assert abs(np.diff(error)).max() < 5e-4


def test_a_cluster_gives_the_same_as_threads(case, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(windows, "MOST_LEAVES", 100)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.Client(processes=False, n_workers=2, threads_per_worker=1, **options):
        field, west = case.make(), case.asked[0][0] < 0.3
        for some in (slice(None, None, 100), west):
            found = field.moments(*(part[:, some] for part in case.asked))
            np.testing.assert_allclose(found, case.found[:, some], atol=1e-10)
