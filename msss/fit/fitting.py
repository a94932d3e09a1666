"""`fit_field`: from epochs to a `Fit`, window by window if they borrow from each other."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np

from msss.data.counts import FilterCounts
from msss.data.observations import Epoch, Observations
from msss.data.times import Times
from msss.errors import InputError
from msss.fit import anomalies
from msss.fit.background import EpochBackground, solve_backgrounds
from msss.fit.censoring import with_exceedances
from msss.fit.epoch import EpochFit
from msss.fit.field import Fit
from msss.fit.log_scale import LoadedEpoch, log_floor
from msss.fit.outliers import Outliers, find_outliers, inliers_at_sites
from msss.fit.patches.field import PatchedFit
from msss.fit.patches.fitting import fit_patches, plan_patches
from msss.fit.settings import BELOW_FLOOR, FitSettings
from msss.fit.sources import stage
from msss.fit.spatial import SpatialFit
from msss.fit.tracks.field import TrackFit
from msss.fit.tracks.fitting import are_tracks, fit_tracks
from msss.fit.window import WindowModel
from msss.model.training import MIN_POINTS
from msss.runtime import parallel, progress
from msss.runtime.cache import Cache, without_iterators
from msss.runtime.parallel import Task, each, reason
from msss.runtime.records import Record
from msss.temporal import plan_windows
from msss.temporal.network import FEW_SITES
from msss.temporal.scales import shares_missed

# A fit takes about as much memory as this many reads.
_READS_A_FIT = 20
# Backgrounds that miss more than this share of the variance at a scale are of no use there.
# A smooth field can seem to give away a tenth by chance.
_NO_USE = 0.8

# The epochs that have been read, or why they could not be.
_Read = dict[Epoch, Observations | Exception]


def fit_field(
    epochs: Sequence[Epoch],
    settings: FitSettings,
    cache: Cache,
    times: Times,
    only: Collection[str] | None = None,
) -> Fit:
    """Fit a field. In a series, an epoch that fails is noted and the others finish.

    Work that is in the `cache` already is not done again. The published model never borrows.
    With `only` some times, the other epochs inform those, and get no fit of their own.
    """
    if times.period and not settings.may_borrow:
        raise InputError(
            "The rows have times of their own, which only the default model with across_time can "
            "fit. Or pool them with window_minutes (--window-minutes): 1440 for a map of each day, "
            "1e9 for one map of all, or 0 for one of each time."
        )
    if not settings.is_series:
        epochs = [LoadedEpoch.of(epochs[0])]
    floor = log_floor(epochs, settings, cache, times, _fit_as_set)
    if floor is not None:
        fit = _fit_levelled(epochs, settings.in_logs(floor), cache, times, only)
        # An epoch outside the sample may show that the field is not positive after all.
        if not any(BELOW_FLOOR in why for why in fit.failures.values()):
            return fit
    return _fit_levelled(epochs, settings, cache, times, only)


def _fit_levelled(
    epochs: Sequence[Epoch],
    settings: FitSettings,
    cache: Cache,
    times: Times,
    only: Collection[str] | None,
) -> Fit:
    calibration = stage.calibrate(epochs, settings, cache, times)
    epochs, fit_set = (
        stage.levelled(epochs, calibration),
        partial(_fit_as_set, settings=settings, cache=cache, times=times, only=only),
    )
    if settings.may_borrow and len(epochs) > 1 and (layout := plan_patches(epochs)):
        whole = PatchedFit(settings, times, cache, layout=layout)
        fit: Fit = fit_patches(whole, epochs, lambda _, parts: fit_set(parts))
    else:
        fit = fit_set(epochs)
    fit.calibration, offsets = calibration, stage.satellite_effects(calibration, settings)
    for summary in fit.summaries.values():
        summary["model"]["covariates"] |= offsets
    return fit


def _fit_as_set(
    epochs: Sequence[Epoch],
    settings: FitSettings,
    cache: Cache,
    times: Times,
    only: Collection[str] | None = None,
) -> Fit:
    if not settings.is_series:
        return Fit.of_scene(settings, times, *_fit_alone(settings, epochs[0]))
    wanted = {*(only or times.labels)}
    failures = {one.time: one.error for one in epochs if one.error and one.time in wanted}
    fit = Fit(settings, times, cache, failures=failures)
    epochs = [epoch for epoch in epochs if not epoch.error]
    if settings.may_borrow and are_tracks(epochs, times):
        fit, read = TrackFit(settings, times, cache, failures=failures), _Read()
        tables = readable(fit, epochs, read)
        fit.failures |= {one.time: reason(e) for one, e in read.items() if isinstance(e, Exception)}
        if tables:
            fit_tracks(fit, tables)
    elif settings.may_borrow and len(epochs) > 1:
        # Stations come and go, and what lasts at one may show only in other windows.
        is_partial = len(wanted) < len(epochs) and all(epoch.is_gridded for epoch in epochs)
        _fit_windows(fit, epochs, wanted if is_partial else {*times.labels})
        if is_partial and _needs_whole_record(fit):
            _fit_windows(fit, epochs, {*times.labels})
    else:
        fit_each_alone(fit, [epoch for epoch in epochs if epoch.time in wanted])
    fitted = (epoch.time for epoch in epochs if epoch.time in fit.summaries)
    fit.summaries = {time: fit.summaries[time] for time in fitted}
    return fit


def _needs_whole_record(fit: Fit) -> bool:
    """Return whether any epoch so far has failed, is blank or has few sites."""
    return bool(fit.failures) or any(
        not fit.counts([time]).count or len(fit.window_at(time)[0].places) <= FEW_SITES
        for time in fit.summaries
    )


def fit_each_alone(fit: Fit, epochs: Sequence[Epoch]) -> None:
    """Add some epochs to a fit, with no backgrounds."""
    names = {one: fit.cache.name("fit", fit.settings.cache_key(), one.key) for one in epochs}
    largest = max((epoch.size for epoch in epochs), default=0)
    _run(fit, names, lambda epoch: partial(_alone_task, fit.settings, epoch), largest)


def _run(
    fit: Fit,
    names: Mapping[Epoch, str],
    task_for: Callable[[Epoch], Task],
    pixels: int,
    **window: str,
) -> None:
    """Fit some epochs as tasks, unless their records are in the cache, and note the outcomes."""
    for epoch, result, is_old in fit.cache.each(names, task_for, "Fitting dates", pixels):
        if isinstance(result, Exception):
            fit.failures[epoch.time] = reason(result)
        else:
            fit.summaries[epoch.time] = result["summary"] | {"key": names[epoch]} | window
            fit.reused.update([epoch.time] * is_old)


def _fit_windows(fit: Fit, epochs: Sequence[Epoch], wanted: Collection[str]) -> None:
    windows = plan_windows(fit.days([epoch.time for epoch in epochs]))
    read: _Read = {}
    for number, window in enumerate(windows, 1):
        core, members = ([epochs[i] for i in part] for part in window)
        if not (core := [epoch for epoch in core if epoch.time in wanted]):
            continue
        name = fit.cache.name("window", fit.settings.cache_key(), [one.key for one in members])
        read = {epoch: read[epoch] for epoch in members if epoch in read}
        heading = f"Window {number} of {len(windows)}"
        with progress.under(heading) if len(windows) > 1 else nullcontext():
            _resume_window(fit, name, core, members, read)
    # A window that is blank, or nearly, takes its sites from the nearest epochs that have some.
    enough = np.flatnonzero([fit.counts({one.time} & fit.summaries.keys()).count for one in epochs])
    for window in windows if len(enough) else ():
        core = [epochs[i] for i in window.core]
        if all(epoch.time in fit.failures for epoch in core):
            nearest = enough[np.argsort(np.abs(enough - window.core[0]))[:MIN_POINTS]]
            members = [epochs[i] for i in np.union1d(window.core, nearest)]
            name = fit.cache.name("window", fit.settings.cache_key(), [one.key for one in members])
            _resume_window(fit, name, core, members, {})
    fit.failures = {time: why for time, why in fit.failures.items() if time not in fit.summaries}


def readable(fit: Fit, epochs: Sequence[Epoch], read: _Read) -> dict[Epoch, Observations]:
    """Return the epochs that can be read. `read` keeps them, and the others' errors."""

    def task(epoch: Epoch) -> Task:
        return partial(anomalies.read_into_memory, fit.settings, epoch)

    unread = [epoch for epoch in epochs if epoch not in read]
    largest = max((epoch.size for epoch in unread), default=0)
    is_local = not all(epoch.travels for epoch in unread)
    for epoch, result in each(unread, task, "Reading dates", largest / _READS_A_FIT, is_local):
        read[epoch] = result if isinstance(result, Exception) else anomalies.spilled(result)
    return {epoch: obs for epoch in epochs if isinstance(obs := read[epoch], Observations)}


