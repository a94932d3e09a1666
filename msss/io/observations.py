"""`read`: any inputs to one list of located, filtered observations."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import dask
import dask.array
import numpy as np
import pandas as pd
import xarray as xr

from msss.errors import InputError
from msss.geo import get_region
from msss.io.cf.quality import quality_rule
from msss.io.covariates import SATELLITE, VIEW_ZENITH, Covariate
from msss.io.field import Field, Source, describe, open_field
from msss.io.formats.arrays import as_dataset
from msss.io.goes import satellite_longitude
from msss.io.scene import FILTERS, Layer, Scene, as_number, keep_limits
from msss.io.sources import expand_paths
from msss.runtime.parallel import compute, map_threads

_RESERVED = ("lon", "lat", "value", "error", "satellite_lon", "obs")
_NATURAL_BOUNDS = {
    r"albedo|area.fraction": (0.0, 1.0),
    r"precipitation|precipitable|rainfall": (0.0, math.inf),
}
_SIGNED = r"anomal|bias|change|differ|trend|tendency|minus|\blog"


def read(
    paths: Any,
    variable: str | None = None,
    *,
    region: Any = None,
    keep: Mapping[str, float | None] | None = None,
    quality: Any = "best",
    time: Any = None,
    level: Any = None,
    group: str | None = None,
    crs: Any = None,
    covariates: Iterable[Any] = (),
    error: Any = None,
    mask: Any = None,
    missing: Sequence[float] | float = (),
    chunks: int | None = None,
) -> xr.Dataset:
    """Read a field from one or more inputs as a list of observations.

    Parameters
    ----------
    paths : path, glob, URL, a list of them, or an xarray object
        NetCDF files (GOES ABI level 2, GOES Surface Albedo or CF), GeoTIFFs, or tables.
    variable : str, optional
        The variable or column; needed where an input has several.
    region : str, path or sequence, optional
        "conus", "land", "ocean", ``[west, south, east, north]`` in degrees, or a GeoJSON file.
    keep : mapping, optional
        The least and greatest value to keep, as in ``{"max": 0.5}``.
    quality : str or list
        "best", "all", or the names or values of the quality flags to keep.
    time : int, str or datetime, optional
        An index, or a time in ISO form; needed where the variable has several.
    level : float or mapping, optional
        A coordinate value along any other dimension, or ``{dimension: value}``.
    group : str, optional
        The NetCDF group of the variable. Coordinates are found in any group.
    crs : str, optional
        The reference system of the coordinates, where the input lacks one or has it wrong.
    covariates : list, optional
        Each is "view_zenith", "satellite" (an offset for each satellite), a variable or column,
        "FILE:VARIABLE", or a mapping with the keys "file", "variable" and "name".
    error : str, optional
        A variable of standard errors in the field's units, named as a covariate is.
    mask : str, optional
        A variable, named likewise. Pixels where it is zero or missing are left out.
    missing : list of float, optional
        Numbers that mean "no data", beyond those that the input declares.
    chunks : int, optional
        Pixels a block. If given, the result is backed by dask and never gathered: one pass counts
        the pixels, and each later computation reads its blocks again.

    Returns
    -------
    xarray.Dataset
        On the dimension ``obs``: ``lon`` (-180 to 180), ``lat``, ``value``, each covariate and
        ``error``; for geostationary inputs also ``view_zenith`` and ``satellite_lon``, in degrees.
        Attributes describe the field and give the count that each filter removed.
    """
    inputs = open_inputs(
        paths,
        variable,
        region=region,
        keep=keep,
        quality=quality,
        time=time,
        level=level,
        group=group,
        crs=crs,
        covariates=covariates,
        error=error,
        mask=mask,
        missing=missing,
    )
    return inputs.observations(chunks)


def removed_counts(obs: xr.Dataset) -> dict[str, int]:
    """Return how many pixels each filter removed, in the order applied."""
    return {
        name: int(obs.attrs[f"removed_{name}"])
        for name in FILTERS
        if f"removed_{name}" in obs.attrs
    }


@dataclass(frozen=True)
class Tally:
    """What is known of a block without keeping its pixels."""

    size: int
    removed: Counter[str]
    extremes: tuple[float, float]
    names: tuple[str, ...]
    satellites: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Inputs:
    """Opened inputs.

    `reopen` holds what is needed to open their fields again. `files` lists every file that is
    read, the inputs first.
    """

    scenes: list[Scene]
    covariates: list[Covariate]
    reopen: dict[str, Any]
    files: list[str]

    def observations(self, chunks: int | None = None) -> xr.Dataset:
        """Read every block, now or (with `chunks`) on demand."""
        columns: dict[str, Any]
        if chunks is None:
            jobs = [(scene, rows) for scene in self.scenes for rows in scene.row_blocks(None)]
            blocks, tallies = zip(*map_threads(lambda job: _read_block(*job), jobs), strict=True)
            attrs = self._attributes(tallies)
            columns = {
                name: np.concatenate([block.pop(name) for block in blocks])
                for name in _shared(tallies)
            }
        else:
            if not isinstance(chunks, int | np.integer) or chunks < 1:
                raise InputError(f"chunks is {chunks!r}. Give the pixels a block, as in 1000000.")
            tasks = []
            for scene in self.scenes:
                shipped = dask.delayed(scene, traverse=False)  # one copy for all its blocks
                tasks += [
                    dask.delayed(_read_block)(shipped, rows) for rows in scene.row_blocks(chunks)
                ]
            tallies = compute(*(task[1] for task in tasks))
            attrs = self._attributes(tallies)
            columns = {name: _lazy_column(name, tasks, tallies) for name in _shared(tallies)}
        obs = xr.Dataset({name: ("obs", column) for name, column in columns.items()}, attrs=attrs)
        units = {
            "lon": "degrees_east",
            "lat": "degrees_north",
            "value": attrs["units"],
            "error": attrs["units"],
            VIEW_ZENITH: "degree",
            "satellite_lon": "degrees_east",
        }
        for name in units.keys() & columns.keys():
            obs[name].attrs["units"] = units[name]
        return obs

    def _attributes(self, tallies: tuple[Tally, ...]) -> dict[str, Any]:
        fields = [scene.field for scene in self.scenes]
        first, variable = self.scenes[0], fields[0].variable
        removed = {name: sum(tally.removed[name] for tally in tallies) for name in FILTERS}
        kept = sum(tally.size for tally in tallies)
        sources = [field.catalog.label for field in fields]
        if kept < 2:
            counts = ", ".join(f"{name} {count:,}" for name, count in removed.items() if count)
            raise InputError(
                f"{', '.join(sources)}: {kept} of {kept + sum(removed.values()):,} pixels of "
                f"{variable.base_name!r} are left, too few to fit. Removed by each filter: "
                f"{counts or 'none'}. Loosen the filters, or use another scene."
            )
        rules = [
            scene.quality.description if scene.quality else "no flag applied"
            for scene in self.scenes
        ]
        low = min(tally.extremes[0] for tally in tallies)
        high = max(tally.extremes[1] for tally in tallies)
        satellites = [lon for tally in tallies for lon in tally.satellites]
        attrs = {
            "variable": variable.base_name,
            "long_name": variable.text("long_name") or variable.base_name,
            "standard_name": variable.text("standard_name") or None,
            "units": variable.text("units"),
            "sources": sources,
            "time": fields[0].time,
            "level": fields[0].level or None,
            "region": first.region.name if first.region else None,
            "quality": "; ".join(dict.fromkeys(rules)),
            "synthetic": int(any(field.catalog.is_synthetic for field in fields)),
            **_natural_bounds(fields[0], low, high),
            "pixels": kept + sum(removed.values()),
            **{f"removed_{name}": count for name, count in removed.items()},
            "satellites": list(dict.fromkeys(satellites))
            if "satellite_lon" in _shared(tallies)
            else [],
            "covariates": json.dumps([asdict(covariate) for covariate in self.covariates]),
            "reopen": json.dumps(self.reopen, default=str) if self.reopen else None,
        }
        return {key: value for key, value in attrs.items() if value is not None}


def open_inputs(
    paths: Any,
    variable: str | None = None,
    *,
    region: Any = None,
    keep: Mapping[str, float | None] | None = None,
    quality: Any = "best",
    covariates: Iterable[Any] = (),
    error: Any = None,
    mask: Any = None,
    missing: Sequence[float] | float = (),
    **choices: Any,
) -> Inputs:
    """Open the inputs and check every setting of `read`, without reading a pixel."""
    sources: list[Source] = (
        [as_dataset(paths)]
        if isinstance(paths, xr.DataArray | xr.Dataset)
        else [*expand_paths(paths)]
    )
    if isinstance(paths, xr.DataArray):
        variable = next(map(str, as_dataset(paths).data_vars))
    area, limits = get_region(region), keep_limits(keep)
    choices["missing"] = tuple(
        as_number("missing", code) for code in np.ravel(() if missing is None else missing).tolist()
    )
    wanted = _parse_covariates(covariates)
    extras = [None if spec is None else Covariate.parse(spec) for spec in (mask, error)]
    helpers = [item for item in (*wanted, *extras) if item]
    samplers = {item: item.sampler() for item in helpers if item.file}
    own = [str(item.variable) for item in helpers if not item.file]

    scenes = []
    for source in sources:
        field = open_field(describe(source), variable, helpers=own, **choices)
        satellite = _satellite(field)

        def layer(item: Covariate, field: Field = field) -> Layer:
            return samplers.get(item) or field.sibling(str(item.variable))

        layers = {}
        for item in wanted:
            if not item.is_viewing_geometry:
                layers[item.name] = layer(item)
            elif satellite is None:
                raise InputError(
                    f"{field.catalog.label} does not say where its satellite was, which the "
                    f"covariate {item.name!r} needs. Remove it, or give a table the column "
                    "satellite_lon."
                )
        mask_layer, error_layer = (layer(item) if item else None for item in extras)
        rule = quality_rule(field.catalog, field.variable, quality)
        scenes.append(Scene(field, rule, area, limits, satellite, layers, mask_layer, error_layer))
    _refuse_mixed_fields([scene.field for scene in scenes])

    reopen = {}
    if isinstance(sources[0], str) and any(
        not item.file and not item.is_viewing_geometry for item in wanted
    ):
        names = [scene.field.variable.name for scene in scenes]
        reopen = {"fields": list(zip(sources, names, strict=True)), "choices": choices}
    files = [*sources, *(item.file for item in helpers), area and area.file]
    return Inputs(scenes, wanted, reopen, [file for file in files if isinstance(file, str)])


def _parse_covariates(specs: Any) -> list[Covariate]:
    alone = isinstance(specs, str | os.PathLike | Mapping)
    covariates = [Covariate.parse(spec) for spec in ([specs] if alone else specs or ())]
    names = [covariate.name for covariate in covariates]
    for covariate in covariates:
        name = covariate.name
        if names.count(name) > 1:
            raise InputError(f"The covariate {name!r} is repeated. Give it once.")
        if name in (*_RESERVED, VIEW_ZENITH, SATELLITE) and not covariate.is_viewing_geometry:
            raise InputError(
                f"A covariate cannot be called {name!r}. Rename it, as in "
                f"{{variable: {covariate.variable}, name: my_{name}}}."
            )
    return covariates


def _satellite(field: Field) -> float | Field | None:
    column = field.catalog.find("satellite_lon") if field.catalog.is_table else None
    return field.sibling(column) if column else satellite_longitude(field.catalog, field.variable)


def _refuse_mixed_fields(fields: list[Field]) -> None:
    first = fields[0]
    for other in fields[1:]:
        names = {
            field.variable.base_name.casefold()
            for field in (first, other)
            if not field.catalog.is_table
        }
        units = {field.variable.text("units").casefold() for field in (first, other)} - {""}
        if len(names) > 1 or len(units) > 1:
            held = (
                f"{field.catalog.label} holds {field.variable.base_name!r} "
                f"in {field.variable.text('units')!r}"
                for field in (first, other)
            )
            raise InputError(f"{' but '.join(held)}. Merge only inputs of one field in one unit.")


def _read_block(scene: Scene, rows: slice) -> tuple[dict[str, np.ndarray], Tally]:
    block = scene.read(rows)
    values = block.columns["value"]
    extremes = values.min(initial=math.inf), values.max(initial=-math.inf)
    satellites = tuple(pd.unique(block.columns.get("satellite_lon", values[:0])).tolist())
    return block.columns, Tally(
        len(values), block.removed, extremes, tuple(block.columns), satellites
    )


def _shared(tallies: tuple[Tally, ...]) -> list[str]:
    names = dict.fromkeys(("lon", "lat", *tallies[0].names))
    return [name for name in names if all(name in tally.names for tally in tallies)]


def _lazy_column(name: str, tasks: list[Any], tallies: tuple[Tally, ...]) -> dask.array.Array:
    return dask.array.concatenate(
        [
            dask.array.from_delayed(task[0][name], (tally.size,), np.float64)
            for task, tally in zip(tasks, tallies, strict=True)
            if tally.size
        ]
    )


def _natural_bounds(field: Field, low: float, high: float) -> dict[str, float]:
    """Return the limits of a quantity that has them, provided that the data respect them."""
    variable = field.variable
    names = variable.base_name, variable.text("standard_name"), variable.text("long_name")
    words = " ".join(names).casefold()
    for pattern, (lower, upper) in _NATURAL_BOUNDS.items():
        if (
            re.search(pattern, words)
            and not re.search(_SIGNED, words)
            and lower <= low
            and high <= upper
        ):
            return {"lower_bound": lower} | ({"upper_bound": upper} if upper < math.inf else {})
    return {}
