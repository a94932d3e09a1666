"""A positive field with a wide range is fitted in logs, where that predicts better."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import msss
from msss.cli.config import Config
from tests.command import in_process


def smooth(rng, side, width):
    field = gaussian_filter(rng.standard_normal((side, side)), width)
    return field / field.std()


def skewed(side=60, seed=4):
    """Return synthetic chlorophyll that spans three orders of magnitude, and a cloud."""
    rng = np.random.default_rng(seed)
    parts = (size * smooth(rng, side, width) for size, width in [(1.3, 10), (0.3, 2), (0.1, 0.3)])
    coords = {"lat": 35 + np.arange(side) / 25, "lon": -40 + np.arange(side) / 25}
    truth = xr.DataArray(np.exp(sum(parts) - 1), coords, name="chlor_a", attrs={"units": "mg m-3"})
    return truth, smooth(rng, side, 4) > 0.5


def series(dates=5):
    scenes = [truth.where(~cloud) for truth, cloud in (skewed(50, seed) for seed in range(dates))]
    return xr.concat(scenes, pd.Index(pd.date_range("2021-01-01", periods=dates), name="time"))


def transform_of(data, *variable, **options):
    return msss.fill(data, *variable, random_state=0, **options).attrs.get("transform")


def test_intervals_are_as_good_as_with_the_log_asked_for():
    truth, cloud = skewed(120)

    def interval_score(transform):
        out = msss.fill(truth.where(~cloud), transform=transform, random_state=0)
        low, high, y = (layer.values[cloud] for layer in (out.lower, out.upper, truth))
        return np.mean(high - low + 40 * ((low - y).clip(0) + (y - high).clip(0)))

    default, log, none = map(interval_score, [None, "log", "none"])
    assert default < 1.1 * log < 0.8 * none


@pytest.mark.parametrize(
    "options",
    [
        {"transform": "none"},
        {"bounds": "none"},
        {"model": msss.MSSS(unselected="zero", max_iter=5)},
    ],
)
def test_the_choice_is_left_alone_when_asked(options):
    assert not transform_of(skewed(30)[0], **options)


@pytest.mark.parametrize("name", ["sst", "chlorophyll_anomaly"])
def test_a_quantity_without_a_true_zero_is_not_logged(name):
    assert not transform_of(skewed()[0].rename(name).drop_attrs())


def test_a_wide_field_with_even_errors_is_not_logged():
    truth, _ = skewed()
    plain = np.log(truth) + np.random.default_rng(0).normal(0, 0.3, truth.shape)
    assert not transform_of((plain - plain.quantile(0.002).item()).clip(0.01).rename("depth"))


def test_zeros_and_stray_negatives_are_on_the_bound():
    truth, cloud = skewed()
    seen = truth.where(truth > truth.quantile(0.03).item(), 0).where(~cloud)
    seen.values[np.unravel_index(np.nanargmin(seen.values), seen.shape)] = -0.01
    out = msss.fill(seen, random_state=0)
    assert out.attrs["transform"] == "log"
    assert out.lower.min() == 0
    assert np.isfinite(out.upper).all()


def test_a_series_that_goes_negative_outside_the_sample_is_fitted_as_it_is():
    cube = series().rename("flux").drop_attrs()
    assert transform_of(cube) == "log"
    cube[0] -= 1
    out = msss.fill(cube, random_state=0)
    assert not out.attrs.get("transform")
    assert out["mean"][0].min() < -0.5


def test_a_few_stations_are_judged_over_many_dates():
    rng = np.random.default_rng(0)
    days, stations = np.indices((60, 8)).reshape(2, -1)
    level = 1.2 * np.sin(days / 4) + rng.normal(0, 1, 8)[stations] + rng.normal(0, 0.2, len(days))
    table = pd.DataFrame({"runoff": np.exp(level), "time": pd.to_datetime(days, unit="D")})
    table["lon"], table["lat"] = rng.uniform(10, 12, (2, 8))[:, stations]
    assert msss.Mapper(random_state=0).fit(table, "runoff").transform_ == "log"


def test_chunks_choose_the_same():
    truth, cloud = skewed(90)
    with dask.config.set(scheduler="synchronous"):
        assert transform_of(truth.where(~cloud), chunks=2000) == "log"


@pytest.mark.parametrize("transform", [None, "none"])
def test_the_choice_is_saved_and_the_argument_kept(transform, tmp_path):
    mapper = msss.Mapper(transform=transform, random_state=0).fit(cube := series(3))
    mapper.save(tmp_path / "fit.nc")
    loaded = msss.load(tmp_path / "fit.nc")
    assert loaded.transform == transform
    before, after = (one.predict(like=cube) for one in (mapper, loaded))
    np.testing.assert_allclose(after.upper, before.upper, rtol=1e-5)


def test_the_command_says_so(tmp_path, monkeypatch, capsys):
    command = in_process(monkeypatch, capsys)
    skewed()[0].to_netcdf(tmp_path / "chl.nc")
    for flags, is_said in [([], True), (["--transform", "none"], False)]:
        _, said, _ = command("fill", tmp_path / "chl.nc", "-o", tmp_path / f"{is_said}.nc", *flags)
        assert ("Fitted in logs" in said) == is_said


def test_a_config_chooses_unless_it_says_none():
    for keys, transform in [({}, None), ({"transform": "none"}, "none")]:
        assert (
            Config(inputs="a.nc", **keys).model_arguments("default")["target_transform"]
            == transform
        )
