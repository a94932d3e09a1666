"""Observations, mean and interval side by side, in a row for each date."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from matplotlib.figure import Figure

from msss.predict import metadata
from msss.report.base_map import BaseMap, PlainMap
from msss.report.panels import ColourScale, Panel, draw_maps, with_units
from msss.report.pictures import NOTHING, Picture

Item = TypeVar("Item")

MOST_ROWS = 4
_LONGEST_NAME = 80


@dataclass
class DateRow:
    """The pictures of one date. `outliers` are the longitudes and latitudes of those set aside."""

    label: str
    observed: Picture | None
    mean: Picture
    width: Picture
    outliers: np.ndarray | None = None


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Return the first and the last item, and others evenly between, up to `most`."""
    picks = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[index] for index in picks]


def value_label(field: Mapping[str, Any]) -> str:
    """Return a field's name with its units, for a colour bar."""
    name = field.get("long_name") or ""
    return with_units(name if 0 < len(name) <= _LONGEST_NAME else field["variable"], field["units"])


def draw_dates(
    frame: BaseMap | PlainMap,
    rows: Sequence[DateRow],
    field: Mapping[str, Any],
    dates: int,
    heading: str | None = None,
) -> Figure:
    """Return the figure of some of a field's `dates`, on scales that they share."""
    observed = [row.observed for row in rows if row.observed is not None]
    values = ColourScale.spanning(value_label(field), observed, [row.mean for row in rows])
    widths = ColourScale.widths(field["units"], field["interval"], [row.width for row in rows])
    panels = []
    for row in rows:
        shown = [Panel("Mean", row.mean, values), Panel("Interval width", row.width, widths)]
        if observed:
            picture = row.observed or NOTHING
            title = "Observations" if np.isfinite(picture.values).any() else "No observations"
            shown.insert(0, Panel(title, picture, values))
        shown[0] = replace(shown[0], remark=row.label * (dates > 1), outliers=row.outliers)
        panels += shown
    outliers = sum(len(row.outliers[0]) for row in rows if row.outliers is not None)
    notes = [
        f"{len(rows):,} of {dates:,} dates are shown." * (len(rows) < dates),
        f"Red marks are outliers that were set aside ({outliers:,})." * bool(outliers),
        "The interval is for a new observation. Grey has no value.",
    ]
    return draw_maps(
        frame,
        panels,
        heading=heading or metadata.heading(field),
        note=" ".join(filter(None, notes)),
        columns=len(panels) // len(rows),
    )
