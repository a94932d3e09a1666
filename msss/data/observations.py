"""The one table of observations, and the epochs that read to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from msss.data.counts import FilterCounts
from msss.data.sources import Source
from msss.errors import InputError
from msss.geo.extent import DataExtent
from msss.runtime.chunks import Chunks, Column, is_dask
from msss.runtime.parallel import compute

#: A row's identity is its scene's number times this, plus its pixel's number.
ROWS_A_SCENE = 1 << 40
#: The covariates that are worked out from ``satellite_lon``, and not read.
VIEW_ZENITH, SATELLITE = "view_zenith", "satellite"
#: The covariate that holds what the gridded ones add at broad scales.
BROAD = "broad scales"


@dataclass(frozen=True, eq=False)
class Observations:
    """Located, filtered values, in memory or as dask chunks.

    Attributes
    ----------
    columns : dict of numpy or dask arrays
        ``lon``, ``lat``, ``value``, each covariate and, if there are any, ``error`` and
        ``satellite_lon``. There is ``time`` too if the rows of one scene differ in it, and
        ``source``, a position in `sources`, if there are several of those.
    counts : FilterCounts
    row : numpy or dask array of int64
        Each row's identity within its epoch, which survives every filter. See `pixels_of`.
    on_earth : bool
        If not, ``lon`` and ``lat`` are x and y of a plane.
    scene_times : sequence
        Each scene's `time`.
    sources : sequence of Source
        Those of all the inputs.
    unused_rows, unused_values : ndarray
        Valid pixels that are not in the table: they lack a covariate or an error, or were held
        out. Dask chunks do not list them.
    """

    columns: dict[str, Any]
    counts: FilterCounts
    row: Column
    on_earth: bool = True
    scene_times: Sequence[float] = (np.nan,)
    sources: Sequence[Source] = ()
    unused_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    unused_values: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, columns: dict[str, np.ndarray], on_earth: bool = True) -> "Observations":
        """Return some columns in memory as the observations of one scene."""
        values = columns["value"]
        low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        counts = FilterCounts(len(values), low=low, high=high)
        return cls(columns, counts, np.arange(len(values)), on_earth)

    @property
    def count(self) -> int:
        """The number of observations."""
        return self.counts.count

    @property
    def is_lazy(self) -> bool:
        """Whether the columns are dask chunks."""
        return is_dask(self.row)

    @property
    def time(self) -> Column:
        """Each one's time, as in `Times.seconds`."""
        if "time" in self.columns:
            return self.columns["time"]
        table = np.array(self.scene_times)
        return Chunks.of(self.row).array(lambda rows: table[rows // ROWS_A_SCENE], table.dtype)

    @property
    def weights(self) -> "Column | None":
        """Each one's 1 / error², or None."""
        return self.columns["error"] ** -2 if "error" in self.columns else None

    @cached_property
    def data_extent(self) -> DataExtent:
        """Where they lie."""
        return DataExtent(self.columns["lon"], self.columns["lat"], self.count, self.on_earth)

    def take(self, wanted: Column) -> "Observations":
        """Return those that a boolean array marks."""
        count = int(compute(wanted.sum())[0] if self.is_lazy else wanted.sum())
        columns = {name: column[wanted] for name, column in self.columns.items()}
        counts = replace(self.counts, count=count)
        taken = replace(self, columns=columns, counts=counts, row=self.row[wanted])
        if self.is_lazy:
            return taken
        rows = np.append(self.unused_rows, self.row[~wanted])
        values = np.append(self.unused_values, self.columns["value"][~wanted])
        return replace(taken, unused_rows=rows, unused_values=values)

    def listed(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the identities of some of them, and their lon, lat and value as three rows."""
        if not len(positions):
            return np.zeros(0, np.int64), np.zeros((3, 0))
        columns: list = [self.row, *(self.columns[name] for name in ("lon", "lat", "value"))]
        if np.isnan(columns[0].size):  # dask chunks that `take` has thinned
            columns = [column.copy().compute_chunk_sizes() for column in columns]
        rows, *table = compute(*(column[positions] for column in columns))
        return rows, np.array(table, float)

    def valid_pixels(self, scene: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the rising numbers of a scene's valid pixels and their values, used or not."""
        rows, values = np.asarray(self.row), self.columns["value"]
        if len(self.unused_rows):
            rows, values = np.append(rows, self.unused_rows), np.append(values, self.unused_values)
            order = np.argsort(rows, kind="stable")
            rows, values = rows[order], values[order]
        return pixels_of(rows, scene), values[_within(rows, scene)]

    def require(self, least: int, description: Mapping[str, Any]) -> None:
        """Refuse too few observations of the field that `description` tells of."""
        if self.count < least:
            raise InputError(
                f"{', '.join(description['sources'])}: {self.count} of {self.counts.pixels:,} "
                f"pixels of {description['variable']!r} are left, too few to fit. Removed by each "
                f"filter: {self.counts.removed_in_words()}. Loosen the filters, or use another "
                "scene."
            )


def pixels_of(rows: np.ndarray, scene: int) -> np.ndarray:
    """Return the pixel numbers of one scene's among some rising row identities."""
    rows = rows[_within(rows, scene)]
    return rows - scene * ROWS_A_SCENE if scene else rows


def _within(rows: np.ndarray, scene: int) -> slice:
    return slice(*rows.searchsorted([scene * ROWS_A_SCENE, (scene + 1) * ROWS_A_SCENE]))


class Epoch(Protocol):
    """Observations that are fitted together, and are read only when they are needed.

    Attributes
    ----------
    time : str
        Its label in `Times`.
    key : str
        Changes whenever the observations do.
    description : dict
        The field's names, units and sources.
    error : str or None
        Why it cannot be read, if that is known already.
    travels : bool
        Whether a worker on another machine can read it for itself.
    """

    time: str
    key: str
    description: dict[str, Any]
    error: str | None
    travels: bool

    @property
    def size(self) -> int:
        """The most observations that it can have."""

    @property
    def is_gridded(self) -> bool:
        """Whether its observations are the pixels of grids."""

    def read(self) -> Observations:
        """Return the observations, of which there may be none."""
