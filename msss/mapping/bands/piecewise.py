"""A predictive distribution that is taken from one of several at each place."""

from collections.abc import Callable, Sequence

import numpy as np

from msss.model.predictive import Predictive


class Piecewise(Predictive):
    """At each place, the distribution at some `position` in some `part` of the `parts`.

    Its `scale`, and the moments on that, are those of the first part, which holds every place.
    """

    parts: Sequence[Predictive]
    part: np.ndarray
    position: np.ndarray

    def __init__(self, parts: Sequence[Predictive], part: np.ndarray, position: np.ndarray) -> None:
        first = parts[0]
        moments = first.latent_mean, first.field_variance, first.noise_variance
        super().__init__(first.scale, *moments, first.t_df)
        self.parts, self.part, self.position = parts, part, position

    def __getitem__(self, points: np.ndarray | slice | int) -> "Piecewise":
        part, position = np.atleast_1d(self.part[points], self.position[points])
        position = np.where(part == 0, np.arange(len(part)), position)
        return Piecewise([self.parts[0][points], *self.parts[1:]], part, position)

    @property
    def mean(self) -> np.ndarray:
        """The mean of a new observation."""
        return self._each(lambda piece, _: piece.mean)

    @property
    def sd(self) -> np.ndarray:
        """The standard deviation of a new observation."""
        return self._each(lambda piece, _: piece.sd)

    @property
    def sd_field(self) -> np.ndarray:
        """The standard deviation of the field itself, without observation noise."""
        return self._each(lambda piece, _: piece.sd_field)

    def quantile(self, probability: float) -> np.ndarray:
        """Return the value under which a new observation falls with the given probability."""
        return self._each(lambda piece, _: piece.quantile(probability))

    def cdf(self, values: np.ndarray) -> np.ndarray:
        """Return the probability that a new observation is at most `values`."""
        values = np.broadcast_to(self.aligned(values), len(self))
        return self._each(lambda piece, rows: piece.cdf(values[rows]))

    def crps(self, values: np.ndarray) -> np.ndarray:
        """Return the continuous ranked probability score of each observed value."""
        values = np.broadcast_to(self.aligned(values), len(self))
        return self._each(lambda piece, rows: piece.crps(values[rows]))

    def _each(self, quantity: Callable[[Predictive, np.ndarray], np.ndarray]) -> np.ndarray:
        result = np.empty(len(self))
        for number, whole in enumerate(self.parts):
            if (rows := self.part == number).any():
                result[rows] = quantity(whole[self.position[rows]], rows)
        return result
