"""One exact solve, of some leaves' points and of messages that stand for other data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from msss.errors import InputError
from msss.kernels.basis import Basis
from msss.kernels.lattice import INDEX_BITS
from msss.kernels.points import Points, morton_order
from msss.shrinkage import descent, dissection, fronts
from msss.shrinkage.layout import Levels, Square, run_edges
from msss.shrinkage.mosaic import Mosaic
from msss.shrinkage.normals import Draws
from msss.shrinkage.unknown import add_unknown
from msss.shrinkage.windows import MOST_BEYOND
from msss.shrinkage.workspace import NO_FACTORS, workspace

MEAN = Draws.of(0, 0)
# A place's variance is what is left when large covariances cancel. If none is over this many times
# the least noise variance, single precision gives the sd to about one part in a thousand.
_SINGLE_RANGE = 2e3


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
        return Leaves(self.table, self.squares[which], self.spans[which], self.boxes[which])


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
        Over `windows.CLEAR` from the data, it may be wanted `windows.MOST_BEYOND` the box too.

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
            # Plain Python, since most sweeps with messages have only a few.
            rows, start, offset = [], len(keys), 0
            for (rank, column, row), _, own, matrix in messages:
                centre = 2 * column + 1 << rank >> unit + 1, 2 * row + 1 << rank >> unit + 1
                rows.append((*centre, start, start + len(own), offset, len(own)))
                start, offset = start + len(own), offset + len(matrix)
            more = np.array(rows)
            centres = np.concatenate([centres, more[:, :2]])
            spans, counts = (
                np.concatenate([spans, more[:, 2:5]]),
                np.concatenate([counts, more[:, 5]]),
            )
            self._boxes = np.concatenate([leaves.boxes, [each.box for each in messages]])
            keys = np.concatenate([keys, *(each.keys for each in messages)])
            matrices = np.concatenate([each.matrix for each in messages])
        centres, side = np.ascontiguousarray(centres.T), 0.5 ** levels.level_of(unit)
        self._cuts = cuts = dissection.cut(centres, centres.argsort(kind="stable"), side)

        knots, keys, self._known, discs = dissection.number_knots(keys, *shape)
        tips = cuts.square.argsort()[len(spans) - 1 :]
        pairs = np.array([knots, tips.repeat(counts)])
        if asked is not None:
            leaf = 0.5 ** levels.level_of(0)
            boxes = asked + np.outer([0, MOST_BEYOND * leaf], [-1, -1, 1, 1])
            pairs = np.hstack([pairs, dissection.covering_tips(cuts, discs, boxes, leaf / 2)])
        self.keys = np.concatenate([keys, np.arange(-1, -1 - levels.n_fixed, -1)])
        self.prior = np.concatenate([variances.knots.at(keys), variances.fixed])
        stays = self.keys < (-levels.n_fixed if kept is None else kept << 2 * INDEX_BITS)
        starts, n_own, *lists = dissection.list_fronts(cuts, pairs, stays, levels.n_fixed)
        nodes = np.empty((len(n_own), fronts.KEPT + 1), np.int64)
        nodes.T[: fronts.FIRST + 1] = *cuts[:3], starts[:-1]
        nodes[:, fronts.OWN], nodes[:, fronts.SIZE] = n_own, starts[1:] - starts[:-1]
        self._plan = fronts.Plan(nodes, *lists)
        self._needs = fronts.allot(nodes, draws.size, np.zeros(2 * len(nodes) + 2, np.int64))
        self._discs, self._runs_across = discs, 2 / side
        points = table[:2], table[3:-1], table[2], table[-1]
        self._inputs = fronts.TipInputs(n_leaves, *points, spans, knots, matrices)
        # A window is not exact anyway.
        self._may_be_single = bool(n_leaves and messages)

    def message(self, square: Square) -> Message:
        """Return what is left on the `kept` variables."""
        self._climb(NO_FACTORS, self._loosened(square))
        idle, own, size = self._plan.nodes[0, fronts.IDLE : fronts.SIZE + 1].tolist()
        matrix = np.empty((size - own) * (size - own + 1 + 2 * self._draws.size) // 2)
        fronts.pack(workspace.take("fronts", 0), self._plan.nodes, self._draws.size, matrix)
        box = np.concatenate([self._boxes[:, :2].min(axis=0), self._boxes[:, 2:].max(axis=0)])
        members = self._plan.members[own - idle : size - idle - self._levels.n_fixed]
        return Message(square, box, self.keys[members], matrix)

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
        found = self._descend(places, columns, with_variance)
        if with_variance or len(self._draws.quantiles):
            prior, shapes = (mosaic.chunks, mosaic.values, mosaic.elsewhere), lattice.shapes
            shape = shapes[: levels.count], lattice.reach, float(lattice.width), lattice.profile
            target = found[1].reshape(-1, 1) if with_variance else found
            room = np.empty(len(lattice.stencil[0]) * (self._draws.size + 3))
            add_unknown(
                places, self._known, prior, mosaic.fading, *shape, self._draws, room, target
            )
        found = found.T if with_variance else found
        out = np.empty(found.shape)
        out[order] = found
        return out

    def _loosened(self, square: Square) -> np.ndarray:
        """Return the prior variances of a square's own copies of the knots.

        Independent copies of a knot on a border add up to less than the knot over long waves, so
        messages would claim too much. Dividing each variance by the share of the kernel that lies
        inside would mend that if there were data all round. Its square root allows for gaps.
        """
        n_dims, side = self._levels.lattice.n_dims, 0.5 ** self._levels.level_of(square[0])
        inset = side / 2 - abs(
            self._discs[:n_dims] - (np.array(square[1 : 1 + n_dims])[:, None] + 0.5) * side
        )
        within = (0.5 + 0.65 * inset * np.sqrt(self._discs[2])).clip(0.1, 1)
        prior = self.prior.copy()
        prior[: within.shape[1]] /= np.sqrt((within * within * (3 - 2 * within)).prod(axis=0))
        return prior

    def _descend(
        self,
        places: np.ndarray,
        columns: np.ndarray,
        with_variance: bool,
        of_variables: np.ndarray | None = None,
    ) -> np.ndarray:
        places, n, m = np.ascontiguousarray(places), places.shape[1], self._draws.size
        plan, factors, basis = self._plan, self._factors(), self._basis()
        order, edges = dissection.group(dissection.tips_at(self._cuts, places), len(plan.nodes))
        wanted = edges[1:] - edges[:-1] + (of_variables is not None)
        solution = workspace.take("solution", len(self.keys) * (m + 3))
        descent.solve(factors, plan, wanted, m, basis.room, solution)
        asked = (
            plan,
            basis,
            places.take(order, axis=1),
            columns.take(order, axis=1),
            edges,
            solution,
        )
        found, out = np.empty((2, *((2, n) if with_variance else (n, m))))
        if with_variance:
            length, most = self._needs[0], self._needs[3]
            double, single = workspace.take("fronts", length), NO_FACTORS.single
            if len(factors.single):
                double, single = (
                    workspace.take("front", most * (most + 24)),
                    double.view(np.float32),
                )
            spare, variances = workspace.take("moves", 2 * most, np.int64), np.empty(len(self.keys))
            work = fronts.Factors(double, single)
            descent.moments_at(*asked, work, factors, wanted, spare, variances, found)
            if of_variables is not None:
                of_variables[:] = solution[: 4 * len(variances) : 4], variances
        else:
            descent.draws_at(*asked, found)
        out[(..., order) if with_variance else order] = found
        return out

    def _basis(self) -> Basis:
        _, _, to_eliminate, most = self._needs
        room = workspace.take("room", max(to_eliminate, Basis.room_for(most, self._draws.size)))
        moves = 2 * fronts.MOVE * (most + self._draws.size + 1)
        chosen = workspace.take("chosen", moves + len(self.keys), np.int64)
        return Basis(self._discs, self._levels.lattice.profile, self._runs_across, room, chosen)

    def _factors(self) -> fronts.Factors:
        """Return this sweep's factors, which the thread keeps until it makes another's."""
        if workspace.holds is not self._plan:
            workspace.holds = None
            length, single = self._needs[1], self._may_be_single
            if single:
                largest = _SINGLE_RANGE / self._inputs.roots.max() ** 2
                single = self.prior[: -self._levels.n_fixed].max() < largest
            if single:
                room = workspace.take("factors", length // 2)
                factors = NO_FACTORS._replace(single=room.view(np.float32))
                # A small pivot betrays fixed columns that the data can hardly tell apart.
                single = self._climb(factors, self.prior) * largest > 1
            if not single:
                factors = NO_FACTORS._replace(double=workspace.take("factors", length))
                self._climb(factors, self.prior)
            workspace.factors = factors
            workspace.holds = self._plan
        return workspace.factors

    def _climb(self, factors: fronts.Factors, prior: np.ndarray) -> float:
        work, data = workspace.take("fronts", self._needs[0]), (self._inputs, self._basis())
        least = fronts.climb(work, factors, self._plan, *data, self.keys, prior, self._draws)
        if not least:
            raise InputError(
                "The posterior is singular to rounding. Check for weights or covariates that "
                "span more than ten orders of magnitude."
            )
        return least
