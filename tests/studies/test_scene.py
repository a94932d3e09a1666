import json

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pyproj import Geod

import msss
from msss.cli import ahead
from msss.cli.demo import CONFIG_NAME, run_demo
from msss.geo import view_zenith
from msss.studies import scene
from tests.cli.runs import places

STRIDE = 8


@pytest.mark.parametrize(
    ("name", "satellite", "width"),
    [("goes75_sample.csv", scene.EAST, 4402), ("goes135_sample.csv", scene.WEST, 5200)],
)
def test_real_pixels_land_in_their_own_cells_of_the_replica_grid(data_dir, name, satellite, width):
    index, lon, lat, _ = pd.read_csv(data_dir / "points" / name).to_numpy().T
    line, pixel = np.divmod(index - 1, width)
    assert len(index) == 1000
    assert np.array_equal(satellite.cell(lon, lat), (line, pixel))
    assert Geod(ellps="GRS80").inv(lon, lat, *satellite.lonlat(line, pixel))[2].max() < 200


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo on one pixel in 64, with short searches and a coarse grid."""
    out = tmp_path_factory.mktemp("demo")
    quick = ["models.hyper-g.max_iter=50", "grid.spacing_km=40"]
    text = run_demo(out, quick, stride=STRIDE)
    return out, json.loads((out / "summary.json").read_text()), text


def test_the_demo_recovers_its_view_zenith_bias(demo):
    for model in demo[1]["models"].values():
        effect = model["covariates"]["view_zenith"]
        assert effect["mean"] == pytest.approx(scene.VIEW_ZENITH_BIAS, rel=0.1)
    assert abs(effect["mean"] - scene.VIEW_ZENITH_BIAS) < 3 * effect["sd"]


def test_the_scene_has_the_studys_size_and_outliers(demo):
    _, summary, _ = demo
    assert summary["observations"] * STRIDE**2 == pytest.approx(665_000, rel=0.02)
    assert summary["removed"]["keep"] / summary["observations"] == pytest.approx(0.03, abs=0.003)


def test_the_files_are_laid_out_as_the_product_is(demo):
    with netCDF4.Dataset(demo[0] / scene.WEST.file_name) as file:
        file.set_auto_maskandscale(False)
        lon, lat, counts = (file[name][:] for name in ("longitude", "latitude", "BHRiso"))
        assert (file["BHRiso"].dimensions, file.nominal_ssp) == (("line", "pixel"), -135)
    assert lat[0, -1] < lat[-1, -1] < 90  # line 0 is the south
    assert lon[0, -1] < lon[0, 0] < 0  # pixel 0 is the east
    assert lat.max() == 999
    assert counts.dtype == np.uint8
    assert (counts[lat == 999] == 255).all()


def test_every_output_says_synthetic_and_albedo_stays_in_bounds(demo):
    out, summary, text = demo
    assert text.startswith("SYNTHETIC") and summary["synthetic"]
    assert "These data are synthetic" in (out / "report.html").read_text(encoding="utf-8")
    for name in summary["models"]:
        grid = xr.load_dataset(out / f"{name}.nc")
        assert grid.title.startswith("SYNTHETIC")
        assert 0 <= grid.lower.min() < grid.upper.max() <= 1
        assert msss.load(out / f"{name}.model.nc").description_["synthetic"]


def test_an_edited_config_is_not_replaced(demo, tmp_path):
    assert CONFIG_NAME not in demo[1]["files"]
    (tmp_path / CONFIG_NAME).write_text((demo[0] / CONFIG_NAME).read_text() + "transform: log\n")
    with pytest.raises(msss.InputError, match="is not the demo's own config"):
        run_demo(tmp_path)


def test_the_truth_is_what_the_satellites_saw_where_it_was_clear(tmp_path):
    made = scene.SyntheticScene()
    seen = msss.read(made.write(tmp_path, 16), "BHRiso", keep={"max": 0.5}, region="conus")
    lon, lat = seen.lon.values, seen.lat.values
    assert made.is_clouded(lon, lat).mean() < 0.001
    tilt = view_zenith(lon, lat, seen.satellite_lon.values) - scene.best_zenith(lon, lat)
    noise = seen.value.values - scene.VIEW_ZENITH_BIAS * tilt - made.truth(lon, lat)
    assert (noise.mean(), noise.std()) == pytest.approx((0, scene.NOISE_SD), abs=4e-4)


def test_scores_under_the_clouds_are_those_of_the_written_grid(demo, tmp_path):
    out, summary, _ = demo
    made, grid = scene.SyntheticScene(), xr.load_dataset(out / "default.nc")
    made.write(tmp_path, STRIDE)
    lon, lat = places(grid)
    errors = (grid["mean"].values - made.truth(lon, lat))[made.is_clouded(lon, lat)]
    truth = summary["truth"]
    scores, bands = (truth["models"]["default"][key] for key in ("scores", "by_distance"))
    assert truth["clouded_cells"] == np.isfinite(errors).sum()
    assert scores["mse"] == pytest.approx(np.nanmean(errors**2), rel=1e-4)
    assert scores["mse"] < truth["baselines"]["nearest value"]["mse"]
    assert scores["coverage"] > 0.9
    assert sum(band["observations"] for band in bands) == truth["clouded_cells"]
    assert min(band["observations"] for band in bands) >= 100
    assert {"truth.png", "error.png"} <= set(summary["files"])


def test_the_fit_that_compiles_ahead_works():
    """Its process is silent, so nothing else would notice."""
    exec(ahead._SMALL_FIT, names := {})
    assert names["mean"] == pytest.approx(names["X"][:, 0] ** 2, abs=0.05)
