"""A slope for each scale of a gridded covariate, on synthetic fields whose slopes are known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import msss
from tests.command import in_process

AXES = {"lat": 40 + np.arange(48) / 20, "lon": np.arange(48) / 20}
DAYS = pd.date_range("2021-06-01", periods=8)


def waves(seed, width):
    noise = np.random.default_rng(seed).normal(size=(len(DAYS), 48, 48))
    values = gaussian_filter(noise, (0, width, width), mode="wrap")
    return xr.DataArray(values / values.std(), {"time": DAYS} | AXES)


FINE, BROAD, NOISE = waves(0, 0.7), waves(1, 8), 0.1 * waves(2, 0)
AIR = (FINE + 2 * BROAD).rename("air")
TRUTH = (0.2 * FINE + 2 * BROAD + 0.1 * waves(3, 2) + NOISE).rename("heat")
HIDDEN = (TRUTH.time == DAYS[3]) & (TRUTH.lon > 1) | (waves(4, 3) > 0.8)
GIVEN = TRUTH.where(~HIDDEN)


def rmse(result, truth=TRUTH):
    return float(np.sqrt(((result["mean"] - truth) ** 2).where(HIDDEN).mean()))


@pytest.fixture
def command(monkeypatch, capsys):
    return in_process(monkeypatch, capsys)


@pytest.fixture(scope="module")
def mapper():
    return msss.Mapper(covariates=[AIR], random_state=0).fit(GIVEN[:-1])


def test_broad_features_get_a_slope_of_their_own(mapper):
    slopes = mapper.covariate_slopes_.query("part == 'changes'").slope.tolist()
    assert slopes[0] == pytest.approx(0.2, abs=0.06)
    np.testing.assert_allclose(slopes[-2:], 1, atol=0.25)
    assert rmse(mapper.predict(like=TRUTH)) < 0.4


def test_a_scene_reports_its_effect_and_fills_a_wide_gap_better():
    scene, air = GIVEN[3], AIR[3]
    mapper = msss.Mapper(covariates=[air], random_state=0).fit(scene)
    assert mapper.model_.covariate_effects_["mean"][0] == pytest.approx(0.2, abs=0.05)
    with_one_slope = msss.fill(scene - 0.2 * air, random_state=0) + 0.2 * air
    assert rmse(mapper.predict(like=scene), TRUTH[3]) < 0.7 * rmse(with_one_slope, TRUTH[3])


def test_the_time_mean_is_kept_apart_from_the_changes():
    terrain = 3 * waves(5, 1)[0].drop_vars("time")
    truth, air = BROAD - terrain + NOISE, (BROAD + terrain).rename("air")
    mapper = msss.Mapper(covariates=[air], random_state=0).fit(truth.where(~HIDDEN))
    slopes = mapper.covariate_slopes_.groupby("part").slope.median()
    np.testing.assert_allclose(slopes[["changes", "time mean"]], [1, -1], atol=0.15)
    assert rmse(mapper.predict(like=truth), truth) < 0.2


@pytest.mark.parametrize("dates", [3, slice(None)])
def test_a_covariate_of_noise_costs_nothing(dates):
    given, noise = GIVEN[dates], waves(6, 0)[dates].rename("noise")
    alone, result = (msss.fill(given, covariates=c, random_state=0) for c in ([], [noise]))
    assert rmse(result, TRUTH[dates]) < 1.02 * rmse(alone, TRUTH[dates])


def test_a_saved_model_predicts_the_same_and_forecasts_from_the_covariate(mapper, tmp_path):
    mapper.save(tmp_path / "fit.nc")
    loaded = msss.load(tmp_path / "fit.nc")
    for time in (DAYS[3], DAYS[-1]):
        result = loaded.predict(like=TRUTH[0], time=time)
        xr.testing.assert_allclose(result, mapper.predict(like=TRUTH[0], time=time))
    assert float((result["mean"] - TRUTH[-1]).std()) < 0.3 * float(TRUTH[-1].std())
    pd.testing.assert_frame_equal(loaded.covariate_slopes_, mapper.covariate_slopes_)
    assert [item.name for item in loaded.covariates] == ["air"]


def test_a_variable_of_the_inputs_may_come_as_a_column_and_with_an_update(tmp_path):
    data = xr.merge([GIVEN, AIR])
    first = msss.Mapper(covariates=["air"], random_state=0).fit(data.isel(time=slice(6)), "heat")
    first.save(tmp_path / "fit.nc")
    msss.load(tmp_path / "fit.nc").update(data.isel(time=[6])).save(tmp_path / "fit.nc")
    loaded, table = msss.load(tmp_path / "fit.nc"), AIR.to_dataframe().reset_index()
    old, new, later = (table[table.time == DAYS[day]] for day in (3, 6, 7))
    np.testing.assert_allclose(loaded.predict(old)["mean"], first.predict(old)["mean"])
    assert np.std(loaded.predict(new)["mean"].to_numpy() - TRUTH[6].values.ravel()) < 0.2
    with pytest.raises(msss.InputError, match="needs a map of it"):
        loaded.predict(later.sample(9, random_state=0))


def test_a_glob_gives_what_the_array_does_and_the_summary_has_the_slopes(mapper, command, tmp_path):
    for day in range(len(DAYS)):
        AIR[[day]].to_netcdf(tmp_path / f"air{day}.nc")
    GIVEN[:-1].to_netcdf(tmp_path / "in.nc")
    options = ["--covariate", f"{tmp_path}/air*.nc:air", "--seed", 0, "-o", tmp_path / "out.nc"]
    assert "Slopes of the changes of air" in command("fill", tmp_path / "in.nc", *options)[1]
    expected = mapper.predict(like=TRUTH)["mean"]
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "out.nc")["mean"], expected, atol=1e-3)


def test_validation_scores_with_the_scales():
    scores = msss.validate(GIVEN[:4], covariates=[AIR], random_state=0)
    assert scores.loc["msss", "rmse"] < 0.3
