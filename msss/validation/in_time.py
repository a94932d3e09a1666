"""The baselines that go by a place's own record: a line across a gap, and two forecasts."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from msss.io.dates import Date
from msss.runtime.parallel import compute
from msss.runtime.records import Record
from msss.validation.holdout import Rule
from msss.validation.scoring import CLIMATOLOGY, IN_TIME, PERSISTENCE, held_out

#: In order: each date, its training part, the nearest such part with data, and its seconds.
Dates = Sequence[tuple[Date, Date, Date, float]]
_WAITING = ("site", "date", "power", "truth", "before", "since")


class _Sites:
    """Three numbers for each place that has been met, which start as NaN."""

    def __init__(self) -> None:
        self._keys, self.state = pd.Index([], complex), np.empty((3, 0))

    def numbers(self, at: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the column of `state` for each place."""
        keys = at["lat"] + 1j * at["lon"]
        if (new := (found := self._keys.get_indexer(keys)) < 0).any():
            self._keys = self._keys.append(pd.Index(keys[new]).unique())
            more = (0, 0), (0, len(self._keys) - self.state.shape[1])
            self.state = np.pad(self.state, more, constant_values=np.nan)
            found[new] = self._keys.get_indexer(keys[new])
        return found


class _Errors:
    """Sums of errors, by baseline, date and class of distance."""

    def __init__(self, dates: Dates) -> None:
        self._dates, self._sums = dates, dict[str, list[pd.DataFrame]]()

    def add(self, name: str, dates: np.ndarray, powers: np.ndarray, errors: np.ndarray) -> None:
        """Add errors, each with the position of its date."""
        table = pd.DataFrame({"count": 1, "mse": errors**2, "mae": np.abs(errors)})
        sums = table.groupby([dates.astype(int), powers.astype(int)]).sum()
        self._sums.setdefault(name, []).append(sums)

    def record(self) -> Record:
        """Return ``rows`` of a baseline, a time, a class, the MSE and the MAE."""
        rows = [
            [name, self._dates[number][0].time, int(power), squares / count, sizes / count]
            for name, parts in self._sums.items()
            for (number, power), count, squares, sizes in (
                pd.concat(parts).groupby(level=[0, 1]).sum().itertuples()
            )
        ]
        return {"rows": rows}


def errors_in_time(dates: Dates, rules: Mapping[str, Rule], scored: Collection[str]) -> Record:
    """Return the errors, on the `scored` times, of a line between a place's kept values.

    With a kept value on one side only, it takes that; with none, the nearest value.
    """
    # Each site's last kept value and its time, and the held-out values that await the next.
    sites, errors, waiting = _Sites(), _Errors(dates), np.empty((len(_WAITING), 0))
    seconds = np.array([time for *_, time in dates])
    for number, (date, training, nearest, now) in enumerate(dates):
        kept = compute(training.read().columns)[0]
        seen = sites.numbers(kept)
        sites.state[0, seen], sites.state[1, seen] = kept["value"], now
        after, until = sites.state[:2, waiting[0].astype(int)]
        done, waiting = waiting[:, until == now], waiting[:, until != now]
        after, (before, since) = after[until == now], done[4:]
        line = before + (after - before) * (seconds[done[1].astype(int)] - since) / (now - since)
        errors.add(IN_TIME, done[1], done[2], np.where(np.isnan(since), after, line) - done[3])
        for at, held in held_out(rules[date.time], date, nearest) if date.time in scored else ():
            site = sites.numbers(at)
            last, since = sites.state[:2, site]
            before = np.where(np.isnan(last), held.nearest, last)
            rows = site, np.full(len(site), number), held.power, at["value"], before, since
            waiting = np.hstack([waiting, rows])
    errors.add(IN_TIME, waiting[1], waiting[2], waiting[4] - waiting[3])
    return errors.record()


def forecast_errors(dates: Dates, rules: Mapping[str, Rule], scored: Collection[str]) -> Record:
    """Return the errors, on the `scored` times, of a place's last kept value and of its mean.

    At a place without a record, they are the nearest value and the mean of all.
    """
    sites, errors = _Sites(), _Errors(dates)
    for number, (date, training, nearest, _) in enumerate(dates):
        kept = compute(training.read().columns)[0]
        seen = sites.numbers(kept)
        sites.state[0, seen] = kept["value"]
        sites.state[1:, seen] = np.nan_to_num(sites.state[1:, seen])
        np.add.at(sites.state[1], seen, kept["value"])
        np.add.at(sites.state[2], seen, 1)
        for at, held in held_out(rules[date.time], date, nearest) if date.time in scored else ():
            site, overall = sites.numbers(at), np.divide(*np.nansum(sites.state[1:], axis=1))
            last, total, count = sites.state[:, site]
            guesses = {
                PERSISTENCE: np.where(np.isnan(last), held.nearest, last),
                CLIMATOLOGY: np.where(np.isnan(last), overall, total / count),
            }
            for name, guess in guesses.items():
                errors.add(name, np.full(len(site), number), held.power, guess - at["value"])
    return errors.record()
