"""Which observations are held out, decided by place alone.

Under a `Split`, a place's fate is a hash of its coordinates and the seed. So replicates stay
together, and the split is the same in any order, in any chunks and on any worker.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import shapely
from numpy.typing import NDArray

from msss.data.observations import Column, Observations
from msss.geo.raster import longer_side, round_length
from msss.kernels.hashing import mix
from msss.runtime.chunks import Chunks
from msss.runtime.parallel import persist

#: An observation's label. One that is `UNUSED` is neither fitted nor scored.
TRAINING, RANDOM, BLOCKS, GAPS, LAST, SITES, OUTAGES, UNUSED = LABELS = range(8)
IN_SPACE = {"gaps": GAPS, "random": RANDOM, "blocks": BLOCKS}
KINDS = IN_SPACE | {"last": LAST, "sites": SITES, "outages": OUTAGES}

# Places that agree to a hundred-thousandth of a degree (a metre) are one place.
_STEPS_PER_DEGREE = 100_000
# A default block is about this share of the data's longer side: 100 km over the contiguous US.
_BLOCK_SHARE = 1 / 40
_MOST_BLOCKS_DRAWN = 5000
_labels: "WeakKeyDictionary[Observations, tuple[str, Column]]" = WeakKeyDictionary()


class Rule(ABC):
    """Holds out some of a date's observations. It can be sent to a worker."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Text that changes whenever the labels do."""

    @abstractmethod
    def assign(self, obs: Observations) -> Column:
        """Work out each observation's label."""

    def labels(self, obs: Observations) -> Column:
        """Return each observation's label, as a numpy or dask array."""
        known = _labels.get(obs)
        if known is None or known[0] != self.name:
            known = _labels[obs] = self.name, persist(self.assign(obs))[0]
        return known[1]

    def training(self, obs: Observations) -> Column:
        """Mark the observations that are not held out."""
        return self.labels(obs) == TRAINING

    def counts(self, obs: Observations) -> list[int]:
        """Return how many observations have each label."""
        count = partial(np.bincount, minlength=len(LABELS))
        parts = Chunks.of(self.labels(obs)).gather(count) if obs.count else [count([])]
        return np.sum(parts, axis=0).tolist()

    def lead_seconds(self, at: Mapping[str, NDArray]) -> float:
        """Return how far ahead the latest of some held-out rows is forecast."""
        return 0.0

    def block_km_for(self, obs: Observations) -> float | None:
        """Return the side of the held-out blocks, if there are any."""
        return None

    def block_edges(self, obs: Observations) -> shapely.Geometry | None:
        """Return the edges of the held-out blocks that hold data, in longitude and latitude."""
        return None


@dataclass(frozen=True)
class Split(Rule):
    """The rule of random places and blocks. The function `assign` explains the terms."""

    kind: str
    fraction: float
    block_km: float | None
    seed: int
    fold: int = 0

    @property
    def name(self) -> str:
        """Text that changes whenever the labels do."""
        return repr(self)

    def assign(self, obs: Observations) -> Column:
        """Work out each observation's label."""
        label = partial(assign, kind=self.kind, fraction=self.fraction, seed=self.seed)
        label = partial(label, block_side=self._side(obs), fold=self.fold)
        places = Chunks.of(obs.columns["lon"], obs.columns["lat"], *obs.data_extent.plane())
        return places.array(label, np.int8)

    def block_km_for(self, obs: Observations) -> float | None:
        """Return the side of the held-out blocks, if there are any."""
        return self._km(obs) if self.kind in ("blocks", "both") and obs.count else None

    def block_edges(self, obs: Observations) -> shapely.Geometry | None:
        """Return the edges of the held-out blocks that hold data, in longitude and latitude."""
        if self.kind not in ("blocks", "both"):
            return None
        side, projection = self._side(obs), obs.data_extent.projection

        def corners(x: NDArray, y: NDArray, labels: NDArray) -> NDArray:
            held = labels == BLOCKS
            return np.unique(np.floor(x[held] / side) + 1j * np.floor(y[held] / side))

        found = np.concatenate(
            Chunks.of(*obs.data_extent.plane(), self.labels(obs)).gather(corners)
        )
        if not 0 < len(found) <= _MOST_BLOCKS_DRAWN:
            return None
        boxes = shapely.box(found.real, found.imag, found.real + 1, found.imag + 1)
        edges = shapely.multilinestrings(shapely.boundary(boxes))
        edges = shapely.transform(edges, lambda at: np.c_[projection.inverse(*(at.T * side))])
        parts = shapely.get_parts(edges)
        return shapely.multilinestrings(parts[np.isfinite(shapely.length(parts))])

    def _km(self, obs: Observations) -> float:
        side = longer_side(obs.data_extent.hull.bounds) / obs.data_extent.projection.units_per_km
        return self.block_km or round_length(side * _BLOCK_SHARE or 1)

    def _side(self, obs: Observations) -> float:
        return self._km(obs) * obs.data_extent.projection.units_per_km


def assign(
    lon: NDArray,
    lat: NDArray,
    x: NDArray,
    y: NDArray,
    *,
    kind: str,
    fraction: float,
    block_side: float,
    seed: int,
    fold: int = 0,
) -> NDArray[np.int8]:
    """Label each observation `TRAINING`, `RANDOM`, `SITES` or `BLOCKS`.

    Parameters
    ----------
    lon, lat : ndarray
        Places, in degrees.
    x, y : ndarray
        The same places in the fitting projection.
    kind : {"none", "random", "sites", "blocks", "both"}
        With "both", `fraction` of the blocks is held out, and `fraction` of the other places.
    fraction : float
        The chance that a place, or a block, is held out.
    block_side : float
        The side of a square block, in the units of `x` and `y`.
    seed : int
        Chooses the split.
    fold : int
        Which of the successive, disjoint shares of `fraction` to hold out, from 0.
    """
    labels = np.full(len(lon), TRAINING, dtype=np.int8)
    if kind in ("random", "sites", "both"):
        is_held = uniform_by_place(lon, lat, seed, RANDOM) // fraction == fold
        labels[is_held] = SITES if kind == "sites" else RANDOM
    if kind in ("blocks", "both"):
        column, row = np.floor(x / block_side), np.floor(y / block_side)
        labels[_uniform(column, row, seed, BLOCKS) // fraction == fold] = BLOCKS
    return labels


def uniform_by_place(lon: NDArray, lat: NDArray, seed: int, stream: int) -> NDArray[np.float64]:
    """Give each place a number in [0, 1) that behaves as a uniform draw."""
    column = np.rint(lon * _STEPS_PER_DEGREE) % (360 * _STEPS_PER_DEGREE)
    return _uniform(column, np.rint(lat * _STEPS_PER_DEGREE), seed, stream)


def _uniform(column: NDArray, row: NDArray, seed: int, stream: int) -> NDArray[np.float64]:
    """Map each pair of whole numbers to a number in [0, 1) that behaves as a uniform draw."""
    key = np.asarray(np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64), np.uint64)
    for part in (column, row):
        key = mix(key + part.astype(np.int64).view(np.uint64))
    return key / 2.0**64
