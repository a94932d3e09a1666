"""`Mapper.update`: new scenes for a fitted field, without its old inputs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import shapely

from msss.data.observations import Observations
from msss.data.times import SAME_MOMENT_SECONDS, Times, calendar_family
from msss.errors import InputError, listing, unknown_name
from msss.fit import anomalies
from msss.fit.design import take_rows
from msss.fit.updating import with_epochs
from msss.geo.extent import Extent
from msss.geo.raster import longer_side
from msss.io.covariates import Covariate, Layer, parse_covariates
from msss.io.dates import Date
from msss.io.inputs import OBSERVED, Data, Inputs
from msss.io.options import Ancillary, ReadOptions
from msss.io.pixels import whole
from msss.mapping import stored
from msss.mapping.options import Settings, open_data
from msss.predict.domain import Domain, ever_observed
from msss.predict.field import FittedField, by_spoken_time
from msss.predict.observed_mask import SEEN
from msss.predict.target import Target

_SAMPLED = 2000
# What an array without a name is called.
_UNNAMED = "value"


def open_new(
    data: Data, reading: Mapping[str, object], settings: Settings, old: FittedField
) -> Inputs:
    """Open new scenes as the old ones were, but for some `reading` options. Refuse a stranger."""
    given = {name: value for name, value in reading.items() if value is not None}
    covariates = _covariates(settings.covariates, given.pop("covariates", ()))
    settings = Settings.among(vars(settings) | {"covariates": covariates})
    settings.mask = given.pop("mask", settings.mask)  # type: ignore[assignment]
    if "region" in given:
        raise InputError("An update keeps the model's region. Leave region out.")
    if not old.fit.times.is_dated:
        raise InputError("The model's data had no dates, so no later scene can be placed in time.")
    options: dict[str, Any] = old.reading | given
    settings.source = options.pop("source", settings.source)
    variable = options.pop("variable", None) or old.description.get("variable")
    known = old.fit.calibration.sources if old.fit.calibration else ()
    mode = {"period": old.fit.times.period, "other_names": [source.variable for source in known]}
    inputs = open_data(data, ReadOptions.of(variable, options), settings, **mode)
    if old.fit.calibration:
        old.fit.calibration.refuse_new(inputs.sources)
        inputs = inputs.as_field(old.description, known)
    _refuse_another_field(inputs, old)
    minutes = inputs.options.window_minutes
    for date in inputs.dates:
        if date is inputs.dates[0] or not date.period:  # a ship may sail on
            _refuse_another_place(date, old)
        date.time = _epoch_of(date, old, minutes)
    return inputs


def updated(old: FittedField, inputs: Inputs, settings: Settings) -> FittedField:
    """Return a field with the new dates of some inputs, or the `old` one if they have none."""
    if not (dates := [date for date in inputs.dates if not _is_known(date, old)]):
        return old
    domain, new = _domain(old.domain, inputs, settings), replace(inputs, dates=dates)
    timeline = old.fit.times.union(new.timeline)
    epochs = [*map(domain.complete, dates)]
    fit = with_epochs(old.fit, epochs, timeline, partial(_lone_scene, old, new, domain))
    counts = fit.counts(fit.summaries) + inputs.undated
    mended = by_spoken_time({date.time: "" for date in dates}, old.fit.times)
    failures = {name: reason for name, reason in old.failures.items() if name not in mended}
    sources = [*old.description.get("sources", ()), *inputs.description["sources"]]
    description = old.description | {"sources": [*dict.fromkeys(sources)]}
    description["synthetic"] = max(
        item.get("synthetic", 0) for item in (description, new.description)
    )
    fitted = FittedField(fit, domain, description, counts, failures, new, old.reading)
    fitted.observed_masks = old.observed_masks | fitted.observed_masks
    return fitted


def _covariates(old: Iterable[Ancillary], given: object) -> list[Covariate]:
    """Return the model's covariates, each replaced by any that is given under its name."""
    found = {item.name: item for item in parse_covariates(old)}
    for item in parse_covariates(given):
        if item.name not in found:
            raise unknown_name("covariate", item.name, [*found])
        found[item.name] = item
    return [*found.values()]


