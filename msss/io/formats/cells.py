"""Numbers in the cells of a text table, with either decimal mark."""

import numpy as np
import pandas as pd

from msss.errors import InputError

_GAPS = " '’\u00a0\u202f"
NUMBER = rf"[+\-−]?[.,]?\d[\d.,{_GAPS}]*(?:[eE][+\-−]?\d+)?"
_BLANKS = (
    "",
    "-",
    "--",
    "–",
    "—",
    ".",
    "?",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "-nan",
    "null",
    "none",
    "missing",
)
_INFINITIES = ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity")
_PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def is_blank(cells: pd.Series) -> pd.Series:
    """Mark the cells that stand for no value."""
    return cells.str.lower().isin(_BLANKS + _INFINITIES)


def parse_numbers(cells: pd.Series, usual_mark: str, place: str) -> np.ndarray:
    """Return a column's numbers, NaN where blank.

    The column's own cells settle its decimal mark. Where they could be read either way (1,234),
    it must be `usual_mark`, the one that the table's coordinates use.
    """
    cells = cells.str.strip()
    blank = is_blank(cells).to_numpy()
    written = cells[~blank]
    text = written.str.replace("−", "-")
    spaced = text.str.fullmatch(rf"[+-]?\d{{1,3}}(?:[{_GAPS}]\d{{3}})+(?:[.,]\d*)?")
    if spaced.any():
        text = text.mask(spaced, text.str.replace(f"[{_GAPS}]", "", regex=True))

    readings = {mark: _with_decimal_mark(text, mark) for mark in ".,"}
    fits = {mark: reading.str.fullmatch(_PLAIN) for mark, reading in readings.items()}
    mark = max(fits, key=lambda mark: (fits[mark].sum(), mark == usual_mark))
    if not fits[mark].all():
        line = fits[mark].idxmin()
        raise InputError(
            f"{place}, line {line}: {written[line][:40]!r} is not a number like the others. "
            "Write a plain number, or leave the cell empty."
        )
    other = "," if mark == "." else "."
    doubtful = text.str.contains(other, regex=False)
    if fits[other].all() and doubtful.any():
        line = doubtful.idxmax()
        raise InputError(
            f"{place}, line {line}: {other!r} in {written[line]!r} could mark decimals or "
            "thousands. Use one decimal mark throughout, and no thousands separator."
        )
    numbers = np.full(len(cells), np.nan)
    numbers[~blank] = readings[mark].astype("float64[pyarrow]")
    return numbers


def _with_decimal_mark(text: pd.Series, mark: str) -> pd.Series:
    """Rewrite numbers that use `mark` in the plain form, and spoil those that cannot."""
    other = "," if mark == "." else "."
    grouped = text.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{mark}]\d*)?")
    text = text.str.replace(other, "!").mask(grouped, text.str.replace(other, ""))
    return text.str.replace(mark, ".")
