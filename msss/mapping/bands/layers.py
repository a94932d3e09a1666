"""A band's valid values, after its quality flags and filters, as a covariate of the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from msss.data.observations import Observations
from msss.errors import InputError
from msss.geo.projections import LONLAT
from msss.io.broad_scales import ExtendedDate
from msss.io.covariates import Layer
from msss.io.dates import Date
from msss.io.grid import Grid, PixelCoordinates
from msss.io.inputs import Inputs
from msss.io.pixels import Locator
from msss.io.sampling import Sampler
from msss.io.scene import Scene
from msss.io.variables import Variable
from msss.runtime.chunks import Chunks

_SAME_PLACE_KM = 1e-3


def seen_layer(inputs: Inputs) -> Layer:
    """Return a band's values on each date, which are read when they are looked up."""
    steps: Any = _SeenSteps(inputs.dates)
    return Layer(inputs.timeline, steps)


def samplers_at(layer: Layer | None, time: str) -> Sequence[Sampler]:
    """Return a band's samplers at a time, and none if it has no such date."""
    if layer is None or (time := layer.timeline.snap(time)) not in layer.timeline.labels:
        return ()
    return layer.samplers[layer.timeline.labels.index(time)]


def seen_values(samplers: Sequence[Sampler], lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return the value of the pixel that holds each place, or of a point that is at it, or NaN."""
    values = np.full(len(lon), np.nan)
    for sampler in samplers:
        found, km = sampler.lookup(lon, lat)
        values = np.where(np.isnan(values) & (km < _SAME_PLACE_KM), found, values)
    return values


class DateWithBands(ExtendedDate):
    """A date's observations where some other bands are seen too, with those as columns."""

    def __init__(self, date: Date, layers: Mapping[str, Layer]) -> None:
        super().__init__(date, repr([*layers]))
        self._layers = layers
        self.travels = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_layers": {}, "_read": self.read()}

    def read(self) -> Observations:
        """Return the observations."""
        if held := vars(self).get("_read"):
            return held
        obs = self._date.read()
        for name, layer in self._layers.items():
            look_up = partial(seen_values, samplers_at(layer, self._date.time))
            column = Chunks.of(obs.columns["lon"], obs.columns["lat"]).array(look_up, float)
            obs = replace(obs, columns=obs.columns | {name: column})
        is_seen: Any = sum(obs.columns[name] for name in self._layers)
        return obs.take(np.isfinite(is_seen))


@dataclass(frozen=True, eq=False)
class _SeenSteps:
    dates: Sequence[Date]

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, step: int) -> list[Sampler]:
        date = self.dates[step]
        if all(len(scene.field.grid.dims) == 2 for scene in date.scenes):
            return [_sampler(scene, _ValidPixels(scene), scene.locator) for scene in date.scenes]
        try:
            columns = {name: np.asarray(column) for name, column in date.read().columns.items()}
        except InputError:
            return []
        lon, lat = (Variable.of(name, columns[name], dims=["row"]) for name in ("lon", "lat"))
        places = PixelCoordinates(date.time, lon, lat, LONLAT)
        locator = Locator(Grid(("row",), columns["lon"].shape, places=places))
        return [_sampler(date.scenes[0], columns["value"], locator)] * bool(len(columns["lon"]))


@dataclass(frozen=True, eq=False)
class _ValidPixels:
    """A scene as an array, with NaN wherever a filter removes the value."""

    scene: Scene

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        shape = self.scene.field.grid.shape
        rows, columns = (slice(*at.indices(size)[:2]) for at, size in zip(key, shape, strict=True))
        pixels, values = self.scene.read((rows, columns)).valid_pixels()
        block = np.full((rows.stop - rows.start, columns.stop - columns.start), np.nan)
        block[pixels // shape[1] - rows.start, pixels % shape[1] - columns.start] = values
        return block


def _sampler(scene: Scene, store: object, locator: Locator) -> Sampler:
    grid = locator.grid
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    variable = Variable("value", sizes, np.dtype(float), {}, store)
    return Sampler(replace(scene.field, variable=variable, grid=grid, missing=()), locator)
