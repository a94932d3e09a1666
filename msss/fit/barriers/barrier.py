"""What a fit does about the ground that its mask or region leaves out."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from msss.geo.charts import Belt, Cap, Chart, polar
from msss.kernels.walls import Walls
from msss.runtime.records import Record

# A wall that a map stretches to so many times the usual length has been torn by it.
_TORN = 100


@dataclass(frozen=True, eq=False)
class Barrier:
    """The `walls` that a fit respects, in longitude and latitude, and how they were chosen.

    Attributes
    ----------
    extent : {"all", "unseen", "none", ""}
        Whether they are all the coasts, only those of basins without data, or none. It is empty if
        the question did not arise.
    error_ratio : float
        The held-out error at the coasts with barriers over that without, or NaN if unknown.
    is_given : bool
        Whether the user asked for them.
    """

    walls: Walls | None = None
    extent: str = ""
    error_ratio: float = math.nan
    is_given: bool = False

    def in_words(self) -> str:
        """Return what was chosen and why, if anything was."""
        if self.is_given or not self.extent:
            return "Used barriers, as asked" * self.is_given
        why = "too few values face each other across what is left out"
        if not math.isnan(self.error_ratio):
            percent = round(100 * (self.error_ratio - 1))
            change = (
                f"{abs(percent)}% {'lower' if percent < 0 else 'higher'}" if percent else "alike"
            )
            why = f"beside what is left out, held-out errors are {change} with them"
        used = {"all": "barriers", "unseen": "barriers only around areas without any data"}
        other = "--no-barriers turns them off" if self.extent == "all" else "--barriers uses all"
        return f"Used {used.get(self.extent, 'no barriers')}: {why} ({other})"

    def cache_key(self) -> Record:
        """Return all that bears on a fit."""
        points = self.walls.points.tobytes() if self.walls else b""
        return {"walls": hashlib.sha256(points).hexdigest()} if points else {}

    def to_record(self) -> Record:
        """Return it as plain values."""
        error_ratio = None if math.isnan(self.error_ratio) else self.error_ratio
        figures = {"extent": self.extent, "error_ratio": error_ratio, "is_given": self.is_given}
        return figures | {"walls": self.walls.points if self.walls else None}

    @classmethod
    def from_record(cls, record: Record | None) -> "Barrier":
        """Return the barrier of `to_record`. An older model file has none."""
        if not record:
            return cls()
        error_ratio = math.nan if record["error_ratio"] is None else record["error_ratio"]
        return cls(Walls.of(record["walls"]), record["extent"], error_ratio, record["is_given"])


def in_chart(walls: Walls | None, chart: Chart) -> Walls | None:
    """Return walls in a chart's plane, given them in longitude and latitude."""
    if not walls:
        return None
    if isinstance(chart, Belt):
        return walls.mapped(lambda at: at - [[chart.center_lon], [0]]).wrapped(360, -180)
    if isinstance(chart, Cap):
        return walls.mapped(lambda at: np.array(polar(at[0], chart.sign * at[1])))
    return untorn(walls.mapped(lambda at: np.array(chart.coordinates(at[0], at[1]))))


def untorn(walls: Walls) -> Walls:
    """Return projected walls without those that span the projection's seam or its rim."""
    return Walls(walls.points[..., walls.lengths <= _TORN * np.median(walls.lengths)])
