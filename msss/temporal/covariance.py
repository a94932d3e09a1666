"""One level's covariance between dates: a function of the lag, moved toward the dates' own."""

from collections.abc import Iterable

import numpy as np

from msss.temporal.cells import LANES, score
from msss.temporal.lags import usual_step

YEAR = 365.2422
#: Noise that every value has, as a share of its level's variance. It keeps float32 stable.
JITTER = 1e-4
# Correlation ranges, in typical steps between dates.
_RANGES = 2.0, 6.0, 18.0
# The steps of EM in each fit.
_STEPS = 4
# The cells that a step looks at: in the last, and in the others. One batch of the solver is enough
# for the few weights of the lag mixture.
_LAST_EM_CELLS, _EM_CELLS = 4096, 512
# Neighbouring cells are not independent: against chance, this many count as one.
_CELLS_A_SAMPLE = 2

_Cells = tuple[np.ndarray, np.ndarray, np.ndarray]


def _lag_shapes(days: np.ndarray, informed: np.ndarray) -> np.ndarray:
    """Return the (shapes, dates, dates) correlations that a level's covariance mixes.

    They are constant, white, rough and smooth at each range, and the daily and yearly cycles
    where the `informed` dates could show them.
    """
    lag, known = np.abs(days[:, None] - days), days[informed]
    step = usual_step(known)
    shapes = [np.ones_like(lag), np.eye(len(days))]
    shapes += [np.exp(-lag / (step * reach)) for reach in _RANGES]
    for reach in _RANGES:
        scaled = np.sqrt(5) * lag / (step * reach)
        shapes.append((1 + scaled + scaled**2 / 3) * np.exp(-scaled))
    for period in (1.0, YEAR):
        if step < 0.75 * period < np.ptp(known):
            apart = 2 * np.sin(np.pi * lag / period) ** 2
            shapes += [np.exp(-2 * apart), np.exp(-apart / 4), np.exp(-apart - lag / period / 2)]
    return np.array(shapes)


