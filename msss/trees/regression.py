"""A least-squares fit that knows what adding or dropping any column would do, from Gram entries."""

from functools import partial

import numpy as np
from scipy import linalg

from msss import parallel
from msss.trees import updates
from msss.trees.updates import BLOCK, PIVOT_TOLERANCE, SparseRows

_DRIFT_TOLERANCE = 1e-8
_MAX_PENDING = 96
_OPENED_AT_ONCE, _SOLVED_A_TASK = 256, 64
# Rows of a dense inverse that one thread works on.
ROWS_A_TASK = 512


def padded(array: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    """Return `array` if it has `length` rows, else a copy with room to spare."""
    if len(array) >= length:
        return array
    longer = np.full((length + length // 2, *array.shape[1:]), fill, array.dtype)
    longer[: len(array)] = array
    return longer


class Regression:
    """Least squares under rank-1 updates.

    Columns come in families of consecutive indices, which can move together. Only open families
    are kept up to date, and a column must be in an open family to enter the model.

    Parameters
    ----------
    total : float
        The response's sum of squares.
    family_size : int
        Columns in a family, at most 4.

    Attributes
    ----------
    rss : float
        The residual sum of squares.
    coefficient, correlation : ndarray
        For each column, its coefficient if it is in, and its product with the residual if not.
    residual_gram, inverse_gram : ndarray
        For each family, the block of K'(I - P)K among members out, and of (K'K)⁻¹ among those in.
        Only upper triangles are kept up to date.
    slot : ndarray
        Each column's position in `members`, or -1.
    """

    def __init__(self, total: float, family_size: int) -> None:
        self.total = self.rss = total
        self.family_size = family_size
        self.n_columns = self.size = self._n_pending = 0
        spans, links = np.zeros((0, 4), np.int64), np.zeros((0, 2), np.uint32)
        self.gram, self._n_entries = (
            SparseRows(spans, np.zeros(0, np.uint32), np.zeros(0), links),
            1,
        )
        self.diagonal, self.cross = np.zeros(0), np.zeros(0)
        self.coefficient, self.correlation = np.zeros(0), np.zeros(0)
        self.slot, self.is_open = np.zeros(0, np.int64), np.zeros(0, bool)
        self.residual_gram = np.zeros((0, family_size, family_size))
        self.inverse_gram = np.zeros((0, family_size, family_size))
        self._members = np.zeros(0, np.int64)
        self._base, self._pending = np.zeros((0, 0)), np.zeros((_MAX_PENDING, 0))
        self._scales = np.zeros(_MAX_PENDING)

    @property
    def members(self) -> np.ndarray:
        """The columns in the model."""
        return self._members[: self.size]

    def columns_of(self, families: np.ndarray) -> np.ndarray:
        """Return the columns of families, in one flat array."""
        return (families[:, None] * self.family_size + np.arange(self.family_size)).ravel()

    def reserve(self, n_columns: int) -> None:
        """Make room for columns up to `n_columns`, a whole number of families."""
        self.n_columns = n_columns
        if n_columns <= len(self.slot):
            return
        self.gram = self.gram._replace(spans=padded(self.gram.spans, n_columns))
        self.slot = padded(self.slot, n_columns, -1)
        for name in ("diagonal", "cross", "coefficient", "correlation"):
            setattr(self, name, padded(getattr(self, name), n_columns))
        for name in ("is_open", "residual_gram", "inverse_gram"):
            setattr(self, name, padded(getattr(self, name), len(self.slot) // self.family_size))

    def define(
        self,
        columns: np.ndarray,
        cross: np.ndarray,
        counts: np.ndarray,
        partners: np.ndarray,
        values: np.ndarray,
    ) -> None:
        """Record columns' products with the response and with other columns.

        `partners` and `values` list the columns' entries end to end. A row of `counts` gives a
        column's number of leading entries that its partners will not repeat, then its total.
        """
        stop = self._n_entries + len(values)
        self.gram = SparseRows(self.gram.spans, *(padded(part, stop) for part in self.gram[1:]))
        entries = columns, counts, partners, values
        updates.append_rows(self.gram, self._n_entries, *entries, self.diagonal)
        self.cross[columns], self._n_entries = cross, stop

    def define_dense(self, cross: np.ndarray, gram: np.ndarray) -> None:
        """Record the first columns from their whole Gram matrix."""
        columns, counts = np.arange(len(cross)), np.tile([0, len(cross)], (len(cross), 1))
        self.define(columns, cross, counts, np.tile(columns, len(cross)), gram.flatten())

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the dense Gram entries between two sets of defined columns."""
        position = np.full(len(self.slot), -1)
        position[columns] = np.arange(len(columns))
        return updates.entries_with(self.gram, rows, position, len(columns))

    def dense_gram(self, columns: np.ndarray) -> np.ndarray:
        """Return the Gram matrix of some defined columns."""
        return self.entries(columns, columns)

    def conditional(self, columns: np.ndarray, group: int) -> tuple[np.ndarray, np.ndarray]:
        """Return K'(I - P)K for each `group` consecutive columns, and every column's K'r."""
        entries = updates.entries_with(self.gram, columns, self.slot, self.size)
        n_groups = len(columns) // group
        raw = self.dense_gram(columns).reshape(n_groups, group, n_groups, group)
        explained = updates.explained_blocks(entries, group, *self._inverse())
        fitted = np.einsum("ij,j->i", entries, self.coefficient[self.members])
        return np.einsum("iaib->iab", raw) - explained, self.cross[columns] - fitted

    def open(self, families: np.ndarray) -> None:
        """Start keeping families up to date."""
        step = _OPENED_AT_ONCE // self.family_size
        for batch in (families[at : at + step] for at in range(0, len(families), step)):
            columns = self.columns_of(batch)
            blocks, self.correlation[columns] = self.conditional(columns, self.family_size)
            self.residual_gram[batch] = blocks
        self.is_open[families] = True

    def is_independent(self, column: int) -> bool:
        """Return whether a column of an open family could enter the model."""
        family, member = divmod(column, self.family_size)
        return self.residual_gram[family, member, member] > PIVOT_TOLERANCE * self.diagonal[column]

    def toggle(self, columns: np.ndarray) -> None:
        """Drop each of `columns` that is in the model and add each that is not, in order."""
        for at in range(0, len(columns), BLOCK):
            self._toggle_block(columns[at : at + BLOCK])

    def move_to(self, columns: np.ndarray) -> None:
        """Make the model just these defined columns."""
        entering = np.setdiff1d(columns, self.members)
        families = np.unique(entering // self.family_size)
        self.toggle(np.setdiff1d(self.members, columns))
        self.open(families[~self.is_open[families]])
        self.toggle(entering)

    def refactor(self) -> None:
        """Compute everything afresh from the Gram entries, removing the drift of updates."""
        members = self.members
        factor = linalg.cho_factor(self.dense_gram(members))
        inverse = linalg.cho_solve(factor, np.eye(self.size))
        self._base[: self.size, : self.size] = (inverse + inverse.T) / 2
        self._pending[:], self._n_pending = 0.0, 0
        self.coefficient[:], self.inverse_gram[:] = 0.0, 0.0
        self.coefficient[members] = linalg.cho_solve(factor, self.cross[members])
        self.rss = self.total - self.coefficient[members] @ self.cross[members]
        family, member = np.divmod(members, self.family_size)
        a, b = np.nonzero(family[:, None] == family)
        self.inverse_gram[family[a], member[a], member[b]] = inverse[a, b]
        self.open(np.flatnonzero(self.is_open))

    def inverse(self) -> np.ndarray:
        """Return the inverse of the members' Gram matrix, as a view."""
        if self._n_pending:
            apply = partial(updates.apply_pending, *self._inverse(), self.size)
            parallel.map_slices(lambda rows: apply(rows.start, rows.stop), self.size, ROWS_A_TASK)
        self._pending[:], self._n_pending = 0.0, 0
        return self._base[: self.size, : self.size]

    def solve(self, right: np.ndarray) -> np.ndarray:
        """Solve the members' Gram matrix for columns of `right`, refining away any drift."""
        inverse, members = self.inverse(), self.members
        solution = np.empty_like(right)

        def solve_some(some: slice) -> None:
            first = inverse @ right[:, some]
            residual = right[:, some].copy()
            for at in range(0, first.shape[1], BLOCK):
                part, vectors = first[:, at : at + BLOCK], np.zeros((self.n_columns, BLOCK))
                vectors[members, : part.shape[1]] = part
                products = updates.multiply(self.gram, self.is_open, self.family_size, vectors)
                residual[:, at : at + BLOCK] -= products[members, : part.shape[1]]
            solution[:, some] = first + inverse @ residual

        parallel.map_slices(solve_some, right.shape[1], _SOLVED_A_TASK)
        return solution

    def _inverse(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._base, self._pending, self._scales[: self._n_pending]

    def _toggle_block(self, columns: np.ndarray) -> None:
        self._make_room()
        directions, scales = np.zeros((self.n_columns, BLOCK)), np.zeros(BLOCK)
        for step, column in enumerate(columns.tolist()):
            model = self.slot, self.members, self.diagonal[column], *self._inverse()
            scales[step] = updates.direction_of(self.gram, column, *model, directions[:, step])
            self._scales[self._n_pending] = scales[step]
            self._n_pending += 1
            if self.slot[column] >= 0:
                self._release(self.slot[column])
            else:
                self.slot[column], self._members[self.size] = self.size, column
                self.size += 1

        products = updates.multiply(self.gram, self.is_open, self.family_size, directions)
        tracked = self.correlation, self.coefficient, self.residual_gram, self.inverse_gram
        self.rss -= updates.update_families(
            columns, scales, directions, products, self.is_open, *tracked
        )
        # A direction is orthogonal to every column that stayed; what is left over is drift.
        drift = updates.largest_drift(self.members, columns, products, self.diagonal)
        if drift * abs(scales[0]) > _DRIFT_TOLERANCE**2:
            self.refactor()

    def _release(self, slot: int) -> None:
        """Move the last member into a slot whose column has left."""
        last, base, pending = self.size - 1, self._base, self._pending
        leaving, moved = self._members[slot], self._members[last]
        base[slot, : self.size] = base[last, : self.size]
        base[: self.size, slot] = base[: self.size, last]
        pending[:, slot] = pending[:, last]
        base[last, : self.size] = base[: self.size, last] = pending[:, last] = 0.0
        self._members[slot], self.slot[moved] = moved, slot
        self.slot[leaving] = -1
        self.size = last

    def _make_room(self) -> None:
        size = self.size
        full = size + BLOCK > len(self._base)
        if self._n_pending + BLOCK > _MAX_PENDING or full:
            self.inverse()
        if full:
            self._members = padded(self._members, size + 64)
            room = len(self._members)
            base = np.zeros((room, room))
            base[:size, :size] = self._base[:size, :size]
            self._base, self._pending = base, np.zeros((_MAX_PENDING, room))
