"""From observations to a model's X, y and weights, and from new places to the same X."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import dask
import dask.array
import numpy as np
import xarray as xr
from pyproj import CRS

from msss.errors import InputError
from msss.geo import Projection, fitting_projection, view_zenith
from msss.io.covariates import SATELLITE, VIEW_ZENITH, Covariate, Sampler, sample_first
from msss.io.field import describe, open_field
from msss.io.sources import without_secrets

_DESCRIPTION = (
    "variable",
    "long_name",
    "standard_name",
    "units",
    "time",
    "level",
    "synthetic",
    "sources",
    "quality",
    "lower_bound",
    "upper_bound",
)


@dataclass(frozen=True, eq=False)
class Design:
    """The recipe for a model's columns: projected x and y, then the covariates.

    Attributes
    ----------
    projection : Projection
        The plane of the fit.
    covariates : list of Covariate
    satellites : list of float
        Their longitudes. The first is the reference that offsets are measured from.
    zenith_rule : dict
        The angle at new places: ``{"angle": degrees}``, ``{"satellite": longitude}``, or empty
        for the smallest among the satellites.
    attrs : dict
        The name, units, time and origin of the field.
    """

    projection: Projection
    covariates: list[Covariate]
    satellites: list[float]
    zenith_rule: dict[str, float]
    attrs: dict[str, Any]
    _reopen: dict[str, Any] = field(default_factory=dict)
    _samplers: dict[str, list[Sampler]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, obs: xr.Dataset, view_zenith: Mapping[str, float | None] | None = None) -> "Design":
        """Return the design for what `msss.read` gave, with the covariates that it was given."""
        rule = {key: value for key, value in (view_zenith or {}).items() if value is not None}
        if (
            len(rule) > 1
            or set(rule) - {"angle", "satellite"}
            or not 0 <= rule.get("angle", 0) <= 90
        ):
            raise InputError(
                f"view_zenith is {rule}. Give either an angle from 0 to 90 degrees, or the "
                "longitude of a satellite."
            )
        covariates = [Covariate(**item) for item in json.loads(obs.attrs.get("covariates", "[]"))]
        satellites = np.ravel(obs.attrs.get("satellites", [])).tolist()
        if len(satellites) < 2 and any(item.name == SATELLITE for item in covariates):
            raise InputError(
                f"The covariate {SATELLITE!r} is constant: every kept pixel is from one satellite. "
                "Remove it, or add an input from another satellite."
            )
        return cls(
            fitting_projection(obs["lon"].data, obs["lat"].data),
            covariates,
            satellites,
            rule,
            {key: obs.attrs[key] for key in _DESCRIPTION if key in obs.attrs},
            json.loads(obs.attrs.get("reopen", "{}")),
        )

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> "Design":
        """Return the design that `metadata` saved."""
        saved = metadata["design"]
        projection = Projection(CRS(saved["crs"]), saved["center_lon"])
        covariates = [Covariate(**item) for item in saved["covariates"]]
        return cls(
            projection, covariates, saved["satellites"], saved["view_zenith"], saved["attrs"]
        )

    def metadata(self) -> dict[str, Any]:
        """Return the design as plain data, for a model's `metadata_`."""
        covariates = [
            replace(item, file=item.file and without_secrets(item.file)) for item in self.covariates
        ]
        return {
            "synthetic": bool(self.attrs.get("synthetic")),
            "design": {
                "crs": self.projection.crs.srs,
                "center_lon": self.projection.center_lon,
                "covariates": [asdict(item) for item in covariates],
                "satellites": self.satellites,
                "view_zenith": self.zenith_rule,
                "attrs": self.attrs,
            },
        }

    @property
    def names(self) -> list[str]:
        """The names of the columns of X after x and y."""
        offsets = [f"{SATELLITE} {lon:g}" for lon in self.satellites[1:]]
        return [
            name
            for item in self.covariates
            for name in (offsets if item.name == SATELLITE else [item.name])
        ]

    @property
    def bounds(self) -> tuple[float | None, float | None] | None:
        """The field's physical limits, if it has any."""
        limits = self.attrs.get("lower_bound"), self.attrs.get("upper_bound")
        return None if limits == (None, None) else limits

    @property
    def notes(self) -> list[str]:
        """Caveats to show beside the covariate effects."""
        notes = []
        for item in self.covariates:
            if item.name == VIEW_ZENITH and len(self.satellites) == 1:
                notes.append(
                    "With one satellite the view zenith is a smooth function of place, so its "
                    "effect cannot be told apart from the field."
                )
            elif item.name == SATELLITE:
                notes.append(
                    f"Offsets are relative to the satellite at longitude {self.satellites[0]:g}."
                )
        return notes

    def training(self, obs: xr.Dataset) -> tuple[Any, Any, Any]:
        """Return X, y and the weights (1 / error², or None), as numpy or dask as `obs` is."""
        names = ["lon", "lat"]
        names += [
            "satellite_lon" if item.name == SATELLITE else item.name for item in self.covariates
        ]
        columns = [obs[name].data for name in names]
        if dask.is_dask_collection(columns[0]):
            X = dask.array.map_blocks(
                replace(self)._matrix,
                *columns,
                new_axis=1,
                chunks=(columns[0].chunks[0], (2 + len(self.names),)),
                meta=np.empty((0, 0)),
            )
        else:
            X = self._matrix(*columns)
        return X, obs["value"].data, obs["error"].data ** -2 if "error" in obs else None

    def at(
        self, lon: np.ndarray, lat: np.ndarray, given: Mapping[str, np.ndarray] | None = None
    ) -> np.ndarray:
        """Return X at new places, with NaN where a covariate has no value.

        Covariates that are not `given` come from the nearest pixel of the file that supplied them.
        """
        lon, lat = np.asarray(lon, np.float64), np.asarray(lat, np.float64)
        given = given or {}
        columns = [
            given[item.name] if item.name in given else self._carry(item, lon, lat)
            for item in self.covariates
        ]
        return self._matrix(lon, lat, *columns)

    def _matrix(self, lon: np.ndarray, lat: np.ndarray, *covariates: np.ndarray) -> np.ndarray:
        columns = [*self.projection.forward(lon, lat)]
        for item, values in zip(self.covariates, covariates, strict=True):
            columns += (
                [values == other for other in self.satellites[1:]]
                if item.name == SATELLITE
                else [values]
            )
        return np.column_stack(columns)

    def _carry(self, item: Covariate, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        chosen = self.zenith_rule.get("satellite")
        if item.name == SATELLITE:
            reference = self.satellites[0] if chosen is None else chosen
            return np.full(len(lon), min(self.satellites, key=lambda other: abs(other - reference)))
        if item.name == VIEW_ZENITH:
            if "angle" in self.zenith_rule:
                return np.full(len(lon), self.zenith_rule["angle"])
            satellites = self.satellites if chosen is None else [chosen]
            return np.min([view_zenith(lon, lat, other) for other in satellites], axis=0)
        if item.name not in self._samplers:
            self._samplers[item.name] = [item.sampler()] if item.file else self._own_samplers(item)
        return sample_first(self._samplers[item.name], lon, lat)

    def _own_samplers(self, item: Covariate) -> list[Sampler]:
        if not self._reopen:
            raise InputError(
                f"The model needs the covariate {item.name!r} at the new places. Add a column or "
                f"variable called {item.variable!r} to them."
            )
        fields = (
            open_field(describe(source), name, **self._reopen["choices"])
            for source, name in self._reopen["fields"]
        )
        return [Sampler(own.sibling(str(item.variable))) for own in fields]
