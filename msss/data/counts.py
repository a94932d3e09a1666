"""How many observations there are, and how many pixels each filter removed."""

import dataclasses
import math
from collections import Counter
from dataclasses import dataclass

from msss.runtime.records import Record

# In the order applied. A pixel counts under the first filter that removes it.
FILTERS = (
    "no_time",
    "missing",
    "valid_range",
    "quality",
    "no_location",
    "region",
    "mask",
    "keep",
    "covariates",
    "error",
    "source",
    "overlap",
)


@dataclass(frozen=True)
class FilterCounts:
    """What is known of some observations without keeping them. Counts add.

    `removed` counts pixels by filter, and `codes` those taken for undeclared no-data codes.
    With the range, the `total` of the values tells whether a scene has been seen before.
    """

    count: int = 0
    removed: Counter[str] = dataclasses.field(default_factory=Counter)
    codes: Counter[str] = dataclasses.field(default_factory=Counter)
    low: float = math.inf
    high: float = -math.inf
    satellites: tuple[float, ...] = ()
    total: float = 0.0

    def __add__(self, other: "FilterCounts") -> "FilterCounts":
        return FilterCounts(
            self.count + other.count,
            self.removed + other.removed,
            self.codes + other.codes,
            min(self.low, other.low),
            max(self.high, other.high),
            tuple(dict.fromkeys(self.satellites + other.satellites)),
            self.total + other.total,
        )

    def to_record(self) -> Record:
        """Return the counts as plain values."""
        counts = {"count": self.count, "removed": {**self.removed}, "codes": {**self.codes}}
        values = {"range": [self.low, self.high], "total": self.total}
        return counts | values | {"satellites": [*self.satellites]}

    @classmethod
    def from_record(cls, record: Record) -> "FilterCounts":
        """Return the counts of `to_record`."""
        removed, codes, (low, high) = record["removed"], record["codes"], record["range"]
        satellites, total = tuple(record["satellites"]), record.get("total", math.nan)
        return cls(record["count"], Counter(removed), Counter(codes), low, high, satellites, total)

    @property
    def pixels(self) -> int:
        """How many there were before the filters."""
        return self.count + self.removed.total()

    def removed_in_words(self) -> str:
        """Return each filter's count."""
        counts = (f"{name} {self.removed[name]:,}" for name in FILTERS if self.removed[name])
        return ", ".join(counts) or "none"

    def codes_in_words(self) -> list[str]:
        """Return a sentence for each no-data code that the inputs did not declare."""
        return [
            f"Took {code} for no data ({count:,} {'values' if count > 1 else 'value'})."
            for code, count in self.codes.items()
        ]
