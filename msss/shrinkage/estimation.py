"""The rounds of sweeps that lead from the data to the variances, and so to a field.

Fine levels are local, so they are estimated from tiles taken as independent problems (a composite
likelihood). Coarse levels are estimated over the whole domain, from the tiles' messages.
"""

import uuid
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from msss.kernels.lattice import INDEX_BITS
from msss.kernels.points import Points
from msss.runtime import parallel, progress
from msss.shrinkage.field import SweepField
from msss.shrinkage.layout import DISTRICT, TILE, Levels
from msss.shrinkage.messages import messages_of_rank, of_parents
from msss.shrinkage.mosaic import Mosaic
from msss.shrinkage.outliers import Doubts
from msss.shrinkage.patches import Job, Patches
from msss.shrinkage.preparation import Prepared
from msss.shrinkage.sweep import Leaves, Message, Sweep, Variances
from msss.shrinkage.tiles import Evidence, solve_tiles, tile_levels
from msss.shrinkage.variances import (
    FIRST_NOISE,
    KnotVariances,
    Sums,
    first_levels,
    level_variance,
    noise_level,
)
from msss.shrinkage.workspace import workspace

_SAMPLED_LEAVES, _MOST_SAMPLED_TILES = 100, 64
_SAMPLE_ROUNDS = 10
# All tiles are swept until the log variances move by less than this, rms: on most fields, once.
# They are swept twice if the leaves are few, or this share of the points is under strict doubt.
_MOST_TILE_ROUNDS, _SETTLED = 3, 1.1
_FEW_LEAVES, _DIRTY = 2048, 0.005
_WHOLE_ROUNDS = 3
# Beyond this, coarse levels are estimated from the districts, whose messages are a quarter as many.
_MOST_TILES_AT_ONCE = 2048
# The sd of the window for local variances, in cells of their level.
_WINDOW = 3.0
# A coarse window spans rough and smooth ground alike, so its factors are raised to this power.
_CONTRAST = 1.8
_STAGE = "variances"


class Start(NamedTuple):
    """One variance for each level and for the noise, which may be another fit's."""

    by_level: np.ndarray
    noise: float
    is_shared: bool = False

    def variances(self, fixed: np.ndarray) -> Variances:
        """Return them as a sweep takes them."""
        noise = Mosaic.uniform(np.full(len(self.by_level), self.noise))
        return Variances(Mosaic.uniform(self.by_level), fixed, noise)


def _tile_of(levels: Levels, first: int, points: Points) -> Points:
    own = slice(*points.codes.searchsorted([first, first + (1 << levels.shift(TILE))]))
    return Points.in_order(points.table[:, own], points.codes[own])


def start_like(other: SweepField, patches: Patches) -> Start:
    """Return the variances of a field whose finest cells are the same size."""
    known, count = other.variances.knots.elsewhere, patches.layout.levels.count
    by_level = known[(np.arange(count) + len(known) - count).clip(0)]
    return Start(by_level, other.variances.place_noise.elsewhere[-1], is_shared=True)