def _refuse_another_field(inputs: Inputs, old: FittedField) -> None:
    """Refuse inputs that cannot be read, or whose variable, units or calendar are not the fit's."""
    for name, reason in inputs.failures.items():
        raise InputError(f"{name}: {reason}")
    for reason in filter(None, (date.error for date in inputs.dates)):
        raise InputError(reason)
    label, timeline = inputs.opened[0].label, inputs.timeline
    if not timeline.is_dated:
        raise InputError(f"{label} has no date. Give it one, or time_from_name.")
    traits: dict[str, list[Any]] = {
        "holds": [item.get("variable") for item in (inputs.description, old.description)],
        "is in": [item.get("units") for item in (inputs.description, old.description)],
        "has the calendar": [calendar_family(one.calendar) for one in (timeline, old.fit.times)],
    }
    if _UNNAMED in traits["holds"]:
        del traits["holds"]
    for verb, (new, fitted) in traits.items():
        if new and fitted and new.casefold() != fitted.casefold():
            raise InputError(
                f"{label} {verb} {new!r} but the model {verb} {fitted!r}. It is left as it was."
            )


def _refuse_another_place(date: Date, old: FittedField) -> None:
    """Refuse a grid that lies off the fitted ground, or points that all lie far from it."""
    obs, summaries = date.read(), [*old.fit.summaries.values()]
    if not obs.count and not (obs.counts.removed["region"] or obs.counts.removed["mask"]):
        return
    lon, lat = (np.asarray(side[:: obs.count // _SAMPLED + 1]) for side in anomalies.places_of(obs))
    for extent in (Extent.from_record(summary["extent"]) for summary in reversed(summaries)):
        area = extent.area
        if not date.is_gridded:
            area = area.buffer(longer_side(area.bounds))
        elif any((scene.locator.find(*extent.outline()) >= 0).any() for scene in date.scenes):
            return
        if shapely.intersects_xy(area, *extent.projection.forward(lon, lat)).any():
            return
    raise InputError(
        f"{listing(date.description['sources'], 3)} lies outside the ground that the model was "
        "fitted to. It is left as it was."
    )


def _epoch_of(date: Date, old: FittedField, window_minutes: float | None) -> str:
    """Return the fitted time that a date would have been pooled with, or else the date's."""
    times = old.fit.times
    gaps = np.abs(times.seconds - Times([date.time], times.calendar).seconds[0])
    nearest, reach = times.labels[int(gaps.argmin())], 60 * (window_minutes or 0)
    if window_minutes is None and nearest in old.fit.summaries:
        satellites = {*date.read().counts.satellites}
        others = {*old.fit.counts([nearest]).satellites} - satellites
        reach = SAME_MOMENT_SECONDS * bool(satellites and others)
    return nearest if gaps.min() <= reach else date.time


def _is_known(date: Date, old: FittedField) -> bool:
    """Tell whether a date's values are those that were fitted at its time."""
    if date.time not in old.fit.summaries:
        return False
    new, fitted = date.read().counts, old.fit.counts([date.time])
    count = fitted.count + fitted.removed["source"]
    # A file of an early release has no total.
    is_same = math.isnan(fitted.total) or math.isclose(new.total, fitted.total, rel_tol=1e-10)
    return not new.count or (
        is_same and (new.count, new.low, new.high) == (count, fitted.low, fitted.high)
    )


def _domain(old: Domain, inputs: Inputs, settings: Settings) -> Domain:
    """Return the domain with the new dates' steps of its mask and covariates."""
    new, mask = Domain.of(inputs), old.mask
    if inputs.mask == OBSERVED:
        mask = ever_observed(inputs, old.mask)
    elif new.mask and old.mask:
        mask = stored.with_steps(old.mask, new.mask)
    layers, covariates = old.layers | new.layers, []
    for item, given in zip(old.covariates, new.covariates, strict=True):
        name, earlier = item.name, old.layers.get(item.name)
        if item.file:  # a pattern has been opened again, with any new files
            earlier = (
                None
                if item.file == given.file
                else earlier or Layer.of(item.open_steps(), smooth=True)
            )
        if earlier:
            layers[name] = stored.with_steps(earlier, new.layers[name])
        is_held = earlier and not item.from_inputs
        covariates.append(Covariate(name, item.variable, array=layers[name]) if is_held else item)
    return replace(old, mask=mask, covariates=covariates, layers=layers)


def _lone_scene(old: FittedField, inputs: Inputs, domain: Domain) -> Observations:
    """Return a lone scene's map where it was observed, at the places of the first new date."""
    (time,) = old.fit.summaries
    target = Target.of_input(inputs.opened[0]).at(inputs.timeline, inputs)
    first = target.times[0]
    tile = whole(target.locator.grid) if first.rows is None else (first.rows,)
    at, mask = target.cells(domain, first).predictable(tile)[1], old.observed_masks.get(time)
    if mask:
        is_seen = mask.marks(mask.states() == SEEN, at["lon"], at["lat"])
        at = take_rows(at, is_seen)
    fit = old.fit.at(time)
    assert fit is not None
    columns = anomalies.numbered(at["lon"], at["lat"], old.fit.settings.design.matrix(at))
    return Observations.of(columns | {"value": fit.predictive(at).mean})
