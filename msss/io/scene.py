"""One input at one time, made ready to read: its field, covariates and filters."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from msss.data.counts import FilterCounts
from msss.data.observations import Observations
from msss.data.sources import SOURCE, Source
from msss.errors import InputError, unknown_name
from msss.io.covariates import Sampler, sample
from msss.io.field import Field
from msss.io.grid import BLOCK_CELLS
from msss.io.pixels import Locator, Tile, pixel_numbers, read_raw, whole
from msss.io.quality import QualityRule
from msss.io.quality.rule import GRADES


@dataclass(frozen=True, eq=False)
class Scene:
    """A field with everything needed to turn any of its pixels into observations.

    `rows` limits a list of points to those of one date. `seconds` is its time. With `row_times`, a
    number or a field, each row is given its ``time``. `source` is the position in `sources` of its
    best grade, or of each row's. `conversion` is the factor and shift into the result's units.
    """

    field: Field
    locator: Locator
    quality: QualityRule | None
    keep: tuple[float, float]
    satellite: float | Field | None
    covariates: Mapping[str, Sequence[Sampler]]
    mask: Sequence[Sampler]
    error: Sequence[Sampler]
    rows: np.ndarray | None = None
    seconds: float = math.nan
    source: int | np.ndarray = 0
    row_times: float | Field | None = None
    sources: Sequence[Source] = ()
    conversion: tuple[float, float] = (1.0, 0.0)

    @property
    def size(self) -> int:
        """The number of pixels."""
        return math.prod(self.field.grid.shape) if self.rows is None else len(self.rows)

    def seconds_by_row(self) -> np.ndarray | None:
        """Return the `row_times` of a list's `rows`, if there are any."""
        if isinstance(self.row_times, Field):
            return self.row_times.values(
                slice(None), slice(None) if self.rows is None else self.rows
            )
        return None if self.row_times is None else np.full(self.size, self.row_times)

    def tiles(self, cells: int | None = None, near_region: bool = False) -> list[Tile]:
        """Split the pixels into runs of rows: by default whole stored chunks, each inflated once.

        With `near_region`, they cover only the window that holds the region.
        """
        grid = self.field.grid
        if self.rows is not None:
            step = cells or BLOCK_CELLS
            return [(self.rows[start : start + step],) for start in range(0, self.size, step)]
        rows, *columns = self.locator.window if near_region else whole(grid)
        width = math.prod(side.stop - side.start for side in columns)
        step = max((cells or BLOCK_CELLS) // width, 1)
        if cells is None:
            stored = getattr(self.field.variable.store, "chunks", {}).get(grid.dims[0], 1)
            step = min(math.ceil(step / stored) * stored, 16 * step)
        starts = range(rows.start // step * step, rows.stop, step)
        return [(slice(max(at, rows.start), min(at + step, rows.stop)), *columns) for at in starts]

    def read(self, tile: Tile) -> Observations:
        """Read, locate and filter a tile."""
        variable, raw = self.field.variable, read_raw(self.field, tile)
        kept = np.ones(raw.shape, dtype=bool)
        removed: Counter[str] = Counter()
        columns: dict[str, np.ndarray] = {}

        def apply(name: str, passes: np.ndarray) -> None:
            if failures := passes.size - int(np.count_nonzero(passes)):
                removed[name] += failures
                kept[kept] = passes
                columns.update({key: column[passes] for key, column in columns.items()})

        def sampled(samplers: Sequence[Sampler]) -> np.ndarray:
            pixels = self.locator, tile, kept
            return sample(samplers, columns["lon"], columns["lat"], pixels, columns.get("time"))

        def column_of(given: float | Field) -> np.ndarray:
            if isinstance(given, Field):
                return given.physical(read_raw(given, tile)[kept])
            return np.full(len(columns["value"]), given)

        # Cheap filters come first, so that only the survivors are located.
        apply("missing", ~variable.is_missing(raw).ravel())
        apply("valid_range", ~variable.is_invalid(raw[kept]))
        columns["value"] = self.field.physical(declared := raw[kept])
        codes = self.field.no_data_codes(declared[np.isnan(columns["value"])])
        apply("missing", np.isfinite(columns["value"]))
        factor, shift = self.conversion
        if (factor, shift) != (1, 0):
            columns["value"] = columns["value"] * factor + shift
        if len(self.sources) > 1:
            numbers = self.source if isinstance(self.source, int) else self.source[tile][kept]
            columns[SOURCE] = np.full(len(columns["value"]), numbers, np.int8)
        if self.quality and self.quality.layers and kept.any():
            grades = self.quality.grades(self.field, tile, kept)
            if SOURCE in columns:
                columns[SOURCE] += grades
            apply("quality", grades < GRADES.index("bad"))
        apply("region", self.locator.near(tile)[kept])
        columns["lon"], columns["lat"], columns["inside"] = self.locator.locate(tile, kept)
        if self.satellite is not None:
            columns["satellite_lon"] = column_of(self.satellite)
        apply("no_location", np.isfinite(columns["lon"] + columns.get("satellite_lon", 0)))
        apply("region", columns.pop("inside"))
        if self.mask:
            apply("mask", np.abs(sampled(self.mask)) > 0)
        apply("keep", (columns["value"] >= self.keep[0]) & (columns["value"] <= self.keep[1]))
        pixels = pixel_numbers(tile, kept, whole(self.field.grid)).astype(np.int64, copy=False)
        valid, valid_values = kept.copy(), columns["value"]
        if self.row_times is not None:
            columns["time"] = column_of(self.row_times)
        for name, samplers in self.covariates.items():
            columns[name] = sampled(samplers)
            apply("covariates", np.isfinite(columns[name]))
        if self.error:
            is_within = self.error[0].field.catalog is self.field.catalog
            columns["error"] = sampled(self.error) * (factor if is_within else 1)
            apply("error", columns["error"] > 0)

        values, satellites = columns["value"], columns.get("satellite_lon", np.empty(0))
        if not isinstance(self.satellite, Field):
            satellites = satellites[:1]
        counts = FilterCounts(
            len(values),
            removed,
            Counter({f"{code:g}": count for code, count in codes.items()}),
            float(values.min(initial=math.inf)),
            float(values.max(initial=-math.inf)),
            tuple(satellites[np.sort(np.unique(satellites, return_index=True)[1])].tolist()),
            float(values.sum(dtype=float)),
        )
        obs = Observations(columns, counts, pixels, sources=self.sources)
        if len(values) == len(pixels):
            return obs
        used = kept[valid]
        unused_rows, unused_values = pixels[~used], valid_values[~used]
        return replace(obs, row=pixels[used], unused_rows=unused_rows, unused_values=unused_values)


def keep_limits(keep: Mapping[str, float | None] | None) -> tuple[float, float]:
    """Return the least and greatest value that a ``{"min": ..., "max": ...}`` mapping keeps."""
    limits = {"min": -math.inf, "max": math.inf}
    if not isinstance(keep or {}, Mapping):
        raise InputError(f"keep is {keep!r}. Give a mapping such as {{'min': 0, 'max': 0.5}}.")
    for key, limit in (keep or {}).items():
        if key not in limits:
            raise unknown_name("keep key", key, limits)
        if limit is not None:
            limits[key] = as_number(f"keep.{key}", limit)
    if not limits["min"] <= limits["max"]:
        raise InputError(f"keep is {keep}, which keeps nothing. Put min below max.")
    return limits["min"], limits["max"]


def as_number(key: str, value: object) -> float:
    """Return a setting as a float."""
    try:
        return float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InputError(f"{key} is {value!r}. Give a number.") from None
