"""A run's figures and its table of scores."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from msss.geo.raster import Raster, cell_means, longer_side
from msss.io.dates import Observations
from msss.io.formats.tables import write_csv
from msss.io.grid import Grid
from msss.io.pixels import Tile
from msss.mapping.holdout import KINDS, Split
from msss.mapping.predictions import Blocks, Moment
from msss.mapping.targets import Target
from msss.mapping.validation import SCORES
from msss.report import diagnostics
from msss.report.base_map import BaseMap
from msss.report.panels import WIDTH_COLOURS, ColourScale, Panel, draw_maps
from msss.report.report import shown_units, value_label

MAX_SHEET_PANELS = 36
_PICTURE_PIXELS, _THUMBNAIL_PIXELS = 1400, 700
_FIT_COLUMNS = ("knots", "depth", "iterations", "converged", "seconds")

#: For some times, a picture of each of "mean", "width" and "depth", or in a series of the first.
Pictures = dict[str, dict[str, Raster]]


class Album:
    """Pictures of each model's maps on a `target`, taken as they are written.

    They show every few cells of `plane`, a north-up grid that may be the target itself.
    """

    def __init__(self, target: Target, plane: Target, is_series: bool) -> None:
        assert plane.projection is not None
        self.pictures: dict[str, Pictures] = {}
        self._layers = ["mean"] if is_series else ["mean", "width", "depth"]
        grid, most = plane.grid, _THUMBNAIL_PIXELS if is_series else _PICTURE_PIXELS
        step = min(math.ceil(max(grid.shape) / most), *grid.shape)
        rows, columns = (np.arange(step // 2, size, step) for size in grid.shape)
        side, self._shape = grid.x[1] - grid.x[0], (len(rows), len(columns))
        left, top = grid.x[0] - side / 2, grid.y[0] + side / 2
        bounds = (left, top - len(rows) * step * side, left + len(columns) * step * side, top)
        self.bounds, self.projection = bounds, plane.projection
        if target is plane:
            pixels = np.add.outer(rows * grid.shape[1], columns).ravel()
        else:
            lon, lat = Grid.regular(grid.x[columns], grid.y[rows], grid.crs).lonlat()
            pixels = target.locator.find(lon.ravel(), lat.ravel())
        self._rows, self._columns = np.divmod(pixels, target.locator.grid.shape[1])

    def blank(self, times: list[str]) -> Pictures:
        """Return empty pictures for as many of the times as a contact sheet holds."""
        picks = np.linspace(0, len(times) - 1, MAX_SHEET_PANELS * bool(times)).round().astype(int)
        return {
            times[index]: {
                layer: Raster(np.full(self._shape, np.nan, "f4"), self.bounds, self.projection)
                for layer in self._layers
            }
            for index in np.unique(picks)
        }

    def watching(
        self, predictions: Iterable[tuple[Moment, Tile, Blocks]], pictures: Pictures
    ) -> Iterator[tuple[Moment, Tile, Blocks]]:
        """Pass predictions on, and copy their share into the pictures."""
        for moment, tile, blocks in predictions:
            if moment.time in pictures and "mean" in blocks:
                rows, columns = self._rows - tile[0].start, self._columns - tile[1].start
                height, width = blocks["mean"].shape
                own = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
                seen = {name: block[rows[own], columns[own]] for name, block in blocks.items()}
                seen["width"] = seen["upper"] - seen["lower"]
                for layer, raster in pictures[moment.time].items():
                    raster.values.reshape(-1)[own] = seen[layer]
            yield moment, tile, blocks


def draw_scene(
    folder: Path, summary: dict, album: Album, obs: Observations, split: Split, traces: dict
) -> None:
    """Draw the figures of a run on one scene."""
    records, title = summary["models"], summary["title"]
    _draw_maps(folder, summary, album, obs, split)
    if any(map(len, traces.values())):
        diagnostics.draw_trace(folder / "trace.png", traces, title)
    if summary["holdout"]["training"] < summary["observations"]:
        diagnostics.draw_calibration(folder / "calibration.png", records, title)
        diagnostics.draw_distance(folder / "distance.png", records, shown_units(summary), title)


def draw_series(folder: Path, summary: dict, album: Album, labels: dict[str, str]) -> None:
    """Draw a contact sheet for each model of a series, and its scores."""
    scenes, frame = summary["scenes"], BaseMap(album.projection, album.bounds)
    sheets = {
        name: [Panel(labels[time], own["mean"]) for time, own in pictures.items()]
        for name, pictures in album.pictures.items()
    }
    rasters = [panel.raster for panels in sheets.values() for panel in panels]
    scale = ColourScale.spanning(value_label(summary), rasters)
    for name, panels in sheets.items():
        note = f"Predictive mean, {len(panels)} of {len(scenes)} scenes."
        title = summary["title"] + f": {name}" * (len(sheets) > 1)
        draw_maps(folder / summary["sheets"][name], frame, panels, scale, heading=title, note=note)
    if any(model["scores"] for scene in scenes for model in scene["models"].values()):
        units = shown_units(summary)
        diagnostics.draw_series_scores(folder / "scores.png", scenes, units, summary["title"])


def write_scores(path: Path, summary: dict) -> None:
    """Write a row for each scene of a series and each model, and one for each failure."""
    by_kind = [f"{kind}_{score}" for kind in KINDS for score in SCORES]
    columns = ["time", "model", "observations", *_FIT_COLUMNS, *SCORES, *by_kind, "error"]
    rows = []
    for scene in summary["scenes"]:
        for name, model in scene["models"].items():
            row = {"time": scene["time"], "observations": scene["observations"], "model": name}
            for kind, held in model["holdouts"].items():
                row |= {f"{kind}_{score}": value for score, value in held["scores"].items()}
            rows.append(row | {key: model[key] for key in _FIT_COLUMNS} | (model["scores"] or {}))
    rows += summary["failures"]
    rows.sort(key=lambda row: ("time" not in row, len(row.get("time", "")), row.get("time", "")))
    write_csv(path, pd.DataFrame(rows, columns=columns).convert_dtypes())


def _draw_maps(folder: Path, summary: dict, album: Album, obs: Observations, split: Split) -> None:
    def panels(layer: str) -> list[Panel]:
        return [
            Panel(
                name,
                own[layer],
                f"{summary['models'][name]['knots']:,.0f} knots" * (layer == "depth"),
            )
            for name, pictures in album.pictures.items()
            for own in pictures.values()
        ]

    def rasters(panels: list[Panel]) -> list[Raster]:
        return [panel.raster for panel in panels]

    means, widths, depths, observed = *map(panels, ("mean", "width", "depth")), _observed(obs)
    frame = BaseMap(album.projection, album.bounds)
    units = f" ({shown_units(summary)})" if shown_units(summary) else ""
    # The observations set the scale, so that a model which swings wildly in a gap cannot.
    values = ColourScale.spanning(value_label(summary), rasters(observed))
    width = ColourScale.spanning(
        f"Width of the 95% interval{units}", rasters(widths), WIDTH_COLOURS, log=True
    )
    levels = ColourScale.counting("Levels of the tree in use (1: roots only)", rasters(depths))
    title, blocks = summary["title"], split.block_edges(obs)
    held = "Outlined squares are held out." if blocks is not None else ""
    unseen = "Held-out blocks are gaps here." if held and not summary["holdout"]["refit"] else ""

    shrunk = [panel for panel in means if summary["models"][panel.title]["unselected"] == "shrink"]
    main = (shrunk or means)[0]
    pooled = observed if len(observed) == 1 else _observed(obs, apart=False)
    pair = [*pooled, Panel("Predictive mean", main.raster, main.title * (len(means) > 1))]
    draw_maps(folder / "overview.png", frame, pair, values, heading=title)
    draw_maps(
        folder / "prediction.png", frame, means, values, heading=title, note="Predictive mean."
    )
    draw_maps(folder / "interval.png", frame, widths, width, heading=title, note=unseen)
    draw_maps(folder / "resolution.png", frame, depths, levels, heading=title)
    draw_maps(
        folder / "observations.png",
        frame,
        observed,
        values,
        heading=title,
        note=held,
        outlines=blocks,
    )


def _observed(obs: Observations, apart: bool = True) -> list[Panel]:
    """Picture the kept observations; with `apart`, a panel for each of a few satellites."""
    extent, satellites = obs.footprint.extent, obs.tally.satellites
    bounds, projection = extent.area.bounds, extent.projection
    side, spacing = longer_side(bounds), extent.spacing_km * projection.units_per_km
    views = {"Observations": slice(None)}
    if apart and 2 <= len(satellites) <= 4:
        seen_from = obs.columns["satellite_lon"]
        views = {
            f"Seen from {abs(lon):g}°{'W' if lon < 0 else 'E'}": seen_from == lon
            for lon in sorted(satellites)
        }
    # Cells wider than the spacing leave no false gaps between neighbouring pixels.
    cell = float(np.clip(1.5 * spacing * np.sqrt(len(views)), side / 1200, side / 100))
    if obs.count < 20_000:
        cell = max(cell, side / 250)  # a lone station stays visible
    (x, y), values = obs.footprint.plane(), obs.columns["value"]
    return [
        Panel(title, cell_means(x[rows], y[rows], values[rows], bounds, cell, projection))
        for title, rows in views.items()
    ]
