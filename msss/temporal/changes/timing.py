"""When the changes happened that a gap hides, going by elapsed time and by the sites around."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msss.runtime.cache import scratch
from msss.temporal.changes.detection import ChangePoints
from msss.temporal.changes.surroundings import Surroundings

#: What a change nearby counts for if it was hidden too, beside one whose state was seen.
UNSEEN = 0.001


class Progress(NamedTuple):
    """A row for each `change` and each `date` after its start, up to its end.

    `done` is the expected share of it that has happened by then, and `gradual` the chance that it
    passes through values in between. If it does, `spread` is the sd of that share.
    """

    change: np.ndarray
    date: np.ndarray
    done: np.ndarray
    gradual: np.ndarray
    spread: np.ndarray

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
    progress = Progress(change, date, *np.zeros((3, len(change))))
    earlier, totals = _runs(points)
    votes = _votes(points, earlier / totals, progress, len(days), neighbours)
    votes[:, date == points.end[change]] = 0
    ended, starting, midway, shares, squares = votes

    def so_far(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values)
        return (sums - (sums - values)[firsts][change]).clip(0)

    def whole(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, firsts)[change]

    after, before = so_far(ended), (whole(starting) - so_far(starting) + starting).clip(0)
    # Steps that the votes rule out do not count as elapsed time.
    time = np.diff(days)[date - 1] / (after - ended + before + 1)
    done = (after + so_far(time) / whole(time)) / (after + before + 1)
    # A gradual change has come as far as those around it that were seen midway.
    share, square = np.array([shares, squares]) / np.maximum(midway, 1e-30)
    scale, trust = (totals / points.size)[change], 2 * midway / (ended + starting + 1)
    trust = trust.clip(max=1)
    done += trust * ((scale * (share - (earlier / totals)[change])).clip(0, 1) - done)
    done = np.where(date == points.end[change], 1, done.clip(0, 1))
    # Untold, it is as uncertain as it can be while two sd on either side stay between the levels.
    told = np.minimum(scale**2 * (square - share**2).clip(0), 1 / 16)
    spread = np.sqrt(trust * told + (1 - trust) * (done * (1 - done) / 2) ** 2)
    gradual = np.maximum.reduceat(2 * midway / (ended + starting + UNSEEN), firsts).clip(max=1)
    return Progress(change, date, done, gradual[change], spread)


def _runs(points: ChangePoints) -> tuple[np.ndarray, np.ndarray]:
    """Return how much of each change's run came before it, and the whole size of that run."""
    run, sums = np.cumsum(~points.continues) - 1, np.cumsum(points.size) - points.size
    return sums - sums[~points.continues][run], np.bincount(run, points.size)[run]


def _votes(
    points: ChangePoints,
    shares: np.ndarray,
    progress: Progress,
    dates: int,
    neighbours: Surroundings,
) -> np.ndarray:
    """Return sums over the like changes around each row, in which 1 is as strong as elapsed time.

    They are of those that ended on its date, that start from it, and that do so midway through a
    run. With the last come the first two powers of the `shares` of their runs that were done.
    """
    votes, is_long = np.zeros((6, len(progress.date))), points.end - points.start > 1
    signs, sizes = np.sign(points.size), np.abs(points.size) / np.abs(points.size).max()
    for date, rows in enumerate(progress.by_date(dates)):
        rows = rows[is_long[progress.change[rows]]]
        for sign in np.unique(signs[progress.change[rows]]):
            like = np.flatnonzero((signs == sign) & (points.start <= date) & (points.end >= date))
            ended, starting = points.end[like] == date, points.start[like] == date
            midway, share = starting & points.continues[like], shares[like]
            # A site that was seen midway votes for both sides, with the changes on both.
            both = midway * (sizes[like] + sizes[like - 1]) / 2
            kinds = np.array([ended, starting, ~starting]) * sizes[like]
            sums = neighbours.sum_of(
                points.site[like], *kinds[:2], both, both * share, both * share**2, kinds[2]
            )
            asking = rows[signs[progress.change[rows]] == sign]
            votes[:, asking] = sums[points.site[progress.change[asking]]].T
    around = np.maximum.reduceat(votes[-1], np.flatnonzero(np.diff(progress.change, prepend=-1)))
    return votes[:-1] / np.maximum(UNSEEN * around[progress.change], 1e-30)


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
    rates, since = scratch(seen.shape, alike=2), scratch(seen.shape, alike=2)
    first, last = seen.argmax(0), len(seen) - 1 - seen[::-1].argmax(0)
    for date, rows in enumerate(progress.by_date(len(seen))):
        rate = np.zeros(neighbours.count)
        if len(rows):
            # Any record that spans this step shows a change that stays. One that passes shows only
            # to a view after it has come, or before it goes.
            site, spans = points.site[progress.change[rows]], (first < date) & (date <= last)
            views = np.column_stack([seen[date], seen[date - 1], spans])
            views[site] = True
            gain = np.bincount(site, gains[rows], neighbours.count)
            gain, after, before, records = neighbours.sum(np.column_stack([gain, views])).T
            rate, rates[date] = gain / np.where(spans, [after, before], records).clip(1e-30)
        since[date] = (since[date - 1] + rate) * ~seen[date]
    until = np.zeros(neighbours.count, np.float32)
    for date in reversed(range(len(seen))):
        until *= ~seen[date]
        undone = np.clip(since[date], np.minimum(-until, 0), np.maximum(-until, 0))
        since[date] = np.where(date < first, -until, np.where(date > last, since[date], undone))
        until += rates[date]
    return since
