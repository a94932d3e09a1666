"""Kriging in space and time, against dense linear algebra and fields drawn from the model."""

from dataclasses import replace

import numpy as np
import pytest

from msss.temporal.kriging import covariance
from msss.temporal.kriging.estimation import estimate, first_guess
from msss.temporal.kriging.model import Kriging, Process
from msss.temporal.kriging.rows import Neighbours, TrackRows, plain_metrics
from msss.temporal.kriging.simulation import prior_draws

SCALES = np.array([[0.2, 0.5, 4.0, 0.3, 60.0, 90.0], [1.0, 0.7, 1.0, 2.0, 4.0, 9.0]])


def dense(scales, first, second):
    steps = (first[:, None] - second).reshape(-1, 4)
    return covariance.between(scales, steps).reshape(len(first), -1)


def drawn_rows(count, seed=0, noise=0.05):
    rng = np.random.default_rng(seed)
    points, weights = rng.random((count, 4)) * [1, 0, 1, 4], rng.uniform(0.3, 3, count)
    matrix = dense(SCALES, points, points) + np.diag(noise / weights)
    values = np.linalg.cholesky(matrix) @ rng.normal(size=count)
    return TrackRows.merged([TrackRows(points, values, weights, np.ones((count, 1)))])


def true_process(rows):
    metrics = Neighbours(rows.points, plain_metrics(rows.points)).metrics_for(SCALES)
    return Process(SCALES, 0.05, np.zeros(1), np.zeros((1, 1)), metrics)


def test_the_small_systems_are_those_of_dense_kriging():
    rng = np.random.default_rng(0)
    points, targets, near = rng.random((200, 4)), rng.random((37, 4)), rng.integers(0, 200, (37, 9))
    noise, values = rng.uniform(0.01, 1, near.shape), rng.normal(size=near.shape)
    solved = covariance.solve(SCALES, points, near, noise, values, targets)
    for i, rows in enumerate(near):
        matrix = dense(SCALES, points[rows], points[rows]) + np.diag(noise[i])
        cross = dense(SCALES, points[rows], targets[[i]])[:, 0]
        weights, precise = np.linalg.solve(matrix, np.c_[cross, values[i]]).T
        np.testing.assert_allclose([solved.weights[i], solved.precise[i]], [weights, precise], 1e-5)
        assert solved.variance[i] == pytest.approx(SCALES[:, :2].sum() - weights @ cross)


def test_the_derivatives_are_those_of_finite_differences():
    rng = np.random.default_rng(0)
    points, (left, right) = rng.random((1, 8, 4)), rng.normal(size=(2, 1, 8))
    found = covariance.derivatives(SCALES, points, left, right)[0]
    for index in np.ndindex(SCALES.shape):
        step = np.zeros(SCALES.shape)
        step[index] = 1e-5
        up, down = (dense(SCALES * np.exp(way), points[0], points[0]) for way in (step, -step))
        assert found[index] == pytest.approx(left[0] @ (up - down) @ right[0] / 2e-5, abs=1e-6)


def test_simulated_fields_have_the_covariance():
    points = np.random.default_rng(0).random((12, 4)) * [0.3, 0.3, 0.3, 2]
    fields = prior_draws(SCALES, points, 6000, seed=1)
    np.testing.assert_allclose(np.cov(fields), dense(SCALES, points, points), atol=0.15)


def test_local_kriging_is_nearly_as_good_as_dense_kriging():
    rows = drawn_rows(800)
    given, new = rows.take(slice(700)), rows.take(slice(700, None))
    cross = dense(SCALES, given.points, new.points)
    matrix = dense(SCALES, given.points, given.points) + np.diag(0.05 / given.weights)
    weights = np.linalg.solve(matrix, cross)
    variance = SCALES[:, :2].sum() - (weights * cross).sum(axis=0)
    found = Kriging(true_process(given), given).predict(new.points, new.columns)
    assert np.mean((found.mean - given.values @ weights) ** 2 / variance) < 0.15
    assert np.mean(found.variance / variance) == pytest.approx(1, abs=0.2)


def test_draws_have_the_stated_variance_and_do_not_depend_on_the_other_points():
    rows = drawn_rows(400)
    process = replace(true_process(rows), slope_covariance=np.eye(1))
    kriging, points = (
        Kriging(process, rows),
        np.random.default_rng(1).random((30, 4)) * [1, 0, 1, 8],
    )
    ones = np.ones((30, 1))
    errors = kriging.draw(points, ones, 1500, seed=2)[1]
    np.testing.assert_allclose(errors.var(axis=1), kriging.predict(points, ones).variance, 0.2)
    few = kriging.draw(points[[7, 3]], ones[:2], 30, seed=2)[1]
    np.testing.assert_allclose(few, errors[[7, 3], :30], atol=1e-4)


def test_the_estimate_finds_the_noise_and_the_variogram():
    rows = drawn_rows(1500)
    guess = first_guess(rows)
    process = estimate(rows, estimate(rows, guess, guess, is_rough=True), guess)
    assert process.noise == pytest.approx(0.05, rel=0.4)
    steps = np.array([[0, 0, 0, 0], [0.1, 0, 0, 0], [0, 0, 0.1, 0], [0, 0, 0, 0.3]])
    found, true = (covariance.between(scales, steps) for scales in (process.scales, SCALES))
    np.testing.assert_allclose(found[0] - found[1:], true[0] - true[1:], rtol=0.3)


def test_merged_rows_are_the_same_in_any_order_and_count_once():
    rows = drawn_rows(50)
    again = TrackRows.merged([rows.take(np.arange(50)[::-1]), rows.take(slice(20))])
    np.testing.assert_array_equal(again.points, rows.points)
    assert TrackRows.merged([rows, rows._replace(values=rows.values + 1)]).size == 100
