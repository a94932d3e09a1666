"""What the epochs of a window share: their sites, scale and level, and the usual slopes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from msss.data.counts import FilterCounts
from msss.data.observations import Observations
from msss.fit import anomalies
from msss.fit.anomalies import covariates_of, on_scale, places_of
from msss.fit.covariates.usual import usual_slopes
from msss.fit.design import Design
from msss.fit.settings import FitSettings
from msss.fit.sites import SharedPlaces
from msss.fit.slopes import Slopes
from msss.fit.spatial import SpatialFit
from msss.model.arguments import ModelSettings
from msss.model.estimator import MSSS
from msss.model.scale import Scale
from msss.model.survey import PILE_SHARE, suited_scale
from msss.runtime.chunks import Chunks
from msss.runtime.records import Record

# A value keeps its full weight in the backgrounds until its variance is this many times the usual.
_FULL_WEIGHT = 2.0
_SAMPLED = 50_000


@dataclass(frozen=True, eq=False)
class WindowModel:
    """What the epochs of a window share. Values and slopes are on the model's scale.

    Attributes
    ----------
    centre : float
        An anomaly is a value less this and the covariates' usual effect.
    slopes : Slopes
        The covariates' usual slopes, and how far an epoch's may be from them.
    site_covariates : ndarray of shape (covariates, sites)
        Each site's mean covariates.
    weight : float or None
        The median weight, if the observations have errors.
    """

    places: SharedPlaces
    model: MSSS
    design: Design
    scale: Scale
    centre: float
    slopes: Slopes
    site_covariates: np.ndarray
    weight: float | None

    @classmethod
    def of(
        cls,
        tables: Sequence[Observations],
        settings: FitSettings,
        description: Mapping[str, Any],
        is_gridded: bool,
        earlier: "WindowModel | None" = None,
    ) -> "WindowModel":
        """Return the model of some epochs' observations, none of them empty.

        If some are those that an `earlier` window stored, its slopes and its cells are held.
        """
        sample, design = sample_of(tables), settings.design
        model = settings.model_for(description, sample)
        scale = common_scale(tables, model, sample.columns["value"])
        dates, cells = [*map(places_of, tables)], earlier.places if earlier else None
        places = SharedPlaces.of(dates, is_gridded, tables[0].on_earth, cells)
        places = replace(places, walls=settings.barrier.walls)
        if earlier and earlier.scale.transform == scale.transform:
            slopes = earlier.slopes
        else:
            slopes = usual_slopes(tables, model, scale, settings)
        sums = np.zeros((1 + len(design.names), len(places)))
        for obs in tables if design.names else ():
            sites = places.index(*places_of(obs))
            sums += [np.bincount(sites, row, len(places)) for row in (None, *covariates_of(obs))]
        fullest = max(tables, key=lambda obs: obs.count)
        values, weights = on_scale(fullest, scale)
        centre = float(np.median(values - slopes.mean @ covariates_of(fullest)))
        weight = None if weights is None else float(np.median(weights))
        return cls(places, model, design, scale, centre, slopes, sums[1:] / sums[0].clip(1), weight)

    def fit_latent(
        self, table: Observations, warm_start: SpatialFit | None = None, **changes: object
    ) -> SpatialFit | None:
        """Return `anomalies.fit_latent` with the window's model and walls."""
        return anomalies.fit_latent(self.model, table, warm_start, self.places.walls, **changes)

    def with_anomalies(self, obs: Observations) -> Observations:
        """Add each row's ``site``, ``anomaly`` and ``weight``, of which a usual one is 1."""
        values, weights = on_scale(obs, self.scale)
        added = {
            "site": self.places.index(*places_of(obs)),
            "anomaly": values - self.centre - self.slopes.mean @ covariates_of(obs),
            "weight": np.ones(obs.count)
            if weights is None or self.weight is None
            else weights / self.weight,
        }
        return anomalies.spilled(replace(obs, columns=obs.columns | added))

    def at_sites(self, at: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean ``anomaly`` at each ``site``, or NaN, and the sum of ``weight`` there."""
        slots, size, weights = at["site"] + 1, len(self.places) + 1, at["weight"]
        total = np.bincount(slots, weights, size)[1:]
        sums = np.bincount(slots, weights * at["anomaly"], size)[1:]
        return sums / np.where(total > 0, total, np.nan), total

    def shift_to(self, other: "WindowModel") -> np.ndarray:
        """Return what turns an anomaly at each of these sites into one of another window."""
        slopes = self.slopes.mean - other.slopes.mean
        return self.centre - other.centre + slopes @ self.site_covariates

    def background_weights(self, weights: np.ndarray) -> np.ndarray | None:
        """Return the backgrounds' weights for those of `at_sites`, if there are errors."""
        return None if self.weight is None else np.minimum(weights * _FULL_WEIGHT, 1)

    def to_record(self) -> Record:
        """Return all but the model and design as plain values."""
        return {
            "places": self.places.to_record(),
            "scale": asdict(self.scale) | {"censored": [*self.scale.censored]},
            "centre": self.centre,
            "slopes": self.slopes.mean,
            "slope_sds": self.slopes.sd,
            "usual": self.site_covariates,
            "weight": self.weight,
        }

    @classmethod
    def from_record(cls, record: Record, settings: FitSettings) -> "WindowModel":
        """Return the window's model of `to_record`."""
        return cls(
            SharedPlaces.from_record(record["places"]),
            settings.model,
            settings.design,
            Scale(**record["scale"] | {"censored": tuple(record["scale"]["censored"])}),
            record["centre"],
            Slopes(record["slopes"], record["slope_sds"]),
            record["usual"],
            record["weight"],
        )


def sample_of(tables: Sequence[Observations]) -> Observations:
    """Return a sample of some epochs' values, with the range of them all."""
    counts = sum((obs.counts for obs in tables), FilterCounts())
    step = counts.count // _SAMPLED + 1
    sample = Observations.of({"value": np.hstack([obs.columns["value"][::step] for obs in tables])})
    return replace(sample, counts=replace(counts, count=sample.count))


def common_scale(tables: Sequence[Observations], model: MSSS, sample: np.ndarray) -> Scale:
    """Return the transform and bounds of some epochs, with any bounds that their values show."""
    given = ModelSettings.of(model.get_params(deep=False))
    values = Chunks([np.broadcast_to(obs.columns["value"], (2, obs.count)) for obs in tables])
    scale = suited_scale(given.scale, given.finds_bounds, values, sample)
    # A few values on a bound are fitted as they stand.
    low, high = np.mean([sample <= scale.low, sample >= scale.high], axis=1) >= PILE_SHARE
    return replace(scale, censored=(bool(low), bool(high)))
