import json
import math
from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, gammainc, hyp2f1, logsumexp

from msss import InputError, priors
from msss.priors.base import Mixture

# Computed by arbitrary-precision quadrature, with m = p.
REFERENCE = pd.read_csv(Path(__file__).with_name("bayes_factors.csv"))
MIXTURES = [name for name in priors.names() if isinstance(priors.get(name), Mixture)]


def pearson(a, b, lower, scale):
    def on_line(z):
        return lower + scale * np.exp(z), stats.betaprime.logpdf(np.exp(z), b, a) + z

    return on_line


def density(name, n, q, p, m):
    """Each prior as its source writes it: z -> g and the log density of z."""
    big, half = max(n, m * m), (n - p - q) / 2
    if name == "zellner-siow":
        return lambda z: (np.exp(z), stats.invgamma.logpdf(np.exp(z), 0.5, scale=n / 2) + z)
    if name == "zs-adapted":
        rate = (n + 3) / 2
        return lambda z: (
            np.exp(z),
            stats.gamma.logpdf(expit(-z), 0.5, scale=1 / rate)
            + np.log(expit(z) * expit(-z) / gammainc(0.5, rate)),
        )
    if name == "bottolo-richardson":
        return lambda z: (
            big * expit(z),
            np.log(big * expit(z) * expit(-z) / (1 + big * expit(z)) / np.log1p(big)),
        )
    return pearson(
        *{
            "hyper-g": (0.5, 1, 0, 1),
            "horseshoe": (0.5, 0.5, 0, 1),
            "feldkircher-zeugner": (1 / big, 1, 0, 1),
            "ley-steel": (0.01, 0.01 * big, 0, 1),
            "maruyama-george": (0.25, half - 0.25, 0, 1),
            "fontana-sanso": ((n**0.924 - p - q) / 2, (n - n**0.924) / 2, 0, 1),
            "hyper-g-n": (0.5, 1, 0, n),
            "horseshoe-g-n": (0.5, 0.5, 0, n),
            "robust": (0.5, 1, (1 + n) / (p + q) - 1, (1 + n) / (p + q)),
            "pep": (half, half, n, n),
            "intrinsic": (0.5, 0.5, n / (p + q + 1), n / (p + q + 1)),
        }[name]
    )


def on_dense_grid(on_line, df, p, log_s):
    """Return the log Bayes factor, and the nodes g with their posterior weights."""
    g, log_prior = on_line(np.arange(-250, 150, 0.02))
    log_bf = (df - p) / 2 * np.log1p(g) - df / 2 * np.log1p(g * np.exp(-log_s)) + log_prior
    total = logsumexp(log_bf)
    return total + np.log(0.02), g, np.exp(log_bf - total)


@pytest.mark.parametrize("name", REFERENCE.prior.unique())
def test_matches_arbitrary_precision(name):
    prior = priors.get(name)
    for row in REFERENCE[REFERENCE.prior == name].itertuples():
        model = {"n": row.n, "q": row.q, "p": row.p, "log_s": row.log_s}
        assert abs(prior.log_bayes_factor(**model) - row.log_bf) < 1e-7 + 1e-12 * abs(row.log_bf)
        assert abs(prior.shrinkage(**model) - row.shrinkage) < 1e-12


@pytest.mark.parametrize("name", MIXTURES)
@given(
    n=st.integers(10, 1000),
    q=st.integers(1, 3),
    share=st.floats(0, 1),
    spare=st.integers(0, 50),
    log_s=st.floats(0, 1) | st.floats(0, 45),
)
def test_matches_a_dense_grid(name, n, q, share, spare, log_s):
    prior = priors.get(name)
    p = round(prior.max_columns(n=n, q=q) ** share)
    model = {"n": n, "q": q, "p": p, "log_s": log_s, "m": p + spare}
    log_bf, g, weights = on_dense_grid(density(name, n, q, p, p + spare), n - q, p, log_s)
    assert prior.log_bayes_factor(**model) == pytest.approx(log_bf, abs=1e-7)
    moments = [weights @ (1 + g) ** -k for k in (1, 2)]
    np.testing.assert_allclose(prior.u_moments(**model), moments, rtol=0, atol=1e-10)


