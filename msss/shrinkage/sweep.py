"""One exact solve, of some leaves' points and of messages that stand for other data."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from msss.errors import InputError
from msss.kernels.lattice import INDEX_BITS
from msss.kernels.points import Points, morton_order
from msss.shrinkage import dissection, fronts
from msss.shrinkage.layout import Levels, Square, run_edges
from msss.shrinkage.mosaic import Mosaic
from msss.shrinkage.normals import Draws
from msss.shrinkage.unknown import add_unknown

MEAN = Draws.of(0, 0)
# What a message weighs against a leaf when squares are halved.
_MESSAGE_WEIGHT = 0.25

# Fresh pages cost a fifth of a sweep, so each thread keeps its work array.
_thread = threading.local()


class Variances(NamedTuple):
    """The variances that define the default model, in units of the data's about the fixed columns.

    Attributes
    ----------
    knots : Mosaic
    fixed : ndarray
        Of the fixed columns' coefficients.
    place_noise : Mosaic
        Of a merged point of unit weight, by finest cell.
    """

    knots: Mosaic
    fixed: np.ndarray
    place_noise: Mosaic

    def near(self, box: np.ndarray, margin: float) -> "Variances":
        """Return the part that a task on a box needs; see `Mosaic.near`."""
        return Variances(
            self.knots.near(box, margin), self.fixed, self.place_noise.near(box, margin)
        )


@dataclass(frozen=True, eq=False)
class Leaves:
    """Points grouped by leaf.

    Attributes
    ----------
    table : ndarray of shape (4 + q, n)
        Rows: two lattice coordinates, the square root of the precision, the q fixed columns, and
        the response.
    squares, spans, boxes : ndarray of shape (m, 2), (m, 3) and (m, 4)
        Each leaf's column and row; its start, stop and Morton code; and the box around its points.
    """

    table: np.ndarray
    squares: np.ndarray
    spans: np.ndarray
    boxes: np.ndarray

    @classmethod
    def of(cls, levels: Levels, points: Points, noise: Mosaic) -> "Leaves":
        """Group points whose columns are the covariates and the response."""
        places, codes = points.places, points.codes >> levels.shift(0)
        roots = np.sqrt(points.weights / noise.at(levels.cell_keys(places)))
        edges = run_edges(codes)
        starts = edges[:-1]
        corners = [end.reduceat(places, starts, axis=1) for end in (np.minimum, np.maximum)]
        return cls(
            np.vstack([places, roots, levels.trend_at(places), points.columns]),
            levels.squares(places[:, starts], 0).T,
            np.column_stack([starts, edges[1:], codes[starts]]),
            np.ascontiguousarray(np.vstack(corners).T),
        )

    @classmethod
    def none(cls, n_fixed: int) -> "Leaves":
        """Return no leaves."""
        squares, spans = np.zeros((0, 2), np.int64), np.zeros((0, 3), np.int64)
        return cls(np.zeros((4 + n_fixed, 0)), squares, spans, np.zeros((0, 4)))

    def __getitem__(self, which: slice | np.ndarray) -> "Leaves":
        parts = {name: getattr(self, name)[which] for name in ("squares", "spans", "boxes")}
        return replace(self, **parts)


class Message(NamedTuple):
    """What a square's data says about the coarser knots, with its own finer ones integrated out.

    Attributes
    ----------
    square : tuple
        Its rank, column and row.
    box : ndarray
        Around its points.
    keys : ndarray
        The knots. The fixed columns follow them in the matrix.
    matrix : ndarray
        The rows of a front, packed.
    """

    square: Square
    box: np.ndarray
    keys: np.ndarray
    matrix: np.ndarray


class Sweep:
    """The posterior given some leaves and messages.

    Parameters
    ----------
    levels : Levels
    variances : Variances
    leaves : Leaves
    messages : sequence of Message
    draws : Draws
        What the messages were made for.
    first_level : int
        Coarser knots are left out. There can then be no messages.
    kept : int, optional
        Leave this many levels and the fixed columns unsolved, for `message`.
    asked : ndarray, optional
        A box anywhere in which the result may be wanted. Otherwise it is known at the points only.

    Attributes
    ----------
    keys, prior : ndarray
        The knots and then the fixed columns, and their prior variances.
    """

    def __init__(
        self,
        levels: Levels,
        variances: Variances,
        leaves: Leaves,
        messages: Sequence[Message] = (),
        draws: Draws = MEAN,
        *,
        first_level: int = 0,
        kept: int | None = None,
        asked: np.ndarray | None = None,
    ) -> None:
        self._levels, self._variances, self._draws = levels, variances, draws
        lattice, n_leaves, table = levels.lattice, len(leaves.spans), leaves.table
        shape = lattice.reach, float(lattice.width)
        keys, counts = dissection.knots_touching(leaves.boxes, first_level, levels.count, *shape)
        centres, spans, self._boxes, matrices = leaves.squares, leaves.spans, leaves.boxes, table[2]
        unit = 0 if n_leaves else min(each.square[0] for each in messages)
        if messages:
            ranks, squares = np.hsplit(np.array([each.square for each in messages]), [1])
            sizes = np.array([(len(each.keys), len(each.matrix)) for each in messages])
            starts = np.cumsum(sizes, axis=0) - sizes + [len(keys), 0]
            more = np.column_stack([starts[:, 0], starts[:, 0] + sizes[:, 0], starts[:, 1]])
            spans, counts = np.vstack([spans, more]), np.append(counts, sizes[:, 0])
            centres = np.vstack([centres, (2 * squares + 1) << ranks >> unit + 1])
            self._boxes = np.vstack([leaves.boxes, [each.box for each in messages]])
            keys = np.concatenate([keys, *(each.keys for each in messages)])
            matrices = np.concatenate([each.matrix for each in messages])
        weights, centres = np.ones(len(spans)), np.ascontiguousarray(centres.T)
        weights[n_leaves:] = _MESSAGE_WEIGHT
        side = 0.5 ** levels.level_of(unit)
        self._cuts = cuts = dissection.cut(centres, weights, centres.argsort(kind="stable"), side)

        knots, keys, self._known, discs = dissection.number_knots(keys, *shape)
        tips = np.argsort(cuts.square)[len(spans) - 1 :]
        pairs = np.array([knots, tips.repeat(counts)])
        if asked is not None:
            pairs = np.hstack([pairs, dissection.covering_tips(cuts, discs, asked)])
        self.keys = np.concatenate([keys, -1 - np.arange(levels.n_fixed)])
        self.prior = np.concatenate([variances.knots.at(keys), variances.fixed])
        stays = self.keys < (-levels.n_fixed if kept is None else kept << 2 * INDEX_BITS)
        self._fronts = dissection.list_fronts(cuts, pairs, stays, levels.n_fixed)
        self._offsets, self._length = fronts.allot(cuts, self._fronts, draws.size)
        self._basis = fronts.Basis(discs, lattice.profile, 2 / side)
        points = table[:2], table[3:-1], table[2], table[-1]
        self._inputs = fronts.Inputs(n_leaves, *points, spans, knots, matrices)

    def message(self, square: Square) -> Message:
        """Return what is left on the `kept` variables."""
        work, e, size = self._climbed(), int(self._fronts.n_own[0]), int(self._fronts.starts[1])
        stride, members = size + self._draws.size, self._fronts.members[e:size]
        box = np.concatenate([self._boxes[:, :2].min(axis=0), self._boxes[:, 2:].max(axis=0)])
        matrix = fronts.pack(work[self._offsets[0, 0] :], stride, e, size, stride)
        return Message(square, box, self.keys[members[: -self._levels.n_fixed]], matrix)

    def evidence(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (2, m) means and variances of the variables, and those at some of its points.

        `table` is a part of that of `Leaves`.
        """
        of_variables = np.empty((2, len(self.keys)))
        return of_variables, self._descend(table[:2], table[3:-1], True, of_variables)

    def predict(self, places: np.ndarray, columns: np.ndarray, with_variance: bool) -> np.ndarray:
        """Return a row for each place: the mean and variance, or else the mean or the draws."""
        levels, lattice, mosaic = self._levels, self._levels.lattice, self._variances.knots
        order = morton_order(lattice, places)[0]
        places, columns = places.take(order, axis=1), columns.take(order, axis=1)
        found = self._descend(places, columns, with_variance, np.empty((2, 0)))
        if with_variance or len(self._draws.quantiles):
            prior, shapes = (mosaic.chunks, mosaic.values, mosaic.elsewhere), lattice.shapes
            shape = shapes[: levels.count], lattice.reach, float(lattice.width), lattice.profile
            target = found[1].reshape(-1, 1) if with_variance else found
            add_unknown(places, self._known, prior, *shape, self._draws, target)
        found = found.T if with_variance else found
        out = np.empty(found.shape)
        out[order] = found
        return out

    def _descend(
        self, places: np.ndarray, columns: np.ndarray, with_variance: bool, of_variables: np.ndarray
    ) -> np.ndarray:
        places, n = np.ascontiguousarray(places), places.shape[1]
        tips = dissection.tips_at(self._cuts, places)
        order, edges = dissection.group(tips, len(self._cuts.parent))
        found, out = np.empty((2, *((2, n) if with_variance else (n, self._draws.size))))
        plan = self._cuts, self._fronts, self._offsets, self._basis
        points = places.take(order, axis=1), columns.take(order, axis=1), edges
        fronts.descend(self._climbed(), *plan, *points, with_variance, of_variables, found)
        out[(..., order) if with_variance else order] = found
        return out

    def _climbed(self) -> np.ndarray:
        """Return the thread's work array, holding this sweep's factors."""
        if getattr(_thread, "holds", None) is not self._offsets:
            _thread.holds = None
            if len(getattr(_thread, "work", ())) < self._length:
                _thread.work = np.empty(self._length * 5 // 4)
            plan = self._cuts, self._fronts, self._offsets, self._inputs, self._basis
            if not fronts.climb(_thread.work, *plan, self.keys, self.prior, self._draws):
                raise InputError(
                    "The posterior is singular to rounding. Check for weights or covariates that "
                    "span more than ten orders of magnitude."
                )
            _thread.holds = self._offsets
        return _thread.work
