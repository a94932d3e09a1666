"""Cutting the epochs of a large series into patches, and fitting one patch after another."""

import math
import pickle
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from msss.data.counts import FilterCounts
from msss.data.observations import Epoch, Observations
from msss.errors import InputError
from msss.fit.field import Fit
from msss.fit.log_scale import LoadedEpoch
from msss.fit.patches.field import PatchedFit
from msss.fit.patches.layout import Layout
from msss.fit.sites import sampled_keys
from msss.geo.extent import Extent, common_plane
from msss.runtime import progress
from msss.runtime.cache import MemoryBudget, digest
from msss.runtime.chunks import Chunks
from msss.runtime.records import Record

#: The most sites of a patch, without its margins.
PATCH_SITES = 750_000
# A series that would make no more patches than this is not cut.
_HELD_WHOLE = 4
_SAMPLED = 100_000

#: Fits the epochs of the patch with a number.
PatchFitter = Callable[[int, Sequence[Epoch]], Fit]


@dataclass(eq=False)
class _Part:
    """The observations of an epoch that lie in one patch, which wait in a file."""

    time: str
    key: str
    description: dict[str, Any]
    blank: Observations
    path: Path
    sizes: list[int] = field(default_factory=list)
    error: str | None = None
    travels: bool = False
    is_gridded: bool = True

    def __reduce__(self) -> tuple:
        return LoadedEpoch, (self.time, self.key, self.description, True, self.read())

    @property
    def size(self) -> int:
        """The number of observations."""
        return sum(self.sizes)

    def append(self, arrays: Sequence[np.ndarray]) -> None:
        """Add some rows' identities and columns."""
        with self.path.open("ab") as file:
            pickle.dump(arrays, file, pickle.HIGHEST_PROTOCOL)
        self.sizes.append(len(arrays[0]))

    def read(self) -> Observations:
        """Return the observations, of which there may be none."""
        if not self.size:
            return self.blank
        with self.path.open("rb") as file:
            chunks = [pickle.load(file) for _ in self.sizes]
        row, *arrays = map(np.concatenate, zip(*chunks, strict=True))
        columns = dict(zip(self.blank.columns, arrays, strict=True))
        counts = replace(self.blank.counts, count=self.size, total=float(columns["value"].sum()))
        return replace(self.blank, columns=columns, row=row, counts=counts)


def plan_patches(epochs: Sequence[Epoch]) -> Layout | None:
    """Return the patches of a series of grids, unless it can be solved at once."""
    largest = max(epoch.size for epoch in epochs)
    if largest <= _HELD_WHOLE * PATCH_SITES or not all(epoch.is_gridded for epoch in epochs):
        return None
    keys, share, on_earth = np.zeros(0, complex), min(_SAMPLED / largest, 1), True
    for epoch in progress.track(epochs, "Laying out patches"):
        with suppress(InputError):  # the fit reports it
            if (obs := epoch.read()).count:
                places, on_earth = Chunks.of(obs.columns["lon"], obs.columns["lat"]), obs.on_earth
                keys = np.unique(np.hstack([keys, *places.gather(partial(sampled_keys, share))]))
    # The pixels of swaths never come back, but they share cells.
    patches = math.ceil(min(len(keys) / share, largest) / PATCH_SITES)
    return Layout.of(keys.imag, keys.real, patches, on_earth) if patches > _HELD_WHOLE else None


def fit_patches(fit: PatchedFit, epochs: Sequence[Epoch], fit_patch: PatchFitter) -> PatchedFit:
    """Give a fit some epochs, and return it. A time fails if it does in any patch."""
    counts, by_patch, budget = {}, defaultdict[int, list[_Part]](list), MemoryBudget()
    for position, epoch in enumerate(progress.track(epochs, "Cutting patches")):
        try:
            obs = epoch.read()
            parts = _cut(epoch, obs, fit.layout, budget.folder / str(position))
        except InputError as problem:
            fit.failures[epoch.time] = str(problem)
            continue
        counts[epoch.time] = obs.counts
        for number, part in enumerate(parts):
            by_patch[number].append(part)
    found, names = defaultdict[str, list[Record]](list), []
    for number, parts in by_patch.items():
        with progress.under(f"Patch {number + 1} of {len(by_patch)}"):
            patch = fit_patch(number, parts)
            fit.failures |= {time: why for time, why in patch.failures.items() if time in counts}
            if not patch.summaries:
                return fit
            names.append(name := fit.cache.name("patch", sorted(patch.record_names)))
            fit.cache.put(name, dict(patch.records(without=patch.record_names))["fits"])
        for time in counts.keys() & patch.summaries.keys():
            record = patch.record_at(time)
            outliers = {key: record[key] for key in ("outlier_rows", "outliers")}
            found[time].append(patch.summaries[time] | outliers | {"is_old": time in patch.reused})
        for part in parts:
            part.path.unlink(missing_ok=True)
    fit.patches = names
    for time in found.keys() - fit.failures.keys():
        earlier = fit.counts({time} & fit.summaries.keys())
        fit.summaries[time] = _joined(fit, found[time], counts[time] + earlier)
        fit.reused.update([time] * all(one["is_old"] for one in found[time]))
    fit.summaries = {
        time: fit.summaries[time] for time in fit.times.labels if time in fit.summaries
    }
    return fit


def _cut(epoch: Epoch, obs: Observations, layout: Layout, stem: Path) -> list[_Part]:
    """Write an epoch's observations to a file for each patch, a chunk at a time."""
    columns = {name: np.zeros(0, column.dtype) for name, column in obs.columns.items()}
    nothing = Observations.of(columns, obs.on_earth)
    counts = replace(obs.counts, count=0, total=0.0)
    blank = replace(nothing, counts=counts, scene_times=obs.scene_times, sources=obs.sources)
    key = f"{epoch.key} {digest(vars(layout))}"
    parts = [
        _Part(epoch.time, f"{key} {k}", epoch.description, blank, stem.with_suffix(f".{k}"))
        for k in range(layout.size)
    ]
    chunks = Chunks.of(obs.row, *obs.columns.values()).stream(lambda *arrays: arrays)
    for arrays in chunks if obs.count else ():
        at = dict(zip(obs.columns, arrays[1:], strict=True))
        for number, rows, _ in layout.shares(at["lon"], at["lat"]):
            parts[number].append([array[rows] for array in arrays])
    return parts


def _joined(fit: PatchedFit, parts: Sequence[Record], counts: FilterCounts) -> Record:
    """Store an epoch's outliers, and return its summary, given those of its patches."""
    rows, firsts = np.unique(np.concatenate([part["outlier_rows"] for part in parts]), True)
    outliers = np.hstack([part["outliers"] for part in parts])[:, firsts]
    key = fit.cache.name("fit", [part["key"] for part in parts])
    fit.cache.put(key, {"outlier_rows": rows, "outliers": outliers})
    usual = sorted((part["model"] for part in parts), key=lambda model: model["noise_sd"])
    model = usual[len(usual) // 2] | {"outliers": len(rows)}
    model["seconds"] = sum(one["seconds"] for one in usual)
    extents = [Extent.from_record(part["extent"]) for part in parts]
    plane = common_plane(extents)[0]
    area = shapely.GeometryCollection([extent.area_in(plane) for extent in extents]).convex_hull
    extent = Extent(plane, area, min(extent.spacing_km for extent in extents)).to_record()
    summary = {"model": model, "tally": counts.to_record(), "extent": extent}
    return summary | {"key": key, "is_patched": True}
