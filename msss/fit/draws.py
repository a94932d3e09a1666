"""Draws that are joint over places and times.

An error is split into what outlasts a step between epochs, and what is new at each. The first comes
from fields that run through time. The second is a draw from the epoch's own spatial fit.
"""

import numpy as np

from msss.fit.design import Columns
from msss.fit.epoch import EpochFit
from msss.fit.series.changes import add_hidden_change
from msss.fit.series.record import WholeRecord
from msss.kernels import student_t
from msss.temporal.persistence import Asked


def generator_at(seed: int, day: float) -> np.random.Generator:
    """Return random numbers that belong to one seed and one time."""
    return np.random.default_rng([seed, int(np.float64(day).view(np.uint64))])


def draw_alone(
    epoch: EpochFit, at: Columns, count: int, rng: np.random.Generator, noisy: bool
) -> np.ndarray:
    """Return draws of an epoch with no background: of its field, or of new observations."""
    fit = epoch.spatial
    assert fit is not None
    if not noisy:
        return fit.draws(at, count, rng)
    field, new = fit.draws(at, count, rng, latent=True), epoch.predictive(at)
    # The model adds the noise first, and only then bounds the sum.
    return new.scale.inverse(field + draw_noise(new.noise_variance, new.t_df, count, rng))


def draw_over_background(
    fit: EpochFit, record: WholeRecord, day: float, at: Columns, count: int, seed: int, noisy: bool
) -> np.ndarray:
    """Return latent draws of an epoch's field at some places, or if `noisy` of new observations."""
    assert fit.background is not None
    (mean, stated, noise), parts = fit.moments(at)
    if fit.sources and noisy:  # the reference's noise is not that of the usual row
        noise = fit.predictive(at).noise_variance
    rng = generator_at(seed, day)
    fast, variance = np.zeros((len(mean), count)), np.zeros(len(mean))
    # Each part has a seed of its own, so that its fields do not depend on the places asked for.
    seeds = rng.integers(1 << 62, size=2).tolist()
    for rows, spatial, asked, predictive in parts:
        drawn = spatial.draws(asked, count, np.random.default_rng(seeds[spatial is fit.spatial]))
        fast[rows] = drawn - predictive.latent_mean[:, None]
        variance[rows] = predictive.field_variance
    # Without a fit of the residuals, the background's errors are all or part of the uncertainty.
    missing = (stated - variance).clip(0) * ((variance == 0) | (fit.spatial is None))
    group = record.group(day)
    question = _question(record, group, fit, day, at)
    slow, share, others = record.error_spectrum(group).fields(question, count, seed, missing.any())
    fast += np.sqrt(missing)[:, None] * others
    # What a fit of one epoch takes for noise may last, as a station's own offset does.
    lasting = np.minimum(share * (stated + noise), stated + noise * noisy)
    passing = (stated - lasting).clip(0)
    errors = fast * np.sqrt(passing / (variance + missing))[:, None]
    errors += slow * np.sqrt(lasting)[:, None]
    # One factor a draw turns normal errors into Student's t, and leaves their correlations.
    t_df = fit.background.t_df
    errors *= student_t.factors_at(t_df, np.random.default_rng(seed).uniform(size=count))
    if noisy:
        left = (stated + noise - lasting - passing).clip(0)
        errors += draw_noise(left, t_df, count, rng)
    add_hidden_change(errors, fit.background, at, question.places, seed)
    return mean[:, None] + errors


def draw_noise(
    variance: np.ndarray, t_df: float, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (places, count) draws of the observations' noise."""
    shape = len(variance), count
    noise = rng.standard_normal(shape) * np.sqrt(variance)[:, None]
    return noise * student_t.random_factors(t_df, shape, rng)


def _question(record: WholeRecord, group: int, fit: EpochFit, day: float, at: Columns) -> Asked:
    """Return what the epochs of a group, and the whole record, have seen of some places."""
    assert fit.background is not None
    lon, lat = np.asarray(at["lon"], float), np.asarray(at["lat"], float)
    window, whole = record.nearby(group).window, record.climatology.window.places
    near = window.places.stencil(lon, lat)
    normals = record.normals(day, window)
    absent = normals.is_absent(lon, lat) if normals else np.zeros(len(lon), bool)
    counts = (whole.stencil(lon, lat).positive @ record.climatology.counts) * absent
    records = near.positive * (near.recorded & ~absent)[:, None]
    seen = fit.background.on(window)[1] > 0
    return Asked(whole.on_lattice(lon, lat), day, records.tocsr(), counts, seen)
