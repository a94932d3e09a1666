import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.utils.estimator_checks import check_estimator

from msss import GLMSelector, InputError
from msss.runtime.parallel import serial
from msss.selection.diagnostics import frequency_errors, r_hat_and_ess
from tests.selection import exact_glm

DELTAS = ["fixed", "hyper", "hyper-n"]
BINARY = [(prior, delta) for prior in ("cr-pep", "dr-pep") for delta in DELTAS]
COUNTS = BINARY[:4]
inflates = pytest.mark.filterwarnings("ignore:Poisson dr-pep raises")


def simulated(family, n=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) * [1, 10, 0.1] + [0, 50, 1]
    eta = 0.2 + 0.9 * X[:, 0] - 0.07 * (X[:, 1] - 50)
    return X, rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, expit(eta))


def fit_groups(family, prior, delta, groups):
    X = np.repeat([[0.0], [1.0]], [len(group) for group in groups], axis=0)
    model = GLMSelector(family, prior, delta, "uniform", random_state=0)
    return model.fit(X, np.concatenate(groups)).inclusion_probabilities_[0]


@pytest.mark.parametrize(
    ("variant", "exact"), list(zip(BINARY, [0.792, 0.764, 0.761, 0.792, 0.776, 0.767], strict=True))
)
def test_logistic_matches_the_sum_over_all_imaginary_data(variant, exact):
    model = GLMSelector("binomial", *variant, model_prior="uniform", random_state=0)
    model.fit(np.arange(1, 9)[:, None], [0, 0, 0, 1, 0, 1, 1, 1])
    assert model.converged_ and model.inclusion_errors_[0] <= 0.004
    assert model.inclusion_probabilities_[0] == pytest.approx(exact, abs=0.012)


@pytest.mark.parametrize("variant", BINARY)
@pytest.mark.parametrize(
    "groups",
    [([1] * 3 + [0] * 17, [1] * 6 + [0] * 14), ([0] * 3, [1] * 4)],
    ids=["rare", "separated"],
)
def test_logistic_matches_the_exact_sum_for_two_groups(variant, groups):
    exact = exact_glm.inclusion("binomial", *variant, groups)
    assert fit_groups("binomial", *variant, groups) == pytest.approx(exact, abs=0.012)


