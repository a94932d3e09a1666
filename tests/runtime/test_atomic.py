"""Outputs never cost the user other work, and failed ones leave nothing behind."""

import os
import shutil
import signal
import subprocess
import sys
import warnings

import numpy as np
import pytest
import xarray as xr

from msss import MSSS, InputError
from msss.runtime.atomic import atomic_folder, atomic_path

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def write_store(path, value=1.0):
    xr.Dataset({"mean": ("x", [value])}).to_zarr(path, zarr_format=2)


def our_store(path, value=1.0):
    with atomic_path(path) as temporary:
        write_store(temporary, value)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_our_own_store_is_replaced_even_after_a_copy_or_a_look(tmp_path):
    our_store(tmp_path / "first.zarr")
    store = shutil.copytree(tmp_path / "first.zarr", tmp_path / "copy.zarr")
    (store / ".DS_Store").touch()
    our_store(store, 2.0)
    with warnings.catch_warnings(action="error"):
        assert xr.open_zarr(store, consolidated=False)["mean"].values == [2.0]


CHANGES = {
    "another's store": lambda store: (shutil.rmtree(store), write_store(store)),
    "a variable": lambda store: xr.Dataset({"mine": ("x", [3.0])}).to_zarr(store, mode="a"),
    "a group": lambda store: xr.Dataset().to_zarr(store, group="mine", zarr_format=2),
    "more steps": lambda store: xr.Dataset({"mean": ("x", [3.0])}).to_zarr(store, append_dim="x"),
    "a note": lambda store: (store / "mean" / "notes.txt").touch(),
    "an attribute": lambda store: (store / ".zattrs").write_text('{"checked": true}'),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_folder_with_anothers_work_is_never_deleted(tmp_path, change):
    our_store(store := tmp_path / "out.zarr")
    CHANGES[change](store)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="would be lost"):
        our_store(store)
    with pytest.raises(InputError, match="would be lost"), atomic_folder(tmp_path) as staging:
        our_store(staging / "out.zarr")
        (staging / "report.html").touch()
    with atomic_folder(tmp_path, stale=["out.zarr"]):
        pass
    assert contents(tmp_path) == before


def test_a_folder_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(InputError, match="did not write"), atomic_path(tmp_path / "o") as temporary:
        write_store(temporary)
        write_store(tmp_path / "o", 5.0)
    assert xr.open_zarr(tmp_path / "o")["mean"].values == [5.0]


def test_our_own_stale_store_is_cleared(tmp_path):
    with atomic_folder(tmp_path) as staging:
        our_store(staging / "old.zarr")
    with atomic_folder(tmp_path, stale=["old.zarr"]):
        pass
    assert not os.listdir(tmp_path)


@posix_only
@pytest.mark.parametrize("writer", ["model", "netcdf", "bytes"])
def test_a_full_disk_is_one_message_that_names_the_output(tmp_path, writer):
    import resource

    X = np.random.default_rng(0).uniform(0, 10, (3000, 2))
    write = {
        "model": MSSS(unselected="zero", max_iter=0).fit(X, np.sin(X[:, 0])).save,
        "netcdf": xr.DataArray(X).to_netcdf,
        "bytes": X.dump,
    }[writer]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))
    try:
        with pytest.raises(InputError) as caught, atomic_folder(tmp_path / "run") as staging:
            write(staging / "m.nc")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(caught.value).startswith(f"Cannot write {tmp_path / 'run'}")
    assert ".msss-" not in str(caught.value) and not os.listdir(tmp_path)


def test_other_failures_are_not_blamed_on_the_disk(tmp_path):
    with pytest.raises(RuntimeError, match="a bug"), atomic_path(tmp_path / "out.nc"):
        raise RuntimeError("a bug")


WRITER = """
import signal, sys
from msss.runtime.atomic import atomic_path
from msss.runtime.scratch import unwind_on_signals
signal.signal(signal.SIGHUP, signal.SIG_DFL)
unwind_on_signals()
with atomic_path(sys.argv[1]) as temporary:
    temporary.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


@posix_only
@pytest.mark.parametrize("name", ["SIGHUP", "SIGTERM", "SIGKILL"])
def test_litter_goes_at_once_or_with_the_next_run(tmp_path, name):
    (tmp_path / ".msss-notes" / "new").mkdir(parents=True)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "a"], **pipes) as child:
        child.stdout.readline()
        with atomic_path(tmp_path / "b") as temporary:
            temporary.touch()
        assert list(tmp_path.glob(".msss-*/new/a")), "a living run's work stays"
        child.send_signal(getattr(signal, name))
        child.wait()
    if name == "SIGKILL":
        with atomic_path(tmp_path / "b") as temporary:
            temporary.touch()
    assert sorted(os.listdir(tmp_path)) == [".msss-notes", "b"]
