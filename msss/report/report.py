"""A run's summary as one self-contained page, and as text for a terminal."""

import base64
import io
import itertools
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from ruamel.yaml import YAML

from msss.predict.metadata import percent
from msss.report.diagnostics import HOLDOUT_NAMES
from msss.runtime.text import shortened

_MOST_LISTED, _MOST_ZONE_ROWS = 12, 1000


def main_model(models: Mapping[str, dict]) -> str:
    """Return the name of the model whose map leads: the first default one, or else the first."""
    shrunk = (name for name, model in models.items() if model["unselected"] == "shrink")
    return next(shrunk, next(iter(models)))


def knots_in_words(model: Mapping[str, Any]) -> str:
    """Return a fit's size. The default model has far more knots than its tree."""
    knots = f"{model['knots']:,.0f}"
    return f"{knots} knots" if model["unselected"] == "zero" else f"all knots, {knots} in the tree"


def in_time_order(rows: Iterable[dict]) -> list[dict]:
    """Sort a series' scenes and failures, with those that have no time last."""
    return sorted(rows, key=lambda row: ("time" not in row, len(at := row.get("time", "")), at))


def write_report(
    path: Path, template: str, summary: dict[str, Any], zones: pd.DataFrame | None
) -> None:
    """Write the page, with any zonal means, embedding each figure beside it once."""
    unshown = {file.name: file for file in path.parent.glob("*.png")}

    def embedded(name: str) -> str | None:
        file = unshown.pop(name, None)
        return base64.b64encode(file.read_bytes()).decode() if file else None

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("msss.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": _number, "root": _root, "whole": "{:,.0f}".format, "km": _km}
    pages.filters |= {"percent": _percent, "listed": _listed, "yaml": _yaml}
    pages.tests["starts_with"] = str.startswith
    pages.globals |= {"embedded": embedded, "holdouts": HOLDOUT_NAMES}
    pages.globals |= {"level": percent(summary["interval"]), "nominal": summary["interval"]}
    pages.globals |= {"next_figure": itertools.count(1).__next__, "in_time_order": in_time_order}
    units = "" if summary["units"] in (None, "1") else summary["units"]
    page = pages.get_template(template).stream(run=summary, units=units, zones=_zone_rows(zones))
    page.dump(str(path), encoding="utf-8")


def text_report(summary: dict[str, Any]) -> str:
    """Return the run's main figures as a few lines."""
    lines = [shortened(summary["title"], 200)]
    texts = {shortened(name, 40): choices["text"] for name, choices in summary["decided"].items()}
    decided = [f"{name}: {text}" for name, text in texts.items() if text]
    decided += next(iter(summary["decided"].values()))["sources"]["lines"]
    if "scenes" in summary:
        lines.append(
            f"{len(summary['scenes']):,} scenes mapped ({summary['reused']:,} of them by an "
            f"earlier run), {len(summary['failures']):,} failed; seed {summary['seed']}"
        )
        overall, lines = summary["overall"], lines + decided
        return "\n".join([*lines, overall["holdout"]["text"], *_held_out(overall["models"])])
    models = {shortened(name, 40): model for name, model in summary["models"].items()}
    lines += [f"{summary['observations']:,} observations; seed {summary['seed']}", *decided]
    fits = [[name, knots_in_words(fit), f"{fit['seconds']:.1f}"] for name, fit in models.items()]
    lines += [summary["holdout"]["text"], "", *_aligned([["model", "size", "seconds"], *fits])]
    lines += _held_out(models)
    effects = [
        f"{name}: {covariate} effect {_number(effect['mean'])} "
        f"(95%: {_number(effect['lower'])} to {_number(effect['upper'])})"
        for name, model in models.items()
        for covariate, effect in model["covariates"].items()
    ]
    if truth := summary.get("truth"):
        rows = [["under the clouds", "RMSE", "RMSE with noise", "coverage"]]
        methods = {name: model["scores"] for name, model in truth["models"].items()}
        for name, scores in [*methods.items(), *truth["baselines"].items()]:
            coverage = f"{scores['coverage']:.3f}" if "coverage" in scores else ""
            rows.append([name, _root(scores["mse"]), _root(scores["mse_with_noise"]), coverage])
        lines += ["", *_aligned(rows)]
    snow = []
    if days := summary.get("snow"):
        rows = [["snow week, under the clouds", "RMSE", "interval width", "coverage"]]
        for day in days:
            scores = day["mse"] ** 0.5, day["width"], day["coverage"]
            rows.append([day["day"], *(f"{score:.3f}" for score in scores)])
        snow = ["", *_aligned(rows)]
    effects += [
        f"True {name} effect: {value}" for name, value in summary.get("true_effects", {}).items()
    ]
    return "\n".join(lines + ["", *effects, *summary["notes"]] * bool(effects) + snow)


def _held_out(models: Mapping[str, dict]) -> list[str]:
    """Return a table of scores for each kind of hold-out, with the baselines last."""
    lines = []
    for kind, first in next(iter(models.values()))["holdouts"].items():
        rows = [[f"held-out {kind}", "RMSE", "CRPS", "coverage"]]
        for name, model in models.items():
            if held := model["holdouts"].get(kind):
                mse, crps, coverage = (held["scores"][key] for key in ("mse", "crps", "coverage"))
                rows.append([shortened(name, 40), _root(mse), _number(crps), f"{coverage:.3f}"])
        rows += [[name, _root(each["mse"]), "", ""] for name, each in first["baselines"].items()]
        lines += ["", *_aligned(rows)]
    return lines


def _zone_rows(zones: pd.DataFrame | None) -> list[dict]:
    """Return the rows of a table that a page has room for, with a zone's models together."""
    if zones is None or len(zones) > _MOST_ZONE_ROWS:
        return []
    return [row for _, rows in zones.groupby("zone", sort=False) for row in rows.to_dict("records")]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _listed(items: Iterable[str], between: str = ", ") -> str:
    items = list(items)
    more = f" and {len(items) - _MOST_LISTED:,} more" * (len(items) > _MOST_LISTED)
    return between.join(items[:_MOST_LISTED]) + more


def _percent(share: float) -> str:
    return "" if pd.isna(share) else "Under 0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _km(distance: float) -> str:
    return f"{distance:,.0f}" if distance >= 100 else f"{distance:.3g}"


def _root(mse: float | None) -> str:
    return _number(mse and math.sqrt(mse))


def _number(value: float | None, digits: int = 4) -> str:
    """Write some significant digits, keeping trailing zeros so that a column lines up."""
    if value is None or not math.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:#.{digits}g}"


def _yaml(content: object) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.width = 110
    writer.dump(content, text)
    return text.getvalue()
