"""The title and CF attributes of outputs, for a field as `msss.read` describes it."""

from collections.abc import Mapping
from typing import Any

MEANINGS = {
    "mean": "predictive mean",
    "sd": "standard deviation of a new observation",
    "lower": "lower end of the 95% interval for a new observation",
    "upper": "upper end of the 95% interval for a new observation",
    "sd_field": "standard deviation of the field, without noise",
}
DISTANCE = {"long_name": "distance to the nearest value fitted", "units": "km"}
_ORIGIN = ("variable", "time", "level", "synthetic", "sources", "quality", "region")


def predicted_variables(field: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the attributes of each predicted variable."""
    name = field.get("long_name") or field["variable"]
    units = {"units": field["units"]} if field.get("units") else {}
    return {key: {"long_name": f"{name}: {text}"} | units for key, text in MEANINGS.items()}


def provenance(field: Mapping[str, Any], title: str | None = None) -> dict[str, Any]:
    """Return the global attributes of an output."""
    kept = {key: field[key] for key in field if key in _ORIGIN or key.startswith("removed_")}
    return {"title": heading(field, title)} | kept


def heading(field: Mapping[str, Any], title: str | None = None) -> str:
    """Return the title of every output: the user's, or the field's name and time."""
    if not title:
        title = field.get("long_name") or field["variable"]
        if moment := field.get("time"):
            title += f", {spoken_times([moment])[0]}"
    return f"SYNTHETIC DATA: {title}" if field.get("synthetic") else title


def spoken_times(times: list[str]) -> list[str]:
    """Return ISO times to the minute, or only their dates if all are at midnight."""
    parts = [iso.partition("T") for iso in times]
    if all(clock in ("", "00:00:00") for _, _, clock in parts):
        return [f"step {day}" if day.isdigit() else day for day, _, _ in parts]
    return [f"{day} {clock[:5]} UTC" for day, _, clock in parts]
