"""The one `Fit`: what is known of a field at each epoch, and between them."""

import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from msss.data.counts import FilterCounts
from msss.data.times import Times, is_date
from msss.fit import legacy
from msss.fit.background import EpochBackground
from msss.fit.design import Columns
from msss.fit.draws import draw_alone, draw_over_background, generator_at
from msss.fit.epoch import EpochFit
from msss.fit.series.climatology import Climatology
from msss.fit.series.record import WholeRecord
from msss.fit.settings import FitSettings
from msss.fit.sources.calibration import SourceModel
from msss.fit.window import WindowModel
from msss.model.estimator import MSSS
from msss.runtime.cache import Cache
from msss.runtime.records import Record
from msss.runtime.seeds import as_seed


@dataclass(eq=False)
class Fit:
    """An `EpochFit` for each epoch and, if they borrow from each other, for any other time.

    A lone scene is one epoch with no background. The epochs' fits wait in the `cache`, but for the
    one last used. Times go by their labels in `times`.

    Attributes
    ----------
    summaries : dict
        For each fitted epoch, in time order: the figures of its ``model``, its ``tally`` of filter
        counts, its ``extent``, the ``key`` of its record and the name of any ``window``'s.
    failures : dict
        For each other epoch, the reason.
    reused : set of str
        The epochs whose fits were found in the cache.
    climatology : Climatology or None
        That of a long series, if it was stored.
    calibration : SourceModel or None
        The sources, and what was estimated of them.
    """

    settings: FitSettings
    times: Times
    cache: Cache = field(default_factory=Cache)
    summaries: dict[str, Record] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    reused: set[str] = field(default_factory=set)
    climatology: Climatology | None = None
    calibration: SourceModel | None = None
    _latest: dict[str, EpochFit] = field(default_factory=dict)
    _windows: dict[str, tuple[WindowModel, list[str]]] = field(default_factory=dict)

    @classmethod
    def of_scene(cls, settings: FitSettings, times: Times, fit: EpochFit, summary: Record) -> "Fit":
        """Return the fit of a lone scene, which stays in memory."""
        (time,) = times.labels
        return cls(settings, times, Cache(), {time: summary | {"key": "date"}}, _latest={time: fit})

    @classmethod
    def from_records(
        cls, cache: Cache, settings: FitSettings, times: Times, name: str = "fits"
    ) -> "Fit":
        """Return the fit whose `records` are in a cache. Each epoch's is read when it is needed."""
        record = cache.get(name)
        fit = cls(settings, times, cache, record["summaries"], record["failures"])
        if stored := record.get("climatology"):
            fit.climatology = Climatology.from_record(stored, settings)
        fit.calibration = (stored := record.get("sources")) and SourceModel.from_record(stored)
        return fit

    @property
    def borrows(self) -> bool:
        """Whether the epochs were solved in windows, so that each informs the others."""
        return "window" in next(iter(self.summaries.values()))

    @cached_property
    def record(self) -> WholeRecord:
        """The finished series as a whole, if it borrows."""
        # Without a cycle, a patch's arrays are freed as soon as it is dropped.
        return WholeRecord(weakref.proxy(self), self.climatology)

    def __getstate__(self) -> Record:
        return {name: value for name, value in vars(self).items() if name != "record"}

    @property
    def models(self) -> list[MSSS]:
        """The fitted estimator of each chart of a lone scene."""
        first, *others = self.summaries
        if others or not (fit := self.at(first)) or fit.background or not fit.spatial:
            raise AttributeError(f"This mapper has a model for each of {len(others) + 1:,} dates.")
        return [chart.model for chart in fit.spatial.charts]

    def knows(self, time: str) -> bool:
        """Return whether a time is a fitted epoch, or any date of a series whose epochs borrow."""
        if time in self.summaries:
            return True
        return time not in self.failures and self.borrows and self.times.is_dated and is_date(time)

    def expect(self, times: Sequence[str]) -> None:
        """Take note of the times that will be asked for, so that they can be solved together."""
        if self.borrows:
            self.record.expect(self.days([*filter(self.knows, times)]))

    def at(self, time: str) -> EpochFit | None:
        """Return the fit at a time, or None if nothing is known of it."""
        fit, calibration = self._at(time), self.calibration
        if fit and calibration and calibration.estimates and not fit.sources:
            fit.sources = calibration.at(time, self.times.calendar)
        return fit

    def _at(self, time: str) -> EpochFit | None:
        if (fit := self._latest.get(time)) is None and self.knows(time):
            if self.borrows:
                fit = self._over_record(time)
            else:
                fit = EpochFit.from_record(self.record_at(time), None)
            self._latest = {time: fit}
        return fit

    def draws(
        self,
        requests: Sequence[tuple[str, Columns]],
        count: int,
        rng: np.random.Generator,
        noisy: bool = False,
    ) -> Iterator[np.ndarray]:
        """Yield `count` joint draws at the places of each (time, places), which come in time order.

        They are of the field or, if `noisy`, of new observations. Epochs without a background are
        independent.
        """
        drawn = self._draws(requests, count, rng, noisy)
        if self.calibration and self.calibration.estimates:
            known = [(time, at) for time, at in requests if self.knows(time)]
            return self.calibration.with_errors(drawn, known, self.times, rng)
        return drawn

    def _draws(
        self,
        requests: Sequence[tuple[str, Columns]],
        count: int,
        rng: np.random.Generator,
        noisy: bool,
    ) -> Iterator[np.ndarray]:
        self.expect([time for time, _ in requests])
        seed = as_seed(rng) if self.settings.is_series else 0
        for time, at in requests:
            fit, (day,) = self.at(time), self.days([time])
            if fit and fit.background:
                drawn = draw_over_background(fit, self.record, day, at, count, seed, noisy)
                yield fit.background.window.scale.inverse(drawn)
            elif fit and fit.spatial:
                rng = generator_at(seed, day) if self.settings.is_series else rng
                yield draw_alone(fit, at, count, rng, noisy)

    @property
    def record_names(self) -> set[str]:
        """The names of the records of the epochs and their windows, which never change."""
        summaries = self.summaries.values()
        return {one[name] for one in summaries for name in ("key", "window") if name in one}

    def records(self, without: Collection[str] = ()) -> Iterator[tuple[str, Record]]:
        """Yield the named records to save: each window's model, each epoch, and the summaries."""
        for name in dict.fromkeys(summary.get("window") for summary in self.summaries.values()):
            if name and name not in without:
                yield name, self.cache.get(name)
        for time, summary in self.summaries.items():
            if summary["key"] not in without:
                held = None if self.borrows else self._latest.get(time)
                record = held.to_record() if held else self.record_at(time)
                yield summary["key"], {key: record[key] for key in record if key != "summary"}
        fits = {"summaries": self.summaries, "failures": self.failures} | self._learnt()
        yield "fits", fits | {"sources": self.calibration and self.calibration.to_record()}

    def counts(self, times: Iterable[str]) -> FilterCounts:
        """Return what was read of some fitted epochs."""
        tallies = (self.summaries[time]["tally"] for time in times)
        return sum(map(FilterCounts.from_record, tallies), FilterCounts())

    def days(self, times: Sequence[str]) -> np.ndarray:
        """Return some times in days."""
        return Times(times, self.times.calendar).days

    def background_at(self, time: str) -> EpochBackground:
        """Return the background of an epoch of a window, whether or not its fit uses that."""
        record = self.record_at(time)
        arrays = record["background"] or record["unused_background"]
        return EpochBackground.from_record(arrays, self.window_at(time)[0])

    def record_at(self, time: str) -> Record:
        """Return the stored form of an epoch's fit."""
        return legacy.epoch_record(self.cache.get(self.summaries[time]["key"]))

    def window_at(self, time: str) -> tuple[WindowModel, list[str]]:
        """Return the model of an epoch's window, and the window's fitted epochs."""
        name = self.summaries[time]["window"]
        if (found := self._windows.get(name)) is None:
            record = self.cache.get(name)
            members = [member for member in record["members"] if member in self.summaries]
            found = WindowModel.from_record(record["ground"], self.settings), members
            self._windows = dict([*self._windows.items()][-2:]) | {name: found}
        return found

    def _learnt(self) -> Record:
        """Return the climatology to save. That of a short series is soon learnt again."""
        is_long = self.borrows and self.record.is_long
        return {"climatology": self.record.climatology.to_record()} if is_long else {}

    def _over_record(self, time: str) -> EpochFit:
        """Return the fit at a time of a series that borrows, with what the whole record adds."""
        (day,), record, fit = self.days([time]), self.record, EpochFit(None)
        if time in self.summaries:
            fit = EpochFit.from_record(self.record_at(time), self.window_at(time)[0])
        if record.supersedes(day):
            fit = replace(fit, spatial=None, background=record.at(day), _off_site=None)
        if fit.background:
            fit.normals = record.normals(day, fit.background.window)
        return fit
