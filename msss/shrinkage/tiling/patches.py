"""Grids that each answer for a box and fade out at its edge, where those behind them take over."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from msss.kernels.splines import NO_STENCILS, PLACE_BITS, F, Splines, at_points, on_pieces
from msss.runtime.compiled import lean_kernel

_NONE = np.zeros(0, F)
# A whole level's grid fades out over its outermost cells, which no data reach.
_LEVEL_FADE = 2.0


class PatchFrame(NamedTuple):
    """Where a patch lies. Lengths are in its own cells.

    Attributes
    ----------
    height : int
        How far its level is above the model's finest.
    origin, shape : ndarray of shape (2,)
        The first cell, and the columns and rows of knots.
    box : ndarray of shape (2, 2)
        The lower and upper corner of what it answers for. Beyond its grid it repeats its edge.
    fade : float
        Its share rises from 0 to 1 over this distance into the box.
    splines, level : Splines and int
        The grids of which it has one, and that one's height among them.
    """

    height: int
    origin: np.ndarray
    shape: np.ndarray
    box: np.ndarray
    fade: float
    splines: Splines
    level: int

    @classmethod
    def of(
        cls, splines: Splines, height: int, finest: int, fade: float | None = None
    ) -> "PatchFrame":
        """Return the frame of one level, whose finest lies at the height `finest`.

        With a `fade` in finest cells it answers for the splines' box. Otherwise it answers for its
        whole grid, or everywhere if it is the coarsest.
        """
        origin, shape = splines.origins[height], splines.shapes[height]
        box = np.array([origin, origin + shape - 2.0])
        if fade:
            box = np.array([splines.low, splines.high + 1]) * 0.5**height
        bounded = splines.n_dims if fade or height < splines.n_levels - 1 else 0
        box[:, bounded:] = [[-np.inf], [np.inf]]
        fade = fade * 0.5**height if fade else _LEVEL_FADE
        return cls(finest + height, origin, shape, box, fade, splines, height)

    @property
    def size(self) -> int:
        """Its number of knots."""
        return self.splines.sizes[self.level]

    def meets(self, box: np.ndarray) -> bool:
        """Return whether it answers for any of a box in the model's finest cells."""
        low, high = self.box * 2.0**self.height
        return bool((low < box[1]).all() and (high > box[0]).all())


class Patch(NamedTuple):
    """Some quantities' (k, m) `grids` in one `frame`."""

    frame: PatchFrame
    grids: np.ndarray


class Claim(NamedTuple):
    """The `rows` of some places that the frame of some `number` answers for, and its `shares`."""

    number: int
    rows: np.ndarray | slice
    shares: np.ndarray
    located: np.ndarray
    stride: int
    stencils: np.ndarray

    def read(self, grid: np.ndarray) -> np.ndarray:
        """Return its part of a grid's values at its rows."""
        values = np.empty(len(self.shares), F)
        at_points(self.located, self.stride, self.stencils, grid, _NONE, values, _NONE)
        return values * self.shares


@lean_kernel
def _take_shares(
    places: np.ndarray,
    corners: np.ndarray,
    scale: float,
    fade: float,
    left: np.ndarray,
    rows: np.ndarray,
    shares: np.ndarray,
    located: np.ndarray,
) -> int:
    """Take a frame's share of what is `left` of each place. List and count those that it has.

    `corners` has the two of the frame's box, its origin, and its last place as `located` counts.
    """
    count = 0
    for row in range(len(left)):
        share = left[row]
        for axis in range(2 if share > 0 else 0):
            cell = places[axis, row] * scale
            inward = min(max(min(cell - corners[0, axis], corners[1, axis] - cell) / fade, 0), 1)
            share *= inward * inward * (3 - 2 * inward)
            place = (cell - corners[2, axis]) * (1 << PLACE_BITS) + 0.5
            located[axis, count] = min(max(place, 0), corners[3, axis])
        if share > 0:
            rows[count], shares[count] = row, share
            left[row] -= share
            count += 1
    return count


def claims(frames: Sequence[PatchFrame], places: np.ndarray) -> Iterator[Claim]:
    """Share out (2, n) places, in the model's finest cells. Each frame takes from what is left."""
    places, left = np.ascontiguousarray(places), np.ones(n := places.shape[1])
    box = np.array([places.min(axis=1, initial=np.inf), places.max(axis=1, initial=-np.inf)])
    for number, frame in enumerate(frames):
        if not frame.meets(box):
            continue
        corners = np.vstack(
            [frame.box, frame.origin, ((frame.shape - 2 << PLACE_BITS) - 1).clip(0)]
        )
        found = np.empty(n, np.int64), np.empty(n), np.empty((2, n), np.int32)
        if count := _take_shares(places, corners, 0.5**frame.height, frame.fade, left, *found):
            rows, shares, located = (np.ascontiguousarray(part[..., :count]) for part in found)
            stride = int(frame.shape[0] * (frame.shape[1] > 1))
            stencils = NO_STENCILS
            if coast := frame.splines.coast:
                cells = places[:, found[0][:count]] * 0.5 ** (frame.height - frame.level)
                located = on_pieces(coast, cells, frame.level, frame.origin, frame.shape)
                stencils = coast.levels[frame.level].stencils
            yield Claim(
                number, rows if count < n else slice(None), shares, located, stride, stencils
            )
            if not left.any():
                return


def read(patches: Sequence[Patch], places: np.ndarray, which: slice = slice(None)) -> np.ndarray:
    """Return some of the quantities at (2, n) places, a row each."""
    out = np.zeros((len(patches[-1].grids[which]), places.shape[1]))
    for claim in claims([patch.frame for patch in patches], places):
        for row, grid in zip(out, patches[claim.number].grids[which], strict=True):
            row[claim.rows] += claim.read(grid)
    return out
