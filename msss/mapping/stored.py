"""A fitted `Mapper` as the named records of a model file.

``mapper`` holds the settings, the times and the domain, and ``covers`` which ground was seen.
The fits add their part records, and each ``layer`` is a step of the mask or of a covariate that
was given as an array.
"""

import hashlib
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from sklearn.base import clone

from msss.data.counts import FilterCounts
from msss.data.observations import BROAD
from msss.data.times import Times, to_seconds
from msss.errors import InputError
from msss.fit.barriers.barrier import Barrier
from msss.fit.design import Design
from msss.fit.epoch import EpochFit
from msss.fit.field import Fit
from msss.fit.patches.field import PatchedFit
from msss.fit.settings import FitSettings
from msss.fit.spatial import SpatialFit
from msss.fit.tracks.field import TrackFit
from msss.geo import Projection, Region
from msss.geo.extent import Extent
from msss.geo.projections import LONLAT, crs_named
from msss.geo.regions import is_everywhere
from msss.io.broad_scales import BroadScales
from msss.io.covariates import Covariate, Layer, Sampler
from msss.io.field import Field
from msss.io.grid import Grid, PixelCoordinates
from msss.io.pixels import Locator, crop, read_raw, tile_size
from msss.io.remote.paths import without_secrets
from msss.io.variables import Catalog, Variable
from msss.mapping.barriers import check_choice
from msss.mapping.options import MODEL_OVERRIDES, Settings
from msss.model import stored
from msss.model.estimator import MSSS
from msss.predict.domain import Domain
from msss.predict.field import FittedField
from msss.predict.observed_mask import masks_from_record, masks_to_record
from msss.predict.surface import Surface
from msss.runtime.cache import Cache
from msss.runtime.records import ModelFile, Record

# A covariate's array with more cells than this is not saved, and must come with the new places.
_MAX_SAVED_CELLS = 100_000_000


def copyable(fitted: FittedField) -> set[str]:
    """Return the names of the records that can be copied from the file that a fit was read from."""
    layers = [fitted.domain.mask, *fitted.domain.layers.values()]
    names = [name for layer in layers for step in _saved_steps(layer) for name in step]
    if scales := fitted.domain.scales:
        names += map(scales.key, fitted.fit.summaries)
    return fitted.fit.cache.copyable([*fitted.fit.record_names, *names])


def read(file: ModelFile) -> tuple[Settings, FittedField] | MSSS:
    """Return the field in a file, or the estimator that `MSSS.save` wrote."""
    if "mapper" in file.names:
        return from_records(Cache(file))
    with file:
        record = file.read("model")
    model = MSSS.from_record(stored.from_version_1(record) if file.version == 1 else record)
    return _from_version_1(model) if file.version == 1 and "design" in model.metadata_ else model


def with_steps(old: Layer, new: Layer) -> Layer:
    """Return a layer with the steps of a `new` one too. Saved steps stay in their file."""
    if new is old or not (old.timeline.is_dated and new.timeline.is_dated):
        return old
    steps = dict(zip(old.timeline.labels, _saved_steps(old) or old.samplers, strict=True))
    steps |= zip(new.timeline.labels, new.samplers, strict=True)
    timeline = old.timeline.union(new.timeline)
    samplers: Any = [steps[time] for time in timeline.labels]
    if isinstance(old.samplers, _SavedSteps):
        samplers = _SavedSteps(samplers, old.samplers.cache)
    return Layer(timeline, samplers)


