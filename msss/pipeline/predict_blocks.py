"""A model's predictions on some rows of a grid, and streaming them to a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from msss.estimator import MSSS
from msss.geo import Region
from msss.io import Grid
from msss.io.scene import Layer, sample_layer
from msss.pipeline.design import Design

Blocks = dict[str, np.ndarray]
Progress = Callable[[str], object]

_MEANINGS = {
    "mean": "predictive mean",
    "sd": "standard deviation of a new observation",
    "lower": "lower end of the 95% interval for a new observation",
    "upper": "upper end of the 95% interval for a new observation",
    "sd_field": "standard deviation of the field, without noise",
}


def predicted_variables(attrs: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the CF attributes of each predicted variable, for the field that `attrs` describe."""
    name = attrs.get("long_name") or attrs["variable"]
    units = {"units": attrs["units"]} if attrs.get("units") else {}
    return {key: {"long_name": f"{name}: {text}"} | units for key, text in _MEANINGS.items()}


def provenance(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the global attributes of an output, for the field that `attrs` describe."""
    title = attrs.get("long_name") or attrs["variable"]
    kept = ("variable", "time", "level", "synthetic", "sources", "quality", "region")
    return {"title": f"SYNTHETIC DATA: {title}" if attrs.get("synthetic") else title} | {
        key: value for key, value in attrs.items() if key in kept or key.startswith("removed_")
    }


@dataclass(frozen=True, eq=False)
class Target:
    """The cells to predict: those of `grid` in `region` and `mask`, with covariates at hand."""

    grid: Grid
    region: Region | None = None
    mask: Layer | None = None
    covariates: Mapping[str, Layer] = field(default_factory=dict)

    def cells(self, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return which cells of some rows are wanted, and their longitudes and latitudes."""
        lon, lat = self.grid.lonlat(rows)
        wanted = np.isfinite(lon) if self.region is None else self.region.contains(lon, lat)
        if self.mask is not None:
            wanted[wanted] = (
                np.abs(sample_layer(self.mask, rows, wanted, lon[wanted], lat[wanted])) > 0
            )
        return wanted, lon, lat

    def predict(
        self,
        model: MSSS,
        design: Design,
        rows: slice,
        wanted: np.ndarray,
        lon: np.ndarray,
        lat: np.ndarray,
    ) -> Blocks:
        """Predict the `wanted` cells of some rows. Others, and any without a covariate, are NaN."""
        lon, lat = lon[wanted], lat[wanted]
        given = {
            name: sample_layer(layer, rows, wanted, lon, lat)
            for name, layer in self.covariates.items()
        }
        X = design.at(lon, lat, given)
        known = np.isfinite(X).all(axis=1)
        predictive = model.predict_distribution(X[known])
        results = predictive.mean, predictive.sd, *predictive.interval(0.95), predictive.sd_field
        cells = np.flatnonzero(wanted)[known]
        blocks = {name: np.full(wanted.shape, np.nan) for name in _MEANINGS}
        for block, values in zip(blocks.values(), results, strict=True):
            block.ravel()[cells] = values
        return blocks


def gather(grid: Grid, predict: Callable[[slice], Blocks]) -> Blocks:
    """Return whole arrays from a function that predicts some rows."""
    whole: Blocks = {}
    for rows in grid.row_blocks():
        for name, block in predict(rows).items():
            if name not in whole:
                whole[name] = np.empty(grid.shape, block.dtype)
            whole[name][rows] = block
    return whole
