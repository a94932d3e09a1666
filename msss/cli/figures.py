"""A run's figures and its table of scores."""

import gc
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from matplotlib.figure import Figure

from msss.cli.album import Album
from msss.data.observations import Observations
from msss.data.times import Times
from msss.io.dates import Date
from msss.io.tables.files import write_csv
from msss.report import diagnostics, pictures, series, style, zone_means
from msss.report.base_map import BaseMap
from msss.report.dated_maps import MOST_ROWS, DateRow, draw_dates, spread, value_label
from msss.report.panels import ColourScale, Panel, draw_maps, with_units
from msss.report.pictures import NOTHING, Picture
from msss.report.report import in_time_order, knots_in_words, main_model
from msss.runtime.parallel import meanwhile
from msss.studies.scene_truth import Comparison
from msss.validation.holdout import IN_SPACE, KINDS
from msss.validation.scoring import NEAREST, SCORES

_FIT_COLUMNS = ("knots", "depth", "iterations", "converged", "seconds")

#: Figures as they are drawn, with the names of their PNG files.
Figures = Iterator[tuple[str, Figure]]


def write_figures(folder: Path, figures: Figures, format: str) -> None:
    """Write each figure as a PNG, for the report, and also in `format` if that is another."""
    written = None
    for name, canvas in figures:
        if format != "png":
            style.save(canvas, (folder / name).with_suffix(f".{format}"))
        # matplotlib draws on one thread only, but another can compress the picture meanwhile.
        write = style.rendered(canvas, folder / name)
        if written:
            written()
        written = meanwhile(write)
        gc.collect()  # a figure is full of cycles, and holds tens of megabytes
    if written:
        written()


def scene_figures(
    summary: dict,
    album: Album,
    date: Date,
    held_out: shapely.Geometry | None,
    traces: dict,
    truth: Comparison | None,
) -> Figures:
    """Draw the figures of a run on one scene. `held_out` outlines what was hidden."""
    yield from _scene_maps(summary, album, date, held_out, truth)
    title = summary["title"]
    if any(map(len, traces.values())):
        yield "trace.png", diagnostics.draw_trace(traces, title)
    yield from _validation(summary, summary)


def series_figures(
    summary: dict, album: Album, timeline: Times, observed: Mapping[str, Picture]
) -> Figures:
    """Draw a series: a few dates in full, contact sheets, and every date's scores."""
    frame, title = BaseMap(album.view.projection, album.view.bounds), summary["title"]
    labels = album.labels
    failed = {failure.get("time") for failure in summary["failures"]}
    main = album.pictures[name := main_model(summary["scenes"][0]["models"])]
    rows = []
    for time in spread([time for time in album.times if time not in failed], MOST_ROWS):
        maps, outliers = (main[time]["mean"], main[time]["width"]), album.outliers[name, time]
        rows.append(DateRow(labels[time], observed.get(time), *maps, outliers))
    several = len(album.pictures) > 1
    if rows:
        heading = title + f": {name}" * several
        yield "overview.png", draw_dates(frame, rows, summary, len(labels), heading)

    def layers(layer: str) -> list[Picture]:
        return [maps[layer] for model in album.pictures.values() for maps in model.values()]

    def sheet(maps: Mapping[str, Picture], scale: ColourScale, what: str, heading: str) -> Figure:
        panels = []
        for time in album.times:
            picture = maps.get(time, NOTHING)
            is_empty = not np.isfinite(picture.values).any()
            remark = "" if not is_empty else "failed" if time in failed else "none"
            panels.append(Panel(labels[time].removesuffix(" UTC"), picture, scale, remark))
        share = "all" if len(panels) == len(labels) else f"{len(panels)}, evenly spread, of the"
        clock = " Times are UTC." * labels[album.times[0]].endswith("UTC")
        gaps = " The inputs skip some dates." * bool(summary["breaks"])
        note = f"{what}, on {share} {len(labels):,} dates.{gaps}{clock}"
        return draw_maps(frame, panels, heading=heading, note=note)

    values = ColourScale.spanning(value_label(summary), [*observed.values()] or layers("mean"))
    widths = ColourScale.widths(summary["units"], summary["interval"], layers("width"))
    yield "observations.png", sheet(observed, values, "Observations", title)
    for name, model in album.pictures.items():
        means, spans = ({time: model[time][key] for time in model} for key in ("mean", "width"))
        heading = title + f": {name}" * several
        yield summary["sheets"][name], sheet(means, values, "Predictive mean", heading)
        yield summary["interval_sheets"][name], sheet(spans, widths, "Interval width", heading)
    about = summary["units"], title, summary["interval"]
    yield "scores.png", series.draw_scores(timeline, summary["scenes"], *about)
    yield from _validation(summary, summary["overall"])


def zone_figures(summary: dict, zones: pd.DataFrame | None, timeline: Times) -> Figures:
    """Draw the zonal means, if there are any."""
    if zones is None or zones["mean"].isna().all():
        return
    about = value_label(summary), summary["title"], summary["interval"]
    if "time" in zones:
        yield "zones.png", zone_means.draw_zone_series(zones, timeline, *about)
    else:
        yield "zones.png", zone_means.draw_zones(zones, *about)


