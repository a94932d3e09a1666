"""Coordinates and grid mappings, as files really state them."""

import numpy as np
import pytest
import xarray as xr
from pyproj import Proj

from msss import InputError, read
from msss.io.field import describe
from tests.io.files import EAST, NORTH, lonlat_file, open_field, write_netcdf

X, Y = np.array([-5e5, 1e5, 7e5]), np.array([2e5, 9e5])
ORIGIN = {"longitude_of_central_meridian": -96, "latitude_of_projection_origin": 23}
POLE = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 45.0,
    "grid_north_pole_longitude": 180.0,
}


def on_axes(x, y, x_attrs, y_attrs=None, names="xy"):
    coords = {names[1]: (names[1], y, y_attrs or x_attrs), names[0]: (names[0], x, x_attrs)}
    return xr.Dataset({"v": (tuple(coords), np.ones((len(y), len(x))))}, coords)


def mapped(name, attrs):
    mapping = {"grid_mapping_name": name, "earth_radius": 6371000} | attrs
    return on_axes(X, Y, {"units": "m"}).assign_coords(crs=((), 0, mapping))


@pytest.mark.parametrize(
    ("name", "attrs", "proj"),
    [
        (
            "albers_conical_equal_area",
            ORIGIN | {"standard_parallel": 40},
            "+proj=aea +lat_1=40 +lat_2=40 +lat_0=23 +lon_0=-96",
        ),
        (
            "lambert_conformal_conic",
            ORIGIN | {"standard_parallel": [40.0]},
            "+proj=lcc +lat_1=40 +lat_2=40 +lat_0=23 +lon_0=-96",
        ),
        (
            "lambert_conformal_conic",
            {
                "standard_parallel": "30, 60",
                "longitude_of_projection_origin": "-96",
                "latitude_of_projection_origin": 23,
                "earth_radius": 6371,
            },
            "+proj=lcc +lat_1=30 +lat_2=60 +lat_0=23 +lon_0=-96",
        ),
        ("sinusoidal", {"longitude_of_central_meridian": -100}, "+proj=sinu +lon_0=-100"),
        (
            "polar_stereographic",
            {"longitude_of_projection_origin": -45, "standard_parallel": 70},
            "+proj=stere +lat_0=90 +lat_ts=70 +lon_0=-45",
        ),
        (
            "polar_stereographic",
            ORIGIN | {"latitude_of_projection_origin": -90, "standard_parallel": 71},
            "+proj=stere +lat_0=-90 +lat_ts=-71 +lon_0=-96",
        ),
        (
            "mercator",
            ORIGIN | {"standard_parallel": 20, "scale_factor_at_projection_origin": 1},
            "+proj=merc +lat_ts=20 +lon_0=-96",
        ),
        (
            "transverse_mercator",
            {"longitude_of_projection_origin": 15, "scale_factor_at_projection_origin": 0.99},
            "+proj=tmerc +lon_0=15 +k=0.99",
        ),
        (
            "lambert_azimuthal_equal_area",
            ORIGIN | {"earth_radius": 0, "semi_major_axis": 6371000},
            "+proj=laea +lat_0=23 +lon_0=-96",
        ),
    ],
)
def test_a_mapping_loses_no_parameter(name, attrs, proj):
    obs = read(mapped(name, attrs))
    lon, lat = Proj(f"{proj} +R=6371000")(*np.meshgrid(X, Y), inverse=True)
    np.testing.assert_allclose([obs.lon, obs.lat], [lon.ravel(), lat.ravel()], atol=1e-7)


@pytest.mark.parametrize(
    ("name", "attrs", "cause"),
    [
        ("lambert_conformal_conic", {"standard_parallel": 40}, "longitude_of_central_meridian"),
        ("stereographic", ORIGIN | {"standard_parallel": 60}, "no meaning"),
        ("polar_stereographic", ORIGIN, "not a pole"),
        ("mercator", {"standard_parallel": 20, "scale_factor_at_projection_origin": 0.9}, "both"),
    ],
)
def test_a_mapping_without_one_meaning_is_refused(name, attrs, cause):
    with pytest.raises(InputError, match=f"{cause}.*Give the CRS"):
        read(mapped(name, attrs))


@pytest.mark.parametrize(
    ("lon", "lat"),
    [
        ((np.radians([-98.0, -97]), "radians"), (np.radians([-35.0, -34]), "rad")),
        (([98.0, 97], "degrees_west"), ([35.0, 34], "degrees_south")),
        (([98.0, 97], "degrees W"), ([-35.0, -34], "degrees")),
    ],
)
def test_radians_and_other_hemispheres(lon, lat):
    grid = on_axes(lon[0], lat[0], {"units": lon[1]}, {"units": lat[1]}, ("lon", "lat"))
    points = grid.stack(cell=("lat", "lon")).reset_index("cell")
    for obs in (read(grid), read(points)):
        np.testing.assert_allclose([obs.lon, obs.lat], [[-98, -97] * 2, [-35, -35, -34, -34]])


