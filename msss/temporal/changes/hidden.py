"""What abrupt changes add to a window's values: offsets, and doubt where a gap hides them."""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from msss.runtime.cache import scratch
from msss.temporal.changes.detection import find_change_points
from msss.temporal.changes.surroundings import Surroundings
from msss.temporal.changes.timing import progress_of, unseen_changes
from msss.temporal.persistence import lasting_field
from msss.temporal.pyramid import Sites

# A smaller chance of a change that the site's own record missed is taken for none.
_NEGLIGIBLE = 0.005
# Names of random fields, which no other part of a draw uses.
_WHEN, _WHERE = 1000, 1001


class HiddenChange(NamedTuple):
    """The sites, in rising order, whose state on one date is in doubt.

    Attributes
    ----------
    site : ndarray
    size, done, gradual, spread : ndarray
        The change between the site's values on either side of the gap, the expected share of it
        that has happened, the chance that it passes through values in between, and then that
        share's sd.
    missed_chance, missed_size, missed_sd : ndarray
        The same for a change that only the sites around have shown.
    level_sd : ndarray
        The error of the levels before and after.
    """

    site: np.ndarray
    size: np.ndarray
    done: np.ndarray
    gradual: np.ndarray
    spread: np.ndarray
    missed_chance: np.ndarray
    missed_size: np.ndarray
    missed_sd: np.ndarray
    level_sd: np.ndarray

    @classmethod
    def from_record(cls, record: dict[str, np.ndarray]) -> "HiddenChange":
        """Return a stored one. Without a spread, two sd midway stay between the two levels."""
        return cls(**{"spread": record["done"] * (1 - record["done"]) / 2} | record)

    def among(self, site: np.ndarray) -> tuple[np.ndarray, "HiddenChange"]:
        """Return the positions of those of some sites that are in doubt, and their rows."""
        slots = self.site.searchsorted(site).clip(max=len(self.site) - 1)
        rows = np.flatnonzero(self.site[slots] == site)
        return rows, HiddenChange(*(part[slots[rows]] for part in self))

    def shrunk(self, share: float) -> "HiddenChange":
        """Return the same doubt about changes of which only a share is left."""
        names = "size", "missed_size", "missed_sd", "level_sd"
        return self._replace(**{name: share * getattr(self, name) for name in names})

    def components(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the weights, means and sds of the offset's error, as (4, sites).

        The components are after, midway, before, and in a change that was missed.
        """
        size, done, gradual, spread, chance, missed, missed_sd, sd = (
            part.astype(float) for part in self[1:]
        )
        states = np.array([(1 - gradual) * done, gradual, (1 - gradual) * (1 - done)])
        means = np.array([size * (1 - done), 0 * size, -size * done, missed]) - chance * missed
        sds = np.hypot(sd, [0 * sd, size * spread, 0 * sd, missed_sd])
        return np.vstack([states * (1 - chance), chance]), means, sds

    def errors(self, places: Sites, count: int, seed: int) -> np.ndarray:
        """Return (sites, count) draws of the offset's error at the sites' `places`.

        With one seed, a draw has the same rank at every date, so that it changes once.
        """
        weights, means, sds = (part[..., None] for part in self.components())
        levels = np.arange(max(places.shape).bit_length() + 2)
        # Snow falls on a whole region in one day, but where it lies differs from place to place.
        when = special.ndtr(lasting_field(places, 4.0**levels, count, [seed, _WHEN]))
        where = special.ndtr(lasting_field(places, np.ones(len(levels) - 2), count, [seed, _WHERE]))
        errors, start = np.zeros(when.shape), np.zeros((len(when), 1))
        states = weights[:3] / np.maximum(weights[:3].sum(0), 1e-300)
        way = np.where(self.size < 0, 1, -1)[:, None]
        for weight, mean, sd in zip(states, means, sds, strict=False):
            errors = np.where(when >= start, mean + way * sd * _score(when - start, weight), errors)
            start = start + weight
        return np.where(where < weights[3], means[3] + sds[3] * _score(where, weights[3]), errors)


def _score(rank: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the normal score of a rank that is uniform from 0 to `weight`."""
    return special.ndtri((rank / np.maximum(weight, 1e-300)).clip(1e-6, 1 - 1e-6))


class Changes(NamedTuple):
    """A window's expected `offsets` as (dates, sites), and for each date what is `hidden`.

    The values less the offsets are those of a field that never changed abruptly. `counts` has the
    number of sites whose change each date was the first to see.
    """

    offsets: np.ndarray | None
    hidden: list[HiddenChange | None]
    counts: list[int]

    def removed_from(self, values: np.ndarray) -> np.ndarray:
        """Return the values less the offsets."""
        if self.offsets is None:
            return values
        return np.subtract(values, self.offsets, out=scratch(values.shape, values.dtype))

    def add_to(self, *arrays: np.ndarray) -> None:
        """Add the offsets to some (dates, sites) arrays, in place."""
        for array in arrays if self.offsets is not None else ():
            array += self.offsets


def find_changes(values: np.ndarray, days: np.ndarray, sites: Sites) -> Changes:
    """Return the abrupt changes of (dates, sites) values with NaN gaps."""
    if (points := find_change_points(values, days, sites)) is None:
        return Changes(None, [None] * len(days), [0] * len(days))
    # A small patch says nothing of distant sites, which then cost no time.
    changed = np.unique(points.site)
    tree, reach = KDTree(sites.position[changed], balanced_tree=False), 8 + 2 * len(changed) ** 0.5
    near = np.flatnonzero(
        np.isfinite(tree.query(sites.position, eps=1, distance_upper_bound=reach)[0])
    )
    near = np.union1d(near, changed)
    points, neighbours = (
        points._replace(site=near.searchsorted(points.site)),
        Surroundings(sites[near]),
    )
    progress, seen = progress_of(points, days, neighbours), np.isfinite(values)[:, near]
    missed = unseen_changes(points, progress, seen, neighbours)
    unit = np.abs(points.size).max()
    powers = neighbours.sum_of(points.site, *(np.abs(points.size / unit) ** n for n in (1, 2, 3)))
    mean, square = (powers[:, 1:] / np.maximum(powers[:, :1], 1e-30)).T
    usual, variety = unit * np.maximum(mean, 1e-9), unit * np.sqrt((square - mean**2).clip(0))

    counts = np.bincount(points.end[~points.continues], minlength=len(days))
    offsets, settled = scratch(values.shape), np.zeros(len(near))
    changes = Changes(offsets, [], counts.tolist())
    for date, rows in enumerate(progress.by_date(len(days))):
        change = progress.change[rows]
        is_over = points.end[change] == date
        settled[points.site[change[is_over]]] += points.size[change[is_over]]
        rows, change = rows[~is_over], change[~is_over]
        size, done, *_ = state = np.zeros((4, len(near)))
        state[:, points.site[change]] = points.size[change], *(part[rows] for part in progress[2:])
        chance = np.minimum(np.abs(missed[date]) / usual, 1)
        chance[chance < _NEGLIGIBLE] = 0
        missed_size = np.sign(missed[date]) * np.maximum(np.abs(missed[date]), usual)
        offsets[date, near] = settled + size * done + chance * missed_size
        doubted = np.flatnonzero((size != 0) | (chance > 0))
        parts = *state, chance, missed_size, variety, np.sqrt(points.noise) * (size != 0)
        hidden = HiddenChange(near[doubted], *(part[doubted].astype(np.float32) for part in parts))
        changes.hidden.append(hidden if len(doubted) else None)
    return changes