def write_scores(path: Path, summary: dict) -> None:
    """Write a row for each scene of a series and each model, and one for each failure."""
    kinds = dict.fromkeys(
        kind for kind in (*IN_SPACE, summary["overall"]["holdout"]["kind"]) if kind in KINDS
    )
    by_kind = [f"{kind}_{score}" for kind in kinds for score in SCORES]
    columns = ["time", "model", "observations", *_FIT_COLUMNS, *SCORES, *by_kind, "error"]
    rows = []
    for scene in summary["scenes"]:
        for name, model in scene["models"].items():
            row = {"time": scene["time"], "observations": scene["observations"], "model": name}
            for kind, held in model["holdouts"].items():
                row |= {f"{kind}_{score}": value for score, value in held["scores"].items()}
            rows.append(row | {key: model[key] for key in _FIT_COLUMNS} | (model["scores"] or {}))
    rows += summary["failures"]
    write_csv(path, pd.DataFrame(in_time_order(rows), columns=columns).convert_dtypes())


def _validation(summary: dict, scored: dict) -> Figures:
    """Draw the scores of one scene or, pooled, of a series."""
    models = {name: model for name, model in scored["models"].items() if model["holdouts"]}
    tests = {"Held out": models} if models else {}
    if models:
        yield "calibration.png", diagnostics.draw_calibration(models, summary["title"])
    if "truth" in summary:
        tests = {"Truth under the clouds": summary["truth"]["models"]} | tests
    if tests:
        about = summary["units"], summary["title"], summary["interval"]
        yield "distance.png", diagnostics.draw_distance(tests, *about)


def _scene_maps(
    summary: dict,
    album: Album,
    date: Date,
    held_out: shapely.Geometry | None,
    truth: Comparison | None,
) -> Figures:
    frame, obs = BaseMap(album.view.projection, album.view.bounds), date.read()
    maps = {name: by_time[date.time] for name, by_time in album.pictures.items()}
    records, main = summary["models"], main_model(summary["models"])

    def drawn(
        panels: list[Panel], note: str = "", outlines: shapely.Geometry | None = None
    ) -> Figure:
        return draw_maps(frame, panels, heading=summary["title"], note=note, outlines=outlines)

    def each(layer: str) -> list[Picture]:
        return [layers[layer] for layers in maps.values()]

    pooled = pictures.observed(album.view, date, obs)
    # The observations set the scale, so that a model which swings wildly in a gap cannot.
    values = ColourScale.spanning(value_label(summary), [pooled])
    true = [Panel("Truth", truth.field, values)] if truth else []
    mean = Panel("Predictive mean", maps[main]["mean"], values, main * (len(maps) > 1))
    outliers = album.outliers[main, date.time]
    seen = Panel("Observations", pooled, values, outliers=outliers)
    note = "Red marks are outliers that were set aside." * bool(outliers.size)
    yield "overview.png", drawn([seen, mean, *true], note)
    means = [Panel(name, layers["mean"], values) for name, layers in maps.items()]
    yield "prediction.png", drawn([*means, *true], "Predictive mean.")

    holdout = summary["holdout"]
    is_partial = holdout["training"] < summary["observations"] and not holdout["refit"]
    widths = ColourScale.widths(summary["units"], summary["interval"], each("width"))
    panels = [Panel(name, layers["width"], widths) for name, layers in maps.items()]
    yield "interval.png", drawn(panels, "What was held out is a gap here." * is_partial)

    levels = ColourScale.counting("Levels of the tree in use (1: roots only)", each("depth"))
    panels = [
        Panel(name, maps[name]["depth"], levels, knots_in_words(records[name])) for name in maps
    ]
    yield "resolution.png", drawn(panels)

    views = _by_satellite(obs) or {"Observations": pooled}
    panels = [Panel(title, picture, values) for title, picture in views.items()]
    note = "Outlined squares are held out." * (held_out is not None)
    yield "observations.png", drawn(panels, note, outlines=held_out)

    if truth:
        hidden = Panel("Its part that no satellite saw", truth.clouded, values)
        yield "truth.png", drawn([Panel("The true field", truth.field, values), hidden])
        scores, units = summary["truth"], summary["units"]
        errors = ColourScale.errors(with_units("Mean minus truth", units), truth.errors.values())
        methods = [(name, truth.errors[name], scores["models"][name]["scores"]) for name in maps]
        methods += [(f"Baseline: {NEAREST}", truth.baseline_errors, scores["baselines"][NEAREST])]
        panels = [
            Panel(name, picture, errors, f"RMSE under clouds {score['mse'] ** 0.5:#.3g}")
            for name, picture, score in methods
        ]
        yield "error.png", drawn(panels)


def _by_satellite(obs: Observations) -> dict[str, Picture]:
    """Picture what each of a few satellites saw."""
    if not 2 <= len(satellites := obs.counts.satellites) <= 4:
        return {}
    values, seen_from = obs.columns["value"], obs.columns["satellite_lon"]
    return {
        f"Seen from {abs(lon):g}°{'W' if lon < 0 else 'E'}": pictures.scattered(
            obs.data_extent, values, seen_from == lon, 1 / len(satellites)
        )
        for lon in sorted(satellites)
    }
