"""A large series is solved in patches, whose blend is as good as one solve and has no seam."""

import pickle

import numpy as np
import pytest
import xarray as xr

import msss
from msss.fit.patches import fitting
from msss.fit.patches.layout import Layout


@pytest.fixture(scope="module")
def data():
    data = msss.synthetic.cube(4)
    data.temperature[1, 20, 60] = 340
    return data


@pytest.fixture(scope="module")
def mapper(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "PATCH_SITES", 2000)
        return msss.Mapper(random_state=0).fit(data.temperature[:3], chunks=4000)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def test_patches_of_the_globe_are_even_and_their_shares_add_up():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(-180, 180, 7000), np.degrees(np.arcsin(rng.uniform(-1, 1, 7000)))
    _, rows, shares = zip(*Layout.of(lon, lat, 7, True).shares(lon, lat), strict=True)
    np.testing.assert_allclose(np.bincount(np.hstack(rows), np.hstack(shares)), 1)
    np.testing.assert_allclose([*map(sum, shares)], 1000, rtol=0.03)
    assert max(map(len, rows)) < 1350


def test_the_blend_is_as_good_as_one_solve_also_where_patches_meet(data, mapper):
    cube, layout = data.temperature[:3], mapper.field_.fit.layout
    whole, blend = msss.fill(cube, random_state=0), mapper.predict(like=cube)
    lon, lat = map(np.ravel, np.meshgrid(cube.lon, cube.lat))
    counts = np.bincount(np.hstack([rows for _, rows, _ in layout.shares(lon, lat)]))
    gaps = cube.isnull().values
    for where, slack in (gaps, 1.05), (gaps & (counts > 1).reshape(cube.shape[1:]), 1.1):
        errors = [(one["mean"] - data.truth).values[where] for one in (blend, whole)]
        assert rms(errors[0]) < slack * rms(errors[1])
        assert 0.9 < np.mean(np.abs(errors[0]) < 2 * blend.sd_field.values[where]) < 0.99
    assert layout.size == 5
    assert mapper.field_.counts.count == cube.count()
    assert mapper.outliers_.value.max() == cube.max()


def test_draws_have_the_stated_spread_across_a_cut(data, mapper):
    line = data.temperature[0, 40:42].drop_vars("time")
    stated, drawn = (
        mapper.predict(like=line, time=1),
        mapper.sample(None, 100, 0, like=line, time=1),
    )
    ratio = (drawn.std("draw") / stated.sd_field).rolling(lon=5).mean().dropna("lon")
    assert 0.8 < ratio.min() < ratio.max() < 1.2
    row = line.to_dataframe().reset_index()[["lon", "lat"]]
    new = mapper.predict_distribution(row, time=1)
    np.testing.assert_allclose(new[::-3].sd, new.sd[::-3])
    np.testing.assert_allclose(new.cdf(new.mean), 0.5, atol=0.02)


def test_a_saved_model_predicts_and_is_updated(data, mapper, tmp_path):
    mapper.save(tmp_path / "fit.nc")
    loaded, grid = msss.load(tmp_path / "fit.nc"), data.temperature[0, ::4, ::4]
    options = {"like": grid, "time": [1, "2024-07-04"]}
    before = mapper.predict(**options)
    xr.testing.assert_allclose(loaded.predict(**options), before)
    at = {"lon": np.array([-100.0]), "lat": np.array([37.0])}
    epoch = mapper.field_.fit.at("2024-07-02T00:00:00")
    assert pickle.loads(pickle.dumps(epoch)).predictive(at).mean == epoch.predictive(at).mean
    loaded.update(data.temperature[3:]).save(tmp_path / "fit.nc")
    after = msss.load(tmp_path / "fit.nc").predict(**options)
    truth = data.truth[3, ::4, ::4]
    assert rms(after["mean"][1] - truth) < 0.7 * rms(before["mean"][1] - truth)