def _sample(mass: np.ndarray, size: int, turn: int) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spread cells, others on each turn, and weights that sum to the whole mass."""
    if len(mass) <= size:
        return np.arange(len(mass)), mass
    running = np.cumsum(mass, dtype=float)
    # Golden-ratio steps cannot fall in time with the rows of a grid.
    shares = np.sort((np.arange(size) + turn * size + 0.5) * 0.6180339887498949 % 1)
    return np.searchsorted(running, shares * running[-1]), np.full(size, running[-1] / size)


class DateCovariance:
    """The covariance of one level, refined from round to round.

    Parameters
    ----------
    days : ndarray
        Rising times, in days.
    informed : ndarray of bool
        The dates that have data. The rest are tied to them by their lags alone.
    """

    def __init__(self, days: np.ndarray, informed: np.ndarray) -> None:
        self._days, self._informed = days, informed
        self._shapes = shapes = _lag_shapes(days, informed)
        self._known = shapes[:, informed][:, :, informed].reshape(len(shapes), -1)
        self.mixture: np.ndarray = np.full(len(shapes), 1 / len(shapes))
        self._steps, self._samples = 2 * _STEPS, 1.0

    def start_from(self, finer: "DateCovariance") -> None:
        """Take a finer level's mixture as the first guess."""
        self.mixture = np.maximum(finer.mixture, 0.01)

    def fit(self, z: np.ndarray, noise: np.ndarray, mass: np.ndarray, last: bool) -> np.ndarray:
        """Return the covariance of all dates, from (cells, dates) values of about unit variance."""
        informed, dates = self._informed, int(self._informed.sum())
        self._samples = max(len(mass) / _CELLS_A_SAMPLE, 1)

        def sample(size: int, turn: int) -> _Cells:
            cells, weight = _sample(mass, size, turn)
            return z[cells][:, informed], noise[cells][:, informed], weight

        self.mixture = fit_mixture(self._known, self.mixture, sample(LANES, 0), self._steps)
        self._steps = _STEPS
        sizes = [_EM_CELLS] * (_STEPS - 1) + [_LAST_EM_CELLS if last else _EM_CELLS]
        by_lag = (self.mixture @ self._known).reshape(dates, -1)
        self._fitted = toward_sample(by_lag, map(sample, sizes, range(_STEPS)))
        return self._with_empty_dates(self._fitted)

    def local(self, z: np.ndarray, noise: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """Return the last fit moved toward the cells of one region, where weather is its own."""
        cells = z[:, self._informed], noise[:, self._informed], mass
        return self._with_empty_dates(toward_sample(self._fitted, [cells]))

    def _with_empty_dates(self, covariance: np.ndarray) -> np.ndarray:
        """Add each empty date, as the lags' best blend of the others plus what that misses."""
        informed, days = self._informed, self._days
        if informed.all():
            return covariance
        by_lag = np.tensordot(self.mixture, self._shapes, 1)
        jitter = JITTER * np.eye(len(covariance))
        precision = np.linalg.inv(by_lag[np.ix_(informed, informed)] + jitter)
        blend = by_lag[:, informed] @ precision
        missed = by_lag - blend @ by_lag[informed]
        blend[informed] = np.eye(len(covariance))
        # Among dates that the lags predict badly, an empty one will be missed by more as well.
        excess = np.diag(precision @ (covariance + jitter) @ precision) / np.diag(precision)
        # A forecast leans on the mixture, which is an estimate from the few stretches of the window
        # that are as long as its lead. This is Akaike's final prediction error.
        known = days[informed]
        lead = np.abs(days - days.clip(known[0], known[-1])) / max(np.ptp(known), usual_step(known))
        doubt = 1 + 2 * len(self.mixture) * lead.clip(max=1) / self._samples
        excess = np.interp(days, known, excess).clip(1)
        most = np.diag(by_lag) / np.diag(missed).clip(JITTER)  # as if no date told anything
        spread = np.sqrt((excess * doubt).clip(max=np.maximum(most, excess))) * ~informed
        return blend @ covariance @ blend.T + missed * np.outer(spread, spread)


def fit_mixture(shapes: np.ndarray, mixture: np.ndarray, cells: _Cells, steps: int) -> np.ndarray:
    """Move the weights of some covariance `shapes` toward the likeliest for some cells."""
    flat, dates = shapes.reshape(len(shapes), -1), cells[0].shape[1]
    for _ in range(steps):
        found, expected = score((mixture @ flat).reshape(dates, -1), *cells)
        ratio = (flat @ found.ravel() + 1e-9) / (flat @ expected.ravel() + 1e-9)
        mixture = np.maximum(mixture * ratio.clip(0.1, 10), 1e-6)
    return mixture


def toward_sample(prior: np.ndarray, samples: Iterable[_Cells]) -> np.ndarray:
    """Take a step of EM on each sample of cells, and keep what chance alone would not give."""
    covariance, dates = prior, len(prior)
    for z, noise, mass in samples:
        found, expected = (part / mass.sum() for part in score(covariance, z, noise, mass))
        updated = covariance + covariance @ (found - expected) @ covariance
        count = min(mass.sum(), len(mass))
        trust = count / (count + dates)  # the prior counts as one cell for each date
        covariance = _positive(prior + trust * (updated - prior))
    # A chance likeness between dates would hand each date its own values back.
    moved = expected @ (covariance - prior)
    chance = (trust * dates) ** 2 / count * _CELLS_A_SAMPLE
    return prior + (covariance - prior) * max(1 - chance / (np.sum(moved * moved.T) + 1e-30), 0)


def _positive(covariance: np.ndarray) -> np.ndarray:
    """Return a covariance without the negative directions that rounding can leave in it."""
    try:
        np.linalg.cholesky(covariance + JITTER / 2 * np.eye(len(covariance)))
    except np.linalg.LinAlgError:
        variances, axes = np.linalg.eigh(covariance)
        return (axes * variances.clip(0)) @ axes.T
    return covariance
