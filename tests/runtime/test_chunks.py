import operator

import dask.array
import numpy as np
import pytest

from msss.runtime.chunks import Chunks


@pytest.mark.parametrize("chunk", [None, 4])
def test_memory_and_dask_give_the_same(chunk):
    x, y = np.arange(10.0), np.arange(10.0) ** 2
    chunks = Chunks.of(*(dask.array.from_array(a, chunk) if chunk else a for a in (x, y)))
    assert chunks.reduce(np.dot, operator.add) == sum(chunks.gather(np.dot)) == x @ y
    assert np.concatenate(list(chunks.stream(np.add))).tolist() == (x + y).tolist()
    joined = chunks.array(lambda *pair: np.column_stack(pair), float, 2)
    assert joined.shape == (10, 2) and dask.is_dask_collection(joined) == bool(chunk)
    np.testing.assert_array_equal(joined, np.column_stack([x, y]))
