"""The `Fit` of a series in patches. Only a few patches are in memory at a time."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from msss.fit.design import Columns, take_rows
from msss.fit.epoch import EpochFit
from msss.fit.field import Fit
from msss.fit.patches.layout import Layout
from msss.fit.spatial import SpatialFit
from msss.model.predictive import Predictive
from msss.runtime.cache import Cache, without_iterators
from msss.runtime.records import Record
from msss.runtime.seeds import as_seed

# As many as meet at a corner.
_PATCHES_HELD = 4


class _Share(NamedTuple):
    """The `rows` of some places that a patch holds, its `shares` in them, and what it predicts."""

    rows: np.ndarray
    shares: np.ndarray
    predictive: Predictive


@dataclass(frozen=True, eq=False)
class BlendedPredictive(Predictive):
    """Weighted means of the patches' means, variances, quantiles and probabilities.

    Patches that overlap have seen the same data there, so their errors are much alike.
    """

    parts: Sequence[_Share] = ()

    @classmethod
    def of(cls, count: int, parts: Sequence[_Share]) -> Predictive:
        """Return the distribution at `count` places."""
        first = parts[0].predictive
        if len(parts) == 1:
            return first
        blank = cls(
            first.scale, np.zeros(count), np.zeros(count), np.zeros(count), first.t_df, parts
        )
        return replace(
            blank,
            latent_mean=blank._blend(lambda part: part.predictive.latent_mean),
            field_variance=blank._blend(lambda part: part.predictive.field_variance),
            noise_variance=blank._blend(lambda part: part.predictive.noise_variance),
        )

    def __getitem__(self, points: np.ndarray | slice | int) -> Predictive:
        chosen, parts = np.atleast_1d(np.arange(len(self))[points]), []
        for rows, shares, predictive in self.parts:
            at = rows.searchsorted(chosen).clip(max=len(rows) - 1)
            if (held := np.flatnonzero(rows[at] == chosen)).size:
                parts.append(_Share(held, shares[at[held]], predictive[at[held]]))
        return self.of(len(chosen), parts) if parts else super().__getitem__(points)

    @property
    def sd_field(self) -> np.ndarray:
        """The standard deviation of the field itself, without observation noise."""
        return np.sqrt(self._blend(lambda part: part.predictive.sd_field**2))

    def quantile(self, probability: float) -> np.ndarray:
        """Return the value under which a new observation falls with the given probability."""
        return self._blend(lambda part: part.predictive.quantile(probability))

    def cdf(self, values: np.ndarray) -> np.ndarray:
        """Return the probability that a new observation is at most each value."""
        values = np.broadcast_to(self.aligned(values), len(self))
        return self._blend(lambda part: part.predictive.cdf(values[part.rows]))

    def crps(self, values: np.ndarray) -> np.ndarray:
        """Return the continuous ranked probability score of each value."""
        values = np.broadcast_to(self.aligned(values), len(self))
        return self._blend(lambda part: part.predictive.crps(values[part.rows]))

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        variance = self._blend(lambda part: part.predictive.sd**2)
        return self._blend(lambda part: part.predictive.mean), np.sqrt(variance)

    def _blend(self, values_of: Callable[[_Share], np.ndarray]) -> np.ndarray:
        total = np.zeros(len(self))
        for part in self.parts:
            total[part.rows] += part.shares * values_of(part)
        return total


@dataclass(eq=False, kw_only=True)
class PatchedEpochFit(EpochFit):
    """The field at one `time` of a fit in patches, which it reads as places are asked for."""

    whole: "PatchedFit"
    time: str

    def __post_init__(self) -> None:
        self._lock, self._held = threading.Lock(), dict[int, tuple[Fit, threading.Lock]]()
        # A patch that is read again need not fit its places without a record again.
        self._off_sites = Cache()

    def __getstate__(self) -> Record:
        return vars(self) | dict.fromkeys(["_lock", "_held", "_off_sites"])

    def __setstate__(self, state: Record) -> None:
        vars(self).update(state)
        self.__post_init__()

    def predictive(self, at: Columns, weights: np.ndarray | None = None) -> Predictive:
        """Return the distribution of a new observation, of precision `weights`, at each place."""
        parts = []
        for number, rows, shares in self.whole.layout.shares(at["lon"], at["lat"]):
            some = take_rows(at, rows), None if weights is None else weights[rows]
            parts.append(_Share(rows, shares, self._ask(number, *some)))
        return BlendedPredictive.of(len(at["lon"]), parts)

    def draws(self, at: Columns, count: int, seed: int, noisy: bool) -> np.ndarray:
        """Return joint draws. The patches' are independent, and are blended to full variance."""
        size, parts = len(at["lon"]), []
        errors, squares = np.zeros((size, count)), np.zeros(size)
        for number, rows, shares in self.whole.layout.shares(at["lon"], at["lat"]):
            some, rng = take_rows(at, rows), np.random.default_rng([seed, number])
            parts.append(part := _Share(rows, shares, self._ask(number, some, None)))
            (drawn,) = self._patch(number)[0]._draws([(self.time, some)], count, rng, noisy)
            errors[rows] += shares[:, None] * (drawn - part.predictive.mean[:, None])
            squares[rows] += shares**2
        new = BlendedPredictive.of(size, parts)
        drawn = new.mean[:, None] + errors / np.sqrt(squares)[:, None]
        scales = [part.predictive.scale for part in parts]
        return drawn.clip(min(one.low for one in scales), max(one.high for one in scales))

    def _ask(self, number: int, at: Columns, weights: np.ndarray | None) -> Predictive:
        (patch, lock), name = self._patch(number), f"patch-{number}"
        with lock:
            fit = patch.at(self.time)
            assert fit is not None
            if name in self._off_sites.names and not fit._off_site:
                fit._off_site = SpatialFit.from_record(self._off_sites.get(name))
        with nullcontext() if fit._off_site else lock:
            new = fit.predictive(at, weights)
            if fit._off_site and name not in self._off_sites.names:
                self._off_sites.put(name, without_iterators(fit._off_site.to_record()))
        return new

    def _patch(self, number: int) -> tuple[Fit, threading.Lock]:
        with self._lock:
            if not (found := self._held.pop(number, None)):
                found = self.whole.patch(number), threading.Lock()
                found[0].calibration = self.whole.calibration
            self._held = dict([*self._held.items()][1 - _PATCHES_HELD :]) | {number: found}
        return found


