"""Time scales, cycles, networks and keyed errors, on synthetic arrays."""

import numpy as np
import pytest
from scipy import sparse

from msss.temporal import Sites
from msss.temporal.cycles import CycleFit, Sums, harmonics, term_frequencies
from msss.temporal.lags import LagSpectrum, correlations
from msss.temporal.network import Network
from msss.temporal.persistence import Asked, ErrorSpectrum
from tests.temporal.series import rms, sites_of


def lasting_noise(rng, days, count, scale):
    covariance = correlations(days[:, None] - days, np.array([scale]))[..., 0]
    return rng.multivariate_normal(
        0 * days, covariance, count, method="eigh", check_valid="ignore"
    ).T


def test_a_spectrum_finds_the_variance_at_each_scale_through_gaps():
    rng, days = np.random.default_rng(0), np.arange(120.0)
    values = rng.normal(size=(120, 400)) + 2 * lasting_noise(rng, days, 400, 4.5)
    seen = rng.random(values.shape) < 0.6
    found = LagSpectrum.of(days, np.where(seen, values, np.nan), seen, 1.0)
    np.testing.assert_allclose(found.variances, [1, 0, 4, 0, 0, 0], atol=0.3)
    of_means = 120 * values.mean(0).var() / values.var()
    assert found.inflation(np.zeros(1))[0] == pytest.approx(of_means, rel=0.3)


def test_cycles_match_least_squares_and_those_of_noise_are_shrunk_away():
    rng, days = np.random.default_rng(1), np.arange(0, 730.0, 3)
    design = harmonics(days, term_frequencies(365.0, False))
    terms = rng.normal(size=(5, 200)) * np.c_[[3, 2, 2, 0, 0]]
    values = design @ terms + rng.normal(size=(len(days), 200))
    values[:100, 0] = np.nan
    sums = Sums.zeros(200, 200, 5)
    sums.add(design[:50], values[:50])
    sums.add(design[50:], values[50:])
    fit = CycleFit(sums, np.ones(5, bool), np.ones(5))
    plain = np.linalg.lstsq(design[100:, :3], values[100:, 0], rcond=None)[0]
    np.testing.assert_allclose(fit.coefficients[0, :3], plain, atol=0.05)
    assert rms(fit.coefficients[:, 3:]) < 0.03  # least squares leaves 0.09
    errors = (fit.coefficients - terms.T) @ design[7]
    assert rms(errors / fit.variance(design[7], np.arange(200)) ** 0.5) == pytest.approx(
        1, abs=0.15
    )


def test_a_network_is_kriging_that_honours_weights():
    rng, days = np.random.default_rng(2), np.arange(6.0)
    part = np.full((3, 3), 2.0) + np.eye(3)
    lags = LagSpectrum(np.array([0.5, 4.5]), np.array([0.4, 0.6]))
    values, weights = rng.normal(size=(6, 3)), rng.uniform(0.1, 2, (6, 3))
    values[2:4, 0] = values[5] = np.nan
    network = Network([part], [lags], 0.3, 1.0, np.zeros(3))
    solved, *_ = network.solve(days, values, weights, np.zeros(3))
    field = np.kron(lags.correlation(days[:, None] - days), part) - 0.3 * np.eye(18)
    seen = np.isfinite(values).ravel()
    total = (field + np.diag(0.3 / weights.ravel()))[seen][:, seen]
    expected = field[:, seen] @ np.linalg.solve(total, values.ravel()[seen])
    np.testing.assert_allclose(solved.fill.ravel(), expected, atol=0.01)


def test_errors_last_where_a_place_was_never_seen_and_pass_where_it_always_was():
    rng, days, sites = np.random.default_rng(3), np.arange(40.0), sites_of(np.ones((20, 20)))
    spectrum = ErrorSpectrum(sites, days, rng.normal(size=(40, 400)), rng.normal(0, 2, 400), 1.0)
    places = Sites(np.array([[5.5, 5.5], [14.5, 12.5]]), sites.shape)
    records = sparse.csr_array(([1.0], ([0], [105])), (2, 400))
    (slow, share, fast), (later, _, other) = (
        spectrum.fields(Asked(places, day, records, np.zeros(2), np.ones(400, bool)), 2000, 0, True)
        for day in (10.0, 30.0)
    )
    np.testing.assert_allclose([slow.std(1), fast.std(1)], 1, atol=0.06)
    assert share[0] < 0.1
    assert share[1] == pytest.approx(4 / 5, abs=0.07)
    assert np.corrcoef(slow[1], later[1])[0, 1] > 0.95
    assert abs(np.corrcoef(fast[1], other[1])[0, 1]) < 0.08