def records(
    settings: Settings, fitted: FittedField, kept: set[str]
) -> Iterator[tuple[str, Record]]:
    """Yield all of a field's records but the `kept`."""
    domain, timeline, written = fitted.domain, fitted.fit.times, set(kept)

    def layer_records(layer: Layer, is_mask: bool) -> Generator[tuple[str, Record], None, Record]:
        steps = _saved_steps(layer) or [[] for _ in range(len(layer.samplers))]
        for number, names in enumerate(steps):
            if names and kept.issuperset(names):
                continue
            steps[number] = []
            for sampler in layer.samplers[number]:
                record = _sampler_to_record(sampler, domain.region, is_mask)
                steps[number].append(name := f"layer {_digest(record)}")
                if name not in written:
                    written.add(name)
                    yield name, record
        return _timeline_to_record(layer.timeline) | {"steps": steps}

    covariates = []
    for item in domain.covariates:
        layer = domain.layers.get(item.name)
        is_array = layer and not (item.from_inputs or item.file)
        is_saved = layer and is_array and (_saved_steps(layer) or _cells(layer) <= _MAX_SAVED_CELLS)
        covariates.append(
            {
                "name": item.name,
                "variable": item.variable,
                "file": item.file and without_secrets(item.file),
                "layer": (yield from layer_records(layer, False)) if layer and is_saved else None,
            }
        )
    mask = (yield from layer_records(domain.mask, True)) if domain.mask else None
    region = domain.region and {
        "name": domain.region.name,
        "wkb": np.frombuffer(shapely.to_wkb(domain.region.geometry), np.uint8),
    }
    model = fitted.fit.settings.model.plain_arguments()
    given = {
        "model": settings.model and settings.model.plain_arguments(),
        "overrides": [name for name in MODEL_OVERRIDES if getattr(settings, name) is not None],
        "mask": _variable_named(settings.mask),
        "sources": {"source": settings.source, "reference": settings.reference},
        "barriers": check_choice(settings.barriers),
        "is_everywhere": is_everywhere(settings.region),
    }
    for time in fitted.fit.summaries if (scales := domain.scales) and scales.changing else ():
        if scales and scales.key(time) not in kept:
            yield scales.key(time), {"values": domain.broad(time, {})}
    yield from fitted.fit.records(kept)
    yield (
        "mapper",
        {
            "model": model,
            "given": given,
            "design": fitted.fit.settings.design.to_record(),
            "across_time": fitted.fit.settings.across_time,
            "log_floor": fitted.fit.settings.log_floor,
            "barrier": fitted.fit.settings.barrier.to_record(),
            "timeline": _timeline_to_record(timeline),
            "description": fitted.description,
            "tally": fitted.counts.to_record(),
            "failures": fitted.failures,
            "reading": fitted.reading,
            "region": region,
            "mask": mask,
            "surface": domain.surface and domain.surface.to_record(),
            "covariates": covariates,
            "scales": scales and scales.to_record(),
        },
    )
    yield "covers", masks_to_record(fitted.observed_masks)


def _variable_named(mask: object) -> str | None:
    """Return the name of a mask that comes from the inputs, so that new inputs bring their part."""
    with suppress(InputError):  # its file may have gone since the fit
        if mask is not None and (item := Covariate.parse(mask, "mask")).from_inputs:
            return item.variable
    return None


def from_records(cache: Cache) -> tuple[Settings, FittedField]:
    """Return the field that `records` gave, and its settings."""
    record = cache.get("mapper")
    region, design = record["region"], Design.from_record(record["design"])
    covariates = [
        Covariate(item["name"], item["variable"], item["file"], _layer_from(item["layer"], cache))
        for item in record["covariates"]
    ]
    domain = Domain(
        region and Region(region["name"], shapely.from_wkb(region["wkb"].tobytes())),
        _layer_from(record["mask"], cache),
        design.satellites,
        covariates,
        {item.name: item.array for item in covariates if item.array},
        surface=Surface(**record["surface"]) if record.get("surface") else None,
    )
    if scales := record.get("scales"):
        domain = replace(domain, scales=BroadScales.from_record(scales, domain.region, cache))
    timeline, model = _timeline_from_record(record["timeline"]), record["model"]
    settings = FitSettings(
        MSSS.from_arguments(model),
        design,
        record["across_time"],
        len(timeline.labels) > 1,
        log_floor=record.get("log_floor"),
        barrier=Barrier.from_record(record.get("barrier")),
    )
    fit = PatchedFit.if_patched(TrackFit.if_tracks(Fit.from_records(cache, settings, timeline)))
    counts, failures = FilterCounts.from_record(record["tally"]), record["failures"]
    fitted = FittedField(fit, domain, record["description"], counts, failures)
    fitted.reading = record.get("reading", {})
    fitted.observed_masks = masks_from_record(cache.get("covers"))
    return _settings(fitted, record.get("given")), fitted


def _settings(fitted: FittedField, given: Record | None = None) -> Settings:
    """Return the settings that would make a fit again."""
    domain, model, design = fitted.domain, fitted.fit.settings.model, fitted.fit.settings.design
    covariates, rule = {item.name: item for item in domain.covariates}, design.zenith_rule
    settings = Settings(
        clone(model),
        covariates=tuple(
            _as_argument(covariates.get(name, Covariate(name, name)))
            for name in design.covariates
            if name != BROAD
        ),
        region=domain.region,
        mask=Covariate("mask", "mask", array=domain.mask) if domain.mask else None,
        view_zenith=rule.get("angle", rule or None),
        across_time=fitted.fit.settings.across_time,
        random_state=model.random_state,
    )
    if not given:
        return settings
    return replace(
        settings,
        model=given["model"] and MSSS.from_arguments(given["model"]),
        mask=given["mask"] or settings.mask,
        barriers="auto" if given.get("barriers") is None else given["barriers"],
        region="all" if given.get("is_everywhere") else settings.region,
        **given.get("sources", {}),
        **{name: getattr(model, MODEL_OVERRIDES[name]) for name in given["overrides"]},
    )


def _as_argument(item: Covariate) -> str | dict[str, str | None] | Covariate:
    if item.array:
        return item
    if item.from_inputs and item.variable == item.name:
        return item.name
    return {"name": item.name, "variable": item.variable, "file": item.file}


