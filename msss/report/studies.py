"""Figures of the published studies. All their data are synthetic."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure

from msss.report.style import COLOURS, MARKERS, figure, save


class FittedCurve(NamedTuple):
    """A fitted curve, its 95% interval for a new observation, and any `MSSS.knots_`."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    knots: np.ndarray | None = None


Fits = dict[tuple[str, int], FittedCurve]


@contextmanager
def _figure(path: Path, size: tuple[float, float]) -> Iterator[Figure]:
    with figure(size) as canvas:
        canvas.set_layout_engine("constrained")
        yield canvas
    save(canvas, path)


def _colour(prior: str) -> str:
    return COLOURS[1] if prior == "fontana-sanso" else COLOURS[0]


def _label_decades(*axes: Axis) -> None:
    """Label logarithmic axes in plain text, since these figures parse no mathematics."""
    raised = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
    for axis in axes:
        axis.set_major_formatter(lambda x, _: "10" + str(round(np.log10(x))).translate(raised))
        axis.set_minor_formatter("")


def _legend_below(canvas: Figure, columns: int) -> None:
    handles = canvas.axes[0].get_legend_handles_labels()
    canvas.legend(*handles, loc="outside lower center", ncols=columns)


def rate_against_r(path: Path, rates: pd.DataFrame, chosen: tuple[float, float]) -> None:
    """Draw the false-positive rate against r, with a line for each column's n."""
    with _figure(path, (4.8, 3.2)) as canvas:
        ax = canvas.subplots()
        for n, colour in zip(rates, COLOURS, strict=False):
            ax.plot(rates[n], color=colour, label=f"n = {n:,}")
        ax.axhline(chosen[1], color="0.4", linewidth=0.6, linestyle="--")
        ax.plot(*chosen, "ko", label=f"r = {chosen[0]:.3f}")
        ax.set(xlabel="r", ylabel="False-positive rate")
        ax.set_title("One useless column, even prior odds")
        ax.legend()


def rate_and_power(
    path: Path,
    r: np.ndarray,
    log10_c: np.ndarray,
    surfaces: dict[str, np.ndarray],
    calibrated: Sequence[float],
    published: tuple[float, float],
) -> None:
    """Draw probabilities over (r, C), with the calibrated curve and the published pair."""
    levels = [0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 1]
    with _figure(path, (7.2, 3.4)) as canvas:
        axes = canvas.subplots(1, len(surfaces), sharey=True)
        for ax, (title, surface) in zip(axes, surfaces.items(), strict=True):
            norm = BoundaryNorm(levels, 256)
            bands = ax.contourf(r, log10_c, surface, levels, cmap="Blues", norm=norm)
            ax.plot(r, calibrated, color=COLOURS[4], label="False-positive rate 0.05 at n = 10,000")
            ax.plot(*published, "o", color=COLOURS[1], markersize=5, label="Published pair")
            ax.set(title=title, xlabel="r", ylim=log10_c[[0, -1]])
        axes[0].set_ylabel("log₁₀ C")
        canvas.colorbar(bands, ax=axes, ticks=levels, label="Probability")
        _legend_below(canvas, 2)


def curve_fits(path: Path, x: np.ndarray, truth: np.ndarray, fits: Fits) -> None:
    """Draw a panel for each prior and n, with any knots by level beneath it."""
    priors, sizes = (list(dict.fromkeys(side)) for side in zip(*fits, strict=True))
    depths = [fit.knots["level"].max() for fit in fits.values() if fit.knots is not None]
    heights = [2, 1] if depths else [2]
    with _figure(path, (7.2, 0.8 + len(sizes) * sum(heights))) as canvas:
        axes = canvas.subplots(
            len(sizes) * len(heights),
            len(priors),
            sharex=True,
            sharey="row",
            height_ratios=heights * len(sizes),
        )
        for (prior, n), fit in fits.items():
            row, column, colour = len(heights) * sizes.index(n), priors.index(prior), _colour(prior)
            ax = axes[row, column]
            ax.fill_between(
                x, fit.lower, fit.upper, color=colour, alpha=0.2, lw=0, label="95% interval"
            )
            ax.plot(x, fit.mean, color=colour, label="Posterior mean")
            ax.plot(x, truth, "k", linewidth=0.5, label="True curve")
            ax.set(title=f"{prior}, n = {n:,}", ylabel="y")
            if fit.knots is not None:
                knots, ax = fit.knots[fit.knots["probability"] > 0.5], axes[row + 1, column]
                ax.plot(knots["x"], knots["level"], ".", color=colour)
                ax.set(
                    ylim=(max(depths) + 1, 0),
                    yticks=range(1, max(depths) + 1, 4),
                    ylabel="Knot level",
                )
        for ax in axes.flat:
            ax.set_xlabel("x")
            ax.label_outer()
        canvas.suptitle("Fits to synthetic data")
        _legend_below(canvas, 3)


