import socket

import pytest
import xarray as xr
from distributed import Client, LocalCluster

from msss import InputError
from msss.pipeline import cluster
from tests.pipeline.runs import TREE, field, run, stations


@pytest.fixture(scope="module")
def address():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as local:
        yield local.scheduler_address


def tasks_done(address):
    with Client(address, set_as_default=False) as client:
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


@pytest.mark.parametrize("inputs", ["points.csv", "days.nc"])
def test_a_cluster_gives_the_local_result(tmp_path, address, inputs):
    stations().to_csv(tmp_path / "points.csv", index=False)
    field([1, 2]).to_netcdf(tmp_path / "days.nc")
    settings = {"inputs": inputs, "models": {"tree": TREE, "default": {"max_iter": 5}}}
    before = tasks_done(address)
    assert not run(tmp_path, "there", **settings, scheduler=address, chunks=800).failures
    assert tasks_done(address) > before
    run(tmp_path, "here", **settings)
    for name in ("tree.nc", "default.nc"):
        here, there = (xr.load_dataset(tmp_path / out / name) for out in ("here", "there"))
        xr.testing.assert_allclose(here, there)


def test_an_unreachable_scheduler_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    stations().to_csv(tmp_path / "in.csv", index=False)
    with socket.socket() as closed:  # bound, so nobody else has the port, but not listening
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match=f"Cannot reach the dask scheduler '{address}'"):
            run(tmp_path, inputs="in.csv", scheduler=address)
    assert not (tmp_path / "out").exists()
