"""The posterior of the default model, held leaf by leaf wherever its tasks ran."""

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from dask.delayed import Delayed

from msss.kernels.basis import fill_draws
from msss.kernels.grids import KnotGrids
from msss.kernels.lattice import Lattice
from msss.kernels.points import Points, morton_order
from msss.runtime import parallel
from msss.runtime.chunks import Chunks
from msss.shrinkage.dissection import Layout
from msss.shrinkage.memory import require_memory
from msss.shrinkage.patches import BoxFinder, Patches, Sweep, cell_values, find_layout, task, window
from msss.shrinkage.subtree import Draws, Factors, LeafPosterior, Moments, Subtree, descend
from msss.shrinkage.variances import Variances

_POINTS_A_TASK = 50_000


def _climb(
    layout: Layout, subtree: Subtree, noise: np.ndarray, precision: np.ndarray
) -> tuple[Factors, np.ndarray]:
    points = subtree.points
    weights = points.weights / cell_values(layout, noise, subtree.root.box, points)
    return subtree.climb(subtree.grams(weights), 1.0, precision)


class _Leaves:
    """Some leaves that fill a box, and the way to deal new points out to them."""

    def __init__(self, layout: Layout, subtree: Subtree) -> None:
        self.lattice, boxes = layout.lattice, [leaf.box for leaf in subtree.leaves]
        self.finder = BoxFinder(self.lattice, layout.n_levels - 1, boxes, layout.leaf_bits)

    def deal(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[tuple[int, int]]]:
        """Return the order that sorts places by leaf, the sorted table, and each leaf's span."""
        by_cell, _ = morton_order(self.lattice, table[:2])
        by_leaf, edges = self.finder.group(table[:2].take(by_cell, axis=1))
        order = by_cell[by_leaf]
        return order, table.take(order, axis=1), list(pairwise(edges))