def _resume_window(
    fit: Fit, name: str, core: list[Epoch], members: list[Epoch], read: _Read
) -> None:
    """Fit a window's core epochs, but for those that are in the cache already."""
    old = fit.cache.find(name)
    times = old["members"] if old else []
    # An epoch that could not be read before is tried again, and changes the window if it can.
    regained = readable(fit, [epoch for epoch in members if epoch.time not in times], read)
    times = [epoch.time for epoch in members if epoch.time in times or epoch in regained]
    names = {one: fit.cache.name("fit", name, times, one.key) for one in core if one.time in times}
    found = {epoch: old and fit.cache.find(key) for epoch, key in names.items()}
    undone = {epoch: key for epoch, key in names.items() if not found[epoch]}
    tables = readable(fit, members, read) if undone else {}
    if undone and [epoch.time for epoch in tables] != times:
        # One that was read before has failed, so the old fits do not go with the new.
        return _resume_window(fit, fit.cache.name("window", name), core, members, read)
    for epoch in core:
        if record := found.get(epoch):
            fit.summaries[epoch.time] = record["summary"] | {"key": names[epoch], "window": name}
            fit.reused.add(epoch.time)
        elif isinstance(error := read.get(epoch), Exception):
            fit.failures[epoch.time] = reason(error)
    try:
        if undone:
            fit_window(fit, name, undone, tables)
    except InputError as problem:
        fit.failures |= {epoch.time: str(problem) for epoch in undone}


