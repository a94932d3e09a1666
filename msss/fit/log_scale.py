"""Whether a positive field with a wide range is predicted better in logs.

A sample of the data is fitted on each scale, and the two fits predict values that were held out.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from msss.data.observations import Epoch, Observations
from msss.data.times import Times
from msss.errors import InputError
from msss.fit.field import Fit
from msss.fit.settings import FitSettings
from msss.kernels.student_t import NORMAL_MARGIN
from msss.runtime import parallel, progress
from msss.runtime.cache import Cache

# The sample holds about so many values of at most so many epochs, and a share of it is held out.
_SAMPLED, _EPOCHS, _HELD_OUT = 4000, 48, 0.3
# A range is wide if its highest and lowest hundredths are this many times apart.
_WIDE = 10.0

Fitter = Callable[[Sequence[Epoch], FitSettings, Cache, Times], Fit]


@dataclass(eq=False)
class LoadedEpoch:
    """An epoch whose observations have been read."""

    time: str
    key: str
    description: dict[str, Any]
    is_gridded: bool
    obs: Observations
    error: str | None = None
    travels: bool = True

    @classmethod
    def of(cls, epoch: Epoch) -> "LoadedEpoch":
        """Read an epoch."""
        return cls(epoch.time, epoch.key, epoch.description, epoch.is_gridded, epoch.read())

    @property
    def size(self) -> int:
        """The number of observations."""
        return self.obs.count

    def read(self) -> Observations:
        """Return the observations."""
        return self.obs


def log_floor(
    epochs: Sequence[Epoch], settings: FitSettings, cache: Cache, times: Times, fitter: Fitter
) -> float | None:
    """Return the lower limit to take logs from, or None if the field is best fitted as it is."""
    epochs = [epoch for epoch in epochs if not epoch.error]
    if not epochs or not settings.may_choose_scale(epochs[0].description):
        return None
    if not settings.is_series:
        return _chosen(epochs, settings, times, fitter)
    name = cache.name("scale", settings.cache_key(), [epoch.key for epoch in epochs])
    if (record := cache.find(name)) is None:
        record = {"floor": _chosen(epochs, settings, times, fitter)}
        cache.put(name, record)
    return record["floor"]


def _chosen(
    epochs: Sequence[Epoch], settings: FitSettings, times: Times, fitter: Fitter
) -> float | None:
    sample, floors = [], []
    for epoch in _spread_out(epochs):
        floor = settings.floor_of(epoch.description, epoch.obs)
        counts = epoch.obs.counts
        if floor is None:
            return None
        # A narrow range is the usual case, and one clear epoch is enough to show it.
        if counts.count > _SAMPLED and counts.high - floor < _WIDE * (counts.low - floor):
            return None
        sample.append(replace(epoch, obs=_thinned(epoch.obs)))
        floors.append(floor)
        if sum(one.size for one in sample) > _HELD_OUT * _SAMPLED:
            break
    if not sample:
        return None
    floor = min(floors)
    heights = np.concatenate([one.obs.columns["value"] for one in sample]) - floor
    heights = heights[heights > 0]
    if not len(heights) or np.divide(*np.quantile(heights, [0.99, 0.01])) < _WIDE:
        return None
    order = [epoch.time for epoch in epochs]
    sample.sort(key=lambda one: order.index(one.time))
    times = Times([one.time for one in sample], times.calendar, period=times.period)
    return floor if _log_is_better(sample, settings, floor, times, fitter) else None


def _spread_out(epochs: Sequence[Epoch]) -> Iterator[LoadedEpoch]:
    """Yield some epochs with observations. The first few already span the record."""
    golden = (0.5 + np.arange(4 * _EPOCHS) * (np.sqrt(5) - 1) / 2) % 1
    numbers = dict.fromkeys((golden * len(epochs)).astype(int)) if epochs else ()
    for number in [*numbers][:_EPOCHS]:
        try:
            epoch = LoadedEpoch.of(epochs[number])
        except Exception:  # the fit itself will report it
            continue
        if epoch.size:
            yield epoch


def _thinned(obs: Observations) -> Observations:
    """Return a sample in memory, which does not depend on the chunks."""
    if obs.count > _SAMPLED:
        obs = obs.take(obs.row * (np.sqrt(5) - 1) / 2 % 1 < _SAMPLED / obs.count)
    columns, row = parallel.compute(obs.columns, obs.row) if obs.is_lazy else (obs.columns, obs.row)
    return replace(obs, columns=columns, row=row, unused_rows=row[:0], unused_values=np.zeros(0))


def _log_is_better(
    sample: list[LoadedEpoch], settings: FitSettings, floor: float, times: Times, fitter: Fitter
) -> bool:
    """Return whether logs clearly raise the held-out density, and do not clearly harm the mean."""
    rng = np.random.default_rng(0)
    hidden = [rng.random(one.size) < _HELD_OUT for one in sample]
    pairs = [*zip(sample, hidden, strict=True)]
    given = [replace(one, obs=one.obs.take(~rows)) for one, rows in pairs]
    tests = {one.time: one.obs.take(rows).columns for one, rows in pairs if rows.any()}
    plain = replace(settings, is_series=len(sample) > 1, across_time=True, reports_tree=False)
    try:
        with progress.silent(), parallel.in_this_process():
            scores = [
                _scores(fitter(given, way, Cache(), times), tests, floor)
                for way in (plain, plain.in_logs(floor))
            ]
    except InputError:  # too few values to tell
        return False
    gains = (scores[1] - scores[0])[:, np.isfinite(scores).all((0, 1))]
    if gains.shape[1] < 2:
        return False
    density, accuracy = gains.mean(1)
    margins = NORMAL_MARGIN * gains.std(1) / np.sqrt(gains.shape[1])
    return bool(density > margins[0] and accuracy > -margins[1])


def _scores(fit: Fit, tests: dict[str, dict[str, np.ndarray]], floor: float) -> np.ndarray:
    """Return two rows: the log probability of each held-out value, and minus its squared error.

    That of a narrow band around the value holds the Jacobian, and any mass on a bound.
    """
    rows = [np.zeros((2, 0))]
    for time, at in tests.items():
        values = at["value"].clip(floor)
        if (epoch := fit.at(time)) is None:
            rows.append(np.full((2, len(values)), np.nan))
            continue
        new, band = epoch.predictive(at), 0.01 * (values - floor)
        chance = new.cdf(values + band) - np.where(band > 0, new.cdf(values - band), 0)
        # No one outlier may decide it.
        rows.append(np.array([np.log(chance + 1e-6), -((new.mean - values) ** 2)]))
    return np.hstack(rows)
