"""From what a user gave to the bands that it holds: variables, a dimension, or files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import xarray as xr

from msss.errors import InputError
from msss.io.inputs import Data, Input, Inputs
from msss.io.opening.opener import sharing_grids
from msss.io.options import ReadOptions
from msss.io.remote.paths import expand_paths, short_name
from msss.io.slices import SeveralBandsError
from msss.runtime import progress
from msss.runtime.records import Record

Label = str | int | float


@dataclass(frozen=True)
class BandNames:
    """The bands' `labels`: along a `dimension`, or else variables or words in file names."""

    labels: Sequence[Label]
    dimension: str | None = None

    @property
    def names(self) -> list[str]:
        """The labels as text that may begin a variable's name."""
        return [re.sub(r"[^\w.+-]+", "_", str(label)).strip("_") for label in self.labels]

    def to_record(self) -> Record:
        """Return them as plain values."""
        return {"labels": [*self.labels], "dimension": self.dimension}

    @classmethod
    def listed(cls, variable: object) -> Self | None:
        """Return the bands that a list of variables names, or None for a single variable."""
        if isinstance(variable, str) or not isinstance(variable, Iterable):
            return None
        bands = cls([*map(str, variable)])
        names = [name.casefold() for name in bands.names]
        if not (names and all(names)) or len({*names}) < len(names):
            raise InputError(f"variable is {bands.labels}. Name at least one, and each just once.")
        return bands


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which band the progress, and any mistake, belong to."""
    try:
        with progress.under(name):
            yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def open_bands(
    data: Data, options: ReadOptions, opener: Callable[[Data, ReadOptions], Inputs]
) -> tuple[BandNames | None, dict[str, Inputs]]:
    """Open some data by an `opener`, band by band. A single field has no bands and the name ""."""
    data = [*data] if isinstance(data, Iterator) else data
    if bands := BandNames.listed(options.variable):
        parts = data_by_band(data, bands).values()
        asked = [(part, replace(options, variable=variable)) for part, variable in parts]
    else:
        try:
            return None, {"": opener(data, options)}
        except SeveralBandsError as found:
            bands = BandNames(_labels(_items(data)[0], found), found.dimension)
            levels = [found.others | {found.dimension: value} for value in found.values]
            asked = [(data, replace(options, level=level)) for level in levels]
    opened = {}
    with sharing_grids():
        for name, (part, reading) in zip(bands.names, asked, strict=True):
            with naming(name):
                opened[name] = inputs = opener(part, reading)
            if inputs.description["variable"].casefold() != name.casefold():
                title = f"{inputs.description['long_name']}, {name}"
                inputs.description["long_name"] = title
    return bands, opened


def data_by_band(data: Data, bands: BandNames) -> dict[str, tuple[Data, str | None]]:
    """Return the inputs that hold each band, and its variable if they hold others too."""
    items = _items(data)
    if bands.dimension:
        return dict.fromkeys(bands.names, (items, None))
    if by_file := _files_by_band(items, bands.names):
        return {name: (paths, None) for name, paths in by_file.items()}
    pairs = zip(bands.names, map(str, bands.labels), strict=True)
    return {name: (_holding(items, variable), variable) for name, variable in pairs}


def _items(data: Data) -> list[Input]:
    is_one = isinstance(data, Input | Mapping | np.ndarray) or not isinstance(data, Iterable)
    return cast(list[Input], [data] if is_one else [*cast(Iterable, data)])


def _files_by_band(items: Sequence[Input], names: Sequence[str]) -> dict[str, list[str]] | None:
    """Return each band's files, if for each band some names hold its name and no other's."""
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return None
    paths, found = expand_paths(items), {name: list[str]() for name in names}
    for path in paths:
        words = (rf"(?i)(?<![a-z\d]){re.escape(name)}(?![a-z\d])" for name in names)
        held = [re.search(word, short_name(path)) for word in words]
        if sum(map(bool, held)) == 1:
            found[names[[*map(bool, held)].index(True)]].append(path)
    return found if len(paths) > 1 and all(found.values()) else None


def _holding(items: Sequence[Input], name: str) -> Data:
    """Return the inputs, less any DataArray of another name."""
    kept = [one for one in items if not isinstance(one, xr.DataArray) or one.name == name]
    if not kept:
        raise InputError(f"No array is called {name!r}. Give a Dataset, or leave variable out.")
    return kept


def _labels(first: Input, found: SeveralBandsError) -> list[Label]:
    """Return the bands' coordinates, which may be text that only xarray reads."""
    labels = [int(value) if value % 1 == 0 else float(value) for value in found.values]
    with suppress(OSError, ValueError, LookupError):
        if isinstance(first, xr.DataArray | xr.Dataset):
            given = first[found.dimension].values
        else:
            with xr.open_dataset(expand_paths(first)[0], decode_times=False) as file:
                given = file[found.dimension].values
        if given.dtype.kind in "USO" and len({*BandNames(given.astype(str).tolist()).names}) == len(
            labels
        ):
            return given.astype(str).tolist()
    return [*labels]
