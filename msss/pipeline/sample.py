"""A scene's observations, projected and split into training and held-out parts."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import dask
import dask.array
import numpy as np
import shapely
import xarray as xr

from msss.errors import InputError
from msss.io import removed_counts
from msss.io.covariates import VIEW_ZENITH, Sampler
from msss.io.observations import Inputs, open_inputs
from msss.pipeline import holdout
from msss.pipeline.design import Design
from msss.pipeline.footprint import (
    Footprint,
    check_extent,
    convex_hull,
    longer_side,
    round_length,
    units_per_km,
)
from msss.runtime.blocks import map_blocks
from msss.runtime.parallel import active_client, compute, persist

if TYPE_CHECKING:
    from msss.config import Config

# A default block is about this share of the data's longer side: 100 km over the contiguous US.
_BLOCK_SHARE = 1 / 40
# Inputs of more pixels than this are read in chunks, and stay so if many pixels are kept.
_MAX_PIXELS_AT_ONCE, _CHUNK_PIXELS, _MAX_GATHERED = 10_000_000, 2_000_000, 5_000_000
# Without a cluster, more chunked rows than this are read again on each pass.
_MAX_PERSISTED = 20_000_000


def _read(inputs: Inputs, chunks: int | None) -> xr.Dataset:
    if chunks is not None:
        return inputs.observations(chunks)
    if sum(math.prod(scene.field.grid.shape) for scene in inputs.scenes) <= _MAX_PIXELS_AT_ONCE:
        return inputs.observations(None)
    obs = inputs.observations(_CHUNK_PIXELS)
    return compute(obs)[0] if obs.sizes["obs"] <= _MAX_GATHERED else obs


class Sample:
    """The arrays that models are fitted to and scored on: numpy, or dask where they are big.

    Attributes
    ----------
    X, y, weights : arrays
        As `MSSS.fit` takes them, for every kept observation.
    labels : array
        `holdout.TRAINING`, or the kind of hold-out that each observation is in.
    masks : list of Sampler
        The config's mask, at any place.
    hull : shapely geometry
        The observations' convex hull, in the fitting plane.
    """

    def __init__(self, config: Config, paths: list[str], time: Any = None) -> None:
        assert config.seed is not None
        options = config.read_options() | ({} if time is None else {"time": time})
        inputs = open_inputs(paths, **options)
        masks = dict.fromkeys(scene.mask for scene in inputs.scenes if scene.mask)
        self.masks = [mask if isinstance(mask, Sampler) else Sampler(mask) for mask in masks]
        obs = _read(inputs, config.chunks)
        self.count = obs.sizes["obs"]
        fits_in_memory = self.count <= _MAX_PERSISTED or active_client() is not None
        self.obs = obs = persist(obs)[0] if obs.chunks and fits_in_memory else obs
        rule = config.view_zenith.model_dump() if config.view_zenith else None
        self.design = Design.of(obs, view_zenith=rule)
        self.projection = self.design.projection
        self.X, self.y, self.weights = self.design.training(obs)
        if obs.chunks and fits_in_memory:
            (self.X,) = persist(self.X)

        self.hull = convex_hull(self.X[:, 0], self.X[:, 1])
        check_extent(self.hull.bounds, self.count)
        self.settings = config.holdout
        side_km = longer_side(self.hull.bounds) / units_per_km(self.projection)
        self.block_km = config.holdout.block_km or round_length(side_km * _BLOCK_SHARE)
        self._block_side = self.block_km * units_per_km(self.projection)
        self.labels = self._assign(config.seed)
        self._counts = np.sum(map_blocks(partial(np.bincount, minlength=3), self.labels), axis=0)
        self.held_out = self.count - int(self._counts[holdout.TRAINING])
        if self.held_out == self.count:
            raise InputError(
                f"The hold-out takes all {self.count:,} observations. "
                "Lower holdout.fraction or holdout.block_km, or write `holdout: none`."
            )
        self.refits = config.holdout.refits and self.held_out > 0

    def arrays(self, training_only: bool) -> tuple[Any, Any, Any]:
        """Return X, y and the weights (or None) of the training part, or of everything."""
        if not (training_only and self.held_out):
            return self.X, self.y, self.weights
        kept = self.labels == holdout.TRAINING
        return self.X[kept], self.y[kept], None if self.weights is None else self.weights[kept]

    @cached_property
    def training_footprint(self) -> Footprint:
        """The places that scored models learn from."""
        return self._footprint(training_only=True)

    @cached_property
    def mapped_footprint(self) -> Footprint:
        """The places that mapped models learn from."""
        return self._footprint(training_only=False) if self.refits else self.training_footprint

    def outline(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the longitudes and latitudes of points along the edge of `hull`."""
        edge = shapely.segmentize(self.hull, longer_side(self.hull.bounds) / 400)
        lon, lat = self.projection.inverse(*shapely.get_coordinates(edge).T)
        return lon[np.isfinite(lon)], lat[np.isfinite(lon)]

    def held_out_blocks(self) -> shapely.Geometry | None:
        """Return the edges of the held-out blocks that hold data, in longitude and latitude."""
        if not self._counts[holdout.BLOCKS]:
            return None
        side = self._block_side

        def corners(x: np.ndarray, y: np.ndarray, labels: np.ndarray) -> np.ndarray:
            held = labels == holdout.BLOCKS
            return np.unique(np.floor(x[held] / side) + 1j * np.floor(y[held] / side))

        found = np.concatenate(map_blocks(corners, self.X[:, 0], self.X[:, 1], self.labels))
        if len(found) > 5000:  # too many to tell apart on a map
            return None
        boxes = shapely.box(found.real, found.imag, found.real + 1, found.imag + 1)
        edges = shapely.multilinestrings(shapely.boundary(boxes))
        edges = shapely.transform(edges, lambda at: np.c_[self.projection.inverse(*(at.T * side))])
        parts = shapely.get_parts(edges)
        return shapely.multilinestrings(parts[np.isfinite(shapely.length(parts))])

    def describe(self) -> dict[str, Any]:
        """Return the entries of summary.json that concern the data."""
        attrs = self.obs.attrs
        split: dict[str, Any] = {"kind": self.settings.kind, "refit": self.refits}
        if self.settings.kind != "none":
            split["fraction"] = self.settings.fraction
        if self.settings.kind in ("blocks", "both"):
            split["block_km"] = self.block_km
        split["training"] = self.count - self.held_out
        split |= {name: int(self._counts[label]) for name, label in holdout.KINDS.items()}
        return {
            "synthetic": bool(attrs["synthetic"]),
            **{key: attrs.get(key) for key in ("variable", "long_name", "units", "time")},
            "sources": list(attrs["sources"]),
            "quality": attrs["quality"],
            "pixels": int(attrs["pixels"]),
            "removed": removed_counts(self.obs),
            "observations": self.count,
            "holdout": split,
            "notes": [*self.design.notes, *self._viewing_notes()],
        }

    def _viewing_notes(self) -> list[str]:
        rule = self.design.zenith_rule
        if VIEW_ZENITH not in self.design.names:
            return []
        if "angle" in rule:
            return [f"Maps show the field at a view zenith of {rule['angle']:g}°."]
        if "satellite" in rule:
            return [f"Maps show the field as seen from longitude {rule['satellite']:g}."]
        return [
            "Maps show the field at the smallest view zenith that the inputs have at each place."
        ]

    def _assign(self, seed: int) -> Any:
        kind, fraction = self.settings.kind, self.settings.fraction
        assign = partial(
            holdout.assign, kind=kind, fraction=fraction, block_side=self._block_side, seed=seed
        )
        places = self.obs["lon"].data, self.obs["lat"].data, self.X[:, 0], self.X[:, 1]
        if dask.is_dask_collection(self.X):
            return persist(dask.array.map_blocks(assign, *places, meta=np.empty(0, np.int8)))[0]
        return assign(*places)

    def _footprint(self, training_only: bool) -> Footprint:
        X, count = self.arrays(training_only)[0], self.count - self.held_out * training_only
        return Footprint.of(X[:, 0], X[:, 1], count, self.hull.bounds, self.projection)
