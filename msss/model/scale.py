"""The map between observed values and the scale on which the model is Gaussian."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from msss.errors import InputError, unknown_name

TRANSFORMS = ("log", "logit", "none")
# Where exp() and its square still fit in a float.
LOG_LIMIT = 300.0


@dataclass(frozen=True)
class Scale:
    """A transform, and the bounds that values keep to.

    Attributes
    ----------
    transform : {None, "log", "logit"}
    low, high : float
    censored : (bool, bool)
        Whether values sit on each bound. The latent field then runs on past it, and all of the
        distribution that lies beyond counts as being on it.
    offset : float
        How far outside the bounds a transform is anchored, so that it reaches them.
    knee : float
        The latent value above which "log" runs on as a straight line, not an exponential.
    """

    transform: str | None
    low: float
    high: float
    censored: tuple[bool, bool] = (False, False)
    offset: float = 0.0
    knee: float = LOG_LIMIT

    @classmethod
    def of(cls, transform: str | None, bounds: Sequence[float | None] | None) -> "Scale":
        """Check a user's transform and bounds, and fill in the bounds that it implies."""
        if transform is not None and transform not in TRANSFORMS:
            raise unknown_name("transform", transform, TRANSFORMS)
        transform = None if transform == "none" else transform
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
    def anchors(self) -> tuple[float, float]:
        """The ends of the transform's domain."""
        top = self.high + self.offset if self.transform == "logit" else np.inf
        return self.low - self.offset, top

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        """The bounds, with None for an open side."""
        low, high = (end if np.isfinite(end) else None for end in (self.low, self.high))
        return low, high

    @property
    def latent_bounds(self) -> np.ndarray:
        """The bounds on the model's scale."""
        return self.forward(np.array([self.low, self.high]))

    @property
    def mean_needs_variance(self) -> bool:
        """Whether a mean depends on more than the latent mean."""
        return self.transform is not None or any(self.censored)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """Map values to the model's scale. Those at or past an anchor map to infinity."""
        bottom, top = self.anchors
        if self.transform == "logit":
            return special.logit(((values - bottom) / (top - bottom)).clip(0, 1))
        if self.transform == "log":
            size, bend = (values - bottom).clip(0), np.exp(self.knee)
            with np.errstate(divide="ignore"):
                return np.where(size > bend, self.knee + size / bend - 1, np.log(size))
        return values

    def inverse(self, latent: np.ndarray) -> np.ndarray:
        """Map the model's scale back to values, within the bounds."""
        bottom, top = self.anchors
        if self.transform == "logit":
            latent = bottom + (top - bottom) * special.expit(latent)
        elif self.transform == "log":
            latent = bottom + self.slope(latent) * (1 + np.maximum(latent - self.knee, 0))
        return np.clip(latent, self.low, self.high)

    def slope(self, latent: np.ndarray) -> np.ndarray | float:
        """Return the change in value for a unit change on the model's scale."""
        if self.transform == "logit":
            return np.ptp(self.anchors) * special.expit(latent) * special.expit(-latent)
        return np.exp(np.clip(latent, -LOG_LIMIT, self.knee)) if self.transform == "log" else 1.0

    def held_in(self, latent: np.ndarray) -> np.ndarray:
        """Return latent means, stopped at any bound that no value sits on."""
        low, high = np.where(self.censored, [-np.inf, np.inf], self.latent_bounds)
        return latent if (low, high) == (-np.inf, np.inf) else np.clip(latent, low, high)
