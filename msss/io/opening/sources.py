"""Telling the sources of some inputs apart: by what they state, their pixels and their grades."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from msss.data.sources import SOURCE, Source
from msss.errors import InputError, listing
from msss.geo.sphere import EARTH_RADIUS_KM, unit_vectors
from msss.io.field import Field
from msss.io.pixels import Locator, crop
from msss.io.products.recognition import all_attributes, product_codes
from msss.io.scene import Scene
from msss.io.tables.catalog import TableCatalog
from msss.io.tables.cells import as_text

#: More labels than this name stations or ships, whose offsets cannot be told from the field.
MOST_SOURCES = 24
#: The attribute in which `msss.read` describes the sources that its variable numbers.
DESCRIBED = "sources"
_SUFFIX = r"([_ ]?(id|name))?"
# In the order in which they are chosen for names.
_STATED = (
    "short_?name|product",
    *(word + _SUFFIX for word in ("platform", "satellite", "spacecraft", "sensor", "instrument")),
)
_COLUMN = rf"(source|sensor|satellite|platform|instrument|product|spacecraft|mission){_SUFFIX}"


class Numbered(NamedTuple):
    """The `sources` of some inputs and, for each input, the number of its best grade's.

    A list of points may have a number for each row. A usable grade's number is the next.
    """

    sources: list[Source]
    numbers: list[int | np.ndarray]


def number_sources(scenes: Sequence[Scene], option: str | bool) -> Numbered:
    """Return the sources of some inputs, given a scene of each and the option `source`."""
    pixel_sizes = cache(_pixel_sizes)
    found = [_sensors_of(scene, option, pixel_sizes(scene.locator)) for scene in scenes]
    if isinstance(option, str) and not any(_states(scene.field, option) for scene in scenes):
        raise InputError(
            f"source is {option!r}, but no input has a column or an attribute of that name."
        )
    sensors: list[Source] = []
    graded: set[int] = set()
    positions = []
    for scene, (listed, _) in zip(scenes, found, strict=True):
        variable = scene.field.variable
        listed = [
            replace(one, variable=variable.name, units=variable.text("units")) for one in listed
        ]
        positions.append([_position(sensors, sensor) for sensor in listed])
        graded.update(positions[-1] if scene.quality and scene.quality.has_grades else ())
    if option is False or len(sensors) > MOST_SOURCES:
        return Numbered([replace(sensors[0], name="all", traits=())], [0] * len(scenes))
    sources, firsts = list[Source](), []
    for position, sensor in enumerate(_named(sensors)):
        firsts.append(len(sources))
        usable = replace(sensor, name=f"{sensor.name} usable", is_usable_grade=True)
        sources += [sensor, usable] if position in graded else [sensor]
    numbers = [
        firsts[places[0]] if codes is None else np.take(firsts, places).astype(np.int8)[codes]
        for places, (_, codes) in zip(positions, found, strict=True)
    ]
    return Numbered(sources, numbers)


def described(sources: Sequence[Source]) -> dict[str, str]:
    """Return the attributes of a variable that numbers some sources."""
    names = ", ".join(f"{number}: {source.name}" for number, source in enumerate(sources))
    return {"long_name": f"source ({names})", DESCRIBED: json.dumps([*map(asdict, sources)])}


def stated_traits(scene: Scene) -> tuple[str, ...]:
    """Return what an input says of the product and the instrument that made it."""
    attrs = all_attributes(scene.field.catalog) | scene.field.variable.attrs
    stated = [
        str(value).strip()
        for pattern in _STATED
        for key, value in attrs.items()
        if re.fullmatch(pattern, str(key).casefold())
    ]
    # A blend lists what went into it, which changes from day to day.
    traits = product_codes(scene.field.catalog) + [text for text in stated if "," not in text]
    if isinstance(scene.satellite, float):
        traits.append(_satellite(scene.satellite))
    return (*dict.fromkeys(filter(None, traits)),)


def _satellite(longitude: float) -> str:
    return f"satellite {longitude:.0f}"


def _states(field: Field, name: str) -> bool:
    return name.casefold() in all_attributes(field.catalog) or _labels(field, name) is not None


def _labels(field: Field, option: str | bool) -> pd.Series | None:
    """Return the column of a list of points that the option names, or that looks like one."""
    catalog, columns = field.catalog, {}
    if isinstance(catalog, TableCatalog):
        columns = dict(catalog.table.cells.items())
    elif len(field.grid.dims) == 1:
        columns = {k: v for k, v in catalog.variables.items() if v.dims == field.grid.dims}
    pattern = re.escape(option) if isinstance(option, str) else _COLUMN
    for name, column in columns.items():
        if re.fullmatch(pattern, name, re.IGNORECASE) and name != field.variable.name:
            cells = column if isinstance(column, pd.Series) else pd.Series(column.values())
            distinct = as_text(cells.drop_duplicates()).unique()
            if len(distinct) <= MOST_SOURCES:
                return cells
            if isinstance(option, str):
                raise InputError(
                    f"{catalog.label}: the column {name!r} names {len(distinct):,} sources "
                    f"({listing([*distinct], 4)}), and the limit is {MOST_SOURCES}. Group them."
                )
    return None


def _sensors_of(
    scene: Scene, option: str | bool, sizes: tuple[float, float]
) -> tuple[list[Source], np.ndarray | None]:
    """Return an input's sources, less their grades, and which of them each row of a list has."""
    field, satellite = scene.field, scene.satellite
    variable = field.catalog.find(SOURCE) if len(field.grid.dims) == 1 and option else None
    if variable and variable.text(DESCRIBED):
        listed = [Source(**one) for one in json.loads(variable.text(DESCRIBED))]
        return listed, variable.values().astype(int)
    whole = Source("", stated_traits(scene), *sizes)
    if isinstance(option, str) and option.casefold() in (attrs := all_attributes(field.catalog)):
        whole = replace(whole, traits=(str(attrs[option.casefold()]),))
    if option and (cells := _labels(field, option)) is not None:
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        labels = [text or "blank" for text in as_text(pd.Series(distinct))]
        spelled = {label.casefold(): label for label in reversed(labels)}
        return [Source("", (spelled[label.casefold()],)) for label in labels], codes
    if isinstance(satellite, Field):
        codes, places = pd.factorize(satellite.values(slice(None)))
        listed = [Source("", (_satellite(lon),), satellite=float(lon)) for lon in places]
        return (listed, codes) if listed else ([whole], None)
    return [replace(whole, satellite=satellite)], None


