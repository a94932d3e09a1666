"""`msss.plot`: a result's observations, mean and interval, as maps or as the series at a place."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from msss.data.times import TimeLike, Times, spoken
from msss.errors import InputError
from msss.geo import NearestPoint, Projection
from msss.geo.extent import DataExtent
from msss.geo.raster import longer_side
from msss.io.dates import Date
from msss.io.inputs import Inputs, open_inputs
from msss.io.opening import labelled
from msss.io.options import ReadOptions
from msss.predict import metadata
from msss.report import pictures, style
from msss.report.base_map import BaseMap, PlainMap, degrees_text
from msss.report.dated_maps import MOST_ROWS, DateRow, draw_dates, spread
from msss.report.panels import with_units
from msss.report.pictures import View
from msss.report.results import FEW_PLACES, Result, ResultLike
from msss.report.series import draw_places
from msss.runtime.atomic import atomic_path
from msss.runtime.ownership import require_disposable

_MOST_CHOSEN, _PIXELS = 12, 900
_SAME_PLACE_KM = 0.1


def plot(
    result: ResultLike,
    observations: object = None,
    *,
    time: TimeLike | Sequence[TimeLike] | None = None,
    at: ArrayLike | None = None,
    band: str | float | None = None,
    out: str | os.PathLike | None = None,
    crs: object = None,
) -> Figure:
    """Draw a result: its observations, its mean and its interval, with outliers marked.

    Parameters
    ----------
    result : xarray.Dataset, DataFrame or path
        From `msss.fill` or `Mapper.predict`, or a file that they wrote. One cell of a cube, or a
        table of up to six places with dates, is drawn against time.
    observations : optional
        The data that were fitted, as `msss.read` takes or returns them. Needed only where the
        result does not hold them: on a new grid, or from `predict`.
    time : int, str, datetime or a list of them, optional
        The times to draw: indices, or the starts of ISO times. By default, maps show four spread
        over a cube, and say so.
    at : (lon, lat), or a list of up to six, optional
        Draw the series in the cell that holds this place, or at a table's nearest place.
    band : str or number, optional
        The band to draw, in a result of several. The default is the first.
    out : path, optional
        Also save the figure, as a .png, .pdf or .svg.
    crs : optional
        The system of the result's coordinates, if it does not say.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook shows it. In a script, call its ``show`` or ``savefig``.

    Examples
    --------
    >>> from msss import fill
    >>> lon, lat = np.linspace(10, 20, 40), np.linspace(40, 45, 20)
    >>> field = xr.DataArray(np.sin(lon) + lat[:, None], coords={"lat": lat, "lon": lon})
    >>> figure = plot(fill(field.where(abs(field.lon - 15) > 0.3)))
    >>> figure.axes[0].get_title("left")
    '(a) Observations'
    """
    if out is not None:
        check_destination(out)
    opened = Result.open(result, crs, band)
    field, dates = opened.description, {}
    if observations is not None:
        inputs = _open_observations(observations, field["variable"])
        dates = {opened.timeline.snap(date.time): date for date in inputs.dates if not date.error}
        if len(opened.timeline.labels) == len(inputs.dates) == 1:
            dates = {opened.timeline.labels[0]: inputs.dates[0]}
        field = inputs.description | {key: value for key, value in field.items() if value}
    field |= {"variable": field["variable"] or "Value"}
    if (shown := field.get("band")) and shown not in (name := field["long_name"] or ""):
        field |= {"long_name": f"{name or field['variable']}, {shown}"}

    steps = _chosen(opened.timeline, time)
    if at is None and opened.is_points and len(opened.distinct_places) <= FEW_PLACES:
        at = opened.distinct_places if len(steps) > 1 else None
    if opened.label is not None:
        at = (0, 0)
    if at is None:
        steps = spread(steps, MOST_ROWS if time is None else _MOST_CHOSEN)
        canvas = _draw_maps(opened, steps, field, dates)
    else:
        canvas = _draw_series(opened, steps, at, field, dates)
    if out is not None:
        with atomic_path(out) as temporary:
            style.save(canvas, temporary)
    return canvas


def check_destination(out: str | os.PathLike) -> None:
    """Refuse a figure's file that has no known format, or is a folder."""
    style.check_ending(out)
    require_disposable(Path(out).expanduser())


