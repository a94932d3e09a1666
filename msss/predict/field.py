"""A fit, with all that is needed to map it: its domain, its times and the field's names."""

import glob
import os
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median
from typing import Any, Self

import numpy as np
import pandas as pd

from msss.data.counts import FilterCounts
from msss.data.sources import Source
from msss.data.times import Times, spoken
from msss.errors import InputError, listing, unknown_name
from msss.fit.field import Fit
from msss.fit.fitting import fit_field
from msss.fit.settings import FitSettings
from msss.fit.sources.calibration import SourceModel
from msss.fit.tracks.field import TrackFit
from msss.geo import get_region
from msss.geo.extent import Extent
from msss.geo.regions import is_everywhere
from msss.io.broad_scales import slopes_table
from msss.io.by_date import DateWork
from msss.io.inputs import Inputs
from msss.predict.domain import Domain
from msss.predict.observed_mask import ObservedMask, observed_masks
from msss.predict.options import FilePath, OutputOptions, PlacesLike, RandomState
from msss.predict.surface import Surface
from msss.predict.target import Target
from msss.predict.times import DAY, WantedTimes, wanted_times
from msss.runtime.atomic import refuse_overwrite
from msss.runtime.cache import Cache
from msss.runtime.seeds import as_seed

_PLACE_OPTIONS = ("variable", "group", "crs")


