"""Planes that together cover the Earth, and the share that each has in a place.

Regional data has one plane. Wider data has a belt in longitude and latitude, which keeps the
east-west grain of global fields, and a cap on each pole. Shares change smoothly and add up to 1.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from msss.geo.projections import Projection
from msss.geo.sphere import wrap_longitude

# Degrees: the latitudes between which the belt gives way to a cap, and half the width over which
# the belt's ends overlap. Saved models depend on them.
_CAP_STARTS, _CAP_WHOLE, _SEAM = 56.0, 72.0, 15.0
# How far past its ends the belt takes data. It holds those places already, so more only costs time.
_BELT_MARGIN = 30.0


class Placed(NamedTuple):
    """Some `rows` of a list of places, in order, with a chart's `x`, `y` and a `value` for each.

    A row comes twice if the chart shows its place twice.
    """

    rows: np.ndarray
    x: np.ndarray
    y: np.ndarray
    value: np.ndarray


@dataclass(frozen=True)
class Plane:
    """A projection that answers alone for every place."""

    projection: Projection

    def within(self, lon: np.ndarray, lat: np.ndarray) -> Placed:
        """Return every place, with a share of 1."""
        return Placed(np.arange(len(lon)), *self.coordinates(lon, lat), np.ones(len(lon)))

    def coordinates(self, lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return x and y for places in degrees."""
        x, y = self.projection.forward_many(lon, lat)
        # An azimuthal plane has no image of the one point opposite its centre.
        lost = np.isnan(x)
        if lost.any():
            x[lost], y[lost] = self.projection.forward(lon[lost] + 0.01, lat[lost] * 0.9999)
        return x, y


@dataclass(frozen=True)
class Belt:
    """Degrees east of `center_lon`, and of latitude. It runs on past half a turn each way."""

    center_lon: float

    def within(self, lon: np.ndarray, lat: np.ndarray) -> Placed:
        """Return the places that it has a share in, with that share."""
        x = self._both_ways(lon)
        inside = (np.abs(x) < 180 + _SEAM) & (np.abs(lat) < _CAP_WHOLE)[:, None]
        rows, x = np.nonzero(inside)[0], x[inside]
        y = np.asarray(lat[rows], float)
        along = _ramp(np.abs(x), 180 + _SEAM, 180 - _SEAM)
        return Placed(rows, x, y, along * _ramp(np.abs(y), _CAP_WHOLE, _CAP_STARTS))

    def beyond(self, lon: np.ndarray, lat: np.ndarray) -> Placed:
        """Return the other places, with their distance in the plane from those `within`."""
        x = self._both_ways(lon)
        east, north = np.abs(x) - (180 + _SEAM), np.abs(lat, dtype=float)[:, None] - _CAP_WHOLE
        distance = np.maximum(east, north)
        outside = (distance >= 0) & (distance < _BELT_MARGIN)
        rows = np.nonzero(outside)[0]
        return Placed(rows, x[outside], np.asarray(lat[rows], float), distance[outside])

    def _both_ways(self, lon: np.ndarray) -> np.ndarray:
        x = wrap_longitude(lon, self.center_lon) - self.center_lon
        return np.column_stack([x, x - np.copysign(360, x)])


@dataclass(frozen=True)
class Cap:
    """The azimuthal equidistant plane, in degrees, about the pole at latitude 90 × `sign`."""

    sign: int

    def within(self, lon: np.ndarray, lat: np.ndarray) -> Placed:
        """Return the places that it has a share in, with that share."""
        rows = np.flatnonzero(self.sign * lat > _CAP_STARTS)
        height = self.sign * np.asarray(lat[rows], float)
        return Placed(rows, *polar(lon[rows], height), _ramp(height, _CAP_STARTS, _CAP_WHOLE))

    def beyond(self, lon: np.ndarray, lat: np.ndarray) -> Placed:
        """Return the other places, with their distance in the plane from those `within`."""
        rows = np.flatnonzero(self.sign * lat <= _CAP_STARTS)
        height = self.sign * np.asarray(lat[rows], float)
        return Placed(rows, *polar(lon[rows], height), _CAP_STARTS - height)


Chart = Plane | Belt | Cap


def charts_for(projection: Projection) -> list[Chart]:
    """Return the charts for data whose `fitting_projection` is this."""
    if projection.is_geographic:
        return [Belt(projection.center_lon), Cap(1), Cap(-1)]
    return [Plane(projection)]


def chart_to_record(chart: Chart) -> dict[str, Any]:
    """Return a chart as plain values."""
    if isinstance(chart, Plane):
        return {"kind": "plane"} | chart.projection.to_record()
    return {"kind": "band" if isinstance(chart, Belt) else "cap"} | vars(chart)


def chart_from_record(record: dict[str, Any]) -> Chart:
    """Return the chart of `chart_to_record`."""
    if record["kind"] == "plane":
        return Plane(Projection.from_record(record))
    return Belt(record["center_lon"]) if record["kind"] == "band" else Cap(record["sign"])


def polar(lon: np.ndarray, height: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return x and y on a cap, given the degrees of latitude toward its pole."""
    angle = np.radians(lon, dtype=float)
    return (90 - height) * np.cos(angle), (90 - height) * np.sin(angle)


def _ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    """Rise from 0 to 1 with no kink, so that a blend has a continuous gradient."""
    return np.sin(np.pi / 2 * ((values - zero) / (one - zero)).clip(0, 1)) ** 2