@pytest.mark.parametrize("name", MIXTURES)
def test_draws_follow_the_posterior(name):
    log_s = np.array([0.02, 1.5])
    draws = priors.get(name).sample_g(n=47, q=1, p=3, log_s=log_s, size=20_000, random_state=0)
    for column, value in zip(draws.T, log_s, strict=True):
        _, g, weights = on_dense_grid(density(name, 47, 1, 3, 3), 46, 3, value)
        levels = np.interp(column, g, np.cumsum(weights) - weights / 2)
        assert stats.kstest(levels, "uniform").statistic < 0.015


@pytest.mark.parametrize("name", priors.names())
@pytest.mark.parametrize("n", [10, 1000, 10**7])
def test_finite_and_rising_with_the_fit(name, n):
    prior = priors.get(name)
    model = {"n": n, "q": 1, "p": 3, "log_s": -np.log1p(-np.array([0, 1e-9, 0.9, 1 - 1e-12]))}
    log_bf, shrinkage = prior.log_bayes_factor(**model), prior.shrinkage(**model)
    assert np.isfinite(log_bf).all() and (np.diff(log_bf) > 0).all()
    assert (shrinkage > 0).all() and (shrinkage <= 1).all()
    draws = prior.sample_g(**model, size=4000, random_state=0)
    np.testing.assert_allclose(1 - np.mean(1 / (1 + draws), axis=0), shrinkage, atol=0.02)


@pytest.mark.parametrize("name", priors.names())
def test_broadcasts_and_rules_out_models_that_are_too_large(name):
    prior = priors.get(name)
    largest = prior.max_columns(n=30, q=1)
    assert largest == (22 if name == "fontana-sanso" else 28)
    p = np.array([[0], [2], [largest], [largest + 1]])
    log_bf = prior.log_bayes_factor(n=30, q=1, p=p, log_s=[0.0, 0.4])
    assert (log_bf[0] == 0).all() and np.isfinite(log_bf[2]).all() and (log_bf[3] == -np.inf).all()
    assert log_bf[1, 1] == prior.log_bayes_factor(n=30, q=1, p=2, log_s=0.4)
    assert np.isfinite(prior.u_moments(n=30, q=1, p=p, log_s=0.0)).all()
    assert prior.log_bayes_factor(n=30, q=1, p=[], log_s=[]).shape == (0,)
    assert prior.log_bayes_factor(n=2, q=1, p=[0, 1], log_s=0).tolist() == [0, -np.inf]


def test_conjugate_moments_match_the_hypergeometric_series():
    n, p, log_s = 60, 4, 0.5
    prior, shape, half_df = priors.get("fontana-sanso", r=0.8), (n**0.8 - 1) / 2, (n - 1) / 2
    series = hyp2f1(1, shape + 1, half_df + 1, -math.expm1(-log_s))
    expected = shape / (half_df * math.exp(log_s)) * series
    assert prior.u_moments(n=n, q=1, p=p, log_s=log_s)[0] == pytest.approx(expected, rel=1e-12)
    draws = prior.sample_g(n=n, q=1, p=p, log_s=log_s, size=50_000, random_state=0)
    assert prior.posterior_mean_g(n=n, q=1, p=p, log_s=log_s) == pytest.approx(draws.mean(), 0.01)


