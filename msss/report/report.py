"""A run's summary as one self-contained page, and as text for a terminal."""

import base64
import io
import itertools
import math
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from ruamel.yaml import YAML

from msss.report.diagnostics import HOLDOUT_NAMES
from msss.report.style import shortened

_MOST_LISTED, _MOST_ZONE_ROWS = 12, 1000
_FILTER_NAMES = {
    "missing": "No value",
    "valid_range": "Outside the valid range",
    "quality": "Quality flag",
    "no_location": "No location",
    "region": "Outside the region",
    "mask": "Masked",
    "keep": "Outside the range to keep",
    "covariates": "No covariate",
    "error": "No usable error",
}


def shown_units(summary: dict[str, Any]) -> str:
    """Return the field's units, or nothing for a pure number."""
    return "" if summary["units"] in (None, "1") else summary["units"]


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
    """Write the page, with any zonal means, embedding the figures that lie beside it."""

    def embedded(name: str) -> str | None:
        file = path.parent / name
        return base64.b64encode(file.read_bytes()).decode() if file.exists() else None

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("msss.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": _number, "whole": "{:,.0f}".format, "yaml": _yaml}
    pages.filters |= {
        "root": _root,
        "fine": partial(_number, digits=5),
        "percent": _percent,
        "km": _km,
        "listed": _listed,
    }
    pages.filters["held"] = _is_scored
    pages.tests["about_maps"] = lambda note: note.startswith("Maps show")
    pages.globals |= {"embedded": embedded, "holdouts": HOLDOUT_NAMES, "filters": _FILTER_NAMES}
    pages.globals |= {"model_in_words": _model_in_words, "maps_in_words": _maps_in_words}
    pages.globals |= {"next_figure": itertools.count(1).__next__, "in_time_order": in_time_order}
    page = pages.get_template(template).render(
        run=summary, units=shown_units(summary), zones=_zone_rows(zones)
    )
    path.write_text(page, encoding="utf-8")


def text_report(summary: dict[str, Any]) -> str:
    """Return the run's main figures as a few lines."""
    lines = [shortened(summary["title"], 200)]
    texts = {shortened(name, 40): own["text"] for name, own in summary["decided"].items()}
    decided = [f"{name}: {text}" for name, text in texts.items() if text]
    if "scenes" in summary:
        lines.append(
            f"{len(summary['scenes']):,} scenes mapped ({summary['reused']:,} of them by an "
            f"earlier run), {len(summary['failures']):,} failed; seed {summary['seed']}"
        )
        overall, lines = summary["overall"], lines + decided
        return "\n".join([*lines, overall["holdout"]["text"], *_held_out(overall["models"])])
    models = {shortened(name, 40): model for name, model in summary["models"].items()}
    lines += [f"{summary['observations']:,} observations; seed {summary['seed']}", *decided]
    fits = [[name, knots_in_words(own), f"{own['seconds']:.1f}"] for name, own in models.items()]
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
        methods = {name: own["scores"] for name, own in truth["models"].items()}
        for name, scores in [*methods.items(), *truth["baselines"].items()]:
            coverage = f"{scores['coverage']:.3f}" if "coverage" in scores else ""
            rows.append([name, _root(scores["mse"]), _root(scores["mse_with_noise"]), coverage])
        lines += ["", *_aligned(rows)]
    effects += [
        f"True {name} effect: {value}" for name, value in summary.get("true_effects", {}).items()
    ]
    return "\n".join(lines + ["", *effects, *summary["notes"]] * bool(effects))


def _held_out(models: Mapping[str, dict]) -> list[str]:
    """Return a table of scores for each kind of hold-out, with the baselines last."""
    lines = []
    for kind, first in next(iter(models.values()))["holdouts"].items():
        rows = [[f"held-out {kind}", "RMSE", "CRPS", "coverage"]]
        for name, model in models.items():
            if own := model["holdouts"].get(kind):
                mse, crps, coverage = (own["scores"][key] for key in ("mse", "crps", "coverage"))
                rows.append([shortened(name, 40), _root(mse), _number(crps), f"{coverage:.3f}"])
        rows += [[name, _root(own["mse"]), "", ""] for name, own in first["baselines"].items()]
        lines += ["", *_aligned(rows)]
    return lines


def _zone_rows(zones: pd.DataFrame | None) -> list[dict]:
    """Return the rows of a table that a page has room for, with a zone's models together."""
    if zones is None or len(zones) > _MOST_ZONE_ROWS:
        return []
    together = (own for _, own in zones.groupby("zone", sort=False))
    return [row for own in together for row in own.to_dict("records")]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _is_scored(models: Mapping[str, dict]) -> bool:
    return any(model["holdouts"] for model in models.values())


def _model_in_words(model: Mapping[str, Any], config: dict, name: str, is_series: bool) -> str:
    words = "The default model: every knot stays, shrunk as far as the local roughness allows."
    if model["unselected"] == "zero":
        prior = config["models"][name].get("g_prior", "fontana-sanso")
        prior = prior if isinstance(prior, str) else prior.get("name", "")
        prior = "Fontana and Sansó's prior" if prior == "fontana-sanso" else f"the {prior} prior"
        words = f"The published model, with {prior}: a search selects knots, and the rest are zero."
    if is_series:
        borrows = model["unselected"] == "shrink" and config["series"]["across_time"]
        words += " Each date borrows from the others." if borrows else " Each date is fitted alone."
    return words + f" It is fitted on the {model['transform']} scale." * bool(model["transform"])


def _maps_in_words(holdout: Mapping[str, Any], is_scored: bool) -> str:
    if not is_scored:
        return "Nothing was held out: the maps use all the data."
    if holdout["refit"]:
        return "The maps use all the data. Held-out scores come from other fits, to part of it."
    return "The maps come from the fits that were scored, which never saw the held-out values."


def _listed(items: Iterable[str], between: str = ", ") -> str:
    items = list(items)
    more = f" and {len(items) - _MOST_LISTED:,} more" * (len(items) > _MOST_LISTED)
    return between.join(items[:_MOST_LISTED]) + more


def _percent(share: Any) -> str:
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


def _yaml(content: Any) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.width = 110
    writer.dump(content, text)
    return text.getvalue()
