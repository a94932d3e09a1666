"""The branching-process space: a knot may be in the model only if its parent is."""

import numpy as np

from msss.kernels.gram import GramStore
from msss.kernels.gram_rows import nonzero_entries
from msss.kernels.lattice import INDEX_BITS, INDEX_MASK, knot_keys, split_keys
from msss.runtime.compiled import kernel
from msss.trees import updates
from msss.trees.regression import Regression, padded
from msss.trees.space import Score, Space
from msss.trees.updates import PIVOT_TOLERANCE

# A knot with fewer points under its kernel is no candidate.
MIN_POINTS = 5
# The look-ahead follows this many knots down so many levels, and tries the best chains exactly.
_BEAM = 128
_GENERATIONS = {1: 6, 2: 3}
_CHAINS = 48


class Quadtree(Space):
    """Trees of knots on a lattice, starting from the roots alone.

    Parameters
    ----------
    store : GramStore
    products : ndarray of shape (q + 1, q + 1)
        Weighted products among the fixed columns and, last, the response.
    max_fixed : int
        The most columns that may be always in. The roots with the most points come first.

    Attributes
    ----------
    keys : ndarray
        Each column's knot, or -1 for the q fixed columns and for padding.
    """

    def __init__(self, store: GramStore, products: np.ndarray, max_fixed: int) -> None:
        self.store, self.lattice = store, store.lattice
        size = 2**self.lattice.n_dims
        super().__init__(Regression(products[-1, -1], size))
        self.keys, self._children = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._is_defined = np.zeros(0, bool)
        self._n_plain = len(products) - 1

        n_across, n_up = self.lattice.shape(0)
        plain, roots = np.arange(self._n_plain), self._n_plain + np.arange(n_across * n_up)
        self.reserve(-(-(roots[-1] + 1) // size) * size)
        self.keys[roots] = knot_keys(0, *np.divmod(np.arange(len(roots)), n_across)[::-1])
        fit = self.regression
        fit.define_dense(products[-1, :-1], products[:-1, :-1])
        families = np.arange(self.n_families)
        counts = self._define(roots)
        self._is_defined[families] = True
        fit.open(families)
        by_count = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= MIN_POINTS)]
        for column in [*plain, *roots[by_count]]:
            if fit.is_independent(column) and (column in plain or fit.size < max_fixed):
                fit.toggle(np.array([column]))
        self.n_fixed = fit.size
        self.selectable[:] = False
        self._follow_model()

    def reserve(self, n_columns: int) -> None:
        """Make room for columns up to `n_columns`."""
        super().reserve(n_columns)
        self.keys = padded(self.keys, n_columns, -1)
        self._children = padded(self._children, n_columns, -1)
        self._is_defined = padded(self._is_defined, self.n_families)

    def toggle(self, columns: np.ndarray) -> int:
        """Move columns as `Space.toggle` does, opening and closing their children's families."""
        fit = self.regression
        if not fit.is_open[columns // fit.family_size].all():
            self._open(np.unique(columns // fit.family_size))
        moved = super().toggle(columns)
        if moved < len(columns):
            self._follow_model()
            return moved
        parents = columns[self._may_branch(columns)]
        families, entered = self._families_under(parents), fit.slot[parents] >= 0
        fit.is_open[families[~entered]] = False
        self._open(families[entered])
        return moved

    def look_ahead(self, score: Score) -> np.ndarray:
        """Add deep knots, each with its missing ancestors, wherever that improves the model.

        Return the columns added.
        """
        fit, added = self.regression, []
        for chain in self._promising_chains(score):
            chain = chain[fit.slot[chain] < 0]
            if not len(chain):
                continue
            block, correlation = fit.conditional(chain, len(chain))
            floors = PIVOT_TOLERANCE * fit.diagonal[chain]
            gain, used = updates.joint_gain(block[0], correlation, floors, len(chain))
            sizes = self.n_selected + np.array([0, len(chain)])
            now, then = score(sizes, fit.rss - np.array([0.0, gain]))
            if not (then > now and used.bit_count() == len(chain)):
                continue
            if (moved := self.toggle(chain)) == len(chain):
                added.extend(chain)
            else:
                self.toggle(chain[:moved][::-1])
        self._follow_model()
        return np.array(added, np.int64)

    def _promising_chains(self, score: Score) -> list[np.ndarray]:
        fit, size = self.regression, self.regression.family_size
        beam = fit.columns_of(np.flatnonzero(fit.is_open))
        ends, scores, inherited = [], [], np.zeros(len(beam))
        for length in range(1, _GENERATIONS[self.lattice.n_dims] + 2):
            pivots = fit.residual_gram[beam // size, beam % size, beam % size]
            usable = self.selectable[beam] & (fit.slot[beam] < 0)
            usable &= pivots > PIVOT_TOLERANCE * fit.diagonal[beam]
            beam = beam[usable]
            # Ancestors explain much the same as their descendant, so count only part of theirs.
            gains = fit.correlation[beam] ** 2 / pivots[usable] + inherited[usable] / 2
            best = np.argsort(-gains, kind="stable")[:_BEAM]
            beam, gains = beam[best], gains[best]
            if length > 1:
                ends.append(beam)
                scores.append(score(np.full(len(beam), self.n_selected + length), fit.rss - gains))
            if length <= _GENERATIONS[self.lattice.n_dims]:
                deeper = self._may_branch(beam)
                families = self._families_under(beam[deeper])
                self._open(families)
                beam, inherited = fit.columns_of(families), np.repeat(gains[deeper], size)
        best = np.argsort(-np.concatenate(scores), kind="stable")[:_CHAINS]
        return [self._lineage(end) for end in np.concatenate(ends)[best]]

    def _lineage(self, column: int) -> np.ndarray:
        chain = []
        while column >= 0:
            chain.append(column)
            column = self.parent[column // self.regression.family_size]
        return np.array(chain[::-1])

    def _may_branch(self, columns: np.ndarray) -> np.ndarray:
        keys = self.keys[columns]
        return (keys >= 0) & (keys >> 2 * INDEX_BITS < self.store.n_levels - 1)

    def _follow_model(self) -> None:
        """Keep open just the roots and the children of knots in the model."""
        fit = self.regression
        wanted = self._families_under(fit.members[self._may_branch(fit.members)])
        self._open(wanted)
        fit.is_open[: self.n_families] = self.parent[: self.n_families] < 0
        fit.is_open[wanted] = True

    def _families_under(self, columns: np.ndarray) -> np.ndarray:
        new = columns[self._children[columns] < 0]
        if len(new):
            self._find(self.lattice.children(self.keys[new])[0][:, 0])
        return self._children[columns]

    def _open(self, families: np.ndarray) -> None:
        fit = self.regression
        families = families[~fit.is_open[families]]
        new = families[~self._is_defined[families]]
        if len(new):
            columns = fit.columns_of(new)
            level, across, up = split_keys(self.keys[columns])
            n_across, n_up = self.lattice.shapes[level].T
            self._define(columns[(across < n_across) & (up < n_up)])
            self._is_defined[new] = True
        fit.open(families)

    def _define(self, columns: np.ndarray) -> np.ndarray:
        """Hand the regression the Gram rows of knots, and return the points under each."""
        keys, plain, lattice = self.keys[columns], self._n_plain, self.lattice
        rows = np.concatenate(self.store.rows(keys, self._open_knots))
        n_points, cross, counts, others, values = nonzero_entries(
            rows, keys, plain, lattice.reach, lattice.shapes, MIN_POINTS
        )
        self.selectable[columns] = n_points >= MIN_POINTS
        self.regression.define(columns, cross, counts, self._find(others), values)
        return n_points

    def _open_knots(self) -> np.ndarray:
        columns = self.regression.columns_of(np.flatnonzero(self.regression.is_open))
        return self.keys[columns[self.selectable[columns]]]

    def _find(self, keys: np.ndarray) -> np.ndarray:
        """Return the columns of knots, making any that are new. Key -1 - c is fixed column c."""
        size, found, done = self.regression.family_size, np.empty(len(keys), np.int64), 0
        while done < len(keys):
            n_columns = self.regression.n_columns
            room = n_columns + 256 * size
            self.reserve(room)
            roots = self._n_plain, self.lattice.shape(0)[0]
            tree = self.keys, self._children, self.parent
            done, n_columns = _descend(keys, found, done, *tree, n_columns, room, size, *roots)
            self.reserve(n_columns)
        return found


@kernel
def _descend(
    wanted: np.ndarray,
    found: np.ndarray,
    done: int,
    keys: np.ndarray,
    children: np.ndarray,
    parent: np.ndarray,
    n_columns: int,
    room: int,
    size: int,
    first_root: int,
    roots_across: int,
) -> tuple[int, int]:
    """Walk from the roots to each wanted knot, making families on the way until room runs out."""
    for i in range(done, len(wanted)):
        if wanted[i] < 0:
            found[i] = -1 - wanted[i]
            continue
        level = wanted[i] >> 2 * INDEX_BITS
        across, up = wanted[i] & INDEX_MASK, (wanted[i] >> INDEX_BITS) & INDEX_MASK
        column = first_root + (up >> level) * roots_across + (across >> level)
        for depth in range(1, level + 1):
            x, y = across >> (level - depth), up >> (level - depth)
            if children[column] < 0:
                if n_columns == room:
                    return i, n_columns
                children[column], parent[n_columns // size] = n_columns // size, column
                for child in range(size):
                    row = (y & ~1) + (child >> 1)
                    keys[n_columns] = depth << 2 * INDEX_BITS | row << INDEX_BITS
                    keys[n_columns] |= (x & ~1) + (child & 1)
                    n_columns += 1
            column = children[column] * size + (x & 1) + 2 * (y & 1)
        found[i] = column
    return len(wanted), n_columns
