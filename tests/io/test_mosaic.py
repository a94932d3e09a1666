"""Tiles of one lattice give the cube that their merged file does."""

import pickle
import tracemalloc

import numpy as np
import pytest
import rasterio
import xarray as xr

import msss
from msss import InputError
from msss.io.mosaic import with_mosaics
from tests.cli.runs import run
from tests.command import in_process
from tests.io.files import inputs_of

HALVES = slice(0, 16), slice(16, 32)


@pytest.fixture(scope="module")
def cube():
    return msss.synthetic.cube(10).temperature[:, :64:2, :64:2]


def quarters(cube):
    return [cube[..., rows, columns] for rows in HALVES for columns in HALVES]


def write_tiff(path, array):
    west, north = array.lon[0].item() - 0.1, array.lat[-1].item() + 0.1
    place = rasterio.Affine(0.2, 0, west, 0, -0.2, north)
    size = array.lon.size, array.lat.size
    with rasterio.open(path, "w", "GTiff", *size, 1, "EPSG:4326", place, "float64", np.nan) as file:
        file.write(array.values[::-1], 1)


def test_four_tiles_over_ten_dates_give_the_merged_cube(cube, tmp_path):
    merged = cube.copy()
    merged[[0, 4], HALVES[0], HALVES[0]] = np.nan
    for step, day in enumerate(cube.indexes["time"]):
        write_tiff(tmp_path / f"merged_{day:%Y-%m-%d}.tif", merged[step])
        for number, tile in enumerate(quarters(merged[step])):
            if tile.count():  # a tile is absent on two dates
                write_tiff(tmp_path / f"tile_{day:%Y-%m-%d}_h{number}.tif", tile)
    whole, joined = (
        msss.fill(tmp_path / f"{name}*.tif", random_state=0, save=tmp_path / f"{name}.nc")
        for name in ("merged", "tile")
    )
    xr.testing.assert_allclose(joined, whole, rtol=1e-6, atol=1e-5)
    assert joined.filled.notnull().all()
    again = msss.load(tmp_path / "tile.nc").predict(like=tmp_path / "tile_*.tif")
    xr.testing.assert_allclose(again["mean"], joined["mean"])


CUTS = {
    "adjacent": quarters,
    "last first": lambda scene: quarters(scene)[::-1],
    "overlapping": lambda scene: [scene[:, :20], scene[:, 12:]],
    "flipped": lambda scene: [scene[:16], scene[:15:-1, ::-1]],
    "transposed": lambda scene: [scene[:16], scene[16:].T],
    "0 to 360": lambda scene: [scene[:16], scene[16:].assign_coords(lon=scene.lon + 360)],
}


@pytest.mark.parametrize("chunks", [None, 200])
@pytest.mark.parametrize("cut", CUTS.values(), ids=CUTS)
def test_tiles_are_read_as_the_rows_of_the_merged_scene(cube, cut, chunks):
    expected = inputs_of(cube[0]).dates[0].read()
    (date,) = with_mosaics(inputs_of(cut(cube[0]), chunks=chunks)).dates
    obs = date.read()
    assert obs.counts.total == pytest.approx(expected.counts.total)
    assert obs.counts.removed["region"] == 0
    np.testing.assert_array_equal(obs.row, expected.row)
    for name, column in expected.columns.items():
        np.testing.assert_allclose(obs.columns[name], column, rtol=1e-14)
    scene = pickle.loads(pickle.dumps(date.scenes[0]))
    np.testing.assert_array_equal(scene.read(scene.locator.window).row, expected.row)


def test_tiles_across_the_date_line_lie_side_by_side(cube):
    scene = cube[0].assign_coords(lon=176.9 + 0.2 * np.arange(32))
    east = scene[:, 16:].assign_coords(lon=scene.lon[16:] - 360)
    np.testing.assert_allclose(
        with_mosaics(inputs_of([east, scene[:, :16]])).first.field.grid.x, scene.lon
    )


def test_ground_without_a_tile_stays_empty_and_like_gives_one_tile(cube):
    tiles = quarters(cube[:3])[:3]
    result = msss.fill(tiles, draws=2, random_state=0)
    is_hole = (result.lat > cube.lat[15]) & (result.lon > cube.lon[15])
    assert (result.filled.isnull() == is_hole).all()
    assert (result.draws.isnull() == is_hole).all()
    one = msss.fill(tiles, like=tiles[1], random_state=0)
    np.testing.assert_allclose(one.to_array(), quarters(result.drop_vars("draws").to_array())[1])
    assert msss.validate(tiles, folds=1, random_state=0).rmse.idxmin() == "msss"


def test_the_mask_of_an_absent_tile_is_that_of_another_date(cube):
    data = (
        cube[:3].to_dataset().assign(land=(cube.lon < cube.lon[28]) & (cube.lat > 0)).astype(float)
    )
    tiles = [data.isel(time=[0, 1, 2], lon=HALVES[0]), data.isel(time=[1, 2], lon=HALVES[1])]
    result = msss.fill(tiles, "temperature", mask="land", random_state=0)
    assert (result.filled.notnull() == data.land).all()


def test_far_tiles_cost_nothing_for_the_ground_between(cube, tmp_path):
    axes = {"lat": np.arange(32) / 1000, "lon": np.arange(32) / 1000}
    near = cube[:2].assign_coords(axes)
    far = near.assign_coords({name: axis + 3 for name, axis in axes.items()})
    msss.fill(near, out=tmp_path / "near.tif", random_state=0)  # loads the libraries and kernels
    tracemalloc.start()
    msss.fill([near, far], out=tmp_path / "far.tif", random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 2 * 3032**2  # one layer
    assert (tmp_path / "far.tif").stat().st_size < 2e6


def test_the_command_and_a_run_join_tiles_and_name_other_grids(cube, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command, scene = in_process(monkeypatch, capsys), cube[0]
    for number, tile in enumerate(quarters(scene)):
        tile.to_netcdf(f"h{number}.nc")
    scene.assign_coords(lon=scene.lon + 7.05).to_netcdf("other.nc")
    _, said, _ = command("fill", "h?.nc", "other.nc", "--save", "fit.nc", "-o", "out.nc")
    assert "Joined 4 tiles on a grid of 32 by 32" in said
    assert "1 reaches beyond" in said
    with pytest.raises(InputError, match="not tiles of one lattice"):
        msss.load("fit.nc").predict(like="[ho]?*.nc")
    run(tmp_path, inputs="h?.nc", grid="native", holdout="none")
    filled = xr.load_dataset("out/tree.nc").filled
    np.testing.assert_array_equal(filled.where(scene.notnull().values), scene)
