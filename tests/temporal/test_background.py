import dask
import numpy as np
import pytest

from msss.temporal import background
from tests.temporal.series import clouds, rms, smooth, solved, weather


def covered(result, truth, where):
    return np.mean(((result.fill - truth) ** 2 < 3.84 * result.fill_variance)[where])


def test_a_background_does_not_rest_on_its_own_date():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(16, 64, 64))
    seen = ~clouds(rng, noise.shape)
    result = solved(np.where(seen, noise, np.nan))
    assert abs(np.corrcoef(result.mean[seen], noise[seen])[0, 1]) < 0.03
    assert rms(result.mean) < 0.2


def test_gaps_are_filled_and_residuals_have_the_stated_variance():
    rng = np.random.default_rng(1)
    truth = weather(rng, 16, (40, 40))
    hidden = clouds(rng, truth.shape)
    result = solved(np.where(hidden, np.nan, truth))
    assert rms((result.fill - truth)[hidden]) < 0.35
    np.testing.assert_allclose(result.fill[~hidden], truth[~hidden], atol=1e-4)
    assert 0.85 < rms(((truth - result.mean) / np.sqrt(result.variance))[~hidden]) < 1.1
    assert 0.9 < covered(result, truth, hidden) < 0.995


def test_empty_and_nearly_empty_dates_beat_a_line_in_time():
    truth = weather(np.random.default_rng(2), 20)
    cube = truth.copy()
    cube[[6, 13]] = np.nan
    cube[13, 0, 0] = truth[13, 0, 0]
    result = solved(cube)
    for date in (6, 13):
        line = (truth[date - 1] + truth[date + 1]) / 2
        assert rms(result.fill[date] - truth[date]) < 1.02 * rms(line - truth[date])
        assert covered(result, truth, date) > 0.9


@pytest.mark.parametrize(("period", "step"), [(1, 1 / 8), (365.2422, 45.6)])
def test_a_cycle_carries_across_a_long_break(period, step):
    rng = np.random.default_rng(3)
    days = step * np.arange(40)
    truth = np.sin(2 * np.pi * days / period)[:, None, None] * (3 + smooth(rng, (16, 16), 1))
    cube = truth + 0.1 * rng.normal(size=truth.shape)
    cube[17:24] = np.nan
    assert rms((solved(cube, days).fill - truth)[17:24]) < 0.2


def test_units_and_offsets_do_not_matter():
    rng = np.random.default_rng(4)
    cube = np.where(clouds(rng, (12, 24, 32)), np.nan, weather(rng))
    plain, scaled = solved(cube), solved(1e6 + 1e-3 * cube)
    np.testing.assert_allclose((scaled.mean - 1e6) * 1e3, plain.mean, atol=0.01)


@pytest.mark.parametrize("dates", [1, 2, 5])
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (6, 5)])
def test_tiny_and_constant_series(dates, shape):
    noise = np.random.default_rng(5).normal(size=(dates, *shape))
    assert all(np.isfinite(part).all() for part in solved(noise))
    np.testing.assert_allclose(solved(np.full_like(noise, 7)).mean, 7)


def test_a_site_never_seen_has_no_background():
    cube = weather(np.random.default_rng(6))
    cube[:, 3, 4] = np.nan
    assert np.isnan(solved(cube).mean).any(0).sum() == 1
    assert np.isnan(solved(cube * np.nan).mean).all()


@pytest.mark.parametrize("tile", [24, 320])
def test_a_grid_that_wraps_has_no_seam(tile, monkeypatch):
    monkeypatch.setattr(background, "TILE", tile)
    monkeypatch.setattr(background, "HALO", 4)
    truth = smooth(np.random.default_rng(7), (6, 16, 72), (1, 5, 5))
    cube = truth.copy()
    cube[3, :, :5] = cube[3, :, -5:] = np.nan
    fill = solved(cube, wraps=True).fill[3]
    assert rms(fill[:, 0] - fill[:, -1]) < 1.5 * rms(np.diff(fill, axis=1))


def test_tiles_agree_with_one_piece_for_any_number_of_workers(monkeypatch):
    rng = np.random.default_rng(8)
    truth = weather(rng, 8, (60, 60))
    hidden = clouds(rng, truth.shape)
    cube = np.where(hidden, np.nan, truth)
    whole = solved(cube)
    monkeypatch.setattr(background, "TILE", 32)
    monkeypatch.setattr(background, "HALO", 6)
    monkeypatch.setattr("msss.runtime.cache.HELD_BYTES", 1000)
    tiled = solved(cube)
    assert rms((tiled.fill - truth)[hidden]) < 1.1 * rms((whole.fill - truth)[hidden])
    with dask.config.set(num_workers=1):
        np.testing.assert_array_equal(solved(cube), tiled)