def cumulative_error(path: Path, x: np.ndarray, truth: np.ndarray, fits: Fits) -> None:
    """Draw where along x each fit gathers its mean squared error."""
    largest = max(n for _, n in fits)
    with _figure(path, (4.8, 3.2)) as canvas:
        ax = canvas.subplots()
        for (prior, n), fit in fits.items():
            error = np.cumsum((fit.mean - truth) ** 2) / len(x)
            line = "-" if n == largest else "--"
            ax.plot(x, error, line, color=_colour(prior), label=f"{prior}, n = {n:,}")
        ax.set(xlabel="x", ylabel="Cumulative MSE", title="Error against the true synthetic curve")
        ax.legend()


def two_claims(path: Path, results: pd.DataFrame) -> None:
    """Draw shrinkage and model size against n, with a line for each prior."""
    others = iter(zip(COLOURS[:1] + COLOURS[2:], "o^Dx+", strict=True))
    with _figure(path, (7.2, 3.4)) as canvas:
        left, right = canvas.subplots(1, 2)
        for prior, rows in results.groupby("prior", sort=False):
            colour, marker = (COLOURS[1], "s") if prior == "fontana-sanso" else next(others)
            # Several priors nearly coincide, so their markers are hollow.
            look = {"color": colour, "marker": marker, "markersize": 6, "fillstyle": "none"}
            for ax, column in ((left, "mean_u"), (right, "size")):
                ax.plot(rows.n, rows[column], label=prior, **look)
        ends = np.array([results.n.min(), results.n.max()])
        left.plot(ends, 10 / ends, "k--", linewidth=0.7, label="Slope of 1/n")
        left.set(xscale="log", yscale="log", xlabel="n", ylabel="E[1/(1+g) | y]", title="Shrinkage")
        right.set(xscale="log", xlabel="n", ylabel="Hinges, of 100", title="Model size")
        _label_decades(left.xaxis, left.yaxis, right.xaxis)
        canvas.suptitle("Hinge regression on one synthetic data set")
        _legend_below(canvas, 4)


def consistency(path: Path, means: pd.DataFrame, family: str, replicates: int) -> None:
    """Draw the true model's probability against n, a panel for each truth and correlation."""
    truths, correlations, variants = (list(means.index.unique(level)) for level in range(3))
    with _figure(path, (7.6, 4.6)) as canvas:
        axes = canvas.subplots(
            len(correlations), len(truths), sharex=True, sharey=True, squeeze=False
        )
        for (truth, correlation, variant), row in means.iterrows():
            ax = axes[correlations.index(correlation), truths.index(truth)]
            index = variants.index(variant)
            line = "-" if variant.startswith("cr") else "--"
            ax.plot(row, line, color=COLOURS[index % 3], marker=MARKERS[index % 3], label=variant)
            ax.set(title=f"{truth}, ρ = {correlation:g}", xscale="log", ylim=(0, 1.03))
            ax.set(xlabel="n", ylabel="P(true model | y)")
            _label_decades(ax.xaxis)
            ax.label_outer()
        canvas.suptitle(
            f"{family.capitalize()} regression: mean of {replicates} synthetic replicates"
        )
        _legend_below(canvas, 2)
