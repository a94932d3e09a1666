"""New epochs for a finished `Fit`, at a cost that does not depend on how many it has.

The epochs that are fitted already keep their fits. Each has stored its values at its window's
sites, so the nearest of them can inform the new ones without being read again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from msss.data.counts import FilterCounts
from msss.data.observations import ROWS_A_SCENE, Epoch, Observations
from msss.data.times import Times, spoken
from msss.errors import InputError
from msss.fit import anomalies
from msss.fit.field import Fit
from msss.fit.fitting import fit_each_alone, fit_window, readable
from msss.fit.patches.field import PatchedFit
from msss.fit.patches.fitting import fit_patches
from msss.fit.series.changes import with_outliers
from msss.fit.series.record import WholeRecord
from msss.fit.sites import place_keys
from msss.fit.sources import stage
from msss.fit.sources.calibration import SourceModel
from msss.fit.tracks.field import TrackFit
from msss.fit.tracks.fitting import with_tracks
from msss.runtime.cache import without_iterators
from msss.temporal.windows import BLOCK, window_around

# Kept rows of an epoch that gains a scene are numbered after those of any scene.
_KEPT_ROWS = ROWS_A_SCENE << 20


@dataclass(frozen=True, eq=False)
class _StoredEpoch:
    """A fitted epoch as a member of a new window, which is never read."""

    time: str
    key: str
    description: dict[str, Any]
    is_gridded: bool


def with_epochs(
    fit: Fit, epochs: Sequence[Epoch], times: Times, lone_scene: Callable[[], Observations]
) -> Fit:
    """Return a new `Fit` that has some more epochs. Any failure is an `InputError`.

    Parameters
    ----------
    epochs : sequence of Epoch
        In time order. One whose time is fitted already adds to that epoch.
    times : Times
        Those of the old epochs and the new.
    lone_scene : callable
        Gives values that stand for a fitted epoch which was in no window.
    """
    calibration = fit.calibration and stage.extended(fit.calibration, epochs, fit.settings)
    epochs = stage.levelled(epochs, calibration)
    if isinstance(fit, TrackFit):
        return replace(with_tracks(fit, _read(fit, epochs), times), calibration=calibration)
    if isinstance(fit, PatchedFit):
        return _with_patches(fit, epochs, times, calibration, lone_scene)
    settings = replace(fit.settings, is_series=True)
    summaries = {time: dict(summary) for time, summary in fit.summaries.items()}
    new = Fit(settings, times, fit.cache, summaries, dict(fit.failures), calibration=calibration)
    for name, record in fit.records(without=fit.cache.names):
        if name in fit.record_names:  # a lone scene's fit is held outside the cache
            fit.cache.put(name, without_iterators(record))
    for epoch in epochs:
        new.failures.pop(epoch.time, None)
    if settings.may_borrow:
        for start in range(0, len(epochs), BLOCK // 2):
            _add_window(new, epochs[start : start + BLOCK // 2], lone_scene)
        if fit.borrows:
            new.climatology = WholeRecord(new, None).climatology_after(fit.record)
    elif known := [epoch.time for epoch in epochs if epoch.time in summaries]:
        raise InputError(
            f"The model has other values for {spoken(known)[0]}, and fits each date alone. Fit "
            "that date again from all its scenes."
        )
    else:
        fit_each_alone(new, epochs)
        _require(new, epochs)
    return new


def _with_patches(
    fit: PatchedFit,
    epochs: Sequence[Epoch],
    times: Times,
    calibration: SourceModel | None,
    lone_scene: Callable[[], Observations],
) -> Fit:
    new = PatchedFit(
        fit.settings,
        times,
        fit.cache,
        dict(fit.summaries),
        calibration=calibration,
        layout=fit.layout,
    )
    fit_patches(new, epochs, lambda k, parts: with_epochs(fit.patch(k), parts, times, lone_scene))
    _require(new, epochs)
    return new


def _read(fit: Fit, epochs: Sequence[Epoch]) -> dict[Epoch, Observations]:
    read: dict[Epoch, Observations | Exception] = {}
    tables = readable(fit, epochs, read)
    for error in read.values():
        if isinstance(error, Exception):
            raise error
    return tables


def _add_window(fit: Fit, core: Sequence[Epoch], lone_scene: Callable[[], Observations]) -> None:
    tables, fresh = _read(fit, core), {epoch.time: epoch for epoch in core}
    times = [time for time in fit.times.labels if time in fit.summaries or time in fresh]
    members = window_around(fit.days(times), np.flatnonzero(np.isin(times, [*fresh])))
    old = [times[number] for number in members if times[number] in fit.summaries]
    earlier, lone = fit.window_at(old[-1])[0] if fit.borrows else None, None
    for time in old:
        stored = _stored(fit, time, time in fresh) if earlier else lone_scene()
        if time in fresh:
            tables[fresh[time]] = _merged(tables[fresh[time]], stored, fit.summaries[time]["tally"])
        else:
            epoch: Any = _StoredEpoch(
                time, fit.summaries[time]["key"], core[0].description, core[0].is_gridded
            )
            tables[epoch], lone = stored, None if earlier else epoch
    tables = dict(sorted(tables.items(), key=lambda item: times.index(item[0].time)))
    name = fit.cache.name("window", [(one.key, obs.counts.total) for one, obs in tables.items()])
    names = {epoch: fit.cache.name("fit", name, epoch.time) for epoch in core}
    backgrounds = fit_window(fit, name, names, tables, earlier)
    _require(fit, core)
    if lone:
        key, unused = fit.cache.name("fit", name, lone.time), backgrounds[lone.time].to_record()
        fit.cache.put(key, fit.record_at(lone.time) | {"unused_background": unused})
        fit.summaries[lone.time] |= {"key": key, "window": name}


def _stored(fit: Fit, time: str, is_replaced: bool) -> Observations:
    """Return a fitted epoch's values. Its outliers come too, as a new date may confirm them."""
    background = fit.background_at(time)
    if not is_replaced:
        background = with_outliers(background, fit.record_at(time)["outliers"])
    return background.observations()


def _require(fit: Fit, epochs: Sequence[Epoch]) -> None:
    """Refuse the update if any epoch failed, and put the summaries in time order."""
    for epoch in epochs:
        if epoch.time in fit.failures:
            raise InputError(f"{spoken([epoch.time])[0]}: {fit.failures[epoch.time]}")
    fit.summaries = {
        time: fit.summaries[time] for time in fit.times.labels if time in fit.summaries
    }


def _merged(new: Observations, old: Observations, tally: dict[str, Any]) -> Observations:
    """Return an epoch's new observations, and its old ones at all other places."""
    kept = ~np.isin(place_keys(*anomalies.places_of(old)), place_keys(*anomalies.places_of(new)))
    usual = {"error": np.full(old.count, np.median(new.columns.get("error", 1.0)))}
    columns = {
        name: np.append(column, (usual | old.columns)[name][kept])
        for name, column in new.columns.items()
    }
    before = replace(FilterCounts.from_record(tally), count=int(kept.sum()))
    counts = new.counts + (before if kept.any() else FilterCounts())
    row = np.append(new.row, _KEPT_ROWS + np.flatnonzero(kept))
    return replace(new, columns=columns, counts=counts, row=row)
