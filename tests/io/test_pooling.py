"""What is pooled, what is refused as not one field, and how to settle it. Data are synthetic."""

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

import msss
from msss import InputError, read
from msss.cli.commands import app
from msss.cli.config_file import load_config
from msss.io.scene import Scene
from tests.io.files import geotiff, inputs_of


def scene(seed=0, offset=0.0, noise=0.05, west=10.0, step=0.25, side=24, **attrs):
    """Return a smooth field whose standard deviation is about 1, with noise."""
    lon, lat = west + step * np.arange(side), 40 + step * np.arange(side)
    values = np.sin(lon) + np.cos(lat)[:, None] + offset
    values += np.random.default_rng(seed).normal(0, noise, values.shape)
    return xr.Dataset({"v": (("lat", "lon"), values)}, {"lat": lat, "lon": lon}, attrs)


def stations(seed=0, offset=0.0, noise=0.2, days=6, count=10):
    sites = np.random.default_rng(99).uniform([8, 47], [12, 50], (count, 2))
    table = pd.DataFrame({"date": pd.date_range("2020-07-01", periods=days)}).merge(
        pd.DataFrame(sites, columns=["lon", "lat"]), how="cross"
    )
    truth = 25 + 2 * np.sin(2 * table.lon) + table.date.dt.day % 3
    return table.assign(
        value=truth + offset + np.random.default_rng(seed).normal(0, noise, len(table))
    )


def long_table(column, labels, offsets=(0, -12, -20), **sizes):
    parts = (stations(seed, offset, **sizes) for seed, offset in enumerate(offsets))
    labelled = (part.assign(**{column: label}) for part, label in zip(parts, labels, strict=False))
    return pd.concat(labelled, ignore_index=True)


@pytest.mark.parametrize(
    "other",
    [
        scene(1),
        scene(1, noise=3),
        scene(0),
        scene(1, offset=5, west=16),
        scene(1, offset=0.1, west=14),
        scene(1, offset=5, step=1, side=6),
        scene(1, offset=5, platform="Aqua"),
        scene(1, offset=5).where(False),
        scene(1).where(np.random.default_rng(2).random((24, 24)) > 0.03, 500),
    ],
    ids="replicate noisy copy adjacent overlapping coarser sensor cloudy outliers".split(),  # noqa: SIM905
)
def test_grids_that_pool(other):
    expected = np.r_[scene().v.values.ravel(), other.v.values.ravel()]
    np.testing.assert_array_equal(read([scene(), other]).value, expected[np.isfinite(expected)])


@pytest.mark.parametrize(
    "other",
    [
        scene(1, offset=0.2),
        -scene(1),
        scene(1, offset=2, west=14),
        scene(1, offset=1).where(lambda data: data.lat > 45),
        scene(1, offset=1).isel(lat=slice(None, None, -1)).transpose(),
    ],
    ids="another-day another-pattern overlapping mostly-cloud flipped".split(),  # noqa: SIM905
)
def test_grids_that_are_not_one_field(other):
    for call in (read, msss.fill, msss.validate, msss.Mapper().fit):
        with pytest.raises(InputError, match=r"input 1 and input 3 have no date.*time_from_name"):
            call([scene(), scene(west=50), other])
    assert read([scene(), other], window_minutes=1e9).sizes["obs"] == 576 + other.v.count()


@pytest.mark.parametrize("grid", [{"step": 1, "side": 6}, {"step": 0.02, "west": 12}])
def test_other_pixels_may_differ_only_as_another_source(grid):
    inputs = [scene(), scene(1, offset=5, **grid)]
    assert set(read(inputs).source.values) == {0, 1}
    with pytest.raises(InputError, match="are not one field"):
        read(inputs, source=False)


def test_flagged_pixels_are_not_compared():
    flags = {"flag_values": [0, 1], "flag_meanings": "good cloud"}
    cloudy = scene(1, offset=-30).assign(qc=(("lat", "lon"), np.ones((24, 24), "i1"), flags))
    cloudy.v.attrs["ancillary_variables"] = "qc"
    assert read([scene(), cloudy]).sizes["obs"] == 576


def test_steps_of_one_time_are_compared_but_not_those_of_a_window():
    times = pd.to_datetime(["2020-01-01 00:00", "2020-01-01 00:10"])
    series = xr.concat([scene(), scene(1, offset=3)], "time")
    assert len(inputs_of(series.assign_coords(time=times), window_minutes=30).dates) == 1
    with pytest.raises(InputError, match=r"Two steps of The array have the same time \(2020-01-01"):
        read(series.assign_coords(time=times[[0, 0]]), window_minutes=30)


