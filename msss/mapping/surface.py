"""One date's fit, in longitude and latitude. Nothing else knows the plane that it was made in."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely

from msss.geo import Projection
from msss.geo.footprint import Extent
from msss.io.dates import Observations
from msss.mapping.design import Columns, Design
from msss.model import stored
from msss.model.estimator import MSSS
from msss.model.predictive import Predictive
from msss.model.stored import Record
from msss.runtime.chunks import Chunks


@dataclass(frozen=True, eq=False)
class Surface:
    """A fitted `model`. Its X is x and y in the plane of `extent`, then the `design`'s columns."""

    model: MSSS
    extent: Extent
    design: Design

    @classmethod
    def fit(
        cls, model: MSSS, obs: Observations, design: Design, like: "Surface | None" = None
    ) -> "Surface":
        """Fit `model` to some observations, in their own plane or in that of a similar fit."""
        projection, names = (like.extent if like else obs.footprint).projection, [*obs.columns]
        chunks = Chunks.of(*obs.columns.values())
        X = chunks.array(partial(_named, projection, design, names), float, 2 + len(design.names))
        similar = like.model if like else None
        model.fit(X, obs.columns["value"], obs.weights, covariate_names=design.names, like=similar)
        corners = np.concatenate(Chunks.of(X).gather(_corners))
        return cls(model, Extent(projection, shapely.multipoints(corners).envelope), design)

    def predictive(self, at: Columns, weights: np.ndarray | None = None) -> Predictive:
        """Return the distribution of a new observation, of precision `weights`, at each place."""
        return self.model.predict_distribution(self._matrix(at), weights)

    def draws(self, at: Columns, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return joint draws of the field, with a row for each place."""
        return self.model.sample(self._matrix(at), count, rng)

    def depth(self, at: Columns) -> np.ndarray:
        """Return how many levels the selected tree uses at each place."""
        return self.model.depth_at(self._matrix(at))

    def describe(self) -> dict[str, Any]:
        """Return the main figures of the fit as plain values."""
        model = self.model
        effects = zip(self.design.names, model.covariate_effects_, strict=True)
        return {
            "unselected": model.unselected,
            "knots": round(float(model.n_knots_), 6),
            "depth": round(float(model.depth_), 6),
            "iterations": int(model.n_iter_),
            "converged": bool(model.converged_),
            "noise_sd": float(model.noise_sd_),
            "transform": model.target_transform,
            "covariates": {
                name: {key: float(row[key]) for key in row.dtype.names} for name, row in effects
            },
        }

    def to_record(self) -> Record:
        """Return the fit as a list of charts, each a plane with its model."""
        chart = {"extent": self.extent.to_record(), "model": stored.to_record(self.model)}
        return {"design": self.design.to_record(), "charts": [chart]}

    @classmethod
    def from_record(cls, record: Record) -> "Surface":
        """Return the fit of `to_record`."""
        (chart,) = record["charts"]
        model, extent = stored.from_record(chart["model"]), Extent.from_record(chart["extent"])
        return cls(model, extent, Design.from_record(record["design"]))

    def _matrix(self, at: Columns) -> np.ndarray:
        return _matrix(self.extent.projection, self.design, at)


def _matrix(projection: Projection, design: Design, at: Columns) -> np.ndarray:
    x, y = projection.forward(at["lon"], at["lat"])
    # An azimuthal plane has no image of the one point opposite its centre.
    lost = np.isnan(x)
    if lost.any():
        x[lost], y[lost] = projection.forward(at["lon"][lost] + 0.01, at["lat"][lost] * 0.9999)
    return np.column_stack([x, y, *design.columns(at)])


def _named(projection: Projection, design: Design, names: list[str], *columns: Any) -> np.ndarray:
    return _matrix(projection, design, dict(zip(names, columns, strict=True)))


def _corners(X: np.ndarray) -> np.ndarray:
    return np.array([X[:, :2].min(axis=0), X[:, :2].max(axis=0)]) if len(X) else np.empty((0, 2))
