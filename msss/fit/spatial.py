"""A fit in space, in longitude and latitude. Nothing else knows the planes that it was made in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from msss.data.observations import Observations
from msss.fit import blending
from msss.fit.barriers.barrier import in_chart
from msss.fit.charts import ChartFit
from msss.fit.design import Columns, Design
from msss.fit.slopes import Slopes, pool
from msss.geo import Projection
from msss.geo.charts import Placed, Plane, charts_for
from msss.geo.extent import Extent
from msss.kernels.walls import Walls
from msss.model.estimator import MSSS
from msss.model.predictive import Predictive
from msss.model.scale import Scale
from msss.runtime import progress, seeds
from msss.runtime.chunks import Chunks
from msss.runtime.records import Record

_STAGES = "Belt", "North cap", "South cap"


class _Question(NamedTuple):
    """What the chart of some `number` is asked: its `model`, at the rows of `X`."""

    number: int
    model: MSSS
    placed: Placed
    X: np.ndarray


@dataclass(frozen=True, eq=False)
class SpatialFit:
    """The blend of some `charts`: one plane, or a belt and two caps. `extent` holds the data."""

    charts: Sequence[ChartFit]
    extent: Extent
    design: Design

    @classmethod
    def of_plane(cls, model: MSSS, extent: Extent, design: Design) -> "SpatialFit":
        """Return the fit of a model whose X is x and y in the plane of `extent`, and so on."""
        return cls([ChartFit(Plane(extent.projection), model)], extent, design)

    @classmethod
    def fit(
        cls,
        model: MSSS,
        obs: Observations,
        design: Design,
        warm_start: "SpatialFit | None" = None,
        walls: Walls | None = None,
    ) -> "SpatialFit":
        """Fit `model` to some observations, on their own charts or on those of a similar fit.

        Any `walls` are in longitude and latitude.
        """
        lon, lat = obs.columns["lon"], obs.columns["lat"]
        if warm_start and not warm_start.extent.suits(lon, lat):
            warm_start = None
        projection = (warm_start.extent if warm_start else obs.data_extent).projection
        charts, y = charts_for(projection), obs.columns["value"]
        similar = [part.model for part in warm_start.charts] if warm_start else [None] * len(charts)
        chunks, width = Chunks.of(*obs.columns.values()), 2 + len(design.names)
        X = chunks.array(partial(_named, Plane(projection), design, [*obs.columns]), float, width)
        extent = _extent(projection, Chunks.of(X[:, 0], X[:, 1]))
        if len(charts) == 1:
            walls = in_chart(walls, charts[0])
            model.fit(X, y, obs.weights, covariate_names=design.names, like=similar[0], walls=walls)
            return cls.of_plane(model, extent, design)
        scale, parts = model.scale_for(X, y, obs.weights), []
        del X
        for stage, chart, other in zip(_STAGES, charts, similar, strict=True):
            assert not isinstance(chart, Plane)
            with progress.under(stage):
                parts.append(ChartFit.fit(chart, model, obs, design, scale, other, walls))
        return cls(parts, extent, design)

    def predictive(self, at: Columns, weights: np.ndarray | None = None) -> Predictive:
        """Return the distribution of a new observation, of precision `weights`, at each place."""
        if plane := self._plane:
            return self.charts[0].model.predict_distribution(
                _matrix(plane, self.design, at), weights
            )
        asked = self._ask(at)
        parts = [
            model.predict_distribution(X, None if weights is None else weights[placed.rows])
            for _, model, placed, X in asked
        ]
        return blending.blended(len(at["lon"]), [one.placed for one in asked], parts)

    def draws(
        self, at: Columns, count: int, rng: np.random.Generator, latent: bool = False
    ) -> np.ndarray:
        """Return joint draws of the field, a row a place, perhaps on the `latent` scale.

        One state of `rng` gives the same fields at whatever places.
        """
        if plane := self._plane:
            model = self.charts[0].model
            return (model.latent_sample if latent else model.sample)(
                _matrix(plane, self.design, at), count, rng
            )
        asked, chart_seeds = self._ask(at), [seeds.as_seed(rng) for _ in self.charts]
        parts = [one.model.latent_sample(one.X, count, chart_seeds[one.number]) for one in asked]
        placed = [one.placed for one in asked]
        draws = blending.weighted_sum(len(at["lon"]), placed, parts)
        shared = np.bincount(np.concatenate([one.rows for one in placed]), minlength=len(draws)) > 1
        asked = self._ask(at, shared)
        known = [one.model.predict_distribution(one.X) for one in asked]
        draws[shared] = blending.restore_spread(draws[shared], [one.placed for one in asked], known)
        return draws if latent else known[0].scale.inverse(draws)

    def depth(self, at: Columns) -> np.ndarray:
        """Return how many levels the selected tree uses at each place."""
        asked = self._ask(at)
        parts = [one.model.depth_at(one.X) for one in asked]
        return blending.weighted_sum(len(at["lon"]), [one.placed for one in asked], parts)

    def outliers_among(self, obs: Observations) -> np.ndarray:
        """Return the positions of the fitted observations that were set aside.

        Where charts overlap, the one with the greater share decides.
        """
        if self._plane:
            return self.charts[0].model.outliers_
        lon, lat, found = np.asarray(obs.columns["lon"]), np.asarray(obs.columns["lat"]), []
        for part in self.charts:
            placed, rows = part.chart.within(lon, lat), part.model.outliers_
            rows = rows[rows < len(placed.rows)]
            found.append(placed.rows[rows[placed.value[rows] >= 0.5]])
        return np.unique(np.concatenate(found))

    def slopes(self) -> Slopes:
        """Return the covariates' slopes. Each chart counts for its share of the data it saw."""
        effects = [part.model.covariate_effects_ for part in self._with_data]
        portions = np.array([[part.share / part.rows] for part in self._with_data])
        return pool([Slopes(effect["mean"], effect["sd"]) for effect in effects], portions)[0]

    def describe(self) -> Record:
        """Return the main figures of the fit as plain values."""
        models = [part.model for part in self._with_data]
        shares = [part.share for part in self._with_data]
        return {
            "unselected": models[0].unselected,
            "noise_sd": float(np.average([model.noise_sd_ for model in models], weights=shares)),
            "transform": Scale.of(models[0].target_transform, None).transform,
            "bounds": [*models[0].bounds_],
            "covariates": self.slopes().describe(self.design.names),
        }

    def describe_tree(self) -> Record:
        """Return the figures of the charts' selected trees."""
        models = [part.model for part in self._with_data]
        return {
            "knots": round(float(sum(model.n_knots_ for model in models)), 6),
            "depth": round(float(max(model.depth_ for model in models)), 6),
            "iterations": int(sum(model.n_iter_ for model in models)),
            "converged": all(model.converged_ for model in models),
        }

    def to_record(self) -> Record:
        """Return the fit as a list of charts, each with its model."""
        whole = {"design": self.design.to_record(), "extent": self.extent.to_record()}
        charts = [part.to_record() for part in self.charts]
        return whole | {"charts": charts}

    @classmethod
    def from_record(cls, record: Record) -> "SpatialFit":
        """Return the fit of `to_record`."""
        charts = [ChartFit.from_record(chart) for chart in record["charts"]]
        extent, design = Extent.from_record(record["extent"]), Design.from_record(record["design"])
        return cls(charts, extent, design)

    @property
    def _with_data(self) -> list[ChartFit]:
        return [part for part in self.charts if part.share]

    @property
    def _plane(self) -> Plane | None:
        chart = self.charts[0].chart
        return chart if isinstance(chart, Plane) else None

    def _ask(self, at: Columns, rows: slice | np.ndarray = slice(None)) -> list[_Question]:
        """Return the questions, about some rows, for each chart."""
        lon, lat = np.asarray(at["lon"])[rows], np.asarray(at["lat"])[rows]
        columns, asked = self.design.matrix(at)[:, rows], []
        for number, part in enumerate(self.charts):
            placed = part.chart.within(lon, lat)
            X = np.column_stack([placed.x, placed.y, *columns[:, placed.rows]])
            asked.append(_Question(number, part.model, placed, X))
        return asked


def _matrix(plane: Plane, design: Design, at: Columns) -> np.ndarray:
    return np.column_stack([*plane.coordinates(at["lon"], at["lat"]), *design.columns(at)])


def _named(plane: Plane, design: Design, names: list[str], *columns: np.ndarray) -> np.ndarray:
    return _matrix(plane, design, dict(zip(names, columns, strict=True)))


def _corners(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.array([[x.min(), y.min()], [x.max(), y.max()]]) if len(x) else np.empty((0, 2))


def _extent(projection: Projection, xy: Chunks) -> Extent:
    return Extent(projection, shapely.multipoints(np.concatenate(xy.gather(_corners))).envelope)