def _from_version_1(model: MSSS) -> tuple[Settings, FittedField]:
    """Return the mapper of a run's version-1 model, which kept its design among its notes."""
    saved = model.metadata_.pop("design")
    covariates = [Covariate(**item) for item in saved["covariates"]]
    design = Design(
        [item.name for item in covariates], saved["satellites"], saved["view_zenith"], True
    )
    description = dict(saved["attrs"])
    time, calendar = description.pop("time", ""), "standard"
    try:
        to_seconds([time] * bool(time))
    except InputError:
        calendar = "360_day"
    knots = shapely.multipoints(np.c_[model.knots_["x"], model.knots_["y"]])
    spatial = SpatialFit.of_plane(
        model, Extent(Projection.from_record(saved), knots.envelope), design
    )
    fit = EpochFit(spatial)
    summary = {
        "model": fit.describe(),
        "tally": FilterCounts().to_record(),
        "extent": spatial.extent.to_record(),
    }
    read = [item for item in covariates if not item.is_viewing_geometry]
    arguments = MSSS.from_arguments(model.plain_arguments())
    settings = FitSettings(arguments, design, across_time=False, is_series=False)
    whole = Fit.of_scene(settings, Times([time], calendar), fit, summary)
    fitted = FittedField(whole, Domain(satellites=design.satellites, covariates=read), description)
    return _settings(fitted), fitted


def _timeline_to_record(timeline: Times) -> Record:
    record: Record = {
        "times": [*timeline.labels],
        "calendar": timeline.calendar,
        "ends": [*timeline.ends],
    }
    record |= {"period": timeline.period}
    return record | {"bounds": {time: [*ends] for time, ends in timeline.bounds.items()}}


def _timeline_from_record(record: Record) -> Times:
    bounds = {time: (start, end) for time, (start, end) in record.get("bounds", {}).items()}
    return Times(
        record["times"], record["calendar"], record["ends"], bounds, record.get("period", 0)
    )


def _cells(layer: Layer) -> int:
    return sum(tile_size(sampler.locator.window) for step in layer.samplers for sampler in step)


def _sampler_to_record(sampler: Sampler, region: Region | None, is_mask: bool) -> Record:
    """Return a field's values and places, as far as the region reaches."""
    field = sampler.field
    tile = Locator(field.grid, region).window if sampler.rows is None else (sampler.rows,)
    grid, values = crop(field.grid, tile), field.physical(read_raw(field, tile))
    record: Record = {"values": np.sign(np.abs(values)).astype("f4") if is_mask else values}
    record["smooth"] = sampler.interpolates
    if grid.has_axes:
        axes = {"x": grid.x, "y": grid.y, "transposed": grid.transposed}
        return record | axes | {"crs": grid.crs.srs}
    return record | dict(zip(("lon", "lat"), grid.lonlat(), strict=True))


def _digest(record: Record) -> str:
    parts = (
        part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        for part in record.values()
    )
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class _SavedSteps:
    """The samplers of each step of a saved layer. Those that are named are read on demand."""

    names: list[list[Any]]
    cache: Cache

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, step: int) -> list[Sampler]:
        return [
            _sampler_from_record(self.cache.get(item)) if isinstance(item, str) else item
            for item in self.names[step]
        ]


def _saved_steps(layer: Layer | None) -> list[list[str]]:
    """Return the names of each step's records, if the layer is read from a model file."""
    return [*layer.samplers.names] if layer and isinstance(layer.samplers, _SavedSteps) else []


def _layer_from(record: Record | None, cache: Cache) -> Layer | None:
    if not record:
        return None
    steps: Any = _SavedSteps(record["steps"], cache)
    return Layer(_timeline_from_record(record), [steps[0]] if len(steps) == 1 else steps)


def _sampler_from_record(record: Record) -> Sampler:
    shape = record["values"].shape
    dims = ("row", "column")[: len(shape)]

    def variable(name: str) -> Variable:
        sizes = dict(zip(dims, shape, strict=True))
        return Variable(name, sizes, record[name].dtype, {}, record[name])

    if "crs" in record:
        axes = record["x"], record["y"], record["transposed"]
        grid = Grid(dims, shape, crs_named(record["crs"]), *axes)
    else:
        grid = Grid(
            dims,
            shape,
            places=PixelCoordinates("The model", variable("lon"), variable("lat"), LONLAT),
        )
    field = Field(Catalog("The model", {}), variable("values"), grid, {}, None, "", ())
    return _SavedSampler(field, Locator(grid), smooth=record.get("smooth", False))


class _SavedSampler(Sampler):
    @cached_property
    def interpolates(self) -> bool:
        """Whether it did when it was saved. The units that told are not stored."""
        return self.smooth
