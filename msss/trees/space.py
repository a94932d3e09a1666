"""Model spaces: which columns may enter or leave a regression next."""

from collections.abc import Callable

import numpy as np

from msss.trees import updates
from msss.trees.regression import Regression, padded

# Maps numbers of selected columns and residual sums of squares to log posteriors.
Score = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Space:
    """Models in which a family of columns is available only while its parent column is in.

    Attributes
    ----------
    regression : Regression
        The current model.
    selectable : ndarray of bool
        Columns that the search may move. The others are always in, or never.
    parent : ndarray of int
        Each family's parent column, or -1 for a family that is always available.
    n_fixed : int
        Columns that are always in.
    """

    def __init__(self, regression: Regression) -> None:
        self.regression = regression
        self.selectable, self.parent = np.zeros(0, bool), np.zeros(0, np.int64)
        self.n_fixed = 0

    @classmethod
    def of_subsets(cls, gram: np.ndarray, cross: np.ndarray, total: float) -> "Space":
        """Return the space of all subsets of columns with products K'K, K'y and y'y."""
        space, columns = cls(Regression(total, family_size=1)), np.arange(len(cross))
        space.reserve(len(columns))
        space.regression.define_dense(cross, gram)
        space.regression.open(columns)
        space.selectable[columns] = True
        return space

    @property
    def n_selected(self) -> int:
        """The columns in the current model beyond the fixed ones."""
        return self.regression.size - self.n_fixed

    @property
    def n_families(self) -> int:
        """The families made so far."""
        return self.regression.n_columns // self.regression.family_size

    def reserve(self, n_columns: int) -> None:
        """Make room for columns up to `n_columns`."""
        self.regression.reserve(n_columns)
        self.selectable = padded(self.selectable, n_columns)
        self.parent = padded(self.parent, self.n_families, -1)

    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the RSS after every allowed move, and the moves.

        A move is a column of a (3, m) array: a family, a bit mask of its members, and the change
        in size. Adds and splits come first, then drops and prunes.
        """
        fit = self.regression
        shape = fit.members, fit.slot, self.parent, fit.is_open[: self.n_families], self.selectable
        gains, moves = updates.list_moves(*shape, fit.diagonal, *fit.tracked)
        return fit.rss - gains, moves

    def columns_moved(self, family: int, mask: int) -> np.ndarray:
        """Return the columns that a move toggles."""
        size = self.regression.family_size
        return np.array([family * size + a for a in range(size) if mask >> a & 1], np.int64)

    def toggle(self, columns: np.ndarray) -> int:
        """Drop each of `columns` that is in the model and add each that is not, in order.

        Return how many moved. A column that would leave the model too near singular ends the move,
        and is not proposed again.
        """
        moved = self.regression.toggle(columns)
        self.selectable[columns[:moved]] = True
        self.selectable[columns[moved : moved + 1]] = False
        return moved

    def look_ahead(self, score: Score) -> np.ndarray:
        """Make any leap that improves the model and that no single move makes.

        Return the columns added.
        """
        return np.zeros(0, np.int64)
