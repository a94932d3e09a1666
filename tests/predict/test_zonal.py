import json

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr

import msss
from msss import InputError
from msss.cli.commands import app
from msss.geo.zones import get_zones
from msss.io import pixels
from msss.io.grid import Grid
from msss.predict.zone_weights import zone_weights
from tests.cli.runs import field, run, stations, wave

# Edges between pixels: "cloud" is the first day's gap, and "edge" is half off the grid.
BOXES = {
    "west": shapely.box(4.875, 43.875, 9.875, 51.875),
    "cloud": shapely.box(7.625, 46.875, 9.125, 47.875),
    "edge": shapely.box(13.875, 44.875, 15.875, 45.875),
    "far": shapely.box(100, 0, 101, 1),
}


def collection(shapes, properties):
    features = [
        {"type": "Feature", "properties": own, "geometry": shapely.geometry.mapping(shape)}
        for shape, own in zip(shapes, properties, strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


@pytest.fixture(scope="module")
def mapper():
    return msss.Mapper(random_state=0).fit(field())


def test_means_and_spreads_equal_those_of_the_map_and_of_draws(mapper):
    table = mapper.zonal(BOXES, like=field()).set_index("zone")
    mean, draws = mapper.predict(like=field())["mean"], mapper.sample(None, 1000, 1, like=field())
    for name in ("west", "cloud", "edge"):
        inside = shapely.contains_xy(BOXES[name], *np.meshgrid(mean.lon, mean.lat))
        weights = np.cos(np.radians(mean.lat)) * xr.DataArray(inside, dims=("lat", "lon"))
        assert table["mean"][name] == pytest.approx(mean.weighted(weights).mean().item(), abs=2e-4)
        spread = draws.weighted(weights).mean(("lat", "lon")).std().item()
        assert table.sd[name] == pytest.approx(spread, rel=0.2)
    assert table.observed_share[:3].tolist() == pytest.approx([1 - 24 / 640, 0, 1], abs=0.02)
    assert table.covered_share.tolist() == pytest.approx([1, 1, 0.5, 0], abs=0.01)
    assert table.loc["far"].drop("covered_share").isna().all()


def test_tiles_leave_the_draws_joint(mapper, monkeypatch):
    whole = mapper.zonal(BOXES, like=field())
    monkeypatch.setattr(pixels, "_TILE_SIDE", 16)
    monkeypatch.setattr(pixels, "CHUNK_SIDE", 16)
    pd.testing.assert_frame_equal(mapper.zonal(BOXES, like=field()), whole, rtol=1e-4)


def test_a_saved_model_gives_the_same_countries_through_the_command(mapper, tmp_path):
    mapper.save(tmp_path / "fit.nc")
    app(
        [
            "predict",
            f"{tmp_path}/fit.nc",
            "--spacing-km",
            "20",
            "--zones",
            "Countries",
            "--above",
            "11",
            "-o",
            f"{tmp_path}/z.csv",
        ],
        standalone_mode=False,
    )
    table = mapper.zonal("countries", spacing_km=20, above=11)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "z.csv"), table, rtol=1e-4)
    table = table.set_index("zone")
    assert {"Switzerland", "Liechtenstein", "France"} < set(table.index) and len(table) < 15
    assert table.covered_share["Switzerland"] == 1 > table.covered_share["France"]
    assert table["mean"]["Liechtenstein"] == pytest.approx(wave(9.55, 47.14) + 1, abs=0.1)
    assert ((table.probability_above > 0.5) == (table["mean"] > 11)).all()


def test_a_cube_gives_a_series_for_each_zone():
    mapper = msss.Mapper(random_state=0).fit(field((1, 2, 3)))
    table = mapper.zonal({name: BOXES[name] for name in ("west", "cloud")}, spacing_km=25)
    assert table.zone.tolist() == ["west"] * 3 + ["cloud"] * 3
    assert table.time.dt.day.tolist() == [1, 2, 3] * 2
    assert np.diff(table["mean"][:3]) == pytest.approx([1, 1], abs=0.03)
    assert table.observed_share[3:].is_monotonic_increasing
    assert (table.lower < table["mean"]).all() and (table["mean"] < table.upper).all()


def test_a_run_writes_each_model_s_zones(tmp_path):
    stations(300).to_csv(tmp_path / "in.csv", index=False)
    (tmp_path / "z.geojson").write_text(json.dumps(collection([BOXES["west"]], [{"name": "=W"}])))
    summary = run(tmp_path, inputs="in.csv", zones="z.geojson", holdout="none").result
    (row,) = pd.read_csv(tmp_path / "out" / summary["zones"]["file"]).itertuples()
    assert (row.model, row.zone) == ("tree", "'=W") and 0 < row.observed_share < 1
    with pytest.raises(InputError, match="None of the zones"):
        run(tmp_path, inputs="in.csv", zones="us-states")


@pytest.mark.parametrize("lon", [np.arange(0.5, 360), np.arange(-179.5, 180)])
def test_weights_add_up_to_areas_at_the_poles_and_across_the_antimeridian(lon):
    locator = pixels.Locator(Grid.regular(lon, np.arange(89.5, -90, -1), 4326))
    zones = get_zones("Russia, fiji,Antarctica,Alaska,Vatican")
    sizes = zones.square_km()
    weights = zone_weights(zones, sizes, locator, pixels.whole(locator.grid))
    assert weights.sum(axis=1) == pytest.approx(sizes, rel=0.02)
    assert sizes[0] == pytest.approx(17e6, rel=0.02)


@pytest.mark.parametrize(
    ("properties", "names"),
    [
        ([{"STATE": "x", "NAME": "a"}, {"STATE": "y", "NAME": "a"}], ["a", "a (2)"]),
        ([{"kind": "k", "code": 7}, {"kind": "k", "code": 9}], ["7", "9"]),
        ([{"name_0": "x", "name_1": "a"}, {"name_0": "x", "name_1": None}], ["a", "2"]),
        ([None, {}], ["1", "2"]),
    ],
)
def test_features_are_named_by_their_properties(properties, names):
    assert [*get_zones(collection([BOXES["west"]] * 2, properties)).areas] == names


@pytest.mark.parametrize(
    ("zones", "message"),
    [
        ("us-state", "Did you mean 'us-states'"),
        ("Georgia", "us-states:Georgia or countries:Georgia"),
        ("lost.geojson", "Cannot read the zones file"),
        (collection([shapely.Point(1, 2)], [{"name": "P"}]), "zone P .* holds no polygon"),
        (collection([shapely.box(0, 0, 5e5, 5e6)], [{}]), "not degrees"),
        ("us-states", "None of the zones"),
        (3, "not usable"),
    ],
)
def test_bad_zones_are_refused(mapper, zones, message):
    with pytest.raises(InputError, match=message):
        mapper.zonal(zones)
