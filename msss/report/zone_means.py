"""The figure of a run's zonal means."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from msss.data.times import Times
from msss.predict.metadata import percent
from msss.report.dated_maps import spread
from msss.report.diagnostics import model_line
from msss.report.series import TimeLines
from msss.report.style import figure, letter
from msss.runtime.text import shortened

_MOST_ZONES, _MOST_SERIES = 60, 12


def draw_zones(table: pd.DataFrame, label: str, heading: str, level: float) -> Figure:
    """Draw each model's mean and interval in each zone, in order of size."""
    zones, note = _ranked(table, _MOST_ZONES)
    models = dict(list(table.groupby("model", sort=False)))
    height = 1.6 + len(zones) * (0.11 + 0.035 * len(models))
    with figure((8.0, height)) as canvas:
        axes = canvas.subplots()
        for index, of_model in enumerate(models.values()):
            means = of_model.set_index("zone").reindex(zones)
            rows = np.arange(len(zones)) + 0.7 * ((index + 0.5) / len(models) - 0.5)
            look = model_line(index)
            axes.hlines(rows, means["lower"], means["upper"], color=look["color"], lw=1)
            axes.plot(means["mean"], rows, ls="", ms=2.8, **look)
        axes.set_yticks(range(len(zones)), [shortened(str(zone), 26) for zone in zones], size=7.5)
        axes.set(ylim=(-0.7, len(zones) - 0.3), xlabel=shortened(label, 80))
        axes.set_title(f"Zonal means, with {percent(level)} intervals{note}", y=1)
        axes.grid(color="#e8e8e8", lw=0.5)
        axes.set_axisbelow(True)
        canvas.subplots_adjust(0.23, 0.85 / height, 0.97, 1 - 0.62 / height)
        _finish(canvas, dict(zip(models, axes.lines, strict=True)), heading)
    return canvas


def draw_zone_series(
    table: pd.DataFrame, timeline: Times, label: str, heading: str, level: float
) -> Figure:
    """Draw each zone's means through time. Each model has a row for every zone and time."""
    zones, note = _ranked(table, _MOST_SERIES)
    lines, models = TimeLines(timeline), [*table["model"].unique()]
    handles = {}
    columns = 1 + (len(zones) > 3)
    rows = math.ceil(len(zones) / columns)
    height = 1.7 + 1.6 * rows
    with figure((9.4, height)) as canvas:
        for place, zone in enumerate(zones[::-1]):
            axes = canvas.add_subplot(rows, columns, place + 1)
            for index, model in enumerate(models):
                means = table[(table["zone"] == zone) & (table["model"] == model)]
                if means.empty:
                    continue
                look = model_line(index)
                lines.shade(axes, means["lower"], means["upper"], look["color"], None)
                handles[model] = lines.line(axes, means["mean"], **look)
            axes.set_title(shortened(f"{letter(place)} {zone}", 50), y=1)
            lines.label(axes)
            if place < len(zones) - columns:
                axes.set_xlabel("")
                axes.tick_params(labelbottom=False)
                axes.xaxis.offsetText.set_visible(False)
        canvas.supylabel(shortened(label, int(height * 13)), size=8.5)
        canvas.text(
            0.5,
            1 - 0.5 / height,
            f"Zonal means, with {percent(level)} intervals{note}",
            ha="center",
        )
        canvas.subplots_adjust(0.1, 0.9 / height, 0.98, 1 - 0.85 / height, 0.16, 0.35)
        _finish(canvas, handles, heading)
    return canvas


def _ranked(table: pd.DataFrame, most: int) -> tuple[list[str], str]:
    """Return zones from the lowest mean to the highest, and words on any that are left out."""
    means = table.groupby("zone", sort=False)["mean"].mean()
    zones = spread(list(means.dropna().sort_values().index), most)
    is_all = len(zones) == len(means)
    return zones, "" if is_all else f": {len(zones)} of {len(means):,} zones, across their range"


def _finish(canvas: Figure, legend: Mapping[str, Line2D], heading: str) -> None:
    names = [shortened(str(name), 24) for name in legend]
    canvas.legend(legend.values(), names, loc="lower center", ncols=6, borderaxespad=0.1)
    canvas.suptitle(shortened(heading, 85), size=10.5, y=1 - 0.1 / canvas.get_figheight())
