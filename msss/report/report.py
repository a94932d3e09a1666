"""A run's summary as one self-contained page, and as text for a terminal."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import jinja2
from ruamel.yaml import YAML

from msss.report.diagnostics import HOLDOUT_NAMES
from msss.report.style import shortened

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


def value_label(summary: dict[str, Any]) -> str:
    """Return the field's name with its units, for a colour bar."""
    name = summary["long_name"] if len(summary["long_name"] or "") in range(1, 81) else None
    units = shown_units(summary)
    return (name or summary["variable"]) + f" ({units})" * bool(units)


def write_report(path: Path, template: str, summary: dict[str, Any]) -> None:
    """Write the page, embedding the figures that lie beside it."""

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
    pages.globals |= {"embedded": embedded, "holdouts": HOLDOUT_NAMES, "filters": _FILTER_NAMES}
    page = pages.get_template(template).render(run=summary, units=shown_units(summary))
    path.write_text(page, encoding="utf-8")


def text_report(summary: dict[str, Any]) -> str:
    """Return the run's main figures as a few lines."""
    lines = [shortened(summary["title"], 200)]
    if "scenes" in summary:
        return (
            f"{lines[0]}\n{len(summary['scenes']):,} scenes mapped ({summary['reused']:,} of them "
            f"by an earlier run), {len(summary['failures']):,} failed; seed {summary['seed']}"
        )
    held = summary["observations"] - summary["holdout"]["training"]
    lines += [
        f"{summary['observations']:,} observations, {held:,} held out; seed {summary['seed']}",
        "",
    ]
    rows, effects = [["model", "knots", "seconds", "hold-out", "RMSE", "CRPS", "coverage"]], []
    for name, model in summary["models"].items():
        name = shortened(name, 40)
        fit = [name, f"{model['knots']:,.0f}", f"{model['seconds']:.1f}"]
        for kind, part in model["holdouts"].items():
            mse, crps, coverage = (part["scores"][key] for key in ("mse", "crps", "coverage"))
            rows.append([*fit, kind, _number(math.sqrt(mse)), _number(crps), f"{coverage:.3f}"])
            fit = [""] * 3
        if not model["holdouts"]:
            rows.append([*fit, "none", "", "", ""])
        effects += [
            f"{name}: {covariate} effect {_number(effect['mean'])} "
            f"(95%: {_number(effect['lower'])} to {_number(effect['upper'])})"
            for covariate, effect in model["covariates"].items()
        ]
    effects += [
        f"True {name} effect: {value}" for name, value in summary.get("true_effects", {}).items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines + ["", *effects, *summary["notes"]] * bool(effects))


def _number(value: float | None) -> str:
    """Write four significant digits, keeping trailing zeros so that a column lines up."""
    if value is None or not math.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:#.4g}"


def _yaml(content: Any) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.width = 110
    writer.dump(content, text)
    return text.getvalue()
