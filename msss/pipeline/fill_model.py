"""Fitting a model to some inputs, and filling the gaps among their values with it."""

import math
import secrets
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from msss.errors import InputError
from msss.geo import NearestPoint
from msss.io.observations import Inputs
from msss.io.scene import Scene
from msss.model.estimator import MSSS
from msss.pipeline.design import Design
from msss.pipeline.metadata import DISTANCE, predicted_variables, provenance
from msss.pipeline.predict_blocks import Blocks, Target
from msss.runtime.progress import Progress, quiet

# Values this many observed ranges from the middle of that range are pointed out.
_WILD = 0.75


class GapFiller:
    """Reads the inputs at once, and fits when the first rows are asked for.

    A mistake in the output, such as a folder that cannot be written, thus shows before the fit.
    """

    def __init__(
        self,
        inputs: Inputs,
        model: MSSS,
        max_distance_km: float | None,
        progress: Progress = quiet,
    ) -> None:
        if max_distance_km is not None and not max_distance_km >= 0:
            raise InputError(f"max_distance_km is {max_distance_km}. Give 0 or more.")
        model.check_arguments()
        self.scene: Scene = inputs.scenes[0]
        self.obs = inputs.observations()
        # Filled pixels sit among the first input's own, so they take its viewing geometry.
        satellite = self.scene.satellite if isinstance(self.scene.satellite, float) else None
        self.design = Design.of(self.obs, view_zenith={"satellite": satellite})
        self.counts: Counter[str] = Counter()
        self.farthest_km = 0.0
        self.observed_range = float(self.obs["value"].min()), float(self.obs["value"].max())
        self._unfitted = clone(model).set_params(
            bounds=model.bounds or self.design.bounds,
            random_state=secrets.randbits(31) if model.random_state is None else model.random_state,
        )
        self._max_km = math.inf if max_distance_km is None else max_distance_km
        self._progress = progress

    @cached_property
    def model(self) -> MSSS:
        """The fitted model."""
        return self._unfitted.fit(
            *self.design.training(self.obs),
            covariate_names=self.design.names,
            progress=lambda stage: self._progress(f"Fitting: {stage}"),
        )

    @property
    def attrs(self) -> dict[str, Any]:
        """The output's global attributes."""
        seed = self._unfitted.random_state
        return provenance(self.obs.attrs) | {
            "observations": self.obs.sizes["obs"],
            "covariates": self.design.names,
            "transform": self._unfitted.target_transform,
            "seed": seed if isinstance(seed, int | np.integer) else self.model.seed_,
        }

    @property
    def variables(self) -> dict[str, dict[str, Any]]:
        """The CF attributes of each variable that `fill` returns."""
        own = {key: self.obs.attrs.get(key) for key in ("long_name", "standard_name", "units")}
        return {
            "filled": {key: value for key, value in own.items() if value},
            **predicted_variables(self.obs.attrs),
            "distance_to_data": DISTANCE,
        }

    def own_pixels(self) -> tuple[Target, Callable[[slice], np.ndarray]]:
        """Return the first input's pixels, and the function that reads its observed values."""
        scene = self.scene
        target = Target(scene.field.grid, scene.region, scene.mask, scene.covariates)
        return target, lambda rows: scene.read(rows).observed

    def fill(self, target: Target, rows: slice, observed: np.ndarray) -> Blocks:
        """Return every variable on some rows, given the values `observed` there (NaN in gaps)."""
        wanted, lon, lat = target.cells(rows)
        gaps = wanted & np.isnan(observed)
        distance = np.where(np.isnan(observed), np.nan, 0.0)
        distance[gaps] = self._nearest.query(lon[gaps], lat[gaps], within_km=self._max_km)[0]
        distance[np.isinf(distance)] = np.nan
        blocks = target.predict(self.model, self.design, rows, np.isfinite(distance), lon, lat)
        filled = np.where(np.isnan(observed), blocks["mean"], observed)
        low, high = self.observed_range
        self.counts.update(
            observed=np.isfinite(observed).sum(),
            filled=np.isfinite(filled[gaps]).sum(),
            wild=(
                np.abs(filled[gaps] - (low + high) / 2) > _WILD * (high - low) + 1e-9 * abs(high)
            ).sum(),
            far=np.isnan(distance[gaps]).sum(),
            unknown=(np.isfinite(distance) & np.isnan(filled)).sum(),
        )
        self.farthest_km = distance[np.isfinite(filled)].max(initial=self.farthest_km)
        return {"filled": filled, **blocks, "distance_to_data": distance}

    @cached_property
    def _nearest(self) -> NearestPoint:
        return NearestPoint(self.obs["lon"].values, self.obs["lat"].values)
