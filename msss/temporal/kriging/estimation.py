"""Estimating the process by Vecchia's likelihood: each row given its neighbours before it.

Only a sample of those terms is used, from late in the order, where neighbours are close, back to
its start, where they are far apart. So the cost does not depend on the number of rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.spatial import KDTree

from msss.kernels.student_t import LEAST_DF, estimate_df
from msss.temporal.kriging.covariance import ACROSS, ALONG, LASTING, PASSING, Systems, derivatives
from msss.temporal.kriging.model import Process, unexplained
from msss.temporal.kriging.rows import Neighbours, TrackRows, plain_metrics

# The likelihood's terms: how many are the last rows', and how many neighbours each has.
_TERMS, _NEIGHBOURS = 2400, (12, 8, 8, 4)
# The logarithms of the parameters have weak normal priors about their first guesses, and those of
# a scale's two squared ranges a firmer one on their difference.
_PRIOR_SD, _ANISOTROPY_SD = 3.0, 0.6
_MOST_STEPS, _LEAST_GAIN = 20, 1.0
# As a share of the field's variance, which keeps every matrix positive definite.
_LEAST_NOISE = 1e-8
# With so many degrees of freedom, Student's t is as good as normal.
_NORMAL_DF = 100
_TERMS_A_CLASS, _MOST_CLASSES = 600, 6
# Some terms are predicted across gaps in time, which are these shares of the span.
_GAPS = 1 / 10, 1 / 50, 1 / 250


class _Terms(NamedTuple):
    """The `positions` of some rows, and those of their neighbours, as `Neighbours.find` gives."""

    positions: np.ndarray
    near: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(
        cls, rows: TrackRows, metrics: np.ndarray, most: int, gaps: Sequence[float] = ()
    ) -> "_Terms":
        parts, end = list[tuple](), rows.size
        thinning = max((rows.size / most) ** (1 / 3), 3.0)
        while end > 1:
            size = min(most // 3 if parts else most, max(end // 4, 1))
            search = Neighbours(rows.points[: end - size], metrics)
            positions = np.arange(end - size, end)
            parts.append((positions, *search.find(rows.points[positions], _NEIGHBOURS)))
            end = min(end - size, int(end / thinning)) if end > most else end - size
        times = rows.points[:, 3] - rows.points[:, 3].min()
        for gap in gaps:
            is_hidden = times // (gap * times.max() or 1) % 4 == 1
            if (positions := np.flatnonzero(is_hidden)[: min(most // 6, rows.size // 10)]).size:
                kept = np.flatnonzero(~is_hidden)
                near, counts = Neighbours(rows.points[kept], metrics).find(
                    rows.points[positions], _NEIGHBOURS
                )
                parts.append((positions, kept[near], counts))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class _Misfit(NamedTuple):
    """The terms' `errors` of prediction, with their `variance` and its `local` factor."""

    solved: Systems
    errors: np.ndarray
    variance: np.ndarray
    local: np.ndarray

    @classmethod
    def of(cls, process: Process, rows: TrackRows, terms: _Terms) -> "_Misfit":
        targets = rows.take(terms.positions)
        solved, predicted, local = process.solve(rows, terms.near, terms.counts, targets.points)
        errors = targets.values - targets.columns @ process.slopes - predicted
        return cls(solved, errors, solved.variance + process.noise_of(targets), local)


def first_guess(rows: TrackRows) -> Process:
    """Return a process whose scales share the variance, from the rows' spacing to their extent."""
    places = np.unique(rows.points[:20_000, :3], axis=0)
    extent, span = np.ptp(places, axis=0).max() or 1.0, np.ptp(rows.points[:, 3]) or 1.0
    spacing = min(np.median(KDTree(places).query(places[:500], [2])[0]), extent / 10)
    count = int(np.clip(np.log(extent / spacing) / np.log(4) + 1, 3, 6))
    ranges = np.geomspace(spacing, extent / 3, count)
    slopes = np.linalg.lstsq(rows.columns, rows.values)[0]
    variance = np.var(rows.values - rows.columns @ slopes) + 1e-14 * np.mean(rows.values**2)
    parts = np.full(count, (variance or 1e-14) / count / 2)
    rates = np.geomspace(30, 3, count) / span
    scales = np.c_[parts, parts, rates, np.ones(count), ranges**-2, ranges**-2]
    return Process(scales, parts[0] / 2, slopes, np.diag(0 * slopes), plain_metrics(rows.points))


