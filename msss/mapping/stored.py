"""A fitted `Mapper` as the named records of a model file.

``mapper`` holds the settings, the times and the domain, and ``covers`` which ground was seen.
The fits add their part records, and ``layer N`` are the steps of the mask and of any covariate that
was given as an array.
"""

import hashlib
import os
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from sklearn.base import clone

from msss.data.counts import FilterCounts
from msss.data.times import Times, to_seconds
from msss.errors import InputError
from msss.fit.design import Design
from msss.fit.epoch import EpochFit
from msss.fit.field import Fit
from msss.fit.settings import FitSettings
from msss.fit.spatial import SpatialFit
from msss.geo import Projection, Region
from msss.geo.extent import Extent
from msss.geo.projections import LONLAT, crs_named
from msss.geo.regions import is_everywhere
from msss.io.covariates import Covariate, Layer, Sampler
from msss.io.field import Field
from msss.io.grid import Grid, PixelCoordinates
from msss.io.pixels import Locator, crop, read_raw, tile_size
from msss.io.remote.paths import without_secrets
from msss.io.variables import Catalog, Variable
from msss.mapping.options import MODEL_OVERRIDES, Settings
from msss.model import stored
from msss.model.estimator import MSSS
from msss.predict.domain import Domain
from msss.predict.field import FittedField
from msss.predict.observed_mask import masks_from_record, masks_to_record
from msss.predict.surface import Surface
from msss.runtime.cache import Cache
from msss.runtime.records import ModelFile, Record, write_records

# A covariate's array with more cells than this is not saved, and must come with the new places.
_MAX_SAVED_CELLS = 100_000_000


def save(settings: Settings, fitted: FittedField, path: str | os.PathLike) -> None:
    """Write a fit, and the settings that would fit it again."""
    fitted.refuse_overwrite(path)
    write_records(path, _records(settings, fitted), bool(fitted.description.get("synthetic")))


def read(path: str | os.PathLike) -> tuple[Settings, FittedField] | MSSS:
    """Return what `save` wrote, or the estimator that `MSSS.save` did."""
    file = ModelFile(path)
    with file.checked():
        if "mapper" in file.names:
            return _from_records(Cache(file))
        with file:
            record = file.read("model")
        model = MSSS.from_record(stored.from_version_1(record) if file.version == 1 else record)
        return (
            _from_version_1(model) if file.version == 1 and "design" in model.metadata_ else model
        )


def _records(settings: Settings, fitted: FittedField) -> Iterator[tuple[str, Record]]:
    domain, timeline = fitted.domain, fitted.fit.times
    names: dict[str, str] = {}

    def layer_records(layer: Layer, is_mask: bool) -> Generator[tuple[str, Record], None, Record]:
        steps: list[list[str]] = []
        for samplers in layer.samplers:
            steps.append([])
            for sampler in samplers:
                record = _sampler_to_record(sampler, domain.region, is_mask)
                if (key := _digest(record)) not in names:
                    names[key] = f"layer {len(names)}"
                    yield names[key], record
                steps[-1].append(names[key])
        return _timeline_to_record(layer.timeline) | {"steps": steps}

    covariates = []
    for item in domain.covariates:
        layer = domain.layers.get(item.name)
        is_saved = (
            layer and not (item.from_inputs or item.file) and _cells(layer) <= _MAX_SAVED_CELLS
        )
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
        "is_everywhere": is_everywhere(settings.region),
    }
    yield (
        "mapper",
        {
            "model": model,
            "given": given,
            "design": fitted.fit.settings.design.to_record(),
            "across_time": fitted.fit.settings.across_time,
            "log_floor": fitted.fit.settings.log_floor,
            "timeline": _timeline_to_record(timeline),
            "description": fitted.description,
            "tally": fitted.counts.to_record(),
            "failures": fitted.failures,
            "region": region,
            "mask": mask,
            "surface": domain.surface and domain.surface.to_record(),
            "covariates": covariates,
        },
    )
    yield "covers", masks_to_record(fitted.observed_masks)
    yield from fitted.fit.records()


def _variable_named(mask: object) -> str | None:
    """Return the name of a mask that comes from the inputs, so that new inputs bring their part."""
    with suppress(InputError):  # its file may have gone since the fit
        if mask is not None and (item := Covariate.parse(mask, "mask")).from_inputs:
            return item.variable
    return None


def _from_records(cache: Cache) -> tuple[Settings, FittedField]:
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
    timeline, model = _timeline_from_record(record["timeline"]), record["model"]
    settings = FitSettings(
        MSSS.from_arguments(model),
        design,
        record["across_time"],
        len(timeline.labels) > 1,
        log_floor=record.get("log_floor"),
    )
    fit = Fit.from_records(cache, settings, timeline)
    counts, failures = FilterCounts.from_record(record["tally"]), record["failures"]
    fitted = FittedField(fit, domain, record["description"], counts, failures)
    fitted.observed_masks = masks_from_record(cache.get("covers"))
    return _settings(fitted, record.get("given")), fitted


def _settings(fitted: FittedField, given: Record | None = None) -> Settings:
    """Return the settings that would make a fit again."""
    domain, model, design = fitted.domain, fitted.fit.settings.model, fitted.fit.settings.design
    covariates, rule = {item.name: item for item in domain.covariates}, design.zenith_rule
    settings = Settings(
        clone(model),
        covariates=tuple(
            _as_argument(covariates.get(name, Covariate(name, name))) for name in design.covariates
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
        region="all" if given.get("is_everywhere") else settings.region,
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
    design = Design([item.name for item in covariates], saved["satellites"], saved["view_zenith"])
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
    record = {"times": [*timeline.labels], "calendar": timeline.calendar, "ends": [*timeline.ends]}
    return record | {"bounds": {time: [*ends] for time, ends in timeline.bounds.items()}}


def _timeline_from_record(record: Record) -> Times:
    bounds = {time: (start, end) for time, (start, end) in record.get("bounds", {}).items()}
    return Times(record["times"], record["calendar"], record["ends"], bounds)


def _cells(layer: Layer) -> int:
    return sum(tile_size(sampler.locator.window) for step in layer.samplers for sampler in step)


def _sampler_to_record(sampler: Sampler, region: Region | None, is_mask: bool) -> Record:
    """Return a field's values and places, as far as the region reaches."""
    field = sampler.field
    tile = Locator(field.grid, region).window if sampler.rows is None else (sampler.rows,)
    grid, values = crop(field.grid, tile), field.physical(read_raw(field, tile))
    record: Record = {"values": np.sign(np.abs(values)).astype("f4") if is_mask else values}
    if grid.has_axes:
        axes = {"x": grid.x, "y": grid.y, "transposed": grid.transposed}
        return record | axes | {"crs": grid.crs.srs}
    return record | dict(zip(("lon", "lat"), grid.lonlat(), strict=True))


def _digest(record: Record) -> str:
    parts = (
        part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode()
        for part in record.values()
    )
    return hashlib.sha256(b"".join(parts)).hexdigest()


@dataclass(frozen=True, eq=False)
class _SavedSteps:
    """The samplers of each step of a saved layer, read when they are asked for."""

    names: list[list[str]]
    cache: Cache

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, step: int) -> list[Sampler]:
        return [_sampler_from_record(self.cache.get(name)) for name in self.names[step]]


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
    return Sampler(field, Locator(grid))