def test_hyper_delta_never_rules_out_a_useless_column():
    samples = [[[0, 1] * (n // 4)] * 2 for n in (20, 320)]
    fixed, hyper = (
        [exact_glm.inclusion("binomial", "cr-pep", delta, groups) for groups in samples]
        for delta in ("fixed", "hyper")
    )
    assert fixed[1] < fixed[0] / 2.5 and hyper[1] == pytest.approx(hyper[0], abs=0.02)
    assert fit_groups("binomial", "cr-pep", "hyper", samples[1]) == pytest.approx(
        hyper[1], abs=0.012
    )


@inflates
@pytest.mark.parametrize("variant", COUNTS)
@pytest.mark.parametrize("groups", [([0, 1], [2, 3]), ([0, 1, 0, 2, 1], [2, 1, 1, 3, 0, 4])])
def test_poisson_matches_the_truncated_exact_sum(variant, groups):
    # A random δ lets imaginary counts be huge; what truncation leaves out falls as 1/√largest.
    near, far = (exact_glm.inclusion("poisson", *variant, groups, largest) for largest in (40, 160))
    exact = far if variant[1] == "fixed" else 2 * far - near
    assert fit_groups("poisson", *variant, groups) == pytest.approx(exact, abs=0.012)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_large_sample_gives_the_maximum_likelihood_fit_of_the_true_model(family):
    X, y = simulated(family, n=1500)
    model = GLMSelector(family, n_draws=400, random_state=0).fit(X, y)
    assert model.best_model_.tolist() == [True, True, False]
    peer = PoissonRegressor(alpha=0) if family == "poisson" else LogisticRegression(C=1e12)
    peer.set_params(solver="newton-cholesky").fit(X[:, :2], y)
    mean = peer.predict(X[:, :2]) if family == "poisson" else peer.predict_proba(X[:, :2])[:, 1]
    # Averaging over coefficients lifts the smallest probabilities above the plug-in values.
    np.testing.assert_allclose(model.predict_mean(X), mean, rtol=0.04, atol=0.001)
    lower, upper = model.predict_interval(X)
    assert ((lower < mean) & (mean < upper)).all()
    Z = np.column_stack([X[:, :2], np.ones(len(X))])
    information = Z.T * (mean if family == "poisson" else mean * (1 - mean)) @ Z
    standard_errors = np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose(model.coef_sd_[:2], standard_errors[:2], rtol=0.1)


def test_stated_errors_match_the_spread_between_seeds():
    X, y = simulated("binomial", n=40)
    fits = [GLMSelector(n_draws=500, random_state=seed).fit(X, y) for seed in range(16)]
    spread = np.std([fit.inclusion_probabilities_ for fit in fits], axis=0, ddof=1)
    stated = np.mean([fit.inclusion_errors_ for fit in fits], axis=0)
    assert np.mean(spread / stated) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("variant", BINARY)
def test_separation_gives_finite_results(variant):
    X = np.random.default_rng(0).normal(size=(30, 2))
    model = GLMSelector("binomial", *variant, random_state=0).fit(X, X[:, 0] > 0)
    assert model.converged_ and model.inclusion_probabilities_[0] > 0.99
    assert "Log odds of class True" in model.summary()
    assert np.isfinite(model.draws_["coef"]).all() and model.score(X, X[:, 0] > 0) > 0.95


def test_repeated_and_constant_columns():
    X, y = simulated("binomial", n=150)
    X = np.column_stack([X[:, 0], 1 - X[:, 0], np.full(150, 0.3), X[:, 1]])
    model = GLMSelector(n_draws=1500, random_state=0).fit(X, y)
    assert not model.models_[:, :2].all(axis=1).any()
    np.testing.assert_allclose(model.inclusion_probabilities_[:3], [0.5, 0.5, 0], atol=0.03)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_seed_gives_one_result_with_any_threads():
    X, y = simulated("poisson", n=50)
    threaded = GLMSelector("poisson", delta="hyper", n_draws=50, random_state=3).fit(X, y)
    with serial():
        alone = GLMSelector("poisson", delta="hyper", n_draws=50, random_state=3).fit(X, y)
    np.testing.assert_array_equal(threaded.draws_["coef"], alone.draws_["coef"])


def test_chains_that_have_not_mixed_say_so():
    with pytest.warns(ConvergenceWarning, match="have not mixed"):
        model = GLMSelector(n_draws=20, n_warmup=0, random_state=0).fit(*simulated("binomial"))
    assert not model.converged_ and "have not mixed" in model.summary()


def test_poisson_dr_pep_says_that_it_inflates_the_mean_and_is_not_the_default():
    X, y = simulated("poisson", n=60)
    with pytest.warns(UserWarning, match="raises the fitted mean"):
        GLMSelector("poisson", "dr-pep", random_state=0).fit(X, y)
    default = GLMSelector("poisson", random_state=0).fit(X, y)
    assert default.predict(X).mean() == pytest.approx(y.mean(), rel=0.02)


def test_arviz_opens_the_draws_and_agrees_on_mixing():
    with warnings.catch_warnings(action="ignore"):
        import arviz
    X, y = simulated("binomial", n=60)
    model = GLMSelector(delta="hyper", n_draws=2000, random_state=0)
    draws = model.fit(pd.DataFrame(X, columns=["a", "b", "c"]), y).to_dataset()
    assert draws.column.values.tolist() == ["a", "b", "c"]
    ess, r_hat = arviz.ess(draws), arviz.rhat(draws, method="z_scale")
    for name in ("intercept", "coef", "delta"):
        np.testing.assert_allclose(model.ess_[name], ess[name], rtol=0.03)
        np.testing.assert_allclose(model.r_hat_[name], r_hat[name], rtol=1e-6)


def test_chains_stuck_apart_are_seen():
    stuck = np.repeat([[0], [0], [1], [1]], 100, axis=1)
    r_hat, ess = r_hat_and_ess(stuck)
    assert r_hat > 10 and ess < 10 and frequency_errors(stuck, 2)[1] > 0.05


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"family": "poisson", "prior": "dr-pep", "delta": "hyper"}, [0, 1] * 3, "improper"),
        ({"family": "poisson", "prior": "dr-pep", "delta": "hyper-n"}, [0, 1] * 3, "improper"),
        ({"family": "poisson"}, [0, 1.5] * 3, "whole counts.*1.5"),
        ({"family": "poisson"}, [0, -1] * 3, "whole counts.*-1"),
        ({"family": "poisson"}, [0] * 6, "Every count in y is 0"),
        ({"family": "binomial"}, [0, 1, 2] * 2, "family='poisson'"),
        ({"family": "binomial"}, [0.2, 0.7] * 3, "continuous"),
        ({"family": "binomial"}, [1] * 6, "one class"),
        ({"family": "binomial"}, [0, 1, 1], "more rows than columns"),
        ({"family": "binomail"}, [0, 1] * 3, "Did you mean 'binomial'"),
        ({"n_chains": 0}, [0, 1] * 3, "n_chains"),
    ],
)
def test_refusals_give_the_reason(options, y, message):
    with pytest.raises(InputError, match=message):
        GLMSelector(**options).fit(simulated("binomial", n=len(y))[0], y)


class RoundingSelector(GLMSelector):
    """scikit-learn's checks give every regressor a continuous response."""

    def _counts(self, y):
        return super()._counts(np.round(abs(y.astype(float))))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", [GLMSelector(), RoundingSelector("poisson")])
def test_scikit_learn_conventions(estimator):
    check_estimator(estimator.set_params(n_chains=1, n_draws=30, n_warmup=10), on_skip=None)


def test_overdispersed_counts_are_reported():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    selector = GLMSelector(family="poisson", n_draws=400, random_state=0)
    with pytest.warns(UserWarning) as said:
        selector.fit(X, rng.negative_binomial(1, 1 / 31, 200))
    (warning,) = [w for w in said if "Poisson family does not hold" in str(w.message)]
    assert warning.filename == __file__
    assert selector.dispersion_ == pytest.approx(31, rel=0.3)
    assert "does not hold" in selector.summary()

    selector.fit(X, rng.poisson(np.exp(2 + X[:, 0])))
    assert selector.dispersion_ == pytest.approx(1, abs=0.25)
    assert "Dispersion" in selector.summary() and "does not hold" not in selector.summary()
