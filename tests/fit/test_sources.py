"""Sources: told apart, estimated and fused. The data are synthetic, but for the glacier's."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import msss
from msss import InputError, Mapper
from msss.fit.sources.offsets import _covariance_of_changes
from msss.io.opening.units import Unit
from tests.cli.runs import run
from tests.command import in_process
from tests.io.files import abi_file, inputs_of


class World:
    """A field of one scene or some days, and what sensors see of it."""

    def __init__(self, side=48, days=0, seed=0):
        self.rng, self.shape = np.random.default_rng(seed), (days or 1, side, side)
        steps = np.arange(side) / 100
        times = pd.date_range("2020-01-01", periods=days or 1)
        self.coords, self.days = {"time": times, "lat": 35 + steps, "lon": -100 + steps}, days
        lasting = self.smooth(6)[0] * 2 + self.smooth(1.5)[0]
        self.truth = 295 + lasting + 2 * self.smooth(8, in_time=1)
        self.cloud = self.smooth(6) > 0.3
        self.east = np.linspace(0, 1, side)
        self.first = self.seen("first", where=~self.cloud)

    def smooth(self, width, in_time=0):
        field = gaussian_filter(self.rng.standard_normal(self.shape), (in_time, width, width))
        return (field - field.mean()) / field.std()

    def seen(self, platform, offset=0.0, noise=0.3, where=True, coarsen=1):
        image = xr.DataArray(np.where(where, self.truth + offset, np.nan), self.coords, name="lst")
        image = image.coarsen(lat=coarsen, lon=coarsen).mean()
        image = image + noise * self.rng.standard_normal(image.shape)
        image = image.assign_attrs(units="K", platform=platform)
        return image if self.days else image.isel(time=0, drop=True)

    def error(self, result, where):
        errors = result["mean"].values - self.truth
        return np.sqrt(np.mean(errors[np.broadcast_to(where, self.shape)] ** 2))

    def coverage(self, result, where):
        new = self.seen("first")
        inside = ((result.lower < new) & (new < result.upper)).values.reshape(self.shape)
        return inside[np.broadcast_to(where, self.shape)].mean()


def fill(*inputs, **options):
    return msss.fill([*inputs], random_state=0, **options)


def fit(*inputs, **options):
    return Mapper(random_state=0, **options).fit([*inputs])


def as_table(*images):
    rows = [one.to_dataframe().reset_index().assign(sensor=one.platform) for one in images]
    return pd.concat(rows, ignore_index=True).dropna()


@pytest.fixture(scope="module")
def world():
    return World(72)


@pytest.fixture(scope="module")
def alone(world):
    return fill(world.first)


@pytest.fixture(scope="module")
def days():
    return World(36, days=8)


def test_each_sources_figures_are_found(world):
    second, third = world.seen("b", 3, 0.8), world.seen("c", -2, coarsen=4)
    table = fit(world.first, second, third).sources_
    assert table.n.to_dict() == {"first": world.first.count(), "b": 72**2, "c": 18**2}
    assert (np.abs(table.offset - [0, 3, -2]) <= 3 * table.offset_sd).all()
    assert table.offset_sd.max() < 0.06
    np.testing.assert_allclose(table.noise_sd, [0.3, 0.8, 0.3], rtol=0.3)
    np.testing.assert_allclose(table.footprint_km, [1, 1, 4], rtol=0.02)


def test_a_lone_source_has_a_row(world):
    table = fit(world.first).sources_
    assert (table.index.tolist(), table.offset.item()) == (["first"], 0)
    assert table.noise_sd.item() == pytest.approx(0.3, rel=0.25)


SECONDS = {
    "coarse": lambda world: world.seen("b", 3, coarsen=6),
    "noisy": lambda world: world.seen("b", 3, 1.0),
    "varying": lambda world: world.seen("b", 3 * np.cos(4 * world.east)),
    "steeper": lambda world: world.seen("b", 3 + 0.3 * (world.truth - 295)),
    "flatter": lambda world: world.seen("b", 3 - 0.3 * (world.truth - 295), coarsen=2),
    "regridded": lambda world: world.seen("b", 3, coarsen=4).reindex_like(
        world.first, method="nearest"
    ),
}


@pytest.mark.parametrize("kind", SECONDS)
def test_a_second_sensor_fills_the_gaps_and_blurs_nothing(world, alone, kind):
    result = fill(world.first, SECONDS[kind](world))
    assert world.error(result, world.cloud) < 0.7 * world.error(alone, world.cloud)
    # A coarse product that was copied onto the fine grid may be taken for a noisy one.
    most = 1.15 if kind == "regridded" else 1.03
    assert world.error(result, ~world.cloud) < most * world.error(alone, ~world.cloud)
    assert 0.9 < world.coverage(result, world.cloud) < 0.999
    np.testing.assert_array_equal(result.filled.where(world.first.notnull()), world.first)


def test_a_gain_is_found_saved_and_scored_at_the_sources_level(world, tmp_path):
    inputs = [world.first, SECONDS["steeper"](world)]
    fit(*inputs).save(tmp_path / "fit.nc")
    table = msss.load(tmp_path / "fit.nc").sources_
    assert table.attrs["gains"] == {"b": pytest.approx(1.3, abs=0.02)}
    assert table.noise_sd["b"] == pytest.approx(0.3, rel=0.35)
    assert not fit(world.first, world.seen("b", 3, 1.0)).sources_.attrs["gains"]
    scores = msss.validate(inputs, holdout="random", random_state=0).loc["msss"]
    assert scores.rmse < 0.45 and 0.92 < scores.coverage < 0.995


def test_a_stuck_sensor_is_left_out(world):
    assert not fit(world.first, world.seen("b", 5 - world.truth, 0).round()).sources_.used["b"]


def test_a_small_fine_image_keeps_its_detail_among_many_coarse_pixels():
    world = World(144)
    is_inside = np.zeros(world.shape, bool)
    is_inside[:, 60:88, 60:88] = True
    fine, coarse = world.seen("a", where=is_inside), world.seen("b", 3, coarsen=4)
    assert world.error(fill(fine, coarse), is_inside) < 1.15 * world.error(fill(fine), is_inside)


@pytest.mark.parametrize("width", [0.01, 3])
def test_a_source_of_pure_noise_changes_nothing(world, alone, width):
    noise = world.seen("b", 290 - world.truth + 3 * world.smooth(width))
    mapper = fit(world.first, noise)
    assert mapper.sources_.used.tolist() == [True, False]
    result = mapper.predict(like=world.first)
    for name in ("mean", "sd"):
        np.testing.assert_allclose(result[name], alone[name], atol=0.01)


def test_errors_that_look_like_the_field_do_no_harm(days):
    second = days.seen("b", 3 + 2.5 * days.smooth(2), 0.2)
    errors = [days.error(fill(days.first, *more), days.cloud) for more in ([], [second])]
    assert errors[1] < 1.05 * errors[0]


@pytest.mark.parametrize("gap", [-1, 0, 8])
def test_offsets_are_honest_where_sources_barely_meet(gap):
    scores, coverages, columns = [], [], np.arange(36) - 17.5
    for seed in range(12):
        world = World(36, seed=seed)
        first = world.seen("a", where=columns < -gap)
        mapper = fit(first, world.seen("b", 3, where=columns > gap))
        offset, sd = mapper.sources_.loc["b", ["offset", "offset_sd"]]
        scores.append((offset - 3) / sd)
        coverages.append(world.coverage(mapper.predict(like=first), columns > gap))
    assert 0.3 < np.sqrt(np.mean(np.square(scores))) < 1.5
    assert np.mean(coverages) > 0.88


def test_draws_hold_the_offsets_uncertainty():
    world, columns = World(36), np.arange(36) - 17.5
    mapper = fit(world.seen("a", where=columns < -8), world.seen("b", 3, where=columns > 8))
    places = pd.DataFrame({"lon": -99.68, "lat": np.linspace(35, 35.35, 20)})
    draws, sd = mapper.sample(places, 400, 0), mapper.sources_.offset_sd["b"]
    np.testing.assert_allclose(draws.std(1), mapper.predict(places).sd_field, rtol=0.15)
    assert draws.mean(0).std() > 0.85 * sd > 0.5


def test_a_source_is_tied_to_the_reference_through_another(world):
    first, last = (
        world.seen("a", where=world.east < 0.2),
        world.seen("c", 5, where=world.east > 0.8),
    )
    table = fit(first, last, world.seen("b", -2)).sources_
    np.testing.assert_allclose(table.offset, [0, 5, -2], atol=0.1)


def test_the_covariance_of_changes_is_that_of_a_process():
    ends = np.random.default_rng(0).random((2, 5, 1))
    points, contrasts = ends.reshape(10), np.hstack([np.eye(5), -np.eye(5)])
    expected = contrasts @ np.exp(-np.abs(points[:, None] - points)) @ contrasts.T
    np.testing.assert_allclose(_covariance_of_changes(ends, lambda h: 1 - np.exp(-h)), expected)


def test_the_reference_sets_the_level_and_false_pools(world):
    inputs = world.first, world.seen("b", 3, where=world.east > 0.3)
    result = fill(*inputs, reference="B")
    assert np.mean(result["mean"].values - world.truth) == pytest.approx(3, abs=0.05)
    np.testing.assert_allclose((result.filled - world.first).mean(), 3, atol=0.05)
    assert len(fit(*inputs, source=False).sources_) == 1
    with pytest.raises(InputError, match=r"reference 'c'.*first"):
        fit(*inputs, reference="c")
    with pytest.raises(InputError, match="no input has a column or an attribute"):
        fit(*inputs, source="orbit")


def test_a_column_tells_sources_apart(world):
    table = as_table(world.first[::2, ::2], world.seen("b", 3)[::2, ::2])
    found = fit(table).sources_
    assert found.offset["b"] == pytest.approx(3, abs=0.06)
    renamed = table.rename(columns={"sensor": "camera"})
    pd.testing.assert_frame_equal(fit(renamed, source="camera").sources_, found)
    with pytest.raises(InputError, match="give it as source"):
        fit(renamed)
    result = fill(table)
    np.testing.assert_array_equal(result.filled, table.lst)
    assert (table.lst - result["mean"])[table.sensor == "b"].mean() == pytest.approx(3, abs=0.1)
    with pytest.raises(InputError, match="limit is 24"):
        Mapper(source="camera").fit(renamed.assign(camera=table.index.astype(str) + "a"), "lst")


def test_grades_are_sources(world):
    is_usable = world.smooth(3)[0] > 0.5
    data = world.seen("a", -2 * is_usable).assign_attrs(ancillary_variables="qc").to_dataset()
    flags = {"flag_values": [0, 1], "flag_meanings": "high_quality medium_quality"}
    data["qc"] = ("lat", "lon"), is_usable.astype("i1"), flags
    assert fit(data).sources_.offset["a usable"] == pytest.approx(-2, abs=0.15)
    result = fill(data)
    assert abs(np.mean((result["mean"].values - world.truth)[0][is_usable])) < 0.15
    np.testing.assert_array_equal(result.filled, data.lst)
    assert len(Mapper().fit(data, quality="best").sources_) == 1


def test_products_and_pixel_sizes_name_sources(world, tmp_path):
    bare = world.first.drop_attrs()
    names = ["MOD11A1.A2020001.h09v05.nc", "MOD11A1.A2020001.h10v05.nc", "MYD11A1.A2020001.nc"]
    for number, name in enumerate(names):
        bare.assign_coords(lat=bare.lat + 20 * number).to_netcdf(tmp_path / name)
    assert [one.name for one in inputs_of(tmp_path / "*.nc").sources] == ["MOD11A1", "MYD11A1"]
    sources = inputs_of([bare, bare[::5, ::5].rename("skin")]).sources
    assert [one.name for one in sources] == ["1.1 km", "5.6 km"]


@pytest.mark.parametrize(
    ("given", "wanted", "value", "expected"),
    [
        ("degC", "K", 20, 293.15),
        ("°F", "Celsius", 212, 100),
        ("%", "1", 35, 0.35),
        ("knots", "m s-1", 3600, 1852),
    ],
)
def test_units_convert(given, wanted, value, expected):
    factor, shift = Unit.of(given).into(Unit.of(wanted))
    assert value * factor + shift == pytest.approx(expected)
    assert Unit.of("degC", "sst_anomaly").into(Unit.of("K", "sst_anomaly")) == (1, 0)


def test_units_are_converted_or_refused(world, tmp_path):
    second = world.seen("b", 3, coarsen=3)
    other = (second * 1.8 - 459.67).rename("skin").assign_attrs(units="degF", platform="b")
    other.to_dataset().assign(spare=other).to_netcdf(tmp_path / "b.nc")
    expected = fit(world.first, second).sources_
    pd.testing.assert_frame_equal(fit(world.first, f"{tmp_path}/b.nc:skin").sources_, expected)
    with pytest.raises(InputError, match="one field in one unit"):
        fit(world.first, other.assign_attrs(units="W m-2"))
    with pytest.raises(InputError, match="their units differ"):
        fit(world.first, other.drop_attrs())


@pytest.mark.parametrize(("factor", "shift", "scale"), [(1.5, 0, "log"), (1, 0.5, None)])
def test_an_offset_may_be_a_factor_under_logs(world, factor, shift, scale):
    first, second = (
        np.exp((world.seen(name) - 295) / 3).assign_attrs(platform=name) for name in "ab"
    )
    second = (second * factor + shift).assign_attrs(platform="b")
    mapper = fit(first.where(~world.cloud[0]), second, transform="log")
    assert mapper.sources_.attrs["scale"] == scale
    assert mapper.sources_.offset["b"] == pytest.approx(np.log(factor) + shift, abs=0.03)
    result = mapper.predict(like=first)
    assert ((result.lower < first) & (first < result.upper)).values[world.cloud[0]].mean() > 0.88
    assert (result["mean"] / first).median() == pytest.approx(1, abs=0.03)


def test_stated_errors_weigh_rows_within_a_source(world):
    sd = np.where(world.rng.random(world.shape[1:]) < 0.5, 0.1, 2.0)
    images = [world.first, world.seen("b", 3, sd)]
    inputs = [
        one.to_dataset().assign(sd=(one.dims, e + 0 * sd))
        for one, e in zip(images, (0.3, sd), strict=True)
    ]
    plain, weighted = (fill(*inputs, variable="lst", error=name) for name in (None, "sd"))
    assert world.error(weighted, world.cloud) < 0.7 * world.error(plain, world.cloud)
    assert 0.9 < world.coverage(weighted, ~world.cloud) < 0.99


def test_chunks_and_read_give_the_same_fit(world):
    inputs = [world.first, world.seen("b", 3, coarsen=3)]
    expected = fill(*inputs)
    xr.testing.assert_allclose(fill(*inputs, chunks=2000)["mean"], expected["mean"], atol=0.01)
    result = fit(msss.read(inputs)).predict(like=world.first)
    np.testing.assert_allclose(result["mean"], expected["mean"], atol=0.01)


@pytest.mark.parametrize("model", [None, msss.MSSS(unselected="zero", max_iter=20)])
def test_east_and_west_are_sources_beside_the_view_zenith(tmp_path, model):
    rng, paths = np.random.default_rng(0), []
    for origin, sign, offset in ((-75.0, -1, 0), (-137.0, 1, 3)):
        x, y = sign * np.linspace(0.04, 0.09, 30), np.linspace(0.05, 0.09, 30)
        path = abi_file(tmp_path / f"{origin}.nc", np.ones((30, 30)), x, y, origin=origin)
        angle = msss.read(path).view_zenith.values.reshape(30, 30)
        values = 280 + offset + 0.1 * angle + rng.normal(0, 0.1, (30, 30))
        paths.append(abi_file(path, values, x, y, origin=origin))
    mapper = Mapper(model, covariates=["view_zenith"], random_state=0).fit(paths)
    assert mapper.sources_.offset.iloc[1] == pytest.approx(3, abs=0.05)
    assert mapper.model_.covariate_effects_["mean"][0] == pytest.approx(0.1, abs=0.01)
    west = Mapper(model, covariates=["satellite"], view_zenith={"satellite": -137}).fit(paths)
    assert west.sources_.attrs["reference"] == "satellite -137"


def test_a_bias_of_each_day_is_taken_off(days):
    second = days.seen("b", 3 + 2 * days.rng.standard_normal((8, 1, 1)))
    result = fill(days.first, second)
    assert days.error(result, days.cloud) < 0.3 and days.coverage(result, days.cloud) > 0.92


@pytest.mark.parametrize("coarsen", [1, 3])
def test_sources_may_come_on_different_days(days, coarsen):
    first, is_odd = days.seen("a")[::2], np.arange(8)[:, None, None] % 2 == 1
    mapper = fit(first, days.seen("b", 3, coarsen=coarsen)[1::2])
    offset, sd = mapper.sources_.loc["b", ["offset", "offset_sd"]]
    assert abs(offset - 3) < 2 * sd < 2
    result = mapper.predict(like=days.first)
    assert days.error(result, is_odd) < 0.6 and days.coverage(result, is_odd) > 0.92


def test_tracks_meet_where_they_cross():
    rng, seconds = np.random.default_rng(0), np.arange(1200) * 120
    tables = []
    for name, offset, pace in [("a", 0, 1.0), ("b", 2, 1.37)]:
        lon, lat = 10 * np.sin(seconds / 1500 * pace), 10 * np.sin(seconds / 2100 / pace + offset)
        wind = (
            8
            + 2 * np.sin(lon / 3 + seconds / 1e5) * np.cos(lat / 4)
            + rng.normal(offset, 0.2, 1200)
        )
        time = pd.Timestamp("2020-01-01") + pd.to_timedelta(seconds + 7 * offset, "s")
        tables.append(
            pd.DataFrame({"lon": lon, "lat": lat, "time": time, "wind": wind, "sensor": name})
        )
    mapper = fit(pd.concat(tables))
    assert mapper.sources_.offset["b"] == pytest.approx(2, abs=0.15)
    result = mapper.predict(tables[1][["lon", "lat", "time"]])
    assert np.mean(tables[1].wind - result["mean"]) == pytest.approx(2, abs=0.15)


def test_a_saved_model_keeps_its_sources_and_takes_their_new_scenes(days, tmp_path):
    second = days.seen("b", 3 - 273.15).rename("skin").assign_attrs(units="degC").to_dataset()
    mapper = fit(days.first[:6], second.isel(time=slice(6)), reference="first")
    mapper.save(tmp_path / "fit.nc")
    loaded = msss.load(tmp_path / "fit.nc")
    assert loaded.reference == "first"
    pd.testing.assert_frame_equal(loaded.sources_, mapper.sources_)
    xr.testing.assert_allclose(*(one.predict(like=days.first[:6]) for one in (loaded, mapper)))
    with pytest.raises(InputError, match="'c' is new to the model"):
        loaded.update(days.seen("c")[6:])
    loaded.update(second.isel(time=slice(6, 8)))
    assert loaded.sources_.n["b"] == 8 * 36**2
    assert loaded.sources_.offset["b"] == mapper.sources_.offset["b"]
    assert days.error(loaded.predict(like=days.first), np.arange(8)[:, None, None] > 5) < 0.3


def test_cold_cloud_edges_do_not_set_the_offset_of_a_whole_grade(data_dir):
    """From hour to hour a pixel that turns "medium" is 1.3 K colder, but a wide view is not."""
    mapper = Mapper(covariates=[f"{data_dir}/conus/gfs.nc:t2m"], mask="land", random_state=0)
    assert (
        abs(mapper.fit(data_dir / "conus/land_temperature.nc", "LST").sources_.offset.iloc[1]) < 0.5
    )


def test_a_16_day_composite_makes_no_outlier_of_a_glaciers_summer_snow(data_dir):
    table = pd.read_csv(data_dir / "points/haig_albedo.csv.gz").query("'2006' < time < '2009'")
    mapper = Mapper(reference="MOD10A1", random_state=0).fit(table[table.hidden == 0], "value")
    assert "2007-09-08" not in {*mapper.outliers_.time.astype(str)}


def test_validation_scores_each_row_at_its_sources_level(world):
    inputs = [world.first, world.seen("b", 5), world.seen("c", 295 - world.truth, 9)]
    scores = msss.validate(inputs, holdout="random", random_state=0).loc["msss"]
    assert scores.rmse < 0.4 and 0.92 < scores.coverage < 0.98


def test_commands_and_configs_show_the_sources(world, tmp_path, monkeypatch, capsys):
    table = as_table(world.first[::3, ::3], world.seen("<b>", 3)[::3, ::3])
    table.rename(columns={"sensor": "camera"}).to_csv(path := tmp_path / "in.csv", index=False)
    expected = Mapper(source="camera", reference="<b>").fit(path).sources_
    command = in_process(monkeypatch, capsys)
    command("fill", path, "--source", "camera", "--reference", "<b>", "-o", tmp_path / "out.csv")
    run(tmp_path, inputs="in.csv", source="camera", reference="<b>", holdout="none")
    summary = json.loads((tmp_path / "out/summary.json").read_text())["decided"]["tree"]
    assert [row["offset"] for row in summary["sources"]["rows"]] == pytest.approx(
        [*expected.offset]
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "at the level of &lt;b&gt;" in page and f"{expected.offset['first']:.3g}" in page
