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
from msss.shrinkage.patches import Job, Patches
from msss.shrinkage.replicates import merge_replicates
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

_SAMPLED_LEAVES, _MOST_SAMPLED_TILES = 100, 64
_SAMPLE_ROUNDS, _TILE_ROUNDS = 8, 2
_WHOLE_ROUNDS, _LOCAL_WHOLE_ROUNDS = 3, 2
# Beyond this, coarse levels are estimated from the districts, whose messages are a quarter as many.
_MOST_TILES_AT_ONCE = 2048
_STAGE = "variances"


class Start(NamedTuple):
    """The variance of each level and of the noise, the same everywhere."""

    by_level: np.ndarray
    noise: float

    def variances(self, fixed: np.ndarray) -> Variances:
        """Return them as a sweep takes them."""
        noise = Mosaic.uniform(np.full(len(self.by_level), self.noise))
        return Variances(Mosaic.uniform(self.by_level), fixed, noise)


class Replicates(NamedTuple):
    """The number of places, and if rows were merged what that adds to the noise, by finest cell.

    A new observation's variance is `share` times a merged point's, plus `scatter`.
    """

    n_places: int
    share: Mosaic | None
    scatter: Mosaic | None


def _merge(levels: Levels, points: Points) -> tuple[Points, tuple[int, np.ndarray | None]]:
    places, scatter, share = merge_replicates(points)
    return places, (len(places), None if places is points else np.array([share, scatter]))


def _cell_keys(levels: Levels, points: Points) -> np.ndarray:
    return levels.cell_keys(points.places)


def merge(patches: Patches) -> Replicates:
    """Keep one point a place."""
    layout, levels = patches.layout, patches.layout.levels
    counts, parts = zip(*patches.revise(lambda _: partial(_merge, levels), "sorting"), strict=True)
    if all(part is None for part in parts):
        return Replicates(sum(counts), None, None)
    sums = [Sums(layout, range(levels.count - 1, levels.count)) for _ in range(2)]
    for keys, part in zip(patches.each(partial(_cell_keys, levels), "sorting"), parts, strict=True):
        for total, values in zip(sums, (1.0, 0.0) if part is None else part, strict=True):
            total.add(Evidence(keys, np.array(np.broadcast_arrays(values, np.ones(len(keys))))))
    return Replicates(sum(counts), *(total.noise(levels.count) for total in sums))


def _tile_of(levels: Levels, first: int, points: Points) -> Points:
    own = slice(*points.codes.searchsorted([first, first + (1 << levels.shift(TILE))]))
    return Points.in_order(points.table[:, own], points.codes[own])


def start_like(other: SweepField, patches: Patches, fixed: np.ndarray) -> Start:
    """Return the variances of a field whose finest cells are the same size."""
    known, count = other.variances.knots.elsewhere, patches.layout.levels.count
    by_level = known[(np.arange(count) + len(known) - count).clip(0)]
    return Start(by_level, other.variances.place_noise.elsewhere[-1])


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
        solve = partial(solve_tiles, levels, start.variances(fixed))
        knots, noise = map(Evidence.joined, zip(*parallel.map_threads(solve, sample), strict=True))
        sums = [np.bincount(knots.keys >> 2 * INDEX_BITS, own, levels.count) for own in knots.sums]
        for level in tile_levels(levels):
            start.by_level[level] = level_variance(start.by_level, level, *(s[level] for s in sums))
        start = Start(start.by_level, noise_level(*noise.sums.sum(axis=1)))
        progress.step(_STAGE)
    return start


def _tile_round(patches: Patches, variances: Variances) -> tuple[Sums, Sums]:
    layout, levels = patches.layout, patches.layout.levels
    knots, noise = Sums(layout, tile_levels(levels)), Sums(layout, tile_levels(levels)[-1:])

    def jobs() -> Iterator[Job]:
        for patch in range(len(patches)):
            yield partial(solve_tiles, levels, variances.near(patches.box(patch), 0.0)), [patch]

    for of_knots, of_noise in patches.run(jobs(), _STAGE, len(patches)):
        knots.add(of_knots)
        noise.add(of_noise)
    return knots, noise


def _whole_rounds(
    patches: Patches, knots: KnotVariances, variances: Variances, messages: list[Message]
) -> None:
    layout, levels = patches.layout, patches.layout.levels
    coarse = range(min(levels.kept(messages[0].square[0]), levels.count))
    none = Leaves.none(levels.n_fixed)
    knots.even_out(coarse)
    for turn in range(_WHOLE_ROUNDS + _LOCAL_WHOLE_ROUNDS):
        sweep, sums = Sweep(levels, variances, none, messages), Sums(layout, coarse)
        sums.add(Evidence.of_knots(sweep, sweep.evidence(none.table)[0]))
        knots.update(sums, coarse, local=turn >= _WHOLE_ROUNDS)
        progress.step(_STAGE)


def estimate_field(
    patches: Patches,
    replicates: Replicates,
    start: Start,
    fixed: np.ndarray,
    selected: Callable[[], np.ndarray],
) -> SweepField:
    """Estimate every variance.

    Parameters
    ----------
    patches, replicates
        The data after `merge`, and its result.
    start : Start
    fixed : ndarray
        The prior variances of the fixed columns.
    selected : callable
        Gives the knots that the tree search chose. It is called as late as can be.
    """
    layout, levels = patches.layout, patches.layout.levels
    variances, knots = start.variances(fixed), None
    for _ in range(_TILE_ROUNDS):
        of_knots, of_noise = _tile_round(patches, variances)
        knots = knots or KnotVariances(layout, start.by_level, selected())
        knots.update(of_knots, tile_levels(levels), local=True)
        occupied = of_noise.values[1] > 0
        variances = Variances(knots.mosaic, fixed, of_noise.noise(levels.count))
        del of_knots, of_noise
    assert knots is not None
    name, districts = uuid.uuid4().hex, None
    rank = TILE if layout.squares[TILE].shape[1] <= _MOST_TILES_AT_ONCE else DISTRICT
    if layout.squares[TILE].shape[1] > 1 and levels.kept(rank):
        districts = messages_of_rank(patches, variances, rank, name)
        _whole_rounds(patches, knots, variances, districts)
        if rank < DISTRICT:
            districts = of_parents(layout, variances, districts)

    noise, (_, share, scatter) = variances.place_noise, replicates
    if share and scatter:
        values = noise.values * share.values + scatter.values
        noise = Mosaic(noise.chunks, values, noise.elsewhere * share.elsewhere + scatter.elsewhere)
    typical = np.median(noise.values[occupied]) if occupied.any() else noise.elsewhere[-1]
    return SweepField(patches, variances, noise, float(typical), districts, name)
