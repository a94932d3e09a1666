"""`update` adds scenes to a fit without its old inputs, and never harms the model that it has."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import msss
from msss import synthetic
from msss.runtime.records import ModelFile, write_records
from tests.command import in_process

CUBE = synthetic.cube(8).isel(lat=slice(0, 40), lon=slice(0, 48))
SEEN, GRID = CUBE.temperature, CUBE.temperature[0].drop_vars("time")


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    return in_process(monkeypatch, capsys)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("update") / "fit.nc"
    msss.Mapper(random_state=0).fit(SEEN[:-1]).save(path)
    return path.read_bytes()


@pytest.fixture
def model(saved, tmp_path):
    (tmp_path / "fit.nc").write_bytes(saved)
    return tmp_path / "fit.nc"


def mean_of(mapper, time=-1):
    return mapper.predict(like=GRID, time=time)["mean"].values


def error_of(mapper, day=-1):
    missed = mean_of(mapper, day) - CUBE.truth.values[day]
    return np.sqrt(np.mean(missed[SEEN[day].isnull().values] ** 2))


def test_the_new_date_is_as_good_as_a_refit_and_the_old_ones_stay(model):
    mapper = msss.load(model)
    before = mean_of(mapper)
    assert mapper.update(SEEN[-1]) is mapper
    np.testing.assert_array_equal(mapper.times_, SEEN.time.values)
    np.testing.assert_array_equal(mean_of(mapper, -2), before)
    assert error_of(mapper) < 1.05 * error_of(msss.Mapper(random_state=0).fit(SEEN))


def test_a_fitted_and_a_loaded_mapper_agree_also_after_saving(model):
    fitted = msss.Mapper(random_state=0).fit(SEEN[:-1]).update(SEEN[-1:])
    msss.load(model).update(SEEN[-1]).save(model)
    loaded = msss.load(model)
    xr.testing.assert_allclose(loaded.predict(like=GRID), fitted.predict(like=GRID))
    places, between = [(-103.0, 34.0)], "2024-07-07T20:00"
    for time in (None, between):
        draws = (mapper.sample(places, 3, 0, time=time) for mapper in (loaded, fitted))
        np.testing.assert_allclose(*draws, rtol=1e-6)


def test_a_scene_given_twice_counts_once(model):
    mapper = msss.load(model).update(SEEN[-1])
    once = mapper.predict(like=GRID)
    xr.testing.assert_identical(mapper.update(SEEN[-1]).update(SEEN).predict(like=GRID), once)


def test_a_date_that_arrives_in_two_parts_keeps_both(model):
    west, east = SEEN[-1].where(SEEN.lon < -101.5), SEEN[-1].where(SEEN.lon >= -101.5)
    parts, whole = msss.load(model).update(west).update(east), msss.load(model).update(SEEN[-1])
    assert parts.field_.counts.count == whole.field_.counts.count == SEEN.count()
    np.testing.assert_allclose(mean_of(parts), mean_of(whole), atol=0.05)


def test_a_late_scene_and_a_blank_one_take_their_places():
    mapper = msss.Mapper(random_state=0).fit(SEEN[[0, 1, 2, 4, 5, 6]])
    between = mapper.predict(like=GRID, time=SEEN.time.values[3])
    mapper.update([SEEN[3], SEEN[7].where(False)])
    np.testing.assert_array_equal(mapper.times_, SEEN.time.values)
    after = mapper.predict(like=GRID).sd.mean(["lat", "lon"])
    assert after[3] < between.sd.mean() and after[7] > after[6]


def test_a_lone_scene_grows_into_a_series(tmp_path):
    mapper = msss.Mapper(random_state=0).fit(SEEN[0])
    first = mean_of(mapper)
    mapper.save(path := tmp_path / "fit.nc")
    for day in range(1, 4):
        msss.load(path).update(SEEN[day]).save(path)
    mapper = msss.load(path)
    np.testing.assert_array_equal(mean_of(mapper, 0), first)
    assert error_of(mapper, 3) < 1.1 * error_of(msss.Mapper(random_state=0).fit(SEEN[:4]), 3)


@pytest.mark.parametrize(
    "settings", [{"across_time": False}, {"model": msss.MSSS(unselected="zero", max_iter=3)}]
)
def test_dates_that_do_not_borrow_equal_a_refit(settings):
    mapper = msss.Mapper(**settings, random_state=0)
    whole = mapper.fit(SEEN[:3]).predict(like=GRID)
    grown = mapper.fit(SEEN[0]).update(SEEN[1]).update(SEEN[:3]).predict(like=GRID)
    xr.testing.assert_allclose(grown, whole)
    with pytest.raises(msss.InputError, match="other values for 2024-07-03"):
        mapper.update(SEEN[2].copy(data=SEEN[2] + 1))


STRANGERS = {
    "holds 'albedo'": SEEN[-1].rename("albedo"),
    "is in 'm'": SEEN[-1].assign_attrs(units="m"),
    "lies outside": SEEN[-1].assign_coords(lon=SEEN.lon + 10),
    "has no date": GRID,
    "calendar": SEEN[-1:].convert_calendar("360_day", align_on="date"),
}


@pytest.mark.parametrize("reason", STRANGERS)
def test_a_scene_that_does_not_belong_is_refused(reason, model):
    mapper = msss.load(model)
    before = mean_of(mapper)
    with pytest.raises(msss.InputError, match=reason):
        mapper.update(STRANGERS[reason])
    assert len(mapper.times_) == 7
    np.testing.assert_array_equal(mean_of(mapper), before)


def test_stations_keep_their_options_and_gain_a_neighbour():
    rng = np.random.default_rng(0)
    sites = pd.DataFrame({"lon": rng.uniform(8, 10, 30), "lat": rng.uniform(47, 48, 30)})
    rows = pd.DataFrame({"date": pd.date_range("2020-07-01", periods=12)}).merge(sites, how="cross")
    truth = np.repeat(rng.normal(25, 3, 12), 30) + np.tile(rng.normal(0, 2, 30), 12)
    rows = rows.assign(tmax=truth + rng.normal(0, 0.1, 360), element="TMAX")
    rows.loc[330:334, "tmax"] = 99
    table = pd.concat([rows, rows.assign(element="TMIN", tmax=rows.tmax - 10)])
    old = table[(table.date < "2020-07-12") & (table.lon != sites.lon[29])]
    mapper = msss.Mapper(random_state=0).fit(old, "tmax", where={"element": "TMAX"}, missing=[99])
    mapper.update(table[table.date == "2020-07-12"])
    np.testing.assert_allclose(mapper.predict(sites, time=-1)["mean"], truth[330:], atol=0.6)


def test_a_covariate_that_varies_in_time_gains_its_steps(tmp_path):
    model = CUBE.truth.rename("air")
    msss.Mapper(covariates=[model[:-1]], random_state=0).fit(SEEN[:-1]).save(path := tmp_path / "m")
    mapper = msss.load(path)
    before = mean_of(mapper)
    mapper.update(SEEN[-1], covariates=[model[-1]]).save(path)
    mapper = msss.load(path)
    np.testing.assert_array_equal(mean_of(mapper, -2), before)
    assert error_of(mapper) < 0.1


def test_the_observed_mask_grows():
    hidden = SEEN.where((SEEN.lon > -103) | (SEEN.time == SEEN.time[-1]))
    mapper = msss.Mapper(mask="observed", random_state=0).fit(hidden[:-1]).update(hidden[-1])
    np.testing.assert_array_equal(np.isfinite(mean_of(mapper)), hidden.notnull().any("time"))


def test_the_command_replaces_the_model_and_writes_the_maps(command, model):
    SEEN[-1].to_netcdf("new.nc")
    expected = mean_of(msss.load(model).update("new.nc"))
    status, said, _ = command("update", "fit.nc", "new.nc", "-o", "latest.nc")
    assert status == 0 and "Added 2024-07-08" in said and "has 8 dates" in said
    np.testing.assert_array_equal(mean_of(msss.load(model)), expected)
    latest = xr.load_dataset("latest.nc").squeeze()
    np.testing.assert_allclose(latest["mean"], expected, rtol=1e-6)
    np.testing.assert_allclose(latest.filled.where(SEEN[-1].notnull()), SEEN[-1])
    once = model.read_bytes()
    assert "Added nothing" in command("update", "fit.nc", "new.nc")[1]
    STRANGERS["lies outside"].to_netcdf("far.nc")
    assert command("update", "fit.nc", "far.nc")[0] == 2
    assert command("update", "fit.nc", "new.nc", "-o", "fit.nc")[0] == 2
    assert model.read_bytes() == once


def test_a_full_disk_leaves_the_old_model(command, model, saved):
    SEEN[-1].to_netcdf("new.nc")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    for room in (len(saved) // 2, len(saved) + 1000):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            status, _, complaint = command("update", "fit.nc", "new.nc")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
        assert status == 2 and "Nothing was changed" in complaint
        assert model.read_bytes() == saved and sorted(os.listdir()) == ["fit.nc", "new.nc"]


def test_a_kill_while_writing_leaves_the_old_model(command, model, saved):
    SEEN[-1].to_netcdf("new.nc")
    program = """if True:
        import os, signal, sys
        from msss import cli
        from msss.mapping import stored
        stored.masks_to_record = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        cli.app(["update", "fit.nc", "new.nc"])"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert model.read_bytes() == saved
    assert command("update", "fit.nc", "new.nc")[0] == 0
    assert sorted(os.listdir()) == ["fit.nc", "new.nc"]


def test_a_file_that_is_extended_keeps_no_old_summaries(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "records.nc"
    records = {"0": {"values": rng.normal(size=9), "flags": np.array([True, False])}}
    write_records(path, [*records.items(), ("last", {"words": "x" * 50_000})])
    for number in map(str, range(1, 20)):
        kept, summary = [*records], {"values": rng.normal(size=50_000)}
        records[number] = {"values": rng.normal(size=9)}
        with ModelFile(path) as base:
            write_records(path, [(number, records[number]), ("last", summary)], False, base, kept)
    with ModelFile(path) as file:
        np.testing.assert_equal({n: file.read(n) for n in file.names}, records | {"last": summary})
    assert path.stat().st_size < 19 * summary["values"].nbytes / 2
