"""A `SweepField` as a record of arrays. The keys here are part of the model file's format."""

from typing import Any

import numpy as np

from msss.kernels.lattice import INDEX_BITS, MAX_LEVELS, Lattice
from msss.kernels.points import Points
from msss.shrinkage.field import SweepField
from msss.shrinkage.layout import DISTRICT, Levels
from msss.shrinkage.mosaic import SIDE, Mosaic
from msss.shrinkage.sweep import Message, Variances

Record = dict[str, Any]


def to_record(field: SweepField) -> Record:
    """Return all that a field holds. Its points come as an iterator of tables."""
    (knots, fixed, place_noise), messages = field.variances, field.stored_messages()
    return {
        "kind": "sweep",
        "n_levels": field.levels.count,
        "trend": field.levels.trend,
        "knots": _of_mosaic(knots),
        "fixed": fixed,
        "place_noise": _of_mosaic(place_noise),
        "noise": None if field.noise is place_noise else _of_mosaic(field.noise),
        "typical_noise": field.typical_noise,
        "points": (points.table for points in field.points()),
        "districts": messages
        and {
            "squares": np.array([each.square[1:] for each in messages]),
            "boxes": np.array([each.box for each in messages]),
            "sizes": np.array([len(each.keys) for each in messages]),
            "keys": np.concatenate([each.keys for each in messages]),
            "matrices": np.concatenate([each.matrix for each in messages]),
        },
    }


def from_record(record: Record, lattice: Lattice, n_fixed: int) -> SweepField:
    """Return the field of a record. Raises `ValueError` if its arrays do not agree in size."""
    levels = Levels(lattice, record["n_levels"], record["trend"], n_fixed)
    _require(0 < levels.count <= MAX_LEVELS and record["fixed"].shape == (n_fixed,))
    knots, place_noise = (_as_mosaic(record[name], levels) for name in ("knots", "place_noise"))
    noise = _as_mosaic(record["noise"], levels) if record["noise"] else place_noise
    points = [Points(lattice, table) for table in record["points"]]
    _require(all(len(own.columns) + len(levels.trend) == n_fixed + 1 for own in points))
    variances = Variances(knots, record["fixed"], place_noise)
    districts = record["districts"] and _as_messages(record["districts"], levels)
    return SweepField.of_points(
        levels, points, variances, noise, record["typical_noise"], districts
    )


def from_version_1(lattice: Lattice, group: Record, tables: list[np.ndarray]) -> Record:
    """Return the record of a version-1 field, whose grids were dense and whose trend was stored."""
    n_levels, n_dims, (reach_x, reach_y) = group["n_levels"], lattice.n_dims, lattice.reach
    shapes = lattice.shapes[:n_levels, ::-1] + [2 * reach_y, 2 * reach_x]
    *flat, fixed = np.split(group["prior"], np.cumsum(shapes.prod(axis=1)))

    def by_cell(grid: np.ndarray) -> Record:
        _require(grid.shape == lattice.shape(n_levels - 1)[::-1])
        grids = [np.zeros((0, 0))] * (n_levels - 1) + [np.pad(grid, ((reach_y, 0), (reach_x, 0)))]
        return _of_mosaic(Mosaic.of_grids(grids, n_dims))

    table = np.delete(np.hstack(tables), 3, axis=0)
    return {
        "kind": "sweep",
        "n_levels": n_levels,
        "trend": np.eye(1, 3),
        "knots": _of_mosaic(Mosaic.of_grids(list(map(np.reshape, flat, shapes)), n_dims)),
        "fixed": fixed,
        "place_noise": by_cell(group["place_noise"]),
        "noise": by_cell(group["noise"]),
        "typical_noise": float(np.median(group["noise"])),
        "points": [table],
        "districts": None,
    }


def _require(agree: bool) -> None:
    """Refuse sizes that compiled kernels would trust."""
    if not agree:
        raise ValueError("its arrays do not agree in size")


def _of_mosaic(mosaic: Mosaic) -> Record:
    return {name: getattr(mosaic, name) for name in ("chunks", "values", "elsewhere", "fading")}


def _as_mosaic(record: Record, levels: Levels) -> Mosaic:
    chunks, values, elsewhere = record["chunks"], record["values"], record["elsewhere"]
    shape = len(chunks), SIDE ** (levels.lattice.n_dims - 1), SIDE
    _require(values.shape == shape and elsewhere.shape == (levels.count,))
    return Mosaic(chunks, values, elsewhere, float(record["fading"]))


def _as_messages(record: Record, levels: Levels) -> list[Message]:
    sizes, keys, matrices = record["sizes"], record["keys"], record["matrices"]
    lengths = (sizes + levels.n_fixed) * (sizes + levels.n_fixed + 3) // 2
    _require((sizes.sum(), lengths.sum()) == (len(keys), len(matrices)) and sizes.min() >= 0)
    _require(bool(np.all((keys >= 0) & (keys >> 2 * INDEX_BITS < levels.count))))
    squares = [(DISTRICT, column, row) for column, row in record["squares"].tolist()]
    parts = np.split(keys, np.cumsum(sizes)[:-1]), np.split(matrices, np.cumsum(lengths)[:-1])
    return list(map(Message, squares, record["boxes"], *parts))
