import numpy as np
import pytest

from msss import InputError, priors


def test_published_calibration():
    assert round(priors.calibrate().r, 3) == 0.594
    assert priors.calibrate(r=0.924).log10_c == pytest.approx(-36.573, abs=5e-4)


@pytest.mark.parametrize(
    ("n", "rate", "r"), [(500, 0.1, None), (10**6, 0.01, None), (50, 0.05, 0.8)]
)
def test_the_calibrated_pair_has_the_rate(n, rate, r):
    assert priors.false_positive_rate(n, *priors.calibrate(n, rate, r=r)) == pytest.approx(rate)


@pytest.mark.parametrize("effect", [0, 0.2])
def test_power_matches_simulated_tests(effect):
    n, rng = 100, np.random.default_rng(0)
    x = np.resize([-1.0, 1.0], n)
    y = effect * x + rng.normal(size=(20_000, n))
    log_s = -np.log1p(-((y @ x / n) ** 2) / y.var(axis=1))
    log_bf = priors.get("fontana-sanso", r=0.6).log_bayes_factor(n=n, q=1, p=1, log_s=log_s)
    assert priors.power(n, 0.6, effect=effect) == pytest.approx(np.mean(log_bf > 0), abs=0.01)


def test_unreachable_rates_are_refused():
    with pytest.raises(InputError, match="Give r"):
        priors.calibrate(false_positive_rate=0.6)
    with pytest.raises(InputError, match="false_positive_rate"):
        priors.calibrate(false_positive_rate=5)
