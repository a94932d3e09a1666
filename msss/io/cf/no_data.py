"""No-data codes that an input uses without declaring them. One rule serves grids and tables."""

import math
from collections.abc import Iterable

import numpy as np

from msss.io.variables import Variable

_NINES = np.add.outer([99, 999, 9999, 99999, 999999], [0, 0.9, 0.99]).round(2).ravel()
_OTHERS = (-888, -8888, -7777, -9999999, -9.99e8, 1e15, 1e20, -1e20, 9.999e20)
_EXTREMES = (-(2**15), 1 - 2**15, 2**15 - 1, 2**16 - 1, -(2**31), 1 - 2**31, 2**31 - 1, 2**32 - 1)
# Plain 99 is an everyday value, and so are the extremes of a byte in any wider type.
_CODES = np.array([*-_NINES, *_NINES[1:], *_OTHERS, *_EXTREMES])
_CODES = np.union1d(_CODES, _CODES.astype(np.float32))
_BYTE_EXTREMES = (-128, -127, 127, 255)
_HUGE = 1e30


def may_hold_code(variable: Variable, raw: np.ndarray) -> bool:
    """Tell cheaply whether sound stored numbers need a closer look. A code is an extreme."""
    return raw.size > 0 and bool(_is_customary(variable, np.array([raw.min(), raw.max()])).any())


def undeclared_codes(variable: Variable, blocks: Iterable[np.ndarray]) -> list[float]:
    """Return the customary codes that stand far outside all of a field's other stored numbers."""
    found: set[float] = set()
    low, high = math.inf, -math.inf
    for raw in blocks:
        customary = _is_customary(variable, raw)
        found.update(np.unique(raw[customary]).tolist())
        if (others := raw[~customary]).size:
            low, high = min(low, float(others.min())), max(high, float(others.max()))
    # Codes that turn out to be values, such as a saturated 255, count among the others.
    for number in sorted(found, key=abs):
        if not _stands_apart(number, low, high):
            found.remove(number)
            low, high = min(low, number), max(high, number)
    return sorted(found)


def _is_customary(variable: Variable, raw: np.ndarray) -> np.ndarray:
    numbers = raw.astype(np.float64)
    is_byte = variable.dtype.itemsize == 1
    customary = np.isin(numbers, _BYTE_EXTREMES if is_byte else _CODES) | (np.abs(numbers) >= _HUGE)
    low, high = variable.valid_range()  # a declared range vouches for the numbers in it
    # Integers packed about an offset use their whole range, and the top is the greatest value.
    top_is_used = variable.packing()[1] != 0 and variable.dtype.kind == "i"
    return customary & np.where(numbers < 0, np.isinf(low), np.isinf(high) and not top_is_used)


def _stands_apart(code: float, low: float, high: float) -> bool:
    if low >= high and 0 < code <= 255:  # a mask of 0 and 255
        return False
    if low > high:
        return True
    nearest = min(max(code, low), high)
    distance = abs(code - nearest)
    if abs(code) < abs(nearest):  # such as 9999 among pressures in Pa
        return distance > max(abs(nearest) / 2, high - low)
    return distance > abs(code) / 2
