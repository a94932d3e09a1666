"""The options that say where a result lies, what it holds and which file it goes to."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from msss.data.times import Times
from msss.errors import InputError
from msss.io.options import Options
from msss.model.predictive import Predictive
from msss.predict.times import Duration, DurationLike

MAX_DRAWS = 10_000

FilePath = str | os.PathLike
RandomState = int | np.random.Generator | np.random.RandomState | None
#: A grid or a table of places, as a user gives it.
PlacesLike: TypeAlias = (
    FilePath | xr.DataArray | xr.Dataset | pd.DataFrame | Mapping | Sequence | np.ndarray
)


@dataclass(frozen=True, eq=False)
class OutputOptions(Options):
    """Arguments of `msss.fill`, which explains them, and the `draw_seed` if it is not the fit's."""

    like: PlacesLike | None = None
    spacing_km: float | None = None
    crop: bool = False
    max_distance_km: float | None = None
    every: DurationLike | None = None
    max_gap: DurationLike | None = None
    interval: float = 0.95
    below: float | None = None
    above: float | None = None
    draws: int | None = None
    draw_seed: RandomState = None
    out: FilePath | None = None

    def __post_init__(self) -> None:
        for name, value in ("below", self.below), ("above", self.above):
            if value is not None and not (_is_a(Real, value) and math.isfinite(value)):
                raise InputError(f"{name} is {value!r}. Give one number, in the field's units.")
        count = self.draws
        if count is not None and not (_is_a(Integral, count) and 0 <= count <= MAX_DRAWS):
            raise InputError(f"draws is {count!r}. Give a whole number up to {MAX_DRAWS:,}.")
        if not self.reach_km >= 0:
            raise InputError(f"max_distance_km is {self.max_distance_km}. Give 0 or more.")
        if not (_is_a(Real, self.interval) and 0 < self.interval < 1):
            raise InputError(
                f"interval is {self.interval!r}. Give a level between 0 and 1, as in 0.9 for 90%."
            )
        if self.every is not None:
            Duration.parse("every", self.every, least_seconds=1)
        if self.max_gap is not None:
            Duration.parse("max_gap", self.max_gap)

    def reach_seconds(self, timeline: Times) -> float:
        """Return how far from a time with data a time is mapped."""
        if self.max_gap is None:
            return math.inf
        return Duration.parse("max_gap", self.max_gap).on(timeline)

    @property
    def reach_km(self) -> float:
        """How far from data a gap is filled."""
        return math.inf if self.max_distance_km is None else self.max_distance_km

    @property
    def thresholds(self) -> dict[str, float]:
        """The threshold of each probability that is asked for."""
        given = {"probability_below": self.below, "probability_above": self.above}
        return {name: float(value) for name, value in given.items() if value is not None}


def probabilities(new: Predictive, thresholds: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Return each probability. A value on the threshold, as at a bound, passes neither way."""
    return {
        name: new.cdf(np.nextafter(value, -np.inf))
        if name.endswith("below")
        else 1 - new.cdf(np.array(value))
        for name, value in thresholds.items()
    }


def _is_a(kind: type, value: object) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
