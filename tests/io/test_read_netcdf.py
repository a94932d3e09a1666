import datetime

import numpy as np
import pytest
import xarray as xr
from pyproj import CRS, Transformer

from msss import InputError, read
from msss.geo import view_zenith
from msss.io.field import describe
from tests.io.files import (
    EAST,
    HEIGHT,
    NORTH,
    abi_file,
    list_times,
    lonlat_file,
    open_field,
    write_netcdf,
)

NAN, HUNDREDTH = np.nan, {"scale_factor": np.float32(0.01)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scene.nc"


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (np.int16([-1, 5000]), {"_Unsigned": "true", "_FillValue": -1} | HUNDREDTH, [NAN, 50]),
        (np.int16([-2, 1]), {"_Unsigned": "True"}, [65534, 1]),
        (
            np.uint16([40000, 65533]).view("i2"),
            {"_Unsigned": "true", "valid_range": np.int16([0, -6])},
            [40000, NAN],
        ),
        (np.uint16([40000, 65533]), {"valid_range": np.int16([0, -6])}, [40000, NAN]),
        (np.int16([5000, 4500]), {"valid_max": np.int16(4500)} | HUNDREDTH, [NAN, 45]),
        (np.int16([5000, 4500]), {"valid_max": 4500.0} | HUNDREDTH, [NAN, 45]),
        (np.int16([5000, 4500]), {"valid_range": [0.0, 45.0]} | HUNDREDTH, [NAN, 45]),
        (np.float32([9.969209968386869e36, np.inf, 1]), {}, [NAN, NAN, 1]),
        (np.float32([-999.9, 1, -888]), {"missing_value": [-999.9, -888]}, [NAN, 1, NAN]),
        (np.float32([-999, 1]), {"missing_value": "-999"}, [NAN, 1]),
        (np.float32([0.1, 0.2]), {"valid_max": 0.1}, [np.float32(0.1), NAN]),
    ],
)
def test_unpacking(path, stored, attrs, expected):
    field = open_field(describe(str(lonlat_file(path, stored, attrs))))
    np.testing.assert_array_equal(field.values(slice(None)), [expected])


@pytest.mark.parametrize("opening", [{}, {"mask_and_scale": False}, {"chunks": {}}])
def test_an_xarray_object_reads_as_its_file_does(path, opening):
    attrs = {"_Unsigned": "true", "_FillValue": -1, "valid_range": np.int16([100, -6])} | HUNDREDTH
    lonlat_file(path, np.int16([-1, 99, 100, 5000, -6, -5]), attrs)
    with xr.open_dataset(path, **opening) as dataset:
        obs = read(dataset["v"])
    np.testing.assert_allclose(obs.value, [1, 50, 655.3], rtol=1e-6)
    np.testing.assert_array_equal(obs.lon, read(path).lon)


def test_a_range_that_outlived_arithmetic_is_ignored(path):
    lonlat_file(path, np.int16([200, 300]), {"valid_range": np.int16([100, 400])} | HUNDREDTH)
    with xr.open_dataset(path) as dataset, xr.set_options(keep_attrs=True):
        np.testing.assert_allclose(read(dataset["v"] - 10).value, [-8, -7])


@pytest.mark.parametrize(
    ("units", "factor"), [("rad", 1), ("microradians", 1e6), ("m", HEIGHT), ("km", HEIGHT / 1000)]
)
def test_scan_angles_in_any_unit(path, units, factor):
    x, y = np.array([-0.024052, 0]) * factor, np.array([0.095340, 0]) * factor
    obs = read(abi_file(path, np.ones((2, 2)), x, y, axes={"units": units}))
    np.testing.assert_allclose([obs.lon[0], obs.lat[0]], [-84.690932, 33.846162], atol=2e-6)
    np.testing.assert_allclose(obs.view_zenith, view_zenith(obs.lon, obs.lat, -75.2))


@pytest.mark.parametrize("axes", [{"units": "furlongs"}, {"long_name": "no units"}])
def test_unknown_axis_units(path, axes):
    with pytest.raises(InputError, match="units"):
        read(abi_file(path, np.ones((2, 2)), [0, 0.01], [0, 0.01], axes=axes))


def test_packed_axes_become_a_regular_float64_grid(path):
    packing = {"scale_factor": np.float32(5.6e-5), "add_offset": np.float32(-0.101332)}
    abi_file(
        path,
        np.ones((2, 2500)),
        np.arange(2500, dtype="i2"),
        np.int16([0, 1]),
        axes={"units": "rad"} | packing,
    )
    with xr.open_dataset(path) as dataset:
        for source in (str(path), dataset, dataset["LST"].to_dataset()):
            x = open_field(describe(source)).grid.x
            np.testing.assert_allclose(np.diff(x), 5.6e-5 * HEIGHT, rtol=1e-9)


