"""The options that say what to read, wherever they are given: in Python, a command or a config."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from os import PathLike
from typing import Any, Self

import numpy as np
import xarray as xr

from msss.data.times import TimeLike
from msss.errors import InputError, unknown_name
from msss.io.covariates import Covariate
from msss.io.remote.paths import without_secrets
from msss.io.scene import as_number

#: A covariate, a mask or the standard errors, as a user gives them.
Ancillary = str | PathLike | Mapping[str, str | None] | xr.DataArray | Covariate
# A model file has the first three in full, and the others are a choice for one call.
_NOT_KEPT = "region", "covariates", "mask", "time", "chunks"


class Options:
    """A dataclass whose fields have the names of a documented function's arguments."""

    @classmethod
    def names(cls) -> list[str]:
        """Return the names of the options."""
        return [field.name for field in fields(cls)]  # type: ignore[arg-type]

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        """Return the options that are among some arguments. Any others take their defaults."""
        return cls(**{name: given[name] for name in cls.names() if name in given})


@dataclass(frozen=True, eq=False)
class ReadOptions(Options):
    """The arguments of `msss.read`, which explains them."""

    variable: Any = None  # a name or, for `mapping.bands` to split, several
    region: object = None
    keep: Mapping[str, float | None] | None = None
    quality: str | Sequence[str | int] = "usable"
    time: TimeLike | None = None
    level: float | str | Mapping[str, float] | None = None
    group: str | None = None
    crs: object = None
    covariates: Iterable[Ancillary] = ()
    error: Ancillary | None = None
    mask: Ancillary | None = None
    source: str | bool = True
    missing: Sequence[float | str] | float | str = ()
    where: Mapping[str, object] | Sequence[str] | str | None = None
    time_from_name: str | None = None
    chunks: int | None = None
    window_minutes: float | None = None

    def __post_init__(self) -> None:
        chunks = self.chunks
        if not isinstance(self.source, str | bool | None):
            raise InputError(f"source is {self.source!r}. Give a column's name, True or False.")
        if chunks is not None and not (isinstance(chunks, int | np.integer) and chunks > 0):
            raise InputError(f"chunks is {chunks!r}. Give the pixels a block, as in 1000000.")
        if self.window_minutes is not None:
            minutes = as_number("window_minutes", self.window_minutes)
            if not minutes >= 0:
                raise InputError(f"window_minutes is {minutes}. Give 0 or more.")
            object.__setattr__(self, "window_minutes", minutes)

    def to_record(self) -> dict[str, Any]:
        """Return, as plain values, the options that later scenes of the field would need too."""
        chosen = {name: getattr(self, name) for name in self.names() if name not in _NOT_KEPT}
        chosen["error"] = without_secrets(self.error) if isinstance(self.error, str) else None
        return json.loads(json.dumps(chosen, default=_plain))

    @classmethod
    def of(cls, variable: object, keywords: Mapping[str, object]) -> Self:
        """Return the options that a user gave as `keywords`, refusing any that is unknown."""
        for name in keywords:
            if name not in cls.names():
                raise unknown_name("option", name, cls.names())
        return cls.among({**keywords, "variable": variable})


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.number):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return [*value] if isinstance(value, set | frozenset | range) else str(value)
