"""Matchups: the rows of two sources that lie nearest each other, and how they differ."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from msss.data.sources import SAME_SIZE
from msss.fit.sources.variogram import Variogram

# The most rows whose neighbours are looked for, for matchups and for any other purpose.
_MOST_PAIRS, _CENTRES = 12_000, 1000
# So many steps from one epoch to the next show how a field changes.
_CHANGES = 8
_NEIGHBOURS, _MOST_AVERAGED = 12, 256
#: Fewer rows or pairs than this say nothing of a variance.
FEWEST = 30
# The radius of a disc of unit area.
_RADIUS = np.pi**-0.5


@dataclass(frozen=True, eq=False)
class Sample:
    """Some rows of one source, in the order of their epochs.

    Attributes
    ----------
    points : ndarray of shape (n, 4)
        Their places in space and, as a distance, their time within the epoch.
    epochs : ndarray
    values : ndarray
        On the model's scale.
    covariates : ndarray of shape (n, q)
    footprint : float
    area : float
        The ground that each row has to itself where the source is complete, or 0 for points.
    reach : float
        More than the distance between any two points.
    """

    points: np.ndarray
    epochs: np.ndarray
    values: np.ndarray
    covariates: np.ndarray
    footprint: float
    area: float
    reach: float

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray, epochs: np.ndarray) -> "Sample":
        """Return some rows, as if they were of other `epochs`."""
        parts = {name: getattr(self, name)[rows] for name in ("points", "values", "covariates")}
        return replace(self, epochs=epochs, **parts)

    def with_footprint(self, footprint: float) -> "Sample":
        """Return the sample with another footprint."""
        return self if footprint == self.footprint else replace(self, footprint=footprint)

    def spread(self, count: int) -> np.ndarray:
        """Return the positions of at most so many rows, from all over the sample."""
        if len(self) <= count:
            return np.arange(len(self))
        return np.sort(np.random.default_rng(0).choice(len(self), count, replace=False))

    @cached_property
    def tree(self) -> KDTree:
        """A search tree in which each epoch lies out of reach of the others."""
        data = np.column_stack([self.points, 2 * self.reach * self.epochs])
        return KDTree(data, balanced_tree=False, compact_nodes=False)

    def near(self, points: np.ndarray, count: int, within: float = np.inf) -> list[np.ndarray]:
        """Return the distances and positions of the rows nearest some of another `tree`'s data.

        Where there are fewer, the distance is infinite and the position 0.
        """
        bound = min(within, self.reach)
        distances, rows = self.tree.query(points, range(1, count + 1), distance_upper_bound=bound)
        return [distances, rows % len(self)]

    def variogram(self) -> Variogram | None:
        """Return the variogram within epochs, if there are enough rows for one."""
        centres = self.spread(_CENTRES)
        distances, near = self.near(self.tree.data[centres], _NEIGHBOURS + 1)
        is_apart = (distances > 1e-7 * self.reach) & np.isfinite(distances)
        if is_apart.any(1).sum() < FEWEST / 3:
            return None
        nearest = np.where(is_apart, distances, np.inf).min(1)
        steps = np.bincount(self.epochs).max() ** np.random.default_rng(0).random(near.shape)
        others = np.hstack([near, (centres[:, None] + steps.astype(int)) % len(self)])
        lags = np.linalg.norm(self.tree.data[others] - self.tree.data[centres, None], axis=2)
        used = np.hstack([is_apart, np.ones_like(is_apart)])
        used &= (lags > 1e-7 * self.reach) & (lags < self.reach)
        changes = (self.values[others] - self.values[centres, None])[used]
        spacing = np.quantile(nearest[np.isfinite(nearest)], 0.25)
        return Variogram.of(lags[used], changes, spacing, self.reach / 2)


class Matchups(NamedTuple):
    """Pairs of a source's value and an anchor's, either of which may be a mean over a footprint.

    Attributes
    ----------
    points, values : ndarray of shape (2, n, 4) and (2, n)
        The source's, and then the anchor's.
    epochs : ndarray
    covariates : ndarray of shape (n, q)
        The source's less the anchor's.
    counts : ndarray of shape (2, n)
        How many rows each value is the mean of.
    mismatch : ndarray
        The variance of the difference that comes of the two not seeing the same ground.
    are_collocated : bool
        Whether they see the same ground, as nearly as their footprints allow.
    """

    points: np.ndarray
    values: np.ndarray
    epochs: np.ndarray
    covariates: np.ndarray
    counts: np.ndarray
    mismatch: np.ndarray
    are_collocated: bool


def differences(pairs: Matchups, like: Sample) -> Sample:
    """Return the differences of some pairs, as a sample `like` one of theirs."""
    values = pairs.values[0] - pairs.values[1]
    return replace(like, points=pairs.points[0], epochs=pairs.epochs, values=values)


def change_variogram(sample: Sample, field: Variogram) -> Variogram:
    """Return the variogram of what is new in a field at each epoch: all of it, if there is one."""
    earlier, later, links = across_epochs(sample, sample, _CHANGES)
    pairs = match(earlier, later, field) if links.size else None
    if not (pairs and pairs.are_collocated and (found := differences(pairs, sample).variogram())):
        return field
    return Variogram(found.nugget / 2, found.lengths, found.sills / 2)


def match(source: Sample, anchor: Sample, field: Variogram) -> Matchups | None:
    """Pair each row of the coarser with those under its footprint, or else the nearest of each."""
    is_swapped = anchor.footprint > SAME_SIZE * source.footprint
    coarse, fine = (anchor, source) if is_swapped else (source, anchor)
    radius = max(_RADIUS * coarse.footprint, 1e-7 * coarse.reach)
    full = coarse.footprint**2 / fine.area if fine.area else 1.0
    is_coarser = coarse.footprint > SAME_SIZE * fine.footprint
    count = min(int(1.3 * full) + 2, _MOST_AVERAGED) if is_coarser else 1
    rows = coarse.spread(_MOST_PAIRS * 4 // (count + 3))
    distances, near = fine.near(coarse.tree.data[rows], count, radius)
    inside = np.isfinite(distances)
    if are_collocated := inside[:, 0].sum() >= min(FEWEST, len(fine) / 2, len(coarse) / 2):
        rows, near, inside = (part[inside[:, 0]] for part in (rows, near, inside))
        unseen = (1 - inside.sum(1) / min(full, count)).clip(0) if fine.area else 1 / inside.sum(1)
        mismatch = unseen * is_coarser * detail(field, coarse.footprint)
    else:
        rows, near, mismatch = _mutually_nearest(coarse, fine, field)
        inside = np.ones(near.shape, bool)
    if not len(rows):
        return None
    counts, order = inside.sum(1), slice(None, None, -1 if is_swapped else 1)

    def both(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        means = np.einsum("nk,nk...->n...", inside / counts[:, None], theirs[near])
        return np.array([ours[rows], means])[order]

    return Matchups(
        both(coarse.points, fine.points),
        both(coarse.values, fine.values),
        coarse.epochs[rows],
        np.subtract(*both(coarse.covariates, fine.covariates)),
        np.array([np.ones(len(rows)), counts])[order],
        mismatch,
        bool(are_collocated),
    )


def detail(field: Variogram, footprint: float) -> float:
    """Return the variance of a field within a square footprint."""
    # The deciles of the distance between two points of a unit square.
    lags = footprint * np.array([0.13, 0.24, 0.33, 0.40, 0.48, 0.55, 0.62, 0.70, 0.80, 0.94])
    return float(field.signal(lags).mean())


def _mutually_nearest(
    one: Sample, other: Sample, field: Variogram
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows of two samples that are each other's nearest, and their mismatch."""
    near = np.unique(other.near(one.tree.data[one.spread(_CENTRES * 3)], 1)[1])
    # Two steps to and fro lead from anywhere to where the samples meet.
    distances, rows = one.near(other.tree.data[near], 1)
    rows = np.unique(rows[np.isfinite(distances)])
    distances, near = other.near(one.tree.data[rows], 1)
    is_mutual = np.isfinite(distances[:, 0])
    is_mutual &= one.near(other.tree.data[near[:, 0]], 1)[0][:, 0] > distances[:, 0] / 1.1
    return rows[is_mutual], near[is_mutual], 2 * field.signal(distances[is_mutual, 0])


