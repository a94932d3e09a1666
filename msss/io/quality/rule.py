"""A quality rule whose layers have been found, and its verdict on each pixel."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np

from msss.io.cf.flags import ALL_BITS, State, as_codes
from msss.io.cf.no_data import CodeRange
from msss.io.field import Field
from msss.io.pixels import Tile
from msss.io.quality.layers import QualityLayer
from msss.io.rules import Group

#: What the numbers of `QualityRule.grades` stand for.
GRADES = ("good", "usable", "bad")


@dataclass(frozen=True, eq=False)
class Check:
    """A layer, or its `bits`, must be one of `accepted` or, if `negated`, none of them."""

    layer: QualityLayer
    accepted: tuple[State | CodeRange, ...]
    words: str
    bits: int = 0
    negated: bool = False

    def __str__(self) -> str:
        return f"{self.layer.name} {self.words}"

    def holds(self, raw: np.ndarray) -> np.ndarray:
        """Mark the stored numbers that pass. A gap in the layer passes no test."""
        variable = self.layer.variable
        is_packed = variable.packing() != (1, 0)
        numbers = variable.unpack(raw).round(12) if is_packed else raw
        names_states = any(isinstance(item, State) for item in self.accepted)
        codes = as_codes(raw) if self.bits or names_states else raw
        if self.bits:
            numbers = (codes & self.bits) // (self.bits & -self.bits)
        found = (
            item.holds(codes if isinstance(item, State) else numbers) for item in self.accepted
        )
        passes = reduce(np.logical_or, found) != self.negated
        if (gaps := variable.is_missing(raw)).any():
            # A code that is asked for outright, or has no bit set, may double as the fill value.
            passes &= ~gaps | np.isin(raw, [] if is_packed else [0, *self._exact_codes()])
        return passes

    def _exact_codes(self) -> list[float]:
        states = [item for item in self.accepted if isinstance(item, State)]
        ranges = [item for item in self.accepted if isinstance(item, CodeRange)]
        codes = [state.value for state in states if state.mask == ALL_BITS]
        codes += [int(item.low) for item in ranges if item.low == item.high]
        return [] if self.negated or self.bits else [*codes]


Checks: TypeAlias = Group[Check]
EVERYTHING: Checks = Group("and", ())


@dataclass(frozen=True, eq=False)
class QualityRule:
    """Which pixels are `kept`, and which of those are `good`. `note` says why none are judged."""

    kept: Checks = EVERYTHING
    good: Checks = EVERYTHING
    note: str = ""

    @property
    def description(self) -> str:
        """The rule in words."""
        return str(self.kept) or "no flag applied" + (f", as {self.note}" if self.note else "")

    @property
    def layers(self) -> list[QualityLayer]:
        """The layers that are read."""
        return [*dict.fromkeys(check.layer for check in self.kept.leaves() + self.good.leaves())]

    @property
    def has_grades(self) -> bool:
        """Whether pixels may be kept that are not good."""
        return str(self.kept) != str(self.good)

    def grades(self, field: Field, tile: Tile, where: np.ndarray) -> np.ndarray:
        """Return for a tile's pixels `where` their positions in `GRADES`. Bad ones are not kept."""
        raws = {layer: layer.read(field, tile, where) for layer in self.layers}
        kept = np.broadcast_to(_holds(self.kept, raws), int(where.sum()))
        is_usable = ~_holds(self.good, raws) if self.has_grades else False
        return np.where(kept, is_usable, np.int8(2))


def _holds(part: Check | Checks, raws: Mapping[QualityLayer, np.ndarray]) -> np.ndarray:
    if isinstance(part, Check):
        return part.holds(raws[part.layer])
    join = np.logical_and if part.joint == "and" else np.logical_or
    verdicts = [_holds(inner, raws) for inner in part.parts]
    return reduce(join, verdicts) if verdicts else np.array(True)