def _open_observations(data: object, variable: str | None) -> Inputs:
    if isinstance(data, Inputs):
        return data
    options = ReadOptions(None if labelled.described_by_read(data) else variable)
    return open_inputs(data, options, anywhere=True)


def _chosen(timeline: Times, time: Any) -> list[int]:
    if time is None:
        return list(range(len(timeline.labels)))
    wanted = time if np.ndim(time) else [time]
    if not len(wanted):
        raise InputError("time is an empty list. Give a time, or leave it out.")
    return sorted({step for each in wanted for step in timeline.choose(each, "The result")})


def _draw_maps(result: Result, steps: list[int], field: dict, dates: dict[str, Date]) -> Figure:
    frame, times = _frame(result, steps), result.timeline.labels
    columns = round(_PIXELS / max(frame.aspect, 1))
    view = View(frame.projection, frame.bounds, (round(columns * frame.aspect), columns))
    labels, rows = spoken(times), []
    for step in steps:
        row = _row(result, step, view, labels[step])
        if date := dates.get(times[step]):
            row.observed = pictures.observed(view, date, date.read())
        rows.append(row)
    return draw_dates(frame, rows, metadata.at_times(field, times), len(times))


def _frame(result: Result, steps: list[int]) -> BaseMap | PlainMap:
    """Return a base map around the places that have values."""
    grid = result.locator.grid
    if not result.on_earth:
        ends = [
            np.sort(axis)[[0, -1]] + np.ptp(axis) / len(axis) * np.array([-0.5, 0.5])
            for axis in (grid.x, grid.y)
        ]
        (left, right), (bottom, top) = ends
        across, up = grid.dims if grid.transposed else grid.dims[::-1]
        return PlainMap(Projection(grid.crs), (left, bottom, right, top), (across, up))
    lon, lat = result.mapped_places(steps)
    if not len(lon):
        raise InputError("The result has no value to draw at these times. Choose another time.")
    extent = DataExtent(lon, lat, len(lon)).extent
    projection, (left, bottom, right, top) = extent.projection, extent.area.bounds
    side, per_km = longer_side(extent.area.bounds), projection.units_per_km
    # A grid's cells reach past their centres, a dot needs room, and a lone place surroundings.
    reach = 0.03 * side if result.is_points else min(0.6 * extent.spacing_km * per_km, side / 4)
    reach = reach or 100 * per_km
    return BaseMap(projection, (left - reach, bottom - reach, right + reach, top + reach))


def _row(result: Result, step: int, view: View, label: str) -> DateRow:
    """Picture one time, reading a tile at a time."""
    shown: dict[str, Any] = {name: view.raster() for name in ("observed", "mean", "width")}
    outliers, holds_observations = [np.empty((2, 0))], False
    for tile in result.tiles(step):
        blocks = result.read(step, tile)
        blocks["width"] = blocks["upper"] - blocks["lower"]
        holds_observations |= bool(np.isfinite(blocks.get("observed", np.nan)).any())
        if "outlier" in blocks:
            outliers.append(np.array(result.places(tile, blocks["outlier"] == 1)))
        if not result.is_points:
            view.copy(result.locator, tile, blocks, shown)
            continue
        lon, lat = result.places(tile)
        for name in shown.keys() & blocks.keys():
            shown[name] = pictures.listed(view, result.locator, lon, lat, blocks[name])
    observed = shown["observed"] if holds_observations else None
    return DateRow(label, observed, shown["mean"], shown["width"], np.hstack(outliers))


