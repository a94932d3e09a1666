"""What a fitted field does, for one band or for several."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from msss.errors import InputError
from msss.geo.zones import Zones
from msss.io.inputs import Data, Inputs
from msss.io.opening.opener import sharing_grids
from msss.io.options import ReadOptions
from msss.mapping.bands.fitted import Fitted, FittedBands, first_of
from msss.mapping.bands.informing import OtherBands
from msss.mapping.bands.results import by_band, stacked
from msss.mapping.bands.split import BandNames, data_by_band, naming, open_bands
from msss.mapping.options import Settings, fit_inputs, open_data, seed_of
from msss.mapping.times import all_times
from msss.mapping.update import open_new, updated
from msss.predict.draws import sample
from msss.predict.field import FittedField
from msss.predict.options import OutputOptions, PlacesLike
from msss.predict.target import Target
from msss.predict.times import WantedTimes
from msss.predict.write import Outcome, predict
from msss.predict.zonal import zonal

T = TypeVar("T")


def for_each(fitted: Fitted, get: Callable[[FittedField], T]) -> T | dict[str, T]:
    """Return something of a field, or that of each band by name."""
    if isinstance(fitted, FittedBands):
        return {name: get(field) for name, field in fitted.fields.items()}
    return get(fitted)


def table_of(fitted: Fitted, get: Callable[[FittedField], pd.DataFrame]) -> pd.DataFrame:
    """Return a field's table, or those of the bands as one."""
    return stacked(found) if isinstance(found := for_each(fitted, get), dict) else found


def predict_at(
    fitted: Fitted,
    places: PlacesLike | None,
    options: OutputOptions,
    time: WantedTimes | None,
    reading: dict[str, Any],
) -> Outcome:
    """Predict, as `Mapper.predict` and `msss predict` do."""
    if (
        time is None
        and places is None
        and options.every is None
        and isinstance(fitted, FittedBands)
    ):
        time = all_times(field.fit.times for field in fitted.alone.values())
    target = first_of(fitted).target(places, options, time, reading)
    if options.out is not None:
        first_of(fitted).refuse_overwrite(options.out, target.origin)
    return _answer(fitted, options, lambda field, its: predict(field, target, its))


def average_over(
    fitted: Fitted,
    zones: Zones,
    options: OutputOptions,
    time: WantedTimes | None,
    reading: dict[str, Any],
) -> Outcome:
    """Average over zones, as `Mapper.zonal` and `msss predict --zones` do."""

    def job(field: FittedField, options: OutputOptions) -> Outcome:
        target = field.target(None, options, time, reading, anywhere=True)
        return zonal(field, zones, target, options)

    if options.out is not None:
        first_of(fitted).refuse_overwrite(options.out, zones.file, options.like)
    return _answer(fitted, options, job, in_rows=True)


def _answer(
    fitted: Fitted,
    options: OutputOptions,
    job: Callable[[FittedField, OutputOptions], Outcome],
    in_rows: bool = False,
) -> Outcome:
    """Do a job on a field, or on each band and join the results, as `by_band` does."""
    if not isinstance(fitted, FittedBands):
        return job(fitted, options)
    fields = fitted.fields
    for field in fields.values() if options.out is not None else ():
        field.refuse_overwrite(options.out or "")
    descriptions = {name: field.description for name, field in fields.items()}
    options = replace(options, draw_seed=first_of(fitted).seed_or(options.draw_seed))
    return by_band(
        fitted.bands, descriptions, options, lambda name, its: job(fields[name], its), in_rows
    )


def sample_bands(
    fitted: Fitted, target: Target, count: int, rng: np.random.Generator
) -> np.ndarray | xr.DataArray:
    """Return a field's draws, or those of each band along a first dimension."""
    if not isinstance(fitted, FittedBands):
        return sample(fitted, target, count, rng)
    parts: list = [sample(field, target, count, rng) for field in fitted.fields.values()]
    if target.is_table:
        return np.array(parts)
    dim = fitted.bands.dimension or "band"
    whole = xr.concat(
        parts, dim, coords="minimal", compat="override", combine_attrs="drop_conflicts"
    )
    return whole.assign_coords({dim: [*fitted.bands.labels]})


def fit_data(data: Data, read_options: ReadOptions, settings: Settings) -> Callable[[], Fitted]:
    """Open some data, and return what fits its field or its bands."""
    bands, inputs = open_bands(data, read_options, partial(open_data, settings=settings))
    if bands is None:
        return partial(fit_inputs, settings, inputs[""])
    seeded = seeded_once(settings)
    return partial(FittedBands.of, bands, inputs, partial(fit_inputs, seeded))


def seeded_once(settings: Settings) -> Settings:
    """Return settings that give every band the same seed."""
    return Settings.among(vars(settings) | {"random_state": seed_of(settings)})


def with_scenes(
    old: Fitted, data: Data, reading: Mapping[str, object], settings: Settings
) -> tuple[Fitted, dict[str, Inputs]]:
    """Return a field or some bands with new scenes, and the inputs of each by name."""
    if not isinstance(old, FittedBands):
        opened = open_new(data, reading, settings, old)
        return updated(old, opened, settings), {"": opened}
    named = BandNames.listed(reading.get("variable") or old.bands.names)
    if not named or sorted(named.names) != sorted(old.bands.names):
        raise InputError(f"An update adds to all of {', '.join(old.alone)}. Leave variable out.")
    parts, inputs = data_by_band(data, old.bands), {}
    new, given = replace(old, alone={}, further={**old.further}), {**reading, "variable": None}
    with sharing_grids():
        for name, field in old.alone.items():
            with naming(name):
                inputs[name] = open_new(parts[name][0], given, settings, field)
    others = OtherBands(inputs)
    for name, field in old.alone.items():
        with naming(name):
            new.alone[name] = fitted = updated(field, inputs[name], settings)
            if fitted is not field:
                new.further[name] = [*old.further[name], *others.fits_for(name, fitted)]
    return old if new.alone == old.alone else new, inputs
