"""Coarse maps of things that vary slowly, and cells of equal area."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from msss.geo.sphere import EARTH_RADIUS_KM, unit_vectors
from msss.runtime.chunks import Chunks, Column
from msss.runtime.records import Record

_KM_A_DEGREE = np.radians(EARTH_RADIUS_KM)


@dataclass(frozen=True)
class Box:
    """A range of longitudes, which may pass 180°, and of latitudes; or of x and y of a plane."""

    west: float
    south: float
    east: float
    north: float
    on_earth: bool

    @classmethod
    def around(cls, lon: Column, lat: Column, on_earth: bool) -> "Box":
        """Return the box of some places, of which there is at least one."""
        low, negated_high = Chunks.of(lon, lat).reduce(_extremes, np.minimum)
        (west, turned_west, south), (east, turned_east, north) = low, -negated_high
        if on_earth and turned_east - turned_west < east - west - 1e-6:
            west, east = turned_west, turned_east
        return cls(float(west), float(south), float(east), float(north), on_earth)

    @property
    def length_km(self) -> float:
        """The longer side, roughly."""
        longest = max(self.east - self.west, self.north - self.south)
        return longest * (_KM_A_DEGREE if self.on_earth else 1) or 1.0

    def shares(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Return how far north and east places lie, from 0 to 1. Those outside go to the edge."""
        east = np.asarray(lon, float) - (self.west + self.east) / 2
        if self.on_earth:
            east -= 360 * np.rint(east / 360)
        north = (lat - self.south) / (self.north - self.south or 1)
        return np.clip([north, east / (self.east - self.west or 1) + 0.5], 0, 1)

    def nodes(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the longitudes and latitudes of the nodes of a `NodeMap`, row by row."""
        lat, lon = np.mgrid[self.south : self.north : side * 1j, self.west : self.east : side * 1j]
        return lon.ravel(), lat.ravel()


@dataclass(frozen=True, eq=False)
class NodeMap:
    """Some `layers` of values, on square arrays of nodes that span a box."""

    box: Box
    layers: np.ndarray

    def at(self, lon: np.ndarray, lat: np.ndarray, which: slice = slice(None)) -> np.ndarray:
        """Return a row for each layer, interpolated linearly."""
        places = self.box.shares(lon, lat) * (self.layers.shape[-1] - 1)
        found = [
            ndimage.map_coordinates(layer, places, float, order=1, mode="nearest")
            for layer in self.layers[which]
        ]
        return np.array(found)

    def to_record(self) -> Record:
        """Return the map as plain values."""
        return {"box": vars(self.box), "layers": self.layers}

    @classmethod
    def from_record(cls, record: Record) -> "NodeMap":
        """Return the map of `to_record`."""
        return cls(Box(**record["box"]), record["layers"])


def in_space(lon: np.ndarray, lat: np.ndarray, on_earth: bool) -> np.ndarray:
    """Return places as (n, 3) points, whose distances are in km or in the plane's unit."""
    if on_earth:
        return unit_vectors(lon, lat) * EARTH_RADIUS_KM
    return np.column_stack([lon, lat, np.zeros(len(lon))])


def cells(
    lon: np.ndarray, lat: np.ndarray, side: float, on_earth: bool, shift: complex = 0j
) -> np.ndarray:
    """Return the square cell of some `side` that holds each place, once moved by `shift` sides."""
    side /= _KM_A_DEGREE if on_earth else 1
    row = np.floor(lat / side + shift.imag)
    narrowing = np.cos(np.radians((row + 0.5) * side)) if on_earth else 1
    column = np.floor(lon * narrowing / side + shift.real)
    return (row.astype(np.int64) << 32) + column.astype(np.int64)


def are_at_corners(
    lon: np.ndarray, lat: np.ndarray, side: float, on_earth: bool, pixel: float
) -> np.ndarray:
    """Mark the pixels that hold a corner of the `cells`, of which there is about one a cell."""
    steps = pixel / side / 2 * np.array([-1, 1, -1j, 1j])
    west, east, south, north = (cells(lon, lat, side, on_earth, step) for step in steps)
    return (west != east) & (south >> 32 != north >> 32)


def _extremes(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    sides = lon, lon + 360 * (lon < 0), lat
    low = [side.min(initial=np.inf) for side in sides]
    return np.array([low, [-side.max(initial=-np.inf) for side in sides]])
