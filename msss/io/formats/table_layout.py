"""Finding the header, the units and the rows of data among everything else that a table holds."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from msss.errors import InputError
from msss.io.cf.coordinates import EASTING, LATITUDE, LONGITUDE, NORTHING
from msss.io.formats import angles
from msss.io.formats.cells import NUMBER, as_text, is_blank, parse_numbers, sample_of

SEPARATORS = (",", ";", "\t", "|", " ")
_HEADER_LINES = 200
_SUMMARY_LABEL = r"((grand )?totals?|sum|average|mean):?"
_COORDINATE_UNIT = r"(deg|rad|decimal|dd\b|[°º])\D*|k?m|met(er|re)s?|ft|feet|[ew]"
_NAMING = "Call the columns lon and lat, or x and y with a CRS (crs)."


class NoHeaderError(InputError):
    """No row names the coordinates."""


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as they were saved, indexed by line (or by row from 1, as `numbered_by` says).

    `coordinates` names the columns of longitude and latitude, or of x and y.
    """

    label: str
    cells: pd.DataFrame
    units: dict[str, str]
    coordinates: tuple[str, str]
    decimal_mark: str = "."
    numbered_by: str = "line"

    def place(self, name: str) -> str:
        """Return the words that go before a row's number in a message about a column."""
        return f"{self.label}, column {name!r}, {self.numbered_by}"

    def directions(self, name: str) -> angles.Directions | None:
        """Return the two directions of a column that is the longitude or the latitude."""
        roles = (LONGITUDE, angles.EAST_WEST), (LATITUDE, angles.NORTH_SOUTH)
        for coordinate, (role, directions) in zip(self.coordinates, roles, strict=True):
            if name == coordinate and role.name_score(name):
                return directions
        return None

    def numbers(self, name: str) -> np.ndarray:
        """Return a column's numbers, NaN where blank; for an angle, degrees east or north."""
        cells = self.cells[name]
        if directions := self.directions(name):
            header = f"{name} {self.units.get(name, '')}"
            cells = self._with_hemisphere(name, directions)
            return angles.parse_angles(
                cells, directions, header, self.decimal_mark, self.place(name)
            )
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(np.float64, na_value=np.nan)
        return parse_numbers(as_text(cells), self.decimal_mark, self.place(name))

    def _with_hemisphere(self, name: str, directions: angles.Directions) -> pd.Series:
        """Join a coordinate to the next column, if that holds its hemisphere."""
        cells, position = self.cells[name], list(self.cells).index(name)
        for other in self.cells.columns[position + 1 : position + 2]:
            about_place = re.search(
                r"hem|^l(at|on)|^[nsew]\W?_?[nsew]$|^dir$|^column", other.casefold()
            )
            if about_place and angles.is_hemisphere(sample_of(self.cells[other], 200), directions):
                text = as_text(cells)
                return text.mask(~is_blank(text), text + " " + as_text(self.cells[other]))
        return cells


def table_from_frame(label: str, frame: pd.DataFrame) -> Table:
    """Take typed columns as a table, with every row and any index that holds data."""
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None:
        frame = frame.rename_axis("time")
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(levels) if levels else frame
    header = [
        " ".join(map(str, name if isinstance(name, tuple) else [name])).strip()
        for name in frame.columns
    ]
    positions = _coordinate_positions(header)
    if positions is None:
        raise NoHeaderError(
            f"{label} has no columns that name the coordinates, only {header[:20]}. {_NAMING}"
        )
    # pandas calls a column that had no name "Unnamed: 0".
    names = _column_names([re.sub(r"^Unnamed: \d+$", "", name) for name in header])
    cells = frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    coordinates = names[positions[0]], names[positions[1]]
    mark = _decimal_mark(cells, coordinates, ",")
    return Table(label, cells, _units_in(names), coordinates, mark, "row")


