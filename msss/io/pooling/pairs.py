"""Whether two values at each of some places are of one field.

Replicates differ by noise, which changes from one place to the next. Different fields differ alike
at neighbouring places, by an amount that matters beside the field's own spread.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import stdtrit

from msss.data.times import spoken
from msss.io.opening.opener import OpenedInput
from msss.io.slices import ChoiceNeededError

# The systematic difference that is tolerated, in standard deviations of the field: between inputs
# on the very same places; overlapping tiles or labelled rows; and inputs of different pixel sizes
# or rows that only their order tells apart.
SAME_PLACES, OVERLAP, LOOSE = 0.05, 0.25, 1.0
ON_PURPOSE = "To pool them all the same, give window_minutes=1e9 (--window-minutes 1e9)."


class Pairs(NamedTuple):
    """Two values at each of some `places`, which are points in space and time."""

    places: np.ndarray
    first: np.ndarray
    second: np.ndarray

    def disagreement(self) -> float:
        """Return the systematic difference in standard deviations of the field; 0 if unclear."""
        count = len(self.first)
        if count < 3:
            return 0.0
        scale = max(np.abs(self.first).max(), np.abs(self.second).max()) or 1.0
        first, second = self.first / scale, self.second / scale
        # Clipped, so that a few outliers neither make a case nor hide one.
        limit = np.quantile(np.abs(first - second), 0.9)
        difference = np.clip(first - second, -limit, limit)
        nearest = KDTree(self.places).query(self.places, k=2)[1]
        neighbour = np.where(nearest[:, 0] == np.arange(count), nearest[:, 1], nearest[:, 0])
        shared = np.mean(difference * difference[neighbour])
        # Between replicates the neighbours' correlation is 0, give or take 1.3 / sqrt(count).
        is_pattern = shared > np.mean(difference**2) * min(5 / math.sqrt(count), 0.9)
        offset = abs(difference.mean())
        is_offset = offset * math.sqrt(count - 1) > -stdtrit(count - 1, 1e-5) * difference.std()
        if limit < 1e-6:  # the rounding of float32
            return 0.0
        spread = min(filter(None, (first.std(), second.std())), default=1e-6)
        ratio = max(math.sqrt(shared) if is_pattern else 0, offset * is_offset) / spread
        return ratio if count >= 10 or ratio > 2 * LOOSE else 0.0

    def ordered(self) -> "Pairs":
        """Put the lesser value first, if the two are never close, as replicates often are."""
        gaps = np.abs(self.first - self.second)
        if len(gaps) < 30 or np.quantile(gaps, 0.1) <= 0.6 * np.median(gaps):
            return self
        return Pairs(self.places, *np.sort([self.first, self.second], axis=0))

    def in_words(self) -> str:
        """Return how the values differ."""
        return (
            f"at {len(self.first):,} places compared, they average {self.first.mean():.4g} and "
            f"{self.second.mean():.4g}, and typically differ by "
            f"{np.median(np.abs(self.first - self.second)):.3g}"
        )


def refusal(
    one: OpenedInput, two: OpenedInput, time: str, pairs: Pairs, bands: Sequence[str] = ()
) -> ChoiceNeededError:
    """Return the refusal of two inputs: what differs between them, and what would settle it."""
    names = [one.label, two.label]
    if one.label == two.label and one.path != two.path:
        names = [one.path, two.path]
    who = f"Two steps of {one.label}" if one is two else " and ".join(names)
    when = f"the same time ({spoken([time])[0]})" if time else "no date to tell them apart"
    if one is two:
        remedy = "Give each step its own time, or drop one."
    elif bands:
        remedy = (
            f"They are the bands {' and '.join(bands)}. To fill them together, name each as a "
            f"variable, as in {[*bands]} (--var {' --var '.join(bands)})."
        )
    else:
        remedy = (
            "If they are of different times, say where their paths tell that with time_from_name "
            "(--time-from-name), as in '%Y%m%d_%H', or give each a time coordinate. If they hold "
            "different bands, quantities or versions, give one kind at a time. If different "
            "sensors made them, name those in an attribute or a column called platform."
        )
    return ChoiceNeededError(
        f"{who} have {when}, but are not one field: {pairs.in_words()}. {remedy} {ON_PURPOSE}"
    )
