import json

import dask.array
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from msss import InputError
from msss.geo import NearestPoint, borders, fitting_projection, get_region, view_zenith


def test_borders_are_small_valid_and_in_place():
    assert borders.ARCHIVE.stat().st_size < 1_500_000
    assert borders.land().is_valid and borders.conus().is_valid
    km2 = abs(Geod(ellps="WGS84").geometry_area_perimeter(borders.conus())[0]) / 1e6
    assert km2 == pytest.approx(7.8e6, rel=0.02)
    for lines in (borders.coastlines(), borders.countries(), borders.states()):
        assert max(np.abs(np.diff(line.xy[0])).max() for line in lines.geoms) < 30


def test_named_regions():
    # Denver, Anchorage, Toronto, the Gulf of Mexico, Chukotka, the South Pole
    lon, lat = [-105, -149.5, -79.5, -90, -175, 0], [39.7, 61.3, 43.8, 25, 66.5, -89]
    assert get_region("CONUS").contains(lon, lat).tolist() == [1, 0, 0, 0, 0, 0]
    assert get_region("land").contains(lon, lat).tolist() == [1, 1, 1, 0, 1, 1]
    assert get_region("ocean").contains(lon, lat).tolist() == [0, 0, 0, 1, 0, 0]


def test_contains_equals_the_polygon_test():
    lon, lat = np.random.default_rng(0).uniform([-130, 20], [-60, 55], (100_000, 2)).T
    lon[0], lat[1] = np.nan, np.nan
    expected = shapely.intersects_xy(get_region("conus").geometry, lon, lat)
    np.testing.assert_array_equal(get_region("conus").contains(lon + 360, lat), expected)


@given(st.integers(-180, 179), st.integers(1, 359), st.integers(-90, 80), st.booleans())
def test_a_box_holds_its_edges_in_either_convention(west, width, south, positive):
    east = (west + width + 180) % 360 - 180
    box = (
        [west % 360, south, east % 360, south + 10] if positive else [west, south, east, south + 10]
    )
    lon, lat = np.meshgrid(np.arange(-180, 361), np.arange(-90, 91, 5))
    expected = ((lon - west) % 360 <= width) & (lat >= south) & (lat <= south + 10)
    np.testing.assert_array_equal(get_region(box).contains(lon, lat), expected)


def test_geojson_with_a_hole_and_a_byte_order_mark(tmp_path):
    ring = shapely.box(0, 0, 10, 10) - shapely.box(4, 4, 6, 6)
    shapes = [ring.__geo_interface__, None, {"type": "Point", "coordinates": [20, 20]}]
    features = [{"type": "Feature", "geometry": shape} for shape in shapes]
    path = tmp_path / "area.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), "utf-8-sig")
    assert get_region(path).contains([1, 5, 20], [1, 5, 20]).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1, 2]", "not GeoJSON"),
        ('{"type": "Point", "coordinates": [1, 2]}', "no polygon"),
        (shapely.to_geojson(shapely.box(0, 0, 5e5, 4e6)), "not degrees"),
    ],
)
def test_bad_geojson(tmp_path, text, message):
    (tmp_path / "area.json").write_text(text)
    with pytest.raises(InputError, match=message):
        get_region(tmp_path / "area.json")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("conos", "Did you mean 'conus'"),
        ("1,2,3", "four numbers"),
        ([0, 50, 10, 40], "south below north"),
        ([30, -120, 40, -100], "within -90 to 90"),
        ("absent.geojson", "Cannot read"),
    ],
)
def test_bad_regions(spec, message):
    with pytest.raises(InputError, match=message):
        get_region(spec)


def test_view_zenith_is_the_angle_between_two_vectors():
    lon, lat = np.radians([[-75, -100, -120, 10, 100], [0, 35, 48, 0, -20]])
    up = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]).T
    sight = 42164 * np.array([np.cos(np.radians(-75)), np.sin(np.radians(-75)), 0]) - 6371 * up
    cosine = np.sum(up * sight, axis=1) / np.linalg.norm(sight, axis=1)
    angles = view_zenith(*np.degrees([lon, lat]), -75)
    np.testing.assert_allclose(angles, np.degrees(np.arccos(cosine.clip(-1, 1))), atol=1e-5)


def test_nearest_point_looks_across_the_antimeridian():
    nearest = NearestPoint([179.5, 170], [0, 0])
    distance, index = nearest.query([-179.5, 0], [0, 0], within_km=500)
    assert index[0] == 0
    np.testing.assert_allclose(distance, [111.195, np.inf], rtol=1e-5)


def test_points_astride_the_antimeridian_make_one_domain():
    lon, lat = np.r_[170:180, -180:-169].astype(float), np.linspace(-1, 1, 21)
    projection = fitting_projection(lon, lat)
    x, y = projection.forward(lon, lat)
    assert abs(abs(projection.center_lon) - 180) < 1
    np.testing.assert_allclose(np.diff(x), 111_000, rtol=0.01)
    back, _ = projection.inverse(x, y)
    np.testing.assert_allclose((back - lon + 180) % 360, 180, atol=1e-7)


def test_the_projection_suits_the_data_whatever_the_chunks():
    rng = np.random.default_rng(0)

    def choose(west, south, east, north):
        lon, lat = rng.uniform([west, south], [east, north], (20_000, 2)).T
        chunked = (dask.array.from_array(values, 3000) for values in (lon, lat))
        assert fitting_projection(*chunked) == fitting_projection(lon, lat)
        return fitting_projection(lon, lat)

    assert choose(-120, 30, -80, 45).crs.to_epsg() == 5070
    assert np.hypot(*choose(-180, 60, 180, 90).forward(0, 90)) < 100_000
    world, pacific = choose(0, -80, 360, 80), choose(60, -60, 300, 60)
    assert world.is_geographic and world.center_lon == 0
    assert pacific.is_geographic and np.ptp(pacific.forward([179, -179], [0, 0])[0]) == 2
