"""The look of a run's figures."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

DPI = 200
# Okabe and Ito's colours, which readers with any kind of colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^Dv"

_SETTINGS = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
}


@contextmanager
def figure(path: Path, size: tuple[float, float]) -> Iterator[Figure]:
    """Give a figure of `size` inches, whatever the user's matplotlib settings, and save it."""
    with matplotlib.style.context(["default", _SETTINGS]):
        canvas = Figure(figsize=size, dpi=DPI)
        yield canvas
        canvas.savefig(path, pil_kwargs={"compress_level": 3})


def shortened(text: str, length: int) -> str:
    """Return text on one line, with the middle left out if it is longer than `length`."""
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-(length // 2 - 1) :]}"