@dataclass(eq=False, kw_only=True)
class PatchedFit(Fit):
    """A fit whose `layout` has a whole series for each patch, under the record names `patches`.

    The record of an epoch holds only its outliers.
    """

    layout: Layout
    patches: list[str] = field(default_factory=list)

    @classmethod
    def if_patched(cls, fit: Fit) -> Fit:
        """Return a fit that was read from its records as a `PatchedFit`, if it was one."""
        if "is_patched" not in next(iter(fit.summaries.values())):
            return fit
        record = fit.cache.get("fits")
        return cls(**vars(fit), layout=Layout(**record["layout"]), patches=record["patches"])

    @property
    def borrows(self) -> bool:
        """Whether the epochs inform each other, as they always do."""
        return True

    def patch(self, number: int) -> Fit:
        """Return one patch's fit, with nothing of it read yet."""
        return Fit.from_records(self.cache, self.settings, self.times, self.patches[number])

    def expect(self, times: Sequence[str]) -> None:
        """Do nothing: a patch is not held from one time to the next."""

    @property
    def record_names(self) -> set[str]:
        """The names of the records that never change."""
        within = (self.patch(number).record_names for number in range(len(self.patches)))
        return {one["key"] for one in self.summaries.values()}.union(self.patches, *within)

    def records(self, without: Collection[str] = ()) -> Iterator[tuple[str, Record]]:
        """Yield the named records to save."""
        for name in sorted(self.record_names.difference(without)):
            record = self.cache.get(name)
            yield name, {key: record[key] for key in record if key != "summary"}
        yield from super().records(self.record_names)

    def _learnt(self) -> Record:
        return {"layout": vars(self.layout), "patches": self.patches}

    def _over_record(self, time: str) -> PatchedEpochFit:
        record = self.cache.get(self.summaries[time]["key"]) if time in self.summaries else {}
        return PatchedEpochFit(None, **record, whole=self, time=time)

    def _draws(
        self,
        requests: Sequence[tuple[str, Columns]],
        count: int,
        rng: np.random.Generator,
        noisy: bool,
    ) -> Iterator[np.ndarray]:
        seed = as_seed(rng)
        for time, at in requests:
            if isinstance(fit := self.at(time), PatchedEpochFit):
                yield fit.draws(at, count, seed, noisy)
