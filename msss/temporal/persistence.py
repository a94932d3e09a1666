"""Errors as a sum of random fields, one for each level in space and each scale in time.

The fields are functions of the seed, the place and the time alone. The part of an error that lasts
is therefore the same on every date, and no draw depends on what else is asked.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from msss.kernels.hashing import compiled_mix, mix
from msss.runtime.compiled import lean_kernel
from msss.temporal.lags import LagSpectrum, correlations, time_scales
from msss.temporal.pyramid import Pyramid, Sites
from msss.temporal.scales import level_variances
from msss.temporal.tile import SETTLING

_SAMPLED = 2000
# A part with less than this share of a place's variance is not worth drawing.
_NEGLIGIBLE = 1e-3


class Asked(NamedTuple):
    """Some places at a time in days, and what is known of them.

    Attributes
    ----------
    records : sparse array
        Gives each place's share in the records of the sites; none, if it has no record.
    counts : ndarray
        How many dates saw it, if it has no record here but has one elsewhere in the series.
    seen : ndarray of bool
        The sites that were seen at this time.
    """

    places: Sites
    day: float
    records: sparse.csr_array
    counts: np.ndarray
    seen: np.ndarray


class ErrorSpectrum:
    """The variance of a window's anomalies by level and time scale, and of its `means` by level."""

    def __init__(
        self, sites: Sites, days: np.ndarray, anomalies: np.ndarray, means: np.ndarray, step: float
    ) -> None:
        self._sites, self._days, self._seen = sites, days, np.isfinite(anomalies)
        pyramid, samples = Pyramid(sites), []
        for values, seen in zip(anomalies, self._seen, strict=True):
            weight = seen.astype(np.float32)[:, None]
            details = pyramid.split(pyramid.fill(np.nan_to_num(values)[:, None], weight))
            levels = zip(details, pyramid.means(weight), pyramid.mass, strict=True)
            pairs = (np.hstack([z, share**2 * mass[:, None] ** 0.5]) for z, share, mass in levels)
            samples.append([pair[:: len(pair) // _SAMPLED + 1].T.copy() for pair in pairs])
        by_level = (np.swapaxes(level, 0, 1) for level in zip(*samples, strict=True))
        spectra = [LagSpectrum.of(days, z, weights, step) for z, weights in by_level]
        self._scales = np.append(time_scales(step, np.ptp(days)), np.inf)
        passing = np.array([spectrum.variances for spectrum in spectra])
        self._variances = np.hstack(
            [passing, level_variances(sites, means[:, None] - means.mean())]
        )
        self._lengths = spectra[0].lengths
        self._cells = [_cells(sites, level) for level in range(len(spectra))]

    def fields(
        self, asked: Asked, count: int, seed: int, with_fast: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return errors that outlast a step, their share of the variance, and perhaps the others.

        Both kinds are (places, count), of unit variance.
        """
        squares = correlations(self._days - asked.day, self._scales[1:]) ** 2
        told = np.hstack([squares, np.log(1 - squares + 1e-9)]).astype(np.float32)
        looks, logs = np.split((asked.records @ sum(map(np.outer, self._seen, told))).T, 2)
        looks[-1] += asked.counts
        unseen = np.exp(logs)
        unseen[-1] *= asked.counts == 0
        fields = np.zeros((2, len(asked.places), count), np.float32)
        totals = np.zeros((2, len(asked.places)))
        for level, variances in enumerate(self._variances):
            keys, up = _cells(asked.places, level)
            parts = self._unknown(variances, looks, unseen)
            if level:
                parts *= (1 - self._share_seen(level, asked.seen, keys, up)) ** SETTLING
                parts[parts < _NEGLIGIBLE * totals.sum(0)] = 0
            sizes = np.sqrt(parts / up.power(2).sum(1)).astype(np.float32)
            for number, scale in enumerate(self._scales):
                totals[min(number, 1)] += parts[number]
                if (number or with_fast) and parts[number].any():
                    # Windows differ in their count of scales, so the lasting one is number 0.
                    name = [seed, level, (number + 1) % len(self._scales)]
                    noise = _noise(keys, asked.day / scale, count, np.random.default_rng(name))
                    _add_read(
                        up.indptr, up.indices, up.data, sizes[number], noise, fields[min(number, 1)]
                    )
        fields /= np.sqrt(totals + 1e-300)[..., None]
        return fields[1], totals[1] / totals.sum(0), fields[0]

    def _unknown(self, variances: np.ndarray, looks: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        """Return the variance at each time scale that a place's own values leave.

        For all scales but the first, `looks` counts the values in reach, and `unseen` is the share
        that they would leave if there were no faster scale.
        """
        parts, faster, faster_left = [np.full(looks.shape[1], variances[0])], 0.0, 0.0
        for number, variance in enumerate(variances[1:]):
            faster += variances[number] * self._lengths[number]
            faster_left += parts[number] * self._lengths[number]
            # Faster scales hide this one. Where they are known too, the two errors cancel.
            hidden = (faster_left / faster) ** 2 / (1 + looks[number] * variance / faster)
            parts.append(variance * (unseen[number] + (1 - unseen[number]) * hidden))
        return np.array(parts)

    def _share_seen(
        self, level: int, seen: np.ndarray, keys: np.ndarray, up: sparse.csr_array
    ) -> np.ndarray:
        """Return how much of a level's cell was seen around each place, which counts as a site."""
        held, from_sites = self._cells[level]
        at = np.searchsorted(held, keys).clip(max=len(held) - 1)
        sums = from_sites.T @ np.column_stack([seen, np.ones(len(seen))])
        some, every = (up @ (sums[at] * (held[at] == keys)[:, None])).T
        return some / np.maximum(every, some + 1)


def lasting_field(places: Sites, variances: np.ndarray, count: int, name: list[int]) -> np.ndarray:
    """Return (places, count) draws of unit variance, shared among the levels as `variances` are."""
    field = np.zeros((len(places), count), np.float32)
    for level, share in enumerate(variances / variances.sum()):
        keys, up = _cells(places, level)
        noise = _noise(keys, 0.0, count, np.random.default_rng([*name, level]))
        sizes = np.sqrt(share / up.power(2).sum(1)).astype(np.float32)
        _add_read(up.indptr, up.indices, up.data, sizes, noise, field)
    return field


def _cells(sites: Sites, level: int) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the numbers of a level's cells around some sites, and the interpolation from them."""
    cells, weights = sites.corners((-(-sites.shape[0] >> level), -(-sites.shape[1] >> level)))
    keys, columns = np.unique(cells.ravel(), return_inverse=True)
    starts = np.arange(0, cells.size + 1, 4)
    up = sparse.csr_array((weights.ravel(), columns, starts), (len(sites), len(keys)))
    # Corners that coincide, at an edge or on a narrow lattice, are one cell.
    up.sum_duplicates()
    return keys, up


def _noise(keys: np.ndarray, time: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (cells, count) noise of unit variance, interpolated between knots at whole times."""
    # Each draw has its knots at other times, so that no time is special.
    knots, between = np.divmod(time + rng.random(count), 1)
    starts = rng.integers(1 << 62, size=count) + knots.astype(np.int64)
    pairs = mix(np.array([starts, starts + 1]).astype(np.uint64))
    weights = np.array([np.cos(between * np.pi / 2), np.sin(between * np.pi / 2)], np.float32)
    noise = np.zeros((len(keys), count), np.float32)
    _add_keyed(mix(keys.astype(np.uint64)), pairs, weights, noise)
    return noise


@lean_kernel
def _add_keyed(cells: np.ndarray, knots: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Add nearly normal numbers, each the sum of the four quarters of a hash."""
    quarters, unit = np.uint64(0x0000FFFF0000FFFF), np.float32(np.sqrt(3) / 65536)
    for cell in range(len(cells)):
        for side in range(2):
            for draw in range(out.shape[1]):
                bits = compiled_mix(cells[cell] + knots[side, draw])
                halves = (bits & quarters) + (bits >> np.uint64(16) & quarters)
                total = np.int32(halves + (halves >> np.uint64(32)))
                out[cell, draw] += weights[side, draw] * unit * np.float32(total - 2 * 65535)


@lean_kernel
def _add_read(
    starts: np.ndarray,
    cells: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
    noise: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the noise, read through a sparse matrix, times each place's size."""
    for place in range(len(out)):
        for entry in range(starts[place], starts[place + 1] if sizes[place] else 0):
            weight, row = weights[entry] * sizes[place], noise[cells[entry]]
            for draw in range(out.shape[1]):
                out[place, draw] += weight * row[draw]
