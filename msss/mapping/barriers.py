"""The barrier of some inputs: the walls around what their mask or region leaves out."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from msss.errors import InputError
from msss.fit.barriers import evidence
from msss.fit.barriers.barrier import Barrier
from msss.fit.covariates.regression import at_some_places
from msss.fit.settings import FitSettings
from msss.fit.tracks.fitting import are_tracks
from msss.geo import fitting_projection, wrap_longitude
from msss.geo.projections import LONLAT
from msss.io.grid import Grid
from msss.io.inputs import Inputs
from msss.io.pixels import Locator, split, tile_size
from msss.io.remote.recent import in_use
from msss.kernels.walls import Walls
from msss.predict.domain import Cells, Domain
from msss.runtime.chunks import Chunks
from msss.temporal.scales import EXAMPLE_DATES

# So many of a scene's values are looked at.
_VALUES = 12_000
# A grid of more pixels is not used as it is. A new one has so many along its side for few data.
_MOST_PIXELS, _FEWEST_A_SIDE = 4096**2, 256


def check_choice(choice: object) -> bool | None:
    """Return the user's `barriers` as True, False or, for "auto", None."""
    if isinstance(choice, bool | np.bool_):
        return bool(choice)
    if choice is None or (isinstance(choice, str) and choice.strip().casefold() == "auto"):
        return None
    raise InputError(f'barriers is {choice!r}. Give "auto", True or False.')


def find_barrier(choice: object, inputs: Inputs, domain: Domain, settings: FitSettings) -> Barrier:
    """Return the barrier that the user's `choice` and the data call for."""
    if (wanted := check_choice(choice)) is False:
        return Barrier()
    if obstacle := _obstacle(inputs, domain, settings):
        if wanted:
            raise InputError(f"Barriers {obstacle}. Leave barriers out.")
        return Barrier()
    if not (samples := [*_samples(inputs)]):
        return Barrier()
    raster = _Raster.of(inputs, domain, samples)
    dates = [raster.means(sample) for sample in samples]
    walls = raster.walls(raster.is_open)
    if wanted:
        return Barrier(raster.on_earth(walls), "all", is_given=True)
    if (ratio := evidence.error_ratio(raster.is_open, walls, dates)) < evidence.HELPFUL:
        return Barrier(raster.on_earth(walls), "all", ratio)
    if (unseen := evidence.unseen_basins(raster.is_open, dates)) is not None:
        is_open = raster.is_open | ~ndimage.maximum_filter(unseen, 3)
        return Barrier(raster.on_earth(raster.walls(is_open)), "unseen", ratio)
    return Barrier(None, "none", ratio)


def _obstacle(inputs: Inputs, domain: Domain, settings: FitSettings) -> str | None:
    """Return why there can be no barriers, if so."""
    if not (domain.mask or domain.region):
        return "are what a mask or a region leaves out, and there is neither"
    if settings.model.unselected != "shrink":
        return "need the default model"
    epochs = [date for date in inputs.dates if not date.error]
    if settings.is_series and settings.may_borrow and are_tracks(epochs, inputs.timeline):
        return "are for scenes and for series at fixed places, not for tracks"
    return None


def _samples(inputs: Inputs) -> Iterator[np.ndarray]:
    """Yield the lon, lat and value of some observations, for each of a few dates."""
    dates = inputs.dates[:: math.ceil(len(inputs.dates) / EXAMPLE_DATES)]
    for date in dates:
        with suppress(InputError), in_use(date.files):  # the fit reports a bad date
            if (obs := date.read()).count:
                chunks = Chunks.of(*(obs.columns[name] for name in ("lon", "lat", "value")))
                share = _VALUES / math.sqrt(len(dates)) / obs.count
                if (sample := np.hstack(chunks.gather(partial(at_some_places, share)))).size:
                    yield sample


