"""The common form of every input: named, packed arrays with CF attributes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from msss.errors import InputError, unknown_name

Index = Mapping[str, int | slice]


@dataclass(frozen=True, eq=False)
class Variable:
    """An array as stored. `store[key]` yields its raw numbers; `name` includes any group."""

    name: str
    sizes: dict[str, int]
    dtype: np.dtype
    attrs: dict[str, Any]
    store: Any

    @property
    def dims(self) -> tuple[str, ...]:
        """The dimensions, in stored order."""
        return tuple(self.sizes)

    @property
    def base_name(self) -> str:
        """The name without its group."""
        return self.name.rpartition("/")[2] if self.name.startswith("/") else self.name

    @property
    def group(self) -> str:
        """The path of the group, empty at the root."""
        return self.name.rpartition("/")[0] if self.name.startswith("/") else ""

    def text(self, attribute: str) -> str:
        """Return an attribute as text, empty if it is absent."""
        return str(self.attrs.get(attribute, "")).strip()

    def numbers(self, *attributes: str) -> np.ndarray:
        """Return the numbers in some attributes as floats, even where they were saved as text."""
        words = [str(item) for name in attributes for item in np.ravel(self.attrs.get(name, []))]
        try:
            return np.array(re.sub(r"[,{}\[\]()]", " ", " ".join(words)).split(), dtype=np.float64)
        except ValueError:
            return np.empty(0)

    def lies_on(self, other: "Variable") -> bool:
        """Tell whether every dimension longer than 1 is also one of `other`'s."""
        return all(size in (1, other.sizes.get(dim)) for dim, size in self.sizes.items())

    def raw(self, index: Index, dims: Sequence[str]) -> np.ndarray:
        """Read raw numbers at `index`, with one axis for each of `dims` (of length 1 if absent)."""
        key = tuple(
            index.get(dim, slice(None)) if size > 1 else slice(None) if dim in dims else 0
            for dim, size in self.sizes.items()
        )
        data = np.asarray(self.store[key])
        if self._unsigned and data.dtype.kind == "i":
            data = data.view(data.dtype.str.replace("i", "u"))
        elif self._unsigned:  # counts that a library has made floats
            data = self.as_stored(data)
        present = [dim for dim in self.dims if dim in dims]
        data = data.transpose([present.index(dim) for dim in dims if dim in present])
        return data[tuple(slice(None) if dim in present else None for dim in dims)]

    def values(self, index: Index | None = None, dims: Sequence[str] | None = None) -> np.ndarray:
        """Read physical values as float64, with NaN where they are missing or invalid."""
        return self.physical(self.raw(index or {}, self.dims if dims is None else dims))

    def physical(self, raw: np.ndarray) -> np.ndarray:
        """Unpack raw numbers and blank those that are missing or invalid."""
        return np.where(self.is_missing(raw) | self.is_invalid(raw), np.nan, self.unpack(raw))

    def is_missing(self, raw: np.ndarray) -> np.ndarray:
        """Mark fill values, NaN and infinity."""
        missing = ~np.isfinite(raw)
        for marker in self.as_stored(self.numbers("_FillValue", "missing_value")):
            missing |= raw == marker
        return missing

    def is_invalid(self, raw: np.ndarray) -> np.ndarray:
        """Mark numbers outside the declared valid range."""
        low, high = self.valid_range()
        return (raw < low) | (raw > high)

    def unpack(self, raw: np.ndarray) -> np.ndarray:
        """Apply the scale and offset in float64."""
        scale, offset = self.packing()
        values = np.asarray(raw, dtype=np.float64)
        # A float32 scale of 1/254 must turn 254 into exactly 1, and 127 into exactly 0.5.
        divisor = np.rint(1 / scale)
        return (values / divisor if abs(divisor * scale - 1) < 1e-7 else values * scale) + offset

    def packing(self) -> tuple[float, float]:
        """Return the scale and offset as the decimals that their author wrote."""
        scale, offset = self.numbers("scale_factor"), self.numbers("add_offset")
        return (scale[0] if scale.any() else 1.0), (offset[0] if offset.size else 0.0)

    def valid_range(self) -> tuple[float, float]:
        """Return the least and greatest valid raw number."""
        names = ("valid_range", "valid_min", "valid_max")
        limits = self.numbers("valid_range")
        if limits.size != 2:
            low, high = self.numbers("valid_min"), self.numbers("valid_max")
            limits = np.array([max(low, default=-np.inf), min(high, default=np.inf)])
        floats = any(np.asarray(self.attrs.get(name, 0)).dtype.kind == "f" for name in names)
        if floats and self.dtype.kind in "iu":
            # Against the convention, float limits on packed integers are mostly physical values.
            # Those far beyond anything that the integers could hold are counts after all.
            scale, offset = self.packing()
            counts = np.sort((limits - offset) / scale)
            if np.all(np.abs(counts[np.isfinite(counts)]) < 2 * 256.0**self.dtype.itemsize):
                return counts[0] - 0.5, counts[1] + 0.5
        low, high = self.as_stored(limits)
        return (low, high) if not low > high else (-np.inf, np.inf)

    def as_stored(self, numbers: np.ndarray) -> np.ndarray:
        """Express an attribute's numbers as `raw` would: unsigned, or rounded to the float type."""
        if self.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return numbers.astype(self.dtype)
        turn = 256.0**self.dtype.itemsize
        if self._unsigned or self.dtype.kind == "u":
            return np.where((numbers < 0) & (numbers >= -turn / 2), numbers + turn, numbers)
        return numbers

    @property
    def _unsigned(self) -> bool:
        return self.dtype.kind == "i" and self.text("_Unsigned").casefold() == "true"


