import json

import numpy as np
import pandas as pd
import pytest

from msss import InputError, Mapper, read
from msss.fit.design import Design, zenith_rule
from msss.geo import view_zenith
from msss.io.covariates import Covariate, Layer, sample
from tests.io.files import EAST, NORTH, abi_file, inputs_of, lonlat_file, write_netcdf

GEOMETRY, SATELLITES = ["view_zenith", "satellite"], [-75.2, -137.2]


@pytest.fixture
def pair(tmp_path):
    angles = np.linspace(0.02, 0.06, 4)
    east = abi_file(tmp_path / "east.nc", np.ones((4, 4)), -angles, angles)
    return [east, abi_file(tmp_path / "west.nc", np.ones((4, 4)), angles, angles, origin=-137.0)]


def test_each_pixel_has_its_own_satellites_angle_and_offset(pair):
    inputs = inputs_of(pair, covariates=GEOMETRY)
    design, at = Design(GEOMETRY, inputs.satellites, {}, True), inputs.dates[0].read().columns
    angles, offsets = design.columns(at)
    assert design.names == ["view_zenith", "satellite -137.2"]
    np.testing.assert_array_equal(offsets, np.repeat([0, 1], 16))
    np.testing.assert_allclose(angles, view_zenith(at["lon"], at["lat"], np.repeat(SATELLITES, 16)))


@pytest.mark.parametrize(
    ("rule", "satellites", "offset"),
    [(None, SATELLITES, 0), ({"satellite": -137.0}, [-137.0] * 2, 1)],
)
def test_the_angle_at_new_places_survives_saving(rule, satellites, offset):
    design = Design(GEOMETRY, SATELLITES, zenith_rule(rule), offset_columns=True)
    loaded = Design.from_record(json.loads(json.dumps(design.to_record())))
    lon, lat = np.array([-80.0, -125]), np.array([30.0, 40])
    columns = loaded.columns({"lon": lon, "lat": lat})
    np.testing.assert_allclose(columns, [view_zenith(lon, lat, satellites), [offset] * 2])


def test_one_satellite(pair):
    design = Design(["view_zenith"], SATELLITES[:1], zenith_rule(0))
    assert design.columns({"lon": [-90.0], "lat": [30.0]})[0] == 0
    assert "cannot be told apart" in design.notes[0]
    with pytest.raises(InputError, match="'satellite' is constant"):
        Mapper(covariates=["satellite"]).fit(pair[0])
    with pytest.raises(InputError, match="'view_zenith' is repeated"):
        read(pair, covariates=["view_zenith"] * 2)


def test_an_inputs_own_variable_is_carried_and_errors_become_weights(tmp_path):
    more = {
        "z": ("lat lon", [[1, 2, 3], [4, np.nan, 6]], {}),
        "sd": ("lat lon", [[1, 2, 1], [0, 1, 4]], {}),
    }
    path = lonlat_file(tmp_path / "a.nc", [[1, 1, np.nan], [1, 1, 1]], more=more)
    inputs = inputs_of(path, covariates=["z"], error="sd")
    obs = inputs.dates[0].read()
    assert (obs.columns["z"].tolist(), obs.weights.tolist()) == ([1, 2, 6], [1, 1 / 4, 1 / 16])
    assert (obs.counts.removed["covariates"], obs.counts.removed["error"]) == (1, 1)
    found = sample(inputs.layers["z"].at(""), *np.array([[10.55, 10.25, 11], [40, 40.25, 40]]))
    np.testing.assert_array_equal(found, [3, np.nan, np.nan])


def test_a_table_of_sites_gives_each_place_its_nearest_row(tmp_path):
    pd.DataFrame({"lon": [0, 1, 10], "lat": 0, "z": [5, 6, 7]}).to_csv(tmp_path / "z.csv")
    places = pd.DataFrame({"lon": [2, 9], "lat": 1, "v": 0})
    assert read(places, covariates=[f"{tmp_path / 'z.csv'}:z"]).z.values.tolist() == [6, 7]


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
        found = sample(Layer.of(Covariate.parse(spec).open_steps()).at(""), *places)
        np.testing.assert_array_equal(found, [1, 352, 180, np.nan, np.nan])
