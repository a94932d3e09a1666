"""`msss inspect`: what would be read from a file, in words."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from pyproj import CRS

from msss.data.counts import FILTERS, FilterCounts
from msss.errors import InputError, listing
from msss.geo import wrap_longitude
from msss.io.cf.flags import ALL_BITS, State, as_codes, states
from msss.io.cf.kinds import NotAQuantityError, is_measurement
from msss.io.cf.no_data import PRODUCT_CODES
from msss.io.field import Field, candidate_fields, describe
from msss.io.grid import Grid
from msss.io.inputs import open_inputs
from msss.io.options import ReadOptions
from msss.io.pixels import Tile, read_raw
from msss.io.products import recognise
from msss.io.quality import GRADES, QualityRule, UnknownFlagError, quality_rule
from msss.io.quality.layers import QualityLayer
from msss.io.remote.paths import expand_paths, held, short_name
from msss.io.scene import Scene
from msss.io.slices import ChoiceNeededError
from msss.io.tables.catalog import date_columns, row_times
from msss.io.timeline import time_of
from msss.io.variables import Catalog, Variable

_MOST_CODES = 32


def inspect_file(
    path: str | os.PathLike, *, variable: str | None = None, **read_options: object
) -> str:
    """Describe a file's fields, and the places, flags and filter counts of the one to be read.

    `read_options` are those of `msss.read`. If a choice is still open, the text ends with it.
    """
    texts, options = [], ReadOptions.of(variable, read_options)
    for location in expand_paths(path):
        with held(location):
            texts.append("\n".join(_describe(location, options)))
    return "\n\n".join(texts)


def _describe(location: str, options: ReadOptions) -> list[str]:
    try:
        scenes = open_inputs(location, options, as_one=True).dates[0].scenes
    except UnknownFlagError as choice:  # the counts of each flag help to make it
        return [*_describe(location, replace(options, quality="all")), str(choice)]
    except (ChoiceNeededError, NotAQuantityError) as choice:
        return [*_contents(describe(location, options.group)), str(choice)]
    scene = scenes[0]
    field, lines = scene.field, _contents(scene.field.catalog)
    lines += [f"Reading: {field.variable.name}", *_product(field)]
    lines.append(f"Places: {_geolocation(field.grid)}")
    if field.catalog.is_synthetic:
        lines.insert(1, "SYNTHETIC DATA")
    if len(scenes) > 1:
        times = listing([time_of(other.field) for other in scenes])
        lines.append(f"Times: {len(scenes):,}, of which the first is counted below: {times}")
    elif field.time:
        lines.append(f"Time: {field.time}")
    if field.level:
        lines.append(f"Level: {field.level}")
    if isinstance(scene.satellite, float):
        lines.append(f"Satellite: over longitude {scene.satellite:g}")
    return lines + _quality(scenes, options.crs) + _counts(scene)


def _contents(catalog: Catalog) -> list[str]:
    fields = (f"  {_one_line(item)}" for item in candidate_fields(catalog))
    return [catalog.label, "Fields:", *fields, *_dates(catalog)]


def _dates(catalog: Catalog) -> list[str]:
    try:
        times = row_times(catalog)
    except InputError:
        return []  # opening the input says so, if it matters
    if times is None or not (dated := np.unique(times[~np.isnat(times)])).size:
        return []
    columns = ", ".join(date_columns(catalog))
    return [f"Dates: {dated.size:,}, from {dated[0]} to {dated[-1]} UTC (columns: {columns})"]


def _product(field: Field) -> list[str]:
    """Name the catalogue's entries that apply, and say how the field's numbers are read."""
    lines = [
        f"Product: {product.title or key} [{key}]"
        + f". Source: {product.source}" * bool(product.source)
        for key, product in recognise(field.catalog).items()
    ]
    lines = lines or ["Product: not in the catalogue"]
    if (packing := field.variable.packing()) != (1, 0):
        lines.append("Packing: stored × {:g} {:+g}".format(*packing).removesuffix(" +0"))
    if codes := field.variable.attrs.get(PRODUCT_CODES):
        lines.append(f"No-data codes: {', '.join(map(str, codes))}")
    return lines


def _quality(scenes: list[Scene], crs: object) -> list[str]:
    """Describe the rule that applies, the product's grades, and the flags behind both."""
    scene = scenes[0]
    applied = scene.quality or QualityRule()
    try:
        graded = quality_rule([other.field for other in scenes], "usable", crs)
        layers = graded.layers
    except UnknownFlagError as error:
        graded, layers = QualityRule(), [error.layer]
    lines = [f"Quality: {applied.description}"]
    if graded.layers:
        lines += _grade_counts(scene, graded)
    for layer in {layer.name: layer for layer in layers + applied.layers}.values():
        lines += _flag_counts(scene, applied, layer)
    return lines


