"""The `Fit` of tracks, which answers for any place at any time.

Its epochs only say how the rows are stored, and when maps are made by default. Consecutive epochs
make blocks. A time is kriged from its block, those beside it, and a sample of the whole record.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from msss.data.times import Times, is_date
from msss.fit.design import Columns, Design
from msss.fit.epoch import EpochFit
from msss.fit.field import Fit
from msss.fit.tracks.model import DAY, Encoding, TrackModel
from msss.kernels import student_t
from msss.model.predictive import Predictive
from msss.runtime.records import Record
from msss.runtime.seeds import as_seed
from msss.temporal.kriging.model import Kriging
from msss.temporal.kriging.rows import TrackRows

#: About so many rows make a block, and at most so many the sample.
BLOCK_ROWS = 50_000


@dataclass(eq=False, kw_only=True)
class TrackEpochFit(EpochFit):
    """The field at `seconds` or, if rows have `their_times`, at each place's ``time``."""

    kriging: Kriging
    encoding: Encoding
    design: Design
    seconds: float
    their_times: bool

    def _predictive(self, at: Columns, weights: np.ndarray | None) -> Predictive:
        """Return the distribution of a new observation, of precision `weights`, at each place."""
        encoding, process = self.encoding, self.kriging.process
        mean, variance, local = self.kriging.predict(*self._places(at))
        mean, noise = mean + encoding.centre, local * process.noise
        if weights is not None and encoding.weight:
            noise *= encoding.weight / (weights * encoding.scale.slope(mean) ** 2)
        return Predictive(encoding.scale, mean, variance, noise, process.t_df)

    def draws(self, at: Columns, count: int, seed: int, noisy: bool) -> np.ndarray:
        """Return joint draws, a row a place. One seed gives the same fields at all times."""
        mean, errors = self.kriging.draw(*self._places(at), count, seed, noisy)
        levels = np.random.default_rng(seed).uniform(size=count)
        errors *= student_t.factors_at(self.kriging.process.t_df, levels)
        return self.encoding.scale.inverse(errors + (mean + self.encoding.centre)[:, None])

    def _places(self, at: Columns) -> tuple[np.ndarray, np.ndarray]:
        lon, lat = np.asarray(at["lon"], float), np.asarray(at["lat"], float)
        seconds = at.get("time", self.seconds) if self.their_times else self.seconds
        return self.encoding.places(lon, lat, seconds, self.design.matrix(at))


@dataclass(eq=False)
class TrackFit(Fit):
    """A fit whose epochs share one `TrackModel`, under the name of their ``window``."""

    _krigings: dict[tuple[str, ...], Kriging] = field(default_factory=dict)

    @classmethod
    def if_tracks(cls, fit: Fit) -> Fit:
        """Return a fit that was read from its records as a `TrackFit`, if it was one."""
        if "is_tracks" not in next(iter(fit.summaries.values())):
            return fit
        return cls(
            fit.settings,
            fit.times,
            fit.cache,
            fit.summaries,
            fit.failures,
            calibration=fit.calibration,
        )

    @cached_property
    def model(self) -> TrackModel:
        """What the epochs share."""
        name = next(iter(self.summaries.values()))["window"]
        return TrackModel.from_record(self.cache.get(name))

    def knows(self, time: str) -> bool:
        """Return whether a time is of the epochs' kind, a date or a number, and has not failed."""
        return bool(time) and time not in self.failures and is_date(time) == self.times.is_dated

    def _at(self, time: str) -> TrackEpochFit | None:
        """Return the fit at a time, or None if nothing is known of it."""
        if not self.knows(time):
            return None
        seconds = float(Times([time], self.times.calendar).seconds[0])
        members = self.epochs_around(seconds)
        if (kriging := self._krigings.get(members)) is None:
            kriging = Kriging(self.model.process, self.rows_of(members))
            self._krigings = {members: kriging}
        record = self.cache.get(self.summaries[time]["key"]) if time in self.summaries else {}
        return TrackEpochFit(
            None,
            **{name: record[name] for name in record if name.startswith("outlier")},
            kriging=kriging,
            encoding=self.model.encoding,
            design=self.settings.design,
            seconds=seconds,
            their_times=bool(self.times.period),
        )

    def _draws(
        self,
        requests: Sequence[tuple[str, Columns]],
        count: int,
        rng: np.random.Generator,
        noisy: bool = False,
    ) -> Iterator[np.ndarray]:
        """Yield joint draws at the places of each (time, places), as `Fit.draws` does."""
        seed = as_seed(rng)
        for time, at in requests:
            if isinstance(fit := self.at(time), TrackEpochFit):
                yield fit.draws(at, count, seed, noisy)

    def epochs_around(self, seconds: float) -> tuple[str, ...]:
        """Return the epochs of a time's block and those beside it, unless the sample has all."""
        blocks, starts = self._blocks
        if len(blocks) == 1 and self.model.sample.size < BLOCK_ROWS:
            return ()
        number = max(int(starts.searchsorted(seconds / DAY, "right")) - 1, 0)
        return tuple(time for block in blocks[max(number - 1, 0) : number + 2] for time in block)

    def record_rows(self, time: str) -> TrackRows:
        """Return the rows of one epoch, without the outliers."""
        return TrackRows(**self.cache.get(self.summaries[time]["key"])["rows"])

    def rows_of(self, times: Sequence[str]) -> TrackRows:
        """Return the rows of some epochs and of the sample, without the outliers."""
        stored = map(self.record_rows, times)
        return TrackRows.merged([self.model.sample, *stored]) if times else self.model.sample

    def _learnt(self) -> Record:
        return {}

    @cached_property
    def _blocks(self) -> tuple[list[list[str]], np.ndarray]:
        blocks = in_blocks({time: one["tally"]["count"] for time, one in self.summaries.items()})
        return blocks, self.days([block[0] for block in blocks])


def in_blocks(counts: Mapping[str, int]) -> list[list[str]]:
    """Group consecutive epochs, given their numbers of rows. Later ones change no full block."""
    blocks: list[list[str]] = []
    total = BLOCK_ROWS
    for time, count in counts.items():
        if total >= BLOCK_ROWS:
            blocks.append([])
            total = 0
        blocks[-1].append(time)
        total += count
    return blocks