@dataclass(frozen=True, eq=False)
class _Raster:
    """Which pixels of a locator's window are open on some date."""

    locator: Locator
    is_open: np.ndarray

    @classmethod
    def of(cls, inputs: Inputs, domain: Domain, samples: list[np.ndarray]) -> "_Raster":
        steps = [*domain.mask.samplers] if domain.mask else [[]]
        locator = _locator(inputs, domain, samples)
        is_open = np.zeros(locator.grid.shape, bool)
        with in_use(inputs.side_files):
            for tile in split(locator.window):
                for samplers in steps:
                    is_open[tile] |= Cells(locator, mask=samplers).within(tile)[0]
        return cls(locator, is_open[locator.window])

    def means(self, sample: np.ndarray) -> np.ndarray:
        """Return the column, row and mean value of each pixel that a sample has."""
        found = self.locator.find(sample[0], sample[1])
        pixels, which, counts = np.unique(found, return_inverse=True, return_counts=True)
        row, column = np.divmod(pixels, self.locator.grid.shape[1]) - self._corner[::-1, None]
        inside = (row >= 0) & (column >= 0) & (row < len(self.is_open))
        inside &= column < self.is_open.shape[1]
        return np.array([column, row, np.bincount(which, sample[2]) / counts])[:, inside]

    def walls(self, is_open: np.ndarray) -> Walls:
        """Return walls in columns and rows. The edge is closed, but where the grid goes round."""
        if (axis := self._round_axis) is not None:
            is_open = np.append(is_open, is_open.take([0], axis), axis)
        margins = np.array([axis != 0, axis != 1], int)
        padded = np.pad(is_open, margins[:, None].repeat(2, axis=1))
        return Walls.around(padded).mapped(lambda pixels: pixels - margins[::-1, None])

    def on_earth(self, walls: Walls) -> Walls:
        """Return walls in longitude and latitude."""
        return walls.mapped(self._lonlat)

    @property
    def _corner(self) -> np.ndarray:
        return np.array([side.start for side in self.locator.window[::-1]])

    @property
    def _round_axis(self) -> int | None:
        grid = self.locator.grid
        if not (grid.has_axes and grid.crs.is_geographic and len(grid.x) > 2):
            return None
        axis, step = int(not grid.transposed), abs(wrap_longitude(grid.x[1] - grid.x[0]))
        return axis if abs(step * self.is_open.shape[axis] - 360) < step / 2 else None

    def _lonlat(self, pixels: np.ndarray) -> np.ndarray:
        """Return the places of (2, n) pixels, which may lie just beyond the grid."""
        grid, pixels = self.locator.grid, (pixels + self._corner[:, None])[::-1]
        last = np.array(grid.shape)[:, None] - 1
        edge = pixels.clip(0, last)
        rows, columns = np.hstack([edge, (2 * edge - pixels).clip(0, last)])
        outer, inner = np.split(np.array(grid.lonlat(where=(rows, columns))), 2, axis=1)
        steps = outer - inner
        if grid.crs and grid.crs.is_engineering:
            return outer + steps
        return np.array([outer[0] + wrap_longitude(steps[0]), (outer[1] + steps[1]).clip(-90, 90)])


def _locator(inputs: Inputs, domain: Domain, samples: list[np.ndarray]) -> Locator:
    """Return the inputs' one grid, or else the mask's, or else a new one around the data."""
    of_inputs = {scene.locator for date in inputs.dates for scene in date.scenes}
    of_mask = {sampler.locator for sampler in domain.mask.samplers[0]} if domain.mask else set()
    for first, *others in filter(None, (of_inputs, of_mask)):
        if not others and len(first.grid.dims) == 2:
            locator = first if first.region is domain.region else Locator(first.grid, domain.region)
            if tile_size(locator.window) <= _MOST_PIXELS:
                return locator
    lon, lat, _ = np.hstack(samples)
    lon = wrap_longitude(lon, fitting_projection(lon, lat).center_lon)
    low, high = np.array([lon.min(), lat.min()]), np.array([lon.max(), lat.max()])
    side = (high - low).max() or 1.0
    margins = np.array([min(side / 4, (360 - np.ptp(lon)) / 2), side / 4])
    bounds = np.array([low - margins, high + margins]).clip([-np.inf, -90], [np.inf, 90])
    count = np.clip(
        2 * math.sqrt(inputs.dates[0].size), _FEWEST_A_SIDE, math.sqrt(_MOST_PIXELS) / 2
    )
    # A whole number of cells to the quarter turn, so that a grid of the world closes.
    spacing = 90 / math.ceil(90 * count / np.ptp(bounds, axis=0).max())
    if margins[0] < side / 4:
        bounds[:, 0] = -180, 180
    return Locator(Grid.covering(bounds, spacing, LONLAT), domain.region)
