"""The places at which the epochs of a window are compared.

Pixels of fixed grids and stations come back date after date, and each keeps a record. Swaths
do not, and are binned into cells. Sparse tracks have no sites: see `msss.fit.tracks`.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from msss.fit.barriers.barrier import untorn
from msss.geo import Projection
from msss.geo.extent import DataExtent, Extent
from msss.geo.projections import NOWHERE, fitting_projection
from msss.kernels.walls import Walls
from msss.runtime.compiled import kernel
from msss.runtime.records import Record
from msss.temporal import Sites

LonLat = tuple[np.ndarray, np.ndarray]

_SAMPLED = 4000
#: The sites from which a value is interpolated to another place.
NEIGHBOURS = 6
# How far a site stands for other places: a grid's pixel as a share of the way to each neighbour,
# any other cell as a share of the way to its sixth, and then a station and any site, in cells.
_PIXEL_REACH, _CELL_REACH, _STATION_REACH, _FARTHEST = 0.55, 0.65, 0.02, 3.0
_REMEMBERED_PLACES = 2_000_000


class Stencil(NamedTuple):
    """How to get from sites to some places, and which of those have a record.

    `linear` reproduces a slope; `positive` has no weight below zero, and suits variances.
    """

    linear: sparse.csr_array
    positive: sparse.csr_array
    recorded: np.ndarray


@dataclass(frozen=True, eq=False)
class SharedPlaces:
    """Sites, sorted by `keys` (lat + i lon), in a plane where they are about `spacing` apart.

    Any `walls` between them are in longitude and latitude.
    """

    keys: np.ndarray
    projection: Projection
    spacing: float
    is_binned: bool
    covers_area: bool
    walls: Walls | None = None
    _stencils: dict[bytes, Stencil] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        dates: Sequence[LonLat],
        is_gridded: bool,
        on_earth: bool,
        earlier: "SharedPlaces | None" = None,
    ) -> "SharedPlaces":
        """Return the sites of some dates' places, in the cells of any `earlier` that are binned."""
        thinned = np.hstack([np.array(date)[:, :: len(date[0]) // _SAMPLED + 1] for date in dates])
        projection = fitting_projection(*thinned) if on_earth else Projection(NOWHERE)
        is_binned = not come_back(dates)
        places = cls(np.empty(0, complex), projection, 1.0, is_binned, is_gridded or is_binned)
        if earlier and earlier.is_binned:
            places, is_binned = replace(earlier, keys=places.keys), True
        elif is_binned:
            fullest = _sorted_distinct(place_keys(*max(dates, key=lambda date: len(date[0]))))
            places = replace(places, spacing=places._spacing_of(fullest))
        keys = places.keys
        for date in dates:
            wanted = places._snapped(*date)
            if (new := wanted[_find(keys, wanted) < 0]).size:
                keys = _sorted_distinct(np.append(keys, new))
        return replace(
            places, keys=keys, spacing=places.spacing if is_binned else places._spacing_of(keys)
        )

    def __len__(self) -> int:
        return len(self.keys)

    def __reduce__(self) -> tuple:
        return self.from_record, (self.to_record(),)

    @property
    def places(self) -> LonLat:
        """The sites' longitudes and latitudes."""
        return self.keys.imag.copy(), self.keys.real.copy()

    @cached_property
    def sites(self) -> Sites:
        """The sites on their lattice."""
        sites = self.on_lattice(*self.places)
        return sites.parted_by(self.lattice_walls) if self.lattice_walls else sites

    @cached_property
    def lattice_walls(self) -> Walls | None:
        """The walls on the sites' lattice, in rows and columns."""
        if not self.walls:
            return None
        walls = self.walls.mapped(lambda at: self.on_lattice(at[0], at[1]).position.T[::-1])
        walls = (
            walls.wrapped(self._lattice[2][1]) if self.projection.is_geographic else untorn(walls)
        )
        return Walls(walls.points[::-1])

    @property
    def on_earth(self) -> bool:
        """Whether the places are in degrees, and not x and y of a plane."""
        return self.projection.crs != NOWHERE

    @property
    def extent(self) -> Extent:
        """Where the sites lie."""
        return DataExtent(*self.places, len(self), self.on_earth).extent

    def on_lattice(self, lon: np.ndarray, lat: np.ndarray) -> Sites:
        """Return any places on the sites' lattice."""
        low, cell, shape = self._lattice
        position = (self._plane(lon, lat) - low) / cell
        if wraps := self.projection.is_geographic:
            position[:, 1] = position[:, 1] % shape[1] % shape[1]  # twice, as -1e-17 % n is n
        return Sites(position, shape, wraps)

    def index(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Return the site that each observation belongs to, or -1."""
        return _find(self.keys, self._snapped(lon, lat))

    def stencil(self, lon: np.ndarray, lat: np.ndarray) -> Stencil:
        """Return the interpolation to some places, which is exact at the sites."""
        keys = place_keys(lon, lat)
        site = _find(self.keys, keys)
        if (site >= 0).all():
            picks = sparse.csr_array(
                (np.ones(len(site)), site, np.arange(len(site) + 1)), (len(site), len(self))
            )
            return Stencil(picks, picks, site >= 0)
        name = hashlib.sha1(keys.data, usedforsecurity=False).digest()
        if name in self._stencils:
            return self._stencils[name]
        stencil = self._between(lon, lat, site)
        # Every date is mapped on the same places, so their search is worth keeping.
        if sum(len(old.recorded) for old in [*self._stencils.values()]) < _REMEMBERED_PLACES:
            self._stencils[name] = stencil
        return stencil

    def to_record(self) -> Record:
        """Return the sites as plain values."""
        flags = {"is_binned": self.is_binned, "covers_area": self.covers_area}
        places: Record = dict(zip(("lon", "lat"), self.places, strict=True))
        places["walls"] = self.walls.points if self.walls else None
        return places | flags | self.projection.to_record() | {"spacing": self.spacing}

    @classmethod
    def from_record(cls, record: Record) -> "SharedPlaces":
        """Return the sites of `to_record`."""
        keys, projection = place_keys(record["lon"], record["lat"]), Projection.from_record(record)
        flags, walls = (record["is_binned"], record["covers_area"]), Walls.of(record.get("walls"))
        return cls(keys, projection, record["spacing"], *flags, walls)

    def _between(self, lon: np.ndarray, lat: np.ndarray, site: np.ndarray) -> Stencil:
        """Fit a plane to the nearest sites, with weights that fall to zero at the next one."""
        off, count = np.flatnonzero(site < 0), min(NEIGHBOURS, len(self))
        position = self.on_lattice(lon[off], lat[off]).position
        distance, near = self._tree.query(position, range(1, count + 2))
        distance, beyond, near = distance[:, :-1], distance[:, -1:], near[:, :-1]
        positive = (1 / distance.clip(1e-9) - 1 / (beyond * 1.001 + 1e-6)) ** 2
        if walls := self.lattice_walls:
            ends = np.moveaxis(self._offsets(position, near), -1, 0) + position.T[..., None]
            positive[walls.divide(position.T[..., None], ends)] *= 1e-9
        positive /= positive.sum(1, keepdims=True)
        offsets, recorded = self._offsets(position, near), site >= 0
        recorded[off] = self._stands_for(near[:, 0], offsets[:, 0])
        rows = np.concatenate([np.flatnonzero(site >= 0), np.repeat(off, count)])
        columns, ones = (
            np.concatenate([site[site >= 0], near.ravel()]),
            np.ones(len(site) - len(off)),
        )
        linear, plain = (
            sparse.csr_array((np.append(ones, weights), (rows, columns)), (len(site), len(self)))
            for weights in (tilted(positive, offsets), positive)
        )
        return Stencil(linear, plain, recorded)

    def _offsets(self, position: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Return the steps, in cells, from each position to some sites near it."""
        offsets, width = self.sites.position[near] - position[:, None], self.sites.shape[1]
        if self.sites.wraps:
            offsets[..., 1] = (offsets[..., 1] + width / 2) % width - width / 2
        return offsets

    def _steps(self, sites: np.ndarray, count: int) -> np.ndarray:
        """Return the steps from some sites to their nearest others."""
        position, ranks = self.sites.position[sites], range(1, min(count + 1, len(self)) + 1)
        return self._offsets(position, self._tree.query(position, ranks)[1][:, 1:])

    def _stands_for(self, site: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """Return whether places lie on the station or the pixel that is nearest to each."""
        distance = np.hypot(*offset.T)
        if not self.covers_area or len(self) < NEIGHBOURS:
            return distance <= _STATION_REACH
        distinct, which = np.unique(site, return_inverse=True)
        steps = self._steps(distinct, 8 if self._is_one_grid else 6)[which]
        squares = (steps**2).sum(2)
        if not self._is_one_grid:
            return distance <= np.minimum(_CELL_REACH * np.sqrt(squares[:, -1]), _FARTHEST)
        # A pixel ends halfway to each neighbour, and as far on the other side, where none may be.
        along = np.abs(np.einsum("nka,na->nk", steps, offset))
        return (along <= _PIXEL_REACH * squares).all(1) & (distance <= _FARTHEST)

    @cached_property
    def _is_one_grid(self) -> bool:
        """Whether most sites have a neighbour opposite their nearest."""
        steps = self._steps(np.arange(0, len(self), len(self) // _SAMPLED + 1), 4)
        mismatch = np.linalg.norm(steps + steps[:, :1], axis=2).min(1)
        return not self.is_binned and np.mean(mismatch < 0.1 * np.hypot(*steps[:, 0].T)) > 0.5

    def _plane(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        # A place with no image is as far away as can be.
        return np.nan_to_num(np.column_stack(self.projection.forward_many(lon, lat)[::-1]), nan=1e9)

    def _snapped(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        if not self.is_binned:
            return place_keys(lon, lat)
        y, x = (np.floor(self._plane(lon, lat) / self.spacing).T + 0.5) * self.spacing
        centres = place_keys(*self.projection.inverse(x, y))
        return np.where(np.isnan(centres), place_keys(lon, lat), centres)

    def _spacing_of(self, keys: np.ndarray) -> float:
        points, rank = self._plane(keys.imag, keys.real), min(12, len(keys) - 1)
        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        reach = np.median(tree.query(points[:: len(keys) // _SAMPLED + 1], [rank + 1])[0])
        spacing = float(reach * np.sqrt(np.pi / max(rank, 1))) or 1.0
        # Stations cluster, and near ones should not share a cell.
        return spacing if self.covers_area else spacing / 2

    @cached_property
    def _lattice(self) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
        points, cell = self._plane(*self.places), np.full(2, self.spacing)
        low = points.min(0) - cell / 2
        shape = np.ceil((points.max(0) - low) / cell + 0.25).astype(int)
        if self.projection.is_geographic:
            shape[1] = np.ceil(360 / self.spacing)
            cell[1] = 360 / shape[1]
        return low, cell, (int(shape[0]), int(shape[1]))

    @cached_property
    def _tree(self) -> KDTree:
        box = (0, self.sites.shape[1]) if self.sites.wraps else None
        return KDTree(self.sites.position, boxsize=box, balanced_tree=False, compact_nodes=False)


def tilted(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the weights of a weighted plane's value at the origin, given those of a mean."""
    centre = np.einsum("nk,nka->na", weights, offsets)
    offsets = offsets - centre[:, None]
    scatter = np.einsum("nka,nkb->nab", weights[..., None] * offsets, offsets)
    # The ridge keeps sites in a line, or all to one side, from giving a wild slope.
    ridge = 1e-9 + 0.05 * (np.trace(scatter, axis1=1, axis2=2) + (centre**2).sum(1))
    slope = np.linalg.solve(scatter + ridge[:, None, None] * np.eye(2), centre[..., None])
    return weights * (1 - np.einsum("nka,na->nk", offsets, slope[..., 0]))


def place_keys(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return one number for each place, which sorts by latitude and then longitude."""
    return lat + 1j * lon


def sampled_keys(share: float, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Return the keys of a `share` of some places. Each is in the sample on every date or none."""
    mixed = lon * 7919.3 + lat * 4273.7
    chosen = mixed - np.floor(mixed) < share
    return pd.unique(place_keys(lon[chosen], lat[chosen]))


def _sorted_distinct(keys: np.ndarray) -> np.ndarray:
    """Return `np.unique`, by a sort that gains from keys mostly in order."""
    keys = np.sort(keys, kind="stable")
    return keys[np.append(True, keys[1:] != keys[:-1])]


def _find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return where each of `wanted` is among the sorted keys, or -1."""
    index = np.full(len(wanted), -1)
    if len(keys):
        _gallop(keys, wanted, index)
    return index


@kernel
def _gallop(keys: np.ndarray, wanted: np.ndarray, index: np.ndarray) -> None:
    """Search outward from the last find, since pixels come in rows."""
    at = 0
    for i in range(len(wanted)):
        key, step = wanted[i], 1
        while at > 0 and _precedes(key, keys[at]):
            at, step = max(at - step, 0), 2 * step
        step = 1
        while at + step < len(keys) and not _precedes(key, keys[at + step]):
            at, step = at + step, 2 * step
        while step > 1:
            step //= 2
            if at + step < len(keys) and not _precedes(key, keys[at + step]):
                at += step
        if keys[at] == key:
            index[i] = at


@kernel
def _precedes(key: complex, other: complex) -> bool:
    return key.real < other.real or (key.real == other.real and key.imag < other.imag)


def come_back(dates: Sequence[LonLat]) -> bool:
    """Return whether a fair share of the places are seen on more than one date."""
    share = _SAMPLED / max(len(lon) for lon, _ in dates)
    sampled = [sampled_keys(share, lon, lat) for lon, lat in dates]
    counts = np.bincount(pd.factorize(np.concatenate(sampled))[0])
    return bool(4 * counts[counts > 1].sum() >= counts.sum())
