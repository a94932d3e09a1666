"""The one integral over g that serves every mixture of g-priors.

Each family maps the real line z onto the range of g. The posterior of z is one smooth bump, so
the trapezoid rule in t, with z = mode + width·sinh(t), converges geometrically. The step is
halved until two estimates agree.

A model is a row (N, p/2, S-1, a, b, lower, scale) of a table, with N half the degrees of freedom.
"""

import math

import numpy as np

from msss.priors.special import log_beta
from msss.runtime.compiled import kernel

PEARSON = 0  # (g - lower) / scale is BetaPrime(b, a)
INVERSE_GAMMA = 1  # g is InverseGamma(a, scale)
TRUNCATED_GAMMA = 2  # 1 / (1+g) is Gamma(a, rate=scale) cut at 1; b holds the log of its mass
LOG_UNIFORM = 3  # log(1+g) is uniform for g up to scale

Model = tuple[float, float, float, float, float, float, float]

_GOLDEN = 0.3819660112501051
_FIRST_STEP = 0.25
_MAX_HALVINGS = 9


@kernel
def _row(table: np.ndarray, i: int) -> Model:
    row = table[i]
    return row[0], row[1], row[2], row[3], row[4], row[5], row[6]


@kernel
def _log_constant(family: int, model: Model) -> float:
    _, _, _, a, b, _, scale = model
    if family == PEARSON:
        return -log_beta(a, b)
    if family == INVERSE_GAMMA:
        return -math.lgamma(a)
    if family == TRUNCATED_GAMMA:
        return a * math.log(scale) - math.lgamma(a) - b
    return math.log(scale / math.log1p(scale))


@kernel
def _log_posterior(family: int, model: Model, z: float) -> tuple[float, float]:
    """Return the log of likelihood times prior density of z, up to constants, and g."""
    half_df, half_p, s_minus_1, a, b, lower, scale = model
    x = math.exp(min(z, 600.0))
    if family == PEARSON:
        g = lower + scale * x
        if z > 0:
            log_prior = -a * z - (a + b) * math.log1p(1 / x)
        else:
            log_prior = b * z - (a + b) * math.log1p(x)
    elif family == INVERSE_GAMMA:
        g = scale * x
        log_prior = -a * z - 1 / x
    elif family == TRUNCATED_GAMMA:
        g = x
        log_prior = z - scale / (1 + g)
        half_p += a + 1
    else:
        g = scale * x / (1 + x)
        log_prior = z - 2 * math.log(1 + x)
        half_p += 1
    return log_prior - half_p * math.log(1 + g) - half_df * math.log1p(s_minus_1 / (1 + g)), g


@kernel
def _peak(family: int, model: Model) -> tuple[float, float, float]:
    """Return the mode in z, the height there and the bump's width, by golden-section search."""
    reach = math.log(1 + model[2])
    low, high = -50.0, 70.0 + reach
    at_low = at_high = -np.inf
    best = reach
    at_best = _log_posterior(family, model, best)[0]
    while min(at_low, at_high) < at_best - 1 and high - low > 1e-9:
        upward = high - best > best - low
        z = best + _GOLDEN * ((high if upward else low) - best)
        at_z = _log_posterior(family, model, z)[0]
        if at_z > at_best:
            best, at_best, z, at_z, upward = z, at_z, best, at_best, not upward
        if upward:
            high, at_high = z, at_z
        else:
            low, at_low = z, at_z
    # The parabola through the three points gives the bump's standard deviation.
    fall = (at_best - at_low) / (best - low) + (at_best - at_high) / (high - best)
    sd = math.sqrt((high - low) / (2 * fall))
    return best, at_best, min(3.6 * sd, 2.0)


@kernel
def _node(
    family: int, model: Model, peak: tuple[float, float, float], exp_t: float
) -> tuple[float, float]:
    """Return the integrand in t, relative to its value at the mode, and g."""
    mode, height, width = peak
    value, g = _log_posterior(family, model, mode + 0.5 * width * (exp_t - 1 / exp_t))
    return math.exp(value - height) * 0.5 * (exp_t + 1 / exp_t), g


@kernel
def _tail(
    family: int,
    model: Model,
    peak: tuple[float, float, float],
    first: float,
    step: float,
    negligible: float,
    sums: np.ndarray,
) -> float:
    """Add the nodes from t = first outward to the sums of 1, u, u² and t. Return the last t."""
    t, exp_t, ratio = first, math.exp(first), math.exp(step)
    while True:
        weight, g = _node(family, model, peak, exp_t)
        u = 1 / (1 + g)
        sums[0] += weight
        sums[1] += weight * u
        sums[2] += weight * u * u
        sums[3] += weight * t
        if not weight > negligible:
            return t
        t += step
        exp_t *= ratio


@kernel
def integrate(family: int, table: np.ndarray, agreement: float) -> np.ndarray:
    """Return rows log(BF / S^N), E[u|y] and E[u²|y]. Errors are about `agreement` squared."""
    out = np.empty((3, len(table)))
    sums = np.empty(4)
    negligible = agreement * agreement
    for i in range(len(table)):
        model = _row(table, i)
        peak = _peak(family, model)
        step = _FIRST_STEP
        sums[:] = 0.0
        _tail(family, model, peak, 0.0, step, negligible, sums)
        _tail(family, model, peak, -step, -step, negligible, sums)
        for _ in range(_MAX_HALVINGS):
            # Two estimates of one sum can agree by accident; those of three sums do not.
            mass, sum_u, sum_t = 2 * sums[0], 2 * sums[1], 2 * sums[3]
            _tail(family, model, peak, step / 2, step, negligible, sums)
            _tail(family, model, peak, -step / 2, -step, negligible, sums)
            step /= 2
            change = max(abs(sums[0] - mass), abs(sums[1] - sum_u), abs(sums[3] - sum_t))
            if change < agreement * mass:
                break
        out[0, i] = _log_constant(family, model) + peak[1] + math.log(sums[0] * step * peak[2])
        out[1, i] = sums[1] / sums[0]
        out[2, i] = sums[2] / sums[0]
    return out


@kernel
def quantiles(family: int, table: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return posterior quantiles of g, from a fine histogram in t. `levels` has a row a model."""
    n_cells = 1024
    out = np.empty_like(levels)
    below = np.zeros(n_cells + 1)
    unused = np.zeros(4)
    for i in range(len(table)):
        model = _row(table, i)
        peak = _peak(family, model)
        first = _tail(family, model, peak, -_FIRST_STEP, -_FIRST_STEP, 1e-12, unused)
        last = _tail(family, model, peak, 0.0, _FIRST_STEP, 1e-12, unused)
        step = (last - first) / n_cells
        for cell in range(n_cells):
            middle = math.exp(first + (cell + 0.5) * step)
            below[cell + 1] = below[cell] + _node(family, model, peak, middle)[0]
        for j in range(levels.shape[1]):
            target = levels[i, j] * below[n_cells]
            cell, half = 0, n_cells // 2
            while half:
                cell += half * (below[cell + half] <= target)
                half //= 2
            within = (target - below[cell]) / (below[cell + 1] - below[cell])
            out[i, j] = _node(family, model, peak, math.exp(first + (cell + within) * step))[1]
    return out