class _PatchPosterior(_Leaves):
    def __init__(
        self, layout: Layout, subtree: Subtree, factors: Factors, boundary: Moments
    ) -> None:
        super().__init__(layout, subtree)
        self.leaves: list[LeafPosterior] = list(subtree.posteriors(factors, boundary))

    def __sizeof__(self) -> int:
        return sum(leaf.__sizeof__() for leaf in self.leaves)

    def moments(self, table: np.ndarray) -> np.ndarray:
        order, table, spans = self.deal(table)
        out = np.empty((2, len(order)))
        for leaf, span in zip(self.leaves, spans, strict=True):
            if span[1] > span[0]:
                leaf.fill(table[:2], table[2:], span, self.lattice.profile, out)
        out[:, order] = out.copy()
        return out

    def fixed_effects(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        leaf = self.leaves[0]
        positions = len(leaf.mean) - 1 - count + np.arange(count)
        return leaf.mean[positions], leaf.variances(positions)


def _draw_patch(
    layout: Layout, subtree: Subtree, factors: Factors, boundary: Draws, table: np.ndarray
) -> np.ndarray:
    order, table, spans = _Leaves(layout, subtree).deal(table)
    out = np.empty((len(order), boundary.values.shape[1]))
    known = descend(subtree.root, factors, boundary)
    for leaf, span, draws in zip(subtree.leaves, spans, known, strict=True):
        fill_draws(table[:2], table[2:], *span, leaf.discs, subtree.profile, draws.values, out)
    out[order] = out.copy()
    return out


def _table_of(points: Points) -> np.ndarray:
    return points.table


class SweepField:
    """The exact posterior given the data and the variances. It is swept out on first use.

    Parameters
    ----------
    lattice : Lattice
    n_levels : int
    chunks : Chunks of Points
        The training data.
    variances : Variances
    patches : Patches, optional
        The same data, if it is already dealt out and merged.
    """

    def __init__(
        self,
        lattice: Lattice,
        n_levels: int,
        chunks: Chunks,
        variances: Variances,
        patches: Patches | None = None,
    ) -> None:
        self.lattice, self.n_levels, self.chunks = lattice, n_levels, chunks
        self.variances, self.noise = variances, variances.noise
        self._solution = None if patches is None else _Solution(variances, patches)

    def __reduce__(self) -> tuple:
        data = Chunks([Points(self.lattice, np.hstack(list(self.tables())))])
        return type(self), (self.lattice, self.n_levels, data, self.variances)

    def tables(self) -> Iterator[np.ndarray]:
        """Yield the training data a patch at a time, as tables for `Points`."""
        solution = self._current()
        for points in solution.patches.points:
            yield solution.compute(task(_table_of, points))[0]

    def fixed_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each fixed column's coefficient."""
        solution = self._current()
        count = solution.patches.layout.n_fixed
        return solution.compute(task(_PatchPosterior.fixed_effects, solution.posterior[0], count))[
            0
        ]

    def moments(self, places: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the field's mean and variance and the noise variance, (3, n)."""
        solution, out = self._current(), np.empty((3, places.shape[1]))
        layout, posterior = solution.patches.layout, solution.posterior
        evaluate = partial(task, _PatchPosterior.moments)
        for own, part in solution.by_patch(places, columns, lambda i, t: evaluate(posterior[i], t)):
            out[:2, own] = part

        def add_unknown(some: slice) -> None:
            own, prior = np.ascontiguousarray(places[:, some]), self.variances.prior
            out[1, some] += layout.grids.unknown_variance(own, prior, layout.active)

        parallel.map_slices(add_unknown, places.shape[1], _POINTS_A_TASK)
        column, row = self.lattice.cells(places, self.n_levels - 1)
        out[2] = self.noise[row, column]
        return out

    def draws(
        self, places: np.ndarray, columns: np.ndarray, n_draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return (n, `n_draws`) joint draws of the field. This sweeps again, to save memory."""
        solution = self._current()
        layout, sweep = solution.patches.layout, solution.sweep
        start = Draws(-np.ones((1, n_draws)), int(rng.integers(1 << 62)))
        known = sweep.run(solution.climbs(), start)

        def draw(patch: int, table: np.ndarray) -> Delayed:
            shared = solution.patches.shared_layout
            return task(_draw_patch, shared, sweep.subtrees[patch], *known[patch], table)

        out = layout.grids.unknown_draws(places, self.variances.prior, layout.active, n_draws, rng)
        for own, part in solution.by_patch(places, columns, draw):
            out[own] += part
        return out

    def log_determinant(self) -> float:
        """Return the log-determinant of the posterior precision of the knots that touch data."""
        solution = self._current()
        factors, _ = solution.sweep.climb(solution.climbs())
        return sum(solution.compute(*(part.log_det for part in factors.values())))

    def _current(self) -> "_Solution":
        """Return the solution, starting again if it was left on a cluster that is not in use."""
        if not self._solution or self._solution.client not in (None, parallel.active_client()):
            n_fixed = len(self.variances.prior) - KnotGrids(self.lattice, self.n_levels).size
            layout = find_layout(self.chunks, self.lattice, self.n_levels, n_fixed)
            require_memory(layout, self.chunks.reduce(len, operator.add))
            patches = Patches(self.chunks, layout)
            patches.merge_replicates()
            self._solution = _Solution(self.variances, patches)
        return self._solution


class _Solution:
    """The parts of a field that live with the tasks."""

    def __init__(self, variances: Variances, patches: Patches) -> None:
        self.variances, self.patches, self.client = variances, patches, parallel.active_client()

    def _where_it_lives(self) -> AbstractContextManager[None]:
        return nullcontext() if self.client else parallel.in_this_process()

    def compute(self, *tasks: Delayed) -> tuple[Any, ...]:
        with self._where_it_lives():
            return parallel.compute(*tasks)

    @cached_property
    def sweep(self) -> Sweep:
        with self._where_it_lives():
            return Sweep(self.patches, range(self.patches.layout.n_levels))

    @cached_property
    def posterior(self) -> tuple[Delayed, ...]:
        known = zip(self.sweep.subtrees, self.sweep.run(self.climbs(), Moments()), strict=True)
        layout = self.patches.shared_layout
        with self._where_it_lives():
            return parallel.persist(
                *(task(_PatchPosterior, layout, part, *rest) for part, rest in known)
            )

    def climbs(self) -> list[Delayed]:
        layout, sweep, (prior, noise, _) = self.patches.shared_layout, self.sweep, self.variances
        return [
            task(_climb, layout, part, noise[window(box)], 1 / prior[own])
            for part, own, box in zip(
                sweep.subtrees, sweep.indices, self.patches.boxes, strict=True
            )
        ]

    def by_patch(
        self,
        places: np.ndarray,
        columns: np.ndarray,
        evaluate: Callable[[int, np.ndarray], Delayed],
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield the indices of the points in each patch, with the result of a task on them."""
        table = np.vstack([places, columns, np.zeros(places.shape[1])])
        groups = {i: own for i, own in enumerate(self.patches.finder.split(places)) if len(own)}
        results = self.compute(*(evaluate(i, table.take(own, 1)) for i, own in groups.items()))
        return zip(groups.values(), results, strict=True)