@pytest.mark.parametrize(
    ("options", "n_star", "delta", "d0", "d1"),
    [
        ({}, 20, 20, 0, 0),
        ({"baseline": "jeffreys"}, 20, 20, 2, 5),
        ({"n_star": 12, "delta": 3}, 12, 3, 0, 0),
        ({"n_star": "minimal", "delta": 1, "baseline": [1, 2]}, 6, 1, 1, 2),
    ],
)
def test_pep_options_match_appells_function(options, n_star, delta, d0, d1):
    n, q, p, s = 20, 2, 3, 2.5
    a, b = (n_star + d0 - p - q) / 2, (n_star + d1 - d0 - p - q) / 2
    scale, half_df = delta * n / n_star, (n + d0 - q) / 2
    series = mpmath.appellf1(
        b, half_df, p / 2 - half_df, p / 2 + a + b, 1 / (1 + scale / s), 1 / (1 + scale)
    )
    ratio = (1 + scale) ** (half_df - p / 2) / (1 + scale / s) ** half_df
    expected = mpmath.log(ratio * series * mpmath.beta(a + p / 2, b) / mpmath.beta(a, b))
    ours = priors.get("pep", **options).log_bayes_factor(n=n, q=q, p=p, log_s=math.log(s))
    assert ours == pytest.approx(float(expected), abs=1e-9)


@pytest.mark.parametrize("name", ["hyper-g", "horseshoe", "feldkircher-zeugner"])
def test_large_n_forms_approach_the_exact_values(name):
    prior = priors.get(name)
    for n in (10**3, 10**5, 10**7):
        model = {"n": n, "q": 1, "p": 5, "log_s": 0.7}
        assert (
            abs(prior.large_n_log_bayes_factor(**model) - prior.log_bayes_factor(**model)) < 10 / n
        )
        exact = prior.u_moments(**model)[0]
        assert 1 - prior.large_n_shrinkage(**model) == pytest.approx(exact, rel=20 / n)
    with pytest.raises(InputError, match="exact"):
        prior.large_n_shrinkage(n=1000, q=1, p=5, log_s=1e-4)


def test_sric_is_the_large_n_form_of_the_fontana_sanso_posterior():
    model = {"n": 10**7, "q": 1, "p": np.array([5, 6]), "log_s": np.array([0.7, 0.7001])}
    exact = priors.get("fontana-sanso").log_bayes_factor(**model)
    exact += priors.get_model_prior("fontana-sanso").log_probability(n=10**7, k=[5, 6], j=[5, 4])
    approximate = priors.get("sric").log_bayes_factor(**model)
    assert np.diff(exact) - np.diff(approximate) == pytest.approx(math.log(6), abs=1e-3)


@pytest.mark.parametrize(
    "spec", [*priors.names(), {"name": "PEP", "baseline": [1, 2], "n_star": np.int64(9)}]
)
def test_spec_survives_json(spec):
    prior = priors.get(spec)
    assert priors.get(json.loads(json.dumps(prior.spec()))) == prior


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("hyperg", "Did you mean 'hyper-g'"),
        ({"a": 3}, "needs a name"),
        ({"name": "hyper-g", "a": 2}, "above 2"),
        ({"name": "hyper-g", "alpha": 3}, "Choose from: a"),
        ({"name": "bic", "a": 3}, "no options"),
        ({"name": "fontana-sanso", "r": "high"}, "below 1, not 'high'"),
        ({"name": "pep", "delta": 0.5}, "at least 1"),
        ({"name": "pep", "baseline": "jefreys"}, "Did you mean 'jeffreys'"),
        ({"name": "pep", "n_star": 2}, "larger n_star"),
        ({"name": "robust", "rho": 1e-6}, "negative g"),
        ("sric", "below n = 9,284.*'bic'"),
        ("pcep", "one always-included column"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(InputError, match=message):
        priors.get(spec).check_search(n=9283, q=3)


@pytest.mark.parametrize("log_s", [np.nan, np.inf, -0.1])
def test_impossible_fits_are_refused(log_s):
    with pytest.raises(InputError, match="log_s"):
        priors.get("robust").log_bayes_factor(n=50, q=1, p=2, log_s=[0.1, log_s])
