"""The exact posterior probability of one column under a GLM's PEP prior, by brute force.

The column takes two values, so imaginary data matter only through each group's total, every model
is saturated in its groups, and each integral over coefficients is a beta or gamma function.
"""

import numpy as np
from scipy.special import betaln, gammaln, logsumexp, xlogy

LOG_DELTAS = np.arange(-12, 22, 0.2)


def _log_group(poisson, rows, total, imaginary, delta):
    """Return log ∫ exp(κ(y) + (κ(y*) - κ̂)/δ) J dη / √(2πδ) for one group of rows."""
    shape, size = total + imaginary / delta + 0.5, rows * (1 + 1 / delta)
    best = xlogy(imaginary, imaginary / rows)
    if poisson:
        integral, best = gammaln(shape) - shape * np.log(size), best - imaginary
    else:
        integral = betaln(shape, size + 1 - shape)
        best = best + xlogy(rows - imaginary, 1 - imaginary / rows)
    return integral - best / delta + np.log(rows / (2 * np.pi * delta)) / 2


def _log_ways(poisson, rows, psi, largest):
    """Return the log of Σ Π (y*!)^(-1/ψ) over the imaginary data with each total."""
    total = np.arange(largest + 1)
    if not poisson:
        return gammaln(rows + 1) - gammaln(total + 1) - gammaln(rows - total + 1)
    if psi == 1:
        return total * np.log(rows) - gammaln(total + 1)
    ways = one = -gammaln(total + 1) / psi
    for _ in range(rows - 1):
        ways = np.array([logsumexp(ways[: s + 1] + one[s::-1]) for s in total])
    return ways


def inclusion(family, prior, delta, groups, largest=150):
    """Return P(column in | y) at even prior odds; imaginary count totals stop at `largest`."""
    poisson, n = family == "poisson", sum(map(len, groups))
    rows, totals = [len(y) for y in groups], [sum(y) for y in groups]
    first, second = np.ix_(*(np.arange(1 + (largest if poisson else size)) for size in rows))
    s = first + second
    scale = n if delta == "hyper-n" else 1
    null, full = [], []
    for power in [n] if delta == "fixed" else np.exp(LOG_DELTAS):
        psi = power if prior == "dr-pep" else 1
        m0 = _log_ways(poisson, rows[0], psi, first.max())[first]
        m0 = m0 + _log_ways(poisson, rows[1], psi, second.max())[second]
        if poisson:
            m0 += gammaln(s / psi + 0.5) - (s / psi + 0.5) * np.log(n / psi)
        else:
            m0 += betaln(s / psi + 0.5, (n - s) / psi + 0.5)
            m0 -= logsumexp(m0)
        m0 += np.log(power) - 1.5 * np.log1p(power / scale)
        null.append(logsumexp(m0 + _log_group(poisson, n, sum(totals), s, power)))
        m0 += _log_group(poisson, rows[0], totals[0], first, power)
        full.append(logsumexp(m0 + _log_group(poisson, rows[1], totals[1], second, power)))
    return 1 / (1 + np.exp(logsumexp(null) - logsumexp(full)))
