"""From covariates, and the satellites' viewing geometry, to the columns of a model's X."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from msss.data.observations import BROAD, SATELLITE, VIEW_ZENITH
from msss.errors import InputError
from msss.geo import view_zenith
from msss.runtime.records import Record

#: ``lon``, ``lat`` and each covariate that is read. Observations may add ``satellite_lon``.
Columns = Mapping[str, Any]


def take_rows(at: Columns, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return some rows of every column, by their indices or a mask."""
    return {name: np.asarray(column)[rows] for name, column in at.items()}


@dataclass(frozen=True)
class Design:
    """The recipe for the columns of X after x and y.

    Attributes
    ----------
    covariates : sequence of str
    satellites : sequence of float
        Their longitudes.
    zenith_rule : dict
        The view that maps show: ``{"angle": degrees}``, ``{"satellite": longitude}``, or empty
        for the smallest angle among the satellites, at the first one's level.
    offset_columns : bool
        Whether the covariate "satellite" has columns, as in older model files. Otherwise the
        satellites' offsets are those of their sources.
    """

    covariates: Sequence[str] = ()
    satellites: Sequence[float] = ()
    zenith_rule: dict[str, float] = field(default_factory=dict)
    offset_columns: bool = False

    def seen_by(self, satellites: Sequence[float]) -> "Design":
        """Return the design for a date with data from some `satellites`."""
        return replace(self, satellites=[lon for lon in self.satellites if lon in satellites])

    def check(self) -> None:
        """Refuse the covariate "satellite" where there is only one."""
        if SATELLITE in self.covariates and len(self.satellites) < 2:
            raise InputError(
                f"The covariate {SATELLITE!r} is constant: every kept pixel is from one satellite. "
                "Remove it, or add an input from another satellite."
            )

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        offsets = [f"{SATELLITE} {lon:g}" for lon in self._with_columns]
        return [
            column
            for name in self.covariates
            for column in (offsets if name == SATELLITE else [name])
        ]

    @property
    def notes(self) -> list[str]:
        """Caveats to show beside the covariate effects."""
        notes: list[str] = []
        rule = self.zenith_rule
        if BROAD in self.covariates:
            notes.append(
                f"A gridded covariate's effect is that of its finest detail, and {BROAD!r} is a "
                "factor on what its larger features add."
            )
        if VIEW_ZENITH not in self.covariates:
            return notes
        if len(self.satellites) == 1:
            notes.append(
                "With one satellite the view zenith is a smooth function of place, so its "
                "effect cannot be told apart from the field."
            )
        view = "at the smallest view zenith that the inputs have at each place"
        if "angle" in rule:
            view = f"at a view zenith of {rule['angle']:g}°"
        elif "satellite" in rule:
            view = f"as seen from longitude {rule['satellite']:g}"
        return [*notes, f"Maps show the field {view}."]

    def columns(self, at: Columns) -> list[np.ndarray]:
        """Return the columns at observations, or at new places under the rule."""
        found = []
        for name in self.covariates:
            if name == SATELLITE:
                seen_from = at.get("satellite_lon", self._shown)
                found += [
                    np.broadcast_to(seen_from == lon, len(at["lon"])) for lon in self._with_columns
                ]
            else:
                found.append(self._zenith(at) if name == VIEW_ZENITH else at[name])
        return found

    def matrix(self, at: Columns) -> np.ndarray:
        """Return the `columns` as the rows of one array."""
        return np.array(self.columns(at), float).reshape(len(self.names), len(at["lon"]))

    def to_record(self) -> Record:
        """Return the design as plain values."""
        lists = {"covariates": [*self.covariates], "satellites": [*self.satellites]}
        return lists | {"view_zenith": self.zenith_rule, "offset_columns": self.offset_columns}

    @classmethod
    def from_record(cls, record: Record) -> "Design":
        """Return the design of `to_record`."""
        return cls(
            record["covariates"],
            record["satellites"],
            record["view_zenith"],
            record.get("offset_columns", True),
        )

    @property
    def _with_columns(self) -> Sequence[float]:
        return self.satellites[1:] if self.offset_columns else ()

    @property
    def _shown(self) -> float:
        chosen = self.zenith_rule.get("satellite", self.satellites[0])
        return min(self.satellites, key=lambda lon: abs((lon - chosen + 180) % 360 - 180))

    def _zenith(self, at: Columns) -> np.ndarray:
        lon, lat, rule = at["lon"], at["lat"], self.zenith_rule
        if "satellite_lon" in at:
            return view_zenith(lon, lat, at["satellite_lon"])
        if "angle" in rule:
            return np.full(len(lon), rule["angle"])
        satellites = [rule["satellite"]] if rule else self.satellites
        return np.min([view_zenith(lon, lat, other) for other in satellites], axis=0)


def zenith_rule(given: object) -> dict[str, float]:
    """Check a user's `view_zenith`: an angle, or a mapping with an angle or a satellite."""
    rule: Mapping = given if isinstance(given, Mapping) else {"angle": given}
    rule = {key: value for key, value in rule.items() if value is not None}
    is_valid = len(rule) < 2 and all(isinstance(value, Real) for value in rule.values())
    if not (is_valid and set(rule) <= {"angle", "satellite"} and 0 <= rule.get("angle", 0) <= 90):
        raise InputError(
            f"view_zenith is {given!r}. Give either an angle from 0 to 90 degrees, or the "
            "longitude of a satellite, as in {'satellite': -75}."
        )
    return {key: float(value) for key, value in rule.items()}
