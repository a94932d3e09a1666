"""The layers of one block: its predictions, its observed values and its distances from data."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from msss.data.observations import Observations, pixels_of
from msss.fit.epoch import EpochFit
from msss.io.dates import Date
from msss.io.grid import Grid
from msss.io.pixels import Tile, indices, whole
from msss.io.remote.recent import in_use
from msss.predict.domain import Cells, is_complete, narrow
from msss.predict.metadata import MEANINGS
from msss.predict.options import OutputOptions, probabilities
from msss.predict.target import OutputTime
from msss.runtime.records import Record

#: A block's array of each variable. For draws, also what is ``observed`` and the ``predictive``.
Layers = dict[str, Any]
#: The rising numbers of some pixels, and their values.
ValidPixels = tuple[np.ndarray, np.ndarray]

# Values this many observed ranges from the middle of that range are pointed out.
_WILD = 0.75


@dataclass(frozen=True, eq=False)
class LayerMaker:
    """All that a task needs to give the layers `names` at one time."""

    fit: EpochFit | None
    cells: Cells
    names: Collection[str]
    date: Date | None
    scene: int | None
    max_distance_km: float
    interval: float
    thresholds: Mapping[str, float]
    has_draws: bool
    replaces_outliers: bool
    #: Marks the times, of rows that each have their own, that are near enough to data.
    in_reach: Callable[[np.ndarray], np.ndarray] | None = None

    @classmethod
    def of(
        cls,
        fit: EpochFit | None,
        cells: Cells,
        time: OutputTime,
        names: Collection[str],
        options: OutputOptions,
        replaces_outliers: bool,
    ) -> Self:
        """Return the maker of a time, which reads its observations only if a layer needs them."""
        date = time.date if {"filled", "distance_to_data"} & {*names} else None
        asked = options.reach_km, options.interval, options.thresholds, bool(options.draws)
        return cls(fit, cells, names, date, time.scene, *asked, replaces_outliers)

    def record(self, tile: Tile) -> Record:
        """Return a tile's ``layers``, its ``counts`` of places and its ``farthest_km``."""
        with in_use(self.date.files if self.date else ()):
            return self._record(tile, self._observed, self._seen_on(tile))

    def prepare(self) -> None:
        """Read and index the observations on every core, before threads need them at once."""
        with in_use(self.date.files if self.date else ()):
            if self.fit and (obs := self._observed) and obs.on_earth and obs.count:
                obs.data_extent.distance_km(np.empty(0), np.empty(0))

    @cached_property
    def _observed(self) -> Observations | None:
        return self._levelled(self.date.read()) if self.date and not self.date.error else None

    def _levelled(self, obs: Observations) -> Observations:
        """Move another sensor's pixels to the map's level. A table's rows stay as they are."""
        sources = self.fit.sources if self.fit else None
        return sources.as_shown(obs) if sources and len(self.cells.locator.grid.dims) == 2 else obs

    def _seen_on(self, tile: Tile) -> ValidPixels | None:
        if not (self.date and self._observed and "filled" in self.names):
            return None
        if self._observed.is_lazy and self.scene is not None:  # too large to hold whole
            return self._levelled(self.date.scenes[self.scene].read(tile)).valid_pixels()
        return self._seen

    def _record(self, tile: Tile, obs: Observations | None, seen: ValidPixels | None) -> Record:
        wanted, at = self.cells.within(tile)
        observed = _values_on(tile, seen, whole(self.cells.locator.grid))
        layers: Layers = {}
        if "outlier" in self.names:
            flagged, is_value = self._outliers_on(tile, observed)
            layers["outlier"] = flagged.astype(np.int8)
            observed[is_value & self.replaces_outliers] = np.nan
        counts: dict[str, Any] = {"observed": np.count_nonzero(np.isfinite(observed))}

        def put(name: str, values: np.ndarray) -> None:
            layers[name] = np.full(wanted.shape, np.nan)
            layers[name][wanted] = values

        def leave(name: str, passes: np.ndarray) -> None:
            counts[name] = np.count_nonzero(~passes & np.isnan(observed[wanted]))
            narrow(wanted, at, passes)

        if self.fit:
            leave("unknown", is_complete(at))
            if self.in_reach and "time" in at:
                leave("late", self.in_reach(at["time"]))
            if obs and obs.on_earth and self.date:
                is_fitted = np.isfinite(observed[wanted]) & self.date.is_whole
                km = np.where(is_fitted, 0.0, np.inf)
                if obs.count:
                    lon, lat = at["lon"][~is_fitted], at["lat"][~is_fitted]
                    km[~is_fitted] = obs.data_extent.distance_km(lon, lat, self.max_distance_km)
                leave("far", is_near := km <= self.max_distance_km)
                put("distance_to_data", np.where(np.isfinite(km), km, np.nan)[is_near])
                layers["distance_to_data"][np.isfinite(observed) & ~wanted] = 0.0
        if self.fit and wanted.any():
            new = self.fit.predictive(at)
            results = new.mean, new.sd, *new.interval(self.interval), new.sd_field
            for name, values in zip(MEANINGS, results, strict=True):
                put(name, values)
            for name, values in probabilities(new, self.thresholds).items():
                put(name, values)
            if self.has_draws:
                layers["predictive"] = new[np.isnan(observed[wanted])]
            if "depth" in self.names:
                put("depth", self.fit.depth(at))
            filled = new.mean[np.isnan(observed[wanted])]
            counts["filled"], counts["predicted"] = len(filled), len(new)
            # The rows of one period of tracks may all lie in one corner.
            if obs and obs.count and not (self.date and self.date.period):
                low, high = obs.counts.low, obs.counts.high
                reach = _WILD * (high - low) + 1e-9 * abs(high)
                counts["wild"] = np.count_nonzero(np.abs(filled - (low + high) / 2) > reach)
        if "filled" in self.names:
            layers["filled"] = np.where(np.isnan(observed), layers.get("mean", np.nan), observed)
        layers["observed"] = observed
        names = [*self.names, *["observed", "predictive"] * self.has_draws]
        return {
            "layers": {name: layers[name] for name in names if name in layers},
            "counts": {name: int(count) for name, count in counts.items()},
            "farthest_km": float(np.nanmax(layers.get("distance_to_data", 0.0), initial=0.0)),
        }

    def _outliers_on(self, tile: Tile, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return which cells hold an outlier, and which of those have it as their value."""
        locator, flagged = self.cells.locator, np.zeros(observed.shape, bool)
        if not (self.fit and self.fit.outliers.size) or (self.scene is None and observed.ndim == 1):
            return flagged, flagged
        lon, lat, values = self.fit.outliers
        if self.scene is None:
            cells = np.unique(locator.find(lon, lat))
        else:
            cells = pixels_of(self.fit.outlier_rows, self.scene)
        flagged = _values_on(tile, (cells, np.ones(len(cells))), whole(locator.grid)) == 1
        # A cell of another grid may show the value of a pixel that was not set aside.
        return flagged, flagged if self.scene is not None else flagged & np.isin(observed, values)

    @cached_property
    def _seen(self) -> ValidPixels | None:
        """The values that were observed at the target's own cells."""
        obs = self._observed
        assert self.date is not None and obs is not None
        if self.scene is not None:
            return self.date.valid_pixels(obs, self.scene)
        grid = self.cells.locator.grid
        for number, scene in enumerate(self.date.scenes):
            if _shares_cells(grid, scene.locator.lattice or scene.locator.grid):
                pixels, values = self.date.valid_pixels(obs, number)
                where = np.zeros(scene.field.grid.shape, bool)
                where.flat[pixels] = True
                lon, lat, _ = scene.locator.locate(whole(scene.field.grid), where)
                cells = self.cells.locator.find(lon, lat)
                order = np.argsort(cells, kind="stable")
                return (cells[order], values[order])
        return None


def _shares_cells(grid: Grid, other: Grid) -> bool:
    """Tell whether two grids are parts of one evenly spaced grid."""
    if not (grid.has_axes and other.has_axes and grid.crs == other.crs):
        return False
    for ours, theirs in ((grid.x, other.x), (grid.y, other.y)):
        if min(len(ours), len(theirs)) < 2:
            return False
        step = np.median(np.abs(np.diff(ours)))
        offsets = (np.r_[ours, theirs] - ours[0]) / step
        is_coarser = np.median(np.abs(np.diff(theirs))) > 1.5 * step
        if is_coarser or np.abs(offsets - offsets.round()).max() > 0.1:
            return False
    return True


def _values_on(tile: Tile, seen: ValidPixels | None, grid: Tile) -> np.ndarray:
    values = np.full([*map(len, indices(tile))], np.nan)
    if seen is None or not seen[0].size:
        return values
    pixels, held = seen
    if values.ndim == 1:
        (rows,) = indices(tile)
        index = pixels.searchsorted(rows.astype(pixels.dtype)).clip(max=len(seen[0]) - 1)
        return np.where(pixels[index] == rows, held[index], values)
    (rows, columns), width = tile, grid[1].stop
    ends = np.array([rows.start * width, rows.stop * width], pixels.dtype)
    within = slice(*pixels.searchsorted(ends))
    row, column = np.divmod(pixels[within] - ends[0], width)
    inside = (column >= columns.start) & (column < columns.stop)
    values[row[inside], column[inside] - columns.start] = held[within][inside]
    return values
