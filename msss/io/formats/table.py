"""A table's cells, the columns that place them, and the numbers that they hold."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from msss.errors import InputError
from msss.io.cf.coordinates import EASTING, LATITUDE, LONGITUDE, NORTHING
from msss.io.formats import angles
from msss.io.formats.cells import as_text, is_blank, parse_numbers, sample_of

NAMING = "Call the columns lon and lat, or x and y with a CRS (crs)."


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
    positions = coordinate_positions(header)
    if positions is None:
        raise NoHeaderError(
            f"{label} has no columns that name the coordinates, only {header[:20]}. {NAMING}"
        )
    # pandas calls a column that had no name "Unnamed: 0".
    names = column_names([re.sub(r"^Unnamed: \d+$", "", name) for name in header])
    cells = frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))
    coordinates = names[positions[0]], names[positions[1]]
    mark = decimal_mark(cells, coordinates, ",")
    return Table(label, cells, units_in(names), coordinates, mark, "row")


def units_in(names: list[str]) -> dict[str, str]:
    """Return the units that end some names in brackets."""
    found = {name: re.search(r"[(\[](?!column \d)(.+)[)\]]$", name) for name in names}
    return {name: unit[1] for name, unit in found.items() if unit}


def decimal_mark(cells: pd.DataFrame, coordinates: tuple[str, str], separator: str) -> str:
    """Return the decimal mark of the coordinates, or else the one that goes with `separator`."""
    text = "".join(cell for name in coordinates for cell in as_text(cells[name].iloc[:1000]))
    if "." in text and "," in text:  # one of them groups thousands, and comes first
        both = re.search(
            r"\d[.,]\d{3}([.,])\d", " ".join(as_text(cells[coordinates[0]].iloc[:1000]))
        )
        return both[1] if both else "."
    return "," if "." not in text and ("," in text or separator == ";") else "."


def coordinate_positions(header: list[str]) -> tuple[int, int] | None:
    """Return where a header names longitude and latitude, or else x and y."""
    for roles in ((LONGITUDE, LATITUDE), (EASTING, NORTHING)):
        scores = np.array([[role.name_score(name) for name in header] or [0] for role in roles])
        x, y = scores.argmax(axis=1)
        if scores.max(axis=1).all() and x != y:
            return int(x), int(y)
    return None


def column_names(header: list[str]) -> list[str]:
    """Give every column a name of its own."""
    names: list[str] = []
    for position, name in enumerate(header, start=1):
        repeated = name and header.count(name) > 1
        names.append(f"{name} (column {position})" if repeated else name or f"column {position}")
    return names
