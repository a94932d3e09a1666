"""Search among more subsets than can be enumerated, on the rank-1 core of the tree search."""

import heapq
import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.linalg import lapack

from msss.trees.posterior import LogPosterior
from msss.trees.regression import PIVOT_TOLERANCE
from msss.trees.search import shotgun_search
from msss.trees.space import Space

Subset = frozenset[int]

_PATIENCE = 200
_KEPT_IN_CLIMB = 10
# Larger models lose many columns at a time, which keeps the whole pruning cubic.
_PRUNED_SINGLY = 200
# In log posterior below the best model: worth no visit, and worth trying exchanges from.
_NEGLIGIBLE, _RIVAL = 20.0, 3.0


def best_subsets(
    gram: np.ndarray,
    cross: np.ndarray,
    score: LogPosterior,
    rng: np.random.Generator,
    n_models: int,
    max_iter: int | None,
) -> tuple[list[list[int]], int]:
    """Return the best models found from K'K and K'y, and how many iterations that took."""
    space = Space.of_subsets(gram, cross, score.null_rss)
    found = shotgun_search(
        space, score, rng, n_models=n_models, max_iter=max_iter, patience=_PATIENCE
    )
    models, n_iter = [model.tolist() for model in found.models], len(found.trace)
    if not found.converged:
        return models, n_iter
    # The walk grew from the empty model, so it misses columns that help only together, such as
    # two hinges that make a step. Pruning the full model finds those.
    starts = models[: n_models // 10 + 1]
    for start in (models[:1], _pruned_full_model(gram, cross, score)):
        climb = _Frontier(gram, cross, score, _KEPT_IN_CLIMB)
        n_iter += _advance(climb.visits(start), n_iter, max_iter)
        starts += climb.best()
    frontier = _Frontier(gram, cross, score, n_models)
    n_iter += _advance(frontier.visits(starts), n_iter, max_iter)
    return frontier.best() or models, n_iter


def _advance(visits: Iterator[None], done: int, max_iter: int | None) -> int:
    """Make the visits that `max_iter` leaves room for, and return their number."""
    return sum(1 for _ in islice(visits, None if max_iter is None else max_iter - done))


def _fit(gram: np.ndarray, cross: np.ndarray, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return W with (K'K)⁻¹ = W'W, and WK'y.

    These models lie far apart, so a fresh factor costs less than a path of rank-1 updates.
    """
    root = np.linalg.cholesky(gram[np.ix_(columns, columns)])
    if len(root):
        root = lapack.dtrtri(root, lower=True)[0]
    return root, root @ cross[columns]


def _losses(root: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Return what dropping each column would add to the RSS."""
    return (response @ root) ** 2 / np.einsum("ij,ij->j", root, root)


def _pruned_full_model(gram: np.ndarray, cross: np.ndarray, score: LogPosterior) -> list[list[int]]:
    """Return the best model met in dropping the weakest columns; none if rows are scarce."""
    _, pivots, rank, _ = lapack.dpstrf(gram, tol=PIVOT_TOLERANCE)
    if rank > score.n // 2:
        return []
    columns = (pivots[:rank] - 1).tolist()
    path, rss = [], []
    while columns:
        root, response = _fit(gram, cross, columns)
        path.append(columns)
        rss.append(score.null_rss - response @ response)
        count = max(1, (len(columns) - _PRUNED_SINGLY) // 3)
        columns = np.delete(columns, np.argsort(_losses(root, response))[:count]).tolist()
    if not path:
        return []
    return [path[score(np.array([len(model) for model in path]), np.array(rss)).argmax()]]


class _Frontier:
    """Score the neighbours of each of the best models, until that brings no better one.

    The random walk circles one mode, and so misses probable models two moves away. Above all it
    rarely exchanges a column for a similar one, which would make the first look certain.
    """

    def __init__(
        self, gram: np.ndarray, cross: np.ndarray, score: LogPosterior, n_models: int
    ) -> None:
        self._gram, self._cross, self._score, self._n_models = gram, cross, score, n_models
        self._scores: dict[Subset, float] = {}
        self._kept: list[float] = []  # a heap of the best scores, the lowest first
        self._waiting: list[tuple[float, int, Subset]] = []  # a heap, the most probable first
        self._top = -math.inf

    def best(self) -> list[list[int]]:
        ranked = heapq.nlargest(self._n_models, self._scores, key=self._scores.__getitem__)
        return [sorted(model) for model in ranked]

    def visits(self, starts: list[list[int]]) -> Iterator[None]:
        """Yield before each model whose neighbours are scored."""
        for columns in starts:
            response = _fit(self._gram, self._cross, columns)[1]
            rss = np.array([self._score.null_rss - response @ response])
            self._offer(frozenset(columns), self._score(np.array([len(columns)]), rss)[0])
        exchanges = 0
        while self._waiting and -self._waiting[0][0] >= self._bar():
            model = heapq.heappop(self._waiting)[2]
            yield
            self._offer_neighbours(model)
            value = self._scores[model]
            if value == self._top or (value > self._top - _RIVAL and exchanges < self._n_models):
                exchanges += len(model)
                for column in sorted(model):
                    yield
                    self._offer_neighbours(model - {column})

    def _bar(self) -> float:
        lowest = self._kept[0] if len(self._kept) == self._n_models else -math.inf
        return max(lowest, self._top - _NEGLIGIBLE)

    def _offer(self, model: Subset, value: float) -> None:
        if model not in self._scores and value > self._bar():
            self._scores[model], self._top = value, max(self._top, value)
            full = len(self._kept) == self._n_models
            (heapq.heapreplace if full else heapq.heappush)(self._kept, value)
            heapq.heappush(self._waiting, (-value, len(self._scores), model))

    def _offer_neighbours(self, model: Subset) -> None:
        inside = sorted(model)
        root, response = _fit(self._gram, self._cross, inside)
        rss = self._score.null_rss - response @ response
        projected = root @ self._gram[inside]
        left = np.diag(self._gram) - np.einsum("ij,ij->j", projected, projected)
        outside = np.flatnonzero(left > PIVOT_TOLERANCE * np.diag(self._gram))
        gains = (self._cross - response @ projected)[outside] ** 2 / left[outside]
        losses = _losses(root, response)
        sizes = len(model) + np.repeat([1, -1], [len(outside), len(inside)])
        values = self._score.of_neighbours(sizes, np.concatenate([rss - gains, rss + losses]))
        columns = outside.tolist() + inside
        for move in np.flatnonzero(values > self._bar()):
            self._offer(model ^ {columns[move]}, values[move])
