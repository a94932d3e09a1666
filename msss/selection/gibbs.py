"""Gibbs variable selection for GLMs under PEP priors, with a Metropolis step for each block."""

import math
from typing import NamedTuple

import numpy as np

from msss.runtime import progress
from msss.runtime.compiled import kernel
from msss.runtime.parallel import map_threads
from msss.selection.glm_target import Frame, Problem, coefficients, log_weight, make_frame
from msss.selection.imaginary import Reference, log_diffuse_binary, propose, sufficient

# δ stays within this factor of its prior's scale, which leaves out 1e-4 of that prior.
_DELTA_RANGE = 1e8
_SMALLEST_DELTA = 1e-6


class Chain(NamedTuple):
    """The state of one chain, which `_advance` changes in place."""

    model: np.ndarray  # a mask, with the intercept first
    z: np.ndarray
    imaginary: np.ndarray
    delta: np.ndarray  # one element


class GibbsSampler:
    """Chains that run side by side, one for each generator.

    δ has the density (1 + δ/delta_scale)^(-3/2), or stays at n if `delta_scale` is 0.
    """

    def __init__(
        self,
        problem: Problem,
        reference: Reference,
        delta_scale: float,
        generators: list[np.random.Generator],
    ) -> None:
        self._posterior = problem, reference, delta_scale
        self._chains = [(_start(problem, reference, rng), rng) for rng in generators]

    def run(self, n_sweeps: int) -> np.ndarray:
        """Return the next draws of β (0 if excluded) and δ, shaped (chain, sweep, columns + 1)."""
        d, n = self._posterior[0].design.shape
        draws = np.empty((len(self._chains), n_sweeps, d + 1))
        # Compiled code cannot be interrupted, so it returns about once a second.
        stretch = max(1, 5_000_000 // (n * d * (1 + d // 10)))
        for first in range(0, n_sweeps, stretch):
            blocks = draws[:, first : first + stretch]
            jobs = [(*chain, out) for chain, out in zip(self._chains, blocks, strict=True)]
            map_threads(lambda job: _advance(*self._posterior, *job), jobs)
            progress.step("Sampling", n_sweeps, count=blocks.shape[1])
        return draws


def _start(problem: Problem, reference: Reference, rng: np.random.Generator) -> Chain:
    """Return a chain at a random model, so that chains begin far apart."""
    d, n = problem.design.shape
    mean = problem.statistic[0] / n
    imaginary = (rng.poisson(mean, n) if problem.poisson else rng.random(n) < mean).astype(float)
    if problem.poisson and reference.diffuse:
        imaginary = reference.first_count + np.searchsorted(reference.table, rng.random(n))
    statistic = sufficient(problem.design, imaginary)
    model, z = np.arange(d) == 0, np.zeros(d)
    for j in 1 + rng.permutation(d - 1)[: rng.integers(d)]:
        model[j] = True
        frame = make_frame(problem, model, statistic, float(n))
        model[j] = np.isfinite(log_weight(problem, frame, z))
    return Chain(model, z, imaginary, np.array([float(n)]))


@kernel
def _accepts(log_ratio: float, rng: np.random.Generator) -> bool:
    return math.log(rng.random()) < log_ratio


@kernel
def _similar(gram: np.ndarray, column: int, rng: np.random.Generator) -> int:
    """Draw another column with probability correlation⁴, scaled down if those pass 1; else 0."""
    picked, total = 0, 0.0
    for j in range(1, len(gram)):
        weight = (gram[column, j] ** 2 / (gram[column, column] * gram[j, j])) ** 2
        if j != column and weight > 0:
            total += weight
            if rng.random() * total < weight:
                picked = j
    return picked if rng.random() < total else 0


@kernel
def _update_z(
    problem: Problem, frame: Frame, z: np.ndarray, current: float, rng: np.random.Generator
) -> float:
    """Update the coefficients and return their log weight."""
    proposed = np.empty(len(z))
    for j in range(len(z)):
        proposed[j] = rng.standard_normal()
    for j in frame.columns:
        proposed[j] = z[j]
    for j in range(len(z)):
        z[j] = proposed[j]
    # Autoregressive steps suit a near-normal posterior. A random walk and a stretch reach the long
    # tails of separated data.
    d = len(frame.columns)
    for kind in range(4):
        keep, noise, log_ratio = 1.0, 2.4 / math.sqrt(d), 0.0
        if kind % 2 == 0:
            angle = rng.random() * math.pi / 2
            keep, noise = math.cos(angle), math.sin(angle)
        elif kind == 3:
            keep, noise = math.exp(rng.standard_normal() * 2 / math.sqrt(d)), 0.0
            log_ratio = d * math.log(keep)
        for j in frame.columns:
            proposed[j] = keep * z[j] + noise * rng.standard_normal()
            log_ratio += kind % 2 * (z[j] ** 2 - proposed[j] ** 2) / 2
        weight = log_weight(problem, frame, proposed)
        if _accepts(weight - current + log_ratio, rng):
            current = weight
            for j in frame.columns:
                z[j] = proposed[j]
    return current


@kernel
def _log_delta_prior(reference: Reference, scale: float, successes: float, delta: float) -> float:
    """Return the log density of log δ, with that of y* where it depends on δ."""
    value = math.log(delta) - 1.5 * math.log1p(delta / scale)
    return value + log_diffuse_binary(reference, successes, delta) if reference.diffuse else value


@kernel
def _advance(
    problem: Problem,
    reference: Reference,
    delta_scale: float,
    chain: Chain,
    rng: np.random.Generator,
    draws: np.ndarray,
) -> None:
    """Make one sweep for each row of `draws`, and write β (0 if excluded) and δ to it."""
    model, z, imaginary = chain.model, chain.z, chain.imaginary
    m, delta, proposed = len(model) - 1, chain.delta[0], np.empty(len(imaginary))
    statistic = sufficient(problem.design, imaginary)
    frame = make_frame(problem, model, statistic, delta)
    current = log_weight(problem, frame, z)
    for sweep in range(len(draws)):
        # Each column is flipped, and then exchanged with a similar one that could stand in for it.
        for move in range(2, 2 * m + 2):
            first = move // 2
            second = _similar(problem.gram, first, rng) if move % 2 else 0
            if move % 2 and (second == 0 or model[first] == model[second]):
                continue
            # Skipping some moves keeps two equally good models from alternating in step.
            if rng.random() < 0.1:
                continue
            trial = model.copy()
            trial[first], trial[second], trial[0] = not model[first], not model[second], True
            new_frame = make_frame(problem, trial, statistic, delta)
            weight = log_weight(problem, new_frame, z)
            if _accepts(weight - current, rng):
                frame, current = new_frame, weight
                model[first], model[second] = trial[first], trial[second]

        current = _update_z(problem, frame, z, current, rng)

        log_ratio = propose(reference, problem.poisson, imaginary, delta, rng, proposed)
        new_statistic = sufficient(problem.design, proposed)
        new_frame = make_frame(problem, model, new_statistic, delta)
        weight = log_weight(problem, new_frame, z)
        if _accepts(weight - current + log_ratio, rng):
            frame, current, statistic = new_frame, weight, new_statistic
            for i in range(len(imaginary)):
                imaginary[i] = proposed[i]

        new_delta = delta * math.exp(2.5 * rng.standard_normal())
        if _SMALLEST_DELTA < new_delta < _DELTA_RANGE * delta_scale:
            log_ratio = _log_delta_prior(reference, delta_scale, statistic[0], new_delta)
            log_ratio -= _log_delta_prior(reference, delta_scale, statistic[0], delta)
            new_frame = make_frame(problem, model, statistic, new_delta)
            weight = log_weight(problem, new_frame, z)
            if _accepts(weight - current + log_ratio, rng):
                frame, current, delta = new_frame, weight, new_delta

        beta = coefficients(frame, z)
        for j in range(m + 1):
            draws[sweep, j] = 0.0
        for a in range(len(beta)):
            draws[sweep, frame.columns[a]] = beta[a]
        draws[sweep, m + 1] = chain.delta[0] = delta
