"""What all the rows of some tracks share: a scale, a trend and a process in space and time."""

from dataclasses import asdict, dataclass

import numpy as np

from msss.data.observations import Observations
from msss.fit.anomalies import covariates_of, on_scale, places_of
from msss.geo.sphere import EARTH_RADIUS_KM, unit_vectors
from msss.model.scale import Scale
from msss.runtime.records import Record
from msss.temporal.kriging.model import Process
from msss.temporal.kriging.rows import TrackRows

DAY = 86_400.0
_YEAR_DAYS = {"360_day": 360, "365_day": 365, "noleap": 365, "366_day": 366, "all_leap": 366}


@dataclass(frozen=True, eq=False)
class Encoding:
    """How places and observations become the points and columns that are kriged.

    The columns are a constant, the covariates in standard units, and the waves of any cycles.

    Attributes
    ----------
    centre : float
        Taken from the values, on the model's scale.
    weight : float or None
        The median weight, if the observations have errors.
    most_weight : float
        As a multiple of that.
    means, sds : ndarray
        Of the covariates.
    cycles : list of float
        Their periods, in days.
    """

    scale: Scale
    on_earth: bool
    centre: float
    weight: float | None
    most_weight: float
    means: np.ndarray
    sds: np.ndarray
    cycles: list[float]

    def places(
        self, lon: np.ndarray, lat: np.ndarray, seconds: np.ndarray | float, covariates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the points, in km and days, and the columns. `covariates` has a row for each."""
        days = np.broadcast_to(seconds / DAY, len(lon))
        space = (
            unit_vectors(lon, lat) * EARTH_RADIUS_KM if self.on_earth else np.c_[lon, 0 * lon, lat]
        )
        columns = [np.ones(len(lon)), *((covariates.T - self.means) / self.sds).T]
        for period in self.cycles:
            # A day goes by the local sun, and the seasons turn over at the equator.
            phase = 2 * np.pi * (days / period + (period == 1) * lon / 360)
            second = (
                np.exp(2j * phase) if period == 1 else np.exp(1j * phase) * np.sin(np.radians(lat))
            )
            columns += [np.cos(phase), np.sin(phase), second.real, second.imag]
        return np.c_[space, days], np.column_stack(columns)

    def rows(self, obs: Observations) -> TrackRows:
        """Return observations that are in memory, and have a ``time``, as rows."""
        points, columns = self.places(*places_of(obs), obs.columns["time"], covariates_of(obs))
        values, weights = on_scale(obs, self.scale)
        weights = (
            weights / self.weight if self.weight and weights is not None else np.ones(obs.count)
        )
        return TrackRows(points, values - self.centre, weights.clip(max=self.most_weight), columns)


def cycles_within(days: np.ndarray, calendar: str) -> list[float]:
    """Return the periods of the day and the year, if some times could show them."""
    year = float(_YEAR_DAYS.get(calendar, 365.2425))
    seen = {1.0: np.ptp(days) >= 2 and np.ptp(days % 1) > 0, year: np.ptp(days) >= year}
    return [period for period, is_seen in seen.items() if is_seen]


@dataclass(frozen=True, eq=False)
class TrackModel:
    """An `encoding`, the fitted `process`, and a `sample` of the rows of the whole record."""

    encoding: Encoding
    process: Process
    sample: TrackRows

    def to_record(self) -> Record:
        """Return the model as plain values."""
        scale = asdict(self.encoding.scale) | {"censored": [*self.encoding.scale.censored]}
        return {
            "encoding": vars(self.encoding) | {"scale": scale},
            "process": dict(vars(self.process)),
            "sample": self.sample._asdict(),
        }

    @classmethod
    def from_record(cls, record: Record) -> "TrackModel":
        """Return the model of `to_record`."""
        stored = record["encoding"]["scale"]
        scale = Scale(**stored | {"censored": tuple(stored["censored"])})
        encoding = Encoding(**record["encoding"] | {"scale": scale})
        return cls(encoding, Process(**record["process"]), TrackRows(**record["sample"]))
