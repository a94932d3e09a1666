"""What one solve works on: some points, the grids around them, and a variance for everything.

Variances are in units of the data's variance about the least-squares baseline.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from msss.kernels.splines import PLACE_BITS, F, Splines
from msss.shrinkage import normals
from msss.shrinkage.solver import System
from msss.shrinkage.tiling.layout import distinct

#: A weight that leaves a point out of a fit.
ABSENT = 2.0**-60


class Data(NamedTuple):
    """Points in Morton order, in single precision.

    Attributes
    ----------
    located : ndarray of shape (2, n)
        Their places, as integers with `PLACE_BITS` within a finest cell.
    weights : ndarray of shape (n,)
        Their relative precisions.
    values : ndarray of shape (q + 1, n)
        The covariates, and last the response.
    """

    located: np.ndarray
    weights: np.ndarray
    values: np.ndarray

    def take(self, rows: np.ndarray) -> "Data":
        """Return a copy of some rows."""
        return Data(*(part.take(rows, axis=-1) for part in self))


class Spectrum(NamedTuple):
    """The mean variance of each level's knots, finest first, and of the noise at unit weight."""

    by_level: np.ndarray
    noise: float

    def with_levels(self, count: int) -> "Spectrum":
        """Return it for so many levels. Any new ones repeat the coarsest."""
        return Spectrum(self.by_level.take(np.arange(count), mode="clip"), self.noise)


class Variances(NamedTuple):
    """The `prior` variance of every knot, a finest grid of the `noise`'s, and their `spectrum`."""

    prior: np.ndarray
    noise: np.ndarray
    spectrum: Spectrum


@dataclass(frozen=True, eq=False)
class SplineProblem:
    """Some `data` on `splines`.

    Attributes
    ----------
    splines : Splines
    data : Data
    trend : ndarray of shape (k, 3)
        The directions with a flat prior, as multiples of 1 and the coordinates in finest cells.
    finest : int
        How far its finest level is above that of the whole model.
    """

    splines: Splines
    data: Data
    trend: np.ndarray
    finest: int = 0

    def __len__(self) -> int:
        return len(self.data.weights)

    @cached_property
    def keys(self) -> tuple[np.ndarray, np.ndarray]:
        """What the knots' and the points' random numbers are drawn by."""
        of_points = normals.point_keys(self.splines, self.data.located, self.finest)
        return normals.knot_keys(self.splines, self.finest), of_points

    @cached_property
    def placed(self) -> np.ndarray:
        """The points, as the splines read them."""
        return self.splines.placed(self.data.located)

    def normals(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a standard normal number for each knot, and one for each point."""
        return normals.normals(self.keys[0], seed), normals.normals(self.keys[1], seed)

    def read(self, grid: np.ndarray) -> np.ndarray:
        """Return the values of a finest grid at the points."""
        return self.splines.read(grid, self.placed)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Return a finest grid of the points' values, each shared among its knots."""
        return self.splines.spread(values.astype(F), np.ones(len(self), F), self.placed)

    def occupied_cells(self) -> np.ndarray:
        """Return how many cells of each level hold points."""
        cells, counts = (self.data.located >> PLACE_BITS).astype(np.int64), []
        for height in range(self.splines.n_levels):
            cells = distinct(cells >> (height > 0))
            counts.append(cells.shape[1])
        return np.array(counts)

    def system(self, prior: np.ndarray, noise: np.ndarray) -> System:
        """Return the linear system under the knots' variances and a finest grid of the noise's."""
        splines, top = self.splines, self.splines.n_levels - 1
        # The trend runs on for a coarsest cell beyond the data, and then levels off.
        ends = zip(splines.axes(top), splines.low >> top, splines.high >> top, strict=True)
        x, y = ((axis.clip(low - 1, high + 1) + 0.5) * 2**top for axis, low, high in ends)
        columns = np.stack(np.broadcast_arrays(1.0, x, y[:, None])).reshape(3, -1)
        weights = self.data.weights / self.read(noise)
        trend = splines.at_knots(self.trend @ columns, top)
        return System(splines, self.placed, weights, prior, trend)

    def around(self, point: int, side: int) -> "SplineProblem":
        """Return a copy of the points in a box of up to `side` cells, around one of them."""
        cells = self.data.located >> PLACE_BITS
        low = np.minimum(cells[:, point] - side // 2, cells.max(axis=1) + 1 - side)
        offsets = cells - np.maximum(low, cells.min(axis=1))[:, None].astype(np.int32)
        data = self.data.take(np.flatnonzero(((offsets >= 0) & (offsets < side)).all(axis=0)))
        places = self.splines.places(data.located)
        low, high = np.floor([places.min(axis=1), places.max(axis=1)]).astype(int)
        splines = replace(self.splines, low=low, high=high)
        splines = splines.split_by(splines.coast.pieces.walls if splines.coast else None)
        return replace(self, splines=splines, data=data._replace(located=splines.locate(places)))
