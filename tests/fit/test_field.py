"""`fit_field` on epochs that come from no file. All data here are synthetic."""

import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest

from msss import MSSS, InputError
from msss.data.observations import Observations
from msss.data.times import Times
from msss.fit import legacy
from msss.fit.design import Design
from msss.fit.field import Fit
from msss.fit.fitting import fit_field
from msss.fit.settings import FitSettings
from msss.fit.slopes import Slopes, pool
from msss.runtime.cache import Cache
from tests.temporal.series import rms, weather

LAT, LON = (axis.ravel() / 10 for axis in np.indices((24, 32)))
PLACES = {"lon": LON, "lat": LAT}
TRUTH = weather(np.random.default_rng(0), 6).reshape(6, -1)


@dataclass(eq=False)
class ArrayEpoch:
    time: str
    values: np.ndarray
    key: str
    description: dict = field(default_factory=lambda: {"sources": ["array"], "variable": "v"})
    error = None
    travels = is_gridded = True
    size = len(LON)

    def read(self):
        if np.isnan(self.values).all():
            raise InputError("Unreadable.")
        return Observations.of(PLACES | {"value": self.values}).take(np.isfinite(self.values))


def fitted(values, across_time=True):
    times = Times([f"2020-01-0{day + 1}T00:00:00" for day in range(len(values))])
    epochs = [ArrayEpoch(time, row, time) for time, row in zip(times.labels, values, strict=True)]
    settings = FitSettings(MSSS(random_state=0), Design(), across_time, len(values) > 1)
    return fit_field(epochs, settings, Cache(), times)


def test_a_lone_scene_is_an_epoch_of_a_series_that_does_not_borrow():
    scene, series = fitted(TRUTH[:1]), fitted(TRUTH[:2], across_time=False)
    (time,) = scene.summaries
    assert not (scene.borrows or series.borrows or series.knows("2020-01-01T12:00:00"))
    means = [fit.at(time).predictive(PLACES).mean for fit in (scene, series)]
    np.testing.assert_array_equal(*means)


def test_outliers_keep_their_identities_and_a_failed_epoch_is_unknown():
    values = TRUTH.copy()
    values[1, :100], values[1, 400], values[4] = np.nan, 90, np.nan
    fit = fitted(values)
    cache = Cache()
    for name, record in fit.records():
        cache.put(name, record)
    loaded = pickle.loads(pickle.dumps(Fit.from_records(cache, fit.settings, fit.times)))
    second = loaded.at(fit.times.labels[1])
    assert second.outlier_rows.tolist() == [400]
    assert rms((second.predictive(PLACES).mean - TRUTH[1])[:100]) < 1
    assert loaded.failures == {fit.times.labels[4]: "Unreadable."}
    times = "2020-01-01T06:00:00", fit.times.labels[4], "2020-01-06T06:00:00", "3"
    assert [loaded.knows(time) for time in times] == [True, False, True, False]


@pytest.mark.parametrize("kind", ["scene", "borrowed", "alone in a window"])
def test_each_kind_of_epoch_of_format_2_keeps_its_parts(kind):
    spatial = {"charts": [], "outliers": "the scene's"}
    arrays = {"rest": "rest", "elsewhere": "off site", "alone": None, "outliers": "the window's"}
    old = {"scene": spatial, "borrowed": arrays, "alone in a window": arrays | {"alone": spatial}}
    new = legacy.epoch_record({"surface": old[kind]})
    parts = [new[name] for name in ("spatial", "background", "off_site", "outliers")]
    if kind == "borrowed":
        assert parts == ["rest", arrays, "off site", "the window's"]
    else:
        assert parts == [spatial, None, None, "the scene's"]
        assert new["unused_background"] == (None if kind == "scene" else old[kind])
    assert legacy.epoch_record(new) is new


def test_slopes_pool_by_precision_and_an_exact_one_wins():
    fits = [
        Slopes(np.r_[1.0, 5, 0], np.r_[1, 0, np.inf]),
        Slopes(np.r_[6.0, 9, 3], np.r_[2.0, 1, 2]),
    ]
    pooled, between = pool(fits, np.ones((2, 1)))
    np.testing.assert_allclose(pooled, [[2, 5, 3], [0.8**0.5, 0, 2]])
    np.testing.assert_allclose(between, [4, 0, 0])
