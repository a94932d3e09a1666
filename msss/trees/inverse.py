"""The inverse H of a model's Gram matrix, under rank-1 updates that wait for one BLAS-3 call."""

from collections.abc import Callable

import numpy as np

from msss.kernels.blas import PLAIN, TRANSPOSED, dgemm
from msss.kernels.lanes import LANES
from msss.runtime import parallel
from msss.runtime.compiled import simd_kernel

_BATCH = 64
_ROWS_AT_ONCE = 128
# Smaller matrices are updated faster than a thread wakes.
_WORTH_A_THREAD = 600


class Inverse:
    """H by slot, as ``base + pending' diag(scales) pending``.

    Each full batch of updates is added to a second copy of the base on another core, while the
    search goes on with the first. The copies swap a batch later, so timing never affects a result.
    """

    def __init__(self) -> None:
        self.size = self._n_pending = self._n_merging = 0
        self._base, self._spare = np.zeros((0, 0)), np.zeros((0, 0))
        self._pending, self._scales = np.zeros((2 * _BATCH, 0)), np.zeros(2 * _BATCH)
        self._finish: Callable[[], None] | None = None
        # The slots that each copy covers. It is zero, in effect, beyond them.
        self._covered = self._spare_covers = 0

    def parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Return the base, the pending rows, their scales and the slots that the base covers."""
        return self._base, self._pending, self._scales[: self._n_pending], self._covered

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """Return rows of `vectors`, which are mostly zero, times H."""
        return _times(vectors, *self.parts())

    def steps(self, vectors: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each step's w and scale, for up to `LANES` columns that enter or leave in turn.

        H would gain scale w w' a step. A column enters if its slot lies beyond `size`, and its row
        of `vectors` then holds its Gram entries. One that leaves has a unit vector.
        """
        size = vectors.shape[1]
        if self._n_pending + LANES > self._n_merging + _BATCH:
            self._start_merge()
        if size > self._pending.shape[1]:
            self._pending = np.pad(self._pending, ((0, 0), (0, size + 64)))
        directions = self.times(vectors)
        return directions, _in_turn(vectors, slots, self.size, directions)

    def update(self, directions: np.ndarray, scales: np.ndarray, count: int) -> None:
        """Take the `count` latest `steps`. A column that leaves keeps its slot until `release`."""
        size = directions.shape[1]
        new = slice(self._n_pending, self._n_pending + count)
        self._pending[new, :size], self._scales[new] = directions[:count], scales[:count]
        self._n_pending, self.size = new.stop, size

    def release(self, slot: int) -> None:
        """Move the last slot into one whose column has left."""
        self._finish_merge()
        self.size = last = self.size - 1
        self._pending[:, slot] = self._pending[:, last]
        self._pending[:, last] = 0.0
        base, covered = self._base, self._covered
        if slot < covered:
            base[slot, :covered] = base[last, :covered] if last < covered else 0.0
            base[:covered, slot] = base[:covered, last] if last < covered else 0.0
        self._covered = min(covered, last)

    def dense(self) -> np.ndarray:
        """Return H, as a view."""
        if self._n_pending > self._n_merging:
            self._start_merge()
        self._finish_merge()
        return self._base[: self.size, : self.size]

    def replace(self, matrix: np.ndarray) -> None:
        """Take a freshly computed H."""
        self.dense()[:] = matrix

    def _start_merge(self) -> None:
        self._finish_merge()
        size, count = self.size, self._n_pending
        if len(self._spare) < size:
            self._spare = np.empty((size + size // 2 + _BATCH,) * 2)
        base, pending, scales, covered = self.parts()
        old, spare = (base, pending[:count].copy(), scales.copy(), covered), self._spare
        firsts = iter(range(0, size, _ROWS_AT_ONCE))

        def merge() -> None:
            for first in firsts:
                _merge_rows(*old, size, first, min(first + _ROWS_AT_ONCE, size), spare)

        self._n_merging, self._spare_covers = count, size
        self._finish = parallel.share(merge) if size >= _WORTH_A_THREAD else merge
        if size < _WORTH_A_THREAD:
            self._finish_merge()

    def _finish_merge(self) -> None:
        if self._finish is None:
            return
        self._finish()
        self._base, self._spare, self._covered = self._spare, self._base, self._spare_covers
        merged, left = self._n_merging, self._n_pending - self._n_merging
        for array in (self._pending, self._scales):
            array[:left] = array[merged : merged + left]
            array[left : merged + left] = 0.0
        self._finish, self._n_merging, self._n_pending = None, 0, left


@simd_kernel
def _merge_rows(
    base: np.ndarray,
    pending: np.ndarray,
    scales: np.ndarray,
    covered: int,
    size: int,
    first: int,
    stop: int,
    out: np.ndarray,
) -> None:
    """Write some rows of H."""
    count = stop - first
    scaled = np.empty((len(scales), count))
    for i in range(first, stop):
        known, target = covered if i < covered else 0, out[i]
        for j in range(known):
            target[j] = base[i, j]
        target[known:size] = 0.0
        for k in range(len(scales)):
            scaled[k, i - first] = scales[k] * pending[k, i]
    shape = (PLAIN, TRANSPOSED, size, count, len(scales))
    dgemm((*shape, 1.0, pending, pending.shape[1], scaled, count, 1.0, out[first], len(out)))


@simd_kernel
def _times(
    vectors: np.ndarray, base: np.ndarray, pending: np.ndarray, scales: np.ndarray, covered: int
) -> np.ndarray:
    """Multiply `LANES` vectors at a time, reading only the rows of H where one is not zero."""
    n_vectors, size = vectors.shape
    out, weights = np.zeros((n_vectors, size)), np.empty((LANES, len(scales)))
    for a in range(0, n_vectors, LANES):
        weights[:] = 0.0
        o0, o1, o2, o3 = out[a], out[a + 1], out[a + 2], out[a + 3]
        for slot in range(size):
            v0, v1 = vectors[a, slot], vectors[a + 1, slot]
            v2, v3 = vectors[a + 2, slot], vectors[a + 3, slot]
            if not (v0 or v1 or v2 or v3):
                continue
            if slot < covered:
                row = base[slot]
                for j in range(covered):
                    h = row[j]
                    o0[j], o1[j] = o0[j] + v0 * h, o1[j] + v1 * h
                    o2[j], o3[j] = o2[j] + v2 * h, o3[j] + v3 * h
            for k in range(len(scales)):
                h = scales[k] * pending[k, slot]
                for lane in range(LANES):
                    weights[lane, k] += vectors[a + lane, slot] * h
        for k in range(len(scales)):
            row, v0, v1 = pending[k], weights[0, k], weights[1, k]
            v2, v3 = weights[2, k], weights[3, k]
            for j in range(size):
                h = row[j]
                o0[j], o1[j] = o0[j] + v0 * h, o1[j] + v1 * h
                o2[j], o3[j] = o2[j] + v2 * h, o3[j] + v3 * h
    return out


@simd_kernel
def _in_turn(
    vectors: np.ndarray, slots: np.ndarray, n_before: int, products: np.ndarray
) -> np.ndarray:
    """Turn `products` with the old H into each step's direction, and return the scales."""
    scales, size = np.zeros(LANES), vectors.shape[1]
    for step in range(len(slots)):
        own, vector, slot = products[step], vectors[step], slots[step]
        for earlier in range(step):
            factor, other = 0.0, products[earlier]
            for j in range(size):
                factor += other[j] * vector[j]
            for j in range(size):
                own[j] += scales[earlier] * factor * other[j]
        for earlier in range(step):
            if scales[earlier] < 0.0:
                own[slots[earlier]] = 0.0
        if slot < n_before:
            scales[step] = -1.0 / own[slot]
            continue
        pivot = vector[slot]
        for j in range(size):
            pivot -= vector[j] * own[j]
            own[j] = -own[j]
        own[slot], scales[step] = 1.0, 1.0 / pivot
    return scales


@simd_kernel
def explained_blocks(
    entries: np.ndarray,
    group: int,
    base: np.ndarray,
    pending: np.ndarray,
    scales: np.ndarray,
    covered: int,
) -> np.ndarray:
    """Return g H g' for each `group` consecutive rows g of `entries`, which are mostly zero."""
    n_groups, size = len(entries) // group, entries.shape[1]
    blocks = np.zeros((n_groups, group, group))
    used, total = np.empty(size, np.uint32), np.empty(size)
    dense, gathered, products = np.empty((group, size)), np.empty(size), np.empty(group)
    for block in range(n_groups):
        for slot in range(size):
            total[slot] = 0.0
        for a in range(block * group, (block + 1) * group):
            for slot in range(size):
                total[slot] += abs(entries[a, slot])
        count = in_base = 0
        for slot in range(size):
            if total[slot] != 0.0:
                used[count] = slot
                for a in range(group):
                    dense[a, count] = entries[block * group + a, slot]
                count += 1
                in_base += slot < covered
        for i in range(in_base + len(scales)):
            source = base[used[i]] if i < in_base else pending[i - in_base]
            length = in_base if i < in_base else count
            for j in range(length):
                gathered[j] = source[used[j]]
            for a in range(group):
                product = 0.0
                for j in range(length):
                    product += gathered[j] * dense[a, j]
                products[a] = product
            for a in range(group):
                left = dense[a, i] if i < in_base else scales[i - in_base] * products[a]
                for b in range(group):
                    blocks[block, a, b] += left * products[b]
    return blocks
