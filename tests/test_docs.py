"""The code blocks of the README and the manual run as written. `make docs` runs the gallery."""

import json
import re
import shlex
import shutil
from glob import glob
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import typer

from msss import cli, read
from msss.cli import demo
from msss.cli.config_file import load_config
from tests.cli.runs import field
from tests.command import in_process

ROOT = Path(__file__).parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("guides/*.md"))]
COMMANDS = typer.main.get_command(cli.app).commands
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture
def msss(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    return in_process(monkeypatch, capsys)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(script):
    lines = re.findall(r"^(?:\S*/)?msss (\w.*)", script.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def commands_of(page):
    scripts = (text for language, text in blocks(page) if language in ("sh", "bash"))
    return [command for script in scripts for command in commands(script)]


def options_of(command):
    name, *arguments = command
    return COMMANDS[name].make_context(name, arguments).params


@each_page
def test_the_page_runs(page, msss):
    """Blocks run in order. One that starts with `# NAME.csv` or the like is saved as that file."""
    if page.stem in ("tutorial", "filling", "inputs", "zones"):
        pytest.skip("needs real data")
    names = {}
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
        elif saved := re.match(r"# (\S+\.\w+)\n", text):
            Path(saved[1]).write_text(text, encoding="utf-8")
        elif language == "sh":
            for command in commands(text):
                if command[1:] and glob(command[1]):
                    status, _, complaint = msss(*command)
                    assert status == 0, complaint
    plt.close("all")


def test_the_readmes_fill_runs(msss):
    """A small field over the US stands in for the reader's own file."""
    examples = [command for command in commands_of(README) if command[0] == "fill"]
    assert examples
    for command in examples:
        options = options_of(command)
        cloudy = field(west=-110.0).rename(heat=options["variable"] or "heat")
        for name in options["files"]:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            cloudy.to_netcdf(name)
        assert msss(*command)[0] == 0
        assert read(options["out"], "distance_to_data").value.max() > 0


def test_the_readmes_demo_runs(msss, monkeypatch):
    """On one pixel in 1,024, with a coarse grid."""
    run_demo, quick = demo.run_demo, ["models.hyper-g.max_iter=5", "grid.spacing_km=100"]
    monkeypatch.setattr(demo, "run_demo", lambda out, _, stride: run_demo(out, quick, 32))
    status, out, _ = msss(*next(command for command in commands_of(README) if command[0] == "demo"))
    assert status == 0
    assert Path(out.rpartition("Open ")[2].strip()).is_file()


def test_the_tutorial_runs(msss, data_dir):
    shutil.copy(next(data_dir.glob("goes/*LSTC*G16*")), "scene.nc")
    Path("hourly").symlink_to(data_dir / "goes" / "hourly")
    names, printed = {}, ""
    for language, text in blocks(DOCS / "tutorial.md"):
        if language == "python":
            exec(text, names)
        elif saved := re.match(r"# (\S+\.\w+)\n", text):
            Path(saved[1]).write_text(text, encoding="utf-8")
        elif text.startswith("Pixels"):
            assert text in printed
        for command in commands(text):
            if command[1].startswith("configs/"):  # the whole country takes too long
                config = load_config(ROOT / command[1], options_of(command)["overrides"])
                assert Path(config.inputs[0]).is_file()
            else:
                status, printed, complaint = msss(*command)
                assert (status, complaint) == (0, "")

    distance, width = names["result"].distance_to_data, names["width"]
    assert width.where(distance > 30).median() > 2 * width.where(distance < 5).median()
    models = json.loads(Path("msss-oklahoma/summary.json").read_text())["models"]
    assert models["default"]["scores"]["crps"] < models["published"]["scores"]["crps"]
    assert pd.read_csv("temperatures.csv")["mean"].between(290, 310).tolist() == [True] * 3
    assert names["afternoon"]["mean"].between(315, 330).tolist() == [True] * 8
    oklahoma = names["states"].set_index("zone").loc["Oklahoma"]
    assert 290 < oklahoma["lower"] < oklahoma["upper"] < 310
    assert oklahoma["upper"] - oklahoma["lower"] < width.where(distance > 30).median() / 2


@each_page
def test_commands_and_configs_are_valid(page, tmp_path):
    for command in commands_of(page):
        assert options_of(command)
    for language, text in blocks(page):
        if language == "yaml" and re.search("^inputs:", text, re.M):
            (tmp_path / "example.yaml").write_text(text, encoding="utf-8")
            assert load_config(tmp_path / "example.yaml").models
