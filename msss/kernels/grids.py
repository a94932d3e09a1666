"""One flat index for every knot that can touch the domain, and the knots that no data informs."""

import numpy as np
from scipy import sparse

from msss.kernels.basis import apply_profile, independent_variance
from msss.kernels.lattice import Lattice


class KnotGrids:
    """Each level's knots, with the ring outside the domain, laid end to end in one array.

    Attributes
    ----------
    table : ndarray of shape (levels, 3)
        Each level's offset in the flat array, and its columns and rows of knots.
    size : int
        The length of the flat array.
    """

    def __init__(self, lattice: Lattice, n_levels: int) -> None:
        self.lattice, self.n_levels = lattice, n_levels
        shapes = lattice.shapes[:n_levels] + 2 * np.array(lattice.reach)
        ends = np.cumsum(shapes.prod(axis=1))
        self.table = np.column_stack([ends - shapes.prod(axis=1), shapes])
        self.size = int(ends[-1])

    def grid(self, values: np.ndarray, level: int) -> np.ndarray:
        """Return one level of a flat array as a (rows, columns) view."""
        offset, n_across, n_up = self.table[level]
        return values[offset : offset + n_across * n_up].reshape(n_up, n_across)

    def index(self, level: np.ndarray, column: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Return the flat indices of knots."""
        reach_x, reach_y = self.lattice.reach
        return self.table[level, 0] + (row + reach_y) * self.table[level, 1] + column + reach_x

    def unknown_variance(
        self, places: np.ndarray, variance: np.ndarray, known: np.ndarray
    ) -> np.ndarray:
        """Return the prior variance, at (2, n) places, of the knots that are not `known`."""
        lattice = self.lattice
        shape = lattice.reach, float(lattice.width), lattice.profile
        return independent_variance(places, variance, self.table, known, *shape)

    def unknown_draws(
        self,
        places: np.ndarray,
        variance: np.ndarray,
        known: np.ndarray,
        n_draws: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return (n, `n_draws`) joint draws whose variance is `unknown_variance`."""
        lattice, out = self.lattice, np.zeros((places.shape[1], n_draws))
        reach_x, reach_y = lattice.reach
        step_x, step_y = lattice.stencil
        for level, (offset, n_across, n_up) in enumerate(self.table):
            cell_x, cell_y = np.floor(places * 2.0**level).astype(np.int64)[:, :, None]
            column, row = cell_x + step_x, cell_y + step_y
            near_x, near_y = (
                (column + reach_x).clip(0, n_across - 1),
                (row + reach_y).clip(0, n_up - 1),
            )
            at = offset + near_y * n_across + near_x
            unknown = ~known[at] | (near_x != column + reach_x) | (near_y != row + reach_y)
            point, column, row = np.nonzero(unknown)[0], column[unknown], row[unknown]
            discs = lattice.discs(level, column, row)
            values = ((places[:, point] - discs[:2]) ** 2).sum(axis=0) * discs[2]
            apply_profile(values, lattice.profile)
            knots, knot = np.unique(column + 1j * row, return_inverse=True)
            entries = values * np.sqrt(variance[at[unknown]]), (point, knot)
            design = sparse.csr_array(entries, shape=(len(out), len(knots)))
            out += design @ rng.standard_normal((len(knots), n_draws))
        return out