def fit_window(
    fit: Fit,
    name: str,
    names: dict[Epoch, str],
    tables: dict[Epoch, Observations],
    earlier: WindowModel | None = None,
) -> dict[str, EpochBackground]:
    """Fit the epochs that have `names`, and return the backgrounds of all the window's members.

    `tables` has the members' observations. Some may be those that an `earlier` window stored.
    """
    progress.step("Borrowing across dates")
    times = [epoch.time for epoch in tables]
    clearest = max(tables, key=lambda epoch: tables[epoch].count)
    if sum(obs.count for obs in tables.values()) < MIN_POINTS:
        tables[clearest].require(MIN_POINTS, clearest.description)
    with progress.silent():
        seen = [obs for obs in tables.values() if obs.count]
        field = clearest.description, clearest.is_gridded
        window = WindowModel.of(seen, fit.settings, *field, earlier)
    given, days = parallel.map_threads(window.with_anomalies, tables.values()), fit.days(times)
    found = [Outliers.none()] * len(given)
    if window.model.outliers != "keep":
        found = find_outliers(window, days, given)
    pairs = [*zip(found, given, strict=True)]
    inliers = with_exceedances(window, [outliers.removed_from(obs) for outliers, obs in pairs])
    backgrounds = solve_backgrounds(window, days, inliers_at_sites(window, inliers, found))
    fit.cache.put(name, {"ground": window.to_record(), "members": times})

    observed, means = zip(*((one.observed, one.solved.mean) for one in backgrounds), strict=True)
    missed = shares_missed(window.places.sites, observed, means)
    shares_nothing = missed.min() > _NO_USE and not any(one.changed for one in backgrounds)
    # Where detail is new at each epoch, as in rain, one that is mostly seen gains less from the
    # others than from the exact censoring of a fit of its own.
    is_fleeting = any(window.scale.censored) and missed[0] > _NO_USE
    # The clearest member leads whether or not it is to be fitted, so a resumed run agrees.
    lead = max(range(len(times)), key=lambda number: inliers[number].count)
    pilot = None if shares_nothing else _pilot(backgrounds[lead], inliers[lead], missed[0])
    extent = window.places.extent.to_record()

    def task(epoch: Epoch) -> Task:
        number = times.index(epoch.time)
        obs, background = inliers[number], backgrounds[number]
        is_mostly_seen = 2 * obs.count > len(window.places)
        if (shares_nothing or (is_fleeting and is_mostly_seen)) and anomalies.can_be_fitted(obs):
            return partial(_alone_task, fit.settings, epoch, background)
        outliers = given[number].listed(found[number].rows)
        return partial(_residual_task, background, obs, outliers, pilot, extent)

    _run(fit, names, task, len(window.places), window=name)
    return dict(zip(times, backgrounds, strict=True))


