"""A mixture's moments, quantiles, probabilities and scores agree with each other and with draws."""

import numpy as np
import pytest

from msss.model.mixture import MixturePredictive
from msss.model.predictive import Predictive
from msss.model.scale import Scale

WEIGHTS = np.array([[0.3, 0.9], [0.7, 0.0], [0.0, 0.1]])
SHIFTS = np.array([[1.4, -0.1], [-0.6, 5.0], [0.0, 0.9]])
SDS = np.array([[0.1, 0.0], [0.0, 0.0], [0.0, 0.3]])
SCALES = [Scale.of(None, None), Scale.of("log", None), Scale(None, 0, np.inf, (True, False))]


def distributions(scale, t_df=np.inf):
    plain = Predictive(scale, np.array([0.5, 1.0, 0.2]), np.full(3, 0.01), np.full(3, 0.03), t_df)
    return plain, MixturePredictive.of(plain, np.array([0, 2]), WEIGHTS, SHIFTS, SDS)


@pytest.mark.parametrize("t_df", [np.inf, 12.0])
@pytest.mark.parametrize("scale", SCALES)
def test_it_agrees_with_draws(scale, t_df):
    rng, (plain, mixed) = np.random.default_rng(0), distributions(scale, t_df)
    for column, row in enumerate(mixed.rows):
        which = rng.choice(3, 200_000, p=WEIGHTS[:, column])
        z = rng.standard_t(min(t_df, 1e9), len(which)) * np.sqrt(1 - 2 / t_df)
        latent = SHIFTS[which, column] + z * np.hypot(0.2, SDS[which, column])
        draws = scale.inverse(plain.latent_mean[row] + latent)
        assert mixed.mean[row] == pytest.approx(draws.mean(), abs=0.02)
        assert mixed.sd[row] == pytest.approx(draws.std(), rel=0.02)
        assert mixed.cdf(0.9)[row] == pytest.approx(np.mean(draws <= 0.9), abs=0.005)
        for level in (0.025, 0.5, 0.975):
            assert mixed.quantile(level)[row] == pytest.approx(
                np.quantile(draws, level), 0.02, 0.01
            )
        energy = np.abs(draws - 0.9).mean() - np.abs(np.diff(draws)).mean() / 2
        assert mixed.crps(0.9)[row] == pytest.approx(energy, rel=0.02)


def test_the_cdf_undoes_a_quantile():
    _, mixed = distributions(SCALES[1], 5.0)
    for level in (0.001, 0.3, 0.71, 0.99):
        np.testing.assert_allclose(mixed.cdf(mixed.quantile(level)), level, atol=1e-6)


def test_other_points_and_selections_are_unchanged():
    plain, mixed = distributions(SCALES[0])
    for name in ("mean", "sd", "sd_field"):
        assert getattr(mixed, name)[1] == getattr(plain, name)[1]
        np.testing.assert_allclose(getattr(mixed[::-1], name), getattr(mixed, name)[::-1])
    np.testing.assert_allclose(mixed.sd**2 - mixed.sd_field**2, 0.03)
    assert mixed[2].cdf([0.1, 0.9])[1] == mixed.cdf(0.9)[2]
    assert np.isnan(mixed.crps([np.nan, 1, 1])).tolist() == [True, False, False]
