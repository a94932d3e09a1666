"""Figures of the validation and the search, drawn from a run's summary."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from msss.predict.metadata import percent
from msss.report.panels import with_units
from msss.report.style import COLOURS, MARKERS, Look, figure, letter
from msss.runtime.text import shortened

HOLDOUT_NAMES = {
    "gaps": "Gaps like the data's own",
    "random": "Random places",
    "blocks": "Blocks",
    "last": "Forecasts",
    "sites": "Whole sites",
    "outages": "Outages",
}
GUIDE: Look = {"color": "#888888", "lw": 0.7, "ls": "--", "zorder": 0}


def draw_calibration(models: Mapping[str, dict], heading: str) -> Figure:
    """Draw the coverage of central intervals against their level, one panel a kind of hold-out."""
    kinds = list(next(iter(models.values()))["holdouts"])
    with figure((3.7 * len(kinds) + 2, 3.7)) as canvas:
        for axes, kind in zip(canvas.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
            axes.plot([0, 1], [0, 1], **GUIDE)
            for index, model in enumerate(models.values()):
                curve = model["holdouts"][kind]["calibration"]
                axes.plot(curve["levels"], curve["coverage"], **model_line(index))
            count = model["holdouts"][kind]["observations"]
            axes.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="Level of the interval")
            axes.set(ylabel="Share of held-out values inside")
            axes.set_title(f"{HOLDOUT_NAMES[kind]} ({count:,} values)")
        finish(canvas, dict(zip(models, axes.lines[1:], strict=True)), heading)
    return canvas


def draw_distance(
    tests: Mapping[str, Mapping[str, dict]], units: str, heading: str, level: float
) -> Figure:
    """Draw error and coverage against the distance from data, in a row for each test's models."""
    with figure((9.4, 0.7 + 2.7 * len(tests))) as canvas:
        rows = canvas.subplots(len(tests), 2, sharex=True, squeeze=False)
        legend = {}
        for (error, coverage), (title, models) in zip(rows, tests.items(), strict=True):
            for index, (name, model) in enumerate(models.items()):
                bins, look = model["by_distance"], model_line(index)
                km = [max(row["mean_km"], row["to_km"] / 64) for row in bins]
                (legend[name],) = error.plot(km, rmse(bins), **look)
                coverage.plot(km, [row["coverage"] for row in bins], **look)
            for index, (name, scores) in enumerate(baselines_of(bins).items()):
                (legend[name],) = error.plot(km, rmse(scores), **baseline_line(index))
            coverage.axhline(level, **GUIDE)
            error.set(ylabel=shortened(with_units("RMSE", units), 36), ylim=(0, None))
            coverage.set(ylabel=f"Coverage of {percent(level)} intervals")
            coverage.set_ylim(min(coverage.get_ylim()[0], level - 0.15), 1.005)
            error.set_title(f"{title}: error")
            coverage.set_title(f"{title}: coverage")
        for axes in rows[-1]:
            axes.set_xlabel("Distance to the nearest value fitted (km)")
            axes.set_xscale("log")
            is_wide = np.ptp(np.log10(axes.get_xlim())) > 2.7
            axes.xaxis.set_major_locator(LogLocator(subs=(1,) if is_wide else (1, 2, 5)))
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))
            axes.xaxis.set_minor_locator(NullLocator())
        finish(canvas, legend, heading)
    return canvas


def draw_trace(traces: Mapping[str, np.ndarray], heading: str) -> Figure:
    """Draw each search's log posterior, from its own start, and its number of knots."""
    with figure((9.4, 3.3)) as canvas:
        gain, knots = canvas.subplots(1, 2, sharex=True)
        for index, trace in enumerate(traces.values()):
            steps, style = np.arange(1, len(trace) + 1), model_line(index)
            style["markevery"] = [-1] if len(trace) else None
            gain.plot(steps, trace["log_posterior"] - trace["log_posterior"][:1], **style)
            knots.plot(steps, trace["n_knots"], **style)
        gain.set(xlabel="Iteration", ylabel="Gain in log posterior", title="Fit")
        knots.set(xlabel="Iteration", ylabel="Knots in the tree", ylim=(0, None), title="Size")
        knots.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        finish(canvas, dict(zip(traces, gain.lines, strict=True)), heading)
    return canvas


def rmse(records: Sequence[Mapping[str, Any] | None]) -> np.ndarray:
    """Return the root of each record's ``mse``, or NaN where there is none."""
    return np.sqrt(np.array([(record or {}).get("mse") for record in records], float))


def baselines_of(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return, under each baseline's label, its scores in each record or None."""
    scores = [record.get("baselines") or {} for record in records]
    names = dict.fromkeys(name for each in scores for name in each)
    return {f"baseline: {name}": [each.get(name) for each in scores] for name in names}


def model_line(index: int) -> Look:
    """Return the look of a model's line."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def baseline_line(index: int) -> Look:
    """Return the look of a baseline's line."""
    return {
        "color": "#555555",
        "lw": 1,
        "ls": (":", "-.", "--")[index % 3],
        "marker": "+1x"[index % 3],
    }


def finish(canvas: Figure, legend: Mapping[str, Any], heading: str) -> None:
    """Add letters, legend and heading. Margins in inches spare a layout engine's second drawing."""
    width, height = canvas.get_size_inches()
    for index, axes in enumerate(canvas.axes):
        title = axes.get_title("left")
        axes.set_title(f"{letter(index)} {title}" if len(canvas.axes) > 1 else title, y=1)
    names = [shortened(name, 26) for name in legend]
    right = 1 - (0.7 + 0.07 * max(map(len, names), default=0)) / width
    canvas.subplots_adjust(0.85 / width, 0.6 / height, right, 1 - 0.62 / height, 0.3, 0.27)
    canvas.legend(legend.values(), names, loc="center left", bbox_to_anchor=(right, 0.5))
    canvas.suptitle(shortened(heading, int(width * 11)), size=10.5, y=1 - 0.1 / height)
