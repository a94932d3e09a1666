"""`msss.fill` and `msss fill`: a complete field, with uncertainty, for each date of the input."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from msss.errors import InputError
from msss.io.inputs import Data, Inputs
from msss.io.options import Ancillary, ReadOptions
from msss.io.remote.recent import reusing_files
from msss.io.tables.files import is_table_output
from msss.mapping import model_file
from msss.mapping.bands.fitted import FittedBands, fits_in_turn
from msss.mapping.bands.informing import OtherBands
from msss.mapping.bands.jobs import seeded_once
from msss.mapping.bands.results import by_band
from msss.mapping.bands.split import BandNames, open_bands
from msss.mapping.mapper import warn_of
from msss.mapping.options import Limits, Settings, ViewAngle, fit_inputs, open_data
from msss.mapping.times import all_times, at_times, dates_to_fit, times_to_map, to_read
from msss.model.estimator import MSSS
from msss.predict import metadata, summary
from msss.predict.domain import Domain
from msss.predict.field import FittedField, by_spoken_time
from msss.predict.options import FilePath, OutputOptions, PlacesLike, RandomState
from msss.predict.target import Target
from msss.predict.times import DurationLike
from msss.predict.write import Outcome, open_result
from msss.runtime.atomic import refuse_overwrite
from msss.runtime.ownership import require_disposable
from msss.runtime.progress import shown


def fill(
    data: Data,
    variable: str | Sequence[str] | None = None,
    *,
    like: PlacesLike | None = None,
    spacing_km: float | None = None,
    crop: bool = False,
    max_distance_km: float | None = None,
    every: DurationLike | None = None,
    max_gap: DurationLike | None = None,
    interval: float = 0.95,
    below: float | None = None,
    above: float | None = None,
    draws: int | None = None,
    region: object = None,
    mask: Ancillary | None = None,
    barriers: bool | str = "auto",
    covariates: Iterable[Ancillary] = (),
    source: str | bool = True,
    reference: str | None = None,
    view_zenith: ViewAngle | None = None,
    transform: str | None = None,
    bounds: Limits | None = None,
    outliers: str | None = None,
    across_time: bool = True,
    random_state: RandomState = None,
    model: MSSS | None = None,
    save: FilePath | None = None,
    out: FilePath | None = None,
    **reading: object,
) -> xr.Dataset | pd.DataFrame | None:
    """Fill the gaps of a field at each of its times, with uncertainty.

    Parameters
    ----------
    data : xarray object, DataFrame, path, glob, URL or a list of them
        The field, with NaN in its gaps. A Dataset also brings the field's quality flags. An array
        that does not say where on the Earth it lies is filled in the plane of its last two axes.
    variable : str or list of str, optional
        The field, in an input that has several. A list names bands, as variables or as words in
        file names: their results begin with those names, as in ``red_filled``. An input with a
        ``band`` dimension keeps it. Where a band is missing and others are seen, they inform it.
    like : DataArray, Dataset or path, optional
        The grid of the result. The default is the first input's own places.
    spacing_km : float, optional
        The cell size of a new grid, for a map of points.
    crop : bool
        End the grid at the region.
    max_distance_km : float, optional
        Leave the gaps that are farther than this from an observation.
    every : str or timedelta, optional
        Map at regular times from the first, such as "6h", "1D" or "1month". A table of stations
        gains the rows that it lacks.
    max_gap : str or timedelta, optional
        Leave empty the times that are farther than this from a time with data.
    interval : float
        The level of ``lower`` and ``upper``.
    below, above : float, optional
        Add ``probability_below`` or ``probability_above``: the chance that a new observation is
        under or over this value, in the field's units.
    draws : int, optional
        Add ``draws``: so many complete fields, joint over places and dates. Each keeps the observed
        values, and in the gaps holds what might have been observed, noise included.
    source, reference
        As in `msss.Mapper`.
    region, mask, barriers, covariates, view_zenith, transform, bounds, outliers, across_time
        As in `msss.Mapper`.
    random_state, model
        As in `msss.Mapper`. The seed is recorded in the attribute ``seed``.
    save : path, optional
        Also write the fitted model here, for `msss.load` and `msss predict`.
    out : path, optional
        Stream the result to this file, as the command does, and return None.
    **reading
        `keep`, `quality`, `level`, `group`, `crs`, `error`, `missing`, `where`, `time_from_name`
        and `window_minutes`, as in `msss.read`. `time` names the times to map, as in
        `Mapper.predict`; the other dates still inform them.

    Returns
    -------
    xarray.Dataset or DataFrame
        With the dimensions, coordinates and units of `data`, or a table's rows, in time order:
        ``filled`` (the observed values, and the mean in the gaps), ``mean``, ``sd``, ``lower`` and
        ``upper`` (for a new observation), ``sd_field`` (without noise), ``distance_to_data`` (km),
        ``outlier`` (1 where an observation was set aside) and, in a series, ``time_to_data`` (days
        to that place's nearest observation). A very large result, or that of a cube in dask arrays,
        is in dask arrays that read a temporary file.

    Examples
    --------
    >>> lon, lat = np.linspace(10, 20, 40), np.linspace(40, 45, 20)
    >>> field = xr.DataArray(np.sin(lon) + lat[:, None], coords={"lat": lat, "lon": lon})
    >>> result = fill(field.where(abs(field.lon - 15) > 0.3), random_state=0)
    >>> bool(result.filled.notnull().all())
    True
    """
    settings, options = Settings.among(locals()), OutputOptions.among(locals())
    outcome = fill_with(data, ReadOptions.of(variable, reading), settings, options, save)
    warn_of(outcome.failures)
    return outcome.result


@shown()
@reusing_files()
def fill_with(
    data: Data,
    read_options: ReadOptions,
    settings: Settings,
    options: OutputOptions,
    save: FilePath | None = None,
) -> Outcome:
    """Fit the data and fill it, as `fill` does. Mistakes show before the fit."""
    opener = partial(open_to_fill, settings=settings, options=options)
    bands, by_name = open_bands(data, read_options, opener)
    seeded = seeded_once(settings)
    first = next(iter(by_name.values()))
    times = times_to_map(first, read_options, settings, options)

    def fit(inputs: Inputs, domain: Domain | None = None) -> FittedField:
        only = None if save or options.draws else dates_to_fit(inputs, times)
        return fit_inputs(seeded, inputs, domain, only=only)

    if bands is None:
        keep = partial(model_file.save, settings, path=save) if save else None
        is_series = len(first.dates) > 1
        outcome = fill_inputs(first, options, partial(fit, first), save, keep, times, is_series)
    else:
        whole, others = FittedBands(bands), OtherBands(by_name)
        with closing(fits_in_turn(by_name, fit)) as fits:
            outcome = fill_bands(
                bands,
                by_name,
                replace(options, draw_seed=seeded.random_state),
                lambda name: (whole if save else FittedBands(bands)).add(name, next(fits), others),
                save,
                partial(model_file.save, settings, whole, save) if save else None,
                times,
                any(len(one.dates) > 1 for one in by_name.values()),
            )
    return replace(outcome, text=outcome.text + f"\nWrote {save}" * bool(save))


def fill_bands(
    bands: BandNames,
    inputs: Mapping[str, Inputs],
    options: OutputOptions,
    fit: Callable[[str], FittedField],
    save: FilePath | None,
    keep: Callable[[], None] | None,
    times: Sequence[str] | None = None,
    is_whole_series: bool = False,
) -> Outcome:
    """Like `fill_inputs` for each band by name, at the first one's places and any band's times."""
    _check_paths(options.out, save, [file for one in inputs.values() for file in one.files])
    first, last = inputs[bands.names[0]], bands.names[-1]
    times = times or all_times(one.timeline for one in inputs.values())

    def fill_band(name: str, options: OutputOptions) -> Outcome:
        kept = (lambda _: keep()) if keep and name == last else None
        given = save, kept, times, is_whole_series, first
        return fill_inputs(inputs[name], options, lambda _: fit(name), *given)

    descriptions = {name: one.description for name, one in inputs.items()}
    return by_band(bands, descriptions, options, fill_band)


def fill_inputs(
    inputs: Inputs,
    options: OutputOptions,
    fit: Callable[[Domain], FittedField],
    save: FilePath | None,
    keep: Callable[[FittedField], None] | None,
    times: Sequence[str] | None = None,
    is_whole_series: bool = False,
    first_band: Inputs | None = None,
) -> Outcome:
    """Fill some inputs at their own or other `times` by a `fit`, which `keep` writes to `save`."""
    out = options.out
    as_rows = options.spacing_km is None if out is None else is_table_output(out)
    targets = fill_targets(inputs, options, as_rows)
    if first_band and first_band is not inputs:
        targets[0] = targets[0].beside(fill_targets(first_band, options, as_rows)[0])
    targets, notes = at_times(targets, inputs, times, options)
    grid_files = [origin] if isinstance(origin := targets[0].origin, str) else []
    _check_paths(out, save, [*inputs.files, *grid_files])
    domain, timeline = Domain.of(inputs), inputs.timeline
    readable = [time for time in targets[0].times if not (time.date and time.date.error)]
    for time in readable[:1]:
        targets[0].cells(domain, time)  # refuses a covariate that the places lack

    first, crs = inputs.opened[0], inputs.first.field.grid.crs
    on_earth = not (crs and crs.is_engineering)
    names = ["filled", *metadata.MEANINGS, *["distance_to_data"] * on_earth, "outlier"]
    names += ["time_to_data"] * is_whole_series
    # float32 would round the observed values, and the mean of a field stored more finely.
    exact = ["filled", *["mean", "lower", "upper", "draws"] * (first.variable.dtype.itemsize > 4)]
    with open_result(targets, inputs.description, names, options, exact) as result:
        fitted = fit(domain)
        result.write(fitted)
        result.describe(summary.fill_attributes(fitted))
        if keep:
            keep(fitted)
    steps = {step.time: step.scene.field.step for step in reversed(first.steps)}
    lines = summary.fill_in_words(fitted, result) + notes
    lines += [f"Wrote {out}"] * bool(out)
    failures = fitted.failures | by_spoken_time(result.failures, timeline) | fitted.failures
    return Outcome(result.in_memory(steps), "\n".join(lines), failures, inputs)


def _check_paths(out: FilePath | None, save: FilePath | None, inputs: Sequence[FilePath]) -> None:
    for path in filter(None, (out, save)):
        refuse_overwrite(path, inputs)
    if save:
        require_disposable(Path(save))
    if out and save and os.path.realpath(out) == os.path.realpath(save):
        raise InputError(f"{out} cannot hold both the result and the model. Give two names.")


def open_to_fill(
    data: Data, read_options: ReadOptions, settings: Settings, options: OutputOptions
) -> Inputs:
    """Open the data, which may be an array that lies nowhere unless distances are asked for."""
    if isinstance(data, np.ndarray):
        raise InputError("fill takes no bare array. Wrap it in xarray.DataArray.")
    anywhere = options.max_distance_km is None
    return open_data(data, to_read(read_options, settings), settings, anywhere=anywhere)


def fill_targets(inputs: Inputs, options: OutputOptions, as_rows: bool = False) -> list[Target]:
    """Return where to fill: one grid or, `as_rows`, the rows of each table that adds dates."""
    first, spacing_km = Target.of_input(inputs.opened[0]), options.spacing_km
    if options.like is not None:
        if spacing_km is not None:
            raise InputError("Give either like or spacing_km, not both.")
        targets = [Target.like(options.like, inputs.region, inputs)]
    elif first.is_points and not as_rows:
        targets = [Target.of_points(inputs, spacing_km)]
    elif spacing_km is not None:
        raise InputError(
            f"spacing_km is only for a map of points: {inputs.opened[0].label} is filled at its "
            "own places. Leave it out, or give another grid with like."
        )
    else:
        are_dates = inputs.is_series and all(opened.is_table for opened in inputs.opened)
        targets = [*map(Target.of_input, inputs.opened)] if are_dates else [first]
    return [target.cropped(options.crop) for target in targets]
