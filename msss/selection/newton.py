"""Newton's method for logistic and Poisson regression, from sufficient statistics.

`design` has one row a column of Z. A model is the numbers of its rows. The log likelihood is
κ = t'β - Σ c(η), where t = Z'y, η = Zβ and c is softplus or exp.
"""

import math

import numpy as np

from msss.runtime.compiled import kernel, simd_kernel

# Small enough to stay in cache, and for a product of this many factors below 2 not to overflow.
_BLOCK = 512
_MAX_STEPS = 200


@simd_kernel
def cumulant(
    design: np.ndarray, poisson: bool, columns: np.ndarray, beta: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return Σ c(η), its gradient Z'μ and the lower triangle of its Hessian Z'WZ."""
    n, d = design.shape[1], len(columns)
    total, gradient, hessian = 0.0, np.zeros(d), np.zeros((d, d))
    mean, variance, scratch = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, n, _BLOCK):
        size = min(_BLOCK, n - start)
        eta = scratch
        for i in range(size):
            eta[i] = 0.0
        for a in range(d):
            z, coefficient = design[columns[a], start:], beta[a]
            for i in range(size):
                eta[i] += coefficient * z[i]
        if poisson:
            for i in range(size):
                mean[i] = variance[i] = math.exp(eta[i])
                total += mean[i]
        else:
            for i in range(size):
                variance[i] = math.exp(-abs(eta[i]))
            product = 1.0
            for i in range(size):
                odds = variance[i]
                likelier = 1 / (1 + odds)
                product *= 1 + odds
                total += eta[i] if eta[i] > 0 else 0.0
                mean[i] = likelier if eta[i] > 0 else odds * likelier
                variance[i] = odds * likelier * likelier
            total += math.log(product)
        for a in range(d):
            z, partial = design[columns[a], start:], 0.0
            for i in range(size):
                partial += mean[i] * z[i]
                scratch[i] = variance[i] * z[i]
            gradient[a] += partial
            for b in range(a + 1):
                z, partial = design[columns[b], start:], 0.0
                for i in range(size):
                    partial += scratch[i] * z[i]
                hessian[a, b] += partial
    return total, gradient, hessian


@kernel
def cholesky(matrix: np.ndarray, floor: float) -> tuple[float, bool]:
    """Overwrite the lower triangle with its factor L. Return log |L| and whether rank is full.

    A pivot at or below `floor` times its diagonal entry is raised to that, so that a step can
    still be taken where the data are separated.
    """
    log_determinant, full_rank = 0.0, True
    for a in range(len(matrix)):
        smallest = floor * matrix[a, a] + 1e-300
        for b in range(a + 1):
            value = matrix[a, b]
            for k in range(b):
                value -= matrix[a, k] * matrix[b, k]
            if b < a:
                matrix[a, b] = value / matrix[b, b]
            else:
                full_rank = full_rank and value > smallest
                matrix[a, a] = math.sqrt(max(smallest, value))
        log_determinant += math.log(matrix[a, a])
    return log_determinant, full_rank


@kernel
def solve_lower(factor: np.ndarray, x: np.ndarray) -> None:
    """Overwrite x with L⁻¹x."""
    for a in range(len(x)):
        for b in range(a):
            x[a] -= factor[a, b] * x[b]
        x[a] /= factor[a, a]


@kernel
def solve_upper(factor: np.ndarray, x: np.ndarray) -> None:
    """Overwrite x with L'⁻¹x."""
    for a in range(len(x) - 1, -1, -1):
        for b in range(a + 1, len(x)):
            x[a] -= factor[b, a] * x[b]
        x[a] /= factor[a, a]


@kernel
def linear_term(statistic: np.ndarray, columns: np.ndarray, beta: np.ndarray) -> float:
    """Return t'β."""
    total = 0.0
    for a in range(len(columns)):
        total += statistic[columns[a]] * beta[a]
    return total


@kernel
def maximise(
    design: np.ndarray,
    poisson: bool,
    columns: np.ndarray,
    statistic: np.ndarray,
    beta: np.ndarray,
    tolerance: float,
) -> tuple[float, np.ndarray]:
    """Move `beta` to the maximum of κ. Return that, and the Cholesky factor of the Hessian.

    It stops when a step promises less than `tolerance`, so κ converges under separation too,
    where β does not.
    """
    d = len(columns)
    step, factor = np.zeros(d), np.zeros((d, d))
    best = -np.inf
    for iteration in range(_MAX_STEPS):
        total, gradient, hessian = cumulant(design, poisson, columns, beta)
        value = linear_term(statistic, columns, beta) - total
        if iteration > 0 and not value >= best:
            for a in range(d):
                step[a] /= 2
                beta[a] -= step[a]
            continue
        best, factor, promised = value, hessian, 0.0
        cholesky(factor, 1e-14)
        for a in range(d):
            step[a] = statistic[columns[a]] - gradient[a]
        solve_lower(factor, step)
        for a in range(d):
            promised += step[a] ** 2 / 2
        solve_upper(factor, step)
        for a in range(d):
            beta[a] += step[a]
        if not promised > tolerance + 1e-14 * abs(value):
            return value + promised, factor
    return best, factor
