"""`msss inspect`: what would be read from a file, in words."""

import math
import os
from collections import Counter
from typing import Any

import numpy as np

from msss.geo import wrap_longitude
from msss.io import Grid, expand_paths
from msss.io.cf.quality import find_flag, flag_meanings
from msss.io.field import candidate_fields, describe
from msss.io.observations import open_inputs
from msss.io.scene import FILTERS, Scene
from msss.io.slices import ChoiceNeededError
from msss.io.variables import Variable


def inspect_file(path: str | os.PathLike, *, variable: str | None = None, **reading: Any) -> str:
    """Describe a file's fields, and the places, flags and filter counts of the one to be read.

    `reading` holds the options of `msss.read`. Where a choice is still open, the text ends with it.
    """
    return "\n\n".join(
        "\n".join(_describe(source, variable, reading)) for source in expand_paths(path)
    )


def _describe(source: str, variable: str | None, reading: dict[str, Any]) -> list[str]:
    catalog = describe(source)
    lines = [
        catalog.label,
        "Fields:",
        *(f"  {_one_line(item)}" for item in candidate_fields(catalog)),
    ]
    try:
        scene = open_inputs(source, variable, **reading).scenes[0]
    except ChoiceNeededError as choice:
        return [*lines, str(choice)]
    field = scene.field
    lines += [f"Reading: {field.variable.name}", f"Places: {_geolocation(field.grid)}"]
    if catalog.is_synthetic:
        lines.insert(1, "SYNTHETIC DATA")
    if field.time:
        lines.append(f"Time: {field.time}")
    if field.level:
        lines.append(f"Level: {field.level}")
    if isinstance(scene.satellite, float):
        lines.append(f"Satellite: over longitude {scene.satellite:g}")
    lines.append(f"Quality: {scene.quality.description if scene.quality else 'no flag applied'}")
    if flag := find_flag(catalog, field.variable):
        lines.append(f"Flags of {flag.base_name}:")
        for name, (mask, value) in flag_meanings(flag).items():
            lines.append(f"  {name}: {value}" + (f" under the mask {mask}" if mask >= 0 else ""))
    return lines + _counts(scene)


def _one_line(variable: Variable) -> str:
    sizes = ", ".join(f"{dim} {size:,}" for dim, size in variable.sizes.items())
    units = f" [{variable.text('units')}]" if variable.text("units") else ""
    return f"{variable.name} ({sizes}){units} {variable.text('long_name')}".rstrip()


def _geolocation(grid: Grid) -> str:
    shape = " by ".join(f"{size:,}" for size in grid.shape)
    if grid.places is not None:
        kind = "points" if len(grid.dims) == 1 else "pixels"
        x, y, crs = grid.places.x, grid.places.y, grid.places.crs
        return f"{shape} {kind} at {x.name} and {y.name} ({_name(crs)})"
    return f"a grid of {shape} ({_name(grid.crs)})"


def _name(crs: Any) -> str:
    if crs.name.casefold() not in ("unknown", "undefined"):
        return crs.name
    return crs.coordinate_operation.method_name if crs.coordinate_operation else "degrees"


def _counts(scene: Scene) -> list[str]:
    removed: Counter[str] = Counter()
    extremes = []
    for rows in scene.row_blocks(None):
        block = scene.read(rows)
        removed.update(block.removed)
        lon, lat, value = (block.columns[name] for name in ("lon", "lat", "value"))
        if value.size:
            ranged = np.array([value, lat, lon, wrap_longitude(lon, 180)])
            extremes += [ranged.min(axis=1), ranged.max(axis=1)]
    total = math.prod(scene.field.grid.shape)
    lines = [f"Pixels: {total:,}"]
    lines += [f"  removed by {name}: {removed[name]:,}" for name in FILTERS if removed[name]]
    lines.append(f"  kept: {total - removed.total():,}")
    if extremes:
        units = scene.field.variable.text("units")
        values, lats, *turns = zip(np.min(extremes, axis=0), np.max(extremes, axis=0), strict=True)
        west, east = min(turns, key=lambda ends: round(ends[1] - ends[0], 6))
        lines.append(f"Values: {values[0]:.6g} to {values[1]:.6g} {units}".rstrip())
        lines.append(
            f"Extent: longitude {west:.2f} to {east:.2f}, latitude {lats[0]:.2f} to {lats[1]:.2f}"
        )
    return lines