@dataclass(frozen=True, eq=False)
class Catalog:
    """The numeric variables and global attributes of one input, none of them read yet.

    `aliases` are found by name but never listed, such as one band of a series.
    """

    label: str
    variables: dict[str, Variable]
    attrs: dict[str, Any] = field(default_factory=dict)
    is_table: bool = False
    aliases: dict[str, Variable] = field(default_factory=dict)

    @property
    def is_synthetic(self) -> bool:
        """Whether the global attribute `synthetic` says that the data were simulated."""
        return str(self.attrs.get("synthetic", "")).casefold() not in ("", "0", "false", "no")

    def find(self, name: str, near: Variable | None = None) -> Variable | None:
        """Return the variable called `name`, preferring the group of `near`."""
        matches = self._named(name)
        if near is not None:
            matches.sort(key=lambda match: match.group != near.group)
        return matches[0] if matches else None

    def get(self, name: str, group: str | None = None) -> Variable:
        """Return the one variable that a user means by `name`, in `group` if it is there."""
        matches = self._named(name)
        matches = [match for match in matches if match.group == group] or matches
        if len(matches) > 1:
            names = ", ".join(match.name for match in matches)
            raise InputError(
                f"{self.label} has several variables like {name!r}. Choose from: {names}."
            )
        if not matches:
            kind = "numeric column" if self.is_table else "variable"
            arrays = [other for other in self.variables.values() if other.dims]
            maps = [other for other in arrays if len(other.dims) > 1]
            error = unknown_name(kind, name, [other.base_name for other in maps or arrays])
            raise InputError(f"{self.label}: {error}")
        return matches[0]

    def _named(self, name: str) -> list[Variable]:
        for fold in (str, lambda text: text.strip().casefold().replace(" ", "_")):
            matches = [
                variable
                for variable in self.variables.values()
                if fold(name.lstrip("/"))
                in (fold(variable.name.lstrip("/")), fold(variable.base_name))
            ]
            matches = matches or [
                item for key, item in self.aliases.items() if fold(key) == fold(name)
            ]
            if matches:
                return matches
        return []
