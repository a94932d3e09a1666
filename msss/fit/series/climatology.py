"""Each site's mean and its yearly and daily cycles, from all the epochs of a series.

A site's own values alone would confuse its mean with the weather of the dates that saw it. So its
climatology is that of its neighbours' filled values, plus that of its difference from them.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np
from scipy.spatial import KDTree

from msss.fit.background import EpochBackground
from msss.fit.settings import FitSettings
from msss.fit.sites import NEIGHBOURS, SharedPlaces
from msss.fit.window import WindowModel
from msss.runtime.records import Record
from msss.temporal.cycles import CycleFit, Sums, harmonics
from msss.temporal.lags import LagSpectrum, usual_step

# The sample that shows how long departures last: of so many sites, at so many of the latest epochs.
_SAMPLED, _RECENT = 32, 1024


@dataclass(eq=False)
class Climatology:
    """Sums over a series' epochs, whose size is bounded however many those are.

    Attributes
    ----------
    window : WindowModel
        Every site of the series, with the level and slopes that these anomalies are taken from.
    frequencies : ndarray
        Each term's cycles a day.
    neighbours : ndarray of shape (sites, 6)
        Each site's nearest others, as they were when it first appeared.
    filled, local : Sums
        Of the filled values, and of the observed ones less their neighbours' mean.
    span : ndarray
        The first and last times, in days.
    sampled, days, recent : ndarray
        Some sites, the latest times, and both kinds of value at those.
    """

    window: WindowModel
    frequencies: np.ndarray
    neighbours: np.ndarray
    filled: Sums
    local: Sums
    span: np.ndarray
    sampled: np.ndarray
    days: np.ndarray
    recent: np.ndarray

    @classmethod
    def empty(cls, window: WindowModel, frequencies: np.ndarray) -> "Climatology":
        """Return that of no epochs, at the sites of a window."""
        sites, terms = np.arange(len(window.places)), len(frequencies)
        filled, local = (Sums.zeros(grams, len(sites), terms) for grams in (1, len(sites)))
        sampled, span = _spread(sites, _SAMPLED), np.array([np.inf, -np.inf])
        recent = sampled, np.zeros(0), np.zeros((2, 0, len(sampled)))
        neighbours = _nearest_others(window.places, sites)
        return cls(window, frequencies, neighbours, filled, local, span, *recent)

    def with_epochs(self, epochs: Iterable[tuple[float, EpochBackground]]) -> "Climatology":
        """Return the climatology with some more epochs, each with its time in days."""
        new = replace(self, filled=deepcopy(self.filled), local=deepcopy(self.local))
        for _, alike in groupby(epochs, lambda epoch: id(epoch[1].window)):
            days, backgrounds = zip(*alike, strict=True)
            new._add(np.array(days), backgrounds)
        return new

    def means(self, days: np.ndarray, window: WindowModel) -> Iterator[np.ndarray]:
        """Yield the usual anomalies at each time, at the sites of a window and in its terms."""
        coefficients = self.window.places.stencil(*window.places.places).linear @ self.coefficients
        shift = window.shift_to(self.window)
        return (coefficients @ row - shift for row in harmonics(days, self.frequencies))

    def variance(self, day: float, window: WindowModel) -> np.ndarray:
        """Return the variance about `means` at a time far from all data."""
        (design,), filled = harmonics(np.array([day]), self.frequencies), self._regressions[0]
        variance = filled.residual_variance + filled.variance(design, np.arange(len(self.counts)))
        # While a site was absent, its filled values lacked what is its own.
        variance += self.local_variance * (1 - self.counts / self.filled.gram[0, 0])
        return self.window.places.stencil(*window.places.places).positive @ variance

    def offset_variance(self, day: float, sites: np.ndarray) -> np.ndarray:
        """Return the variance of some sites' usual difference from their neighbours at a time."""
        return self._regressions[1].variance(harmonics(np.array([day]), self.frequencies)[0], sites)

    @property
    def counts(self) -> np.ndarray:
        """How many epochs saw each site."""
        return self.local.gram[:, 0]

    @property
    def local_variance(self) -> np.ndarray:
        """The variance of each site's difference from its neighbours, about the usual one."""
        return self._regressions[1].residual_variance

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The (sites, terms) amplitudes."""
        filled, local = self._regressions
        return self._around(filled.coefficients) + local.coefficients

    @cached_property
    def spectra(self) -> list[LagSpectrum]:
        """How long the departures from the cycles last: of the filled values, and of the local."""
        design, spectra = harmonics(self.days, self.frequencies), []
        for values in self.recent:
            sums = Sums.zeros(len(self.sampled), len(self.sampled), len(self.frequencies))
            sums.add(design, values)
            rough = CycleFit(sums, self._shown, np.ones(len(self.frequencies)))
            left = values - design @ rough.coefficients.T
            spectra.append(
                LagSpectrum.of(self.days, left, np.isfinite(left), usual_step(self.days))
            )
        return spectra

    def to_record(self) -> Record:
        """Return the sums as plain values."""
        names = "frequencies", "neighbours", "span", "sampled", "days", "recent"
        sums = {"filled": self.filled._asdict(), "local": self.local._asdict()}
        return (
            {name: getattr(self, name) for name in names}
            | sums
            | {"window": self.window.to_record()}
        )

    @classmethod
    def from_record(cls, record: Record, settings: FitSettings) -> "Climatology":
        """Return the climatology of `to_record`."""
        parts: Record = {name: Sums(**record[name]) for name in ("filled", "local")}
        parts["window"] = WindowModel.from_record(record["window"], settings)
        return cls(**record | parts)

    @property
    def _shown(self) -> np.ndarray:
        """Which terms the times could show: the mean, and a cycle that they nearly span."""
        periods = np.where(self.frequencies < 1, 1 / self.frequencies[1], 1)
        is_sampled = 2 * usual_step(self.days) * self.frequencies <= 1
        return (self.frequencies == 0) | (is_sampled & (np.ptp(self.span) > 0.75 * periods))

    @cached_property
    def _regressions(self) -> list[CycleFit]:
        pairs = zip((self.filled, self.local), self.spectra, strict=True)
        return [
            CycleFit(sums, self._shown, lags.inflation(self.frequencies)) for sums, lags in pairs
        ]

    @property
    def _levels(self) -> np.ndarray:
        return self.filled.products[:, 0] / max(self.filled.gram[0, 0], 1)

    def _around(self, values: np.ndarray) -> np.ndarray:
        """Return the neighbours' mean of values that have a row for each site."""
        return sum(values[column] for column in self.neighbours.T) / self.neighbours.shape[1]

    def _add(self, days: np.ndarray, backgrounds: Sequence[EpochBackground]) -> None:
        """Add some epochs of one window, in place."""
        window = backgrounds[0].window
        values = np.column_stack([one.values for one in backgrounds])
        values = values + window.shift_to(self.window)[:, None]
        if (self.window.places.index(*window.places.places) < 0).any():
            self._add_sites(window, values.mean(1))
        places, levels = self.window.places, self._levels[:, None]
        stencil = window.places.stencil(*places.places)
        # An absent site keeps its level, and takes the weather of the sites near it.
        weather = values - places.stencil(*window.places.places).positive @ levels
        values = levels + stencil.positive @ weather
        seen = stencil.positive @ np.column_stack([one.weights > 0 for one in backgrounds])
        local = np.where(
            (seen > 0.5) & stencil.recorded[:, None], values - self._around(values), np.nan
        )
        design = harmonics(days, self.frequencies)
        self.filled.add(design, values.T)
        self.filled.squares[:] += stencil.positive @ sum(
            one.solved.fill_variance for one in backgrounds
        )
        self.local.add(design, local.T)
        self.span = np.array([min(self.span[0], days.min()), max(self.span[1], days.max())])
        days = np.append(self.days, days)
        latest = np.argsort(days)[-_RECENT:]
        recent = np.hstack([self.recent, [part[self.sampled].T for part in (values, local)]])
        self.days, self.recent = days[latest], recent[:, latest]

    def _add_sites(self, window: WindowModel, means: np.ndarray) -> None:
        """Add a window's new sites, as if each had followed the old ones at its present offset."""
        old, count, levels = self.window.places, self.filled.gram[0, 0], self._levels
        both = tuple(np.hstack([old.places, window.places.places]))
        # Given twice, every place comes back, and so is a site.
        places = SharedPlaces.of([both, both], old.covers_area, old.on_earth, old)
        kept = places.index(*old.places)
        new = np.setdiff1d(np.arange(len(places)), kept)
        from_old, from_window = (
            one.stencil(*places.places).positive for one in (old, window.places)
        )
        common = window.places.stencil(*old.places)
        weather = common.positive @ means - levels
        weather[~common.recorded] = weather[common.recorded].mean() if common.recorded.any() else 0
        level = from_old @ levels
        level[new] = (from_window @ means - from_old @ weather)[new]
        first_row = self.filled.matrices(slice(1))[0, 0]
        products = from_old @ self.filled.products + np.outer(level - from_old @ levels, first_row)
        squares = from_old @ (self.filled.squares - count * levels**2) + count * level**2
        self.filled = Sums(self.filled.gram, products, squares)
        local = Sums.zeros(len(places), len(places), len(self.frequencies))
        for whole, part in zip(local, self.local, strict=True):
            whole[kept] = part
        neighbours = np.empty((len(places), NEIGHBOURS), np.int32)
        neighbours[kept], neighbours[new] = kept[self.neighbours], _nearest_others(places, new)
        covariates = (from_window @ window.site_covariates.T).T
        covariates[:, kept] = self.window.site_covariates
        joining = _spread(new, _SAMPLED - len(self.sampled))
        self.recent = np.pad(
            self.recent, [(0, 0), (0, 0), (0, len(joining))], constant_values=np.nan
        )
        self.sampled, self.local, self.neighbours = (
            np.append(kept[self.sampled], joining),
            local,
            neighbours,
        )
        self.window = replace(self.window, places=places, site_covariates=covariates)


def _spread(sites: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` of some sites, evenly spread."""
    count = min(count, len(sites))
    return sites[(2 * np.arange(count) + 1) * len(sites) // max(2 * count, 1)]


def _nearest_others(places: SharedPlaces, sites: np.ndarray) -> np.ndarray:
    """Return some sites' neighbours. Where there are too few, the nearest count twice."""
    position = places.sites.position
    ranks = np.arange(NEIGHBOURS) % max(len(places) - 1, 1) + min(len(places), 2)
    tree = KDTree(position, balanced_tree=False, compact_nodes=False)
    return tree.query(position[sites], ranks)[1].astype(np.int32)
