"""The one way in which this package compiles a kernel."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered for SIMD, but NaN and infinity keep their meaning.
_REORDER_SUMS = {"reassoc", "contract", "nsz"}


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy", **options)
    except RuntimeError:  # numba has nowhere to write its cache
        return numba.njit(function, nogil=True, error_model="numpy", **options)


def kernel(function: Function) -> Function:
    """Compile a serial kernel that releases the GIL, with strict floating-point order."""
    return _compile(function)


def simd_kernel(function: Function) -> Function:
    """Compile like `kernel`, letting the compiler reorder sums and fuse multiply-adds."""
    return _compile(function, fastmath=_REORDER_SUMS)
