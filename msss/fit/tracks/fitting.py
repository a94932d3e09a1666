"""Fitting tracks: the process is estimated on part of the rows, and then all are added to it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from msss.data.counts import FilterCounts
from msss.data.observations import Epoch, Observations
from msss.data.times import Times
from msss.errors import InputError
from msss.fit.anomalies import covariates_of, on_scale, places_of
from msss.fit.settings import FitSettings
from msss.fit.sites import come_back
from msss.fit.slopes import Slopes, identifiable
from msss.fit.tracks.field import BLOCK_ROWS, TrackFit, in_blocks
from msss.fit.tracks.model import DAY, Encoding, TrackModel, cycles_within
from msss.fit.tracks.outliers import outliers_among, suspects
from msss.fit.window import common_scale, sample_of
from msss.model.survey import weight_cap
from msss.model.training import MIN_POINTS
from msss.runtime import progress
from msss.runtime.records import Record
from msss.temporal.kriging.estimation import estimate, first_guess, with_all_slopes
from msss.temporal.kriging.model import Process
from msss.temporal.kriging.rows import TrackRows, plain_metrics
from msss.temporal.windows import WINDOW

Tables = Mapping[Epoch, Observations]
# Dates of more scattered points than this are like swaths, and are quicker to solve in cells.
_MOST_A_DATE = 5000
_SAMPLED = 20_000


def are_tracks(epochs: Sequence[Epoch], times: Times) -> bool:
    """Tell whether a series' rows have times of their own, or are few and at ever new places."""
    if times.period:
        return bool(epochs)
    first = epochs[:WINDOW]
    if any(epoch.is_gridded for epoch in first) or len(first) < 2:
        return False
    if np.mean([epoch.size for epoch in first]) > _MOST_A_DATE:
        return False
    dates = []
    for epoch in first:
        with suppress(Exception):  # the fit will report it
            if (obs := epoch.read()).count:
                lon, lat = map(np.asarray, places_of(obs))
                dates.append((lon, lat))
    return len(dates) > 1 and not come_back(dates)


def fit_tracks(fit: TrackFit, tables: Tables) -> None:
    """Give a fit that has no epochs yet its model, and the epochs that these `tables` hold."""
    progress.step("Learning the field's scales")
    start, tables = perf_counter(), _timed(tables, fit.times)
    fullest = max(tables, key=lambda epoch: tables[epoch].count)
    seen = [obs for obs in tables.values() if obs.count]
    if (count := sum(obs.count for obs in seen)) < MIN_POINTS:
        counts = sum((obs.counts for obs in tables.values()), FilterCounts())
        replace(tables[fullest], counts=counts).require(MIN_POINTS, fullest.description)
    encoding = _encoding(seen, count, fit.settings, fullest.description, fit.times)
    blocks = _blocks(tables)
    sample = densest = encoding.rows(seen[0]).take(slice(0))
    for block in blocks:
        rows = TrackRows.joined([encoding.rows(obs) for obs in block.values()])
        sample = TrackRows.merged([sample, rows]).take(slice(BLOCK_ROWS))
        densest = max(densest, rows, key=lambda rows: rows.size)
    encoding, process = _estimated(TrackRows.merged([sample, densest]), encoding, fit.settings)
    nothing = encoding.rows(seen[0]).take(slice(0))
    _add(fit, TrackModel(encoding, process, nothing), tables, None, start)


def with_tracks(old: TrackFit, tables: Tables, times: Times) -> TrackFit:
    """Return a fit that has some more rows, and the same covariances. A known row counts once."""
    summaries = {time: dict(summary) for time, summary in old.summaries.items()}
    fresh = {epoch.time for epoch in tables}
    failures = {time: why for time, why in old.failures.items() if time not in fresh}
    fit = TrackFit(old.settings, times, old.cache, summaries, failures)
    _add(fit, old.model, _timed(tables, times), old, perf_counter())
    return fit


