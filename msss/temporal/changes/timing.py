"""When the changes happened that a gap hides, going by elapsed time and by the sites around."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msss.runtime.cache import scratch
from msss.temporal.changes.detection import ChangePoints
from msss.temporal.pyramid import Pyramid, Sites

#: A neighbour twice as far away stands for four times the area, and that counts this much.
FADING = 0.35
#: What a change nearby counts for if it was hidden too, beside one whose state was seen.
UNSEEN = 0.01


class Surroundings:
    """Sums over the sites around each, with weights that fall as a power of the distance."""

    def __init__(self, sites: Sites) -> None:
        self._pyramid, self.count = Pyramid(sites), len(sites)

    def sum(self, fields: np.ndarray) -> np.ndarray:
        """Return the weighted sums of (sites, fields) values."""
        means = self._pyramid.means(fields.astype(np.float32))
        return self._pyramid.join(
            [mean * np.float32(FADING**n * (n > 0)) for n, mean in enumerate(means)]
        )

    def sum_of(self, site: np.ndarray, *values: np.ndarray) -> np.ndarray:
        """Return the `sum` of fields that are given at some sites, and are zero at the others."""
        return self.sum(np.column_stack([np.bincount(site, one, self.count) for one in values]))


class Progress(NamedTuple):
    """A row for each `change` and each `date` after its start, up to its end.

    `done` is the expected share of it that has happened by then, and `gradual` the chance that it
    passes through values in between.
    """

    change: np.ndarray
    date: np.ndarray
    done: np.ndarray
    gradual: np.ndarray

    def by_date(self, dates: int) -> Iterator[np.ndarray]:
        """Yield the rows of each date."""
        order = np.argsort(self.date, kind="stable")
        return iter(np.split(order, self.date[order].searchsorted(np.arange(1, dates))))


def progress_of(points: ChangePoints, days: np.ndarray, neighbours: Surroundings) -> Progress:
    """Return how far each change has come on the dates that hide it.

    A like change nearby votes that it has happened from the date which first saw the new state, and
    that it has not up to the date which last saw the old. Elapsed time decides what votes leave.
    """
    lengths = points.end - points.start
    change, firsts = np.repeat(np.arange(len(lengths)), lengths), np.cumsum(lengths) - lengths
    date = points.start[change] + 1 + np.arange(len(change)) - firsts[change]
    progress = Progress(change, date, *np.zeros((2, len(change))))
    ended, starting, midway, _ = votes = _votes(points, progress, len(days), neighbours)
    votes[:3, date == points.end[change]] = 0

    def so_far(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values)
        return (sums - (sums - values)[firsts][change]).clip(0)

    def whole(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, firsts)[change]

    after, before = so_far(ended), (whole(starting) - so_far(starting) + starting).clip(0)
    # Steps that the votes rule out do not count as elapsed time.
    time = np.diff(days)[date - 1] / (after - ended + before + 1)
    done = (after + so_far(time) / whole(time)) / (after + before + 1)
    done = np.where(date == points.end[change], 1, done.clip(0, 1))
    return Progress(change, date, done, (whole(midway) / (whole(ended + starting) + 1)).clip(0, 1))


def _votes(
    points: ChangePoints, progress: Progress, dates: int, neighbours: Surroundings
) -> np.ndarray:
    """Return the like changes around each row that ended, are starting, or both, on its date.

    They count by their sizes, and a vote of 1 is as strong as elapsed time.
    """
    votes, sizes = (
        np.zeros((4, len(progress.date))),
        np.abs(points.size) / np.abs(points.size).max(),
    )
    is_continued = np.append(points.continues[1:], False)
    for date, rows in enumerate(progress.by_date(dates)):
        for sign in (-1, 1):
            asking = rows[sign * points.size[progress.change[rows]] > 0]
            if (
                points.end[progress.change[asking]] - points.start[progress.change[asking]] > 1
            ).any():
                like = np.flatnonzero(
                    (sign * points.size > 0) & (points.start <= date) & (points.end >= date)
                )
                ended, starting = points.end[like] == date, points.start[like] == date
                midway = (ended & is_continued[like]) | (starting & points.continues[like])
                kinds = np.array([ended, starting, midway, ~starting]) * sizes[like]
                sums = neighbours.sum_of(points.site[like], *kinds)
                votes[:, asking] = sums[points.site[progress.change[asking]]].T
    firsts = np.flatnonzero(np.diff(progress.change, prepend=-1))
    around = np.maximum.reduceat(votes[3], firsts)[progress.change]
    return votes / np.maximum(UNSEEN * around, 1e-30)


def unseen_changes(
    points: ChangePoints, progress: Progress, seen: np.ndarray, neighbours: Surroundings
) -> np.ndarray:
    """Return the expected size of a change that a site's own record missed, as (dates, sites).

    The sites around show it: it came and went within the gap, or the gap runs to an end of the
    record.
    """
    gains = np.diff(progress.done, prepend=0)
    firsts = np.diff(progress.change, prepend=-1) > 0
    gains = np.where(firsts, progress.done, gains) * points.size[progress.change]
    moves, since, view = (scratch(seen.shape, alike=3) for _ in range(3))
    for date, rows in enumerate(progress.by_date(len(seen))):
        site, hidden = points.site[progress.change[rows]], ~seen[date]
        witnesses = seen[date].copy()
        witnesses[site] = True
        gain = np.bincount(site, gains[rows], neighbours.count)
        moves[date], witnessed = neighbours.sum(np.column_stack([gain, witnesses])).T
        # Before the first date these rows are still zero.
        since[date] = (since[date - 1] + moves[date]) * hidden
        view[date] = np.maximum(view[date - 1], witnessed) * hidden
    first, last = seen.argmax(0), len(seen) - 1 - seen[::-1].argmax(0)
    until, best = np.zeros((2, neighbours.count), np.float32)
    for date in reversed(range(len(seen))):
        hidden = ~seen[date]
        best, until = np.maximum(best, view[date]) * hidden, until * hidden
        undone = np.clip(since[date], np.minimum(-until, 0), np.maximum(-until, 0))
        missed = np.where(date < first, -until, np.where(date > last, since[date], undone))
        since[date], until = missed / np.maximum(best, 1e-20), until + moves[date]
    return since
