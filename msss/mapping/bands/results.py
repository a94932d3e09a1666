"""The bands' results as one: variables that begin with a band's name, or a dimension of bands."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from msss.errors import InputError
from msss.io.grid import Grid
from msss.io.pixels import Tile
from msss.io.tables.files import is_table_output, write_frame
from msss.io.write.grids import GridWriter, write_grid
from msss.mapping.bands.split import BandNames, naming
from msss.predict import metadata
from msss.predict.options import OutputOptions
from msss.predict.outputs import JOINT_FILE
from msss.predict.write import Outcome
from msss.runtime.seeds import as_seed

Descriptions = Mapping[str, Mapping[str, Any]]

_UNLIKE = "The bands lie at different places. Put them in one table, or give a grid as like."


def by_band(
    bands: BandNames,
    descriptions: Descriptions,
    options: OutputOptions,
    job: Callable[[str, OutputOptions], Outcome],
    in_rows: bool = False,
) -> Outcome:
    """Do a job for each band, and join the results. A file appears only if all succeed.

    Tables are joined side by side, unless they are wanted `in_rows`, with a column ``band``.
    """
    out, outcomes = options.out, {}
    as_table = out is not None and (in_rows or is_table_output(out))
    options = replace(options, out=None if as_table else out)
    with ExitStack() as stack:
        file = JointFile(stack, bands, descriptions, options)
        for number, name in enumerate(bands.names):
            # One band's draws must not repeat another's.
            seed = None if options.draw_seed is None else as_seed(options.draw_seed) ^ number
            its = replace(options, draw_seed=seed)
            with naming(name), file.taking(name):
                outcomes[name] = job(name, its)
            if as_table and not isinstance(outcomes[name].result, pd.DataFrame):
                raise InputError(f"Cannot write a grid as a table. End {out} in .nc or .tif.")
    results = {name: outcome.result for name, outcome in outcomes.items()}
    result = stacked(results) if in_rows else joined(bands, results, options)
    if out is not None and as_table:
        write_frame(out, result, any(one.get("synthetic") for one in descriptions.values()))
    lines = [line for one in outcomes.values() for line in [*one.text.splitlines(), ""]]
    lines = [line for line in lines if not line.startswith("Wrote ")] + [f"Wrote {out}"] * bool(out)
    failures = {
        f"{name}, {key}": why for name, one in outcomes.items() for key, why in one.failures.items()
    }
    first = outcomes[bands.names[0]].inputs
    return Outcome(
        None if out and not in_rows else result, "\n".join(lines).strip(), failures, first
    )


def joined(bands: BandNames, results: Mapping[str, Any], options: OutputOptions) -> Any:
    """Return the bands' Datasets or DataFrames as one, or None if they went to a file."""
    first = results[bands.names[0]]
    if first is None:
        return None
    attrs = _joint_attrs({name: one.attrs for name, one in results.items()})
    if len({_size(one) for one in results.values()}) > 1:
        raise InputError(_UNLIKE)
    if isinstance(first, pd.DataFrame):
        layers = {"filled", "distance_to_data", "time_to_data", "outlier", *metadata.MEANINGS}
        layers |= {*options.thresholds, *(f"draw_{n}" for n in range(options.draws or 0))}
        added = [name for name in first.columns if name in layers]
        parts = [
            one[added].set_axis(first.index).add_prefix(f"{name}_") for name, one in results.items()
        ]
        given = first.drop(columns=added)
        taken = {name: f"input_{name}" for part in parts for name in part.columns}
        result = pd.concat([given.rename(columns=taken), *parts], axis=1)
    elif dim := bands.dimension:
        order = next(iter(first.values())).dims
        parts = [one if dim in order else one.expand_dims(dim) for one in results.values()]
        result = xr.concat(parts, dim, "minimal", "minimal", "override", join="override")
        result = result.assign_coords({dim: result.coords.get(dim, [*bands.labels])})
        for name, array in result.items():
            array.attrs, array.encoding = _without_band(array.attrs, bands), first[name].encoding
    else:
        arrays = {
            f"{name}_{layer}": (
                first[layer].copy(deep=False, data=_like(array, first[layer])),
                array,
            )
            for name, one in results.items()
            for layer, array in one.items()
        }
        for array, given in arrays.values():
            array.attrs = given.attrs
        result = xr.Dataset({name: array for name, (array, _) in arrays.items()})
    result.attrs = attrs
    return result


def _size(result: pd.DataFrame | xr.Dataset) -> int:
    return len(result) if isinstance(result, pd.DataFrame) else result["mean"].size


