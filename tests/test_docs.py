"""The code blocks of the README and the manual run as written. `make docs` runs the gallery."""

import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from msss import synthetic
from msss.cli.config import Config
from msss.cli.config_file import load_config
from tests.command import in_process

ROOT = Path(__file__).parents[1]
README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("guides/*.md"))]
# For these files of the reader's own, a synthetic scene stands in.
READERS_FILES = ("cloudy.nc", "goes.nc")


@pytest.fixture
def msss(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    yield in_process(monkeypatch, capsys)
    plt.close("all")


def blocks(page):
    return re.findall(r"^```(\S*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(script):
    lines = re.findall(r"^msss (\w.*)", script.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_the_page_runs(page, msss):
    """Blocks run in order. One that starts with `# NAME.csv` or the like is saved as that file."""
    for name in READERS_FILES:
        synthetic.scene().temperature.to_netcdf(name)
    names = {}
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
        elif language in ("sh", "bash"):
            for command in commands(text):
                status, _, complaint = msss(*command)
                assert status == 0, complaint
        elif saved := re.match(r"# (\S+\.\w+)\n", text):
            Path(saved[1]).write_text(text, encoding="utf-8")
        elif language == "yaml":  # some keys of a config
            Path("keys.yaml").write_text("inputs: any.nc\n" * ("inputs:" not in text) + text)
            assert load_config("keys.yaml").models


def test_the_tutorial_quotes_the_real_file(msss, data_dir):
    shutil.copy(next(data_dir.glob("goes/*LSTC*G16*")), "goes.nc")
    texts = [text for _, text in blocks(DOCS / "tutorial.md")]
    (command,) = commands(next(text for text in texts if text.startswith("msss inspect")))
    assert next(text for text in texts if text.startswith("Pixels")) in msss(*command)[1]


def test_every_key_of_a_config_is_documented():
    page = (DOCS / "config.md").read_text(encoding="utf-8")
    for name, field in Config.model_fields.items():
        keys = getattr(type(field.default), "model_fields", None)
        assert all(f"`{key}`" in page for key in [f"{name}.{k}" for k in keys or ()] or [name])


def test_the_readmes_links_lead_somewhere():
    """The manual's own links are checked as it is built."""
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", README.read_text(encoding="utf-8"))
    assert links and [link for link in links if not (ROOT / link).exists()] == []
