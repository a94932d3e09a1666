"""The partial factorisation and its inverse against numpy, at sizes that leave every remainder."""

import numpy as np
import pytest

from msss.kernels.cholesky import eliminate, invert, keep
from msss.kernels.dense import at
from msss.runtime.compiled import lean_kernel


@lean_kernel
def factor(front, own, size, room, kept):
    least = eliminate(at(front, 0), front.shape[1], own, size, size + 1, at(room, 0))
    keep(at(room, 0), own, size + 1, at(kept, 0))
    return least


@lean_kernel
def complete(kept, own, size, front):
    invert(at(kept, 0), own, size, at(front, 0), front.shape[1], 32 // front.itemsize)


def padded(matrix, dtype=float):
    return np.pad(matrix, ((0, 4), (0, 16))).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_schur_complement_and_the_inverse_equal_numpys(dtype):
    rng = np.random.default_rng(0)
    for own, rest in np.ndindex(8, 40):
        own = 4 * own + 4
        size = own + rest
        root = rng.normal(size=(size, 2 * size))
        matrix = root @ root.T
        front, kept = padded(np.triu(matrix)), np.zeros(own * (size + 4), dtype)
        least = factor(front, own, size, np.zeros(own * (size + 17) + 96), kept)
        assert least == pytest.approx(np.diag(np.linalg.cholesky(matrix))[:own].min() ** 2)
        side = matrix[:own, own:]
        schur = matrix[own:, own:] - side.T @ np.linalg.solve(matrix[:own, :own], side)
        np.testing.assert_allclose(np.triu(front[own:size, own:size]), np.triu(schur), atol=1e-10)

        inverse = np.linalg.inv(matrix)
        front = padded(inverse, dtype)
        front[:own], front[:, :own] = 0, 0
        complete(kept, own, size, front)
        np.testing.assert_allclose(front[:size, :size], inverse, atol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("bad", [-1.0, 0.0, np.nan])
def test_a_matrix_that_is_not_positive_has_no_least_pivot(bad):
    front = padded(np.diag([1, 1, bad, 1, 1, 1, 1, 1]))
    assert factor(front, 8, 8, np.zeros(400), np.zeros(100)) == 0