def table_from_text(
    label: str, text: str, separators: tuple[str, ...] = SEPARATORS, numbered_by: str = "line"
) -> Table:
    """Split text into a table, leaving out titles, notes, totals and empty rows."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0")
    lines = [
        line.rstrip("\n") for line in islice(io.StringIO(text[:2_000_000]), _HEADER_LINES + 20)
    ]
    position, separator = _find_header(label, lines, separators)
    header = _split(lines[position].lstrip("#% "), separator)
    rows = [_split(line, separator) for line in lines[position + 1 :]]
    if (
        rows
        and all(
            len(row) == len(header) + 1
            and line.startswith(f'"{row[0]}"')
            and line.count('"') < 2 * len(row)
            for row, line in zip(rows, lines[position + 1 :], strict=True)
        )
        and rows[0][0].isdecimal()
        and lines[position].startswith('"')
    ):
        header = ["", *header]  # R gives its row names no header
    # Blank lines stand in for those skipped, so that line numbers are the file's own.
    body = "\n" * (position + 1) + text[sum(len(line) + 1 for line in lines[: position + 1]) :]
    cells = pd.read_csv(
        io.BytesIO(body.encode()),
        sep=r"\s+" if separator == " " else separator,
        names=range(max(map(len, [header, *rows])) + 1),
        index_col=False,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells = cells.set_axis(cells.index + 1).fillna("").apply(lambda column: column.str.strip())
    x, y = _coordinate_positions(header) or (0, 1)
    cells = _data_rows(cells, header, x, y)

    names = _column_names(header)
    units = _units_in(names)
    if len(cells) and re.fullmatch(_COORDINATE_UNIT, cells[x].iloc[0].strip("()[]").casefold()):
        stated = zip(names, cells.iloc[0], strict=False)
        units |= {name: unit.strip("()[]") for name, unit in stated if unit}
        cells = cells.iloc[1:]
    _check_widths(f"{label}, {numbered_by}", cells, header, body, separator)
    used = [i for i, given in enumerate(header) if given or cells[i].ne("").any()]
    cells = cells[used].set_axis([names[i] for i in used], axis=1)
    coordinates = names[x], names[y]
    mark = _decimal_mark(cells, coordinates, separator)
    return Table(label, cells, units, coordinates, mark, numbered_by)


def _data_rows(cells: pd.DataFrame, header: list[str], x: int, y: int) -> pd.DataFrame:
    filled = cells != ""
    located = cells[x].str.fullmatch(NUMBER) | cells[y].str.fullmatch(NUMBER)
    is_note = ((filled.sum(axis=1) == 1) & (filled[0] | filled[min(x, y)])) & ~located
    # A first cell such as "#12" may be a station's name, but not if it should be a coordinate.
    is_note |= cells[0].str.startswith("#") & (~located | (min(x, y) == 0))
    is_note |= cells[x].str.fullmatch(r"[-=_:+]{3,}") & cells[y].str.fullmatch(r"[-=_:+]{3,}")
    is_header = (cells[x] == header[x]) | (cells[y] == header[y])
    cells = cells[filled.any(axis=1) & ~is_note & ~is_header]
    labelled = cells[0].str.fullmatch(_SUMMARY_LABEL, case=False)
    if len(cells):
        labelled |= cells[next(i for i, name in enumerate(header) if name)].str.fullmatch(
            _SUMMARY_LABEL, case=False
        )
    # Totals come last, each once. Further up, "mean" may be a row's own label.
    count = int(labelled.sum())
    if 0 < count < len(cells) and count <= 3 and labelled.iloc[-count:].all():
        cells = cells.iloc[:-count]
    return cells


def _check_widths(
    place: str, cells: pd.DataFrame, header: list[str], body: str, separator: str
) -> None:
    """Refuse a row with more or fewer cells than the header, as its columns may have slipped."""
    overflowing = (cells.iloc[:, len(header) :] != "").any(axis=1)
    if overflowing.any():
        raise InputError(
            f"{place} {overflowing.idxmax()}, has more cells than the header. "
            "Name every column, and quote any cell that holds the separator."
        )
    width = max(i for i, name in enumerate(header) if name) + 1
    suspects = cells.index[cells[width - 1] == ""]
    if suspects.empty:
        return
    # pandas pads a short row, so count the cells again.
    lines = io.StringIO(body.replace("\t", " ") if separator == " " else body)
    rows = csv.reader(
        map(str.strip, lines) if separator == " " else lines,
        delimiter=separator,
        skipinitialspace=True,
    )
    counts = np.fromiter(map(len, rows), np.int64)[suspects - 1]
    if (short := counts < width).any():
        raise InputError(
            f"{place} {suspects[short.argmax()]}, has fewer cells than the header "
            f"({counts[short.argmax()]} of {width}), so which is missing is unknown. Check that "
            "the file is whole, and write NA for each missing value."
        )


def _units_in(names: list[str]) -> dict[str, str]:
    found = {name: re.search(r"[(\[](?!column \d)(.+)[)\]]$", name) for name in names}
    return {name: unit[1] for name, unit in found.items() if unit}


def _decimal_mark(cells: pd.DataFrame, coordinates: tuple[str, str], separator: str) -> str:
    text = "".join(cell for name in coordinates for cell in as_text(cells[name].iloc[:1000]))
    if "." in text and "," in text:  # one of them groups thousands, and comes first
        both = re.search(
            r"\d[.,]\d{3}([.,])\d", " ".join(as_text(cells[coordinates[0]].iloc[:1000]))
        )
        return both[1] if both else "."
    return "," if "." not in text and ("," in text or separator == ";") else "."


def _find_header(label: str, lines: list[str], separators: tuple[str, ...]) -> tuple[int, str]:
    """Return the last line that names both coordinates before the numbers start."""
    found: tuple[int, str] | None = None
    for position, line in enumerate(lines[: _HEADER_LINES + 1]):
        options = [
            (len(cells), mark)
            for mark in separators
            if _coordinate_positions(cells := _split(line.lstrip("#% "), mark))
        ]
        if found and not options and not line.startswith("#"):
            above = _split(lines[found[0]].lstrip("#% "), found[1])
            cells = _split(line, found[1])
            columns = _coordinate_positions(above) or ()
            if all(i < len(cells) and re.match(r"\W*[NSEW]?\W*\d", cells[i]) for i in columns):
                break
        if options:
            found = position, max(options, key=lambda option: (option[1] != " ", option[0]))[1]
    if found is None:
        first = next((line for line in lines if line.strip()), "")
        raise NoHeaderError(
            f"{label} has no header that names the coordinates; it starts with {first[:80]!r}. "
            + _NAMING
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
    line = line.replace("\t", " ").strip() if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _column_names(header: list[str]) -> list[str]:
    names: list[str] = []
    for position, name in enumerate(header, start=1):
        repeated = name and header.count(name) > 1
        names.append(f"{name} (column {position})" if repeated else name or f"column {position}")
    return names
