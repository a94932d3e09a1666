"""Choosing pixels by a product's quality flags."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from msss.errors import InputError, unknown_name
from msss.io.variables import Catalog, Variable

# Flags that judge every field of a file without being linked to it.
_FILE_WIDE = ("DQF", "DQF_Overall", "quality_level", "main_data_quality_flag", "quality_flag")
_BEST_WORDS = ("best", "excellent", "high_quality", "good", "normal", "nominal", "ok", "valid")
_DOUBTING_WORDS = r"(^|_)(no|not|probably|bad)(_|$)"
_ALL_BITS = -1


@dataclass(frozen=True, eq=False)
class QualityRule:
    """Keeps a pixel if ``flag & mask == value`` for any (mask, value) in `accepted`."""

    flag: Variable
    accepted: tuple[tuple[int, int], ...]
    description: str

    def passes(self, raw: np.ndarray) -> np.ndarray:
        """Mark the flags that the rule keeps."""
        codes = np.nan_to_num(raw, nan=-1).astype(np.int64)
        kept = np.any([codes & mask == value for mask, value in self.accepted], axis=0)
        # A code that is asked for outright counts even if it doubles as the fill value.
        exact = [value for mask, value in self.accepted if mask == _ALL_BITS]
        return kept & (~self.flag.is_missing(raw) | np.isin(codes, exact))


def is_flag(variable: Variable) -> bool:
    """Tell whether a variable holds flags and not measurements."""
    return "flag_meanings" in variable.attrs or "DQF" in variable.base_name.split("_")


def find_flag(catalog: Catalog, variable: Variable) -> Variable | None:
    """Return the flag that judges a variable, preferring one that says what is best."""
    own = [f"{variable.base_name}_{suffix}" for suffix in ("qc", "flag")]
    names = [*variable.text("ancillary_variables").replace(",", " ").split(), *own, *_FILE_WIDE]
    found = [catalog.find(name, near=variable) for name in names]
    flags = [
        flag
        for flag in found
        if flag and flag is not variable and flag.dims and is_flag(flag) and flag.lies_on(variable)
    ]
    return min(flags, key=lambda flag: _best(flag) is None, default=None)


def flag_meanings(flag: Variable) -> dict[str, tuple[int, int]]:
    """Return the (mask, value) of each name that a flag declares."""
    names = (
        " ".join(map(str, np.ravel(flag.attrs.get("flag_meanings", [])))).replace(",", " ").split()
    )
    masks, values = (
        flag.as_stored(flag.numbers(key)).astype(np.int64).tolist()
        for key in ("flag_masks", "flag_values")
    )
    tests = zip(masks or [_ALL_BITS] * len(values), values or masks, strict=False)
    return dict(zip(names, tests, strict=False))


def quality_rule(catalog: Catalog, variable: Variable, quality: Any) -> QualityRule | None:
    """Return the rule for "best", "all", or a list of the flag names or values to keep."""
    if isinstance(quality, str) or not isinstance(quality, Iterable):
        quality = str("best" if quality is None else quality).split(",")
    wanted = [str(item).strip().casefold() for item in quality]
    flag = find_flag(catalog, variable)
    if wanted == ["all"]:
        return None
    if wanted == ["best"]:
        return _best(flag) if flag else None
    if flag is None or not wanted:
        raise InputError(
            f"{catalog.label}: {variable.base_name!r} has no quality flags to match {wanted}. "
            "Set quality to 'best' or 'all'."
        )
    meanings = flag_meanings(flag)
    tests = {name.casefold(): test for name, test in meanings.items()}
    tests |= {name: (_ALL_BITS, int(name)) for name in wanted if name.isdecimal()}
    for name in wanted:
        if name not in tests:
            error = unknown_name("quality flag", name, [*meanings, "best", "all"])
            raise InputError(f"{catalog.label}: {error}")
    accepted = tuple(tests[name] for name in wanted)
    return QualityRule(flag, accepted, f"{flag.base_name} is {' or '.join(wanted)}")


def _best(flag: Variable) -> QualityRule | None:
    if "DQF" in flag.base_name.split("_"):  # bit field or enumeration, ABI's best is always 0
        return QualityRule(flag, ((_ALL_BITS, 0),), f"{flag.base_name} is 0")
    if "flag_values" not in flag.attrs:
        return None
    for word in _BEST_WORDS:
        for name, test in flag_meanings(flag).items():
            lower = name.casefold()
            if re.search(f"(^|_){word}(_|$)", lower) and not re.search(_DOUBTING_WORDS, lower):
                return QualityRule(flag, (test,), f"{flag.base_name} is {name}")
    return None
