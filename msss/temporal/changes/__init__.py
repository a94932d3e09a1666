"""Abrupt changes in a window of dates, such as snowfall, a melt or a burn."""

from msss.temporal.changes.hidden import Changes, HiddenChange, find_changes

__all__ = ["Changes", "HiddenChange", "find_changes"]