def test_space_pixels_are_left_out_and_a_larger_box_never_selects_fewer(path):
    angles = np.linspace(-0.15, 0.15, 41)
    abi_file(path, np.ones((41, 41)), angles, angles)
    disk = read(path)
    assert disk.attrs["removed_no_location"] > 300
    assert np.isfinite(disk.lon).all() and disk.view_zenith.max() < 90.5
    boxes = [[-75 - reach, -reach / 2, -75 + reach, reach / 2] for reach in (20, 60, 100, 180)]
    counts = [read(path, region=box).sizes["obs"] for box in boxes]
    assert counts == sorted(counts) and counts[-1] == disk.sizes["obs"]


def test_quality_flags(path):
    abi_file(path, [[1.0, 2, 3, 4]], [0, 0.01, 0.02, 0.03], [0.0], flags=[[0, 1, 2, 0]])
    best = read(path, quality="best")
    assert best.value.values.tolist() == [1, 4]
    assert (best.attrs["quality"], best.attrs["removed_quality"]) == ("DQF is 0", 2)
    for quality in ("usable", ["good_qf", "fair_qf"], "0, 1", [0, "FAIR_QF"]):
        assert read(path, quality=quality).value.values.tolist() == [1, 2, 4]
    assert read(path, quality="all").sizes["obs"] == 4
    with pytest.raises(InputError, match="Did you mean 'good_qf'"):
        read(path, quality=["god_qf"])


def test_the_best_flag_need_not_be_zero(path):
    meanings = {"flag_values": np.int8([0, 1, 5]), "flag_meanings": "no_data bad_data best_quality"}
    lonlat_file(
        path, [1.0, 2, 3, 4], more={"quality_level": ("lat lon", np.int8([[0, 5, 1, 5]]), meanings)}
    )
    assert read(path).value.values.tolist() == [2, 4]


@pytest.mark.parametrize("last", [NAN, 1.0])
def test_a_cloudy_scene_gives_each_filters_count(path, last):
    lonlat_file(path, [NAN, NAN, 7, last])
    with pytest.raises(InputError, match=r"scene.nc: [01] of 4 .* missing [23], keep 1"):
        read(path, keep={"max": 5})


@pytest.mark.parametrize("dtype", ["u1", "i1"])
@pytest.mark.parametrize("marker", ["_FillValue", "missing_value"])
def test_goes_surface_albedo(path, dtype, marker):
    counts = np.uint8([[127, 254, 255, 10, 128]]).view(dtype)
    attrs = {marker: counts[0, 2], "scale_factor": np.float32(1 / 254), "units": "p.n."}
    attrs |= {"valid_min": counts.dtype.type(0), "valid_max": counts[0, 1], "_Unsigned": "true"}
    variables = {
        "latitude": ("line pixel", np.float32([[30, 31, 32, 999, 33]]), NORTH),
        "longitude": ("line pixel", np.float32([[-90, -91, -92, 0, -93]]), EAST),
        "BHRiso": ("line pixel", counts, attrs),
        "DHR30": ("line pixel", counts, attrs),
    }
    header = {"nominal_ssp": -135.0, "avg_ssp_lon": 0.0, "Year": 2000, "day_in_year_start": 181}
    obs = read(write_netcdf(path, variables, header | {"synthetic": "true"}))
    assert obs.value.values.tolist() == [0.5, 1, 128 / 254]
    assert set(obs.satellite_lon.values) == {-135}
    expected = {"time": "2000-06-29T00:00:00", "lower_bound": 0, "upper_bound": 1, "synthetic": 1}
    assert {key: obs.attrs[key] for key in expected} == expected
    assert read(path, keep={"max": 0.6, "min": 0.5}).sizes["obs"] == 2


def test_metres_declared_as_degrees(path):
    lonlat_file(path, np.ones((2, 2)), lon=[0, 1e6], lat=[12073405, 12073406])
    with pytest.raises(InputError, match="give their CRS"):
        read(path)
    np.testing.assert_allclose(read(path, crs="EPSG:3857").lon[1], 8.98315, atol=1e-5)
    with pytest.raises(InputError, match="look like degrees"):
        read(lonlat_file(path, np.ones((2, 2))), crs="EPSG:3857")


@pytest.mark.parametrize("with_wkt", [True, False])
@pytest.mark.parametrize(
    ("crs", "x", "y", "units", "per_unit"),
    [
        ("EPSG:32633", [400, 500], [5000, 5100, 5200], "km", 1000),
        ("EPSG:3413", [-1e6, 1e6], [-1e6, 1e5, 1e6], "metres", 1),
        (
            "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +o_lon_p=0 +lon_0=18 +R=6371229",
            [-5, 5],
            [-3, 0, 3],
            "degrees",
            1,
        ),
    ],
)
def test_grid_mappings_with_x_first(path, crs, x, y, units, per_unit, with_wkt):
    mapping = CRS(crs).to_cf()
    if not with_wkt:
        del mapping["crs_wkt"]
        mapping["false_easting"] = mapping.get("false_easting", 0) / per_unit
    variables = {
        "i": ("i", x, {"axis": "X", "units": units}),
        "j": ("j", y, {"axis": "Y", "units": units}),
        "v": ("i j", np.ones((2, 3)), {"grid_mapping": "map"}),
        "map": ("", np.array(b"", "S1"), mapping),
    }
    obs = read(write_netcdf(path, variables))
    plane = np.reshape(np.meshgrid(x, y, indexing="ij"), (2, -1)) * per_unit
    expected = Transformer.from_crs(crs, 4326, always_xy=True).transform(*plane)
    np.testing.assert_allclose([obs.lon, obs.lat], expected, atol=1e-7)


