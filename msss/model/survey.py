"""A first look at the data: its plausible range, its bounds, and how unequal its weights are."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from msss.model.scale import Scale
from msss.model.training import on_model_scale
from msss.runtime.chunks import Chunks
from msss.shrinkage.geometry import neighbourhoods

# Values are plausible up to this many times the range of the bulk outside that range.
_FENCE, _TAIL = 3.0, 0.05
# Values pile up on an extreme if it holds this many and this share of them, and so many times as
# many as the next value does.
_PILE_COUNT, PILE_SHARE, _PILE_RATIO = 5, 0.02, 3
# A weight is at most so many times the 95th percentile, and so many times the median.
_OVER_MOST, _OVER_MEDIAN = 30.0, 1e4


def fences(values: np.ndarray, reach: float = _FENCE) -> tuple[float, float]:
    """Return the range of the bulk of some values, with `reach` times as much on each side.

    By default, a value outside it is too far from the rest to be trusted unseen.
    """
    distinct = np.unique(values)
    if len(distinct) < 8:
        return -np.inf, np.inf
    skipped = max(int(_TAIL * len(distinct)), 1)
    low, high = distinct[skipped], distinct[-1 - skipped]
    return low - reach * (high - low), high + reach * (high - low)


def _within(limits: tuple[float, float], table: np.ndarray) -> np.ndarray:
    """Return a table whose values are pulled in to some limits."""
    values = table[-2].clip(*limits)
    return (
        table if np.array_equal(values, table[-2]) else np.vstack([table[:-2], values, table[-1]])
    )


def weight_cap(weights: np.ndarray) -> float:
    """Return the largest weight to use. An error near zero would make all the others worthless."""
    median, most = np.quantile(weights, [0.5, 0.95], method="lower")
    return min(_OVER_MOST * most, _OVER_MEDIAN * median)


def _capped(cap: float, table: np.ndarray) -> np.ndarray:
    """Return a table whose weights are at most `cap`."""
    return np.vstack([table[:-1], table[-1].clip(max=cap)])


def _extremes(limits: tuple[float, float], table: np.ndarray) -> np.ndarray:
    """Return for each end the two outermost values within limits, each with its count."""
    values, found = table[-2][(table[-2] >= limits[0]) & (table[-2] <= limits[1])], []
    for rest in (values, -values):
        for _ in range(2):
            least = rest.min(initial=np.inf)
            size, rest = len(rest), rest[rest > least]
            found.append((least, size - len(rest)))
    return np.reshape(found, (2, 2, 2))


def _counts_beyond(scale: Scale, table: np.ndarray) -> np.ndarray:
    values = table[-2]
    beyond = values <= scale.low, values >= scale.high
    return np.array([*map(np.count_nonzero, beyond), len(values), values.max(initial=-np.inf)])


def _natural(scale: Scale, tables: Chunks, n: int, sample: np.ndarray) -> Scale:
    """Close the open sides on which values pile up. Zero is not special: it moves with the unit."""
    found, bounds = np.array(tables.gather(partial(_extremes, fences(sample)))), []
    for side, given in enumerate((scale.low, -scale.high)):
        values, counts = found[:, side].reshape(-1, 2).T
        first, second = np.append(np.unique(values), np.inf)[:2]
        on, beside = counts[values == first].sum(), counts[values == second].sum()
        piled = on >= max(_PILE_COUNT, PILE_SHARE * n, _PILE_RATIO * beside)
        bounds.append(first if piled and np.isinf(given) and np.isfinite(second) else given)
    return replace(scale, low=float(bounds[0]), high=float(0 - bounds[1]))


def suited_scale(scale: Scale, find_bounds: bool, tables: Chunks, sample: np.ndarray) -> Scale:
    """Return the scale with what the data says of it.

    Parameters
    ----------
    scale : Scale
        As the user gave it.
    find_bounds : bool
        Whether an open side may be closed.
    tables : Chunks
        Their last row but one holds the values.
    sample : ndarray
        Some of those values.
    """

    def counted(scale: Scale) -> tuple[np.ndarray, int, float]:
        parts = np.array(tables.gather(partial(_counts_beyond, scale)))
        return parts[:, :2].sum(axis=0), int(parts[:, 2].sum()), parts[:, 3].max()

    on_bounds, n, largest = counted(scale)
    if find_bounds and (found := _natural(scale, tables, n, sample)) != scale:
        scale, (on_bounds, _, _) = found, counted(found)
    scale = replace(scale, censored=(bool(on_bounds[0]), bool(on_bounds[1])))
    on_anchors = on_bounds[: {None: 0, "log": 1, "logit": 2}[scale.transform]].sum()
    gaps = np.minimum(sample - scale.low, scale.anchors[1] - sample)
    if on_anchors and np.any(gaps > 0):
        # The more values sit on a bound, the less the transform should stretch those beside it.
        offset = np.quantile(gaps[gaps > 0], min(on_anchors / n, 0.5), method="lower")
        scale = replace(scale, offset=float(offset))
    if scale.transform == "log" and largest > scale.low:
        latent = scale.forward(sample[gaps > 0])
        top = min(float(scale.forward(np.array(largest))), fences(latent)[1])
        scale = replace(scale, knee=top)
    return scale


@dataclass(frozen=True, eq=False)
class DataSummary:
    """Data on the model's scale, and what a sample says of it.

    Attributes
    ----------
    tables : Chunks
        Rows: X's columns, the value and the weight.
    n, n_dims : int
    sample : ndarray
        The same rows, for all the points of some blocks.
    scale : Scale
    fences : (float, float)
        The plausible range of the values.
    is_intermittent : bool
        Whether many values are on a bound. Such fields, like rain, are spiky by nature.
    """

    tables: Chunks
    n: int
    n_dims: int
    sample: np.ndarray
    scale: Scale
    fences: tuple[float, float]
    is_intermittent: bool

    @classmethod
    def of(
        cls,
        tables: Chunks,
        n_dims: int,
        scale: Scale,
        find_bounds: bool,
        weighted: bool,
        is_suited: bool = False,
    ) -> "DataSummary":
        """Summarise `training.as_tables` chunks, with `suited_scale` unless it `is_suited`."""
        n, sample = neighbourhoods(tables, n_dims)
        if not n:
            return cls(tables, n, n_dims, sample, scale, (-np.inf, np.inf), False)
        if not is_suited:
            scale = suited_scale(scale, find_bounds, tables, sample[-2])
        on_bounds = np.mean((sample[-2] <= scale.low) | (sample[-2] >= scale.high))
        both = [on_model_scale(each, scale, weighted) for each in (tables, Chunks([sample]))]
        tables, (sample,) = both[0], both[1].pieces
        if weighted:
            cap = partial(_capped, weight_cap(sample[-1]))
            tables, sample = tables.map(cap), cap(sample)
        return cls(tables, n, n_dims, sample, scale, fences(sample[-2]), on_bounds >= PILE_SHARE)

    def tamed(self) -> Chunks:
        """Return the tables with values pulled in to the fences, so that none can rule a sum."""
        return self.tables.map(partial(_within, self.fences))
