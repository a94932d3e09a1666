"""Finite input gives a fit or an InputError, and what is masked is never used."""

import dask.array
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msss import MSSS, GLMSelector, HingeBasis, InputError, LinearSelector, scores

MODELS = ["shrink", "zero"]
PLACES = {
    "scattered": lambda X, rng: X,
    "on a raster": lambda X, rng: np.round(X * np.sqrt(len(X))) / np.sqrt(len(X)),
    "collinear": lambda X, rng: X[:, :1] * [1, 0.3][: X.shape[1]],
    "nearly collinear": lambda X, rng: X[:, :1] + 1e-9 * X,
    "four sites": lambda X, rng: X[rng.integers(0, 4, len(X)) % len(X)] + 1e-7 * X,
}
VALUES = {
    "rain": lambda wave, rng: (wave - 0.4).clip(0) * rng.gamma(2, size=len(wave)),
    "steps": lambda wave, rng: np.round(wave),
    "noisy": lambda wave, rng: wave + rng.normal(0, 0.2, len(wave)),
    "smooth": lambda wave, rng: wave,
    "spike": lambda wave, rng: 1.0 * (wave == wave.max()),
    "flat": lambda wave, rng: np.full(len(wave), 0.3),
}
UNITS = [1, 1, 1, 1, 1, 1e-300, 1e-40, 1e-9, 1e9, 1e40, 1e300]


@pytest.mark.parametrize("unselected", MODELS)
@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_any_finite_input_gives_a_fit_or_a_refusal(unselected, seed):
    rng = np.random.default_rng(seed)
    n, n_dims = rng.choice([2, 5, 9, 40, 120]), int(rng.choice([1, 2, 2]))
    X = PLACES[rng.choice(list(PLACES))](rng.uniform(size=(n, n_dims)), rng)
    y = VALUES[rng.choice(list(VALUES))](np.sin(5 * X[:, 0]) * np.cos(4 * X[:, -1]), rng)
    X = np.column_stack([X, *[[], [], [X[:, 0]], [y], [rng.normal(size=n)]][rng.integers(5)]])
    X, y = (np.repeat(part, [1, 2, 5][seed % 3], axis=0) for part in (X, y))
    weights = np.exp(rng.normal(0, rng.choice([0, 0, 8]), len(y)))
    units = rng.choice(UNITS, 2)
    X, y = (X + rng.choice([0, 0, 1e6])) * units[0], (y + rng.choice([0, 0, 1e8])) * units[1]
    try:
        model = MSSS(unselected=unselected, n_dims=n_dims, random_state=0).fit(X, y, weights)
    except InputError:
        extreme = units.min() < 1e-30 or units.max() > 1e30
        one_place = np.ptp(X, axis=0).max() < 1e-12 * X.max()
        assert n < 9 or X.shape[1] > n_dims or extreme or one_place
        return
    mean, sd = model.predict(X, return_std=True)
    assert np.isfinite(sd).all()
    assert np.abs(mean - y.mean()).max() <= 100 * np.ptp(y) + 1e-9 * np.abs(y).max()


@pytest.mark.parametrize("unselected", MODELS)
def test_a_raster_that_is_mostly_flat(unselected):
    X = np.indices((60, 60)).reshape(2, -1).T
    y = 1.0 * (np.abs(X - [30, 25]) < [8, 6]).all(axis=1)
    model = MSSS(unselected=unselected, random_state=0).fit(X, y)
    assert model.converged_
    assert model.predict([[5.5, 5.5], [30, 25]]) == pytest.approx([0, 1], abs=0.05)


@pytest.mark.parametrize(("unselected", "limit"), [("shrink", 0.2), ("zero", 0.25)])
def test_copied_rows(unselected, limit):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 100, (200, 2))
    truth = np.sin(X[:, 0] / 20) * np.cos(X[:, 1] / 25)
    y = truth + rng.normal(0, 0.2, 200)
    model = MSSS(unselected=unselected, random_state=0).fit(X.repeat(5, axis=0), y.repeat(5))
    assert np.sqrt(np.mean((model.predict(X) - truth) ** 2)) < limit


