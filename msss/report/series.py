"""Figures along time: the series at a place, and a run's scores date by date."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from msss.data.times import Times, from_seconds, spoken
from msss.predict.metadata import percent
from msss.report.diagnostics import GUIDE, baseline_line, baselines_of, finish, model_line, rmse
from msss.report.panels import with_units
from msss.report.style import COLOURS, OUTLIER_COLOUR, Look, figure, letter
from msss.runtime.text import shortened

# A step this many times the usual one has passed over a date. Months differ by less.
_BREAK = 1.5
_DAY = 86_400.0


def breaks(timeline: Times) -> np.ndarray:
    """Return the position of each time that follows a stretch without any."""
    steps = np.diff(timeline.seconds)
    return np.flatnonzero(steps > _BREAK * np.median(steps)) + 1 if len(steps) else np.empty(0, int)


class TimeLines:
    """Draws values against time, in any calendar, with no line across a stretch without dates."""

    def __init__(self, timeline: Times) -> None:
        self._timeline, self._breaks = timeline, breaks(timeline)
        self._is_plain = (values := timeline.values()).dtype != object
        times = values if self._is_plain else timeline.seconds / _DAY
        self.x = np.insert(times, self._breaks, times[self._breaks])

    def broken(self, values: ArrayLike) -> np.ndarray:
        """Return a value for each time as one for each of `x`."""
        return np.insert(np.asarray(values, float), self._breaks, np.nan)

    def line(self, axes: Axes, values: ArrayLike, **style: Any) -> Line2D:
        """Draw a line, with markers if they have room or stand alone."""
        y, style = self.broken(values), {"marker": "o", "markersize": 3, **style}
        return axes.plot(self.x, y, markevery=_alone(y) | (len(y) < 70), **style)[0]

    def shade(
        self, axes: Axes, lower: ArrayLike, upper: ArrayLike, colour: str, label: str | None
    ) -> None:
        """Shade an interval."""
        lower, upper = self.broken(lower), self.broken(upper)
        axes.fill_between(self.x, lower, upper, color=colour, alpha=0.22, lw=0, label=label)
        alone = _alone(lower)
        axes.vlines(self.x[alone], lower[alone], upper[alone], color=colour, alpha=0.3, lw=4)

    def label(self, axes: Axes) -> None:
        """Label the axis, which spans all the times, whether or not they have values."""
        timeline = self._timeline
        if len(self.x) > 1:
            margin = (self.x[-1] - self.x[0]) / 60 if timeline.is_dated else 0.5
            axes.set_xlim(self.x[0] - margin, self.x[-1] + margin)
        if not timeline.is_dated:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.set_xlabel("Step")
        elif self._is_plain:
            axes.set_xlabel("Time (UTC)")
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.xaxis.set_major_formatter(FuncFormatter(self._spoken))
            axes.set_xlabel(f"Time ({timeline.calendar} calendar)")

    def _spoken(self, days: float, _: int) -> str:
        return spoken(from_seconds(np.array([days * _DAY]), self._timeline.calendar))[0]


def draw_places(
    timeline: Times,
    places: Sequence[tuple[str, Mapping[str, Any]]],
    label: str,
    heading: str,
    level: float,
) -> Figure:
    """Return a figure with a panel for each (title, series).

    A series has ``mean``, ``lower`` and ``upper``, and perhaps ``observed`` and ``outlier``.
    """
    lines, height = TimeLines(timeline), 1.3 + (2.3 if len(places) == 1 else 1.7) * len(places)
    with figure((9.4, height)) as canvas:
        panels = canvas.subplots(len(places), sharex=True, squeeze=False)[:, 0]
        for index, (axes, (title, series)) in enumerate(zip(panels, places, strict=True)):
            lines.shade(
                axes, series["lower"], series["upper"], COLOURS[0], f"{percent(level)} interval"
            )
            lines.line(axes, series["mean"], color=COLOURS[0], label="Mean")
            remarks = _draw_observed(axes, lines, series)
            if empty := np.isnan(series["mean"]).sum():
                remarks.append(f"no value at {empty:,} of {len(timeline.labels):,} times")
            axes.set_title(shortened(f"{letter(index)} {title}", 70), loc="left")
            axes.set_title("; ".join(remarks), loc="right", size=8, color="#555555")
            axes.set_ylabel(shortened(label, 42 if len(places) == 1 else 26))
        lines.label(panels[-1])
        canvas.subplots_adjust(0.09, 0.8 / height, 0.98, 1 - 0.62 / height, hspace=0.3)
        entries: dict[str, Any] = {}
        for axes in panels:
            entries |= zip(*axes.get_legend_handles_labels()[::-1], strict=True)
        canvas.legend(entries.values(), entries, loc="lower center", ncols=4, borderaxespad=0.1)
        canvas.suptitle(shortened(heading, 100), size=11, y=1 - 0.1 / height)
    return canvas


def draw_scores(
    timeline: Times, scenes: Sequence[dict], units: str, heading: str, level: float
) -> Figure:
    """Draw the observations of every date of a run, and each model's held-out scores there."""
    lines, by_time = TimeLines(timeline), {scene["time"]: scene for scene in scenes}
    dated: list[Any] = [by_time.get(time, {}) for time in timeline.labels]
    is_scored = any(model["scores"] for scene in scenes for model in scene["models"].values())
    with figure((9.4, 6.0 if is_scored else 3.0)) as canvas:
        count, *others = canvas.subplots(1 + 2 * is_scored, sharex=True, squeeze=False)[:, 0]
        lines.line(count, [scene.get("observations", np.nan) for scene in dated], color="#111111")
        count.set(title="Observations", ylabel="Values kept", ylim=(0, 1.08 * count.get_ylim()[1]))
        count.yaxis.set_major_formatter("{x:,.0f}")
        legend = {}
        if len(scenes) < len(dated):
            failed = lines.broken([np.nan if scene else 0 for scene in dated])
            look: Look = {"color": OUTLIER_COLOUR, "ms": 6, "clip_on": False}
            (legend["date that failed"],) = count.plot(lines.x, failed, "x", **look)
        if is_scored:
            error, coverage = others
            for index, name in enumerate(scenes[0]["models"]):
                records: list[dict] = [scene["models"][name] if scene else {} for scene in dated]
                scores = [record.get("scores") or {} for record in records]
                legend[name] = lines.line(error, rmse(scores), **model_line(index))
                covered = np.array([row.get("coverage") for row in scores], float)
                lines.line(coverage, covered, **model_line(index))
            for index, (name, scores) in enumerate(baselines_of(records).items()):
                legend[name] = lines.line(error, rmse(scores), **baseline_line(index))
            coverage.axhline(level, **GUIDE)
            label = shortened(with_units("RMSE", units), 24)
            error.set(title="Held-out error", ylabel=label, ylim=(0, None))
            coverage.set(
                title="Held-out coverage", ylabel=f"Share in the {percent(level)} interval"
            )
        lines.label(canvas.axes[-1])
        finish(canvas, legend, heading)
    return canvas


def _draw_observed(axes: Axes, lines: TimeLines, series: Mapping[str, Any]) -> list[str]:
    if "observed" not in series:
        return []
    observed, is_outlier = series["observed"], np.equal(series.get("outlier", 0), 1)
    kept = np.where(is_outlier, np.nan, observed)
    size = 3.5 if len(kept) < 200 else 1.8
    if np.isfinite(kept).any():
        axes.plot(lines.x, lines.broken(kept), "o", ms=size, color="#111111", label="Observed")
    if is_outlier.any():
        # A replaced value is no longer in the result, so its mark sits on the mean.
        marks = np.where(is_outlier, np.where(np.isnan(observed), series["mean"], observed), np.nan)
        look: Look = {"color": OUTLIER_COLOUR, "ms": 6, "mew": 1.3}
        axes.plot(lines.x, lines.broken(marks), "x", label="Outlier, set aside", **look)
    return [f"observed at {(np.isfinite(kept) | is_outlier).sum():,} of {len(kept):,} times"]


def _alone(values: np.ndarray) -> np.ndarray:
    known = np.pad(np.isfinite(values), 1)
    return known[1:-1] & ~known[:-2] & ~known[2:]
