"""Predictions in the form that was asked for: a grid file, a table, a Dataset or a DataFrame."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from msss.data.times import Times
from msss.errors import InputError
from msss.geo.projections import is_lonlat
from msss.io.cf.mappings import find_mapping
from msss.io.pixels import split, tile_size
from msss.io.tables.catalog import TableCatalog
from msss.io.tables.files import is_table, is_table_output, write_table
from msss.io.tables.table import Table
from msss.io.write.grids import TIME_BOUNDS, GridWriter, write_grid
from msss.predict import metadata
from msss.predict.layers import Layers
from msss.predict.options import FilePath, OutputOptions
from msss.predict.target import Block, Target

#: A Dataset of more cells than this, counting each time, is backed by a temporary file.
MAX_CELLS_IN_MEMORY = 50_000_000
_MAX_HOLES_IN_MEMORY = 2_000_000
# So many draws take the room of a cell's other variables.
_DRAWS_A_CELL = 14
#: Stands in for `write_grid` while a band is written to a file that it shares with others.
JOINT_FILE: ContextVar[Callable | None] = ContextVar("joint_file", default=None)


@dataclass(eq=False)
class Output:
    """The sink that stores the layers `names` of a target: a grid, or the rows of a table."""

    target: Target
    names: Sequence[str]
    writer: GridWriter
    table_attrs: dict[str, Any]

    def add(self, block: Block, layers: Layers, draw: int | None = None) -> None:
        """Store a block's layers, perhaps as part of one `draw`."""
        tile = block.tile
        if self.target.is_cropped:
            sides = zip(tile, self.target.window, strict=True)
            tile = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in sides)
        stored = {name: layers[name] for name in self.names if name in layers}
        self.writer.write(tile, stored, block.time.step, draw)

    def in_memory(self, steps: Mapping[str, int]) -> xr.Dataset | pd.DataFrame:
        """Return an output that has no path: as a DataFrame for a table, and else as a Dataset.

        `steps` has each time's position in the xarray object that was fitted.
        """
        places, origin = self.target.places, self.target.origin
        if not (places and isinstance(places.catalog, TableCatalog)):
            dataset = self.writer.dataset()
            if isinstance(origin, xr.Dataset):
                return _in_form_of(dataset, self.target, steps)
            return dataset
        if not isinstance(origin, pd.DataFrame):
            numbers = {name: column.values() for name, column in places.catalog.variables.items()}
            origin = _with_columns(places.catalog.table.cells, numbers).reset_index(drop=True)
        rows, added = self._by_row()
        frame = _with_places(origin, places.catalog.table).iloc[rows]
        frame = frame.rename(columns={name: f"input_{name}" for name in added})
        frame = frame if len(rows) == len(origin) else frame.reset_index(drop=True)
        frame = _with_columns(frame, added)
        frame.attrs = origin.attrs | self.table_attrs
        return frame

    def table(self) -> tuple[Table, dict[str, np.ndarray]]:
        """Return the target's table as it was saved, and the columns to add to it."""
        assert self.target.places and isinstance(self.target.places.catalog, TableCatalog)
        table, (rows, added) = self.target.places.catalog.table, self._by_row()
        return replace(table, cells=table.cells.iloc[rows]), added

    def _by_row(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the table's row for each row of the result: a series at each, if it has steps."""
        arrays, count = self.writer.arrays, self.target.grid.shape[0]
        arrays |= {f"draw_{number}": draw for number, draw in enumerate(arrays.pop("draws", ()))}
        if next(iter(arrays.values())).ndim == 1:
            return np.arange(count), arrays
        times = time_column(self.target.timeline)
        added = {name: array.T.ravel() for name, array in arrays.items()}
        return np.arange(count).repeat(len(times)), {"time": np.tile(times, count)} | added


@contextmanager
def open_output(
    target: Target,
    description: Mapping[str, Any],
    names: Sequence[str],
    options: OutputOptions,
    exact: Sequence[str] = (),
    title: str | None = None,
) -> Iterator[Output]:
    """Open an output, as `open_result` describes. A table is left to `write_tables`."""
    out, draws, timeline = options.out, options.draws or 0, target.timeline
    names = [*names, *["draws"] * bool(draws)]
    if out is not None and is_table_output(out):
        if not target.is_table:
            label = target.label or "a grid"
            raise InputError(f"Cannot write {label} as a table. End {out} in .nc or .tif.")
        out = None
    elif out is not None and is_table(os.fspath(out)):
        require_table_name(out)
    is_large = target.size + target.size * draws // _DRAWS_A_CELL > MAX_CELLS_IN_MEMORY
    # Ground that no tile covers takes no room in a file.
    holes = sum(tile_size(tile) for tile in split(target.window) if not target.locator.covers(tile))
    is_large |= holes * len(target.times) > _MAX_HOLES_IN_MEMORY
    is_lazy = isinstance(target.origin, xr.Dataset) and bool(target.origin.chunks)
    field = metadata.at_times(description, timeline.labels) | {"interval": options.interval}
    in_memory = [name for name in names if name != "draws" and out is None]
    in_float64 = [*exact, *in_memory, *["draws"] * target.is_table]
    with (JOINT_FILE.get() or write_grid)(
        out,
        target.grid,
        metadata.variables(field, names, options.thresholds),
        attrs=metadata.provenance(field, title),
        times=timeline.labels if target.is_stacked else None,
        calendar=timeline.calendar,
        time_bounds=timeline.bounds,
        dtypes=dict.fromkeys(in_float64, "f8") | {"outlier": "i1"},
        draws=draws,
        on_disk=not target.is_points and (is_large or (is_lazy and target.is_stacked)),
    ) as writer:
        yield Output(target, names, writer, _table_attrs(field, target))


def time_column(timeline: Times) -> np.ndarray:
    """Return some times as a table holds them: as text, if numpy has no dates for them."""
    times = timeline.values()
    return np.array(timeline.labels) if times.dtype == object else times


def require_table_name(out: FilePath) -> None:
    """Refuse a name under which no table can be written."""
    if not is_table_output(out):
        raise InputError(f"Cannot write {out}. End a table's name in .csv, .tsv or .parquet.")


def joined_frames(frames: Sequence[pd.DataFrame], outputs: Sequence[Output]) -> pd.DataFrame:
    """Return the results of some tables as one."""
    frame = (pd.concat(frames) if len(frames) > 1 else frames[0]).iloc[_row_order(outputs)]
    holds_data = any(frame.index.names) or isinstance(
        frame.index, pd.DatetimeIndex | pd.PeriodIndex
    )
    return frame if holds_data or len(frames) == 1 else frame.reset_index(drop=True)


def level_column(level: float, rows: int) -> dict[str, np.ndarray]:
    """Return the column ``interval`` of a table, which has no other place for an unusual level."""
    return {} if level == metadata.USUAL_LEVEL else {"interval": np.full(rows, level)}


def write_tables(
    out: FilePath, outputs: Sequence[Output], synthetic: int | None, level: float
) -> None:
    """Write the rows of some tables as one, with their results beside them."""
    tables, added = zip(*(output.table() for output in outputs), strict=True)
    if len({table.decimal_mark for table in tables}) > 1:
        raise InputError(f"Cannot write {out}: the tables differ in their decimal mark.")
    order = _row_order(outputs)
    cells = pd.concat([table.cells for table in tables]).iloc[order].reset_index(drop=True)
    columns = {name: np.concatenate([part[name] for part in added])[order] for name in added[0]}
    write_table(
        out, replace(tables[0], cells=cells), columns | level_column(level, len(cells)), synthetic
    )


def _row_order(outputs: Sequence[Output]) -> np.ndarray | slice:
    """Return the rows of a result, among those of its tables one after another."""
    if not (parts := [item.target.ranks for item in outputs if item.target.ranks is not None]):
        return slice(None)
    order = np.argsort(ranks := np.concatenate(parts))
    return order[ranks[order] >= 0]


def _with_places(frame: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Fill in the coordinates of the rows that were placed by their station."""
    blank = [name for name in table.coordinates if name in frame.columns and frame[name].hasnans]
    return frame.assign(**{name: table.cells[name].array for name in blank})


def _with_columns(frame: pd.DataFrame, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    """Add or replace columns all at once. pandas warns of a frame that gains many one by one."""
    frame = frame.copy(deep=False)
    for name in columns.keys() & {*frame.columns}:
        frame[name] = columns[name]
    new = {name: column for name, column in columns.items() if name not in frame.columns}
    return pd.concat([frame, pd.DataFrame(new, frame.index)], axis=1)


def _table_attrs(field: Mapping[str, Any], target: Target) -> dict[str, Any]:
    """Return what the columns of a DataFrame cannot say for themselves."""
    keys = "variable", "long_name", "units", "synthetic", "interval"
    attrs = {key: field.get(key) for key in keys}
    places = target.locator.grid.places
    return attrs | ({"crs": places.crs.srs} if places and not is_lonlat(places.crs) else {})


def _in_form_of(result: xr.Dataset, target: Target, steps: Mapping[str, int]) -> xr.Dataset:
    """Give a result the coordinates, and the order of dimensions, of the object that it is for."""
    places, origin = target.places, target.origin
    assert places is not None and isinstance(origin, xr.Dataset)
    grid = places.grid
    located = [grid.places.x.name, grid.places.y.name] if grid.places else []
    located += ["time"] * (target.is_points and "time" in origin)
    origin = origin.set_coords(located).isel(dict(zip(grid.dims, target.window, strict=True)))
    if target.is_input:
        picks = {dim: [at] for dim, at in places.index.items()}
        if places.time_dim:
            picks[places.time_dim] = [steps.get(time, 0) for time in target.timeline.labels]
        template = origin[places.variable.name].isel(picks)
        coords, dims = dict(template.coords.variables), template.dims
        if places.time_dim and not steps.keys() >= {*target.timeline.labels}:
            coords = {key: item for key, item in coords.items() if places.time_dim not in item.dims}
            coords[places.time_dim] = xr.Variable(places.time_dim, target.timeline.values())
        if "time" in result.dims and places.time_dim:
            result = result.drop_vars("time", errors="ignore").rename_dims(
                {"time": places.time_dim} if places.time_dim != "time" else {}
            )
    else:
        given = origin.coords.variables.items()
        coords = {name: item for name, item in given if item.dims and {*item.dims} <= {*grid.dims}}
        coords |= {"time": result["time"].variable} if "time" in result else {}
        dims = next(iter(result.values())).dims

    clock = (target.is_input and places.time_dim) or "time"
    if TIME_BOUNDS in result and clock in coords:
        coords[clock] = time = coords[clock].copy()
        time.attrs["bounds"] = TIME_BOUNDS
        time.encoding.pop("bounds", None)
        coords[TIME_BOUNDS] = result[TIME_BOUNDS].variable.set_dims((*time.dims, "nv"))
        # A file's bounds must be in the units of their time.
        units = {key: result[TIME_BOUNDS].encoding[key] for key in ("units", "calendar", "dtype")}
        time.encoding |= units
        coords[TIME_BOUNDS].encoding |= units

    link = {}
    mapping = find_mapping(places.catalog, places.variable)
    on_earth = grid.has_axes and not grid.crs.is_engineering
    if on_earth and (mapping or not grid.crs.equals("EPSG:4326")):
        link = {"grid_mapping": mapping.name if mapping else "crs"}
        coords[link["grid_mapping"]] = result["crs"].variable
        # Scan angles become metres, which is what the reference system is in.
        coords |= {dim: result[dim].variable for dim in grid.dims if grid.crs.is_projected}
    arrays = {}
    coords |= {"draw": result["draw"].variable} if "draws" in result else {}
    for name, array in result.items():
        its_dims = ("draw", *dims) if name == "draws" else dims
        arrays[name] = array.variable.set_dims(its_dims).copy(deep=False)
        arrays[name].attrs, arrays[name].encoding = array.attrs, dict(link)
    return xr.Dataset(arrays, coords, result.attrs)