@dataclass(eq=False)
class FittedField:
    """What a `Mapper` holds once it is fitted, and what a model file stores.

    Attributes
    ----------
    description : dict
        The field's names, units and sources.
    counts : FilterCounts
        Of the values that were fitted, and of those that each filter removed.
    failures : dict
        For each date or file that could not be fitted, the reason.
    inputs : Inputs or None
        What was fitted, unless the fit came from a file. After an update, the new scenes.
    reading : dict
        The options by which the scenes were read.
    """

    fit: Fit
    domain: Domain
    description: dict[str, Any]
    counts: FilterCounts = field(default_factory=FilterCounts)
    failures: dict[str, str] = field(default_factory=dict)
    inputs: Inputs | None = None
    reading: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        settings: FitSettings,
        domain: Domain,
        cache: Cache,
        only: Collection[str] | None = None,
    ) -> Self:
        """Fit every date of some inputs, or `only` some. At least one must succeed."""
        timeline = inputs.timeline
        fit = fit_field([*map(domain.complete, inputs.dates)], settings, cache, timeline, only)
        failures = by_spoken_time(fit.failures, timeline)
        if not fit.summaries:
            time, reason = next(iter(failures.items()))
            raise InputError(f"All {len(failures):,} scenes failed. The first, {time}: {reason}")
        counts = fit.counts(fit.summaries) + inputs.undated
        spacing_km = min(summary["extent"]["spacing_km"] for summary in fit.summaries.values())
        domain = replace(domain, surface=Surface.of(inputs, counts.count, spacing_km))
        failures |= inputs.failures
        return cls(
            fit, domain, inputs.description, counts, failures, inputs, inputs.options.to_record()
        )

    @property
    def seed(self) -> int:
        """The seed of the fit."""
        return as_seed(self.fit.settings.model.random_state)

    @property
    def sources(self) -> pd.DataFrame:
        """Each source's count, offset, noise and footprint."""
        noises = [summary["model"]["noise_sd"] for summary in self.fit.summaries.values()]
        calibration = self.fit.calibration or SourceModel([Source("all")])
        return calibration.table(
            self.counts.count, median(filter(None, noises)) if any(noises) else 0
        )

    @property
    def covariate_slopes(self) -> pd.DataFrame:
        """Each covariate's slope, the median over the dates, by scale where that matters."""
        by_date = [summary["model"]["covariates"] for summary in self.fit.summaries.values()]
        effects = pd.DataFrame([{name: one[name]["mean"] for name in one} for one in by_date])
        return slopes_table(effects.median().to_dict(), self.domain.scales)

    @property
    def dates(self) -> np.ndarray:
        """The dates, as numpy's or cftime's. Empty if the data have none."""
        timeline = self.fit.times
        return timeline.values() if timeline.labels[0] else timeline.values()[:0]

    @property
    def outliers(self) -> pd.DataFrame:
        """The observations that were set aside."""
        tables, seconds = [], list[float]()
        for time in self.fit.times.labels:
            summary = self.fit.summaries.get(time)
            fit = summary and summary["model"]["outliers"] and self.fit.at(time)
            tables.append(fit.outliers if fit else np.zeros((3, 0)))
            seconds.extend(fit.outlier_seconds if fit and fit.outlier_seconds is not None else ())
        frame = pd.DataFrame(np.hstack(tables).T, columns=["lon", "lat", "value"])
        if seconds:
            return frame.assign(time=self.fit.times.values_at(seconds))
        times, counts = self.dates, [table.shape[1] for table in tables]
        return frame.assign(time=times.repeat(counts)) if len(times) else frame

    @cached_property
    def observed_masks(self) -> dict[str, ObservedMask]:
        """Which ground was observed on each date."""
        try:
            return observed_masks(DateWork(self.inputs)) if self.inputs else {}
        except InputError:  # the input has gone since the fit
            return {}

    @cached_property
    def seconds_with_data(self) -> np.ndarray:
        """The rising times of the fitted dates, or of the rows of tracks, that have a value."""
        summaries = self.fit.summaries.items()
        if isinstance(self.fit, TrackFit) and self.fit.times.period:
            parts = (self.fit.record_rows(time).points[:, -1] for time, _ in summaries)
            return np.unique(np.concatenate([*parts]) * DAY).round(3)
        times = [time for time, summary in summaries if summary["tally"]["count"]]
        return Times(times or [*self.fit.summaries], self.fit.times.calendar).seconds

    def seed_or(self, random_state: RandomState) -> int:
        """Return the seed of some draws: the one that is given, or else the fit's."""
        return self.seed if random_state is None else as_seed(random_state)

    def target(
        self,
        places: PlacesLike | None,
        options: OutputOptions,
        time: WantedTimes | None,
        read_options: dict[str, Any],
        anywhere: bool = False,
    ) -> Target:
        """Return the places and times that the arguments of `Mapper.predict` describe.

        With `anywhere`, no places need be given: they are then a new grid as far as the data reach.
        """
        choices = dict(read_options)
        region, crop = choices.pop("region", None), choices.pop("crop", options.crop)
        for name in choices.keys() - {*_PLACE_OPTIONS}:
            raise unknown_name("option", name, [*_PLACE_OPTIONS, "region", "crop"])
        count = sum(given is not None for given in (places, options.like, options.spacing_km))
        if count > 1 or not (count or anywhere):
            raise InputError("Say where to predict, with one of places, like and spacing_km.")
        area = self.domain.region if region is None else get_region(region)
        if (origin := options.like if places is None else places) is not None:
            target = Target.like(origin, area, self.inputs, **choices)
        else:
            summaries = self.fit.summaries.items()
            extents = {key: Extent.from_record(summary["extent"]) for key, summary in summaries}
            target = Target.covering(extents, area, options.spacing_km)
            target = target.on_common_ground() if anywhere else replace(target, areas={})
        target = replace(target, is_everywhere=is_everywhere(region))
        wanted = wanted_times(self.fit.times, time, options.every)
        target = target.cropped(crop).at(self.fit.times, self.inputs, wanted)
        times = [output_time.time for output_time in target.times]
        self.fit.expect(times)
        if not any(map(self.fit.knows, times)):
            raise InputError(
                f"The model has no fit for {listing(times, 4)}. "
                f"Its times are {listing(sorted(self.fit.summaries))}."
            )
        return target

    def refuse_overwrite(self, out: FilePath, *others: object) -> None:
        """Refuse to write over a file that the fit reads, or over any of `others`."""
        files = [*others, self.domain.region and self.domain.region.file]
        for pattern in filter(None, (item.file for item in self.domain.covariates)):
            files += [pattern, *glob.glob(pattern, recursive=True)]
        files += self.inputs.files if self.inputs else []
        refuse_overwrite(out, [file for file in files if isinstance(file, str | os.PathLike)])


def by_spoken_time(reasons: dict[str, str], timeline: Times) -> dict[str, str]:
    """Return the reasons why some times failed, in time order and under the names users see."""
    names = zip(timeline.labels, spoken(timeline.labels), strict=True)
    return {name: reasons[time] for time, name in names if time in reasons}