def _timed(tables: Tables, times: Times) -> Tables:
    """Return the tables with each row's ``time``, which is its epoch's unless it has its own."""
    timed = {}
    for epoch, obs in tables.items():
        if not (times.period and "time" in obs.columns):
            seconds = np.broadcast_to(Times([epoch.time], times.calendar).seconds, obs.count)
            obs = replace(obs, columns=obs.columns | {"time": seconds})
        timed[epoch] = obs
    return timed


def _blocks(tables: Tables) -> list[Tables]:
    epochs = {epoch.time: epoch for epoch in tables}
    blocks = in_blocks({epoch.time: obs.count for epoch, obs in tables.items()})
    return [{epochs[time]: tables[epochs[time]] for time in block} for block in blocks]


def _some(tables: Sequence[Observations], count: int) -> Observations:
    """Return an even sample of some epochs' observations, of which there are `count`."""
    step, names = count // _SAMPLED + 1, set.intersection(*({*obs.columns} for obs in tables))
    columns = {
        name: np.hstack([obs.columns[name][::step] for obs in tables])
        for name in tables[0].columns
        if name in names
    }
    return Observations.of(columns, tables[0].on_earth)


def _encoding(
    tables: Sequence[Observations],
    count: int,
    settings: FitSettings,
    description: Mapping[str, Any],
    times: Times,
) -> Encoding:
    values, some = sample_of(tables), _some(tables, count)
    model = settings.model_for(description, values)
    scale = common_scale(tables, model, values.columns["value"])
    (latent, weights), covariates = on_scale(some, scale), covariates_of(some)
    for number in sorted({*range(len(covariates))} - {*identifiable(covariates)}):
        raise InputError(
            f"The covariate {settings.design.names[number]!r} is constant, or repeats or combines "
            "others. Remove it."
        )
    weight = None if weights is None else float(np.median(weights))
    most = 1.0 if weights is None else float(weight_cap(weights) / np.median(weights))
    has_sun = times.is_dated and some.on_earth
    cycles = cycles_within(some.columns["time"] / DAY, times.calendar) if has_sun else []
    spread = covariates.mean(axis=1), covariates.std(axis=1)
    return Encoding(scale, some.on_earth, float(np.median(latent)), weight, most, *spread, cycles)


def _screens(encoding: Encoding, settings: FitSettings) -> bool:
    """Tell whether to look for outliers. A field that is often on a bound is spiky by nature."""
    return settings.model.outliers != "keep" and not any(encoding.scale.censored)


def _estimated(
    rows: TrackRows, encoding: Encoding, settings: FitSettings
) -> tuple[Encoding, Process]:
    """Estimate roughly, to find the outliers and the cycles that are clear, and then in full."""
    nothing, marked = rows.take(slice(0)), np.zeros(rows.size, bool)
    if _screens(encoding, settings):
        marked = suspects(rows, nothing, plain_metrics(rows.points))
    guess = first_guess(trusted := rows.take(~marked))
    process = estimate(trusted, guess, guess, is_rough=True)
    rows = rows.take(~outliers_among(rows, marked, nothing, process))
    wanted, cycles = [*range(1 + len(encoding.means))], list[float]()
    waves = np.arange(len(wanted), len(process.slopes)).reshape(-1, 4)
    for period, columns in zip(encoding.cycles, waves, strict=True):
        slopes, covariance = process.slopes[columns], process.slope_covariance[columns][:, columns]
        # Schwarz's criterion.
        if slopes @ np.linalg.solve(covariance, slopes) > len(columns) * np.log(rows.size):
            wanted, cycles = [*wanted, *columns], [*cycles, period]
    rows = rows._replace(columns=rows.columns[:, wanted])
    process = estimate(rows, replace(process, slopes=process.slopes[wanted]), guess)
    if len(wanted) > 1:
        process = with_all_slopes(rows, process)
    return replace(encoding, cycles=cycles), process


