"""CSV and Parquet tables, as people and spreadsheets save them."""

import csv
import io
import os
import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import fsspec
import numpy as np
import pandas as pd
import pyarrow

from msss.errors import InputError
from msss.io.cf.coordinates import EASTING, LATITUDE, LONGITUDE, NORTHING
from msss.io.formats.cells import NUMBER, is_blank, parse_numbers
from msss.io.sources import local_copy, short_name
from msss.io.variables import Catalog, Variable
from msss.runtime.atomic import atomic_path

ROW = "row"
_PARQUET = r"\.(parquet|pq)$"
_TEXT = r"\.(csv|tsv|txt|dat)(\.(gz|bz2|xz|zip))?$"
_SEPARATORS = (",", ";", "\t", "|", " ")
_HEADER_LINES = 200
_SUMMARY_LABEL = r"((grand )?totals?|sum|average|mean):?"
_NO_DATA_CODES = (-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999)


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as they were saved, indexed by line, with the decimal mark that text uses."""

    label: str
    cells: pd.DataFrame
    units: dict[str, str]
    decimal_mark: str = "."


@dataclass(frozen=True, eq=False)
class Column:
    """A column that turns into numbers on first use, so a flaw in an unused one does no harm."""

    table: Table
    name: str

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._numbers[key]

    @cached_property
    def _numbers(self) -> np.ndarray:
        cells, place = self.table.cells[self.name], f"{self.table.label}, column {self.name!r}"
        if pd.api.types.is_numeric_dtype(cells):
            numbers = cells.to_numpy(np.float64, na_value=np.nan)
        else:
            numbers = parse_numbers(cells.fillna("").astype(str), self.table.decimal_mark, place)
        # A table cannot declare a fill value. Take the usual ones as such where they stand apart.
        coded = np.isin(numbers, _NO_DATA_CODES)
        if coded.any() and not np.any(
            numbers[~coded & np.isfinite(numbers)] < numbers[coded].max() / 2
        ):
            return np.where(coded, np.nan, numbers)
        return numbers


def is_table(source: str | Path) -> bool:
    """Tell by its name whether a file is a table."""
    return re.search(f"{_PARQUET}|{_TEXT}", short_name(str(source)).casefold()) is not None


def describe_table(source: str) -> Catalog:
    """List the numeric columns of a table."""
    table = load_table(source)
    variables = {}
    for name, cells in table.cells.items():
        sample = cells.dropna().iloc[:: max(1, len(cells) // 1000)].astype(str).str.strip()
        sample = sample[~is_blank(sample)]
        if pd.api.types.is_numeric_dtype(cells) or 2 * sample.str.fullmatch(NUMBER).sum() >= len(
            sample
        ):
            attrs = {"units": table.units[name]} if name in table.units else {}
            sizes = {ROW: len(cells)}
            variables[name] = Variable(name, sizes, np.dtype(float), attrs, Column(table, name))
        elif LONGITUDE.name_score(name) == 2 or LATITUDE.name_score(name) == 2:
            Column(table, name)[:]  # raises, naming the first cell that is not a number
    return Catalog(table.label, variables, is_table=True)


def load_table(source: str) -> Table:
    """Read every cell of a table."""
    label, path = short_name(source), local_copy(source)
    try:
        if re.search(_PARQUET, label.casefold()):
            cells = pd.read_parquet(path)
            cells = cells.reset_index(drop=cells.index.names == [None]).rename(columns=str)
            table = Table(label, cells.set_axis(cells.index + 1), {})
        else:
            compression = fsspec.utils.infer_compression(path)
            with (
                open(path, "rb") as file,
                fsspec.compression.compr[compression](file, mode="rb") as raw,
            ):
                text = io.TextIOWrapper(raw, encoding="utf-8-sig").read()
            table = _parse_text(label, text)
    except UnicodeDecodeError:
        raise InputError(f"{label} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from None
    except (
        OSError,
        EOFError,
        csv.Error,
        pd.errors.ParserError,
        pyarrow.ArrowException,
        BadZipFile,
        LZMAError,
        zlib.error,
    ) as error:
        raise InputError(
            f"Cannot read the table {label} ({str(error).strip()}). Check that it is whole, and "
            "that each row has one cell for each column."
        ) from None
    if table.cells.empty:
        raise InputError(f"{label} has a header but no rows. Give a table with data.")
    return table


def write_table(
    path: str | os.PathLike, table: Table, added: dict[str, np.ndarray], synthetic: Any = False
) -> None:
    """Write a table's own columns and the `added` ones as CSV or Parquet."""
    as_parquet = re.search(_PARQUET, str(path).casefold())
    if synthetic:
        added = added | {"synthetic": np.ones(len(table.cells), dtype=bool)}
    columns = {}
    for name, cells in table.cells.items():
        if not pd.api.types.is_numeric_dtype(cells) and (as_parquet or table.decimal_mark == ","):
            cells = _as_numbers_if_lossless(table, name)
        while name in added or name in columns:
            name = f"input_{name}"
        columns[name] = cells
    frame = pd.DataFrame(columns).assign(**added)
    with atomic_path(path) as temporary:
        if as_parquet:
            frame.to_parquet(temporary, index=False)
        else:
            write_csv(temporary, frame)


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write a frame, with tabs for a .tsv, so that a spreadsheet takes its text as text."""
    text = frame.select_dtypes(exclude=["number", "bool", "boolean", "datetime", "datetimetz"])
    frame = frame.assign(**{name: _defuse(text[name].fillna("").astype(str)) for name in text})
    header = list(_defuse(frame.columns.to_series()))
    separator = "\t" if ".tsv" in path.name.casefold() else ","
    frame.to_csv(path, index=False, header=header, sep=separator)


def _as_numbers_if_lossless(table: Table, name: str) -> pd.Series:
    cells = table.cells[name]
    if not pd.api.types.is_string_dtype(cells) or cells.str.fullmatch(r"0\d+|\d{16,}").any():
        return cells  # codes such as 00123 are not numbers
    try:
        numbers = parse_numbers(cells.fillna(""), table.decimal_mark, name)
    except InputError:
        return cells
    return pd.Series(numbers, cells.index).convert_dtypes()


def _defuse(cells: pd.Series) -> pd.Series:
    """Keep a spreadsheet from running text as a formula."""
    risky = cells.str.match(r"\s*[=+\-@]") & ~cells.str.fullmatch(NUMBER) & ~is_blank(cells)
    return cells.mask(risky, "'" + cells)


def _parse_text(label: str, text: str) -> Table:
    lines = [line.rstrip("\n") for line in islice(io.StringIO(text), _HEADER_LINES)]
    position, separator = _find_header(label, lines)
    header = _split(lines[position].lstrip("# "), separator)
    rows = [_split(line, separator) for line in lines[position + 1 :]]
    width = max(map(len, [header, *rows]))
    body = text[sum(len(line) + 1 for line in lines[: position + 1]) :]
    cells = pd.read_csv(
        # Blank lines stand in for those skipped, so that line numbers are the file's own.
        io.StringIO("\n" * (position + 1) + body),
        sep=r"\s+" if separator == " " else separator,
        names=range(width),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells = cells.set_axis(cells.index + 1).fillna("").apply(lambda column: column.str.strip())
    x, y = _coordinate_positions(header) or (0, 1)
    filled = cells != ""
    is_note = cells[0].str.startswith("#") | ((filled.sum(axis=1) == 1) & filled[0])
    is_note &= ~(cells[x].str.fullmatch(NUMBER) | cells[y].str.fullmatch(NUMBER))
    cells = cells[filled.any(axis=1) & ~is_note & (cells[x] != header[x])]
    is_summary = cells[0].str.fullmatch(_SUMMARY_LABEL, case=False)
    if is_summary.sum() == 1 and is_summary.iloc[-1]:
        cells = cells.iloc[:-1]

    overflowing = (cells.iloc[:, len(header) :] != "").any(axis=1)
    if overflowing.any():
        raise InputError(
            f"{label}, line {overflowing.idxmax()}, has more cells than the header. "
            "Name every column, and quote any cell that holds the separator."
        )
    names = _column_names(header)
    cells = cells.iloc[:, : len(names)].set_axis(names, axis=1)
    cells = cells[
        [
            name
            for name, given in zip(names, header, strict=True)
            if given or cells[name].ne("").any()
        ]
    ]

    units = {name: found[1] for name in names if (found := re.search(r"[(\[](.+)[)\]]$", name))}
    if len(cells) and re.fullmatch(r"(deg|°)\D*|k?m", cells[names[x]].iloc[0].casefold()):
        units, cells = dict(cells.iloc[0]), cells.iloc[1:]
    for position in (x, y):  # only a length changes how a coordinate is read
        if units.get(names[position]) not in ("m", "km", "ft"):
            units.pop(names[position], None)
    coordinates = "".join(cells[[names[x], names[y]]].iloc[:1000].to_numpy().ravel())
    uses_comma = "." not in coordinates and ("," in coordinates or separator == ";")
    return Table(label, cells, units, "," if uses_comma else ".")


def _find_header(label: str, lines: list[str]) -> tuple[int, str]:
    """Return the last line that names both coordinates before the numbers start."""
    found = None
    for position, line in enumerate(lines):
        if found and any(re.fullmatch(NUMBER, cell) for cell in _split(line, found[1])[1:]):
            break
        options = [
            (len(cells), mark)
            for mark in _SEPARATORS
            if _coordinate_positions(cells := _split(line.lstrip("# "), mark))
        ]
        if options:
            found = position, max(options, key=lambda option: (option[1] != " ", option[0]))[1]
    if found is None:
        first = next((line for line in lines if line.strip()), "")
        raise InputError(
            f"{label} has no header that names the coordinates; it starts with {first[:80]!r}. "
            "Call the columns lon and lat, or x and y with a CRS (crs)."
        )
    return found


def _coordinate_positions(header: list[str]) -> tuple[int, int] | None:
    for roles in ((LONGITUDE, LATITUDE), (EASTING, NORTHING)):
        scores = np.array([[role.name_score(name) for name in header] or [0] for role in roles])
        x, y = scores.argmax(axis=1)
        if scores.max(axis=1).all() and x != y:
            return int(x), int(y)
    return None


def _split(line: str, separator: str) -> list[str]:
    line = line.strip() if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _column_names(header: list[str]) -> list[str]:
    names: list[str] = []
    for position, name in enumerate(header, start=1):
        repeated = name and header.count(name) > 1
        names.append(f"{name} (column {position})" if repeated else name or f"column {position}")
    return names
