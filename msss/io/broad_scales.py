"""What gridded covariates add at broad scales, beyond what their slopes at the finest scale say.

Each covariate is sampled on one lattice over the data and blurred to several widths. A weighted
sum of those maps is one more covariate, `BROAD`, so that a fit pays for a single column.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, cast

import numpy as np
import pandas as pd

from msss.data.observations import BROAD, Observations
from msss.errors import InputError
from msss.geo import Projection, Region, fitting_projection
from msss.geo.projections import NOWHERE
from msss.io.dates import Date
from msss.io.remote.recent import in_use
from msss.io.sampling import Sampler, sample
from msss.runtime.cache import Cache, digest
from msss.runtime.chunks import Chunks
from msss.runtime.proxy import Proxy
from msss.runtime.records import Record

#: Gives a map at some longitudes and latitudes.
Reader = Callable[[np.ndarray, np.ndarray], np.ndarray]
#: Gives where to look a covariate up, by its name.
Lookup = Callable[[str], Sequence[Sampler]]

# The cells along the lattice's longer side, and the share of that which it reaches past the data.
_FEWEST_CELLS, _MOST_CELLS, _MARGIN = 64, 384, 0.06
# The narrowest blur's sd in cells, and the ratio of each to the last.
_NARROWEST, _RATIO = 1.5, 3


@dataclass(frozen=True, eq=False)
class BlurLattice:
    """Square cells of a plane, of which the first has its centre at `origin` (y, x)."""

    projection: Projection
    origin: Sequence[float]
    cell: float
    shape: Sequence[int]
    region: Region | None

    @classmethod
    def over(
        cls, lon: np.ndarray, lat: np.ndarray, count: int, on_earth: bool, region: Region | None
    ) -> Self:
        """Return a lattice around some places, with about `count` cells."""
        projection = fitting_projection(lon, lat) if on_earth else Projection(NOWHERE)
        places = np.array(projection.forward(lon, lat))[::-1]
        low, high = np.nanmin(places, axis=1), np.nanmax(places, axis=1)
        margin = _MARGIN * (high - low).max()
        low, high = low - margin, high + margin
        if projection.is_geographic:
            low = np.maximum(low, [-90, projection.center_lon - 180])
            high = np.minimum(high, [90, projection.center_lon + 180])
        sides = high - low
        cells = np.sqrt(count * sides.max() / sides.min())
        cell = float(sides.max() / round(np.clip(cells, _FEWEST_CELLS, _MOST_CELLS)))
        shape = np.ceil(sides / cell - 1e-6).astype(int).tolist()
        return cls(projection, (low + cell / 2).tolist(), cell, shape, region)

    @property
    def widths(self) -> np.ndarray:
        """The sd of each blur, in cells."""
        widths = _NARROWEST * _RATIO ** np.arange(8)
        return widths[widths < max(self.shape) / 4]

    @property
    def sizes_km(self) -> np.ndarray:
        """The size of a feature that each blur halves; off the Earth, in the plane's units."""
        unit = 1 if self.projection.crs == NOWHERE else self.projection.units_per_km
        half_waves = np.pi / np.sqrt(2 * np.log(2)) * self.widths * self.cell / unit
        return np.array([float(f"{size:.2g}") for size in half_waves])

    def blurred(self, samplers: Sequence[Sampler]) -> np.ndarray:
        """Return a covariate at the cells, and then its local means at each width, with no gaps."""
        inside, lon, lat = self._places
        values = np.full(self.shape, np.nan)
        values[inside] = sample([one for one in samplers if one.locator.is_gridded], lon, lat)
        known = np.isfinite(values)
        level = values[known].mean(dtype=float) if known.any() else 0.0
        pair, means = np.array([np.where(known, values - level, 0), known], np.float32), [0.0]
        for down, across in self._blurs[::-1]:
            total, weight = down @ pair @ across
            means.append((total + 1e-3 * means[-1]) / (weight + 1e-3))  # a gap takes the wider mean
        return np.array([np.where(known, pair[0], means[-1]), *means[:0:-1]], float) + level

    def read(self, grid: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Return a map at some places. It levels off beyond its edges."""
        from msss.geo.cubic import on_grid

        places = np.array(self.projection.forward_many(lon, lat))[::-1].T
        at, last = np.nan_to_num(places - self.origin) / self.cell, np.subtract(self.shape, 1)
        rows, columns = np.ascontiguousarray(
            at.clip([0, -self._wraps], np.add(last, [0, self._wraps])).T
        )
        return on_grid(np.array(grid, float), rows, columns, self._wraps)

    @property
    def _wraps(self) -> bool:
        return self.projection.is_geographic and self.shape[1] * self.cell > 359.99

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y, x = np.indices(self.shape) * self.cell + np.reshape(self.origin, (2, 1, 1))
        lon, lat = self.projection.inverse(x, y)
        inside = np.isfinite(lon)
        if self.region:  # a model file keeps no more of a covariate
            inside[inside] = self.region.contains(lon[inside], lat[inside])
        return inside, lon[inside], lat[inside]

    @cached_property
    def _blurs(self) -> list[list[np.ndarray]]:
        lags = [np.abs(np.subtract.outer(*[np.arange(size)] * 2)) for size in self.shape]
        if self._wraps:
            lags[1] = np.minimum(lags[1], self.shape[1] - lags[1])

        def gaussian(lag: np.ndarray, sd: float) -> np.ndarray:
            weights = np.exp(-((lag / sd) ** 2) / 2) * (lag < 5 * sd)  # no slow subnormal numbers
            return (weights / (sd * np.sqrt(2 * np.pi))).astype(np.float32)

        return [[gaussian(lag, sd) for lag in lags] for sd in self.widths]


@dataclass(frozen=True, eq=False)
class BroadScales:
    """The recipe for the covariate `BROAD`, in the units of the field.

    Attributes
    ----------
    slopes : dict
        For each covariate: the slopes of its changes and of its time mean, finest scale first.
    changing : list of str
        Those that vary in time.
    constant : ndarray
        What the time means add, on the lattice.
    maps : Cache
        The whole of it at each fitted time, if any covariate is changing.
    """

    lattice: BlurLattice
    slopes: Mapping[str, list[list[float]]]
    changing: Sequence[str]
    constant: np.ndarray
    maps: Cache = field(default_factory=Cache)

    def to_record(self) -> Record:
        """Return all but the `maps` and the region as plain values."""
        lattice = self.lattice
        cells = {"origin": lattice.origin, "cell": lattice.cell, "constant": self.constant}
        slopes = {"slopes": dict(self.slopes), "changing": [*self.changing]}
        return lattice.projection.to_record() | cells | slopes

    @classmethod
    def from_record(cls, record: Record, region: Region | None, maps: Cache) -> Self:
        """Return the recipe of `to_record`."""
        cells = record["origin"], record["cell"], record["constant"].shape
        lattice = BlurLattice(Projection.from_record(record), *cells, region)
        return cls(lattice, record["slopes"], record["changing"], record["constant"], maps)

    def key(self, time: str) -> str:
        """Return the name of a time's map."""
        return self.maps.name("broad", time)

    def map_at(self, time: str, samplers: Lookup) -> np.ndarray:
        """Return the map of a fitted time, or else work one out."""
        is_kept = self.changing and self.key(time) in self.maps.names
        return self.maps.get(self.key(time))["values"] if is_kept else self.map_of(samplers)

    def map_of(self, samplers: Lookup) -> np.ndarray:
        """Return it on the lattice, given the covariates at one time."""
        total = self.constant
        for name in self.changing:
            if not any(one.locator.is_gridded for one in samplers(name)):
                raise InputError(
                    f"The slope of {name!r} depends on its scale, so a time that was not fitted "
                    "needs a map of it. Predict on a grid that holds it (like)."
                )
            blurred = self.lattice.blurred(samplers(name))[1:]
            total = total + np.tensordot(np.diff(self.slopes[name][0]), blurred, 1)
        return total.astype(np.float32)

    def reader(self, grid: np.ndarray) -> Reader:
        """Return the function that reads a map, which is small enough to send to a task."""
        return partial(replace(self.lattice, region=None).read, grid)

    def added_to(self, date: Date) -> Date:
        """Return a date whose observations have this covariate too."""
        return cast(Date, _DateWithScales(date, self))


def slopes_table(effects: Mapping[str, float], scales: BroadScales | None) -> pd.DataFrame:
    """Return each covariate's slopes by scale, given the fitted `effects` of the columns."""
    rows = []
    for name in (name for name in effects if name != BROAD):
        if not (scales and name in scales.slopes):
            rows.append((name, "all", 0.0, np.inf, effects[name]))
            continue
        slopes, sizes = np.array(scales.slopes[name]), scales.lattice.sizes_km
        # The blurs overlap, so each lets through a share of a wave in the middle of a range.
        middles = np.r_[1e-9, np.sqrt(sizes[1:] * sizes[:-1]), np.inf]
        added = (
            slopes[:, :1] - slopes[0, 0] + np.diff(slopes) @ 0.5 ** (sizes[:, None] / middles) ** 2
        )
        fitted, edges = effects[name] + effects[BROAD] * added, [0, *sizes, np.inf]
        parts = ["changes", "time mean"] if name in scales.changing else ["all"]
        for part, values in zip(parts, fitted, strict=False):
            rows += [(name, part, *row) for row in zip(edges, edges[1:], values, strict=False)]
    return pd.DataFrame(rows, columns=["covariate", "part", "from_km", "to_km", "slope"])


def slopes_in_words(table: pd.DataFrame) -> list[str]:
    """Return a line for each part of a covariate that has several slopes in a `slopes_table`."""
    lines = []
    for (name, part), rows in table.groupby(["covariate", "part"], sort=False):
        if len(rows) > 1:
            subject = name if part == "all" else f"the {part} of {name}"
            slopes = ", ".join(f"{slope:.3g}" for slope in rows.slope)
            ends = f"under {rows.to_km.iloc[0]:,g} km to over {rows.from_km.iloc[-1]:,g} km"
            lines.append(f"Slopes of {subject}, from {ends}: {slopes}.")
    return lines


def samplers_of(date: Date, name: str) -> list[Sampler]:
    """Return where to look a covariate up in any of a date's scenes."""
    return [*dict.fromkeys(one for scene in date.scenes for one in scene.covariates.get(name, ()))]


class ExtendedDate(Proxy):
    """A `Date` in all but its observations, which gain columns, and its key."""

    def __init__(self, date: Date, key: str) -> None:
        self._date = self._inner = date
        self.key = f"{date.key} {key}"


class _DateWithScales(ExtendedDate):
    """Its map is made when it is first needed."""

    def __init__(self, date: Date, scales: BroadScales) -> None:
        super().__init__(date, digest([scales.slopes, scales.lattice.origin]))
        self._scales = scales

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_scales": None, "_reader": self._reader}

    def read(self) -> Observations:
        obs = self._date.read()
        column = Chunks.of(obs.columns["lon"], obs.columns["lat"]).array(self._reader, float)
        return replace(obs, columns=obs.columns | {BROAD: column})

    @cached_property
    def _reader(self) -> Reader:
        date, scales = self._date, self._scales
        with in_use(date.files):
            grid = scales.map_of(partial(samplers_of, date))
        if scales.changing:
            scales.maps.put(scales.key(date.time), {"values": grid})
        return scales.reader(grid)
