import json

import mpmath
import numpy as np
import pytest
from scipy.special import comb

from msss import InputError, priors

SPECS = ["uniform", 0.2, (1, 1), [0.5, 7], "fontana-sanso", "kirsner-sanso"]


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("n", [100, 10**4, 10**7])
def test_subsets_sum_to_one(spec, n):
    k = np.arange(41)
    log_probability = priors.get_model_prior(spec).log_probability(n=n, k=k, j=40 - k)
    assert comb(40, k) @ np.exp(log_probability) == pytest.approx(1, abs=1e-11)


@pytest.mark.parametrize("n", [1000, 9462, 12_000, 30_000, 10**6])
@pytest.mark.parametrize(("k", "j"), [(0, 0), (3, 23), (5000, 15_400)])
def test_huge_b_matches_arbitrary_precision(n, k, j):
    with mpmath.workdps(400):
        shapes = {
            "fontana-sanso": max(1, mpmath.mpf(10) ** -36.4 * n ** mpmath.log(n)),
            "kirsner-sanso": mpmath.mpf(10) ** (mpmath.mpf(3 * n) / 10_000),
        }
        for name, b in shapes.items():
            expected = mpmath.log(mpmath.beta(1 + k, b + j) / mpmath.beta(1, b))
            ours = priors.get_model_prior(name).log_probability(n=n, k=k, j=j)
            assert ours == pytest.approx(float(expected), rel=1e-12, abs=1e-10)


@pytest.mark.parametrize("spec", SPECS)
def test_spec_survives_json(spec):
    prior = priors.get_model_prior(spec)
    assert priors.get_model_prior(json.loads(json.dumps(prior.spec()))) == prior


@pytest.mark.parametrize(
    ("spec", "message"),
    [("unifrom", "'uniform'"), (1.5, "below 1"), ((1, 0), "above 0"), ((1, 2, 3), "two shapes")],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(InputError, match=message):
        priors.get_model_prior(spec)
