"""Comparing the grids of one time where they overlap."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import islice

import numpy as np
import pandas as pd

from msss.errors import InputError
from msss.geo.sphere import unit_vectors
from msss.io.grid import Grid
from msss.io.opening.opener import OpenedInput
from msss.io.pixels import Locator, crop
from msss.io.pooling.pairs import LOOSE, OVERLAP, SAME_PLACES, Pairs, refusal
from msss.io.remote.recent import in_use
from msss.io.scene import Scene
from msss.io.timeline import TimeStep

# So many places are enough to compare, and so many earlier grids are tried for them.
_PLACES, _MOST_PARTNERS = 2000, 8
_BAND = r"(?i)(?<![a-z\d])(b(?:and)?_?\d\d?a?|blue|green|red|nir|swir\d*|[vh][vh])(?![a-z\d])"


class Overlaps:
    """Tells by some pixels of each, and without reading a value, whether two grids overlap."""

    def __init__(self) -> None:
        self.between, self._sample = cache(self._between), cache(self._some_pixels)

    def _between(self, first: Locator, second: Locator) -> bool:
        if first is second:
            return True
        (ours, low, high), (theirs, other_low, other_high) = map(self._sample, (first, second))
        if (low > other_high).any() or (other_low > high).any():
            return False
        return bool((first.find(*theirs) >= 0).any() or (second.find(*ours) >= 0).any())

    @staticmethod
    def _some_pixels(locator: Locator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the places of some pixels, and the corners of a box around them."""
        places = _some_places(locator.grid, slice(0, locator.grid.shape[0]))
        points = unit_vectors(*places[:, np.isfinite(places[0])])
        low, high = points.min(axis=0, initial=2), points.max(axis=0, initial=-2)
        margin = (high - low).max() / 10
        return places, low - margin, high + margin


def compare_grids(
    steps: list[TimeStep],
    opened: Sequence[OpenedInput],
    overlaps: Overlaps,
    sources: Sequence[object],
) -> None:
    """Compare each grid with the first of the earlier ones that it shares observed places with.

    Inputs whose pixels make them different `sources` may differ, unless they are different bands.
    """
    for position, step in enumerate(steps[1:], start=1):
        partners = (
            other
            for other in steps[:position]
            if overlaps.between(other.scene.locator, step.scene.locator)
        )
        for other in islice(partners, _MOST_PARTNERS):
            one, two = opened[other.input], opened[step.input]
            pairs = None
            if sources[other.input] != sources[step.input] and not _bands(one, two):
                continue
            # An input that cannot be read is reported with its date.
            with suppress(InputError), in_use([one.origin, two.origin]):
                pairs = _shared_pixels(other.scene, step.scene)
            if pairs is not None and len(pairs.first) >= 3:
                tolerance = _tolerance(other.scene, step.scene)
                # Overlapping tiles may be called B1 and B2 too.
                bands = _bands(one, two) if tolerance != OVERLAP else []
                are_bands = bands and np.mean(pairs.first != pairs.second) > 0.5
                if are_bands or pairs.disagreement() > tolerance:
                    raise refusal(one, two, other.time and step.time, pairs, _bands(one, two))
                break


def _some_places(grid: Grid, rows: slice) -> np.ndarray:
    """Return the longitudes and latitudes of up to 40 by 40 pixels, spread over some rows."""
    count, width = rows.stop - rows.start, grid.shape[1]
    down = slice(rows.start + count // 80, rows.stop, count // 40 + 1)
    across = slice(width // 80, width, width // 40 + 1)
    return np.reshape(grid.lonlat(down, (slice(None), across)), (2, -1))


def _shared_pixels(first: Scene, second: Scene) -> Pairs:
    """Read strips of the second grid, far apart at first, until enough places have both values."""
    tiles, found = second.tiles(near_region=True), [np.empty((4, 0))]
    others, width = first.tiles(near_region=True), first.field.grid.shape[1]
    for position in np.argsort((np.arange(len(tiles)) * 0.618 + 0.5) % 1):
        if len(tiles) > 1:
            places = _some_places(second.field.grid, tiles[position][0])
            if (first.locator.find(*places) < 0).all():
                continue
        columns = second.read(tiles[position]).columns
        every = slice(None, None, len(columns["lon"]) // (5 * _PLACES) + 1)
        lon, lat, values = (columns[name][every] for name in ("lon", "lat", "value"))
        pixels, theirs = first.locator.find(lon, lat), np.full(len(lon), np.nan)
        _, once = np.unique(pixels, return_index=True)  # a coarse pixel counts once
        for tile in others:
            rows = pixels[once] // width
            if (wanted := once[(rows >= tile[0].start) & (rows < tile[0].stop)]).size:
                valid, held = first.read(tile).valid_pixels()
                theirs[wanted] = pd.Series(held, valid).reindex(pixels[wanted])
        found.append(np.array([lon, lat, theirs, values])[:, np.isfinite(theirs)])
        if sum(part.shape[1] for part in found) >= _PLACES:
            break
    lon, lat, theirs, values = np.hstack(found)
    return Pairs(unit_vectors(lon, lat), theirs, values)


def _tolerance(first: Scene, second: Scene) -> float:
    if first.locator is second.locator:
        return SAME_PLACES
    sizes = _pixel_size(first), _pixel_size(second)
    return OVERLAP if max(sizes) < 1.25 * min(sizes) else LOOSE


def _pixel_size(scene: Scene) -> float:
    grid = scene.field.grid
    middle = tuple(slice(max(size // 2 - 1, 0), size // 2 + 1) for size in grid.shape)
    corners = unit_vectors(*map(np.ravel, crop(grid, middle).lonlat()))
    return float(np.linalg.norm(corners[-1] - corners[0]))


def _bands(one: OpenedInput, two: OpenedInput) -> list[str]:
    """Return the bands of two inputs whose names differ only in those, and perhaps a pixel size."""
    names = [re.sub(r"(?i)(?<![a-z\d])r?\d+m(?![a-z\d])", "", item.label) for item in (one, two)]
    if names[0] == names[1] or re.sub(_BAND, "", names[0]) != re.sub(_BAND, "", names[1]):
        return []
    found = zip(*(re.findall(_BAND, name) for name in names), strict=False)
    return next(([*bands] for bands in found if bands[0] != bands[1]), [])