def _position(sensors: list[Source], sensor: Source) -> int:
    """Return where a sensor is in a list, to which it is added if it is new."""
    for position, other in enumerate(sensors):
        if other.has_sensor_of(sensor) and other.is_usable_grade == sensor.is_usable_grade:
            return position
    sensors.append(sensor)
    return len(sensors) - 1


def _named(sensors: Sequence[Source]) -> list[Source]:
    """Name each sensor by the first thing that it shares with no other, or else by everything."""
    names = []
    for sensor in sensors:
        others = [other for other in sensors if not other.has_sensor_of(sensor)]
        shared = {trait for other in others for trait in other.traits}
        size = f"{sensor.pixel_km:.2g} km" if sensor.pixel_km < 100 else f"{sensor.pixel_km:.0f} km"
        parts = [*sensor.traits[:1], size if sensor.pixel_km else "points"]
        name = next((trait for trait in sensor.traits if trait not in shared), " ".join(parts))
        if not (sensor.traits or others):
            name = "all"
        name += " usable" * sensor.is_usable_grade
        while name in names:
            name += "'"
        names.append(name)
    return [replace(sensor, name=name) for sensor, name in zip(sensors, names, strict=True)]


def _pixel_sizes(locator: Locator) -> tuple[float, float]:
    """Return the nominal side of a grid's pixels, and their side on the ground, or two zeros."""
    grid = locator.grid
    if len(grid.dims) == 1 or min(grid.shape) < 2:
        return 0.0, 0.0
    rows, columns = locator.window
    top = min((rows.start + rows.stop) // 2, grid.shape[0] - 2)
    strip = crop(grid, (slice(top, top + 2), slice(0, grid.shape[1])))
    lon, lat = (np.reshape(side, strip.shape) for side in strip.lonlat())
    is_plane = bool(grid.crs and grid.crs.is_engineering)
    points = np.dstack([lon, lat]) if is_plane else unit_vectors(lon, lat) * EARTH_RADIUS_KM
    steps = np.linalg.norm([np.diff(points[0], axis=0), (points[1] - points[0])[1:]], axis=2)
    steps = steps[:, max(min(columns.start, len(steps[0]) - 1), 0) : max(columns.stop, 1)]
    steps = steps[:, steps.prod(axis=0) > 0]
    if not steps.size:
        return 0.0, 0.0
    across, down = np.median(steps, axis=1)
    nominal = max(across, down)
    if grid.has_axes and not is_plane:  # the same for every tile, wherever it lies
        per_unit = grid.crs.axis_info[0].unit_conversion_factor
        km = per_unit * (EARTH_RADIUS_KM if grid.crs.is_geographic else 1e-3)
        nominal = np.median(np.abs(np.diff(grid.y))) * km
    return float(nominal), float(np.sqrt(across * down))