def _with_values(scene: Scene) -> Iterator[tuple[Tile, np.ndarray]]:
    """Yield each tile, with a mask of the pixels that have a value."""
    for tile in scene.tiles():
        yield tile, np.isfinite(scene.field.physical(read_raw(scene.field, tile)))


def _grade_counts(scene: Scene, rule: QualityRule) -> list[str]:
    counts = np.zeros(len(GRADES), dtype=int)
    for tile, has_value in _with_values(scene):
        counts += np.bincount(rule.grades(scene.field, tile, has_value), minlength=len(GRADES))
    lines = [f"  {name}: {count:,} values" for name, count in zip(GRADES, counts, strict=True)]
    lines[0] += f" ({rule.good})"
    return ["Grades:", *lines]


def _flag_counts(scene: Scene, rule: QualityRule, layer: QualityLayer) -> list[str]:
    """Count the pixels of each state, and those of them that have a value and pass the rule."""
    flag = layer.variable
    total: Counter[float] = Counter()
    passing: Counter[float] = Counter()
    for tile, passes in _with_values(scene):
        raw = layer.read(scene.field, tile, np.ones_like(passes))
        passes[passes] = rule.grades(scene.field, tile, passes) < GRADES.index("bad")
        for counter, where in ((total, passes.ravel() | ~flag.is_missing(raw)), (passing, passes)):
            counter.update(pd.Series(raw[where.ravel()]).value_counts().to_dict())
    stored = np.array(sorted(total))
    if not states(flag) and (len(stored) > _MOST_CODES or is_measurement(flag) or any(stored % 1)):
        return []
    codes = as_codes(stored)
    listed = states(flag) or [State("value", ALL_BITS, code) for code in codes.tolist()]
    lines = [f"Flags of {layer.name}" + (f", in {short_name(layer.file)}:" if layer.file else ":")]
    for state in listed:
        having = stored[state.holds(codes)].tolist()
        pixels, passed = (sum(counter[code] for code in having) for counter in (total, passing))
        mask = "" if state.mask == ALL_BITS else f" under the mask {state.mask}"
        lines.append(f"  {state.name}: {state.value}{mask} ({pixels:,} pixels, {passed:,} pass)")
    return lines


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


def _name(crs: CRS) -> str:
    if crs.name.casefold() not in ("unknown", "undefined"):
        return crs.name
    return crs.coordinate_operation.method_name if crs.coordinate_operation else "degrees"


def _counts(scene: Scene) -> list[str]:
    counts, extremes = FilterCounts(), []
    for tile in scene.tiles():
        block = scene.read(tile)
        counts += block.counts
        lon, lat, value = (block.columns[name] for name in ("lon", "lat", "value"))
        if value.size:
            ranged = np.array([value, lat, lon, wrap_longitude(lon, 180)])
            extremes += [ranged.min(axis=1), ranged.max(axis=1)]
    total, removed = counts.pixels, counts.removed
    lines = [f"Pixels: {total:,}"]
    lines += [f"  removed by {name}: {removed[name]:,}" for name in FILTERS if removed[name]]
    lines.append(f"  kept: {counts.count:,}")
    lines += counts.codes_in_words()
    if extremes:
        units = scene.field.variable.text("units")
        values, lats, *turns = zip(np.min(extremes, axis=0), np.max(extremes, axis=0), strict=True)
        west, east = min(turns, key=lambda ends: round(ends[1] - ends[0], 6))
        lines.append(f"Values: {values[0]:.6g} to {values[1]:.6g} {units}".rstrip())
        lines.append(
            f"Extent: longitude {west:.2f} to {east:.2f}, latitude {lats[0]:.2f} to {lats[1]:.2f}"
        )
    return lines
