import json

import numpy as np
import pytest

from msss import InputError, read
from msss.geo import view_zenith
from msss.io.covariates import Covariate
from msss.pipeline.design import Design
from tests.io.files import EAST, NORTH, abi_file, lonlat_file, write_netcdf


@pytest.fixture
def pair(tmp_path):
    angles = np.linspace(0.02, 0.06, 4)
    east = abi_file(tmp_path / "east.nc", np.ones((4, 4)), -angles, angles)
    return [east, abi_file(tmp_path / "west.nc", np.ones((4, 4)), angles, angles, origin=-137.0)]


def test_each_pixel_has_its_own_satellites_angle_and_offset(pair):
    obs = read(pair, covariates=["view_zenith", "satellite"])
    design = Design.of(obs)
    X, _, weights = design.training(obs)
    assert design.names == ["view_zenith", "satellite -137.2"] and weights is None
    np.testing.assert_array_equal(X[:, 3], np.repeat([0, 1], 16))
    np.testing.assert_allclose(
        X[:, 2], view_zenith(obs.lon, obs.lat, np.repeat([-75.2, -137.2], 16))
    )


@pytest.mark.parametrize(
    ("rule", "satellites", "offset"),
    [(None, [-75.2, -137.2], 0), ({"satellite": -137.0}, [-137.0] * 2, 1)],
)
def test_the_angle_at_new_places_survives_saving(pair, rule, satellites, offset):
    design = Design.of(read(pair, covariates=["view_zenith", "satellite"]), view_zenith=rule)
    loaded = Design.from_metadata(json.loads(json.dumps(design.metadata())))
    lon, lat = np.array([-80.0, -125]), np.array([30.0, 40])
    X = loaded.at(lon, lat)
    np.testing.assert_array_equal(X, design.at(lon, lat))
    np.testing.assert_allclose(X[:, 2:].T, [view_zenith(lon, lat, satellites), [offset] * 2])


def test_one_satellite(pair):
    design = Design.of(read(pair[0], covariates="view_zenith"), view_zenith={"angle": 0})
    assert design.at([-90.0], [30.0])[0, 2] == 0
    assert "cannot be told apart" in design.notes[0]
    with pytest.raises(InputError, match="'satellite' is constant"):
        Design.of(read(pair[0], covariates=["satellite"]))
    with pytest.raises(InputError, match="'view_zenith' is repeated"):
        read(pair, covariates=["view_zenith"] * 2)


def test_an_inputs_own_variable_is_carried_and_errors_become_weights(tmp_path):
    more = {
        "z": ("lat lon", [[1, 2, 3], [4, np.nan, 6]], {}),
        "sd": ("lat lon", [[1, 2, 1], [0, 1, 4]], {}),
    }
    path = lonlat_file(tmp_path / "a.nc", [[1, 1, np.nan], [1, 1, 1]], more=more)
    obs = read(path, covariates=["z"], error="sd")
    design = Design.of(obs)
    X, _, weights = design.training(obs)
    assert (X[:, 2].tolist(), weights.tolist()) == ([1, 2, 6], [1, 1 / 4, 1 / 16])
    assert (obs.attrs["removed_covariates"], obs.attrs["removed_error"]) == (1, 1)
    np.testing.assert_array_equal(
        design.at([10.55, 10.25, 11], [40, 40.25, 40])[:, 2], [3, np.nan, np.nan]
    )
    with pytest.raises(InputError, match="needs the covariate 'z'"):
        Design.from_metadata(design.metadata()).at([10.0], [40.0])


def test_a_column_is_carried_from_the_nearest_row_of_any_table(tmp_path):
    for name, lon in (("a", 0), ("b", 10)):
        (tmp_path / f"{name}.csv").write_text(
            f"lon,lat,v,z\n{lon},0,1,{lon}\n{lon + 1},0,2,{lon + 1}\n"
        )
    design = Design.of(read(tmp_path / "*.csv", covariates=["z"]))
    assert design.at([2.0, 9], [1.0, 1])[:, 2].tolist() == [1, 10]


def test_other_files_are_sampled_by_place(tmp_path):
    lon, lat = np.meshgrid(np.arange(0.0, 360, 10), [20.0, 10, 0])
    world = lonlat_file(tmp_path / "world.nc", lon + lat / 10, lon=lon[0], lat=lat[:, 0])
    variables = {
        "lon": ("j i", lon, EAST),
        "lat": ("j i", lat, NORTH),
        "v": ("i j", (lon + lat / 10).T, {}),
    }
    swath = write_netcdf(tmp_path / "swath.nc", variables)
    places = np.array([[-4, -6, 179, 40, np.nan], [9, 21, 0, 50, 0]])
    for spec in (world, f"{swath}:v", {"file": world, "name": "height"}):
        found = Covariate.parse(spec).sampler().at(*places)
        np.testing.assert_array_equal(found, [1, 352, 180, np.nan, np.nan])
