"""An epoch's observations as a series works on them: in memory, with the design's columns.

Those columns are named by number, since a fit may leave out any that it cannot tell apart. A window
adds each row's ``site``, its ``anomaly`` and its relative ``weight``.
"""

from dataclasses import replace

import numpy as np

from msss.data.observations import Epoch, Observations
from msss.fit.design import Design
from msss.fit.settings import FitSettings
from msss.fit.slopes import Slopes, identifiable
from msss.fit.spatial import SpatialFit
from msss.kernels.walls import Walls
from msss.model.estimator import MSSS
from msss.model.scale import Scale
from msss.model.training import on_model_scale
from msss.runtime.cache import scratch
from msss.runtime.chunks import Chunks
from msss.runtime.parallel import compute
from msss.temporal.scales import LEAST_A_DATE
from msss.temporal.windows import WINDOW

# A pilot fit may keep one observation in this many, if so many are then left.
_THINNING, _LEAST_THINNED = 5, 400


def read_into_memory(settings: FitSettings, epoch: Epoch) -> Observations:
    """Read an epoch, and refuse now any value that the transform cannot take."""
    obs, design = settings.admitted(epoch.description, epoch.read()), settings.design
    at, row = compute(obs.columns, obs.row) if obs.is_lazy else (obs.columns, obs.row)
    covariates = design.matrix(at) if obs.count else np.zeros((len(design.names), 0))
    columns = {name: at[name] for name in ("value", "error", "time") if name in at}
    obs = replace(obs, columns=columns | numbered(at["lon"], at["lat"], covariates), row=row)
    if settings.log_floor is None:
        on_scale(obs, Scale.of(settings.model.target_transform, settings.model.bounds))
    return obs


def spilled(obs: Observations) -> Observations:
    """Return observations that lie in a temporary file, if a window of such would be large."""
    table = scratch((len(obs.columns) + 1, obs.count), np.int64, WINDOW)
    if table.flags.owndata:
        return obs
    for line, column in zip(table, [obs.row, *obs.columns.values()], strict=True):
        line.view(column.dtype)[:] = column
    lines = zip(obs.columns.items(), table[1:], strict=True)
    columns = {name: line.view(column.dtype) for (name, column), line in lines}
    return replace(obs, columns=columns, row=table[0])


def numbered(lon: np.ndarray, lat: np.ndarray, covariates: np.ndarray) -> dict[str, np.ndarray]:
    """Return places with their covariates named by number."""
    return {"lon": lon, "lat": lat} | {str(number): row for number, row in enumerate(covariates)}


def places_of(obs: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Return the longitudes and latitudes."""
    return obs.columns["lon"], obs.columns["lat"]


def covariates_of(obs: Observations) -> np.ndarray:
    """Return a row for each column of the design."""
    rows = [column for name, column in obs.columns.items() if name.isdecimal()]
    return np.reshape(rows, (len(rows), obs.count))


def on_scale(obs: Observations, scale: Scale) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the values, and any weights, on the scale where the model is normal."""
    weights = obs.weights
    table = np.array(np.broadcast_arrays(obs.columns["value"], 1 if weights is None else weights))
    (table,) = on_model_scale(Chunks([table]), scale, weights is not None).pieces
    return table[0], None if weights is None else table[1]


def can_be_fitted(obs: Observations) -> bool:
    """Return whether there are enough observations, and places, for a spatial fit."""
    is_enough = obs.count >= LEAST_A_DATE + sum(map(str.isdecimal, obs.columns))
    return is_enough and any(np.ptp(side) for side in places_of(obs))


def thinned(obs: Observations) -> Observations:
    """Return a random part of a large epoch, which is enough for a pilot fit."""
    if obs.count <= _THINNING * _LEAST_THINNED:
        return obs
    return obs.take(np.random.default_rng(0).random(obs.count) < 1 / _THINNING)


def latent_table(
    places: dict[str, np.ndarray], values: np.ndarray, weights: np.ndarray | None, on_earth: bool
) -> Observations:
    """Return values on the model's scale at some `numbered` places."""
    errors = {} if weights is None else {"error": weights**-0.5}
    return Observations.of(places | errors | {"value": values}, on_earth)


def fit_latent(
    model: MSSS,
    table: Observations,
    warm_start: SpatialFit | None = None,
    walls: Walls | None = None,
    **changes: object,
) -> SpatialFit | None:
    """Fit a `latent_table`, if it is large enough, with no transform, bounds or outlier screen.

    Any `changes` are arguments of `MSSS` that say otherwise.
    """
    if not can_be_fitted(table):
        return None
    plain = {"target_transform": None, "bounds": (None, None), "max_iter": 0, "outliers": "keep"}
    design = Design([str(number) for number in identifiable(covariates_of(table))])
    return SpatialFit.fit(
        MSSS(**model.get_params(deep=False) | plain | changes), table, design, warm_start, walls
    )


def slopes_of(fit: SpatialFit, count: int) -> Slopes:
    """Return all `count` slopes of a `fit_latent`, with zero for any that it left out."""
    slopes, fitted = Slopes(np.zeros(count), np.full(count, np.inf)), [*map(int, fit.design.names)]
    slopes.mean[fitted], slopes.sd[fitted] = fit.slopes()
    return slopes
