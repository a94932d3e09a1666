"""The one `Fit`: what is known of a field at each epoch, and between them."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from msss.data.counts import FilterCounts
from msss.data.times import Times, is_date
from msss.fit import legacy
from msss.fit.background import EpochBackground, solve_backgrounds
from msss.fit.design import Columns
from msss.fit.draws import ErrorChain, draw_over_background
from msss.fit.epoch import EpochFit
from msss.fit.settings import FitSettings
from msss.fit.window import WindowModel
from msss.model.estimator import MSSS
from msss.runtime.cache import Cache
from msss.runtime.records import Record

# Times between the epochs that are solved together.
_TIMES_AT_ONCE = 16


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
    """

    settings: FitSettings
    times: Times
    cache: Cache = field(default_factory=Cache)
    summaries: dict[str, Record] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    reused: set[str] = field(default_factory=set)
    _latest: dict[str, EpochFit] = field(default_factory=dict)
    _windows: dict[str, tuple[WindowModel, list[str]]] = field(default_factory=dict)
    # For some times between epochs: the background, and the next time's link to it.
    _between: dict[str, tuple[EpochFit, np.ndarray]] = field(default_factory=dict)
    _expected: Sequence[str] = ()

    @classmethod
    def of_scene(cls, settings: FitSettings, times: Times, fit: EpochFit, summary: Record) -> "Fit":
        """Return the fit of a lone scene, which stays in memory."""
        (time,) = times.labels
        return cls(settings, times, Cache(), {time: summary | {"key": "date"}}, _latest={time: fit})

    @classmethod
    def from_records(cls, cache: Cache, settings: FitSettings, times: Times) -> "Fit":
        """Return the fit whose `records` are in a cache. Each epoch's is read when it is needed."""
        record = cache.get("fits")
        return cls(settings, times, cache, record["summaries"], record["failures"])

    @property
    def borrows(self) -> bool:
        """Whether the epochs were solved in windows, so that each informs the others."""
        return "window" in next(iter(self.summaries.values()))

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
        self._expected = times

    def at(self, time: str) -> EpochFit | None:
        """Return the fit at a time, or None if nothing is known of it."""
        if time in self.summaries:
            if (fit := self._latest.get(time)) is None:
                window = self.window_at(time)[0] if self.borrows else None
                fit = EpochFit.from_record(self.record_at(time), window)
                self._latest = {time: fit}
            return fit
        if not self.knows(time):
            return None
        if time not in self._between:
            self._between = self._solve_between(time)
        return self._between[time][0]

    def draws(
        self,
        requests: Sequence[tuple[str, Columns]],
        count: int,
        rng: np.random.Generator,
        latent: bool = False,
    ) -> Iterator[np.ndarray]:
        """Yield `count` joint draws at the places of each (time, places), which come in time order.

        Those that are `latent` are on the model's scale, before any transform or bound. Epochs
        without a background are independent.
        """
        asked = [time for time, _ in requests]
        self.expect(asked)
        chain = (
            ErrorChain([at for _, at in requests], count, rng) if self.borrows and asked else None
        )
        for previous, (time, at) in zip([*asked[:1], *asked], requests, strict=False):
            # Before the time's own fit, whose solve may displace the one that links to it.
            for before, after in self._steps(previous, time) if chain else ():
                if chain and chain.remembers:
                    chain.fade(self._link(before, after, chain.places))
            fit = self.at(time)
            if fit and fit.background and chain:
                drawn = draw_over_background(fit, at, chain, self._backgrounds_near(time), rng)
                yield drawn if latent else fit.background.window.scale.inverse(drawn)
            elif fit and fit.spatial:
                yield fit.spatial.draws(at, count, rng, latent)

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
        yield "fits", {"summaries": self.summaries, "failures": self.failures}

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

    def _nearest(self, times: Sequence[str]) -> list[str]:
        fitted = [*self.summaries]
        days = self.days(fitted)
        return [fitted[np.abs(days - day).argmin()] for day in self.days(times)]

    def _backgrounds_near(self, time: str) -> Iterator[EpochBackground]:
        """Yield the backgrounds of the epochs that inform a time."""
        for member in self.window_at(*self._nearest([time]))[1]:
            yield self.background_at(member)

    def _solve_between(self, time: str) -> dict[str, tuple[EpochFit, np.ndarray]]:
        """Solve the nearest epoch's window again, with this time and the next as empty epochs."""
        unfitted = {other for other in self._expected if other not in self.summaries}
        later = self._in_order([time, *filter(self.knows, unfitted - {time})])
        later = later[later.index(time) :][:_TIMES_AT_ONCE]
        nearest = self._nearest(later)
        names = [self.summaries[epoch]["window"] for epoch in nearest]
        wanted = [other for other, name in zip(later, names, strict=True) if name == names[0]]
        window, members = self.window_at(nearest[0])
        times, known = self._in_order(members + wanted), self._backgrounds_near(time)
        nothing = np.full(len(window.places), np.nan), np.zeros(len(window.places))
        epochs = (nothing if other in wanted else next(known).on(window) for other in times)
        solved = solve_backgrounds(window, self.days(times), epochs)
        return {
            other: (EpochFit(None, background), after.solved.link)
            for other, background, after in zip(
                times, solved, [*solved[1:], solved[-1]], strict=True
            )
            if other in wanted
        }

    def _in_order(self, times: Sequence[str]) -> list[str]:
        return [times[position] for position in np.argsort(self.days(times))]

    def _steps(self, start: str, end: str) -> Iterator[tuple[str, str]]:
        """Return the steps from one time to another, by way of each epoch between."""
        if start == end:
            return iter(())
        (first, last), labels, days = self.days([start, end]), self.times.labels, self.times.days
        between = labels[bisect_right(days, first) : bisect_left(days, last)]
        return pairwise([start, *filter(self.summaries.__contains__, between), end])

    def _link(self, before: str, time: str, at: Columns) -> np.ndarray:
        """Return the correlation at each place of the errors at two times with none between."""
        # Only the solve that held a time between epochs knows how the next epoch is tied to it.
        owner = before if time in self.summaries and before not in self.summaries else time
        fit = self.at(owner)
        if fit is None or fit.background is None:
            return np.zeros(len(at["lon"]))
        link = self._between[before][1] if owner == before else fit.background.solved.link
        return fit.background.window.places.stencil(at["lon"], at["lat"]).positive @ link
