"""The prior m0 of a GLM's imaginary data y*, and proposals that suit it.

m0 is the intercept-only marginal under the Jeffreys prior, with the likelihood raised to the power
1/ψ. The concentrated reference has ψ = 1 and the diffuse reference ψ = δ.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, softmax

from msss.errors import InputError
from msss.runtime.compiled import kernel, simd_kernel

_MAX_TABLE = 2_000_000


class Reference(NamedTuple):
    """m0, with the table that its proposal or its normaliser needs."""

    diffuse: bool
    table: np.ndarray  # binary: log choose(n, s). Counts: the proposal's distribution function.
    first_count: float
    tilt: float


def make_reference(y: np.ndarray, poisson: bool, diffuse: bool) -> Reference:
    """Return m0 for imaginary data of the same length as `y`."""
    n = len(y)
    if not (poisson and diffuse):
        s = np.arange(n + 1.0)
        return Reference(diffuse, gammaln(n + 1) - gammaln(s + 1) - gammaln(n - s + 1), 0.0, 0.0)

    # With ψ = δ = n, each y* is close to Poisson(μ)^(1/n), where μ is the fitted mean.
    reach = 12 * (math.sqrt(n * y.mean()) + n)
    if reach > _MAX_TABLE:
        raise InputError(
            f"Poisson dr-pep cannot tabulate its imaginary counts for {n:,} rows with mean "
            f"{y.mean():.3g}. Use prior='cr-pep'."
        )
    counts = np.arange(max(0, math.floor(y.mean() - reach)), y.mean() + reach)
    log_factorials = gammaln(counts + 1)

    def masses(mean: float) -> np.ndarray:
        return softmax((counts * math.log(mean) - log_factorials) / n)

    def excess(mean: float) -> float:
        return y.sum() + masses(mean) @ counts + 0.5 - (n + 1) * mean

    mean = brentq(excess, 1e-9, y.mean() + reach)
    return Reference(True, np.cumsum(masses(mean)), float(counts[0]), math.log(mean) / n)


@simd_kernel
def sufficient(design: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return Z'y."""
    statistic = np.empty(len(design))
    for j in range(len(design)):
        total = 0.0
        for i in range(len(y)):
            total += design[j, i] * y[i]
        statistic[j] = total
    return statistic


@kernel
def log_diffuse_binary(reference: Reference, successes: float, psi: float) -> float:
    """Return log m0 of binary imaginary data, normalised over all 2^n of them."""
    n = len(reference.table) - 1
    ours = math.lgamma(successes / psi + 0.5) + math.lgamma((n - successes) / psi + 0.5)
    # The terms are symmetric in s, and largest either at the ends or in the middle.
    largest, total = -np.inf, 0.0
    for s in range(n // 2 + 1):
        term = reference.table[s] + math.lgamma(s / psi + 0.5) + math.lgamma((n - s) / psi + 0.5)
        if term > largest:
            total, largest = total * math.exp(largest - term), term
        total += (1 if 2 * s == n else 2) * math.exp(term - largest)
    return ours - largest - math.log(total)


@kernel
def _tabulated_count(reference: Reference, level: float) -> float:
    low, high = 0, len(reference.table) - 1
    while low < high:
        middle = (low + high) // 2
        if reference.table[middle] < level:
            low = middle + 1
        else:
            high = middle
    return reference.first_count + low


@kernel
def propose(
    reference: Reference,
    poisson: bool,
    current: np.ndarray,
    delta: float,
    rng: np.random.Generator,
    out: np.ndarray,
) -> float:
    """Fill `out` with new imaginary data. Return the log of m0's ratio times the proposal's.

    Half the time every row is redrawn, and otherwise a share that may be as small as one row.
    """
    n, total = len(current), 0.0
    for value in current:
        total += value
    share = 1.0 if rng.random() < 0.5 else float(n) ** -rng.random()

    # Draw the null model's mean given y*, then y* given that, which leaves m0 unchanged. Under the
    # concentrated reference that alone would take n steps to cross the prior, so the mean also
    # takes a step, on the scale where the Jeffreys prior is flat.
    psi = delta if reference.diffuse else 1.0
    moves = share == 1 and not reference.diffuse
    step = moves * rng.standard_normal() * math.sqrt((1 + delta) / (4 * n))
    mass = rng.standard_gamma(total / psi + 0.5)
    if poisson:
        mean = (math.sqrt(mass / n) + step) ** 2
    else:
        odds = (mass / rng.standard_gamma((n - total) / psi + 0.5)) ** (1 / psi)
        mean = math.sin(math.atan(math.sqrt(odds)) + step) ** 2

    new_total = 0.0
    for i in range(n):
        if share < 1 and rng.random() >= share:
            out[i] = current[i]
        elif not poisson:
            out[i] = rng.random() < mean
        elif reference.diffuse:
            out[i] = _tabulated_count(reference, rng.random())
        else:
            out[i] = rng.poisson(mean)
        new_total += out[i]
    if not (poisson and reference.diffuse):
        return 0.0
    log_ratio = math.lgamma(new_total / n + 0.5) - math.lgamma(total / n + 0.5)
    return log_ratio - reference.tilt * (new_total - total)
