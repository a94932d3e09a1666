"""A `SplineField` as a record of arrays. The keys here are part of the model file's format.

A reader ignores keys that it does not know, so later parts of a model can be added beside these.
"""

import numpy as np

from msss.kernels.lattice import MAX_LEVELS, Lattice
from msss.kernels.splines import PLACE_BITS, Splines
from msss.kernels.walls import Walls
from msss.runtime.records import Record
from msss.shrinkage.calibration import Corrections
from msss.shrinkage.field import SplineField
from msss.shrinkage.problem import Data, Spectrum, SplineProblem
from msss.shrinkage.tiling.first_pass import Tile
from msss.shrinkage.tiling.patches import Patch

_CORRECTIONS = "depths", "factors", "detail", "t_df", "inflation", "overshoots"


def to_record(field: SplineField) -> Record:
    """Return all that a field holds."""
    return {
        "kind": "splines",
        "level_variances": field.spectrum.by_level,
        "noise_variance": field.spectrum.noise,
        "slopes": field.slopes,
        "covariance": field.covariance,
        "typical_noise": field.typical_noise,
        "corrections": {key: getattr(field.corrections, key) for key in _CORRECTIONS},
        "halved": field.patches[0].frame.height < 0,
        "grids": [patch.grids for patch in field.patches],
        "tiles": map(_of_tile, field.tiles),
    }


def from_record(record: Record, lattice: Lattice, n_covariates: int) -> SplineField:
    """Return the field of a record. Raises `ValueError` if its arrays do not agree in size."""
    tiles = [_as_tile(each, lattice.n_dims, n_covariates) for each in record["tiles"]]
    frames = [tiles[0].halved_frame()] if record["halved"] else []
    frames += [frame for tile in tiles for frame in tile.frames()]
    patches = [Patch(*pair) for pair in zip(frames, record["grids"], strict=True)]
    require(all(_is(grids, "f4", n_covariates + 3, frame.size) for frame, grids in patches))
    require(record["covariance"].shape == record["slopes"].shape * 2 == (n_covariates,) * 2)
    return SplineField(
        lattice,
        Spectrum(record["level_variances"], record["noise_variance"]),
        tiles,
        patches,
        record["slopes"],
        record["covariance"],
        record["typical_noise"],
        Corrections(**{key: record["corrections"][key] for key in _CORRECTIONS}),
    )


def require(agree: bool) -> None:
    """Refuse sizes that compiled kernels would trust."""
    if not agree:
        raise ValueError("its arrays do not agree in size")


def _is(array: np.ndarray, dtype: str, *shape: int) -> bool:
    return array.dtype == dtype and array.shape == shape


def _of_tile(tile: Tile) -> Record:
    problem, splines = tile.problem, tile.problem.splines
    return {
        "box": np.array([splines.low, splines.high]),
        "core": tile.core,
        "walls": splines.coast and splines.coast.pieces.walls.points,
        "n_levels": splines.n_levels,
        "finest": problem.finest,
        "trend": problem.trend,
        # Steps from point to point are small numbers, which compress.
        "steps": np.diff(problem.data.located, prepend=np.int32(0)),
        "weights": problem.data.weights,
        "values": problem.data.values,
        # NetCDF has no half precision.
        "log_prior": tile.log_prior.view(np.int16),
        "log_noise": tile.log_noise.view(np.int16),
    }


def _as_tile(record: Record, n_dims: int, n_covariates: int) -> Tile:
    require(0 < record["n_levels"] <= MAX_LEVELS)
    splines = Splines(record["box"][0], record["box"][1], record["n_levels"], n_dims)
    data = Data(record["steps"].cumsum(axis=1, dtype=np.int32), record["weights"], record["values"])
    logs, n = (
        [record[key].view(np.float16) for key in ("log_prior", "log_noise")],
        len(data.weights),
    )
    require(_is(data.weights, "f4", n) and _is(data.values, "f4", n_covariates + 1, n))
    require(data.located.shape == (2, n) and data.located.min() >= 0)
    require(all(data.located.max(axis=1) >> PLACE_BITS < (splines.shapes[0] - 3).clip(1)))
    if (walls := record.get("walls")) is not None:
        require(_is(walls, "f4", 2, 3, walls.shape[-1]) and np.isfinite(walls).all())
        splines = splines.split_by(Walls(walls), data.located if record["core"] is None else None)
    require([each.shape for each in logs] == [(splines.edges[-1],), (splines.sizes[0],)])
    return Tile(
        SplineProblem(splines, data, record["trend"], record["finest"]),
        logs[0],
        logs[1],
        record["core"],
    )
