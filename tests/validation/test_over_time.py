"""The hold-outs last, sites and outages."""

import numpy as np
import pandas as pd
import pytest

import msss
from msss import InputError
from msss.io.by_date import DateWork
from msss.mapping.fill import fill_targets
from msss.predict.domain import Domain
from msss.predict.options import OutputOptions
from msss.validation.cross_validation import CrossValidation, HoldoutSpec
from msss.validation.holdout import KINDS
from tests.cli.runs import run
from tests.io.files import inputs_of
from tests.predict.test_output_times import track

DAYS, SITES = 30, 30


@pytest.fixture(scope="module")
def stations():
    truth = msss.synthetic.cube(DAYS, cloud=0).temperature
    rows, columns = np.random.default_rng(0).integers(0, (81, 121), (SITES, 2)).T
    times = pd.DataFrame({"time": truth.time})
    places = pd.DataFrame({"lon": truth.lon[columns], "lat": truth.lat[rows]})
    return times.merge(places, how="cross").assign(heat=truth.values[:, rows, columns].ravel())


def hidden(table, kind, **spec):
    """Return which rows each fold scores."""
    inputs = inputs_of(table, "heat")
    where = DateWork(inputs), Domain.of(inputs), fill_targets(inputs, OutputOptions(), True)[0]
    folds = CrossValidation(HoldoutSpec(kind, **spec), 0, *where).folds
    marks = np.zeros((len(folds), len(table)), bool)
    for marked, rules in zip(marks, folds, strict=True):
        for date in inputs.dates:
            marked[date.read().row] = rules[date.time].labels(date.read()) == KINDS[kind]
    return marks


def rms(errors):
    return np.sqrt(np.nanmean(np.square(errors)))


def test_last_scores_forecasts_beside_persistence_and_the_mean(stations):
    scores = msss.validate(stations, holdout="last", interval=0.8, random_state=0)
    values = stations.heat.to_numpy().reshape(DAYS, SITES)
    past, future = values[:-3], values[-3:]
    assert scores.n["msss"] == future.size
    assert scores.rmse["last value"] == pytest.approx(rms(future - past[-1]))
    assert scores.rmse["mean so far"] == pytest.approx(rms(future - past.mean(axis=0)))
    blank = stations.assign(heat=stations.heat.where(stations.index < past.size))
    filled = msss.fill(blank, interval=0.8, random_state=0)[past.size :]
    assert scores.rmse["msss"] == pytest.approx(rms(filled["mean"] - future.ravel()), rel=1e-3)
    is_inside = (filled.lower <= future.ravel()) & (future.ravel() <= filled.upper)
    assert scores.coverage["msss"] == pytest.approx(is_inside.mean())
    assert pd.DataFrame(scores.attrs["by_lead"]).to_days.unique().tolist() == [1, 2, 3]


def test_folds_of_last_roll_back_and_never_train_on_the_future(stations):
    days = hidden(stations, "last", folds=2).reshape(2, DAYS, SITES).all(axis=2)
    assert [np.flatnonzero(fold).tolist() for fold in days] == [[27, 28, 29], [24, 25, 26]]
    spoilt = stations.assign(heat=stations.heat + 50 * (stations.time >= stations.time.max()))
    first, second = (
        msss.validate(table, holdout="last", folds=2, time="2024-07-26", random_state=0)
        for table in (stations, spoilt)
    )
    pd.testing.assert_frame_equal(first, second)


def test_outages_are_runs_at_each_stations_own_times(stations):
    marks = hidden(stations, "outages", folds=3, outage="5D").reshape(3, DAYS, SITES)
    assert (marks.sum(axis=0) == 1).all()
    assert (marks[0] == np.roll(marks[1], -5, axis=0)).all()
    assert (marks[0] & ~np.roll(marks[0], 1, axis=0)).sum(axis=0).tolist() == [2] * SITES
    assert not marks[0].all(axis=1).any()
    scores = msss.validate(stations, holdout="outages", outage="5D", fraction=1 / 3, random_state=0)
    values = pd.DataFrame(stations.heat.to_numpy().reshape(DAYS, SITES))
    line = values.mask(marks[0]).interpolate(limit_direction="both")
    assert scores.rmse["linear in time"] == pytest.approx(rms((line - values).values[marks[0]]))
    assert scores.rmse.idxmin() == "msss"


def test_sites_are_whole_stations_or_tracks(stations):
    marks = hidden(stations, "sites").reshape(-1, DAYS, SITES)
    assert (marks.sum(axis=0) == 1).all()
    assert (marks == marks[:, :1]).all()
    drift = stations.time.dt.day / 50
    floats = stations.assign(lon=stations.lon + drift, float_id=np.tile(range(SITES), DAYS))
    marks = hidden(floats, "sites").reshape(10, DAYS, SITES)
    assert (marks == marks[:, :1]).all()
    assert marks[:, 0].sum(axis=1).tolist() == [3] * 10


def test_a_cube_loses_whole_dates_in_python_and_in_a_run(tmp_path):
    cube = msss.synthetic.cube(10).temperature[:, ::4, ::5]
    cube.to_netcdf(tmp_path / "in.nc")
    scores = msss.validate(cube, holdout="outages", outage="2D", random_state=0)
    assert scores.n["msss"] in cube.count(["lat", "lon"]).rolling(time=2).sum()
    assert scores.index.tolist() == ["msss", "nearest value", "linear in time"]
    scores = msss.validate(cube, holdout="last", random_state=0)
    summary = run(tmp_path, inputs="in.nc", models={"m": {}}, holdout="last").result
    assert summary["overall"]["models"]["m"]["scores"]["mae"] == pytest.approx(scores.mae["msss"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout": "last", "across_time": False}, "need the default model"),
        ({"holdout": "last", "fraction": 0.99}, "under 2 of the 30 times"),
        ({"holdout": "outages", "outage": "1year"}, "as long as the whole record"),
        ({"outage": "3D"}, "is for the hold-out outages"),
        ({"time": "2025-01-01"}, "own times"),
    ],
)
def test_mistakes_are_refused(stations, options, message):
    with pytest.raises(InputError, match=message):
        msss.validate(stations, **options)


@pytest.mark.parametrize("kind", ["last", "sites", "outages"])
def test_a_track_is_held_out_by_each_rows_own_time(kind):
    table = track().rename(columns={"wind": "heat"})
    (marks,) = hidden(table, kind, fraction=0.1)
    assert 0.04 < marks.mean() < 0.15
    assert np.count_nonzero(np.diff(marks)) <= (1 if kind == "last" else 6)
    scores = msss.validate(table, holdout=kind, fraction=0.1, random_state=0)
    filled = msss.fill(table.assign(heat=table.heat.mask(marks)), random_state=0)
    assert scores.rmse["msss"] == pytest.approx(rms((filled["mean"] - table.heat)[marks]), rel=1e-3)
