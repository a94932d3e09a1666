"""Learning, from a sample of the data, how the slopes of gridded covariates depend on scale."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from msss.errors import InputError
from msss.fit.anomalies import on_scale
from msss.fit.covariates.regression import GOLDEN, at_some_places, regress, sample_size
from msss.io.broad_scales import BlurLattice, BroadScales, samplers_of
from msss.io.dates import Date
from msss.io.inputs import Inputs
from msss.io.remote.recent import in_use
from msss.io.sampling import Sampler
from msss.model.estimator import MSSS
from msss.model.scale import Scale
from msss.predict.domain import Domain
from msss.runtime import progress
from msss.runtime.cache import Cache
from msss.runtime.chunks import Chunks
from msss.runtime.records import Record
from msss.temporal.windows import WINDOW

# The sample has so many dates at most and, unless they have so many pixels in all, at least.
_MOST_DATES, _FEWEST_DATES, _MOST_PIXELS = 24, 6, 20_000_000


def with_scales(domain: Domain, inputs: Inputs, model: MSSS, cache: Cache) -> Domain:
    """Return the domain with the covariates' broad scales, if those have slopes of their own."""
    dates = _sampled([date for date in inputs.dates if not date.error])
    names = [item.name for item in domain.covariates]
    if model.unselected != "shrink" or not any(
        _is_split(dates[0], name) for name in names if dates
    ):
        return domain
    name = cache.name("scales", model.plain_arguments(), [date.key for date in dates])
    if (record := cache.find(name)) is None:
        progress.step("Splitting covariates by scale")
        record = _learnt(dates, names, inputs, Scale.of(model.target_transform, model.bounds))
        if cache.is_persistent and record:
            cache.put(name, record)
    if not record.get("slopes"):
        return domain
    return replace(domain, scales=BroadScales.from_record(record, inputs.region, Cache()))


def _sampled(dates: Sequence[Date]) -> list[Date]:
    """Return dates spread over the record. They stay, for the cache, until it doubles."""
    if len(dates) > WINDOW:
        dates = dates[: WINDOW << int(np.log2(len(dates) / WINDOW))]
    largest = max((date.size for date in dates), default=0)
    count = int(np.clip(_MOST_PIXELS // (largest + 1), _FEWEST_DATES, _MOST_DATES))
    if len(dates) <= count:
        return [*dates]
    numbers = np.unique((np.arange(count) * GOLDEN % 1 * len(dates)).astype(int))
    return [dates[number] for number in numbers]


def _is_split(date: Date, name: str) -> bool:
    """Tell whether a covariate is a quantity on a grid, which one map gives for all of a date."""
    with suppress(InputError), in_use(date.files):
        grids = [one for one in samplers_of(date, name) if one.locator.is_gridded]
        has_times = any(scene.row_times is not None for scene in date.scenes)
        is_one_map = not (has_times and any(one.field.time for one in grids))
        return bool(grids) and grids[0].interpolates and is_one_map
    return False


def _sample(
    dates: Sequence[Date], names: Sequence[str], scale: Scale, n_dates: int
) -> tuple[dict[Date, np.ndarray], list[int]]:
    """Return each date's rows of lon, lat, covariates and latent value, and its whole count."""
    tables, counts = {}, []
    for date in dates:
        with suppress(InputError):  # the fit reports it
            if (obs := date.read()).count:
                columns = Chunks.of(*(obs.columns[key] for key in ("lon", "lat", *names, "value")))
                table = np.hstack(
                    columns.gather(partial(at_some_places, sample_size(np.inf) / obs.count))
                )
                table[-1] = on_scale(obs.of({"value": table[-1]}), scale)[0]
                tables[date] = table
                counts.append(obs.count)
    share = sample_size(np.mean(counts) * n_dates) / sum(counts) if counts else 0
    tables = {date: at_some_places(share, *table) for date, table in tables.items()}
    return {date: table for date, table in tables.items() if table.size}, counts


def _learnt(dates: list[Date], names: list[str], inputs: Inputs, scale: Scale) -> Record:
    """Return the record of some `BroadScales`, which is empty if the data are too few."""
    tables, counts = _sample(dates, names, scale, len(inputs.dates))
    crs = inputs.first.field.grid.crs
    on_earth = not (crs and crs.is_engineering)
    places = np.hstack([np.empty((2, 0)), *(table[:2] for table in tables.values())])
    if not (places.size and np.ptp(places, axis=1).any()):
        return {}
    lon, lat = np.hstack([places, _cells(inputs)])
    lattice = BlurLattice.over(lon, lat, max(counts), on_earth, inputs.region)
    split = [name for name in names if _is_split(dates[0], name)]
    means = {name: np.zeros((len(lattice.widths) + 1, *lattice.shape)) for name in split}

    def parts(table: np.ndarray, maps: Mapping[str, np.ndarray], first: int) -> np.ndarray:
        """Return each covariate's differences from one blur to the next, from the `first` on."""
        blurs = np.zeros((len(names), len(lattice.widths) + 2, table.shape[1]))
        blurs[:, 0] = table[2:-1]
        for name, grids in maps.items():
            blurs[names.index(name), first:-1] = [
                lattice.read(g, *table[:2]) for g in grids[first:]
            ]
        return -np.diff(blurs, axis=1).reshape(-1, table.shape[1])

    rows, maps, latest = [], {}, dict[str, list[Sampler]]()
    for date, table in tables.items():
        for name in split:
            if (samplers := samplers_of(date, name)) != latest.get(name):
                with in_use(date.files):
                    latest[name], maps[name] = samplers, lattice.blurred(samplers)
            means[name] += maps[name] / len(tables)
        rows.append(np.vstack([table[:2], parts(table, maps, 1), table[-1]]))
    time_means = [parts(table, means, 0) for table in tables.values()]
    found = regress(rows, time_means, len(names), on_earth)
    slopes, changing, constant = {}, [], np.zeros(lattice.shape)
    for number, name in enumerate(names):
        if name in split and found.differ[number]:
            changes, lasting = found.mean[:, number]
            slopes[name] = [changes.tolist(), lasting.tolist()]
            changing += [name] * bool(found.change[number])
            if found.change[number]:
                weights = np.diff(lasting - changes, prepend=0)
            else:  # the covariate's own column has the slope of the finest scale
                weights = np.diff(lasting, prepend=lasting[0])
            constant += np.tensordot(weights, means[name], 1)
    return BroadScales(lattice, slopes, changing, constant).to_record()


def _cells(inputs: Inputs) -> np.ndarray:
    """Return the lon and lat of a sample of the first input's cells, gaps included."""
    grid = inputs.first.field.grid
    if len(grid.dims) < 2:
        return np.empty((2, 0))
    some = tuple(slice(None, None, size // 64 + 1) for size in grid.shape)
    lon, lat = map(np.ravel, grid.lonlat(where=some))
    inside = inputs.region.contains(lon, lat) if inputs.region else np.isfinite(lon)
    return np.array([lon[inside], lat[inside]])
