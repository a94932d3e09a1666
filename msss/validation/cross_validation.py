"""Hiding some observations, fitting the rest and scoring the fit: for `validate` and for `run`."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from msss.data.times import Times
from msss.errors import InputError, unknown_name
from msss.io.by_date import DateWork
from msss.io.dates import Date
from msss.io.inputs import Inputs
from msss.io.pixels import Tile, signature, tile_size
from msss.io.remote.recent import in_use
from msss.predict.domain import Cells, Domain
from msss.predict.field import FittedField
from msss.predict.observed_mask import ObservedMask, observed_masks
from msss.predict.options import OutputOptions
from msss.predict.target import OutputTime, Target
from msss.predict.times import Duration, DurationLike, in_words
from msss.runtime import progress
from msss.runtime.cache import Cache
from msss.runtime.parallel import Task
from msss.runtime.records import Record
from msss.validation import gaps, scoring
from msss.validation.holdout import IN_SPACE, KINDS, LABELS, SITES, TRAINING, Rule, Split
from msss.validation.in_time import errors_in_time, forecast_errors
from msss.validation.over_time import Schedule

MAX_FOLDS = 100
_FRACTION, _SHIFTED_FRACTION = 0.1, 0.3
# By default, data with no more values than these get several folds.
_STATION_FOLDS, _FEW_STATIONS = 10, 20_000
_COPIES, _SMALL_SCENE, _SMALL_SERIES = 3, 250_000, 1_000_000
_SAMPLED_CELLS = 20_000
# The baseline in time works on so many dates at once, and looks so many further each way.
_DATES_AT_ONCE, _DATES_BEYOND = 96, 32
_MAX_PIXELS_IN_TIME = 20_000_000
_SHAPES = {
    "clouds": "the gaps of other dates",
    "shifted": "the data's own gaps, shifted",
    "folds": "random places",
    "random": "random places",
    "blocks": "square blocks",
    "both": "square blocks and random places",
    "last": "the last {span} of the record, to forecast",
    "sites": "whole places, at all their times",
    "tracks": "whole tracks",
    "stretches": "stretches of {span}",
    "outages": "outages of {span}, at each station's own times",
    "blackouts": "outages of {span}, everywhere at once",
}
_WITH_RECORDS = ("clouds", "last", "outages", "blackouts")

Rules = Mapping[str, Rule]
Groups = dict[str, list[Record]]
#: Fits some inputs on a domain, perhaps with a cache.
Fitter = Callable[[Inputs, Domain, Cache | None], FittedField]


@dataclass(frozen=True)
class HoldoutSpec:
    """What to hold out. docs/guides/validation.md explains the terms; None takes the default."""

    kind: str = "gaps"
    folds: int | None = None
    fraction: float | None = None
    block_km: float | None = None
    outage: DurationLike | None = None

    def __post_init__(self) -> None:
        if self.kind not in (kinds := [*KINDS, "both", "none"]):
            raise unknown_name("hold-out", self.kind, kinds[:-1])
        limits: dict[str, Any] = {
            "folds": (Integral, MAX_FOLDS + 1, f"a whole number from 1 to {MAX_FOLDS}"),
            "fraction": (Real, 1, "a number between 0 and 1"),
            "block_km": (Real, np.inf, "a length above zero"),
        }
        for name, (kind, top, wanted) in limits.items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and 0 < value < top):
                raise InputError(f"{name} is {value!r}. Give {wanted}.")
        if self.outage is not None:
            Duration.parse("outage", self.outage, least_seconds=1)
            if self.kind != "outages":
                raise InputError(f"outage is for the hold-out outages, and this is {self.kind}.")


class CrossValidation:
    """A hold-out laid over the inputs of `work`, whose gaps on `target` are what is to be filled.

    It hides values on every date, and scores all of them or `only` some.

    Attributes
    ----------
    shape : str
        What is hidden: ``clouds``, ``shifted``, ``folds`` (of stations), ``tracks``,
        ``stretches`` (of a track), ``blackouts`` (outages everywhere), or the spec's kind.
    folds : list of dict
        For each fit, the rule of each time. There are none if nothing is held out.
    masks : dict of ObservedMask or None
        Each date's, if they were needed.
    seconds : dict
        How long each date's fit took in the latest fold.
    """

    def __init__(
        self,
        spec: HoldoutSpec,
        seed: int,
        work: DateWork,
        domain: Domain,
        target: Target,
        options: OutputOptions | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        self._spec, self._seed, self._work, self._domain = spec, seed, work, domain
        self.shape, self.seconds = spec.kind, dict[str, float]()
        self.masks = observed_masks(work) if spec.kind == "gaps" else None
        options, self._span = options or OutputOptions(), 0.0
        self._level, self._scored = options.interval, only or work.inputs.timeline.labels
        if spec.kind in ("last", "sites", "outages"):
            self.folds = self._over_time(Schedule(work, seed))
        else:
            self.folds = self._split(spec.kind) if self.masks is None else self._like(self.masks)
        self._surveys = self._survey(target, options.reach_km) if spec.kind != "none" else {}
        by_date = (np.array(survey["counts"]) for survey in self._surveys.values())
        counts = sum(by_date, np.zeros((1, len(LABELS))))
        if counts.any() and not counts[:, TRAINING].all():
            raise InputError(
                f"The hold-out takes all {counts[0].sum():,.0f} observations. Lower its fraction "
                "or block_km."
            )
        scored = (self._surveys[time]["counts"] for time in self._surveys.keys() & {*self._scored})
        self._used = np.flatnonzero(
            sum(map(np.array, scored), 0 * counts)[:, [*KINDS.values()]].any(1)
        )
        self.folds = [self.folds[number] for number in self._used]

    def score(self, fit: Fitter) -> tuple[Groups, FittedField | None]:
        """Fit each fold. Return each time's scored groups, and the last fit if there is one."""
        groups: Groups = {time: [] for time in self._scored if time in self._surveys}
        fitted, count = None, len(self.folds)
        for number, rules in enumerate(self.folds, 1):
            fitted = None  # frees the posterior before the next fit
            with progress.under(f"Fold {number} of {count}") if count > 1 else nullcontext():
                fitted = self._score_fold(fit, rules, groups)
        return groups, fitted

    def record(self, groups: Groups, times: Iterable[str]) -> dict[str, Any]:
        """Return the pooled scores of some times, with the share of filled cells in each bin."""
        times = [*times]
        record = scoring.pooled([group for time in times for group in groups.get(time, ())])
        for row in record["by_distance"]:
            row["filled_share"] = self._filled_share(times, row["from_km"], row["to_km"])
        return record

    def describe(self, groups: Groups, counts: Mapping[str, int] | None = None) -> dict[str, Any]:
        """Return what was held out at all times, or at those with these `counts` of values."""
        counts = counts or {time: sum(self._surveys[time]["counts"][0]) for time in groups}
        surveys = [self._surveys[time] for time in counts if time in self._surveys]
        total, folds = sum(counts.values()), len(self.folds)
        by_date = (np.array(survey["counts"])[self._used] for survey in surveys)
        sizes = sum(by_date, np.zeros((folds, len(LABELS))))
        held = {name: int(sizes[:, label].sum()) for name, label in KINDS.items()}
        held = {name: held[name] for name in held if name in (*IN_SPACE, self._spec.kind)}
        record = {"kind": self._spec.kind, "shape": self.shape, "folds": folds}
        if self.shape != "none":
            record["fraction"] = self._fraction
        if sides := [survey["block_km"] for survey in surveys if survey["block_km"]]:
            record["block_km"] = max(sides)
        farthest = scoring.farthest_km([group for time in counts for group in groups.get(time, ())])
        beyond = self._filled_share(counts, farthest * (1 + 1e-6), np.inf)
        text = "Nothing was held out."
        if hidden := sum(held.values()):
            side = f" ({max(sides):.4g} km)" if sides else ""
            each = f", in each of {folds} folds" * (folds > 1)
            share = hidden / folds / total
            span = in_words(self._span, self._work.inputs.timeline.is_dated)
            shape = _SHAPES[self.shape].format(span=span)
            text = f"Held out {share:.0%} of the values{each}: {shape}{side}."
        return record | {
            "text": text,
            "training": int(sizes[-1, TRAINING]) if folds else total,
            **held,
            "farthest_km": farthest,
            "untested_share": beyond,
        }

    def _share_among(self, folds: int) -> int:
        """Return the number of folds, by default so many. Several hold out each value once."""
        folds = self._spec.folds or folds
        self._fraction = 1 / folds if folds > 1 else self._spec.fraction or _FRACTION
        return folds

    def _over_time(self, schedule: Schedule) -> list[Rules]:
        """Return the folds of forecasts, of outages, or of whole stations or tracks."""
        spec, timeline = self._spec, self._work.inputs.timeline
        if spec.kind == "last":
            self._fraction = spec.fraction or min(_FRACTION, 0.5 / (spec.folds or 1))
            folds, self._span = schedule.last(spec.folds or 1, self._fraction)
            return [*folds]
        if spec.kind == "outages":
            count = self._share_among(1)
            self._span = schedule.outage_seconds(self._fraction)
            if spec.outage is not None:
                self._span = Duration.parse("outage", spec.outage).on(timeline)
            self.shape = "outages" if schedule.are_stations else "blackouts"
            return [*schedule.outages(count, self._fraction, self._span)]
        is_few = schedule.count <= _FEW_STATIONS and not (schedule.is_gridded or spec.fraction)
        count = self._share_among(_STATION_FOLDS if is_few else 1)
        if not (schedule.is_gridded or schedule.are_stations):
            if folds := schedule.tracks(count, self._fraction):
                self.shape = "tracks"
                return [*folds]
            if timeline.period:
                self.shape, self._span = "stretches", schedule.outage_seconds(self._fraction)
                return [*schedule.outages(count, self._fraction, self._span, SITES)]
        return self._split("sites", count)

    def _split(self, kind: str, folds: int = 1) -> list[Rules]:
        spec, folds = self._spec, self._share_among(folds)
        rule = partial(Split, kind, self._fraction, spec.block_km, self._seed)
        times = self._work.inputs.timeline.labels
        return [dict.fromkeys(times, rule(fold)) for fold in range(folds)]

    def _like(self, masks: Mapping[str, ObservedMask]) -> list[Rules]:
        """Return folds that are like the data's gaps, or blocks on a grid that has none."""
        spec, count = self._spec, sum(mask.count for mask in masks.values())
        if not (masks and all(mask.is_gridded for mask in masks.values())):
            self.shape = "folds"
            is_few = count <= _FEW_STATIONS and spec.fraction is None
            return self._split("random", _STATION_FOLDS if is_few else 1)
        masks = {time: gaps.within_mask(masks[time], self._domain, time) for time in masks}
        is_small = count <= (_SMALL_SCENE if len(masks) == 1 else _SMALL_SERIES)
        numbers = range(spec.folds or (_COPIES if is_small else 1))
        self.shape, self._fraction = "clouds", spec.fraction or gaps.cloud_fraction(masks)
        folds = [gaps.other_dates_clouds(masks, self._fraction, self._seed, k) for k in numbers]
        if not any(rule.donor and rule.is_worthwhile() for fold in folds for rule in fold.values()):
            self.shape, self._fraction = "shifted", spec.fraction or _SHIFTED_FRACTION
            folds = [gaps.shifted_copies(masks, self._fraction, self._seed, k) for k in numbers]
        if any(rule.is_worthwhile() for fold in folds for rule in fold.values()):
            return [*folds]
        self.shape = "blocks"
        return self._split("blocks")

    def _survey(self, target: Target, max_km: float) -> dict[str, Record]:
        """Count each fold's parts, and measure how far the cells to fill are from data."""
        bare, grid = replace(self._domain, covariates=()), signature(target.locator.grid)
        times = {time: OutputTime(time) for time in self.folds[0]}
        by_time = replace(target, times=[*times.values()]).blocks(bare)

        def task_for(date: Date) -> Task:
            blocks, rules = by_time[times[date.time]], [fold[date.time] for fold in self.folds]
            tiles = [block.tile for block in blocks]
            is_gridded = all(scene.locator.is_gridded for scene in date.scenes)
            is_resampled = is_gridded and not target.is_input
            return partial(_survey, date, rules, blocks[0].cells, tiles, is_resampled, max_km)

        keys = {
            time: [[fold[time].name for fold in self.folds], grid, bare.mask_key, max_km]
            for time in times
        }
        return self._work.each("holdout", "Holding out", task_for, keys)

    def _score_fold(self, fit: Fitter, rules: Rules, groups: Groups) -> FittedField:
        """Fit a fold's training part, and add its scored groups to `groups`."""
        work, inputs = self._work, self._work.inputs
        training = {
            date.time: date.select(rules[date.time].training, rules[date.time].name)
            if date.time in self._surveys
            else replace(date, error=work.failures[date.time])
            for date in inputs.dates
        }
        cache = work.cache if work.cache.is_persistent else None
        fitted = fit(replace(inputs, dates=[*training.values()]), self._domain, cache)
        summaries = fitted.fit.summaries
        self.seconds = {time: summary["model"]["seconds"] for time, summary in summaries.items()}

        # A date that has lost everything is compared with the nearest that has not.
        fold = self._used[[one is rules for one in self.folds].index(True)]
        kept = [time for time in self._surveys if self._surveys[time]["counts"][fold][TRAINING]]
        known = pd.Index(Times(kept, inputs.timeline.calendar).seconds)
        closest = known.get_indexer(inputs.timeline.seconds, "nearest")
        nearest = {time: training[kept[at]] for time, at in zip(training, closest, strict=True)}

        def task_for(date: Date) -> Task:
            date_fit = fitted.fit.at(date.time)
            assert date_fit is not None
            whole, rule = fitted.domain.complete(date), rules[date.time]
            return partial(scoring.score, date_fit, rule, whole, nearest[date.time], self._level)

        keys = {
            time: [summaries[time]["key"], rules[time].name, self._level]
            for time in groups
            if time in summaries
        }
        records = work.each("scores", "Scoring", task_for, keys)
        errors = {}
        has_records = self.shape in _WITH_RECORDS and (
            self.shape == "last" or not inputs.timeline.period
        )
        if has_records and all(day.size <= _MAX_PIXELS_IN_TIME for day in inputs.dates):
            errors = self._errors_in_time(rules, training, nearest)
        for time, record in records.items():
            for group in record["groups"]:
                group["baselines"] |= errors.get((time, group["power"]), {})
            groups[time] += record["groups"]
        return fitted

    def _errors_in_time(
        self, rules: Rules, training: Mapping[str, Date], nearest: Mapping[str, Date]
    ) -> dict[tuple, Any]:
        """Return the errors of the baselines in time, by time and class of distance."""
        inputs, cache = self._work.inputs, self._work.cache
        dates = [
            (date, training[date.time], nearest[date.time], float(seconds))
            for date, seconds in zip(inputs.dates, inputs.timeline.seconds, strict=True)
            if date.time not in self._work.failures
        ]
        tasks, names = {}, {}
        size, wanted = _DATES_AT_ONCE if self.shape == "clouds" else len(dates), {*self._scored}
        baseline = forecast_errors if self.shape == "last" else errors_in_time
        for start in range(0, len(dates), size):
            around = dates[max(start - _DATES_BEYOND, 0) : start + size + _DATES_BEYOND]
            if scored := [
                day.time for day, *_ in dates[start : start + size] if day.time in wanted
            ]:
                tasks[start] = partial(baseline, around, rules, scored)
                name = cache.name("baselines", [kept.key for _, kept, *_ in around], scored)
                names[start] = name if cache.is_persistent else None
        errors: dict[tuple, Any] = {}
        for _, result, _ in cache.each(names, tasks.__getitem__, "Scoring baselines", np.inf, True):
            if not isinstance(result, Exception):
                for name, time, power, mse, mae in result["rows"]:
                    errors.setdefault((time, power), {})[name] = {"mse": mse, "mae": mae}
            elif not isinstance(result, InputError):  # a file that has gone only costs the baseline
                raise result
        return errors

    def _filled_share(self, times: Iterable[str], above: float, up_to: float) -> float | None:
        """Return the share of the cells to fill that lie so far from data, if there are any."""
        surveys = [self._surveys[time] for time in times if time in self._surveys]
        samples = [(survey["weight"], survey["km"]) for survey in surveys]
        total = sum(weight * len(km) for weight, km in samples)
        inside = (weight * np.sum((km > above) & (km <= up_to)) for weight, km in samples)
        return float(sum(inside) / total) if total else None


def _survey(
    date: Date,
    rules: Sequence[Rule],
    cells: Cells,
    tiles: Sequence[Tile],
    is_resampled: bool,
    max_km: float,
) -> Record:
    """Return each rule's counts, and the distances of a sample of the cells to fill."""
    with in_use(date.files):
        obs, places = date.read(), []
        share = min(_SAMPLED_CELLS / sum(map(tile_size, tiles)), 1.0)
        for tile in tiles:
            at = cells.within(tile)[1]
            some = np.random.default_rng(0).random(len(at["lon"])) < share
            places.append([at["lon"][some], at["lat"][some]])
    lon, lat = np.hstack(places)
    km = np.full(len(lon), np.inf)
    if obs.count:
        km = obs.data_extent.distance_km(lon, lat)
        # A cell of another grid that lies on an observed pixel is not in a gap.
        km = km[km > (0.75 * obs.data_extent.extent.spacing_km if is_resampled else 1e-6)]
    return {
        "counts": [rule.counts(obs) for rule in rules],
        "block_km": rules[0].block_km_for(obs),
        "km": km[km <= max_km].astype(np.float32),
        "weight": 1 / share,
    }
