"""The title and CF attributes of outputs, for a field as its inputs describe it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from msss.data.times import spoken

MEANINGS = {
    "mean": "predictive mean",
    "sd": "standard deviation of a new observation",
    "lower": "lower end of the {level} interval for a new observation",
    "upper": "upper end of the {level} interval for a new observation",
    "sd_field": "standard deviation of the field, without noise",
}
_OTHERS: dict[str, dict[str, Any]] = {
    "depth": {"long_name": "levels that the tree uses (1: roots only)", "units": "1"},
    "distance_to_data": {"long_name": "distance to the nearest value fitted", "units": "km"},
    # Some versions of xarray would decode "days" to timedeltas.
    "time_to_data": {"long_name": "time to this place's nearest observation", "units": "day"},
    "outlier": {
        "long_name": "whether an observation was set aside as an outlier",
        "flag_values": np.array([0, 1], "i1"),
        "flag_meanings": "not_set_aside set_aside",
    },
}
_OF_FIELD = ("long_name", "standard_name", "units")
_ORIGIN = ("variable", "time", "level", "synthetic", "sources", "quality", "region", "where")
#: The level of ``lower`` and ``upper`` in a result that does not state one.
USUAL_LEVEL = 0.95


def percent(level: float) -> str:
    """Return the level of an interval as it is written."""
    return f"{100 * level:.6g}%"


def level_in_words(level: float) -> str:
    """Return the end of a sentence on a result, if its intervals have an unusual level."""
    return f", with {percent(level)} intervals" * (level != USUAL_LEVEL)


def variables(
    field: Mapping[str, Any], names: Iterable[str], thresholds: Mapping[str, float]
) -> dict[str, dict[str, Any]]:
    """Return the attributes of each named variable."""
    name = field.get("long_name") or field["variable"]
    units = {"units": field["units"]} if field.get("units") else {}
    level = percent(field["interval"])
    known: dict[str, Any] = {
        key: {"long_name": f"{name}: {text.format(level=level)}"} | units
        for key, text in MEANINGS.items()
    }
    known["draws"] = {"long_name": f"{name}: joint draws of new observations"} | units
    for key, value in thresholds.items():
        limit = f"{key.rpartition('_')[2]} {value:g} {units.get('units', '')}".removesuffix(" 1")
        text = f"{name}: probability that a new observation is {limit}".strip()
        known[key] = {"long_name": text, "units": "1", "threshold": value}
    known["filled"] = {key: field[key] for key in _OF_FIELD if field.get(key)}
    # Methods over other axes may name coordinates that the result does not have.
    if over_time := re.search(r"\btime: \w+\b(?! (within|over))", field.get("cell_methods", "")):
        for key in ("filled", "mean", "draws"):
            known[key]["cell_methods"] = over_time[0]
    return {key: (known | _OTHERS)[key] for key in names}


def at_times(field: Mapping[str, Any], times: Sequence[str]) -> dict[str, Any]:
    """Return a description with its `time`, if there is just one and it is a date."""
    return {**field} | ({"time": times[0]} if len(times) == 1 and "T" in times[0] else {})


def provenance(field: Mapping[str, Any], title: str | None = None) -> dict[str, Any]:
    """Return the global attributes of an output."""
    stated = {key: field[key] for key in (*_ORIGIN, "interval") if key in field}
    return {"title": heading(field, title)} | stated


def heading(field: Mapping[str, Any], title: str | None = None) -> str:
    """Return the title of every output: the user's, or the field's name and time."""
    if not title:
        title = field.get("long_name") or field["variable"]
        if moment := field.get("time"):
            title += f", {spoken([moment])[0]}"
    return f"SYNTHETIC DATA: {title}" if field.get("synthetic") else title
