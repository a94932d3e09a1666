"""Prior and noise variances by the evidence fixed point, first by level and then by place.

The fixed point sets a group's variance to Σ β² / Σ γ, and the noise's to RSS / (n - Σ leverage).
All variances are in units of the data's variance about the fixed columns.
"""

import numpy as np

from msss.kernels.lattice import INDEX_BITS, split_keys
from msss.shrinkage.layout import Layout
from msss.shrinkage.mosaic import CHUNK_BITS, SIDE, Mosaic, chunks_around, local_ratio
from msss.shrinkage.tiles import Evidence

# The floor keeps fronts positive definite to rounding when the data has no noise.
NOISE_FLOOR, _KNOT_FLOOR, _KNOT_CEILING = 1e-6, 1e-9, 1e3
FIRST_NOISE, _FIRST_KNOT = 0.05, 0.2
# The sd of the noise's local window, in finest cells.
_NOISE_WINDOW = 1.5
# How many degrees of freedom an estimate borrows: a window from the wider one, a level from its
# two neighbours, and a level's selected knots from the rest.
_PSEUDO_KNOTS, _PSEUDO_NOISE = 4.0, 8.0
_PSEUDO_LEVEL, _PSEUDO_SELECTED = 0.5, 1.0
# The search picks knots for fitting these very data, outliers too, so their own evidence flatters
# them. Their variance is at most this many times that of the rest.
_MOST_SELECTED = 4.0
# Local variances keep this many bits, which is plenty, so that model files compress.
_KEPT_BITS = 10


def first_levels(layout: Layout) -> np.ndarray:
    """Return a guess at each level's variance, which halves once the data outgrows a cell."""
    levels, counts = layout.levels, layout.cell_counts()
    idle = max(int(np.sum(counts <= 2 ** (levels.lattice.n_dims + 1))) - 1, 0)
    return _FIRST_KNOT * 0.5 ** (np.arange(levels.count) - idle).clip(0)


def level_variance(by_level: np.ndarray, level: int, squares: float, freedom: float) -> float:
    """Return a level's variance from its sums, leaning on the levels beside it."""
    borrowed = _PSEUDO_LEVEL * np.sqrt(by_level.take([level - 1, level + 1], mode="clip").prod())
    return max((squares + borrowed) / (freedom + _PSEUDO_LEVEL), _KNOT_FLOOR)


def noise_level(misfit: float, freedom: float) -> float:
    """Return the noise variance from its sums."""
    return max(misfit / max(freedom, 1e-3), NOISE_FLOOR)


def _rounded(values: np.ndarray) -> np.ndarray:
    bits, dropped = values.view(np.int64), 52 - _KEPT_BITS
    bits += 1 << dropped - 1
    bits &= -1 << dropped
    return values


def _chunks_near_data(layout: Layout, levels: range) -> np.ndarray:
    own, keys = layout.levels, []
    for level in levels:
        # A square no larger than a chunk has its knots in that chunk or in one beside it.
        rank = min(max(own.level_of(0) - level + CHUNK_BITS - 1, 0), len(layout.squares) - 1)
        shift = level - own.level_of(rank)
        squares = layout.squares[rank]
        corners = squares << shift if shift >= 0 else squares >> -shift
        keys.append(own.keys(level, *corners))
    last = own.lattice.shapes + 2 * np.array(own.lattice.reach) - 1
    return chunks_around(np.concatenate(keys), last)


class Sums:
    """`Evidence` added up by knot or by cell, on some levels, around the data."""

    def __init__(self, layout: Layout, levels: range) -> None:
        self.chunks = _chunks_near_data(layout, levels)
        shape = len(self.chunks), SIDE ** (layout.levels.lattice.n_dims - 1), SIDE
        self.values = np.zeros((2, *shape), np.float32)
        self.mosaic = Mosaic(self.chunks, self.values[0], np.zeros(0))

    def add(self, evidence: Evidence) -> None:
        """Add the sums of the knots or cells that lie on its levels."""
        positions = self.mosaic.positions(evidence.keys)
        held = positions >= 0
        for total, own in zip(self.values.reshape(2, -1), evidence.sums, strict=True):
            np.add.at(total, positions[held], own[held].astype(np.float32))

    def noise(self, n_levels: int) -> Mosaic:
        """Return the ratio of the sums of finest cells, as a variance that varies with place."""
        level = noise_level(*self.values.sum(axis=(1, 2, 3), dtype=float))
        self.values[0] /= level
        values = local_ratio(self.chunks, self.values, _NOISE_WINDOW, _PSEUDO_NOISE)
        values *= level
        values = _rounded(values.clip(NOISE_FLOOR, out=values))
        return Mosaic(self.chunks, values, np.full(n_levels, level))


