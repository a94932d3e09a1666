"""A table as a catalog of variables, one for each numeric column."""

import re
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from msss.io.cf.coordinates import LATITUDE, LONGITUDE
from msss.io.tables.cells import NUMBER, UNIT_SUFFIX, ParsedOnUse
from msss.io.tables.files import load_table
from msss.io.tables.stations import with_stations_placed
from msss.io.tables.table import Table
from msss.io.tables.times import RowTimes
from msss.io.tables.where import Where, chosen_rows
from msss.io.variables import Catalog, Variable

ROW = "row"
_DOTTED_DATE = r"\d+\.\d\d?\.\d+.*"
_LENGTH = r"k?m|(kilo)?met(er|re)s?|ft|feet"


@dataclass(frozen=True, eq=False)
class TableCatalog(Catalog):
    """A table's numeric columns, with the whole `table` and its `dates`."""

    table: Table = field(kw_only=True)
    dates: RowTimes = field(kw_only=True)


def describe_table(location: str | pd.DataFrame, sheet: str | None = None) -> TableCatalog:
    """List the numeric columns of a table. `sheet` chooses among the tables of a workbook."""
    return catalog_of(with_stations_placed(load_table(location, sheet)))


def narrowed(catalog: TableCatalog, where: Where, missing: tuple[str, ...]) -> TableCatalog:
    """Keep the rows that `where` chooses, and take the text in `missing` for gaps."""
    cells = catalog.table.cells[chosen_rows(catalog.table, where)]
    return catalog_of(replace(catalog.table, cells=cells, missing=missing), catalog)


def catalog_of(table: Table, earlier: Catalog | None = None) -> TableCatalog:
    """List a table's numeric columns. It keeps what an `earlier` catalog knew of the input."""
    dates, variables = RowTimes(table), {}
    for name, cells in table.cells.items():
        sample = table.samples[name]
        sizes = {ROW: len(cells)}
        if stored := table.stored.get(name):
            variables[name] = replace(stored, sizes=sizes, store=stored.store[cells.index - 1])
        elif name in table.coordinates or _is_numeric(cells, sample):
            attrs = _attributes(table, name) | ({"blank": True} if sample.empty else {})
            store = ParsedOnUse(partial(table.numbers, name))
            variables[name] = Variable(name, sizes, np.dtype(float), attrs, store)
    known = vars(replace(earlier or Catalog(table.label, {}), variables=variables, is_table=True))
    known.update(table=table, dates=dates)
    return TableCatalog(**known)


def row_times(catalog: Catalog) -> np.ndarray | None:
    """Return each row's time in UTC as datetime64[s], NaT if blank; None without any dates."""
    return catalog.dates.values if isinstance(catalog, TableCatalog) else None


def date_columns(catalog: Catalog) -> tuple[str, ...]:
    """Return the names of a table's columns that hold dates or parts of them."""
    return catalog.dates.columns if isinstance(catalog, TableCatalog) else ()


def _is_numeric(cells: pd.Series, sample: pd.Series) -> bool:
    """Go by most of the cells, so that a stray word is reported and does not hide its column."""
    numeric = sample.str.fullmatch(f"{NUMBER}(?:{UNIT_SUFFIX})?")
    numeric &= ~sample.str.fullmatch(_DOTTED_DATE)
    return pd.api.types.is_numeric_dtype(cells) or 2 * numeric.sum() >= len(sample)


def _attributes(table: Table, name: str) -> dict[str, object]:
    units = table.units.get(name) or table.suffix(name)
    # Angles arrive as degrees east and north, so only a length bears on a coordinate.
    if name in table.coordinates or 2 in (LONGITUDE.name_score(name), LATITUDE.name_score(name)):
        units = units.casefold() if re.fullmatch(_LENGTH, units.casefold()) else ""
    return {"units": units} if units else {}
