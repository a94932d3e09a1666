"""Barriers in `fill`, `Mapper`, the commands and configs. The seas here are synthetic."""

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from scipy import ndimage

import msss
from msss.errors import InputError
from msss.kernels.walls import Walls
from msss.temporal.pyramid import Pyramid, Sites
from tests.command import in_process

SIDE = 48
ROW, COLUMN = np.mgrid[:SIDE, :SIDE]
IS_WEST = COLUMN < SIDE // 2
GAP = IS_WEST & (np.hypot(ROW - 24, COLUMN - 22) < 9)


def on_grid(values):
    axes = {"lat": 0.1 * np.arange(SIDE), "lon": 0.1 * np.arange(SIDE)}
    return xr.DataArray(values, axes, name="value")


WATER = on_grid(COLUMN != SIDE // 2)


def sea(step, seed=0):
    """Return a field of sd 1, with a step at an isthmus one cell wide."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE)), 7)
    return on_grid(field / field.std() + step * IS_WEST + rng.normal(0, 0.03, field.shape))


def rmse(result, truth):
    return float(((result["mean"] - truth).where(GAP) ** 2).mean()) ** 0.5


def test_auto_uses_barriers_only_where_they_help():
    for step, choice in (10, "all"), (0, "none"):
        truth = sea(step)
        auto, without = (
            msss.fill(truth.where(~GAP), mask=WATER, barriers=barriers, random_state=0)
            for barriers in ("auto", False)
        )
        assert auto.attrs["barriers"] == choice
        assert rmse(auto, truth) < 0.5
        assert rmse(without, truth) >= (3 if step else 1) * rmse(auto, truth)
    assert without["mean"].equals(auto["mean"])


def test_a_lake_without_data_is_as_uncertain_as_the_field_is_varied():
    distance = np.hypot(ROW - 30, COLUMN - 30)
    water, given = on_grid(abs(distance - 5) > 1), sea(0).where(distance > 5)
    result = msss.fill(given, mask=water, random_state=0)
    assert result.attrs["barriers"] == "unseen"
    assert result["sd"].where(distance < 4).min() > 0.9 * given.std()
    assert result["sd"].where(distance > 6).max() < 0.3


def test_stations_in_a_region_of_two_basins():
    truth, rng = sea(10), np.random.default_rng(0)
    table = truth.where(~GAP & WATER & (rng.random(GAP.shape) < 0.3)).to_dataframe().dropna()
    region = shapely.box(-1, -1, 2.35, 5) | shapely.box(2.45, -1, 5, 5)
    mapper = msss.Mapper(region=region, random_state=0).fit(table.reset_index())
    assert rmse(mapper.predict(like=truth), truth) < 0.6


def test_a_series_is_saved_updated_and_drawn_with_its_barriers(tmp_path):
    days = pd.date_range("2020-01-01", periods=7, name="time")
    steps = 10, 4, 12, 18, 6, 9, 20
    truth = xr.concat([sea(0) + 0.2 * sea(5 * step, step) for step in steps], days)
    given = truth.where(on_grid(~GAP) | (truth.time.dt.day % 4 != 3))
    msss.Mapper(mask=WATER, random_state=0).fit(given[:6]).save(tmp_path / "fit.nc")
    mapper = msss.load(tmp_path / "fit.nc").update(given[6:])
    result = mapper.predict(like=WATER, time=days[[2, 6]], draws=4)
    assert rmse(result, truth) < 0.25
    assert abs(result["draws"] - result["mean"]).max() < 2.5
    finer = xr.Dataset(coords={"lat": np.arange(0.03, 4.6, 0.1), "lon": [2.33, 2.47]})
    beside = mapper.predict(like=finer, time=days[3])["mean"]
    nearest = truth[3].reindex_like(finer, method="nearest")
    assert abs(beside - nearest).max() < 0.5


@pytest.mark.parametrize("wraps", [False, True])
def test_the_pyramid_stops_at_walls_but_not_at_the_seam(wraps):
    walls = Walls.around(np.pad(WATER.values, [(1, 1), (0, 0)], "edge"))
    walls = walls.mapped(lambda at: at[::-1] + np.array([[-0.5], [0.5]]))
    sites = Sites(np.argwhere(WATER.values) + 0.5, (SIDE, SIDE), wraps).parted_by(walls)
    pyramid, step = Pyramid(sites), IS_WEST[WATER.values, None].astype(np.float32)
    detail = abs(pyramid.split(step)[0][:, 0])
    assert detail[abs(sites.position[:, 1] - 24) < 10].max() < 1e-6
    assert (detail.max() > 0.1) == wraps


def test_barriers_on_the_globe():
    lon, lat = np.arange(2, 360, 4.0), np.arange(-88, 90, 4.0)
    grid = xr.DataArray(np.zeros((45, 90)), {"lat": lat, "lon": lon})
    water = (grid.lon != 90) & (grid.lon != 270) & (abs(grid.lat) < 85)
    noise = np.random.default_rng(0).normal(0, 0.02, grid.shape)
    truth = (grid + noise + 10 * (abs(grid.lon - 180) < 90) + np.sin(grid.lat / 40)).rename("value")
    gap = (grid.lon > 60) & (grid.lon < 90) | (grid.lon > 330)
    result = msss.fill(truth.where(~gap), mask=water, random_state=0)
    assert result.attrs["barriers"] == "all"
    assert abs(result["mean"] - truth).max() < 1


def test_the_commands_and_configs_agree_with_python(tmp_path, monkeypatch, capsys):
    run = in_process(monkeypatch, capsys)
    monkeypatch.chdir(tmp_path)
    data = xr.Dataset({"value": sea(10).where(~GAP), "water": WATER.astype("i1")})
    data.to_netcdf("sea.nc")
    for flags, barriers, words in [
        ("", "auto", "Used barriers: "),
        ("--barriers", True, "Used barriers, as asked"),
        ("--no-barriers", False, "Fitted"),
    ]:
        command = f"fill sea.nc --var value --mask water --seed 0 -o out.nc {flags}"
        assert words in run(*command.split())[1]
        expected = msss.fill(data, "value", mask="water", barriers=barriers, random_state=0)
        np.testing.assert_allclose(xr.load_dataset("out.nc")["mean"], expected["mean"], atol=1e-4)
    chosen = {"mask": "water", "holdout": "blocks", "folds": 2, "random_state": 0}
    scores = [
        msss.validate(data, "value", barriers=b, **chosen).rmse["msss"] for b in ("auto", False)
    ]
    assert scores[0] < scores[1] / 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"barriers": "yes", "mask": WATER}, "True or False"),
        ({"barriers": True}, "there is neither"),
        ({"barriers": True, "mask": WATER, "model": msss.MSSS(unselected="zero")}, "default model"),
    ],
)
def test_barriers_that_cannot_be_had_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        msss.fill(sea(0), **arguments)


@pytest.mark.parametrize(
    ("name", "split", "limit"),
    [("aral", "hidden", 1.1), ("baja_sst", "hidden", 1.05), ("baja_sst", "hidden_other", 0.55)],
)
def test_real_coasts(data_dir, name, split, limit):
    data = xr.load_dataset(data_dir / "coasts" / f"{name}.nc")
    result = msss.fill(data["value"].where(data[split] == 0), mask=data["water"], random_state=0)
    error = (result["mean"] - data["value"]).where(data[split] > 0)
    assert (error**2).mean() ** 0.5 < limit
    assert (abs(error) < 1.96 * result["sd"]).sum() > 0.85 * error.count()
