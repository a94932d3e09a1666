"""One input made ready to read: its field, its helpers and the filters, block by block."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from msss.errors import InputError, unknown_name
from msss.geo import Region, view_zenith
from msss.io.cf.quality import QualityRule
from msss.io.covariates import VIEW_ZENITH, Sampler
from msss.io.field import Field
from msss.io.grid import BLOCK_CELLS

# In the order applied. A pixel counts under the first filter that removes it.
FILTERS = (
    "missing",
    "valid_range",
    "quality",
    "no_location",
    "region",
    "mask",
    "keep",
    "covariates",
    "error",
)
Layer = Field | Sampler


@dataclass(frozen=True)
class Block:
    """The pixels of some rows that pass every filter.

    `observed` has the shape of those rows. It also holds sound values that cannot be fitted for
    want of a covariate or an error.
    """

    columns: dict[str, np.ndarray]
    observed: np.ndarray
    removed: Counter[str]


@dataclass(frozen=True, eq=False)
class Scene:
    """A field with everything needed to turn any of its rows into observations."""

    field: Field
    quality: QualityRule | None
    region: Region | None
    keep: tuple[float, float]
    satellite: float | Field | None
    covariates: dict[str, Layer]
    mask: Layer | None
    error: Layer | None

    def row_blocks(self, cells: int | None) -> list[slice]:
        """Split the rows into blocks: by default whole stored chunks, so none is inflated twice."""
        grid = self.field.grid
        if cells is None:
            stored = getattr(self.field.variable.store, "chunks", {}).get(grid.dims[0], 1)
            rows = math.ceil(grid.block_rows(BLOCK_CELLS) / stored) * stored
            cells = min(rows * math.prod(grid.shape[1:]), 16 * BLOCK_CELLS)
        return list(grid.row_blocks(cells))

    def read(self, rows: slice) -> Block:
        """Read, locate and filter some rows."""
        variable, raw = self.field.variable, self.field.raw(rows)
        kept = np.ones(raw.shape, dtype=bool)
        removed: Counter[str] = Counter()
        columns: dict[str, np.ndarray] = {}

        def apply(name: str, passes: np.ndarray) -> None:
            failures = passes.size - int(np.count_nonzero(passes))
            removed[name] += failures
            if failures:
                kept[kept] = passes
                columns.update({key: column[passes] for key, column in columns.items()})

        def sample(layer: Layer) -> np.ndarray:
            return sample_layer(layer, rows, kept, columns["lon"], columns["lat"])

        # Cheap filters come first, so that only the survivors are geolocated.
        apply("missing", ~variable.is_missing(raw).ravel())
        apply("valid_range", ~variable.is_invalid(raw[kept]))
        columns["value"] = self.field.physical(raw[kept])
        apply("missing", np.isfinite(columns["value"]))
        if self.quality and kept.any():
            apply(
                "quality",
                self.quality.passes(self.field.sibling(self.quality.flag).raw(rows)[kept]),
            )
        columns["lon"], columns["lat"] = (
            self.field.grid.lonlat(rows, kept) if kept.any() else np.empty((2, 0))
        )
        if self.satellite is not None:
            columns["satellite_lon"] = (
                sample(self.satellite)
                if isinstance(self.satellite, Field)
                else np.full(len(columns["lon"]), self.satellite)
            )
        apply("no_location", np.isfinite(columns["lon"] + columns.get("satellite_lon", 0)))
        if self.region:
            apply("region", self.region.contains(columns["lon"], columns["lat"]))
        if self.mask:
            apply("mask", np.abs(sample(self.mask)) > 0)
        apply("keep", (columns["value"] >= self.keep[0]) & (columns["value"] <= self.keep[1]))
        observed = np.full(raw.shape, np.nan)
        observed[kept] = columns["value"]
        if self.satellite is not None:
            columns[VIEW_ZENITH] = view_zenith(
                columns["lon"], columns["lat"], columns["satellite_lon"]
            )
        for name, layer in self.covariates.items():
            columns[name] = sample(layer)
            apply("covariates", np.isfinite(columns[name]))
        if self.error:
            columns["error"] = sample(self.error)
            apply("error", columns["error"] > 0)
        return Block(columns, observed, removed)


def sample_layer(
    layer: Layer, rows: slice, where: np.ndarray, lon: np.ndarray, lat: np.ndarray
) -> np.ndarray:
    """Return a layer's values at the pixels `where` of some rows, which lie at `lon`, `lat`."""
    return layer.at(lon, lat) if isinstance(layer, Sampler) else layer.values(rows, where)


def keep_limits(keep: Mapping[str, Any] | None) -> tuple[float, float]:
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


def as_number(key: str, value: Any) -> float:
    """Return a setting as a float."""
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"{key} is {value!r}. Give a number.") from None
