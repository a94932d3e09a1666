import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

from msss import read
from msss.runtime.parallel import compute, map_threads
from tests.io.files import abi_file, lonlat_file


@pytest.fixture
def inputs(tmp_path):
    rng = np.random.default_rng(0)
    x, y = np.linspace(-0.15, 0.15, 50), np.linspace(0.15, 0, 40)
    for origin in (-75.0, -137.0):
        values = np.where(rng.random((40, 50)) < 0.2, np.nan, rng.random((40, 50)))
        flags = rng.random((40, 50)) < 0.1
        abi_file(tmp_path / f"goes{origin}.nc", values, x, y, flags=flags, origin=origin)
    heights = lonlat_file(
        tmp_path / "z.nc", rng.random((30, 60)), lon=np.arange(230, 290.0), lat=np.arange(20, 50.0)
    )
    covariates = ["view_zenith", "satellite", f"{heights}:v"]
    return {
        "paths": tmp_path / "goes*.nc",
        "region": "conus",
        "keep": {"max": 0.9},
        "covariates": covariates,
    }


def assert_same_as_in_memory(inputs, chunks):
    whole, lazy = read(**inputs), read(**inputs, chunks=chunks)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early")):
        assert lazy.value.chunks and lazy.attrs == whole.attrs
    assert max(lazy.value.chunks[0]) <= max(chunks, 50)
    xr.testing.assert_identical(compute(lazy)[0], whole)


@pytest.mark.parametrize("chunks", [1, 333, 10**6])
def test_threads(inputs, chunks):
    assert_same_as_in_memory(inputs, chunks)


def test_worker_processes(inputs):
    options = {
        "n_workers": 2,
        "threads_per_worker": 2,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster):
        assert_same_as_in_memory(inputs, 333)


def test_many_threads_may_open_files_at_once(inputs):
    with dask.config.set(num_workers=8):
        counts = map_threads(lambda _: read(**inputs).sizes["obs"], range(24))
    assert set(counts) == {read(**inputs).sizes["obs"]}
