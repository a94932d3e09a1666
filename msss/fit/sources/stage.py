"""The stage before a fit: survey the epochs, estimate the sources, and level the observations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from msss.data.observations import SATELLITE, Epoch, Observations
from msss.data.sources import SOURCE, Source, named
from msss.data.times import Times
from msss.errors import InputError
from msss.fit.settings import FitSettings
from msss.fit.slopes import Slopes
from msss.fit.sources.calibration import SourceModel
from msss.fit.sources.epoch import EpochSources
from msss.fit.sources.estimation import Estimation
from msss.fit.sources.survey import survey
from msss.fit.window import common_scale
from msss.model.scale import Scale
from msss.runtime import parallel, progress
from msss.runtime.cache import Cache, digest
from msss.runtime.records import Record

# The rows of each source that are sampled: of one epoch at most and at least, and of all together.
_MOST_ROWS, _FEWEST_ROWS, _ALL_ROWS = 60_000, 1500, 120_000
# So many epochs in a row sample the same places, so that one can be compared with the next.
_RUN = 8


@dataclass(eq=False)
class LevelledEpoch:
    """An `epoch` whose observations are read at the reference's level, with errors for weights."""

    epoch: Epoch
    sources: EpochSources
    key: str

    def __post_init__(self) -> None:
        self.time, self.error, self.travels = self.epoch.time, self.epoch.error, self.epoch.travels
        self.description: dict[str, Any] = self.epoch.description

    @property
    def size(self) -> int:
        """The most observations that it can have."""
        return self.epoch.size

    @property
    def is_gridded(self) -> bool:
        """Whether its observations are the pixels of grids."""
        return self.epoch.is_gridded

    def read(self) -> Observations:
        """Return the observations that are worth fitting."""
        return self.sources.to_fit(self.epoch.read())