class KnotVariances:
    """Each knot's prior variance: its level's, times a factor that varies smoothly with place.

    A selected knot has at least the variance of its level's selected knots.
    """

    def __init__(self, layout: Layout, by_level: np.ndarray, selected: np.ndarray) -> None:
        levels = layout.levels
        chunks = _chunks_near_data(layout, range(levels.count))
        values = np.empty((len(chunks), SIDE ** (levels.lattice.n_dims - 1), SIDE))
        values[:] = by_level[chunks >> 2 * INDEX_BITS, None, None]
        self.mosaic = Mosaic(chunks, values, by_level.copy())
        level, column, row = split_keys(selected)
        # Roots are in every tree, so being selected says nothing about them.
        self._selected = levels.keys(level, column, row)[level > 0]

    def even_out(self, levels: range) -> None:
        """Average some levels' log variances with those of the levels beside them.

        Neighbouring levels can stand in for each other, so the data hardly tells a zigzag from a
        smooth course, and the smooth one fills gaps better.
        """
        by_level = self.mosaic.elsewhere
        logs = np.pad(np.log(by_level), 1, mode="reflect", reflect_type="odd")
        factors = np.exp(np.convolve(logs, [0.25, -0.5, 0.25], "valid"))
        for level in levels:
            own = self.mosaic.values[self.mosaic.span(level)]
            by_level[level] *= factors[level]
            own[:] = _rounded((own * factors[level]).clip(_KNOT_FLOOR, _KNOT_CEILING))

    def update(self, sums: Sums, levels: range, window: float | None, power: float = 1) -> float:
        """Set some levels' variances from one round's sums. Return the rms change in their logs.

        `window` is the sd of the local window, in cells of each level, or None for no local factor.
        That factor is raised to `power`.
        """
        chunks, values, by_level = self.mosaic.chunks, self.mosaic.values, self.mosaic.elsewhere
        flat, floors = sums.values.reshape(2, -1), []
        for level in levels:
            own = sums.values[:, sums.mosaic.span(level)]
            keys = self._selected[self._selected >> 2 * INDEX_BITS == level]
            at = sums.mosaic.positions(keys)
            chosen = flat[:, at].sum(axis=1, dtype=float)
            others = (own.sum(axis=(1, 2, 3), dtype=float) - chosen).clip(0)
            by_level[level] = rest = level_variance(by_level, level, *others)
            larger = (chosen[0] + _PSEUDO_SELECTED * rest) / (chosen[1] + _PSEUDO_SELECTED)
            larger = np.clip(larger, rest, _MOST_SELECTED * rest)
            floors.append((self.mosaic.positions(keys), larger))
            # A large selected knot is partly its own story, and partly a sign of rough ground.
            own[0] /= rest
            flat[0, at] *= np.sqrt(rest / larger)
        span = slice(self.mosaic.span(levels[0]).start, self.mosaic.span(levels[-1]).stop)
        factor = local_ratio(sums.chunks, sums.values, window, _PSEUDO_KNOTS) if window else 1.0
        factor **= power
        probes = np.s_[:, ::4, ::4]
        before, freedom = values[span][probes].copy(), sums.values[1][probes] + 1e-12
        np.multiply(by_level[chunks[span] >> 2 * INDEX_BITS, None, None], factor, out=values[span])
        for at, floor in floors:
            values.flat[at] = values.flat[at].clip(floor)
        _rounded(values[span].clip(_KNOT_FLOOR, _KNOT_CEILING, out=values[span]))
        return float(np.average(np.log(values[span][probes] / before) ** 2, weights=freedom) ** 0.5)
