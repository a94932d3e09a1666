"""What each square's data says to the rest of the domain.

A square integrates out its own copy of the knots that are small beside it, and passes on a dense
matrix on the hundred or so larger ones. Only the correlation that those small knots carry across
its border is lost, which matters little to anything half a square away.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from msss.kernels.points import Points
from msss.runtime import parallel
from msss.shrinkage.layout import BLOCK, DISTRICT, Layout, Levels, Square, run_edges, spread
from msss.shrinkage.normals import Draws
from msss.shrinkage.patches import Job, Patches
from msss.shrinkage.sweep import MEAN, Leaves, Message, Sweep, Variances

_CACHE_BYTES = 160_000_000


class _Recent:
    """The small squares' messages that this process made last. Any other is made again."""

    def __init__(self) -> None:
        self._lock, self._bytes = threading.Lock(), 0
        self._messages: OrderedDict[Hashable, Message] = OrderedDict()

    def get(self, key: Hashable) -> Message | None:
        with self._lock:
            if key in self._messages:
                self._messages.move_to_end(key)
            return self._messages.get(key)

    def put(self, key: Hashable, message: Message) -> None:
        with self._lock:
            if self._messages.setdefault(key, message) is message:
                self._bytes += message.matrix.nbytes
            while self._bytes > _CACHE_BYTES:
                self._bytes -= self._messages.popitem(last=False)[1].matrix.nbytes


_recent = _Recent()


class Neighbourhood:
    """The points that one task can see, and the messages of its squares up to districts.

    `name` tells this model's messages from all others. Without one they are not remembered.
    """

    def __init__(
        self,
        levels: Levels,
        variances: Variances,
        draws: Draws,
        name: str | None,
        patches: Sequence[Points],
    ) -> None:
        self._levels, self._variances, self._draws = levels, variances, draws
        self._name, self._patches = name and (name, draws.size, draws.seed), patches

    def leaves(self, squares: np.ndarray, rank: int) -> Leaves:
        """Return the points of some (2, m) squares, which are in Morton order."""
        levels = self._levels
        first, tables, codes = levels.codes(squares, rank), [], []
        for points in self._patches:
            own = spread(*points.codes.searchsorted([first, first + (1 << levels.shift(rank))]))
            tables.append(points.table.take(own, axis=1))
            codes.append(points.codes[own])
        points = Points.in_order(np.hstack(tables), np.concatenate(codes))
        return Leaves.of(levels, points, self._variances.place_noise)

    def message(self, square: Square, leaves: Leaves | None = None) -> Message:
        """Return the message of an occupied square, whose `leaves` may be at hand."""
        if self._name and (known := _recent.get((self._name, square))):
            return known
        rank, children = square[0], []
        leaves = leaves or self.leaves(np.array(square[1:])[:, None], rank)
        if rank > BLOCK:
            for start, stop in pairwise(run_edges(leaves.spans[:, 2] >> 2 * (rank - 1))):
                column, row = (leaves.squares[start] >> rank - 1).tolist()
                children.append(self.message((rank - 1, column, row), leaves[start:stop]))
            leaves = leaves[:0]
        parts = self._levels, self._variances, leaves, children, self._draws
        message = Sweep(*parts, kept=self._levels.kept(rank)).message(square)
        if self._name and rank < DISTRICT:
            _recent.put((self._name, square), message)
        return message


def _of_squares(
    levels: Levels,
    variances: Variances,
    draws: tuple[int, int],
    name: str | None,
    squares: list[Square],
    points: Points,
) -> list[Message]:
    own = Neighbourhood(levels, variances, Draws.of(*draws), name, [points])
    return list(map(own.message, squares))


def messages_of_rank(
    patches: Patches, variances: Variances, rank: int, name: str, draws: tuple[int, int] = (0, 0)
) -> list[Message]:
    """Return the message of every tile or district, in one pass. See `Draws.of` for `draws`."""
    layout, levels = patches.layout, patches.layout.levels

    def jobs() -> Iterator[Job]:
        for patch, own in enumerate(patches.split(layout.squares[rank], rank)):
            squares = [(rank, column, row) for column, row in own.T.tolist()]
            near = variances.near(patches.box(patch), 0.0)
            yield partial(_of_squares, levels, near, draws, name, squares), [patch]

    return [each for own in patches.run(jobs(), "summing", len(patches)) for each in own]


def of_parents(
    layout: Layout, variances: Variances, children: list[Message], draws: Draws = MEAN
) -> list[Message]:
    """Return the messages of one rank, from all those of the rank below."""
    levels, rank = layout.levels, children[0].square[0] + 1
    none = Leaves.none(levels.n_fixed)

    def join(which: int) -> Message:
        own = children[slice(*layout.edges[rank][which : which + 2])]
        column, row = layout.squares[rank][:, which].tolist()
        sweep = Sweep(levels, variances, none, own, draws, kept=levels.kept(rank))
        return sweep.message((rank, column, row))

    return parallel.map_threads(join, range(layout.squares[rank].shape[1]))