def estimate(rows: TrackRows, start: Process, prior: Process, is_rough: bool = False) -> Process:
    """Return the likeliest process near the `prior` one, with the metrics that suit it."""
    terms = _Terms.of(rows, start.metrics, *((_TERMS // 3, ()) if is_rough else (_TERMS, _GAPS)))
    process, found = _maximise(rows, terms, start, _parameters(prior))
    metrics = Neighbours(rows.points, start.metrics).metrics_for(process.scales)
    return _calibrated(replace(process, metrics=metrics), found)


def with_all_slopes(rows: TrackRows, process: Process) -> Process:
    """Return the process with slopes from many more terms, as weak effects need."""
    terms = _Terms.of(rows, process.metrics, 5 * _TERMS)
    found = _Misfit.of(process, rows, terms)
    return _with_slopes(
        process, rows, terms, found, process.inflation(found.solved.variance) * found.local
    )


def _parameters(process: Process) -> np.ndarray:
    return np.log(np.append(process.scales, process.noise))


def _with_parameters(process: Process, parameters: np.ndarray) -> Process:
    scales, noise = np.exp(parameters[:-1]).reshape(process.scales.shape), np.exp(parameters[-1])
    least = _LEAST_NOISE * scales[:, [LASTING, PASSING]].sum()
    return replace(process, scales=scales, noise=float(max(noise, least)))


def _maximise(
    rows: TrackRows, terms: _Terms, process: Process, centre: np.ndarray
) -> tuple[Process, _Misfit]:
    """Take damped Newton steps, with the outer products of the terms' gradients as curvature."""
    contrast = np.eye(6)[ACROSS] - np.eye(6)[ALONG]
    blocks = [np.outer(contrast, contrast) / _ANISOTROPY_SD**2] * len(process.scales)
    identity = np.eye(len(centre))
    prior = identity / _PRIOR_SD**2 + linalg.block_diag(*blocks, 0)

    def cost(process: Process, found: _Misfit) -> float:
        away = _parameters(process) - centre
        misfit = np.log(found.variance) + found.errors**2 / (found.variance * local)
        return (misfit.sum() + away @ prior @ away) / 2

    found, damping = _Misfit.of(process, rows, terms), 1.0
    for _ in range(_MOST_STEPS):
        # Held within a step, so that rough places do not outweigh the calm ones.
        local = found.local / found.local.mean()
        gradients, parameters = _gradients(process, rows, terms, found, local), _parameters(process)
        gradient = gradients.sum(axis=0) + prior @ (parameters - centre)
        # A wild error would pass for curvature.
        tamed = 1 / (found.errors**2 / (4 * found.variance * local)).clip(1)
        curvature, before = gradients.T * tamed @ gradients + prior, cost(process, found)
        moved = _with_slopes(process, rows, terms, found, local)
        while damping < 1e6:
            step = np.linalg.solve(curvature + damping * identity, gradient).clip(-2, 2)
            trial = _with_parameters(moved, parameters - step)
            if (gain := before - cost(trial, tried := _Misfit.of(trial, rows, terms))) > 0:
                process, found, damping = trial, tried, damping / 3
                break
            damping *= 5
        if not gain > _LEAST_GAIN:
            break
    return _with_slopes(process, rows, terms, found, local), found


def _gradients(
    process: Process, rows: TrackRows, terms: _Terms, found: _Misfit, local: np.ndarray
) -> np.ndarray:
    """Return the derivatives of each term's cost by the `_parameters`.

    With b the weights that give the error, and a the neighbours' precise values, a change dK in
    their covariance adds b' dK b to the variance and takes b' dK a from the error.
    """
    members, size = np.c_[terms.near, terms.positions], len(terms.positions)
    b, a = np.c_[-found.solved.weights, np.ones(size)], np.c_[found.solved.precise, np.zeros(size)]
    pull = found.errors / (found.variance * local)
    right = b * ((1 - pull * found.errors) / (2 * found.variance))[:, None] - a * pull[:, None]
    by_scales = derivatives(process.scales, rows.points[members], b, right).reshape(size, -1)
    return np.c_[by_scales, process.noise * (b * right / rows.weights[members]).sum(axis=1)]


def _with_slopes(
    process: Process, rows: TrackRows, terms: _Terms, found: _Misfit, local: np.ndarray
) -> Process:
    """Return the process with slopes by generalised least squares."""
    missed = unexplained(rows, terms.near, found.solved.weights, rows.columns[terms.positions])
    weighted = missed.T / (found.variance * local)
    # No term can move the field by much more than its whole range. Columns have unit size.
    prior = 1 / (_PRIOR_SD * (np.ptp(rows.values) + np.sqrt(process.noise))) ** 2
    covariance = np.linalg.inv(weighted @ missed + prior * np.eye(len(weighted)))
    slopes = covariance @ weighted @ (found.errors + missed @ process.slopes)
    return replace(process, slopes=slopes, slope_covariance=covariance)


def _calibrated(process: Process, found: _Misfit) -> Process:
    """Return the process with the variances and the tails that its errors show, near and far."""
    order = np.argsort(found.solved.variance)
    z = (np.abs(found.errors) / np.sqrt(found.variance * found.local))[order]
    count = int(np.clip(len(z) // _TERMS_A_CLASS, 1, _MOST_CLASSES))
    classes, variances = (
        np.array_split(z, count),
        np.array_split(found.solved.variance[order], count),
    )
    # With heavy tails the errors' mean square is unsteady, so their 95% interval is matched.
    widths = np.array([np.quantile(part, 0.95, method="weibull") for part in classes]).clip(1e-4)
    df = estimate_df(z / widths.repeat([*map(len, classes)]))
    # Few terms also leave the variances themselves unsure.
    df = max(min(df, len(z) / 4), LEAST_DF)
    margin = special.stdtrit(df, 0.975) * np.sqrt(1 - 2 / df)
    middles = np.array([*map(np.median, variances)]).clip(0) + process.noise
    calibration = np.array([middles, (widths / margin) ** 2])
    return replace(process, calibration=calibration, t_df=df if df < _NORMAL_DF else np.inf)
