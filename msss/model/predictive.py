"""Predictive distributions on the data's own scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from msss.errors import InputError, unknown_name
from msss.runtime.validation import as_floats

TRANSFORMS = ("log", "logit")
# Where exp() and its square still fit in a float.
_LOG_LIMIT = 300.0
_NORMAL_NODES = np.linspace(-6, 6, 49)
_NORMAL_WEIGHTS = special.softmax(-(_NORMAL_NODES**2) / 2)


@dataclass(frozen=True)
class Scale:
    """The map between observed values and the scale on which the model is Gaussian.

    Attributes
    ----------
    transform : {None, "log", "logit"}
    low, high : float
        Bounds on the values. They anchor a transform, and otherwise clip predictions.
    """

    transform: str | None
    low: float
    high: float

    @classmethod
    def of(cls, transform: str | None, bounds: Any) -> "Scale":
        """Check a user's transform and bounds, and fill in the bounds that it implies."""
        if transform is not None and transform not in TRANSFORMS:
            raise unknown_name("transform", transform, TRANSFORMS)
        defaults = (0.0 if transform else -np.inf, 1.0 if transform == "logit" else np.inf)
        try:
            given = zip((None, None) if bounds is None else bounds, defaults, strict=True)
            low, high = (default if bound is None else float(bound) for bound, default in given)
        except (TypeError, ValueError):
            low = high = np.nan
        anchors = {None: [], "log": [low], "logit": [low, high]}[transform]
        if not (low < high and np.isfinite(anchors).all()):
            raise InputError(
                f"bounds={bounds!r} is not usable. Give (low, high) with low < high; "
                "an open side is None."
            )
        return cls(transform, low, high)

    @property
    def is_plain(self) -> bool:
        """Whether the model's scale is the data's own, without bounds."""
        return self.transform is None and (self.low, self.high) == (-np.inf, np.inf)

    @property
    def top(self) -> float:
        """The upper end of the transform's domain."""
        return self.high if self.transform == "logit" else np.inf

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Map values to the model's scale. Those at or past an anchor map to infinity."""
        if self.transform == "logit":
            return special.logit(((values - self.low) / (self.high - self.low)).clip(0, 1))
        if self.transform == "log":
            with np.errstate(divide="ignore"):
                return np.log((values - self.low).clip(0))
        return values

    def inverse(self, latent: np.ndarray) -> np.ndarray:
        """Map the model's scale back to values, within the bounds."""
        if self.transform == "logit":
            latent = self.low + (self.high - self.low) * special.expit(latent)
        elif self.transform == "log":
            latent = self.low + np.exp(np.minimum(latent, _LOG_LIMIT))
        return np.clip(latent, self.low, self.high)

    def slope(self, latent: np.ndarray) -> np.ndarray | float:
        """Return the change in value for a unit change on the model's scale."""
        if self.transform == "logit":
            return (self.high - self.low) * special.expit(latent) * special.expit(-latent)
        return np.exp(latent.clip(-_LOG_LIMIT, _LOG_LIMIT)) if self.transform == "log" else 1.0

    def moments(self, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and sd of values whose latent distribution is normal."""
        if self.transform is None:
            return self.inverse(mean), np.sqrt(variance)
        if self.transform == "log" and self.high == np.inf:
            size = np.exp(np.minimum(mean + variance / 2, _LOG_LIMIT))
            return self.low + size, size * np.sqrt(np.expm1(np.minimum(variance, _LOG_LIMIT)))
        centre, sd = self.inverse(mean), np.sqrt(variance)
        first, second = np.zeros((2, len(mean)))
        for node, weight in zip(_NORMAL_NODES, _NORMAL_WEIGHTS, strict=True):
            offset = self.inverse(mean + node * sd) - centre
            first += weight * offset
            second += weight * offset**2
        return np.clip(centre + first, self.low, self.high), np.sqrt((second - first**2).clip(0))


@dataclass(frozen=True, eq=False)
class Predictive:
    """The distribution of a new observation at each of some points.

    It is normal on the model's scale. Every attribute and method below is in the data's units.
    Indexing selects points.
    """

    scale: Scale
    latent_mean: np.ndarray
    field_variance: np.ndarray
    noise_variance: np.ndarray

    def __len__(self) -> int:
        return len(self.latent_mean)

    def __getitem__(self, points: Any) -> "Predictive":
        parts = self.latent_mean, self.field_variance, self.noise_variance
        return Predictive(self.scale, *(np.atleast_1d(part[points]) for part in parts))

    @property
    def mean(self) -> np.ndarray:
        """The mean of a new observation."""
        return self._moments[0]

    @property
    def sd(self) -> np.ndarray:
        """The standard deviation of a new observation."""
        return self._moments[1]

    @property
    def sd_field(self) -> np.ndarray:
        """The standard deviation of the field itself, without observation noise."""
        return self.scale.moments(self.latent_mean, self.field_variance)[1]

    def quantile(self, probability: float) -> np.ndarray:
        """Return the value under which a new observation falls with the given probability."""
        return self.scale.inverse(self.latent_mean + special.ndtri(probability) * self._latent_sd)

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of the central interval for a new observation."""
        if not 0 < level < 1:
            raise InputError(f"level={level!r} is not between 0 and 1. For 95%, give 0.95.")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def aligned(self, values: Any) -> np.ndarray:
        """Return one value, or one for each point, as a flat array with NaN for any missing."""
        flat = np.atleast_1d(as_floats(values).squeeze())
        if flat.ndim > 1 or (len(flat) != len(self) and 1 not in (len(flat), len(self))):
            raise InputError(
                f"There are {len(self):,} predictions, but the values have shape {flat.shape}. "
                "Give one value a prediction."
            )
        return flat

    def cdf(self, values: np.ndarray) -> np.ndarray:
        """Return the probability that a new observation is at most `values`."""
        values = self.aligned(values)
        inside = special.ndtr((self.scale.forward(values) - self.latent_mean) / self._latent_sd)
        return np.where(
            values < self.scale.low, 0.0, np.where(values >= self.scale.high, 1.0, inside)
        )

    def crps(self, values: np.ndarray) -> np.ndarray:
        """Return the continuous ranked probability score of each observed value."""
        # scoringrules is the tests' oracle here: importing it compiles for seconds on every run.
        values, scale = self.aligned(values), self.scale
        if scale.is_plain:
            z = (values - self.latent_mean) / self._latent_sd
            spread = (np.sqrt(2) * np.exp(-(z**2) / 2) - 1) / np.sqrt(np.pi)
            return self._latent_sd * (z * special.erf(z / np.sqrt(2)) + spread)
        # Any other shape: twice the quantile loss, averaged over the probability level.
        nodes = np.linspace(-6, 6, 241)
        total = np.zeros(np.broadcast(values, self.latent_mean).shape)
        for node, weight in zip(nodes, special.softmax(-(nodes**2) / 2), strict=True):
            excess = scale.inverse(self.latent_mean + node * self._latent_sd) - values
            total += 2 * weight * excess * ((excess > 0) - special.ndtr(node))
        return total

    @cached_property
    def _latent_sd(self) -> np.ndarray:
        return np.sqrt(self.field_variance + self.noise_variance)

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scale.moments(self.latent_mean, self.field_variance + self.noise_variance)
