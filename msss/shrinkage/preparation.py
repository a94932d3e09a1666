"""The points made ready for the sweeps: doubtful ones marked, and replicates merged."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from msss.kernels.points import Points
from msss.shrinkage.layout import DISTRICT, Levels
from msss.shrinkage.mosaic import Mosaic
from msss.shrinkage.outliers import ABSENT, SUSPECT, Doubts, Screening, screen
from msss.shrinkage.patches import Job, Patches
from msss.shrinkage.replicates import in_fixed_order, merge_replicates
from msss.shrinkage.tiles import Evidence
from msss.shrinkage.variances import Sums

# The screen sees this share of a district beyond its patch, so that no feature is cut in two.
_MARGIN = 1 / 16
_STAGE = "screening"


class Prepared(NamedTuple):
    """What preparing found.

    Attributes
    ----------
    n_places : int
    mean_square : float
        Of the responses that are present, by weight.
    sample : Points
        Some rows from before the merging, without suspects or exact copies.
    doubts : list of Doubts
        One for each patch.
    share, scatter : Mosaic or None
        If rows were merged, a new observation's variance is `share` times a merged point's, plus
        `scatter`.
    """

    n_places: int
    mean_square: float
    sample: Points
    doubts: list[Doubts]
    share: Mosaic | None
    scatter: Mosaic | None

    def rescaled(self, factor: float) -> "Prepared":
        """Return the same for responses that have been multiplied by a factor."""
        doubts = [own._replace(values=own.values * factor) for own in self.doubts]
        own, square = self.scatter, factor**2
        scatter = own and Mosaic(own.chunks, own.values * square, own.elsewhere * square)
        return self._replace(mean_square=self.mean_square * square, doubts=doubts, scatter=scatter)


def _ordered(levels: Levels, radius: float, points: Points) -> tuple[Points, None]:
    return in_fixed_order(levels, radius, points), None


def _screen(screening: Screening, box: np.ndarray, own: int, *patches: Points) -> np.ndarray:
    """Return the rows of one patch that the screen marks, over their marks."""
    tables, codes = [], []
    for points in patches:
        inside = ((box[:2] <= points.places.T) & (box[2:] >= points.places.T)).all(axis=1)
        tables.append(points.table[:, inside])
        codes.append(points.codes[inside])
    marks = screen(Points.in_order(np.hstack(tables), np.concatenate(codes)), screening)
    marks = marks[sum(map(len, codes[:own])) :][: len(patches[own])]
    return np.array([np.flatnonzero(marks), marks[marks > 0]])


def _screen_jobs(patches: Patches, screening: Screening) -> Iterator[Job]:
    levels, districts = patches.layout.levels, patches.layout.squares[DISTRICT]
    side, codes = 0.5 ** levels.level_of(DISTRICT), levels.codes(districts, DISTRICT)
    for patch, own in enumerate(patches.split(districts, DISTRICT)):
        around = (own[:, :, None] + np.mgrid[-1:2, -1:2].reshape(2, 1, -1)).reshape(2, -1).clip(0)
        held = levels.codes(around, DISTRICT)
        held = held[codes.take(codes.searchsorted(held), mode="clip") == held]
        reads = patches.holding(held)
        box = patches.box(patch) + _MARGIN * side * np.array([-1, -1, 1, 1])
        yield partial(_screen, screening, box, reads.index(patch)), reads


def _merge(marked: np.ndarray, step: int, points: Points) -> tuple[Points, tuple]:
    marks, extra = np.zeros(len(points), np.int8), None
    marks[marked[0]] = marked[1]
    is_new = np.append(True, np.diff(points.table).any(axis=0))
    some = np.flatnonzero(is_new & (marks < SUSPECT))[::step] if step else np.zeros(0, int)
    sample = points.table[:, some], points.codes[some]
    if merged := merge_replicates(points, marks > 0):
        points, rows, extra = merged.points, marks, np.array([merged.share, merged.scatter])
        marks = np.zeros(len(points), np.int8)
        marks[merged.of_row] = rows
    doubts = Doubts.of(points, marks)
    doubts.apply(points)
    weights = points.weights * (points.weights > ABSENT)
    sums = len(points), weights @ points.columns[-1] ** 2, weights.sum()
    return points, (sums, sample, doubts, extra)


def _cell_keys(levels: Levels, points: Points) -> np.ndarray:
    return levels.cell_keys(points.places)


def prepare(patches: Patches, radius: float, screening: Screening | None, step: int) -> Prepared:
    """Keep one point a place, taking those within `radius` as one, and leave out the suspects.

    One row in `step` goes into the sample, or none if that is 0.
    """
    layout, levels = patches.layout, patches.layout.levels
    list(patches.revise(lambda _: partial(_ordered, levels, radius), _STAGE))
    marked = [np.zeros((2, 0), int)] * len(patches)
    if screening:
        marked = list(patches.run(_screen_jobs(patches, screening), _STAGE, len(patches)))
    merged = patches.revise(lambda patch: partial(_merge, marked[patch], step), _STAGE)
    sums, samples, doubts, extras = zip(*merged, strict=True)
    n_places, squares, weight = np.sum(sums, axis=0)
    found = (
        int(n_places),
        squares / weight,
        Points.in_order(*map(np.hstack, zip(*samples, strict=True))),
        list(doubts),
    )
    if all(extra is None for extra in extras):
        return Prepared(*found, None, None)
    by_cell = [Sums(layout, range(levels.count - 1, levels.count)) for _ in range(2)]
    for keys, extra in zip(patches.each(partial(_cell_keys, levels), _STAGE), extras, strict=True):
        for total, values in zip(by_cell, (1.0, 0.0) if extra is None else extra, strict=True):
            total.add(Evidence(keys, np.array(np.broadcast_arrays(values, np.ones(len(keys))))))
    return Prepared(*found, *(total.noise(levels.count) for total in by_cell))
