"""One way to work through arrays, whether they are in memory or in dask chunks."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import dask

from msss.runtime.parallel import compute

Result = TypeVar("Result")


def map_blocks(function: Callable[..., Result], *arrays: Any) -> list[Result]:
    """Apply `function` to each set of matching chunks, where they live, and gather the results."""
    if not dask.is_dask_collection(arrays[0]):
        return [function(*arrays)]
    return list(compute(*(dask.delayed(function)(*block) for block in _chunks(arrays))))


def stream_blocks(function: Callable[..., Result], *arrays: Any) -> Iterator[Result]:
    """Like `map_blocks`, but bring the results here one at a time."""
    if not dask.is_dask_collection(arrays[0]):
        yield function(*arrays)
        return
    for block in _chunks(arrays):
        yield compute(dask.delayed(function)(*block))[0]


def _chunks(arrays: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    return zip(*(array.to_delayed().ravel() for array in arrays), strict=True)
