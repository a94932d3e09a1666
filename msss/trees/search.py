"""Shotgun stochastic search: score every neighbour, keep the best, and draw the next model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from msss.trees.posterior import LogPosterior
from msss.trees.space import Space

PATIENCE = 20
TRACE = np.dtype([("log_posterior", float), ("n_knots", np.int64)])


@dataclass(frozen=True)
class SearchResult:
    """What a search found.

    Attributes
    ----------
    models : list of ndarray
        The sorted selected columns of the best models seen, best first.
    trace : structured ndarray
        The log posterior and the selected columns of the current model after each iteration.
    converged : bool
        Whether the search ran out of improvements, rather than iterations.
    """

    models: list[np.ndarray]
    trace: np.ndarray
    converged: bool


def _fingerprints(columns: np.ndarray) -> np.ndarray:
    """Return well-mixed 64-bit tags (SplitMix64), whose exclusive or identifies a set."""
    tags = (columns.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        tags = (tags ^ (tags >> np.uint64(shift))) * np.uint64(factor)
    return (tags ^ (tags >> np.uint64(31))).view(np.int64)


class _Walk:
    """The path of a search and its best models, each stored as one move off that path."""

    def __init__(self, space: Space, n_models: int) -> None:
        self.space, self.n_models = space, n_models
        self.toggled: list[int] = []
        self.fingerprint = np.int64(0)
        self.scores = np.zeros(0)
        # Rows: fingerprint, length of `toggled` at the time, family, mask.
        self.entries = np.zeros((4, 0), np.int64)

    def record(self, columns: np.ndarray) -> None:
        self.toggled.extend(columns.tolist())
        self.fingerprint ^= np.bitwise_xor.reduce(_fingerprints(columns))

    def move(self, columns: np.ndarray) -> None:
        self.space.toggle(columns)
        self.record(columns)

    def offer(self, scores: np.ndarray, moves: np.ndarray) -> bool:
        """Keep those neighbours that are among the best; return whether the very best changed."""
        bar = self.scores[-1] if len(self.scores) == self.n_models else -np.inf
        chosen = np.flatnonzero(scores > bar)
        if len(chosen) > self.n_models:
            chosen = chosen[np.argpartition(-scores[chosen], self.n_models)[: self.n_models]]
        family, mask = moves[:2, chosen]
        member = np.arange(self.space.regression.family_size)[:, None]
        tags = _fingerprints(family * len(member) + member) * (mask >> member & 1)
        fingerprints = np.bitwise_xor.reduce(tags) ^ self.fingerprint
        new = np.stack([fingerprints, np.full(len(chosen), len(self.toggled)), family, mask])
        leader = self.entries[0, :1]
        entries, scores = np.hstack([self.entries, new]), np.append(self.scores, scores[chosen])
        distinct = np.unique(entries[0], return_index=True)[1]
        best = distinct[np.argsort(-scores[distinct], kind="stable")[: self.n_models]]
        self.entries, self.scores = entries[:, best], scores[best]
        return not np.array_equal(leader, self.entries[0, :1])

    def offer_current(self, score: LogPosterior) -> float:
        value = score(np.array([self.space.n_selected]), np.array([self.space.regression.rss]))
        self.offer(value, np.zeros((3, 1), np.int64))
        return value[0]

    def model(self, length: int, family: int = 0, mask: int = 0) -> np.ndarray:
        toggled = np.array(self.toggled[:length], np.int64)
        toggled = np.append(toggled, self.space.columns_moved(family, mask))
        return np.flatnonzero(np.bincount(toggled) % 2)

    def return_to_best(self) -> None:
        here, best = self.model(len(self.toggled)), self.model(*self.entries[1:, 0])
        # Children have higher indices than their parents, so they leave first and enter last.
        self.move(np.append(np.setdiff1d(here, best)[::-1], np.setdiff1d(best, here)))


def _draw(scores: np.ndarray, rng: np.random.Generator) -> int:
    """Draw an index with probability proportional to exp(score)."""
    likely = np.flatnonzero(scores >= scores.max() - 40)
    cumulative = np.cumsum(np.exp(scores[likely] - scores[likely].max()))
    return likely[cumulative.searchsorted(rng.random() * cumulative[-1])]


def _draw_move(scores: np.ndarray, change: np.ndarray, rng: np.random.Generator) -> int | None:
    """Draw one growing and one shrinking move, and then one of the two."""
    n_growing = np.count_nonzero(change > 0)
    finalists = [
        first + _draw(side, rng)
        for first, side in ((0, scores[:n_growing]), (n_growing, scores[n_growing:]))
        if side.max(initial=-np.inf) > -np.inf
    ]
    return finalists[_draw(scores[finalists], rng)] if finalists else None


def shotgun_search(
    space: Space,
    score: LogPosterior,
    rng: np.random.Generator,
    *,
    n_models: int,
    max_iter: int | None = None,
    patience: int = PATIENCE,
    on_iteration: Callable[[], object] | None = None,
) -> SearchResult:
    """Search a model space from the model with no selected columns.

    Parameters
    ----------
    space : Space
    score : LogPosterior
    rng : numpy.random.Generator
    n_models : int
        How many of the best models to keep.
    max_iter : int, optional
        A cap on iterations.
    patience : int
        Iterations without a better model, after which the search looks ahead and may stop.
    on_iteration : callable, optional
        Called after each iteration.
    """
    walk, trace, stalled, converged = _Walk(space, n_models), [], 0, False
    walk.offer_current(score)
    while not converged and (max_iter is None or len(trace) < max_iter):
        if stalled < patience:
            rss, moves = space.neighbours()
            scores = score.of_neighbours(space.n_selected + moves[2], rss)
            stalled = 0 if walk.offer(scores, moves) else stalled + 1
            chosen = _draw_move(scores, moves[2], rng)
            if chosen is None:
                stalled = patience
                continue
            walk.move(space.columns_moved(*moves[:2, chosen]))
            trace.append((scores[chosen], space.n_selected))
        else:
            walk.return_to_best()
            added = space.look_ahead(score)
            walk.record(added)
            trace.append((walk.offer_current(score), space.n_selected))
            stalled, converged = 0, not len(added)
        if on_iteration:
            on_iteration()
    models = [walk.model(*entry) for entry in walk.entries[1:].T]
    return SearchResult(models, np.array(trace, TRACE), converged)
