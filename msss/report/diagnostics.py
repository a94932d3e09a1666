"""Figures of the validation and the search, drawn from a run's summary."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from msss.report.style import COLOURS, MARKERS, figure, shortened

HOLDOUT_NAMES = {"random": "Random places", "blocks": "Blocks"}
# A distance class with fewer points, or a smaller share of them, says too little to draw.
_FEWEST_POINTS, _SMALLEST_SHARE = 20, 0.005
_GUIDE = {"color": "#888888", "lw": 0.7, "ls": "--", "zorder": 0}


def draw_calibration(path: Path, models: dict[str, dict], heading: str) -> None:
    """Draw the coverage of central intervals against their level, one panel a kind of hold-out."""
    kinds = list(next(iter(models.values()))["holdouts"])
    with figure(path, (3.7 * len(kinds) + 2, 3.7)) as canvas:
        for axes, kind in zip(canvas.subplots(1, len(kinds), squeeze=False)[0], kinds, strict=True):
            axes.plot([0, 1], [0, 1], **_GUIDE)
            for index, model in enumerate(models.values()):
                curve = model["holdouts"][kind]["calibration"]
                axes.plot(curve["levels"], curve["coverage"], **_line(index))
            count = model["holdouts"][kind]["observations"]
            axes.set(xlim=(0, 1.02), ylim=(0, 1.02), xlabel="Level of the interval")
            axes.set(ylabel="Share of held-out values inside")
            axes.set_title(f"{HOLDOUT_NAMES[kind]} ({count:,} values)")
        _finish(canvas, axes.lines[1:], list(models), heading)


def draw_distance(path: Path, models: dict[str, dict], units: str, heading: str) -> None:
    """Draw error and coverage against the distance to the nearest training observation."""
    with figure(path, (9.4, 3.3)) as canvas:
        error, coverage = canvas.subplots(1, 2, sharex=True)
        for index, model in enumerate(models.values()):
            classes = model["by_distance"]
            counts = [row["observations"] for row in classes]
            enough = min(max(_FEWEST_POINTS, _SMALLEST_SHARE * sum(counts)), max(counts) / 2)
            rows = [row for row in classes if row["observations"] >= enough]
            distance = [max(row["mean_km"], row["to_km"] / 2) for row in rows]
            error.plot(distance, [np.sqrt(row["mse"]) for row in rows], **_line(index))
            coverage.plot(distance, [row["coverage"] for row in rows], **_line(index))
        coverage.axhline(0.95, **_GUIDE)
        error.set(ylabel=shortened(f"RMSE ({units})" if units else "RMSE", 40), ylim=(0, None))
        coverage.set(ylabel="Coverage of 95% intervals")
        coverage.set_ylim(min(coverage.get_ylim()[0], 0.8), 1.005)
        for axes in (error, coverage):
            axes.set_xlabel("Distance to the nearest training value (km)")
            _plain_log_axis(axes, 2)
        _finish(canvas, error.lines, list(models), heading)


def draw_trace(path: Path, traces: dict[str, np.ndarray], heading: str) -> None:
    """Draw each search's log posterior, from its own start, and its number of knots."""
    with figure(path, (9.4, 3.1)) as canvas:
        gain, knots = canvas.subplots(1, 2, sharex=True)
        for index, trace in enumerate(traces.values()):
            steps, style = np.arange(1, len(trace) + 1), _line(index) | {"markevery": [-1]}
            if not len(trace):
                style["markevery"] = None
            gain.plot(steps, trace["log_posterior"] - trace["log_posterior"][:1], **style)
            knots.plot(steps, trace["n_knots"], **style)
        gain.set(xlabel="Iteration", ylabel="Log posterior, above the first tree's")
        knots.set(xlabel="Iteration", ylabel="Knots in the tree", ylim=(0, None))
        knots.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        _finish(canvas, gain.lines, list(traces), heading)


def draw_series_scores(path: Path, scenes: list[dict], units: str, heading: str) -> None:
    """Draw each model's held-out error and coverage, scene by scene."""
    names = list(scenes[0]["models"])
    with figure(path, (9.4, 4.6)) as canvas:
        error, coverage = canvas.subplots(2, 1, sharex=True)
        for index, name in enumerate(names):
            scores = [scene["models"][name]["scores"] or {} for scene in scenes]
            style = _line(index) | {"markersize": 3.5 if len(scenes) < 100 else 0}
            error.plot(np.sqrt([row.get("mse", np.nan) for row in scores]), **style)
            coverage.plot([row.get("coverage", np.nan) for row in scores], **style)
        coverage.axhline(0.95, **_GUIDE)
        error.set(ylabel=shortened(f"RMSE ({units})" if units else "RMSE", 28), ylim=(0, None))
        coverage.set(ylabel="Coverage of 95% intervals")
        marked = range(0, len(scenes), len(scenes) // 7 + 1)
        coverage.set_xticks(marked, [scenes[i]["scene"].replace(" ", "\n", 1) for i in marked])
        _finish(canvas, error.lines, names, heading)


def _line(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def _plain_log_axis(axes: Axes, base: int) -> None:
    axes.set_xscale("log", base=base)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))
    axes.xaxis.set_minor_locator(NullLocator())


def _finish(canvas: Any, lines: Any, names: list[str], heading: str) -> None:
    """Add the legend and heading. Margins in inches spare a layout engine's second drawing."""
    width, height = canvas.get_size_inches()
    names = [shortened(name, 24) for name in names]
    right = 1 - (0.7 + 0.075 * max(map(len, names))) / width
    top = 1 - (0.6 if canvas.axes[0].get_title() else 0.42) / height
    canvas.subplots_adjust(0.85 / width, 0.55 / height, right, top, wspace=0.27, hspace=0.12)
    canvas.legend(lines, names, loc="center left", bbox_to_anchor=(right, 0.5))
    canvas.suptitle(shortened(heading, int(width * 11)), size=10.5)
