"""A series as a whole: the field at any time, from the nearest epochs and the climatology.

Windows are fitted first, each by itself. What no one window can know is added here, when a
prediction needs it, from the values that the epochs have stored.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice, pairwise, takewhile
from typing import NamedTuple, Protocol

import numpy as np

from msss.data.times import Times
from msss.fit.background import EpochBackground, network_backgrounds, solve_backgrounds
from msss.fit.epoch import SiteNormals
from msss.fit.series.climatology import Climatology
from msss.fit.window import WindowModel
from msss.runtime.cache import scratch
from msss.runtime.records import Record
from msss.temporal import Background, DateWindow, plan_windows
from msss.temporal.changes import find_changes
from msss.temporal.cycles import term_frequencies
from msss.temporal.lags import usual_step
from msss.temporal.network import FEW_SITES, Network
from msss.temporal.persistence import ErrorSpectrum
from msss.temporal.scales import LEAST_A_DATE
from msss.temporal.windows import BLOCK, WINDOW, around

# A network's covariance serves so many epochs, and is learnt from twice as many around them.
_ERA = 256


class StoredSeries(Protocol):
    """The epochs of a `Fit`, as they were fitted."""

    summaries: dict[str, Record]
    times: Times

    def days(self, times: Sequence[str]) -> np.ndarray:
        """Return some times in days."""

    def background_at(self, time: str) -> EpochBackground:
        """Return an epoch's background."""

    def window_at(self, time: str) -> tuple[WindowModel, list[str]]:
        """Return the model of an epoch's window, and its members."""


class Nearby(NamedTuple):
    """The epochs that inform a time, at the sites of one `window`, less their climatology.

    `level` is the mean of what was taken out.
    """

    window: WindowModel
    days: np.ndarray
    anomalies: np.ndarray
    weights: np.ndarray
    level: np.ndarray


