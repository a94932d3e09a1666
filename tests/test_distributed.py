"""Fits on two worker processes, against the same fits in memory."""

import os
import signal

import dask.array
import numpy as np
import pytest
from distributed import Client, LocalCluster

import msss
from msss import MSSS
from tests.dense import wavy_field

X, Y, _ = wavy_field(12_000)
X = np.c_[X, np.cos(np.arange(len(X)))]
# Some places come twice, in different chunks.
X, Y = np.r_[X, X[:500]], np.r_[Y, Y[:500] + 0.1]
NEW = X[::50] * 1.05


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, processes=True, **options) as local:
        yield local


@pytest.fixture(scope="module", params=["shrink", "zero"])
def local(request):
    return MSSS(unselected=request.param, random_state=0).fit(X, Y)


def fit_lazily(local, rows, **options):
    lazy = dask.array.from_array(X, (rows, -1)), dask.array.from_array(Y, rows)
    return MSSS(**local.get_params()).fit(*lazy, **options)


def assert_same(model, expected_knots, expected):
    columns = ["level", "x", "y", "probability"]
    for column in columns:
        np.testing.assert_allclose(model.knots_[column], expected_knots[column], atol=1e-8)
    np.testing.assert_allclose(model.predict(NEW, return_std=True), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("rows", [1700, 7000])
def test_a_cluster_gives_the_in_memory_fit(cluster, local, rows, tmp_path):
    expected = local.knots_, local.predict(NEW, return_std=True)
    before = cluster.scheduler.n_tasks
    with Client(cluster):
        model = fit_lazily(local, rows)
        assert_same(model, *expected)
        model.save(tmp_path / "fit.nc")
    assert cluster.scheduler.n_tasks > before + 20
    # The model outlives the client that fitted it.
    assert_same(model, *expected)
    assert_same(msss.load(tmp_path / "fit.nc"), *expected)


def test_a_model_fitted_here_is_not_sent_to_a_cluster_to_predict(cluster, local):
    expected, before = (
        (local.knots_, local.predict(NEW, return_std=True)),
        cluster.scheduler.n_tasks,
    )
    with Client(cluster):
        assert_same(local, *expected)
    assert cluster.scheduler.n_tasks == before


def test_losing_a_worker_changes_nothing(cluster, local):
    expected = local.knots_, local.predict(NEW, return_std=True)
    stage, steps, ended = "variances" if local.unselected == "shrink" else "tree search", [], []
    with Client(cluster) as client:
        client.wait_for_workers(2)

        def end_one_worker(now):
            steps.append(now)
            if steps.count(stage) == 3 and not ended:
                ended.append(next(iter(client.run(os.getpid).values())))
                os.kill(ended[0], signal.SIGKILL)

        assert_same(fit_lazily(local, 3000, progress=end_one_worker), *expected)
        assert ended[0] not in client.run(os.getpid).values()
