"""`msss.validate` and `msss validate`: how well the gaps of some data are filled."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from msss.errors import InputError
from msss.io.by_date import DateWork
from msss.io.inputs import Data, Inputs
from msss.io.options import Ancillary, ReadOptions
from msss.io.remote.recent import reusing_files
from msss.io.tables.files import write_frame
from msss.mapping.bands.jobs import seeded_once
from msss.mapping.bands.results import by_band, stacked
from msss.mapping.bands.split import open_bands
from msss.mapping.fill import fill_targets, open_to_fill
from msss.mapping.mapper import warn_of
from msss.mapping.options import Limits, Settings, ViewAngle, fit_inputs, seed_of
from msss.mapping.times import dates_to_fit, require_borrowing, times_to_map
from msss.model.estimator import MSSS
from msss.predict import metadata
from msss.predict.domain import Domain
from msss.predict.field import by_spoken_time
from msss.predict.options import FilePath, OutputOptions, PlacesLike, RandomState
from msss.predict.outputs import level_column, require_table_name
from msss.predict.times import DurationLike
from msss.predict.write import Outcome
from msss.runtime.atomic import refuse_overwrite
from msss.runtime.progress import shown
from msss.validation import tables
from msss.validation.cross_validation import CrossValidation, HoldoutSpec


def validate(
    data: Data,
    variable: str | Sequence[str] | None = None,
    *,
    holdout: str = "gaps",
    folds: int | None = None,
    fraction: float | None = None,
    block_km: float | None = None,
    outage: DurationLike | None = None,
    like: PlacesLike | None = None,
    spacing_km: float | None = None,
    crop: bool = False,
    max_distance_km: float | None = None,
    interval: float = 0.95,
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
    out: FilePath | None = None,
    **reading: object,
) -> pd.DataFrame:
    """Hide some of the data, fill it as `msss.fill` would, and score that beside simple baselines.

    Parameters
    ----------
    data, variable
        As in `msss.fill`.
    holdout : {"gaps", "blocks", "random", "both", "last", "sites", "outages"}
        "gaps" are shaped like the data's own: other dates' clouds in a cube, shifted copies in one
        scene, and folds of places for stations. "last" forecasts the end of the record, "sites"
        hides whole stations or tracks, and "outages" hides runs of dates.
    folds : int, optional
        How many fits to score. Folds of places or blocks hold out each value once. The default is
        1 but, under "gaps", 10 for small tables of stations and 3 for small grids.
    fraction : float, optional
        The share of places or blocks in a single fold (0.1), or the most of a date that copied
        gaps may hide (0.1 to 0.4).
    block_km : float, optional
        The side of a block. The default is about 1/40 of the data's longer side.
    outage : str or timedelta, optional
        The length of an outage. For a record of n times, the default is about sqrt(n) of them.
    like, spacing_km, crop, max_distance_km
        Where `msss.fill` would fill. They bear only on the shares of filled cells.
    interval : float
        The level of the interval that is scored.
    source, reference
        As in `msss.Mapper`.
    region, mask, barriers, covariates, view_zenith, transform, bounds, outliers, across_time
        As in `msss.Mapper`.
    random_state, model
        As in `msss.Mapper`. The seed also chooses what is hidden.
    out : path, optional
        Also write the scores, overall and by distance, to this CSV or Parquet file.
    **reading
        As in `msss.fill`. With `time`, only those dates are scored.

    Returns
    -------
    DataFrame
        A row for each method, "msss" first: ``rmse``, ``mae``, ``crps`` and ``interval_score`` in
        the data's units, the ``coverage`` of the interval, and ``n``. Its ``attrs`` hold
        ``by_distance`` (records with the same columns, for bands of distance from data),
        ``farthest_km`` that was tested, the ``untested_share`` of filled cells that lie farther
        out, the ``holdout`` in force, the ``interval`` and the ``seed``; and for forecasts
        ``by_lead``, for bands of days ahead. Several variables are each scored without the others'
        help, and the index and ``attrs`` then begin with the ``band``.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> stations = pd.DataFrame({"lon": rng.uniform(5, 15, 300), "lat": rng.uniform(44, 52, 300)})
    >>> stations["heat"] = np.sin(stations.lon) + rng.normal(0, 0.1, 300)
    >>> scores = validate(stations, folds=3, random_state=0)
    >>> list(scores.index), int(scores.n["msss"])
    (['msss', 'nearest value'], 300)
    """
    settings, options = Settings.among(locals()), OutputOptions.among(locals())
    spec = HoldoutSpec(str(holdout).strip().casefold(), folds, fraction, block_km, outage)
    outcome = validate_with(data, ReadOptions.of(variable, reading), settings, options, spec)
    warn_of(outcome.failures)
    return outcome.result


@shown()
@reusing_files()
def validate_with(
    data: Data,
    read_options: ReadOptions,
    settings: Settings,
    options: OutputOptions,
    spec: HoldoutSpec,
) -> Outcome:
    """Score some settings on the data, as `validate` does."""
    bands, inputs = open_bands(
        data, read_options, partial(open_to_fill, settings=settings, options=options)
    )
    out, like, settings = options.out, options.like, seeded_once(settings)
    if out is not None:
        require_table_name(out)
        grid_files = [like] if isinstance(like, str | os.PathLike) else []
        refuse_overwrite(out, [*(f for one in inputs.values() for f in one.files), *grid_files])
    rows: dict[str, pd.DataFrame] = {}

    def score(name: str, options: OutputOptions) -> Outcome:
        outcome, rows[name] = _scored(inputs[name], read_options, settings, options, spec)
        return outcome

    descriptions = {name: one.description for name, one in inputs.items()}
    if bands:
        outcome = by_band(bands, descriptions, replace(options, out=None), score, in_rows=True)
    else:
        outcome = score("", options)
    if out is not None:
        is_synthetic = any(one["synthetic"] for one in descriptions.values())
        write_frame(out, stacked(rows) if bands else rows[""], is_synthetic)
    return replace(outcome, text=outcome.text + f"\nWrote {out}" * bool(out))


def _scored(
    inputs: Inputs,
    read_options: ReadOptions,
    settings: Settings,
    options: OutputOptions,
    spec: HoldoutSpec,
) -> tuple[Outcome, pd.DataFrame]:
    """Return the scores of one field, and their rows for a file."""
    description = inputs.description
    seed, work, target = seed_of(settings), DateWork(inputs), fill_targets(inputs, options)[0]
    times = times_to_map(inputs, read_options, settings, options)
    if times and not dates_to_fit(inputs, times):
        raise InputError("Only the data's own times can be scored. Give one of those as time.")
    require_borrowing(spec.kind, settings)
    validation = CrossValidation(spec, seed, work, Domain.of(inputs), target, options, times)
    if not validation.folds:
        first = inputs.dates[0]
        first.read().require(2, first.description)
        raise InputError(
            "The hold-out hides no value, so there is nothing to score. Raise its fraction, give "
            "folds or choose another kind."
        )
    fit = partial(fit_inputs, replace(settings, random_state=seed), only=times)
    groups, fitted = validation.score(fit)
    record, held = validation.record(groups, groups), validation.describe(groups)
    assert fitted is not None
    if record["scores"] is None:
        raise InputError(next(iter((work.failures | fitted.fit.failures).values())))
    table, by_distance = tables.by_method(record), tables.by_distance(record)
    by_lead = tables.by_lead(record)
    both = pd.concat([table, pd.DataFrame(by_lead or by_distance)], ignore_index=True)
    both = both.assign(**level_column(options.interval, len(both)))
    table = table.set_index("method")
    reach = {key: held[key] for key in ("farthest_km", "untested_share")}
    table.attrs = {"by_distance": by_distance, **reach, "holdout": held, "seed": seed}
    table.attrs |= {"interval": options.interval} | ({"by_lead": by_lead} if by_lead else {})
    heading = metadata.heading(metadata.at_times(description, inputs.timeline.labels))
    lines = [heading, *tables.in_words(table, description["units"])]
    failures = fitted.failures | by_spoken_time(work.failures, inputs.timeline)
    return Outcome(table, "\n".join(lines), failures), both