def _pilot(background: EpochBackground, obs: Observations, missed: float) -> SpatialFit | None:
    """Return the fit that a window's residual fits start from, given the share of detail `missed`.

    Where other epochs give most of the finest detail, the residuals do as well on cells twice as
    wide, in a third of the time. A fifth of the observations lays such cells.
    """
    if missed < _NO_USE:
        obs = anomalies.thinned(obs)
    # It travels with every epoch's task, so it must hold its own data.
    with progress.silent(), parallel.in_this_process():
        return background.window.fit_latent(background.residuals(obs))


def _fit_alone(settings: FitSettings, epoch: Epoch) -> tuple[EpochFit, Record]:
    """Return the fit of an epoch with no background, and its summary. Dask chunks stay lazy."""
    obs = settings.admitted(epoch.description, epoch.read())
    obs.require(MIN_POINTS, epoch.description)
    design = settings.design.seen_by(obs.counts.satellites)
    model, start = settings.model_for(epoch.description, obs), perf_counter()
    spatial = SpatialFit.fit(model, obs, design, walls=settings.barrier.walls)
    fit = EpochFit(spatial, None, *obs.listed(spatial.outliers_among(obs)))
    return fit, _summary(fit, obs.counts, spatial.extent.to_record(), start, settings.reports_tree)


def _alone_task(
    settings: FitSettings, epoch: Epoch, background: EpochBackground | None = None
) -> Record:
    fit, summary = _fit_alone(settings, epoch)
    # Times between epochs are still solved from the window's arrays.
    unused = {"unused_background": background.to_record()} if background else {}
    return without_iterators(fit.to_record()) | unused | {"summary": summary}


def _residual_task(
    background: EpochBackground,
    inliers: Observations,
    outliers: tuple[np.ndarray, np.ndarray],
    pilot: SpatialFit | None,
    extent: Record,
) -> Record:
    start = perf_counter()
    spatial = background.window.fit_latent(background.residuals(inliers), pilot)
    fit = EpochFit(spatial, background, *outliers)
    given = replace(inliers.counts, count=inliers.count + len(fit.outlier_rows))
    return without_iterators(fit.to_record()) | {"summary": _summary(fit, given, extent, start)}


def _summary(
    fit: EpochFit, counts: FilterCounts, extent: Record, start: float, with_tree: bool = False
) -> Record:
    model = fit.describe(with_tree) | {"seconds": round(perf_counter() - start, 3)}
    return {"model": model, "tally": counts.to_record(), "extent": extent}
