import json
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from shapely import box

from msss import plot
from msss.cli import figures
from tests.cli.runs import TREE, field, run, stations
from tests.command import in_process


@pytest.fixture
def drawn(monkeypatch):
    """The text in each figure of a run, none of which is rendered."""
    texts = {}

    def note(folder, named, format):
        for name, figure in named:
            texts[name] = "\n".join(text.get_text() for text in figure.findobj(Text))

    monkeypatch.setattr(figures, "write_figures", note)
    return texts


@pytest.fixture
def msss(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    return in_process(monkeypatch, capsys)


def words(folder):
    page = (folder / "out" / "report.html").read_text(encoding="utf-8")
    return " ".join(re.sub(r"<[^>]+>", " ", page).split())


def test_a_series_accounts_for_every_date(tmp_path, drawn):
    cube = field([1, 2, 3, 4, 9]).assign_attrs(synthetic=1)
    cube["heat"][1] = np.nan
    cube.to_netcdf(tmp_path / "in.nc")
    summary = run(tmp_path, inputs="in.nc").result
    assert summary["breaks"] == [["2020-01-04", "2020-01-09"]]
    assert "no map, between 2020-01-04 and 2020-01-09" in words(tmp_path)
    assert "2020-01-02 failed" in words(tmp_path)
    for name in ("observations.png", "contact-sheet-tree.png", "interval-sheet-tree.png"):
        assert all(part in drawn[name] for part in ("(b) 2020-01-02", "failed", "all 5 dates"))
    assert "date that failed" in drawn["scores.png"]
    assert all("SYNTHETIC" in text for text in drawn.values())


def test_the_default_model_is_not_called_sparse_and_craters_are_explained(tmp_path, drawn):
    stations(400).to_csv(tmp_path / "in.csv", index=False)
    outcome = run(tmp_path, inputs="in.csv", models={"tree": TREE, "default": {}}, holdout="none")
    assert re.search(r"default +all knots, \d+ in the tree", outcome.text)
    assert "all knots" in drawn["resolution.png"]
    assert "craters" in words(tmp_path) and "is not sparse" in words(tmp_path)
    assert "the maps use all the data" in words(tmp_path)


def test_each_figure_can_also_be_a_pdf(tmp_path):
    stations(400).to_csv(tmp_path / "in.csv", index=False)
    files = run(tmp_path, inputs="in.csv", figures="PDF", holdout="none").result["files"]
    stems = [{name[:-4] for name in files if name.endswith(end)} for end in (".png", ".pdf")]
    assert stems[0] == stems[1] >= {"overview", "trace"}
    assert b"/Type3" not in (tmp_path / "out" / "overview.pdf").read_bytes()


def test_fill_draws_its_result_and_plot_draws_it_again(msss, tmp_path):
    field([1, 2]).to_netcdf("in.nc")
    status, out, _ = msss("fill", "in.nc", "-o", "a.nc", "--plot", "a.svg", "--plot-at", "8,47")
    assert (status, out.splitlines()[-1]) == (0, "Wrote a.svg")
    assert "observed at 0 of 2 times" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert msss("plot", "a.nc", "-o", "b.svg", "--time", "-1")[0] == 0
    assert "1 of 2 dates" in (tmp_path / "b.svg").read_text(encoding="utf-8")


def test_a_bad_figure_is_refused_before_the_fit_or_else_spares_the_result(msss, tmp_path):
    field().to_netcdf("in.nc")
    for options in (["--plot", "a.txt"], ["--plot", "in.nc/a.png"], ["--plot-at", "8,47"]):
        assert msss("fill", "in.nc", "-o", "a.nc", *options)[0] == 2
    assert [path.name for path in tmp_path.iterdir()] == ["in.nc"]
    status, _, err = msss("fill", "in.nc", "-o", "a.nc", "--plot", "a.png", "--plot-at", "8,47")
    assert status == 1 and "only one time" in err
    assert {path.name for path in tmp_path.iterdir()} == {"in.nc", "a.nc"}


@pytest.mark.parametrize("days", [[1], [1, 2]])
def test_zonal_means_are_drawn_and_listed_as_text(tmp_path, drawn, days):
    zone = {"properties": {"name": r"<b>$\x$"}, "geometry": box(7, 46, 9, 48).__geo_interface__}
    zones = {"type": "FeatureCollection", "features": [{"type": "Feature"} | zone]}
    (tmp_path / "zones.geojson").write_text(json.dumps(zones))
    field(days).to_netcdf(tmp_path / "in.nc")
    run(tmp_path, inputs="in.nc", zones="zones.geojson", holdout="none")
    mean = pd.read_csv(tmp_path / "out" / "zones.csv")["mean"].iloc[-1]
    assert r"<b>$\x$" in drawn["zones.png"]
    assert r"&lt;b&gt;$\x$ tree" in words(tmp_path) and f"{mean:.3f}" in words(tmp_path)


@pytest.mark.parametrize("days", [[1], [1, 2]])
def test_outliers_are_marked_in_a_report_and_in_a_plot(tmp_path, drawn, days):
    data = field(days)
    data["heat"][0, 5, 30] += 30
    data.to_netcdf(tmp_path / "in.nc")
    run(tmp_path, inputs="in.nc", models={"default": {}}, holdout="none")
    assert "Red marks" in drawn["overview.png"]
    (marks,) = plot(tmp_path / "out" / "default.nc").axes[0].lines
    assert marks.get_xydata().shape == (1, 2)