class WholeRecord:
    """The epochs of a series that borrow from each other, and their climatology if it is `learnt`.

    Times are in days. Blank epochs say nothing, and count as times between the others.
    """

    def __init__(self, series: StoredSeries, learnt: Climatology | None) -> None:
        self._series, self._learnt = series, learnt
        labels, summaries = np.array([*series.summaries]), series.summaries.values()
        days = series.days(labels.tolist())
        is_blank = np.array([not summary["tally"]["count"] for summary in summaries])
        self._labels: list[str] = labels[~is_blank].tolist()
        self._days, self._blank_days = days[~is_blank], days[is_blank]
        self._expected = np.zeros(0)
        # What was last worked out, by group or by time.
        self._nearby: dict[int, Nearby] = {}
        self._networks: dict[tuple[int, bytes], Network] = {}
        self._spectra: dict[int, ErrorSpectrum] = {}
        self._solved: dict[float, EpochBackground] = {}

    @property
    def climatology(self) -> Climatology:
        """What lasts, and the cycles."""
        if self._learnt is None:
            years = Times(["2000-01-01", "2400-01-01"], self._series.times.calendar).days
            terms = term_frequencies(np.ptp(years) / 400, self.step < 0.75)
            empty = Climatology.empty(self._window_of(0), terms)
            self._learnt = empty.with_epochs(self._stored(range(len(self._days))))
        return self._learnt

    def climatology_after(self, earlier: "WholeRecord") -> Climatology | None:
        """Return the climatology from that of a record that lacked some of these epochs, if any."""
        if not (earlier.is_long and earlier._learnt):
            return None
        new = np.flatnonzero(~np.isin(self._days, earlier._days))
        return earlier._learnt.with_epochs(self._stored(new))

    @property
    def is_long(self) -> bool:
        """Whether there are more epochs than one window holds."""
        return len(self._days) > WINDOW

    @cached_property
    def step(self) -> float:
        """The usual time between epochs, in days."""
        return usual_step(self._days)

    def supersedes(self, day: float) -> bool:
        """Return whether more is known of a time than any window that was fitted knew."""
        after = np.searchsorted(self._days, day)
        if (is_network := self._is_network(self.group(day))) or day in self._days[
            after : after + 1
        ]:
            return is_network
        if day not in self._blank_days:
            return True
        if not 0 < after < len(self._days):
            return True
        # Some windows do not reach across so long a run of blank epochs.
        first, last = np.searchsorted(self._blank_days, self._days[after - 1 : after + 1])
        return bool(last - first > (WINDOW - BLOCK) // 2)

    def group(self, day: float) -> int:
        """Return the number of the window that informs a time. All times in a gap share one."""
        return int(np.searchsorted(self._starts, day, "right"))

    def nearby(self, group: int) -> Nearby:
        """Return the epochs of a window, in which no place is spent on a blank epoch."""
        if group not in self._nearby:
            self._nearby = {group: self._read(self._windows[group].members, self._model(group))}
        return self._nearby[group]

    def expect(self, days: np.ndarray) -> None:
        """Take note of the times that will be asked for, so that they can be solved together."""
        self._expected = np.unique(days)

    def at(self, day: float) -> EpochBackground:
        """Return the background at any time, from the nearest epochs and the climatology."""
        if day not in self._solved:
            group, later = (
                self.group(day),
                self._expected[self._expected.searchsorted(day, "right") :],
            )
            alike = takewhile(lambda other: self.group(other) == group, later)
            wanted = [day, *islice(filter(self.supersedes, alike), BLOCK - 1)]
            if self._is_network(group):  # whose epochs come at no cost
                wanted += [*self._days[self._windows[group].core]]
            self._solved = dict(zip(wanted, self._solve(group, np.array(wanted)), strict=True))
        return self._solved[day]

    def _solve(self, group: int, wanted: np.ndarray) -> list[EpochBackground]:
        """Return the backgrounds at some times in days, all of one group."""
        near, climatology = self.nearby(group), self.climatology
        window, days = near.window, np.union1d(near.days, wanted)
        # The pyramid finds the sites' levels for itself, and needs only the cycles taken out.
        level = near.level * near.weights.any(0) * (not self._is_network(group))
        row_at = {day: row for row, day in enumerate(near.days)}
        nothing = np.full(len(level), np.nan), np.zeros(len(level))
        epochs = (
            nothing if row is None else (near.anomalies[row] + level, near.weights[row])
            for row in map(row_at.get, days)
        )
        if self._is_network(group):
            sites = climatology.window.places.index(*window.places.places)
            lasting = climatology.offset_variance(np.median(near.days), sites)
            found = network_backgrounds(window, days, epochs, self._network(group), lasting)
        else:
            found = solve_backgrounds(window, days, epochs)
        kept = self._kept(wanted, near.days)
        return [
            self._restored(found[days.searchsorted(day)], day, level, usual, share)
            for day, usual, share in zip(
                wanted, climatology.means(wanted, window), kept, strict=True
            )
        ]

    def normals(self, day: float, window: WindowModel) -> SiteNormals | None:
        """Return the climatology at a time, if it has sites that a window never saw."""
        if not self._has_absences:
            return None
        climatology, whole = self.climatology, self.climatology.window
        is_absent = window.places.index(*whole.places.places) < 0
        if not len(absent := np.flatnonzero(is_absent)):
            return None
        variance = np.zeros(len(whole.places))
        variance[absent] = climatology.offset_variance(day, absent) + 1e-300
        (mean,) = climatology.means(np.array([day]), whole)
        are_lone = is_absent[climatology.neighbours[absent]].mean(1).max() < 0.5
        scatter = climatology.local_variance if are_lone and whole.places.covers_area else None
        return SiteNormals(whole.places, mean + whole.shift_to(window), variance, scatter)

    def error_spectrum(self, group: int) -> ErrorSpectrum:
        """Return what the errors at the times of a group are made of."""
        if group not in self._spectra:
            window, days, anomalies, _, level = self.nearby(group)
            anomalies = find_changes(anomalies, days, window.places.sites).removed_from(anomalies)
            # One lattice for all windows, so that they draw the same fields.
            sites = self.climatology.window.places.on_lattice(*window.places.places)
            self._spectra = {group: ErrorSpectrum(sites, days, anomalies, level, self.step)}
        return self._spectra[group]

    def _kept(self, wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return the weight, beside the climatology, of what some `known` days say of others.

        A window takes its own mean for lasting, but that fades as the record's anomalies do.
        """
        lags, beyond = (
            self.climatology.spectra[0],
            np.abs(wanted[:, None] - known).min(1) - self.step,
        )
        shared = lags.correlation(known[:, None] - known).mean()
        return np.where(beyond > 0, lags.correlation(beyond) / shared, 1).clip(max=1)

    def _restored(
        self, found: EpochBackground, day: float, level: np.ndarray, usual: np.ndarray, kept: float
    ) -> EpochBackground:
        """Put the `usual` values in the place of the `level`, and shrink the rest toward them."""
        whole = (
            (self.climatology.variance(day, found.window) - found.noise).clip(0) if kept < 1 else 0
        )
        mean, variance, fill, fill_variance, excess = found.solved
        mean, fill = (usual + kept * (part - level) for part in (mean, fill))
        variance, fill_variance = (
            whole + kept**2 * (part - whole) for part in (variance, fill_variance)
        )
        solved = Background(mean, variance, fill, fill_variance, excess)
        observed, change = (
            found.observed + (usual - level),
            found.change and found.change.shrunk(kept),
        )
        return replace(found, solved=solved, observed=observed, change=change)

    def _is_network(self, group: int) -> bool:
        """Return whether a group has few sites, and enough epochs to teach their covariance."""
        places = self._window_of(self._windows[group].core[-1]).places
        most = max(len(self._days), LEAST_A_DATE - 1)  # fewer sites get no spatial fit
        return len(places) <= min(FEW_SITES, most) and not places.is_binned

    def _model(self, group: int) -> WindowModel:
        """Return a group's sites. A network takes in the absent ones too, if they are few."""
        if self._is_network(group) and len(self.climatology.counts) <= FEW_SITES:
            return self.climatology.window
        return self._window_of(self._windows[group].core[-1])

    def _network(self, group: int) -> Network:
        window, start = self._model(group), self._windows[group].core[0] // _ERA * _ERA
        if (key := (start, window.places.keys.tobytes())) not in self._networks:
            epochs = around(start, start + _ERA, 2 * _ERA, len(self._days))
            _, days, anomalies, _, _ = self._read(epochs, window)
            (length,) = self.climatology.spectra[1].inflation(np.zeros(1))
            self._networks = {key: Network.of(days, anomalies, window.places.sites, length)}
        return self._networks[key]

    def _read(self, epochs: np.ndarray, window: WindowModel) -> Nearby:
        days, level = self._days[epochs], np.zeros(len(window.places))
        anomalies, weights = (scratch((len(days), len(level)), alike=4) for _ in range(2))
        pairs = zip(self._stored(epochs), self.climatology.means(days, window), strict=True)
        for row, ((_, background), usual) in enumerate(pairs):
            observed, weights[row] = background.on(window)
            anomalies[row] = observed - usual
            level += usual / len(days)
        return Nearby(window, days, anomalies, weights, level)

    def _window_of(self, epoch: int) -> WindowModel:
        return self._series.window_at(self._labels[epoch])[0]

    def _stored(self, epochs: Iterable[int]) -> Iterator[tuple[float, EpochBackground]]:
        return ((self._days[one], self._series.background_at(self._labels[one])) for one in epochs)

    @cached_property
    def _windows(self) -> list[DateWindow]:
        return plan_windows(self._days)

    @cached_property
    def _starts(self) -> np.ndarray:
        return self._days[[window.core[0] for window in self._windows[1:]]]

    @cached_property
    def _has_absences(self) -> bool:
        """Whether some window may lack a site that another has."""
        if self._learnt:
            return True
        keys = (self._window_of(epoch).places.keys for epoch in range(len(self._days)))
        return not all(np.array_equal(*pair) for pair in pairwise(keys) if pair[0] is not pair[1])
