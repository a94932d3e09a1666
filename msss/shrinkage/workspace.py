"""Each thread's work arrays, which are kept because fresh pages cost a fifth of a sweep."""

import threading

import numpy as np

from msss.shrinkage.fronts import Factors, Plan

NO_FACTORS = Factors(np.zeros(0), np.zeros(0, np.float32))
_CACHE_LINE = 64


class _Workspace(threading.local):
    """Arrays by name, and the plan whose `factors` one of them `holds`."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Give the memory back."""
        self.holds: Plan | None = None
        self.factors = NO_FACTORS
        self._arrays: dict[str, np.ndarray] = {}

    def take(self, name: str, length: int, dtype: type = np.float64) -> np.ndarray:
        """Return at least `length` elements of eight bytes, from the start of a cache line."""
        held = self._arrays.get(name)
        if held is None or len(held) < length:
            held = np.zeros(length * 5 // 4 + _CACHE_LINE, dtype)
            held = self._arrays[name] = held[-held.ctypes.data % _CACHE_LINE // 8 :]
        return held


workspace = _Workspace()
