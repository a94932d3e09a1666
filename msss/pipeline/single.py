"""A run on one scene, from reading to the report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from msss import __version__
from msss.pipeline.fitting import map_model
from msss.pipeline.footprint import cell_means, longer_side, units_per_km
from msss.pipeline.map_grid import MapGrid
from msss.pipeline.metadata import heading
from msss.pipeline.outputs import REPORT, SUMMARY, file_stems, grid_names, write_summary
from msss.pipeline.sample import Sample
from msss.report import diagnostics
from msss.report.frame import Frame, Raster
from msss.report.panels import WIDTH_COLOURS, ColourScale, Panel, draw_maps
from msss.report.report import shown_units, value_label, write_report
from msss.runtime.progress import Progress

if TYPE_CHECKING:
    from msss.config import Config

_FIGURES = (
    "overview",
    "prediction",
    "interval",
    "resolution",
    "observations",
    "calibration",
    "distance",
    "trace",
)


def output_names(config: Config) -> list[str]:
    """Return every file that `run_scene` may write."""
    models = [f"{stem}.model.nc" for stem in file_stems(config.models).values()]
    figures = [f"{name}.png" for name in _FIGURES]
    return [*grid_names(config).values(), *models, *figures, REPORT, SUMMARY]


def run_scene(
    config: Config, paths: list[str], folder: Path, progress: Progress, truth: dict | None = None
) -> dict[str, Any]:
    """Write a whole run into `folder`, and return its summary.

    `truth` holds the covariate effects that synthetic data were made with.
    """
    progress("Reading")
    sample = Sample(config, paths)
    cells = MapGrid(config, sample)
    summary: dict[str, Any] = {
        "msss_version": __version__,
        "title": heading(sample.design.attrs, config.title),
    }
    summary |= sample.describe() | {"seed": config.seed, "grid": cells.tiling.describe(cells.grid)}
    if truth:
        summary["true_effects"] = truth

    records, pictures, traces = {}, {}, {}
    for name, stem in file_stems(config.models).items():
        files = {"grid": grid_names(config)[name], "model": f"{stem}.model.nc"}
        mapped = map_model(config, name, sample, cells, folder / files["grid"], progress)
        mapped.model.save(folder / files["model"])
        records[name], pictures[name] = mapped.record | {"files": files}, mapped.pictures
        traces[name] = mapped.model.trace_
        del mapped  # frees the posterior before the next fit
    summary |= {"models": records, "config": config.resolved()}

    progress("Drawing")
    _draw_maps(folder, summary, sample, pictures)
    if any(map(len, traces.values())):
        diagnostics.draw_trace(folder / "trace.png", traces, summary["title"])
    if sample.held_out:
        diagnostics.draw_calibration(folder / "calibration.png", records, summary["title"])
        units = shown_units(summary)
        diagnostics.draw_distance(folder / "distance.png", records, units, summary["title"])
    write_report(folder / REPORT, "scene.html", summary)
    write_summary(folder, summary)
    return summary


def _draw_maps(
    folder: Path, summary: dict, sample: Sample, pictures: dict[str, dict[str, Raster]]
) -> None:
    def panels(layer: str) -> list[Panel]:
        return [
            Panel(
                name,
                own[layer],
                f"{summary['models'][name]['knots']:,.0f} knots" * (layer == "depth"),
            )
            for name, own in pictures.items()
        ]

    def rasters(panels: list[Panel]) -> list[Raster]:
        return [panel.raster for panel in panels]

    means, widths, depths, observed = *map(panels, ("mean", "width", "depth")), _observed(sample)
    frame = Frame(means[0].raster.projection, means[0].raster.bounds)
    units = f" ({shown_units(summary)})" if shown_units(summary) else ""
    # The observations set the scale, so that a model which swings wildly in a gap cannot.
    values = ColourScale.spanning(value_label(summary), rasters(observed))
    width = ColourScale.spanning(
        f"Width of the 95% interval{units}", rasters(widths), WIDTH_COLOURS, log=True
    )
    levels = ColourScale.counting("Levels of the tree in use (1: roots only)", rasters(depths))
    title, blocks = summary["title"], sample.held_out_blocks()
    held = "Outlined squares are held out." if blocks is not None else ""
    unseen = "Held-out blocks are gaps here." if blocks is not None and not sample.refits else ""

    shrunk = [panel for panel in means if summary["models"][panel.title]["unselected"] == "shrink"]
    main = (shrunk or means)[0]
    pooled = observed if len(observed) == 1 else _observed(sample, apart=False)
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


def _observed(sample: Sample, apart: bool = True) -> list[Panel]:
    """Picture the kept observations; with `apart`, a panel for each of a few satellites."""
    bounds, projection = sample.hull.bounds, sample.projection
    side, spacing = (
        longer_side(bounds),
        sample.mapped_footprint.spacing_km * units_per_km(projection),
    )
    satellites = sample.obs.attrs.get("satellites", [])
    views = {"Observations": slice(None)}
    if apart and 2 <= len(satellites) <= 4:
        seen_from = sample.obs["satellite_lon"].data
        views = {
            f"Seen from {abs(lon):g}°{'W' if lon < 0 else 'E'}": seen_from == lon
            for lon in sorted(satellites)
        }
    # Cells wider than the spacing leave no false gaps between neighbouring pixels.
    cell = float(np.clip(1.5 * spacing * np.sqrt(len(views)), side / 1200, side / 100))
    if sample.count < 20_000:
        cell = max(cell, side / 250)  # a lone station stays visible
    x, y = sample.X[:, 0], sample.X[:, 1]
    return [
        Panel(title, cell_means(x[rows], y[rows], sample.y[rows], bounds, cell, projection))
        for title, rows in views.items()
    ]
