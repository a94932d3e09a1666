"""Knots split by walls. The fields here are synthetic."""

import numpy as np
import pytest
import shapely
from scipy import ndimage

import msss
from msss.kernels.pieces import Pieces, components
from msss.kernels.splines import F, Splines
from msss.kernels.walls import Walls
from msss.shrinkage.tiling import layout


def walls_of(water):
    return Walls.around(np.pad(water, 1)).mapped(lambda places: places - 1.0)


def places_of(cells):
    return np.argwhere(cells)[:, ::-1].astype(float)


def smooth_field(side, seed=0):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(side, side)), side / 12)
    return field / field.std() + rng.normal(0, 0.03, field.shape)


@pytest.mark.parametrize(("angle", "scale"), [(0, 1), (0.4, 0.3), (2.0, 2.5), (np.pi / 4, -0.9)])
def test_the_pieces_are_connected_as_the_pixels_are(angle, scale):
    water = np.random.default_rng(1).random((30, 40)) < 0.6
    cos, sin = np.cos(angle), np.sin(angle)
    matrix = np.array([[cos * scale, sin * scale], [-sin * abs(scale), cos * abs(scale)]])
    walls = walls_of(water).mapped(lambda places: matrix @ places)
    pieces = Pieces(walls, np.array([-130, -130]), np.array([130, 130]))
    places, found = pieces.find(given := matrix @ places_of(water).T)
    basins = components(pieces.graph.edges, np.zeros(pieces.graph.cells.shape[1]))[0][found]
    labels, count = ndimage.label(water)
    assert np.array_equal(places, given)
    assert len({*zip(basins, labels[water], strict=True)}) == len({*basins}) == count


def test_split_levels_keep_a_constant_and_their_transposes():
    rng = np.random.default_rng(2)
    water = ndimage.gaussian_filter(rng.normal(size=(50, 60)), 2) < 0.05
    splines = Splines(np.zeros(2, int), np.array([59, 49]), 4, 2).split_by(walls_of(water))
    assert all(splines.sizes[1:3] > splines.shapes[1:3].prod(axis=1))
    placed = splines.placed(splines.locate(places_of(water).T))
    coarse, values = (rng.normal(size=n).astype(F) for n in (splines.sizes[3], water.sum()))
    spread = splines.coarser(splines.spread(values, np.ones_like(values), placed), 0, 3)
    read = splines.read(splines.finer(coarse, 0, 3), placed)
    assert spread @ coarse == pytest.approx(read @ values, rel=1e-3)
    ones = splines.read(splines.finer(np.ones_like(coarse), 0, 3), placed)
    np.testing.assert_allclose(ones, 1, atol=1e-5)


@pytest.mark.parametrize("is_tiled", [False, True])
def test_a_diagonal_isthmus_and_a_lake_without_data(is_tiled, monkeypatch, tmp_path):
    side = 330 if is_tiled else 90
    if is_tiled:
        monkeypatch.setattr(layout, "_MOST_CELLS", 0)
        monkeypatch.setitem(layout._SIDES, 2, (192,))
    y, x = np.mgrid[:side, :side] / side
    to_lake = np.hypot(x - 0.75, y - 0.2)
    water, truth = (x != y) & (np.abs(to_lake - 0.08) > 0.01), smooth_field(side) + 10 * (x > y)
    gap, lake = (np.hypot(x - 0.5, y - 0.5) < 0.1) & (x < y), water & (to_lake < 0.08)
    seen = water & ~gap & ~lake
    model = msss.MSSS(random_state=0).fit(places_of(seen), truth[seen], walls=walls_of(water))
    assert (len(model._fit.field.tiles) > 1) == is_tiled
    model.save(tmp_path / "fit.nc")
    loaded = msss.load(tmp_path / "fit.nc")
    for cells in gap, lake:
        new = model.predict_distribution(X := places_of(cells))
        assert np.array_equal(loaded.predict(X), model.predict(X))
        ratio = loaded.sample(X, 30, 0).std(axis=1) / new.sd_field
        assert 0.6 < np.median(ratio) < 1.4
        assert np.mean(np.abs(new.mean - truth[cells]) < 2 * new.sd) > 0.85
    assert np.abs(model.predict(places_of(gap)) - truth[gap]).max() < 1.5
    assert new.sd.min() > 0.9 * truth[seen].std()


def test_a_pond_is_no_outlier_behind_walls():
    water, values = np.ones((60, 60), bool), smooth_field(60)
    water[29:32, 29:32] = False
    water[30, 30], values[30, 30], values[10, 10] = True, 8, 8
    X = places_of(water)
    for walls, expected in (None, [[10, 10], [30, 30]]), (walls_of(water), [[10, 10]]):
        model = msss.MSSS(random_state=0).fit(X, values[water], walls=walls)
        assert X[model.outliers_].tolist() == expected


def test_lines_cross_the_walls_that_shapely_finds():
    rng = np.random.default_rng(3)
    walls, ends = walls_of(rng.random((20, 20)) < 0.8), rng.uniform(0, 19, (2, 2, 500))
    shapes = shapely.multilinestrings(walls.points[:, :2].T.copy())
    expected = shapely.intersects(shapes, shapely.linestrings(ends.transpose(2, 0, 1)))
    assert 0.1 < expected.mean() < 0.95
    assert np.array_equal(walls.divide(*ends), expected)
