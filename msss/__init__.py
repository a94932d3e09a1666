"""Complete maps with honest uncertainty from big, gappy satellite fields."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook

if TYPE_CHECKING:
    from msss import priors, scores, synthetic
    from msss.cli.run import run
    from msss.errors import InputError
    from msss.io import read
    from msss.mapping.fill import fill
    from msss.mapping.mapper import Mapper, load
    from msss.mapping.validate import validate
    from msss.model.estimator import MSSS
    from msss.report.plot import plot
    from msss.selection import GLMSelector, HingeBasis, LinearSelector

__version__ = "0.1.0"
__all__ = [
    "MSSS",
    "GLMSelector",
    "HingeBasis",
    "InputError",
    "LinearSelector",
    "Mapper",
    "fill",
    "load",
    "plot",
    "priors",
    "read",
    "run",
    "scores",
    "synthetic",
    "validate",
]

# Names load on first use, so that `msss --help` does not wait for numba and xarray.
_HOMES = {
    "MSSS": "msss.model.estimator",
    "GLMSelector": "msss.selection",
    "HingeBasis": "msss.selection",
    "InputError": "msss.errors",
    "LinearSelector": "msss.selection",
    "Mapper": "msss.mapping.mapper",
    "fill": "msss.mapping.fill",
    "load": "msss.mapping.mapper",
    "plot": "msss.report.plot",
    "read": "msss.io",
    "run": "msss.cli.run",
    "validate": "msss.mapping.validate",
}

# Now if xarray is loaded, or else when it is.
register_post_import_hook("msss.accessor:register", "xarray")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in (*__all__, "io"):
        return import_module(f"msss.{name}")
    raise AttributeError(f"module 'msss' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
