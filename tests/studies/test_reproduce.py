import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from msss import InputError
from msss.studies import curve, glm_pep, published
from msss.studies.reproduce import reproduce


def run(study, folder, figures, **options):
    reproduce(study, folder, **options)
    written = {path.name for path in folder.iterdir()}
    assert written == {"results.csv", "tables.txt", *(f"{name}.png" for name in figures)}
    tables = (folder / "tables.txt").read_text("utf-8")
    assert "synthetic" in tables and "nan" not in tables.lower().split()
    return tables


def test_the_curve_has_the_published_mean_and_variance():
    truth = curve.true_curve(curve.GRID)
    assert (truth.mean(), truth.var()) == pytest.approx((5.488, 14.303), abs=1e-3)
    assert curve.errors_on_grid(truth, np.ones_like(truth)) == pytest.approx((0, 0.2337), abs=1e-4)


def test_calibration(tmp_path, capsys):
    tables = run("calibration", tmp_path, ["false-positives", "rate-and-power"], quick=True)
    assert "0.594      0.593" in tables and tables in capsys.readouterr().out
    rates = pd.read_csv(tmp_path / "results.csv", header=[0, 1], index_col=0)
    exact, simulated = (rates.xs(kind, axis=1, level=1) for kind in ("exact", "simulated"))
    assert (abs(simulated - exact) < 3 * np.sqrt(exact * (1 - exact) / 400)).all(axis=None)


def test_hinge_shrinkage_vanishes_under_all_priors_but_one(tmp_path):
    run("hinge", tmp_path, ["fits", "cumulative-error", "claims"], quick=True, seeds=1)
    results = pd.read_csv(tmp_path / "results.csv", index_col=["search", "n", "prior"]).sort_index()
    growth = results.loc["complete", 10_000] / results.loc["complete", 1000]
    assert growth.mean_u["fontana-sanso"] > 0.6
    assert growth.mean_u.drop("fontana-sanso").between(0.05, 0.2).all()
    assert (growth["size"] > 1).all() and (growth.mse < 1).all()


def test_trees_are_as_accurate_and_as_large_as_published(tmp_path):
    run("tree-1d", tmp_path, ["fits"], seeds=2)
    ours = pd.read_csv(tmp_path / "results.csv").groupby(["prior", "n"]).mean()
    ours = ours.loc[published.TREE.index]
    assert (ours[["mse", "ls_mse"]].max(axis=1) <= 1.1 * published.TREE.mse).all()
    assert (ours["size"] / published.TREE["size"]).between(1 / 1.6, 1.6).all()


def test_the_true_glm_grows_more_probable(tmp_path, monkeypatch):
    monkeypatch.setattr(glm_pep, "SAMPLE_SIZES", (25, 500))
    monkeypatch.setattr(glm_pep, "CORRELATIONS", (0.0,))
    run("glm-pep", tmp_path, ["binomial", "poisson"], seeds=1)
    results = pd.read_csv(tmp_path / "results.csv")
    means = results.pivot_table("probability", ["family", "variant"], "n")
    assert len(means) == 10 and (means[500] > means[25]).all()


def test_simulated_glms_follow_the_design():
    X, y = glm_pep.simulate("binomial", "medium", 0.75, 50_000, seed=0)
    np.testing.assert_allclose(np.cov(X.T)[0], 0.75 ** np.arange(5), atol=0.02)
    residuals = y - expit(0.1 + X @ [1.6, 0.8, -1.5, 0, 0])
    np.testing.assert_allclose(residuals @ X / len(y), 0, atol=0.01)


def test_an_unknown_study_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'tree-1d'"):
        reproduce("tree1d", tmp_path / "out")
    assert not list(tmp_path.iterdir())
