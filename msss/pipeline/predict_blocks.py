"""A model's predictions on some rows of a grid, and streaming them to a file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from msss.geo import Region
from msss.io import Grid
from msss.io.scene import Layer, sample_layer
from msss.model.estimator import MSSS
from msss.pipeline.design import Design
from msss.pipeline.metadata import MEANINGS

Blocks = dict[str, np.ndarray]


def predict_cells(model: MSSS, X: np.ndarray, where: np.ndarray, dtype: type = float) -> Blocks:
    """Return each predicted variable with the shape of `where`, whose true cells are X's rows."""
    predictive = model.predict_distribution(X)
    results = predictive.mean, predictive.sd, *predictive.interval(0.95), predictive.sd_field
    return {
        name: scattered(values, where, dtype)
        for name, values in zip(MEANINGS, results, strict=True)
    }


def scattered(values: np.ndarray, where: np.ndarray, dtype: type = float) -> np.ndarray:
    """Put `values` in the true cells of `where`, and NaN in the others."""
    block: np.ndarray = np.full(where.shape, np.nan, dtype)
    block[where] = values
    return block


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
        predicted = wanted.copy()
        predicted[wanted] = known
        return predict_cells(model, X[known], predicted)


def gather(grid: Grid, predict: Callable[[slice], Blocks]) -> Blocks:
    """Return whole arrays from a function that predicts some rows."""
    whole: Blocks = {}
    for rows in grid.row_blocks():
        for name, block in predict(rows).items():
            if name not in whole:
                whole[name] = np.empty(grid.shape, block.dtype)
            whole[name][rows] = block
    return whole