def _draw_series(
    result: Result, steps: list[int], at: ArrayLike, field: dict, dates: dict[str, Date]
) -> Figure:
    if len(result.timeline.labels) < 2:
        raise InputError("at draws a series, but the result has only one time. Leave it out.")
    times = [result.timeline.labels[step] for step in steps]
    places = []
    for wanted in as_places(at, result.on_earth):
        place, series = _series_at(result, steps, wanted)
        if dates:
            series["observed"] = np.array([_observed_at(dates.get(time), place) for time in times])
        title = f"x {place[0]:.7g}, y {place[1]:.7g}"
        if result.on_earth:
            title = f"{degrees_text(place[1], 1, 3)}, {degrees_text(place[0], 0, 3)}"
        places.append((title if result.label is None else result.label, series))
    label = with_units(field["long_name"] or field["variable"], field["units"])
    label = label if len(label) < 27 else with_units(field["variable"], field["units"])
    timeline = Times(times, result.timeline.calendar)
    return draw_places(timeline, places, label, metadata.heading(field), field["interval"])


def as_places(at: Any, on_earth: bool = True) -> np.ndarray:
    """Return one pair, or a few, as rows. Each may be text, as in "-64.2,-31.4"."""
    try:
        given = [at] if isinstance(at, str) else list(at)
        parts = [part.split(",") if isinstance(part, str) else part for part in given]
        pairs = np.atleast_2d(np.asarray(parts, float))
    except (TypeError, ValueError):
        pairs = np.empty(0)
    limits = (360, 90) if on_earth else np.inf
    if pairs.shape[1:] != (2,) or len(pairs) > FEW_PLACES or not (np.abs(pairs) <= limits).all():
        raise InputError(f"at is {at!r}. Give (lon, lat), or a list of up to {FEW_PLACES} such.")
    return pairs


def _series_at(result: Result, steps: list[int], wanted: np.ndarray) -> tuple[np.ndarray, dict]:
    """Return the result's place for the one `wanted`, and each variable there through time."""
    if result.is_points:
        distinct = result.distinct_places
        place = distinct[NearestPoint(*distinct.T).query(*wanted)[1]]
        is_there = (np.column_stack(result.locator.grid.lonlat()) == place).all(axis=1)
        rows = [index[is_there[index]][:1] for step in steps for (index,) in result.tiles(step)]
        tiles: list[Any] = [(row,) if len(row) else None for row in rows]
    else:
        (cell,) = result.locator.find(*wanted[:, None])
        if cell < 0:
            raise InputError(
                f"at is ({wanted[0]:g}, {wanted[1]:g}), which is off the result's grid. "
                "Give longitude first."
            )
        tile = tuple(slice(at, at + 1) for at in divmod(int(cell), result.locator.grid.shape[1]))
        place, tiles = np.ravel(result.places(tile)), [tile] * len(steps)
    series = {name: np.full(len(steps), np.nan) for name in ("mean", "lower", "upper")}
    for position, (step, part) in enumerate(zip(steps, tiles, strict=True)):
        for name, block in result.read(step, part).items() if part else ():
            series.setdefault(name, np.full(len(steps), np.nan))[position] = block.item()
    return place, series


def _observed_at(date: Date | None, place: np.ndarray) -> float:
    """Return what was observed in the pixel that holds a place, or at that very place."""
    if date is None or not (obs := date.read()).count:
        return np.nan
    for number, scene in enumerate(date.scenes):
        if len(scene.locator.grid.dims) == 2:
            pixels, values = date.valid_pixels(obs, number)
            found = values[pixels == scene.locator.find(*place[:, None])]
        else:
            lon, lat, values = (np.asarray(obs.columns[key]) for key in ("lon", "lat", "value"))
            found = values[NearestPoint(*place[:, None]).query(lon, lat)[0] < _SAME_PLACE_KM]
        if len(found):
            return float(found.mean())
    return np.nan
