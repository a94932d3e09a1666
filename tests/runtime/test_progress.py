import io
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from msss.runtime import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@progress.shown()
def job():
    with progress.under("Fitting"):
        for _ in progress.track("ab", "dates"):
            with progress.silent():
                progress.step("hidden")
    progress.step("Drawing")


@pytest.mark.parametrize("stream", [Terminal, Notebook, io.StringIO])
def test_a_bar_shows_only_where_someone_watches(monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", stream())
    job()
    assert not sys.stderr.getvalue().strip(), "a quick job shows nothing"
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(job).result()
    assert not sys.stderr.getvalue().strip(), "nor does one on another thread"
    job()
    text = sys.stderr.getvalue()
    assert ("Fitting: dates" in text) == ("Drawing: step 1" in text) == (stream is not io.StringIO)
    assert "hidden" not in text


def test_a_listener_hears_each_step_of_nested_jobs():
    heard = []
    with progress.shown(heard.append):
        job()
    job()
    assert heard == ["Fitting: dates", "Fitting: dates", "Drawing"]