def _add(
    fit: TrackFit, model: TrackModel, tables: Tables, old: TrackFit | None, start: float
) -> None:
    """Screen and store the rows of some epochs, block by block, and then the model."""
    encoding, sample, cache = model.encoding, model.sample, fit.cache
    before = old and [summary["key"] for summary in old.summaries.values()]
    totals = [(epoch.key, obs.counts.total) for epoch, obs in tables.items()]
    name, added = cache.name("tracks", fit.settings.cache_key(), before, totals), []
    for block in progress.track(_blocks(tables), "Adding rows"):
        parts = [encoding.rows(obs) for obs in block.values()]
        rows, known = TrackRows.joined(parts), sample
        marked = np.zeros(rows.size, bool)
        if rows.size and _screens(encoding, fit.settings):
            if old:
                known = old.rows_of(old.epochs_around(rows.points[0, 3] * DAY))
            marked = suspects(rows, known, model.process.metrics)
            marked = outliers_among(rows, marked, known, model.process)
        sample = TrackRows.merged([sample, rows.take(~marked)]).take(slice(BLOCK_ROWS))
        marks = np.split(marked, np.cumsum([part.size for part in parts]))
        for (epoch, obs), part, is_outlier in zip(block.items(), parts, marks, strict=False):
            _store(fit, epoch.time, cache.name("fit", name, epoch.time), obs, part, is_outlier)
            added.append(epoch.time)
    cache.put(name, replace(model, sample=sample).to_record())
    figures = _described(model, fit.settings) | {
        "seconds": round((perf_counter() - start) / len(added), 3)
    }
    some = _some([*tables.values()], sum(obs.count for obs in tables.values()))
    extent = next(reversed(old.summaries.values()))["extent"] if old else None
    if some.count > 1:
        extent = some.data_extent.extent.to_record()
    for time in added:
        fit.summaries[time]["model"] |= figures
        fit.summaries[time].setdefault("extent", extent)
    in_order = (time for time in fit.times.labels if time in fit.summaries)
    fit.summaries = {time: fit.summaries[time] | {"window": name} for time in in_order}


def _store(
    fit: TrackFit, time: str, key: str, obs: Observations, rows: TrackRows, is_outlier: np.ndarray
) -> None:
    """Keep an epoch's rows, after any that it has already."""
    identities, outliers = obs.listed(np.flatnonzero(is_outlier))
    outliers = np.vstack([outliers, obs.columns["time"][is_outlier]])
    rows, counts = rows.take(~is_outlier), obs.counts
    if summary := fit.summaries.get(time):
        record = fit.cache.get(summary["key"])
        earlier = np.vstack([record["outliers"], record["outlier_seconds"]])
        rows = TrackRows.merged([TrackRows(**record["rows"]), rows])
        outliers = np.unique(np.hstack([earlier, outliers]), axis=1)
        counts = replace(counts + fit.counts([time]), count=rows.size + outliers.shape[1])
    listed = {"outlier_rows": identities, "outliers": outliers[:3], "outlier_seconds": outliers[3]}
    fit.cache.put(key, {"rows": rows._asdict()} | listed)
    new = {"key": key, "tally": counts.to_record(), "model": {"outliers": outliers.shape[1]}}
    fit.summaries[time] = (summary or {}) | new | {"is_tracks": True}


def _described(model: TrackModel, settings: FitSettings) -> Record:
    """Return the figures that `EpochFit.describe` gives of other fits."""
    encoding, process, covariates = (
        model.encoding,
        model.process,
        slice(1, 1 + len(model.encoding.sds)),
    )
    sds = np.sqrt(np.diag(process.slope_covariance))
    slopes = Slopes(process.slopes[covariates] / encoding.sds, sds[covariates] / encoding.sds)
    return {
        "unselected": "shrink",
        "noise_sd": float(np.sqrt(process.noise)),
        "transform": encoding.scale.transform,
        "bounds": [*encoding.scale.bounds],
        "covariates": slopes.describe(settings.design.names),
    } | {"knots": 0.0, "depth": 0.0, "iterations": 0, "converged": True}
