"""Each site's mean and cycles, by Bayesian regression on harmonics of the time."""

from typing import NamedTuple

import numpy as np

_SAMPLED, _SITES_AT_ONCE, _PRIOR_STEPS = 512, 16384, 8


def term_frequencies(year: float, has_day: bool) -> np.ndarray:
    """Return each term's cycles a day: the mean, two harmonics of the year and three of the day."""
    return np.repeat([0, 1 / year, 2 / year, *[1, 2, 3] * has_day], 2)[1:]


def harmonics(days: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return the (dates, terms) design: a constant, and then pairs of a sine and a cosine."""
    return np.cos(2 * np.pi * (days[:, None] * frequencies - np.arange(len(frequencies)) % 2 / 4))


class Sums(NamedTuple):
    """Sums over dates of x x' (its upper triangle), x y and y², with a row for each site.

    If all sites have the same dates, `gram` has one row.
    """

    gram: np.ndarray
    products: np.ndarray
    squares: np.ndarray

    @classmethod
    def zeros(cls, grams: int, sites: int, terms: int) -> "Sums":
        """Return those of no dates."""
        gram = np.zeros((grams, terms * (terms + 1) // 2))
        return cls(gram, np.zeros((sites, terms)), np.zeros(sites))

    def add(self, design: np.ndarray, values: np.ndarray) -> None:
        """Add (dates, sites) values in place. NaN marks a gap."""
        rows, columns = np.triu_indices(design.shape[1])
        seen, values = np.isfinite(values[:, : len(self.gram)]), np.nan_to_num(values)
        self.gram[:] += seen.T @ (design[:, rows] * design[:, columns])
        self.products[:] += values.T @ design
        self.squares[:] += np.einsum("ds,ds->s", values, values)

    def matrices(self, sites: np.ndarray | slice) -> np.ndarray:
        """Return the whole x x' of some sites, or the one that they share."""
        terms = self.products.shape[1]
        position = np.zeros((terms, terms), int)
        position[np.triu_indices(terms)] = np.arange(self.gram.shape[1])
        return (self.gram[sites] if len(self.gram) > 1 else self.gram)[
            :, np.maximum(position, position.T)
        ]


class CycleFit:
    """The posterior of each site's terms. The cycles' prior variances come from all sites.

    Parameters
    ----------
    shown : ndarray of bool
        The terms that the dates could show. The others are zero.
    inflation : ndarray
        For each term, how many dates are worth one independent date.

    Attributes
    ----------
    coefficients : ndarray of shape (sites, terms)
    residual_variance : ndarray
        Each site's variance about its mean and cycles.
    """

    def __init__(self, sums: Sums, shown: np.ndarray, inflation: np.ndarray) -> None:
        self._sums, self._shown = sums, np.flatnonzero(shown)
        sites, counts = len(sums.squares), np.broadcast_to(sums.gram[:, 0], sums.squares.shape)
        self._inflation = np.minimum(inflation[shown], max(counts.max() / 3, 1))
        some = slice(None, None, sites // _SAMPLED + 1)
        total = sums.squares[some].sum() / max(counts[some].sum(), 1) + 1e-30
        pair = (self._shown + 1) // 2
        self._ridge = np.full(len(pair), 1e-3)
        for _ in range(_PRIOR_STEPS):  # MacKay's updates
            found, settled, squares, freedom = self._solve(some)
            self._pooled = max(squares.sum() / freedom.sum(), 1e-12 * total)
            size, known = (np.bincount(pair, part.sum(0))[pair] for part in (found**2, settled))
            # Dates in one season would otherwise make a vast cycle of their weather.
            prior = (size / (known + 1e-30)).clip(1e-12 * total, total)
            self._ridge = (self._pooled * self._inflation / prior * (pair > 0)).clip(1e-6)
        self.coefficients, self.residual_variance = np.zeros(sums.products.shape), np.zeros(sites)
        for start in range(0, sites, _SITES_AT_ONCE):
            part = slice(start, start + _SITES_AT_ONCE)
            self.coefficients[part, self._shown], _, squares, freedom = self._solve(part)
            # The other sites count as one independent date.
            weight = self._inflation[0]
            self.residual_variance[part] = (squares + weight * self._pooled) / (freedom + weight)

    def variance(self, design: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Return the variance of some sites' fitted values, at the date of a row of the design."""
        row = design[self._shown] * np.sqrt(self._inflation)
        # No mean is less certain than one value.
        most = 1 + row[1:] ** 2 @ (1 / self._ridge[1:])
        return np.minimum(self._inverse(sites) @ row @ row, most) * self.residual_variance[sites]

    def _inverse(self, sites: np.ndarray | slice) -> np.ndarray:
        gram = self._sums.matrices(sites)[:, self._shown[:, None], self._shown]
        return np.linalg.inv(gram + np.diag(self._ridge))

    def _solve(self, sites: slice) -> tuple[np.ndarray, ...]:
        """Return the coefficients, how far the data settle each, and the residual sums and df."""
        sums, inverse = self._sums, self._inverse(sites)
        products = sums.products[sites][:, self._shown]
        found = (inverse @ products[..., None])[..., 0]
        settled = np.broadcast_to(1 - np.diagonal(inverse, 0, 1, 2) * self._ridge, found.shape)
        squares = sums.squares[sites] - (found * (products + self._ridge * found)).sum(1)
        counts = sums.gram[sites if len(sums.gram) > 1 else slice(1), 0]
        freedom = np.maximum(counts - settled @ self._inflation, counts / 3 + 1e-9)
        return found, settled, squares.clip(0), freedom
