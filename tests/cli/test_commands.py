import subprocess
import sys

import pandas as pd
import pytest
import xarray as xr

from tests.cli.runs import contents, field, stations, write_config
from tests.command import in_process


@pytest.fixture
def msss(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    return in_process(monkeypatch, capsys)


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "msss", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("run", "demo", "fill", "predict", "reproduce"))
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "xarray", "matplotlib", "pydantic", "dask"}


def test_run_then_predict_and_each_mistake_leaves_the_folder_alone(msss, tmp_path):
    stations().to_csv("in.csv", index=False)
    write_config(tmp_path, inputs="in.csv")
    status, out, err = msss("run", "run.yaml", "--set", "keep.max=10.9")
    assert (status, err) == (0, "")
    assert f"{(stations().heat <= 10.9).sum():,} observations" in out

    assert msss("predict", "msss-run/tree.model.nc", "--at", "in.csv", "-o", "at.csv")[0] == 0
    assert (pd.read_csv("at.csv")["mean"] - stations().heat).abs().median() < 0.15

    before = contents(tmp_path)
    for override, message in {
        "inputs=absent.nc": "absent.nc",
        "regoin=conus": "Did you mean 'region'",
        "variable=hat": "Did you mean 'heat'",
        "region=conus": "region 1,500",
        "grid.spacing_km=0.00001": "over the limit",
        "models.tree.g_prior=hyperg": "Model 'tree'",
    }.items():
        status, out, err = msss("run", "run.yaml", "--set", override)
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert message in err
    assert contents(tmp_path) == before


def test_fill_and_inspect_pass_their_options_on(msss):
    field().to_netcdf("in.nc")
    options = ["in.nc", "--var", "heat", "--region", "-1,40,12,60", "--max", "1e2", "--time", "0"]
    status, out, _ = msss("inspect", *options)
    assert status == 0
    assert "heat" in out
    assert msss("fill", *options, "--seed", 1, "-o", "filled.nc")[0] == 0
    filled = xr.load_dataset("filled.nc")["mean"]
    assert filled.sel(lon=slice(5, 12)).notnull().all()
    assert filled.sel(lon=slice(12.1, 20)).isnull().all()


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "absent.yaml"),
        ("inspect", "absent.nc"),
        ("reproduce", "hing"),
        ("fill", "a.nc"),
        ("nonsense",),
    ],
)
def test_a_mistake_exits_with_status_2(msss, tmp_path, arguments):
    status, out, err = msss(*arguments)
    assert (status, out) == (2, "")
    assert err
    assert not list(tmp_path.iterdir())


def test_a_failed_scene_exits_with_status_1(msss, tmp_path):
    scenes = field(days=(1, 2))
    scenes.heat[1] = float("nan")
    scenes.to_netcdf("in.nc")
    status, out, err = msss("run", write_config(tmp_path, inputs="in.nc", holdout="none"))
    assert status == 1
    assert "1 failed" in out
    assert "2020-01-02 failed" in err