def seen_footprint(source: Sample, anchor: Sample, source_noise: float, noise: float) -> float:
    """Return a source's footprint: the width of the anchor's means that it follows best.

    That is wider than its pixels if it is a coarse product on a fine grid, or in a table.
    """
    rows = source.spread(_CENTRES // 2)
    distances, near = anchor.near(source.tree.data[rows], 1)
    spacing = np.median(anchor.near(anchor.tree.data[anchor.spread(FEWEST)], 2)[0][:, 1])
    is_close = (distances[:, 0] < spacing) & np.isfinite(spacing)
    misses = (source.values[rows] - anchor.values[near[:, 0]])[is_close]
    if len(misses) < FEWEST or misses.var() < 2 * noise + source_noise * (source.area > 0):
        return source.footprint
    rows = rows[is_close]
    distances, near = anchor.near(source.tree.data[rows], _MOST_AVERAGED, 12 * spacing)
    # Only rows that the anchor surrounds can tell.
    counts = np.array([1, 4, 9, 16, 25, 36, 49, 64, 100, 144, 256])
    is_inside = distances[:, counts - 1] < 1.3 * _RADIUS * spacing * np.sqrt(counts + 1)
    counts = counts[: np.cumprod(is_inside.sum(0) >= FEWEST).sum()]
    if len(counts) < 2:
        return source.footprint
    used = is_inside[:, len(counts) - 1] & is_inside[:, 0]
    means = anchor.values[near[used]].cumsum(1)[:, counts - 1] / counts
    misses = source.values[rows[used], None] - means
    squares = (misses - misses.mean(0)) ** 2
    best = np.argmin(squares.mean(0) - noise / counts)
    gains = squares[:, 0] - squares[:, best]
    # Any mean is closer by the noise that it averages away.
    if gains.mean() - noise <= 3 * gains.std() / np.sqrt(len(gains)) + noise / 2:
        return source.footprint
    width = float(np.median(distances[used, counts[best] - 1]) / _RADIUS)
    follows = squares[:, best].mean() < source.values[rows[used]].var()
    return width if follows and width > SAME_SIZE * source.footprint else source.footprint


def across_epochs(source: Sample, anchor: Sample, most: int) -> tuple[Sample, Sample, np.ndarray]:
    """Return two samples anew, with an epoch for each time that one follows the other.

    With them come those (2, n) pairs of their epochs.
    """
    ours, theirs = np.unique(source.epochs), np.unique(anchor.epochs)
    merged = np.union1d(ours, theirs)
    steps = np.hstack([[merged[:-1], merged[1:]], [merged[1:], merged[:-1]]])
    links = steps[:, np.isin(steps[0], ours) & np.isin(steps[1], theirs)]
    links = links[:, np.argsort(links.sum(0), kind="stable")]
    # In runs, so that a step forward in time goes with one back, and a trend cancels.
    links = links[:, np.arange(links.shape[1]) // 4 % (links.shape[1] // most + 1) == 0]

    def linked(sample: Sample, epochs: np.ndarray) -> Sample:
        starts, ends = sample.epochs.searchsorted([epochs, epochs + 1])
        rows = np.concatenate([np.zeros(0, int), *map(np.arange, starts, ends)])
        return sample.take(rows, np.arange(len(epochs)).repeat(ends - starts))

    return linked(source, links[0]), linked(anchor, links[1]), links
