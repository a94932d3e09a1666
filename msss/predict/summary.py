"""What a fit and its result were: as attributes of a file, and in words."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from msss.data.observations import BROAD
from msss.data.times import spoken
from msss.fit.sources.calibration import sources_in_words
from msss.io.broad_scales import slopes_in_words
from msss.io.mosaic import MosaicLocator
from msss.io.observations import count_attributes
from msss.io.pixels import crop
from msss.predict import metadata
from msss.predict.field import FittedField
from msss.predict.target import Target
from msss.predict.times import in_words
from msss.predict.write import OpenResult

#: The main figures of each date's fit.
Described = Sequence[Mapping[str, Any]]
_LEFT_EMPTY = {
    "far": "too far from data",
    "late": "too far from a time with data",
    "unknown": "without a covariate value",
}


def decisions(fitted: FittedField) -> dict[str, Any]:
    """Return what the fit decided: the count of outliers, the bounds that hold, the barriers."""
    models = _described(fitted)
    lows, highs = zip(*(model["bounds"] for model in models), strict=True)
    return {
        "outliers": fitted.fit.settings.model.outliers,
        "outliers_set_aside": sum(model["outliers"] for model in models),
        "lower_bound": None if None in lows else min(lows),
        "upper_bound": None if None in highs else max(highs),
        "barriers": fitted.fit.settings.barrier.extent or None,
    }


def decisions_in_words(fitted: FittedField) -> str:
    """Return sentences that say what `decisions` does."""
    models = _described(fitted)
    sentences = [_scale_in_words(fitted), _outliers_in_words(models), _changes_in_words(fitted)]
    sentences += [_bounds_in_words(models), fitted.fit.settings.barrier.in_words()]
    return " ".join(f"{words}." for words in sentences if words)


def fill_attributes(fitted: FittedField) -> dict[str, Any]:
    """Return the global attributes that `fill` adds to its result."""
    design = fitted.fit.settings.design
    return count_attributes(fitted.counts) | {
        "observations": fitted.counts.count,
        "covariates": [name for name in design.names if name != BROAD],
        "transform": fitted.fit.settings.transform,
        **decisions(fitted),
        "seed": fitted.seed,
        "comment": " ".join(design.notes),
    }


def fill_in_words(fitted: FittedField, result: OpenResult) -> list[str]:
    """Return the lines that `msss fill` prints."""
    places, read, times = result.counts, fitted.counts, fitted.fit.times.labels
    first, last = spoken([times[0], times[-1]])
    share = f"{len(fitted.seconds_with_data):,} of {len(times):,}"
    dates = f" on {share} dates, {first} to {last}" * (len(times) > 1)
    if fitted.fit.times.period:
        first, last = spoken([times[0], (fitted.fit.times.ends or times)[-1]])
        period = in_words(fitted.fit.times.period, fitted.fit.times.is_dated)
        dates = f" at their own times, {first} to {last}, in periods of {period}"
    elif fitted.fit.borrows and len(fitted.fit.summaries) + len(fitted.fit.failures) < len(times):
        dates += ", borrowing from the others"
    elif fitted.inputs and len(fitted.inputs.dates) < len(times):  # an update
        dates = f", beside the model's other {len(times) - len(fitted.inputs.dates):,} dates"
    level = metadata.level_in_words(result.options.interval)
    notes, reach = _empty_times_in_words(fitted, result)
    lines = [
        metadata.heading(metadata.at_times(fitted.description, [*result.gaps])),
        f"Fitted {read.count:,} values{dates} (removed: {read.removed_in_words()}; "
        f"quality: {fitted.description['quality']}; seed {fitted.seed}).",
        *read.codes_in_words(),
        *sources_in_words(fitted.sources),
        *_decisions_for_fill(fitted),
        f"Filled {places['filled']:,} places, up to {reach}{level}"
        + (f", and kept {places['observed']:,} observed values." if places["observed"] else "."),
        *(f"Left {places[key]:,} places {why}." for key, why in _LEFT_EMPTY.items() if places[key]),
        *notes,
    ]
    lines += _grids_in_words(fitted, result.outputs[0].target)
    if fitted.domain.surface:
        lines.append(fitted.domain.surface.in_words())
    if places["wild"]:
        observed = f"the observed {read.low:.6g} to {read.high:.6g}"
        observed = "their date's observed range" if dates else observed
        lines.append(
            f"{places['wild']:,} filled values lie well outside {observed}. To extrapolate less, "
            "give --max-distance-km or a smaller --region."
        )
    names = dict.fromkeys(key for model in _described(fitted) for key in model["covariates"])
    for name in (name for name in names if name != BROAD):
        effects = [*filter(None, (model["covariates"].get(name) for model in _described(fitted)))]
        if len(effects) == 1:
            mean, lower, upper = (effects[0][key] for key in ("mean", "lower", "upper"))
            lines.append(f"Effect of {name}: {mean:.3g} (95%: {lower:.3g} to {upper:.3g}).")
        elif effects:
            low, mid, high = np.quantile([effect["mean"] for effect in effects], [0, 0.5, 1])
            lines.append(f"Effect of {name}: {mid:.3g} (by date: {low:.3g} to {high:.3g}).")
    if fitted.domain.scales:
        lines += slopes_in_words(fitted.covariate_slopes)
    return lines + fitted.fit.settings.design.notes


def _grids_in_words(fitted: FittedField, target: Target) -> list[str]:
    """Return lines on the tiles that were joined, and on grids that the result leaves out."""
    locator, lines = target.locator, []
    if not (fitted.inputs and target.is_input and len(locator.grid.dims) == 2):
        return []
    if isinstance(locator, MosaicLocator):
        rows, columns = locator.grid.shape
        lines.append(f"Joined {len(locator.boxes):,} tiles on a grid of {rows:,} by {columns:,}.")
    scenes = (scene for date in fitted.inputs.dates for scene in date.scenes)
    grids = {scene.locator.grid for scene in scenes if scene.locator.grid.has_axes}
    middles = (
        crop(grid, tuple(slice(n // 2, n // 2 + 1) for n in grid.shape))
        for grid in grids - {locator.grid}
    )
    if beyond := sum(locator.find(*map(np.ravel, cell.lonlat()))[0] < 0 for cell in middles):
        lines.append(
            f"Of the other inputs' grids, {beyond:,} {'reaches' if beyond == 1 else 'reach'} "
            "beyond the first input's, which the result has. For a wider grid, give --like."
        )
    return lines


def _empty_times_in_words(fitted: FittedField, result: OpenResult) -> tuple[list[str], str]:
    """Return lines on the times without any observation, and how far from data the filling went."""
    fit, reach = fitted.fit, f"{result.farthest_km:,.1f} km from data"
    failed = fit.failures.keys() | result.failures.keys()
    limit = result.options.reach_seconds(fit.times)
    least = min(fit.times.period, limit)  # a track is seldom seen at the very moment of a map
    empty = {time: gap for time, gap in result.gaps.items() if gap > least and time not in failed}
    if not empty:
        return [], reach
    late = sum(gap > limit for gap in empty.values())
    mapped = [gap for time, gap in empty.items() if gap <= limit and fit.knows(time)]
    line = f"{len(empty):,} of {len(result.gaps):,} times have no observation."
    if mapped:
        away = f"{in_words(max(mapped), fit.times.is_dated)} from a time with data"
        reach = f"{reach} and {away}" if result.farthest_km else away
        line += f" {len(mapped):,} are filled from other times alone: see `time_to_data`"
        line += ", and --max-gap for a limit." if limit == np.inf else "."
    line += f" {late:,} lie beyond --max-gap, and are left empty." * bool(late)
    unknown = len(empty) - len(mapped) - late
    return [line + f" {unknown:,} have no fit, and are left empty." * bool(unknown)], reach


def _decisions_for_fill(fitted: FittedField) -> list[str]:
    """Return a line on outliers and one on bounds: none for a clean field without bounds."""
    models, asked, lines = _described(fitted), fitted.fit.settings.model, []
    if scale := _scale_in_words(fitted):
        lines.append(f"{scale} (--transform none turns this off).")
    if barriers := fitted.fit.settings.barrier.in_words():
        lines.append(f"{barriers}.")
    if outliers := _outliers_in_words(models):
        fate = "replaced" if asked.outliers == "replace" else "left as observed"
        lines.append(f"{outliers}: marked in `outlier`, and {fate} in `filled`.")
    if changes := _changes_in_words(fitted):
        lines.append(f"{changes}.")
    if bounds := _bounds_in_words(models):
        given = [*(asked.bounds or (None, None))]
        is_anchored = fitted.fit.settings.transform and not scale
        is_chosen = is_anchored or all(model["bounds"] == given for model in models)
        why = ", going by its name, units, valid range and values (--bounds none turns this off)"
        lines.append(bounds + why * (not is_chosen) + ".")
    return lines


def _scale_in_words(fitted: FittedField) -> str:
    """Return that the log scale was chosen, if it was."""
    if fitted.fit.settings.log_floor is None:
        return ""
    return "Fitted in logs, which predicted held-out values better"


def _changes_in_words(fitted: FittedField) -> str:
    """Return how many abrupt changes were found, if any."""
    counts = {time: one["model"].get("changed", 0) for time, one in fitted.fit.summaries.items()}
    if not (count := sum(counts.values())):
        return ""
    (most,) = spoken([max(counts, key=counts.__getitem__)])
    return f"Found {count:,} abrupt change{'s' * (count > 1)} of a place, most first seen on {most}"


def _outliers_in_words(models: Described) -> str:
    """Return how many values were set aside, if any."""
    count = sum(model["outliers"] for model in models)
    return f"Set aside {count:,} outlier{'s' * (count > 1)}" if count else ""


def _bounds_in_words(models: Described) -> str:
    """Return the commonest bounds of some dates, if any has them."""
    counts = Counter(tuple(model["bounds"]) for model in models)
    del counts[None, None]
    if not counts:
        return ""
    (((low, high), count),) = counts.most_common(1)
    if low is None or high is None:
        limits = f"at or below {high:g}" if low is None else f"at or above {low:g}"
    else:
        limits = f"within {low:g} to {high:g}"
    dates = f" on {count:,} of {len(models):,} dates" * (count < len(models))
    return f"Kept the field {limits}{dates}"


def _described(fitted: FittedField) -> Described:
    return [summary["model"] for summary in fitted.fit.summaries.values()]
