"""Pooled scores as the tables that `msss.validate` returns, and in words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from msss.predict import metadata

_COLUMNS = ["rmse", "mae", "crps", "interval_score", "coverage", "n"]


def by_method(record: Mapping[str, Any]) -> pd.DataFrame:
    """Return a row for each method."""
    count = sum(part["observations"] for part in record["holdouts"].values())
    return pd.DataFrame(_rows(record["scores"], record["baselines"], count))


def by_distance(record: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a row for each bin of distance and each method."""
    return [
        {key: scored[key] for key in ("from_km", "to_km", "filled_share")} | row
        for scored in record["by_distance"]
        for row in _rows(scored, scored["baselines"], scored["observations"])
    ]


def by_lead(record: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a row for each bin of a forecast's lead time and each method."""
    return [
        {key: scored[key] for key in ("from_days", "to_days")} | row
        for scored in record.get("by_lead", ())
        for row in _rows(scored, scored["baselines"], scored["observations"])
    ]


def _rows(scores: Mapping[str, float], baselines: Mapping[str, Any], count: int) -> list[dict]:
    """Return a row for each method. A baseline gives one number, whose CRPS is its error."""
    methods = {"msss": scores} | {
        name: errors | {"crps": errors["mae"]} for name, errors in baselines.items()
    }
    return [
        {"method": name, "rmse": math.sqrt(errors["mse"])}
        | {key: errors.get(key, np.nan) for key in _COLUMNS[1:-1]}
        | {"n": count}
        for name, errors in methods.items()
    ]


def in_words(table: pd.DataFrame, units: str | None) -> list[str]:
    """Return the lines that `msss validate` prints."""
    facts, number = table.attrs, "{:#.4g}".format
    formats = dict.fromkeys(_COLUMNS[:4], number) | {"coverage": "{:.3f}".format}
    overall = table.rename_axis(None).to_string(
        formatters=formats | {"n": "{:,}".format}, na_rep=""
    )
    unit = f" ({units})" if units not in (None, "", "1") else ""
    level = metadata.level_in_words(facts["interval"])
    lines = [f"{facts['holdout']['text']} Seed {facts['seed']}{level}.", "", overall, ""]
    if "by_lead" in facts:
        return [*lines, f"RMSE{unit} by lead time:", _bins(facts["by_lead"], "days", "days ahead")]
    if facts["holdout"]["shape"] == "blackouts":  # no value of the same time is left to be near
        return lines[:-1]
    reach = f"The farthest value tested lay {facts['farthest_km']:,.1f} km from data."
    if (share := facts["untested_share"]) is not None:
        reach += f" {share:.1%} of the filled cells lie farther out."
    bins = _bins(facts["by_distance"], "km", "km from data")
    return [*lines, f"RMSE{unit} by distance from data:", bins, "", reach]


def _bins(scored: Sequence[Mapping[str, Any]], unit: str, heading: str) -> str:
    """Return a line for each bin, with each method's RMSE."""
    rows: dict[float, dict[str, str]] = {}
    for row in scored:
        start, end = row[f"from_{unit}"], row[f"to_{unit}"]
        if row["method"] == "msss":
            rows[start] = {heading: f"{start:,.4g} to {end:,.4g}"}
            if (share := row.get("filled_share")) is not None:
                rows[start]["filled cells"] = f"{share:.1%}"
            rows[start] |= {"n": f"{row['n']:,}", "coverage": f"{row['coverage']:.3f}"}
        rows[start][row["method"]] = f"{row['rmse']:#.4g}"
    return pd.DataFrame(rows.values()).to_string(index=False)
