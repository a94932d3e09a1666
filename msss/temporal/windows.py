"""Which dates inform which: a series is cut into blocks, and each is solved in a window."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from msss.temporal.covariance import YEAR

#: The most dates in a block, and in the window around it.
BLOCK, WINDOW = 32, 48
# Dates taken from a day or a year before, and as many from after, by a window shorter than that.
_COMPANIONS = 3


class DateWindow(NamedTuple):
    """Indices of dates, in order. The backgrounds of the `core` come from the `members`."""

    core: np.ndarray
    members: np.ndarray


def _blocks(days: np.ndarray, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Halve the calendar, not the list, so that a new date moves no boundary far from it."""
    if stop - start <= BLOCK:
        yield start, stop
        return
    first, last = days[start], days[stop - 1]
    length = 2.0 ** np.ceil(np.log2(last - first) + 1)
    while (cut := np.floor(last / length) * length) <= first:
        length /= 2
    middle = int(np.searchsorted(days, cut))
    yield from _blocks(days, start, middle)
    yield from _blocks(days, middle, stop)


def _companions(days: np.ndarray, near: np.ndarray) -> Iterator[int]:
    """Yield dates at the same time of day on the next days, and of year in the next years."""
    first, last = days[near[0]], days[near[-1]]
    for period in (1.0, YEAR):
        for shift in (-period, period) if last - first < period else ():
            low, high = np.searchsorted(days, [first + shift, last + shift])
            if high > low:
                yield from low + (2 * np.arange(_COMPANIONS) + 1) * (high - low) // (
                    2 * _COMPANIONS
                )


def around(start: int, stop: int, size: int, dates: int) -> np.ndarray:
    """Return up to `size` consecutive indices of some `dates`, centred on a range of them."""
    low = max(min((start + stop - size) // 2, dates - size), 0)
    return np.arange(low, min(low + size, dates))


def window_around(days: np.ndarray, core: np.ndarray, size: int = BLOCK) -> np.ndarray:
    """Return the indices of about `size` dates that inform some others, those included."""
    apart = np.abs(np.arange(len(days))[:, None] - core).min(1)
    nearest = np.argsort(apart, kind="stable")[:size]
    far = np.setdiff1d(np.fromiter(_companions(days, np.sort(nearest)), int), nearest)
    return np.union1d(nearest[: size - len(far)], far)


def plan_windows(days: np.ndarray) -> list[DateWindow]:
    """Return the windows of a series, in time order. Each date is in the core of just one.

    Parameters
    ----------
    days : ndarray
        Strictly rising times, in days from a fixed origin such as 1970.
    """
    windows: list[DateWindow] = []
    for start, stop in _blocks(days, 0, len(days)):
        near = around(start, stop, WINDOW, len(days))
        far = np.setdiff1d(np.fromiter(_companions(days, near), int), near)
        members = np.union1d(around(start, stop, WINDOW - len(far), len(days)), far)
        if windows and np.array_equal(windows[-1].members, members):
            start = windows.pop().core[0]
        windows.append(DateWindow(np.arange(start, stop), members))
    return windows