def test_a_swath_with_coordinates_in_another_group(path):
    lon, lat = np.meshgrid([350.0, 351, 352], [1.0, 2])
    variables = {
        "/nav/a": ("time row col", lon[None], EAST),
        "/nav/b": ("time row col", lat[None], NORTH),
        "/nav/satellite_latitude": ("row", [5.0, 6], NORTH),
        "/day/v": ("time row col", lon[None], {}),
        "/night/v": ("time row col", -lon[None], {}),
    }
    write_netcdf(path, variables)
    with pytest.raises(InputError, match="/day/v, /night/v"):
        read(path, "v")
    for obs in (read(path, "night/v"), read(path, "v", group="night"), read(path, group="/night/")):
        np.testing.assert_array_equal(
            [obs.lon, obs.lat, obs.value], [lon.ravel() - 360, lat.ravel(), -lon.ravel()]
        )
    with pytest.raises(InputError, match="Did you mean '/night'"):
        read(path, group="nigth")


@pytest.fixture
def cube(path):
    values = np.arange(6.0).reshape(3, 2, 1, 1) + np.zeros((2, 2))
    more = {
        "t": ("t", [0, 6, 24], {"units": "hours since 2020-02-28"}),
        "plev": ("plev", [850.0, 500], {}),
        "v": ("t plev lat lon", values, {}),
    }
    return lonlat_file(path, np.ones((2, 2)), more=more)


@pytest.mark.parametrize(
    "time",
    [
        2,
        -1,
        "2",
        "2020-02-29",
        "2020-02-29 00:00",
        "2020-02-29T00:00:00Z",
        datetime.date(2020, 2, 29),
        np.datetime64("2020-02-29"),
    ],
)
def test_a_time_and_a_level(cube, time):
    for level in (500, "500", "plev=500", {"plev": 500}):
        obs = read(cube, time=time, level=level)
        assert set(obs.value.values) == {5}
        assert obs.attrs["time"] == list_times(cube, level=level)[2]
        assert obs.attrs["level"] == "plev=500"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "2021", "level": 500}, "no time that matches.*2020-02-28T06:00:00"),
        ({"time": 3, "level": 500}, "from 0 to 2"),
        ({"time": 0}, "2 levels along 'plev'.*850, 500"),
        ({"time": 0, "level": 700}, "no level 700"),
        ({"variable": "vv"}, "Did you mean 'v'"),
        ({"keep": {"maxi": 1}}, "Did you mean 'max'"),
        ({"time": 0, "level": 500, "region": "conus"}, "region 4"),
        ({"time": 0, "level": 500, "covariates": ["view_zenith"]}, "where its satellite was"),
        ({"crs": "EPSG:nonsense"}, "Unknown CRS"),
    ],
)
def test_open_choices_and_mistakes(cube, options, message):
    with pytest.raises(InputError, match=message):
        read(cube, **options)


def test_stations_by_time(path):
    variables = {
        "lon": ("station", [1.0, 2], EAST),
        "lat": ("station", [3.0, 4], NORTH),
        "time": ("time", [0, 1], {"units": "days since 2000-02-29", "calendar": "360_day"}),
        "v": ("station time", [[1, 2], [3, 4]], {}),
    }
    obs = read(write_netcdf(path, variables), time="2000-02-30")
    assert obs.value.values.tolist() == [2, 4] and obs.value.dtype == np.float64


def test_merging(tmp_path):
    for name, origin in (("a.nc", -75.0), ("b.nc", -137.0)):
        abi_file(tmp_path / name, [[1.0, NAN, 2]], [0, 0.01, 0.02], [0.0], origin=origin)
    obs = read([tmp_path / "*.nc", tmp_path / "a.nc"])
    assert obs.satellite_lon.values.tolist() == [-75.2, -75.2, -137.2, -137.2]
    assert (obs.attrs["sources"], obs.attrs["removed_missing"]) == (["a.nc", "b.nc"], 2)
    obs.to_netcdf(tmp_path / "saved.nc4")
    np.testing.assert_array_equal(read(tmp_path / "saved.nc4", "value").lon, obs.lon)
    lonlat_file(tmp_path / "c.nc", [1.0, 2], {"units": "mm"})
    with pytest.raises(InputError, match="one field in one unit"):
        read(tmp_path / "*.nc")


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_absent_and_cut_files(path, format):
    with pytest.raises(InputError, match="No file matches"):
        read(path)
    lonlat_file(path, np.ones((50, 50)), format=format)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(InputError, match=r"Cannot read scene\.nc"):
        read(path)