@pytest.mark.parametrize(
    ("first", "second", "offset", "pixel"),
    [
        ("B04_10m", "B08_10m", 2500, 30),
        ("B02_10m", "B03_10m", 3, 30),
        ("B04_10m", "B11_20m", 40, 60),
    ],
)
def test_a_file_for_each_band(tmp_path, first, second, offset, pixel):
    values = 500 + 100 * scene(noise=0).v.values
    coarse = values[:: pixel // 30, :: pixel // 30] + offset
    for day in (1, 2):
        geotiff(tmp_path / f"T32UMU_2020010{day}T103421_{first}.tif", values)
        place = rasterio.Affine(pixel, 0, 5e5, 0, -pixel, 5e6)
        geotiff(tmp_path / f"T32UMU_2020010{day}T103421_{second}.tif", coarse, transform=place)
    with pytest.raises(InputError, match=f"the bands {first[:3]} and {second[:3]}"):
        msss.fill(tmp_path / "*.tif")
    np.testing.assert_array_equal(
        read(tmp_path / f"*{first}.tif").value, np.tile(values.ravel(), 2)
    )


def test_little_is_read_to_compare_large_grids(monkeypatch):
    tiles, read_tile = [], Scene.read
    monkeypatch.setattr(Scene, "read", lambda *job: tiles.append(job[1]) or read_tile(*job))
    monkeypatch.setattr("msss.io.scene.BLOCK_CELLS", 4000)
    large = {"step": 0.01, "side": 400}
    inputs_of([scene(**large), scene(1, west=14, **large)])
    assert not tiles
    inputs_of([scene(**large), scene(1, **large)])
    assert len(tiles) == 2  # of 80


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("count", [4, 12, 300])
def test_replicated_rows_pool(seed, count):
    parts = [stations(3 * seed + run, noise=2, days=1, count=count) for run in range(3)]
    table = pd.concat([part.assign(run=run) for run, part in enumerate(parts)])
    table["fahrenheit"] = (table.value * 1.8 + 32).round()
    table["class"] = np.where(table.value > 29, "hot", "mild")
    table["unit"] = np.where(table.lat > 48, "north", "south")
    np.testing.assert_array_equal(read(table, "value").value, table.value)
    np.testing.assert_array_equal(read(parts).value, table.value)


def test_rows_that_a_sensor_or_a_covariate_tells_apart_pool():
    assert read(long_table("sensor", ["Terra", "Aqua"])).sizes["obs"] == 120
    assert read(long_table("depth", [5, 50]), covariates=["depth"]).sizes["obs"] == 120


@pytest.mark.parametrize(
    ("column", "labels"),
    [
        ("element", ["TMAX", "TMIN", "PRCP"]),
        ("kind", ["o3", "no2", "so2"]),
        ("depth", [5, 50, 100]),
        ("units", ["°F", "°C"]),
    ],
)
@pytest.mark.parametrize("days", [1, 6])
def test_a_long_table_needs_where(column, labels, days):
    table = long_table(column, labels, days=days).sample(frac=1, random_state=0)
    with pytest.raises(InputError, match=rf"where={{'{column}': "):
        read(table, "value")
    chosen = table[table[column] == labels[1]]
    obs = read(table, "value", where={column: labels[1]})
    np.testing.assert_array_equal(obs.value, chosen.value)
    assert obs.attrs["where"] == f"{column}={labels[1]}"
    assert read(table, "value", window_minutes=1e9).sizes["obs"] == len(table)


def test_an_offset_that_noise_half_hides():
    parts = (stations(run, 2.0 * run, noise=1, days=1, count=25).assign(run=run) for run in (0, 1))
    with pytest.raises(InputError, match="'run' is 0 and 1"):
        read(pd.concat(parts), "value")


def test_profiles_whose_depths_all_differ():
    table = long_table("depth_m", [5, 50, 100])
    table["depth_m"] += np.random.default_rng(0).random(len(table))
    with pytest.raises(InputError, match="'depth_m'"):
        read(table, "value")


def test_units_that_differ_between_stations():
    table = stations().assign(unit=lambda rows: np.where(rows.lon < 10, "K", "degC"))
    with pytest.raises(InputError, match=r"column 'unit'.*from: (K, degC|degC, K)"):
        read(table)


def test_rows_and_tables_without_a_label():
    days = [stations(day, offset=8 * day, days=1).drop(columns="date") for day in range(2)]
    with pytest.raises(InputError, match=r"input 1 and input 2 have no date"):
        read(days)
    with pytest.raises(InputError, match="differ in no other column"):
        read(pd.concat(days))
    with pytest.raises(InputError, match="differ in no other column"):
        read(long_table("kind", "abc").drop(columns="kind").sample(frac=1, random_state=0))


def test_a_sample_of_a_large_table_is_enough(monkeypatch):
    monkeypatch.setattr("msss.io.pooling.rows._ROWS", 200)
    with pytest.raises(InputError, match="'kind'"):
        read(long_table("kind", "ab", days=30, count=200))


@pytest.mark.parametrize(
    ("where", "values"),
    [
        ({"id": "007"}, [1]),
        ({"id": "7"}, [2]),
        ({"Depth": 5}, [1, 2]),
        ({"depth (m)": [5.0, "10"], "kind": "tmax"}, [1, 3]),
        (["kind=TMAX", "kind=a=b", "depth=5"], [1, 2]),
        ("kind=TMAX", [1, 3]),
    ],
)
def test_where(tmp_path, where, values):
    rows = [
        "id;lon;lat;depth (m);kind;v",
        "007;1,5;1;5,0;TMAX;1",
        "7;2;1;5;a=b;2",
        "x;3;1;10;TMAX;3",
    ]
    (tmp_path / "a.csv").write_text("\n".join([*rows, "y;4;1;20;WEATHER;fog"]))
    (date,) = inputs_of(tmp_path / "a.csv", "v", where=where).dates
    assert date.read().columns["value"].tolist() == values


@pytest.mark.parametrize(
    ("data", "where", "message"),
    [
        (long_table("kind", "ab"), {"knid": "a"}, "Did you mean 'kind'"),
        (long_table("kind", "ab"), {"kind": "c"}, "no row with kind=c.*holds: a, b"),
        (long_table("kind", "ab"), "kind", "Give a column and its value"),
        (scene(), {"kind": "a"}, "is a grid"),
    ],
)
def test_mistakes_in_where(data, where, message):
    with pytest.raises(InputError, match=message):
        read(data, where=where)


def test_text_and_ranges_in_missing():
    cells = ["M", "M", " M", "T", "M", "251", "1.5", "2"]
    table = pd.DataFrame({"lon": range(8), "lat": 1, "v": cells})
    with pytest.raises(InputError, match=r"'T' is not a number.*missing"):
        read(table, missing="M")
    obs = read([table, scene().rename(v="w")], missing=["M", "T", "250..255"])
    assert obs.value.values[:2].tolist() == [1.5, 2] and obs.attrs["removed_missing"] == 6


def test_python_the_command_and_a_config_choose_the_same_rows(tmp_path):
    table = long_table("element", ["TMAX", "TMIN"], days=1, count=30).drop(columns="date")
    table = table.astype({"value": object}).set_axis(table.index + 100)
    table.loc[135, "value"] = "M"
    table.to_csv(path := tmp_path / "a_200115.csv", index=False)
    result = msss.fill(table, where={"element": "TMIN"}, missing="M", random_state=0)
    assert result.index.tolist() == [*range(130, 160)]
    assert abs(result.filled[135] - stations(1, -12, days=1, count=30).value[5]) < 2

    options = "--where element=TMIN --missing M --time-from-name %y%m%d --seed 0"
    app(
        ["fill", str(path), "-o", str(tmp_path / "out.csv"), *options.split()],
        standalone_mode=False,
    )
    written = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(written.filled, result.filled, rtol=1e-5)
    assert written.value[5] == "M"

    lines = [f"inputs: {path.name}", "where: {element: TMIN}", "missing: [M, 250..255]"]
    (tmp_path / "a.yaml").write_text("\n".join([*lines, 'time_from_name: "%y%m%d"']))
    obs = read(path, **load_config(tmp_path / "a.yaml").read_options())
    np.testing.assert_allclose(obs.value, result.filled.drop(135))
    assert obs.attrs["time"] == "2020-01-15T00:00:00"


@pytest.mark.parametrize("form", ["array", "dataset", "table", "nowhere"])
def test_a_list_of_objects_is_a_list_of_files(form):
    days = pd.to_datetime(["2020-01-03", "2020-01-01"])
    steps = [scene(day.day, day.day, side=8).assign_coords(time=day) for day in days]
    expected = xr.concat(steps[::-1], "time").v.values
    forms = {
        "array": lambda step: step.v,
        "dataset": lambda step: step,
        "table": lambda step: step.to_dataframe().reset_index(),
        "nowhere": lambda step: step.v.drop_vars(["lon", "lat"]).rename(lon="i", lat="j"),
    }
    result = msss.fill([*map(forms[form], steps)], across_time=False, random_state=0)
    result = result.sort_values("time", kind="stable") if form == "table" else result
    np.testing.assert_array_equal(np.ravel(result.filled), expected.ravel())
    np.testing.assert_array_equal(np.unique(result.time), days.sort_values())


def test_a_mask_may_be_named_like_the_field():
    data = scene()
    assert read(data, mask=data.v > 0).sizes["obs"] == (data.v > 0).sum()


def test_where_takes_a_number_or_a_timestamp_and_its_column_is_not_the_field():
    rows = pd.DataFrame({"lon": [1, 2] * 2, "lat": 3, "depth_m": [0, 0, 10.5, 10.5], "v": range(4)})
    assert read(rows, where={"depth_m": 10.5}).value.values.tolist() == [2, 3]
    for times in (["2020-01-01", "2020-01-02"], ["2020-01-01 06:00", "2020-01-02 00:00"]):
        dated = rows.assign(date=pd.to_datetime(times).repeat(2))
        for day in ("2020-01-02", pd.Timestamp("2020-01-02")):
            assert read(dated, "v", where={"date": day}).value.values.tolist() == [2, 3]


def test_a_column_that_is_mostly_gap_codes_names_the_remedy():
    rows = pd.DataFrame({"lon": range(5), "lat": 3, "rain": ["M", "M", "T", "1.5", "2"]})
    with pytest.raises(InputError, match=r"'M' is not a number.*--missing"):
        read(rows, "rain")
    assert read(rows, "rain", missing=["M", "T"]).value.values.tolist() == [1.5, 2]
