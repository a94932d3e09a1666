"""How a `Mapper` shows itself: in a line of text, and as tables in a notebook."""

import inspect
import os
from html import escape

from msss.data.times import spoken
from msss.io.remote.paths import without_secrets
from msss.mapping.bands.fitted import Fitted, FittedBands
from msss.mapping.options import Settings
from msss.predict import metadata, summary
from msss.predict.field import FittedField
from msss.runtime.text import shortened

_LONGEST_VALUE = 80


def as_text(settings: Settings) -> str:
    """Return the call that makes a mapper, with arrays and tables only named."""
    given = (
        f"{name}={_briefly(value)}"
        for name, argument in inspect.signature(type(settings)).parameters.items()
        if _briefly(value := getattr(settings, name)) != _briefly(argument.default)
    )
    return f"{type(settings).__name__}({', '.join(given)})"


def as_html(settings: Settings, fitted: Fitted | None) -> str:
    """Return that call, and what the fit found."""
    call = f"<code>{escape(as_text(settings))}</code>"
    if fitted is None:
        return f"<div>{call}<p>Not fitted yet.</p></div>"
    rows = "".join(
        f'<tr><th>{name}</th><td style="text-align: left">{escape(text)}</td></tr>'
        for field in (fitted.alone.values() if isinstance(fitted, FittedBands) else [fitted])
        for name, text in _facts(field).items()
        if text
    )
    return f"<div>{call}<table>{rows}</table></div>"


def _facts(fitted: FittedField) -> dict[str, str]:
    fit, units = fitted.fit, fitted.description["units"]
    models, times = [each["model"] for each in fit.summaries.values()], spoken(fit.times.labels)
    is_published, transform = fit.settings.model.unselected == "zero", models[0].get("transform")
    return {
        "Field": metadata.heading(metadata.at_times(fitted.description, fit.times.labels))
        + f" ({units})" * (units not in (None, "", "1")),
        "Observations": f"{fitted.counts.count:,}",
        "Times": f"{len(times):,}, from {times[0]} to {times[-1]}" * (len(times) > 1),
        "Left out": shortened(", ".join(fitted.failures), _LONGEST_VALUE),
        "Model": ("Published (shotgun search)" if is_published else "Default")
        + ", across time" * fit.borrows
        + f", on the {transform} scale" * bool(transform),
        "Decided": summary.decisions_in_words(fitted),
        "Seed": str(fitted.seed),
    }


def _briefly(value: object) -> str:
    if isinstance(value, list | tuple):
        items = ", ".join(map(_briefly, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, str | os.PathLike):
        return repr(shortened(without_secrets(os.fspath(value)), _LONGEST_VALUE))
    if shape := getattr(value, "shape", ()):
        return f"<{type(value).__name__} {' × '.join(map(str, shape))}>"
    return shortened(" ".join(repr(value).split()), _LONGEST_VALUE)