def sampled_start(patches: Patches, fixed: np.ndarray) -> Start:
    """Return the variances that suit an even sample of the tiles."""
    layout, levels = patches.layout, patches.layout.levels
    n_leaves, n_tiles = layout.squares[0].shape[1], layout.squares[TILE].shape[1]
    count = min(-(-_SAMPLED_LEAVES * n_tiles // n_leaves), _MOST_SAMPLED_TILES, n_tiles)
    chosen = layout.squares[TILE][:, (2 * np.arange(count) + 1) * n_tiles // (2 * count)]
    jobs = (
        (partial(_tile_of, levels, code), patches.holding(code))
        for code in levels.codes(chosen, TILE)
    )
    sample, start = list(patches.run(jobs, _STAGE)), Start(first_levels(layout), FIRST_NOISE)
    for _ in range(_SAMPLE_ROUNDS):
        solve = partial(solve_tiles, levels, start.variances(fixed), None)
        found = list(zip(*parallel.map_threads(solve, sample), strict=True))
        knots, noise = map(Evidence.joined, found[:2])
        sums = [np.bincount(knots.keys >> 2 * INDEX_BITS, own, levels.count) for own in knots.sums]
        for level in tile_levels(levels):
            start.by_level[level] = level_variance(start.by_level, level, *(s[level] for s in sums))
        start = Start(start.by_level, noise_level(*noise.sums.sum(axis=1)))
        progress.step(_STAGE)
    return start


def _restored(doubts: Doubts, points: Points) -> tuple[Points, None]:
    doubts.apply(points)
    return points, None


def _tile_round(patches: Patches, variances: Variances, doubts: list[Doubts]) -> tuple[Sums, Sums]:
    """Return the sums for knots and for noise. The doubts are judged, and the points follow."""
    layout, levels = patches.layout, patches.layout.levels
    knots, noise = Sums(layout, tile_levels(levels)), Sums(layout, tile_levels(levels)[-1:])

    def jobs() -> Iterator[Job]:
        for patch in range(len(patches)):
            near = variances.near(patches.box(patch), 0.0)
            yield partial(solve_tiles, levels, near, doubts[patch]), [patch]

    changed = False
    for patch, (of_knots, of_noise, judged) in enumerate(patches.run(jobs(), _STAGE, len(patches))):
        knots.add(of_knots)
        noise.add(of_noise)
        changed |= bool(np.any(judged.out != doubts[patch].out))
        doubts[patch] = judged
    if changed:
        list(patches.revise(lambda patch: partial(_restored, doubts[patch]), _STAGE))
    return knots, noise


def _whole_rounds(
    patches: Patches, knots: KnotVariances, variances: Variances, messages: list[Message]
) -> None:
    layout, levels = patches.layout, patches.layout.levels
    coarse = range(min(levels.kept(messages[0].square[0]), levels.count))
    none = Leaves.none(levels.n_fixed)
    knots.even_out(coarse)
    turns = [(None, 1.0)] * _WHOLE_ROUNDS + [(_WINDOW, 1.0), (_WINDOW, _CONTRAST)]
    for window, power in turns:
        sweep, sums = Sweep(levels, variances, none, messages), Sums(layout, coarse)
        sums.add(Evidence.of_knots(sweep, sweep.evidence(none.table)[0]))
        knots.update(sums, coarse, window, power)
        progress.step(_STAGE)
    knots.even_out(coarse)
    workspace.clear()  # no later sweep is as large


def estimate_field(
    patches: Patches,
    prepared: Prepared,
    start: Start,
    fixed: np.ndarray,
    selected: Callable[[], np.ndarray],
) -> SweepField:
    """Estimate every variance.

    Parameters
    ----------
    patches, prepared
        The data after `prepare`, and its result, whose doubts are decided here.
    start : Start
    fixed : ndarray
        The prior variances of the fixed columns.
    selected : callable
        Gives the knots that the tree search chose. It is called as late as can be.
    """
    layout, levels = patches.layout, patches.layout.levels
    variances, knots = start.variances(fixed), None
    is_dirty = sum(own.strict.sum() for own in prepared.doubts) > _DIRTY * prepared.n_places
    fewest = 1 + (is_dirty or (layout.squares[0].shape[1] <= _FEW_LEAVES and not start.is_shared))
    for turn in range(1, _MOST_TILE_ROUNDS + 1):
        of_knots, of_noise = _tile_round(patches, variances, prepared.doubts)
        knots = knots or KnotVariances(layout, start.by_level, selected())
        change = knots.update(of_knots, tile_levels(levels), _WINDOW)
        occupied = of_noise.values[1] > 0
        variances = Variances(knots.mosaic, fixed, of_noise.noise(levels.count))
        del of_knots, of_noise
        if turn >= fewest and change < _SETTLED:
            break
    assert knots is not None
    name, districts = uuid.uuid4().hex, None
    rank = TILE if layout.squares[TILE].shape[1] <= _MOST_TILES_AT_ONCE else DISTRICT
    if layout.squares[TILE].shape[1] > 1 and levels.kept(rank):
        districts = messages_of_rank(patches, variances, rank, name)
        _whole_rounds(patches, knots, variances, districts)
        if rank < DISTRICT:
            districts = of_parents(layout, variances, districts)

    noise, share, scatter = variances.place_noise, prepared.share, prepared.scatter
    if share and scatter:
        values = noise.values * share.values + scatter.values
        noise = Mosaic(noise.chunks, values, noise.elsewhere * share.elsewhere + scatter.elsewhere)
    typical = np.median(noise.values[occupied]) if occupied.any() else noise.elsewhere[-1]
    return SweepField(patches, variances, noise, float(typical), districts, name)