@pytest.mark.parametrize("seed", range(3))
def test_wildly_unequal_weights_do_not_prolong_the_search(seed):
    rng = np.random.default_rng(seed)
    X, errors = rng.uniform(0, 10, (1500, 2)), 0.1 * np.exp(rng.normal(0, 4, 1500))
    y = np.sin(X[:, 0]) * np.cos(X[:, 1]) + rng.normal(0, errors)
    assert MSSS(unselected="zero", random_state=0, max_iter=2500).fit(X, y, errors**-2).converged_


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (300, 2))
    y = np.sin(X[:, 0]) + rng.normal(0, 0.1, 300)
    return MSSS(random_state=0).fit(X, y), X, y


def masked(array):
    hidden = np.ma.array(array, copy=True)
    hidden[:20] = np.ma.masked
    return hidden


CALLS = {
    "fit X": lambda m, X, y: MSSS().fit(masked(X), y),
    "fit rows": lambda m, X, y: MSSS().fit(list(masked(X)), y),
    "fit y": lambda m, X, y: MSSS().fit(X, masked(y)),
    "fit weights": lambda m, X, y: MSSS().fit(X, y, masked(y**2)),
    "fit dask X": lambda m, X, y: MSSS().fit(dask.array.from_array(masked(X), 100), y),
    "fit dask y": lambda m, X, y: MSSS().fit(dask.array.from_array(X, 100), masked(y)),
    "predict": lambda m, X, y: m.predict(masked(X)),
    "predict weights": lambda m, X, y: m.predict_distribution(X, masked(y**2)),
    "sample": lambda m, X, y: m.sample(masked(X)),
    "depth": lambda m, X, y: m.depth_at(masked(X)),
    "score": lambda m, X, y: m.score(X, masked(y)),
    "linear X": lambda m, X, y: LinearSelector().fit(masked(X), y),
    "linear y": lambda m, X, y: LinearSelector().fit(X, masked(y)),
    "linear score": lambda m, X, y: LinearSelector().fit(X, y).score(X, masked(y)),
    "glm X": lambda m, X, y: GLMSelector().fit(masked(X), y > 0),
    "glm y": lambda m, X, y: GLMSelector().fit(X, masked(y > 0)),
    "hinge": lambda m, X, y: HingeBasis().fit(X).transform(masked(X)),
}


@pytest.mark.parametrize("call", CALLS)
def test_masked_entries_are_refused_as_nan_is(fitted, call):
    with pytest.raises(InputError, match="masked entries"):
        CALLS[call](*fitted)


def test_a_mask_that_hides_nothing_changes_nothing(fitted):
    model, X, y = fitted
    again = MSSS(random_state=0).fit(np.ma.array(X), np.ma.array(y, mask=False))
    np.testing.assert_array_equal(again.predict(np.ma.array(X)), model.predict(X))


def test_scores_take_a_column_and_skip_what_is_missing(fitted):
    model, X, y = fitted
    predictive = model.predict_distribution(X)
    assert scores.summarize(predictive, y[:, None]) == scores.summarize(predictive, y)
    for method in (predictive.cdf, predictive.crps):
        np.testing.assert_array_equal(method(y[:, None]), method(y))
        assert np.isnan(method(masked(y))).sum() == 20
    rest = scores.summarize(predictive[20:], y[20:])
    for gappy in (masked(y), masked(y).filled(np.nan)):
        assert scores.summarize(predictive, gappy) == rest
        assert scores.calibration(predictive, gappy, [0.95]) == [rest["coverage"]]
    for wrong in (y[1:], X, y * np.nan, 0.5):
        with pytest.raises(InputError):
            scores.summarize(predictive, wrong)


@pytest.mark.parametrize(
    "pair",
    [(0.3, 0.1 + 0.2), (0.3, np.float32(0.3)), np.float32([0.3, 0.30000004]), (1e9, 1e9 + 1e-6)],
)
def test_a_covariate_that_varies_only_by_rounding_is_constant(fitted, pair):
    _, X, y = fitted
    X = np.column_stack([X, np.resize(np.array(pair, float), len(y))])
    with pytest.raises(InputError, match="is constant"):
        MSSS().fit(X, y)
    assert LinearSelector().fit(X, y).coef_[2] == 0


def test_a_small_range_on_a_large_offset_is_not_constant(fitted):
    _, X, y = fitted
    seconds = np.arange(len(y)) % 129
    model = MSSS(random_state=0).fit(np.column_stack([X, 1.6e9 + seconds]), y + 0.01 * seconds)
    assert model.covariate_effects_["mean"] == pytest.approx([0.01], rel=0.1)