def test_negative_degrees_west_are_in_doubt():
    grid = on_axes([-98.0, -97], [35.0], {"units": "degrees_west"}, NORTH, ("lon", "lat"))
    with pytest.raises(InputError, match="hemisphere is in doubt"):
        read(grid)
    assert read(grid, crs="EPSG:4326").lon.values.tolist() == [-98, -97]


@pytest.mark.parametrize("units", ["m", "km", "rad", "furlongs"])
def test_a_given_crs_settles_wrong_units(units):
    obs = read(on_axes([-94.3, -94.2], [42.0], {"units": units}), crs="EPSG:4326")
    np.testing.assert_allclose(obs.lon, [-94.3, -94.2])
    obs = read(on_axes([5e5], [0, 5e6], {"units": units}), crs="EPSG:32633")
    np.testing.assert_allclose(obs.lon, 15)


@pytest.mark.parametrize("crs", ["EPSG:32648", "EPSG:3857", "+proj=utm +zone=48"])
def test_degrees_under_a_projected_crs(tmp_path, crs):
    (table := tmp_path / "stations.csv").write_text("x,y,t\n105,32,1\n106,33,2\n")
    for source in (table, on_axes([105.0, 106], [32.0], {})):
        with pytest.raises(InputError, match="look like degrees"):
            read(source, crs=crs)
    assert read(on_axes([105.0, 106], [32.0], {"units": "m"}), crs=crs).lat.max() < 0.001


def test_wrf(tmp_path):
    _, j, i = np.mgrid[:2, :2, :4]
    mass, staggered = "Time south_north west_east", "Time south_north west_east_stag"
    north, east = {"units": "degrees latitude"}, {"units": "degrees longitude"}
    times = np.array(["2020-07-01_00:00:00", "2020-07-01_06:00:00"], "S19")
    variables = {
        "Times": ("Time DateStrLen", times.view("S1").reshape(2, 19), {}),
        "XLAT_M": (mass, 35.0 + j[..., :3], north),
        "XLONG_M": (mass, -100.0 + i[..., :3], east),
        "CLAT": (mass, 0.0 + j[..., :3], north),
        "CLONG": (mass, 0.0 + i[..., :3], east),
        "XLAT_U": (staggered, 35.0 + j, north),
        "XLONG_U": (staggered, -100.5 + i, east),
        "HGT_M": (mass, 500.0 + i[..., :3], {}),
        "UU": (staggered, 1.0 + i, {}),
    }
    path = write_netcdf(tmp_path / "met_em.d01.nc", variables)
    with xr.open_dataset(path) as dataset:
        for source in (path, dataset):
            for name, west in (("HGT_M", -100), ("UU", -100.5)):
                obs = read(source, name, time="2020-07-01T06")
                assert (obs.lon[0], obs.lat[0]) == (west, 35)


@pytest.fixture
def rotated():
    axis = np.arange(-2.0, 3)
    data = on_axes(axis, axis, {"units": "degrees"}, names=("rlon", "rlat"))
    obs = read(data.assign_coords(pole=((), 0, POLE)))
    lon, lat = (item.values.reshape(5, 5) for item in (obs.lon, obs.lat))
    wgs = ((), 0, {"grid_mapping_name": "latitude_longitude"})
    places = {"lon": (data.v.dims, lon, EAST), "lat": (data.v.dims, lat, NORTH)}
    return data.assign_coords(pole=((), 0, POLE), wgs=wgs, **places)


@pytest.mark.parametrize("link", ["wgs: lat lon pole: rlon rlat", "pole:rlon rlat  wgs : lon lat"])
def test_each_mapping_goes_with_its_own_coordinates(rotated, link):
    rotated.v.attrs["grid_mapping"] = link
    grid = open_field(describe(rotated)).grid
    assert grid.crs.to_cf()["grid_north_pole_latitude"] == 45
    assert float(read(rotated.drop_vars(["lon", "lat"])).lat[12]) == pytest.approx(45)


@pytest.mark.parametrize("link", ["wgs", "wgs: lat lon"])
def test_pixel_numbers_are_not_axes(rotated, link):
    data = rotated.rename(rlon="x", rlat="y").assign_coords(x=range(5), y=range(5))
    data.v.attrs["grid_mapping"] = link
    assert not open_field(describe(data)).grid.has_axes
    np.testing.assert_allclose(read(data).lat, rotated.lat.values.ravel())


@pytest.mark.parametrize("empty", [np.nan, 9.969209968386869e36, 0])
def test_empty_coordinates_beside_a_sound_mapping(rotated, empty):
    rotated.v.attrs["grid_mapping"] = "pole"
    expected = read(rotated)
    rotated.lon.values[:] = rotated.lat.values[:] = empty
    np.testing.assert_allclose(read(rotated).lat, expected.lat)


def test_cell_measures_are_not_fields(tmp_path):
    area = {"area": ("lat lon", [[5.0, 6]], {})}
    path = lonlat_file(tmp_path / "a.nc", [1.0, 2], {"cell_measures": "area: area"}, more=area)
    with xr.open_dataset(path, decode_coords="all") as dataset:
        assert read(path).attrs["variable"] == read(dataset).attrs["variable"] == "v"
