"""Variances, anisotropy and intervals, on synthetic data drawn from the model."""

import numpy as np
import psutil
import pytest

import msss
from msss.kernels.grids import KnotGrids
from msss.kernels.points import Points
from msss.runtime.chunks import Chunks
from msss.shrinkage.patches import Patches, find_layout
from msss.shrinkage.variances import estimate_variances
from tests.dense import make_lattice, wavy_field

LEVEL_SD = np.array([1.0, 0.8, 0.6, 0.45, 0.35, 0.3])


def draw_field(lattice, places, rng, local=None):
    """Return one draw from the prior, and the variances of its knots."""
    grids = KnotGrids(lattice, len(LEVEL_SD))
    variance = np.repeat(LEVEL_SD**2, grids.table[:, 1:].prod(axis=1))
    for level in range(3, len(LEVEL_SD) if local else 0):
        grid = grids.grid(variance, level)
        grid[:, grid.shape[1] // 2 :] *= local
    nothing_known = np.zeros(grids.size, bool)
    return grids.unknown_draws(places, variance, nothing_known, 1, rng)[:, 0], variance


def estimate(lattice, places, values):
    table = np.vstack([places, np.ones((2, len(values))), values])
    chunks = Chunks([Points(lattice, table)])
    layout = find_layout(chunks, lattice, len(LEVEL_SD), 1)
    found = estimate_variances(Patches(chunks, layout), np.zeros(0, int), np.ones(1), lambda: None)
    return layout.grids, found


def test_level_and_noise_variances_are_recovered():
    lattice, rng = make_lattice([4.0, 3.0], ("bezier", 2.0, 1.5)), np.random.default_rng(0)
    places = rng.random((2, 30_000)) * lattice.extent[:, None]
    values = draw_field(lattice, places, rng)[0] + 0.2 * rng.normal(size=30_000)
    grids, found = estimate(lattice, places, values)
    sd = np.array([np.sqrt(grids.grid(found.prior, level).mean()) for level in range(6)])
    # Coarse levels have few knots to learn from.
    assert np.all(abs(np.log(sd / LEVEL_SD)) < [0.7, 0.5, 0.3, 0.2, 0.1, 0.1])
    assert np.sqrt(found.noise.mean()) == pytest.approx(0.2, rel=0.04)


def test_local_variances_follow_rough_ground_and_noisy_pixels():
    lattice, rng = make_lattice([4.0, 3.0], ("bezier", 2.0, 1.5)), np.random.default_rng(1)
    places = rng.random((2, 30_000)) * lattice.extent[:, None]
    values = draw_field(lattice, places, rng, local=1 / 9)[0]
    values += np.where(places[1] < 1.5, 0.1, 0.3) * rng.normal(size=30_000)
    grids, found = estimate(lattice, places, values)
    finest = np.sqrt(grids.grid(found.prior, 5))
    assert np.median(finest[:, :50]) == pytest.approx(0.3, rel=0.15)
    assert np.median(finest[:, -50:]) == pytest.approx(0.1, rel=0.35)
    assert np.sqrt(np.median(found.noise[:38])) == pytest.approx(0.1, rel=0.2)
    assert np.sqrt(np.median(found.noise[-38:])) == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize(("angle", "ratio"), [(30, 2.0), (-60, 1.5), (0, 1.0)])
def test_anisotropy_is_recovered_and_intervals_are_calibrated(angle, ratio):
    lattice, rng = make_lattice([4.0, 4.0], ("bezier", 2.0, 1.5)), np.random.default_rng(2)
    X = rng.uniform(-1, 1, (16_000, 2))
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    places = 2 + np.array([[cos / ratio, sin / ratio], [-sin, cos]]) @ X.T
    y = draw_field(lattice, places, rng)[0] + 0.1 * rng.normal(size=len(X))
    in_gap = (np.floor((X + 1) * 8) % 3 == 1).all(axis=1)
    scattered = ~in_gap & (rng.random(len(X)) < 0.2)
    model = msss.MSSS(random_state=0).fit(X[~in_gap & ~scattered], y[~in_gap & ~scattered])

    assert model.anisotropy_[1] == pytest.approx(ratio, rel=0.15)
    assert ratio == 1 or model.anisotropy_[0] == pytest.approx(angle, abs=8)
    for held, tolerance in ((scattered, 0.025), (in_gap, 0.07)):
        predictive = model.predict_distribution(X[held])
        covered = msss.scores.calibration(predictive, y[held], [0.5, 0.8, 0.95])
        np.testing.assert_allclose(covered, [0.5, 0.8, 0.95], atol=tolerance)


def test_thirty_points_fit_with_honest_intervals():
    covered, gains = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.random((330, 2))
        y = np.sin(4 * X[:, 0]) + np.cos(3 * X[:, 1]) + 0.1 * rng.normal(size=330)
        predictive = msss.MSSS(random_state=0).fit(X[:30], y[:30]).predict_distribution(X[30:])
        scores = msss.scores.summarize(predictive, y[30:])
        covered.append(scores["coverage"])
        gains.append(scores["mse"] / y.var())
    assert np.mean(covered) > 0.88
    assert np.mean(gains) < 0.1


@pytest.mark.parametrize("bend", [0.0, 1.0])
def test_points_along_a_track_fit_on_it_and_are_unsure_off_it(bend):
    rng = np.random.default_rng(3)
    t = rng.uniform(0, 10, 2500)
    X, y = np.c_[t, 0.5 * t + bend * np.sin(t)], np.sin(2 * t) + 0.1 * rng.normal(size=len(t))
    model = msss.MSSS(random_state=0).fit(X[:2000], y[:2000])
    scores = msss.scores.summarize(model.predict_distribution(X[2000:]), y[2000:])
    assert scores["mse"] < 1.2 * 0.1**2
    assert 0.92 < scores["coverage"] < 0.98
    mean, sd = model.predict([[2.0, 5.0], [8.0, 0.0]], return_std=True)
    assert np.all(sd > 0.5) and np.all(abs(mean) < 3)


@pytest.mark.parametrize("independent", [True, False])
def test_replicates_give_honest_intervals_whether_or_not_they_share_their_error(independent):
    X, y, truth = wavy_field(4000)
    rows = np.repeat(np.arange(3000), 4)
    values = truth[rows] + 0.2 * np.random.default_rng(4).normal(size=len(rows))
    model = msss.MSSS(random_state=0).fit(X[rows], values if independent else y[rows])
    predictive = model.predict_distribution(X[3000:])
    assert model.noise_sd_ == pytest.approx(0.2, rel=0.1)
    assert 0.925 < msss.scores.summarize(predictive, y[3000:])["coverage"] < 0.975


def test_a_field_too_large_for_memory_is_refused_with_a_depth_that_fits(monkeypatch):
    X, y, _ = wavy_field(20_000)
    small = psutil.virtual_memory()._replace(total=60_000_000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: small)
    with pytest.raises(
        msss.InputError, match=r"needs about .* GB.*cluster of \d+ workers"
    ) as error:
        msss.MSSS().fit(X, y)
    depth = int(str(error.value).split("max_depth=")[1].split(",")[0])
    assert msss.MSSS(max_depth=depth, random_state=0).fit(X, y).score(X, y) > 0.9
