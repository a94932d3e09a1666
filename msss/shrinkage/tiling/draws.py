"""Joint draws of the field about its mean, solved only on the tiles that some places need.

The coarsest tier is drawn first, and each tile is then drawn given the levels above it.
"""

from collections import defaultdict
from functools import partial

import numpy as np

from msss.kernels.splines import F
from msss.runtime import parallel, progress
from msss.shrinkage.tiling import patches
from msss.shrinkage.tiling.first_pass import Tile
from msss.shrinkage.tiling.layout import BLOCK_HEIGHT
from msss.shrinkage.tiling.patches import Claim, Patch, PatchFrame
from msss.shrinkage.tiling.second_pass import at_block_knots, with_base
from msss.shrinkage.uncertainty import DRAW_TOLERANCE

_DRAWS_AT_ONCE = 64
# What a tile's frame answers for: its height above the tile's finest level, and its claim.
Asked = list[tuple[int, Claim]]


def _needed(tiles: list[Tile], asked: set[int]) -> list[int]:
    """Return the tiles that are asked for or that lie over one that is, coarse ones first."""
    needed: list[int] = []
    boxes: list[tuple[int, np.ndarray]] = []
    for number, tile in enumerate(tiles):
        finest, frames = tile.problem.finest, tile.base_frames()
        under = (box for height, box in boxes if height < finest)
        if number in asked or any(frame.meets(box) for box in under for frame in frames):
            splines = tile.problem.splines
            box = np.array([axis[[0, -1]] + 0.5 for axis in splines.axes(BLOCK_HEIGHT)]).T
            boxes.append((finest, box * 2.0 ** (finest + BLOCK_HEIGHT)))
            needed.append(number)
    return needed[::-1]


def _draw_tile(
    tile: Tile, asked: Asked, bases: list[Patch], seeds: list[int], out: np.ndarray
) -> list[Patch]:
    """Add a tile's part of some draws to the columns of `out`, and return its own base patches."""
    (problem, system), frames = tile.system(), tile.base_frames()
    splines, roots = problem.splines, np.sqrt(system.weights)
    base = None if tile.core is None else at_block_knots(bases, splines, problem.finest)
    found = [Patch(frame, np.empty((len(seeds), frame.size), F)) for frame in frames]

    def draw(number: int) -> None:
        of_knots, of_points = problem.normals(seeds[number])
        if base is not None:
            of_points -= roots * problem.read(splines.finer(base[number], 0, BLOCK_HEIGHT))
        totals = system.error(of_knots, of_points, DRAW_TOLERANCE * len(problem))
        grids = splines.split(totals if base is None else with_base(splines, totals, base[number]))
        for height, claim in asked:
            out[number, claim.rows] += claim.read(grids[height])
        for frame, kept in found:
            kept[number] = grids[frame.height - problem.finest]

    parallel.run([partial(draw, number) for number in range(len(seeds))], len(system.prior))
    return found


def draw_errors(tiles: list[Tile], places: np.ndarray, seeds: list[int]) -> np.ndarray:
    """Return a column for each seed, at (2, n) places in finest cells."""
    owners: list[tuple[int, int]] = []
    frames: list[PatchFrame] = []
    for number, tile in enumerate(tiles):
        owners += [(number, height) for height in range(len(tile.frames()))]
        frames += tile.frames()
    asked: dict[int, Asked] = defaultdict(list)
    for claim in patches.claims(frames, places):
        number, height = owners[claim.number]
        asked[number].append((height, claim))
    needed, out = _needed(tiles, set(asked)), np.zeros((len(seeds), places.shape[1]))
    for start in progress.track(range(0, len(seeds), _DRAWS_AT_ONCE), "drawing"):
        some = slice(start, start + _DRAWS_AT_ONCE)
        bases: list[tuple[int, Patch]] = []
        for number in needed:
            tile = tiles[number]
            above = [patch for finest, patch in bases if finest > tile.problem.finest]
            found = _draw_tile(tile, asked[number], above, seeds[some], out[some])
            if tile.problem.finest:
                bases[:0] = [(tile.problem.finest, patch) for patch in found]
    return out.T
