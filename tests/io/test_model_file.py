import json
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest

import msss
from msss import MSSS, InputError
from tests.dense import wavy_field

STORED = Path(__file__).parent / "models"


@pytest.fixture(scope="module", params=["shrink", "zero"])
def saved(request, tmp_path_factory):
    X, y, _ = wavy_field(900)
    frame = pd.DataFrame({"east": X[:, 0], "north": X[:, 1], "höhe": np.cos(np.arange(900))})
    frame, y = pd.concat([frame, frame[:100]]), np.r_[y, y[:100] + 0.3]
    model = MSSS(
        unselected=request.param,
        g_prior=msss.priors.get("hyper-g", a=3.5),
        split_prior=(1, 5),
        target_transform="log",
        max_iter=20,
    ).fit(frame, y, np.linspace(1, 3, len(y)))
    model.metadata_["synthetic"] = True
    path = tmp_path_factory.mktemp("model") / "fit.nc"
    model.save(path)
    return model, frame * 1.2, path


def test_a_loaded_model_is_whole(saved, tmp_path):
    model, frame, path = saved
    msss.load(path).save(tmp_path / "again.nc")
    for loaded in map(msss.load, (path, tmp_path / "again.nc")):
        assert vars(loaded).keys() == vars(model).keys()
        tree = "n_knots_", "depth_", "n_iter_", "converged_", "knots_", "trace_"
        for name in (*tree, *(name for name in vars(model) if name.endswith("_"))):
            np.testing.assert_array_equal(getattr(loaded, name), getattr(model, name))
        assert msss.priors.get(loaded.g_prior) == model.g_prior and loaded.split_prior == (1, 5)
        np.testing.assert_array_equal(loaded.depth_at(frame), model.depth_at(frame))
        np.testing.assert_allclose(loaded.sample(frame, 2, 0), model.sample(frame, 2, 0))


def test_a_new_process_predicts_the_same(saved, tmp_path):
    model, frame, path = saved
    frame.to_parquet(tmp_path / "at.parquet")
    script = (
        "import sys, msss, numpy, pandas; at = pandas.read_parquet('at.parquet');"
        "numpy.save('out', msss.load(sys.argv[1]).predict(at, return_std=True))"
    )
    subprocess.run([sys.executable, "-c", script, path], cwd=tmp_path, check=True)
    expected = model.predict(frame, return_std=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=1e-12)


def assert_as_saved(now, then, tolerance=None):
    """A published model is exact. A default one of format 1 or 2 is solved anew on splines."""
    mean, sd = now
    misses = np.array([(mean - then["mean"]) / then["sd"], sd / then["sd"] - 1])
    assert np.all(np.sqrt(np.mean(misses**2, axis=1)) < (tolerance or [0.15, 0.1]))


@pytest.mark.parametrize("kind", ["shrink", "zero"])
def test_a_stored_version_1_file_predicts_what_it_did_when_saved(kind):
    """The files hold fits to synthetic data. Never regenerate them: they stand for users' files."""
    model = msss.load(STORED / f"version-1-{kind}.model.nc")
    then = model.metadata_["test_predictions"]
    now = model.predict(then["X"], return_std=True)
    assert_as_saved(now, then, 1e-8 if kind == "zero" else None)
    assert model.unselected == kind and len(model.covariate_effects_) == 1


@pytest.mark.parametrize("kind", ["shrink", "zero", "tiles", "series", "globe"])
@pytest.mark.parametrize("version", [2, 3])
def test_a_later_stored_file_predicts_what_it_did_when_saved(version, kind):
    """These too are fits to synthetic data, and are never regenerated."""
    kind = "windows" if (version, kind) == (2, "tiles") else kind
    then = json.loads((STORED / f"version-{version}-predictions.json").read_text())[kind]
    model = msss.load(STORED / f"version-{version}-{kind}.model.nc")
    if "X" in then:
        mean, sd = model.predict(then["X"], return_std=True)
    else:
        mean, sd = model.predict(pd.DataFrame(then["places"]))[["mean", "sd"]].to_numpy().T
    assert_as_saved((mean, sd), then, 1e-6 if kind == "zero" else 0.01 if version == 3 else None)
    assert len(model.outliers_) == then["outliers"]


@pytest.mark.parametrize("kind", json.loads((STORED / "version-3-jobs.json").read_text()))
def test_a_stored_file_with_optional_records_predicts_what_it_did_when_saved(kind):
    """Fits to synthetic data, which are never regenerated."""
    then = json.loads((STORED / "version-3-jobs.json").read_text())[kind]
    result = msss.load(STORED / f"version-3-{kind}.model.nc").predict(pd.DataFrame(then["places"]))
    mean, sd = (result[then["prefix"] + name].to_numpy() for name in ("mean", "sd"))
    assert (np.abs(mean - then["mean"]) < 0.02 * sd).all()
    np.testing.assert_allclose(sd, then["sd"], rtol=0.02)


def test_a_damaged_file_is_refused_by_name(saved, tmp_path):
    path = saved[2]
    whole, damaged = path.read_bytes(), tmp_path / "damaged.nc"
    for content in (b"", b"not a model", whole[: len(whole) // 2], whole[:-500]):
        damaged.write_bytes(content)
        with pytest.raises(InputError, match=r"damaged\.nc is damaged"):
            msss.load(damaged)
    start = whole.rindex(b"\x78\x01") + 20  # within a compressed block
    damaged.write_bytes(whole[:start] + b"\x01" * 8 + whole[start + 8 :])
    with pytest.raises(InputError, match=r"damaged\.nc is damaged"):
        msss.load(damaged)


def test_newer_foreign_and_missing_files_are_refused_by_name(saved, tmp_path):
    other = tmp_path / "other.nc"
    with pytest.raises(InputError, match=r"other\.nc does not exist"):
        msss.load(other)
    other.write_bytes(saved[2].read_bytes())
    with netCDF4.Dataset(other, "a") as file:
        file.msss_model_format = 99
    with pytest.raises(InputError, match=r"other\.nc has format version 99.*Upgrade"):
        msss.load(other)
    netCDF4.Dataset(other, "w").close()
    with pytest.raises(InputError, match=r"other\.nc is not an msss model"):
        msss.load(other)


def test_a_failed_save_leaves_the_earlier_file(saved, tmp_path):
    model, target = msss.load(saved[2]), tmp_path / "fit.nc"
    target.write_bytes(b"earlier")
    model.metadata_["odd"] = object()
    with pytest.raises(InputError, match="cannot be saved"):
        model.save(target)
    assert list(tmp_path.iterdir()) == [target] and target.read_bytes() == b"earlier"
