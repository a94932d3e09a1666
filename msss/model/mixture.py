"""Predictive distributions that are mixtures at some points, as where a gap hides snowfall."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy import special

from msss.model.predictive import Predictive
from msss.runtime.compiled import kernel

_TABLE_STEPS, _HALVINGS = 16384, 36


@dataclass(frozen=True, eq=False)
class MixturePredictive(Predictive):
    """A `Predictive` whose field, at some `rows`, also has an error that is a mixture.

    Attributes
    ----------
    rows : ndarray
        In rising order.
    weights, shifts, sds : ndarray of shape (components, rows)
        That error's components on the model's scale. Its mean is zero.
    """

    rows: np.ndarray = field(kw_only=True)
    weights: np.ndarray = field(kw_only=True)
    shifts: np.ndarray = field(kw_only=True)
    sds: np.ndarray = field(kw_only=True)

    @classmethod
    def of(cls, plain: Predictive, rows: np.ndarray, *components: np.ndarray) -> Predictive:
        """Return a distribution with the weights, shifts and sds of a mixture at some rows."""
        if not len(rows):
            return plain
        weights, shifts, sds = components
        parts = plain.scale, plain.latent_mean, plain.field_variance, plain.noise_variance
        return cls(*parts, plain.t_df, rows=rows, weights=weights, shifts=shifts, sds=sds)

    def __getitem__(self, points: np.ndarray | slice | int) -> Predictive:
        slots = np.full(len(self), -1)
        slots[self.rows] = np.arange(len(self.rows))
        slots = np.atleast_1d(slots[points])
        rows = np.flatnonzero(slots >= 0)
        parts = (part[:, slots[rows]] for part in (self.weights, self.shifts, self.sds))
        return self.of(super().__getitem__(points), rows, *parts)

    @property
    def sd_field(self) -> np.ndarray:
        """The standard deviation of the field itself, without observation noise."""
        sd, parts = super().sd_field, self._components
        sd[self.rows] = self._pooled(*parts._moments_with(np.sqrt(parts.field_variance)))[1]
        return sd

    def quantile(self, probability: float) -> np.ndarray:
        """Return the value under which a new observation falls with the given probability."""
        values, latent = super().quantile(probability), np.empty(len(self.rows))
        if 0 < probability < 1:
            _invert(*self._shapes, probability, float(self._standard(probability)), latent)
            values[self.rows] = self.scale.inverse(latent)
        return values

    def cdf(self, values: np.ndarray) -> np.ndarray:
        """Return the probability that a new observation is at most `values`."""
        values = self.aligned(values)
        if len(values) > len(self):
            return self[np.zeros(len(values), int)].cdf(values)
        chances = super().cdf(values)
        chances[self.rows] = self._sum(self._components.cdf(self._by_component(values))).clip(0, 1)
        return chances

    def crps(self, values: np.ndarray) -> np.ndarray:
        """Return the continuous ranked probability score of each observed value."""
        values = self.aligned(values)
        if len(values) > len(self):
            return self[np.zeros(len(values), int)].crps(values)
        scores, parts = super().crps(values), self._components
        values, total = self._by_component(values), np.zeros(len(parts))
        levels = np.empty(len(parts))
        # The quantile loss again, but over each component's own nodes, between which it is smooth.
        for _, z, weight in self._nodes(121):
            latent = parts._centre + z * parts._latent_sd
            _levels(*self._shapes, latent, self._held[0], levels)
            excess = self.scale.inverse(latent) - values
            total += 2 * weight * excess * ((excess > 0) - levels)
        scores[self.rows] = self._sum(total)
        return scores

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, sd = (part.copy() for part in self._moments_with(self._latent_sd))
        mean[self.rows], sd[self.rows] = self._pooled(*self._components._moments)
        return mean, sd

    @cached_property
    def _held(self) -> tuple[np.ndarray, np.ndarray]:
        """The position among `rows` and the number of each component that has weight."""
        slots, numbers = np.nonzero(self.weights.T)
        return np.ascontiguousarray(slots), numbers

    @cached_property
    def _components(self) -> Predictive:
        slots, numbers = self._held
        plain = super().__getitem__(self.rows[slots])
        mean = plain.latent_mean + self.shifts[numbers, slots]
        variance = plain.field_variance + self.sds[numbers, slots] ** 2
        return replace(plain, latent_mean=mean, field_variance=variance)

    @cached_property
    def _shapes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each component's weight, centre and sd, where each row's begin, and their table."""
        (slots, numbers), parts = self._held, self._components
        shapes = np.column_stack([self.weights[numbers, slots], parts._centre, parts._latent_sd])
        return shapes, slots.searchsorted(np.arange(len(self.rows) + 1)), _cdf_table(self.t_df)

    def _by_component(self, values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, len(self))[self.rows[self._held[0]]]

    def _sum(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted sum at each of `rows` of a value for each component."""
        slots, numbers = self._held
        return np.bincount(slots, self.weights[numbers, slots] * values, len(self.rows))

    def _pooled(self, means: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = self._sum(means).clip(self.scale.low, self.scale.high)
        return mean, np.sqrt(self._sum(sds**2 + (means - mean[self._held[0]]) ** 2))


@lru_cache(8)
def _cdf_table(t_df: float) -> np.ndarray:
    """Return the cdf of a component of unit variance, at even steps of z / (1 + |z|)."""
    squeezed = np.linspace(-1, 1, _TABLE_STEPS + 1)[1:-1]
    z = squeezed / (1 - np.abs(squeezed))
    inside = special.ndtr(z) if np.isinf(t_df) else special.stdtr(t_df, z / np.sqrt(1 - 2 / t_df))
    return np.r_[0, inside, 1, 1]


@kernel
def _cdf(shapes: np.ndarray, start: int, stop: int, table: np.ndarray, value: float) -> float:
    total = 0.0
    for i in range(start, stop):
        gap = value - shapes[i, 1]
        at = (1 + gap / (shapes[i, 2] + abs(gap))) * (_TABLE_STEPS / 2)
        if not at >= 0:
            return np.nan
        below = int(at)
        total += shapes[i, 0] * (table[below] + (at - below) * (table[below + 1] - table[below]))
    return total


@kernel
def _levels(
    shapes: np.ndarray,
    starts: np.ndarray,
    table: np.ndarray,
    values: np.ndarray,
    slots: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with the cdf of the mixtures in some `slots`, at latent `values`."""
    for i in range(len(values)):
        out[i] = _cdf(shapes, starts[slots[i]], starts[slots[i] + 1], table, values[i])


@kernel
def _invert(
    shapes: np.ndarray,
    starts: np.ndarray,
    table: np.ndarray,
    probability: float,
    z: float,
    out: np.ndarray,
) -> None:
    """Fill `out` with latent quantiles, by bisection between the components' own, at `z` sd."""
    for row in range(len(out)):
        low, high = np.inf, -np.inf
        for i in range(starts[row], starts[row + 1]):
            end = shapes[i, 1] + z * shapes[i, 2]
            low, high = min(low, end), max(high, end)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            if _cdf(shapes, starts[row], starts[row + 1], table, middle) < probability:
                low = middle
            else:
                high = middle
        out[row] = (low + high) / 2
