"""The stations of a long table: what describes them, and where a row that names one lies."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from msss.io.tables.cells import as_text, is_blank, name_words
from msss.io.tables.table import Table

STATION = r"(station|stn|site)\w*|sta|id|name|wmo|usaf|wban|icao|location|ga?u?ge|buoy|well|monitor"


def labels_of(cells: pd.Series) -> np.ndarray:
    """Number the distinct cells of a column, with -1 for a blank."""
    codes, distinct = pd.factorize(
        cells.map(str, na_action="ignore") if cells.dtype == "O" else cells
    )
    if pd.api.types.is_numeric_dtype(cells):
        return codes
    text = as_text(pd.Series(distinct))
    return np.append(pd.factorize(text.mask(is_blank(text)))[0], -1)[codes]


def is_named(name: str, pattern: str) -> bool:
    """Tell whether some word of a column's name fits a pattern."""
    return any(re.fullmatch(pattern, word) for word in name_words(name))


def come_back(places: np.ndarray) -> bool:
    """Tell whether some rows' places, numbered from 0, are those of stations and not of a track."""
    return 3 * (places.max(initial=0) + 1) <= 2 * np.count_nonzero(places >= 0)


def fixed_columns(cells: pd.DataFrame, stations: np.ndarray) -> list[str]:
    """Return the columns that have one value at each station, whose number each row has."""
    donors = pd.Series(np.arange(len(cells))).groupby(stations).transform("first").to_numpy()
    labels = ((name, labels_of(cells[name])) for name in cells)
    return [name for name, column in labels if (column == column[donors]).all()]


def with_stations_placed(table: Table) -> Table:
    """Give a row that has no coordinates those of the station that it names.

    The rows of that station before and after it must agree, so a ship is left where it is.
    """
    cells, (x, y) = table.cells, (labels_of(table.cells[name]) for name in table.coordinates)
    placed = (x >= 0) & (y >= 0)
    if placed.all() or not placed.any():
        return table
    places = pd.factorize(np.where(placed, x + 1j * y, np.nan))[0]
    if (stations := _station_numbers(table, places)) is None:
        return table
    known = pd.Series(np.arange(len(cells))).where(placed).groupby(stations)
    before, after = known.ffill(), known.bfill()
    before, after = (
        side.fillna(0).to_numpy(int) for side in (before.fillna(after), after.fillna(before))
    )
    rows = ~placed & (stations >= 0) & placed[before] & (stations[before] == stations)
    rows &= places[before] == places[after]
    copied = [*table.coordinates]
    if come_back(places):  # else every column would seem fixed
        copied += fixed_columns(cells[placed], places[placed])
    cells = cells.copy()
    for name in dict.fromkeys(copied):
        donors = np.where(rows & (labels_of(cells[name]) < 0), before, np.arange(len(cells)))
        cells[name] = cells[name].array[donors]
    return replace(table, cells=cells)


def _station_numbers(table: Table, places: np.ndarray) -> np.ndarray | None:
    """Return the labels of the column that tells the places apart, if one does."""
    found = []
    for name in table.cells.columns.difference(table.coordinates, sort=False):
        labels = labels_of(table.cells[name])
        known = (places >= 0) & (labels >= 0)
        pairs = pd.DataFrame({"label": labels[known], "place": places[known]}).drop_duplicates()
        # A few stations may have moved, or share a place.
        is_key = len(pairs) > 0 and pairs.nunique().min() >= 0.75 * len(pairs)
        says_so = is_named(name, STATION)
        if is_key and (says_so or 2 * len(pairs) <= known.sum()):
            found.append((says_so, len(np.unique(labels[(labels >= 0) & (places < 0)])), labels))
    return max(found, key=lambda item: item[:2])[2] if found else None
