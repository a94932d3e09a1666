"""The outputs of a series: time-stacked grids, a table of scores and contact sheets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import netCDF4
import numpy as np
import pandas as pd

from msss import __version__
from msss.io import NETCDF_LOCK, Grid, write_grid
from msss.io.formats.tables import write_csv
from msss.pipeline.fitting import grid_attributes
from msss.pipeline.map_grid import Tiling, picture_step, variables
from msss.pipeline.metadata import heading
from msss.pipeline.outputs import REPORT, SUMMARY, file_stems, grid_names, write_summary
from msss.pipeline.validation import SCORES
from msss.report.diagnostics import draw_series_scores
from msss.report.frame import Frame
from msss.report.panels import ColourScale, Panel, draw_maps
from msss.report.report import shown_units, value_label, write_report
from msss.runtime.progress import Progress

if TYPE_CHECKING:
    from msss.config import Config

MAX_SHEET_PANELS = 36
_THUMBNAIL_PIXELS = 700
_BOOKKEEPING = ("msss_version", "key", "centers", "sizes", "folder")
_FIT_COLUMNS = ("knots", "depth", "iterations", "converged", "seconds")


def output_names(config: Config) -> list[str]:
    """Return every file that `write_series` may write."""
    sheets = _sheet_names(config).values()
    return [*grid_names(config).values(), *sheets, "scores.csv", "scores.png", REPORT, SUMMARY]


def write_series(
    config: Config,
    tiling: Tiling,
    results: list[dict],
    unplaced: list[dict],
    reused: int,
    folder: Path,
    progress: Progress,
) -> dict[str, Any]:
    """Write the outputs of a series into `folder`, from each scene's record; return the summary."""
    results = _refuse_other_fields(results)
    good = [result for result in results if "error" not in result]
    failures = [{key: row[key] for key in ("scene", "error")} for row in results if "error" in row]
    centers = np.array([result["centers"] for result in good])
    grid = tiling.grid((*centers[:, :2].min(axis=0), *centers[:, 2:].max(axis=0)))
    field = {key: good[0][key] for key in ("variable", "long_name", "units", "quality")}
    field["synthetic"] = any(result["synthetic"] for result in good)
    summary = {"msss_version": __version__, "title": heading(field, config.title)} | field
    summary |= {
        "seed": config.seed,
        "grid": tiling.describe(grid),
        "reused": reused,
        "failures": failures + unplaced,
        "scenes": [{key: row[key] for key in row if key not in _BOOKKEEPING} for row in good],
        "sheets": _sheet_names(config),
        "config": config.resolved(),
    }

    sheets = {}
    for name, stem in file_stems(config.models).items():
        path, attrs = folder / grid_names(config)[name], grid_attributes(config, name, field)
        times = [result["time"] for result in results]
        with write_grid(path, grid, variables(field), attrs=attrs, times=times) as out:
            for index, result in enumerate(results):
                progress(f"Stacking {name}", len(results))
                if "error" not in result:
                    with _opened(result["folder"] / f"{stem}.nc") as tile:
                        for rows, block in _pasted(tile, result, grid, tiling, variables(field)):
                            out.write(rows, block, time=index)
        shown = np.unique(np.linspace(0, len(good) - 1, MAX_SHEET_PANELS).round().astype(int))
        sheets[name] = [_thumbnail(good[index], stem, tiling) for index in shown]

    progress("Drawing")
    _draw_sheets(folder, summary, sheets, Frame(tiling.projection, _edges(grid, tiling)))
    if any(model["scores"] for result in good for model in result["models"].values()):
        draw_series_scores(folder / "scores.png", good, shown_units(summary), summary["title"])
    _write_scores(folder / "scores.csv", results + unplaced)
    write_report(folder / REPORT, "series.html", summary)
    write_summary(folder, summary)
    return summary


def _sheet_names(config: Config) -> dict[str, str]:
    return {name: f"contact-sheet-{stem}.png" for name, stem in file_stems(config.models).items()}


def _refuse_other_fields(results: list[dict]) -> list[dict]:
    """Fail any scene whose variable or units are not the series' usual ones."""

    def field(result: dict) -> str:
        return f"{result['variable']!r} in {result['units']!r}"

    usual = Counter(field(row) for row in results if "error" not in row).most_common(1)[0][0]
    return [
        row | {"error": f"It holds {field(row)}, but the series holds {usual}."}
        if "error" not in row and field(row).casefold() != usual.casefold()
        else row
        for row in results
    ]


@contextmanager
def _opened(path: Path) -> Iterator[netCDF4.Dataset]:
    with NETCDF_LOCK, netCDF4.Dataset(path) as tile:
        tile.set_auto_mask(False)
        yield tile


def _pasted(
    tile: netCDF4.Dataset, result: dict, grid: Grid, tiling: Tiling, names: Any
) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
    """Yield the blocks of `grid` that a scene's own, perhaps smaller, grid reaches."""
    height, width = tile["mean"].shape
    left = round((result["centers"][0] - grid.x[0]) / tiling.spacing)
    top = round((grid.y[0] - result["centers"][3]) / tiling.spacing)
    for rows in grid.row_blocks():
        first, last = max(rows.start, top), min(rows.stop, top + height)
        if first < last:
            margins = (first - rows.start, rows.stop - last), (left, grid.shape[1] - left - width)
            parts = {name: tile[name][first - top : last - top] for name in names}
            yield (
                rows,
                {name: np.pad(parts[name], margins, constant_values=np.nan) for name in names},
            )


def _thumbnail(result: dict, stem: str, tiling: Tiling) -> Panel:
    grid = tiling.grid(result["centers"])
    step = picture_step(grid, _THUMBNAIL_PIXELS)
    with _opened(result["folder"] / f"{stem}.nc") as tile:
        values = tile["mean"][step // 2 :: step, step // 2 :: step]
    return Panel(result["scene"], tiling.picture(values, grid, step))


def _edges(grid: Grid, tiling: Tiling) -> tuple[float, float, float, float]:
    half = tiling.spacing / 2
    return grid.x[0] - half, grid.y[-1] - half, grid.x[-1] + half, grid.y[0] + half


def _draw_sheets(folder: Path, summary: dict, sheets: dict[str, list[Panel]], frame: Frame) -> None:
    rasters = [panel.raster for panels in sheets.values() for panel in panels]
    scale = ColourScale.spanning(value_label(summary), rasters)
    for name, panels in sheets.items():
        note = f"Predictive mean, {len(panels)} of {len(summary['scenes'])} scenes."
        title = summary["title"] + f": {name}" * (len(sheets) > 1)
        draw_maps(folder / summary["sheets"][name], frame, panels, scale, heading=title, note=note)


def _write_scores(path: Path, results: list[dict]) -> None:
    by_kind = [f"{kind}_{score}" for kind in ("random", "blocks") for score in SCORES]
    columns = ["time", "model", "observations", *_FIT_COLUMNS, *SCORES, *by_kind, "error"]
    rows = []
    for result in results:
        if "error" in result:
            rows.append({"time": result.get("time"), "error": result["error"]})
            continue
        for name, model in result["models"].items():
            row = {key: result[key] for key in ("time", "observations")}
            row |= {"model": name} | {key: model[key] for key in _FIT_COLUMNS}
            for kind, held in model["holdouts"].items():
                row |= {f"{kind}_{score}": value for score, value in held["scores"].items()}
            rows.append(row | (model["scores"] or {}))
    write_csv(path, pd.DataFrame(rows, columns=columns).convert_dtypes())