def calibrate(
    epochs: Sequence[Epoch], settings: FitSettings, cache: Cache, times: Times
) -> SourceModel | None:
    """Estimate the sources that some epochs hold. A lone source takes no work."""
    sources = settings.sources
    wanted = None if settings.reference is None else named(sources, settings.reference)
    if len(sources) < 2:
        return SourceModel(sources) if sources else None
    budget = int(np.clip(_ALL_ROWS // len(epochs), _FEWEST_ROWS, _MOST_ROWS))
    surveys = _surveys(epochs, settings, cache, budget)
    samples = [found.pop("sample") for found in surveys.values()]
    present = np.unique(np.concatenate([np.zeros(0, int), *(one[SOURCE] for one in samples)]))
    if wanted is not None and surveys and wanted not in present:
        raise InputError(
            f"The reference {sources[wanted].name!r} has no value that passes the filters. "
            "Choose another."
        )
    if len(present) < 2:
        return SourceModel([sources[present[0] if len(present) else 0]])
    reference = _default_reference(sources, present, settings) if wanted is None else wanted
    names = set.intersection(*map(set, samples))
    rows = {name: np.concatenate([sample[name] for sample in samples]) for name in names}
    rows["epoch"] = np.arange(len(samples)).repeat([len(sample[SOURCE]) for sample in samples])
    seconds = np.nan_to_num(Times([*surveys], times.calendar).seconds)
    on_earth = next(iter(surveys.values()))["density"]["box"]["on_earth"]
    scale = _scale(settings, epochs[0], rows)
    progress.step("Comparing sources")
    with parallel.one_blas_thread():
        found = Estimation(sources, reference, rows, seconds, scale, on_earth)
    estimates = [found.estimates[number] for number in present]
    kept = [sources[number] for number in present]
    calibration = SourceModel(kept, [*present].index(reference), estimates, found.scale, scale)
    for position, (time, record) in enumerate(surveys.items()):
        passing = [found.passing.get((position, number)) for number in present]
        calibration.epochs[time] = _renumbered(record, calibration, sources) | {
            "passing": [node_map and node_map.to_record() for node_map in passing]
        }
    return calibration


def extended(
    calibration: SourceModel, epochs: Sequence[Epoch], settings: FitSettings
) -> SourceModel:
    """Return a calibration that also knows some new epochs, with its estimates held."""
    records = dict(calibration.epochs)
    for time, record in _surveys(epochs, settings, Cache(), 0).items() if records else ():
        new = _renumbered(record, calibration, epochs[0].read().sources)
        if old := records.get(time):  # a second sensor's scene of a fitted time
            new = old | {"counts": old["counts"] + new["counts"]}
        records[time] = new
    return replace(calibration, epochs=records)


def levelled(epochs: Sequence[Epoch], calibration: SourceModel | None) -> Sequence[Epoch]:
    """Return some epochs as they are to be fitted."""
    if not (calibration and calibration.estimates):
        return epochs
    figures = [[one.offset, one.offset_sd, one.variance] for one in calibration.estimates]
    name = digest([calibration.reference, np.array(figures).tolist()])
    return [LevelledEpoch(one, calibration.at(one.time), f"{one.key} {name}") for one in epochs]


def satellite_effects(calibration: SourceModel | None, settings: FitSettings) -> Record:
    """Return the offsets that the covariate "satellite" asks for, as covariates' effects are."""
    effects: Record = {}
    if calibration and SATELLITE in settings.design.covariates:
        shown = calibration.sources[calibration.reference].satellite
        for source, one in zip(calibration.sources, calibration.estimates, strict=False):
            if source.satellite not in (None, shown):
                (effect,) = (
                    Slopes(*np.array([[one.offset], [one.offset_sd]])).describe([""]).values()
                )
                effects.setdefault(f"{SATELLITE} {source.satellite:g}", effect)
    return effects


def _surveys(
    epochs: Sequence[Epoch], settings: FitSettings, cache: Cache, budget: int
) -> dict[str, Record]:
    """Return, by time, the survey of each epoch that has values. The fit reports any failure."""
    seeds = {epoch: number // _RUN for number, epoch in enumerate(epochs) if not epoch.error}
    plain = [settings.design.to_record(), budget, repr(settings.sources)]
    names = {
        epoch: cache.name("survey", plain, epoch.key, seed) if cache.is_persistent else None
        for epoch, seed in seeds.items()
    }
    largest = max((epoch.size for epoch in seeds), default=0)
    # An epoch that is read here is often held for the fit, which a worker's would not be.
    is_local = not all(epoch.travels for epoch in seeds)
    results = cache.each(
        names,
        lambda epoch: partial(survey, epoch, settings.design, budget, seeds[epoch]),
        "Surveying sources",
        largest,
        is_local,
    )
    found = {epoch: dict(result) for epoch, result, _ in results if isinstance(result, dict)}
    return {one.time: found[one] for one in seeds if found.get(one, {}).get("counts") is not None}


def _renumbered(record: Record, calibration: SourceModel, sources: Sequence[Source]) -> Record:
    """Return the counts of a survey of some `sources` by those of a calibration."""
    into = calibration.positions(sources) == np.arange(len(calibration.sources))[:, None]
    layers = np.tensordot(into, record["density"]["layers"], 1)
    return {"counts": into @ record["counts"], "density": record["density"] | {"layers": layers}}


def _default_reference(
    sources: Sequence[Source], present: np.ndarray, settings: FitSettings
) -> int:
    """Return the first source, or that of the satellite whose view the maps are to show."""
    shown = settings.design.zenith_rule.get("satellite")

    def degrees_off(number: int) -> float:
        longitude = sources[number].satellite
        return (
            0 if shown is None or longitude is None else abs((longitude - shown + 180) % 360 - 180)
        )

    return int(min(present, key=degrees_off))


def _scale(settings: FitSettings, epoch: Epoch, rows: dict[str, np.ndarray]) -> Scale:
    """Return the transform and the bounds that a fit to a sample would take."""
    values = rows["value"]
    sample = Observations.of({"value": values})
    counts = replace(sample.counts, low=float(values.min()), high=float(values.max()))
    model = settings.model_for(epoch.description, replace(sample, counts=counts))
    return common_scale([sample], model, values)