def _like(array: xr.DataArray, template: xr.DataArray) -> object:
    """Return an array's values in the layout of another, which may have more or fewer axes of 1."""
    extra = [dim for dim in array.dims if dim not in template.dims]
    return array.squeeze(extra).variable.set_dims(template.dims).data


def stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the bands' tables one under another, with a column or index level ``band``."""
    table = pd.concat(tables, names=["band"])
    if table.index.names[-1] is None:
        table = table.reset_index("band").reset_index(drop=True)
    table.attrs = {name: one.attrs for name, one in tables.items() if one.attrs}
    return table


def _without_band(attrs: Mapping[str, Any], bands: BandNames) -> dict[str, Any]:
    """Return the first band's attributes as those of all."""
    name = attrs.get("long_name", "").replace(f", {bands.names[0]}", "", 1)
    return {**attrs} | ({"long_name": name} if name else {})


def _joint_attrs(by_name: Descriptions) -> dict[str, Any]:
    """Keep what the bands agree on, and begin anything else with the band's name."""
    first, joint = next(iter(by_name.values())), {}
    for name, attrs in by_name.items():
        for key, value in attrs.items():
            is_shared = all(np.array_equal(one.get(key, ()), value) for one in by_name.values())
            joint[key if is_shared else f"{name}_{key}"] = value
    title = metadata.heading({**first, "long_name": ", ".join(by_name)})
    return joint | {"bands": " ".join(by_name)} | ({"title": title} if "title" in first else {})


class JointFile:
    """A grid's file that the first band opens for all, and that each band in turn writes to."""

    def __init__(
        self, stack: ExitStack, bands: BandNames, descriptions: Descriptions, options: OutputOptions
    ) -> None:
        self._stack, self._descriptions, self._options = stack, descriptions, options
        self._bands, self._writer = bands, list[GridWriter]()
        self._attrs: dict[str, dict[str, Any]] = {}
        self._layouts = set[tuple]()
        is_tiff = os.fspath(options.out or "").casefold().endswith((".tif", ".tiff"))
        self._dimension = None if is_tiff else bands.dimension

    @contextmanager
    def taking(self, name: str) -> Iterator[None]:
        """Have any file that is opened within the block be this one, for a band."""

        @contextmanager
        def opened(path: object, grid: Grid, variables: Descriptions, **form: Any) -> Iterator:
            self._attrs[name] = dict(form.pop("attrs"))
            self._layouts.add((grid.shape, *(form.get("times") or ())))
            if len(self._layouts) > 1:
                raise InputError(_UNLIKE)
            if not self._writer:
                self._open(grid, variables, self._attrs[name], form)
            number = self._bands.names.index(name) if self._dimension else None
            yield _BandWriter(self._writer[0], name, number, self._attrs[name])
            if len(self._attrs) == len(self._bands.names):
                self._writer[0].describe(_joint_attrs(self._attrs))

        token = JOINT_FILE.set(opened if self._options.out else None)
        try:
            yield
        finally:
            JOINT_FILE.reset(token)

    def _open(self, grid: Grid, variables: Descriptions, attrs: dict, form: dict) -> None:
        options, names = self._options, [*variables]
        if self._dimension:
            variables = {key: _without_band(one, self._bands) for key, one in variables.items()}
            form["bands"] = self._dimension, np.array(self._bands.labels)
        else:
            variables = {
                f"{band}_{key}": described
                for band, field in self._descriptions.items()
                for key, described in metadata.variables(
                    {**field, "interval": options.interval}, names, options.thresholds
                ).items()
            }
            types = form["dtypes"].items()
            form["dtypes"] = {f"{b}_{key}": kind for b in self._descriptions for key, kind in types}
        shared = {key: attrs[key] for key in ["time"] if key in attrs}
        opened = write_grid(options.out, grid, variables, attrs=shared, **form)
        self._writer.append(self._stack.enter_context(opened))


@dataclass(frozen=True)
class _BandWriter:
    """One band's part of a file: its `number` along the dimension, or else its `name`."""

    writer: GridWriter
    name: str
    number: int | None
    attrs: dict[str, Any]

    def write(
        self, tile: Tile, blocks: Mapping[str, np.ndarray], time: int | None, draw: int | None
    ) -> None:
        if self.number is None:
            blocks = {f"{self.name}_{key}": block for key, block in blocks.items()}
        self.writer.write(tile, blocks, time, draw, self.number)

    def describe(self, attrs: Mapping[str, Any]) -> None:
        self.attrs.update(attrs)
