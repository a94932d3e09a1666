"""The model of one chart: fitted to all the data that it has a share in, and a view of the rest.

The view holds real observations, not means of them, so noise, covariates and bounds mean what they
do elsewhere. It thins with distance, and does not depend on the order or chunks of the data.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import dask
import numpy as np
import pandas as pd
from sklearn.base import clone

from msss.data.observations import Observations
from msss.errors import InputError
from msss.fit.barriers.barrier import in_chart
from msss.fit.design import Design
from msss.geo.charts import Belt, Cap, Chart, Placed, chart_from_record, chart_to_record
from msss.kernels.walls import Walls
from msss.model.estimator import MSSS
from msss.model.scale import Scale
from msss.runtime.chunks import ROWS_A_PIECE, Chunks, is_dask
from msss.runtime.records import Record

# The view keeps a place in each square whose side is up to this share of its distance.
_SQUARE = 0.5
# Degrees. A smaller square would hold one place anyway.
_LEAST_SQUARE = 2.0**-16
# Where in a square the kept place should be. No regular grid has two pixels equally near it.
_AIM = 0.4703, 0.4831
# A chart that sees fewer places than this gets about as many more, drawn from all.
_FEWEST = 100


@dataclass(frozen=True, eq=False)
class ChartFit:
    """A `model` whose X is x and y in a `chart`, and then a design's columns.

    Its training rows start with those `within` the chart, in order. `share` is the sum of their
    shares, and `rows` counts all the training rows.
    """

    chart: Chart
    model: MSSS
    share: float = 1.0
    rows: int = 1

    @classmethod
    def fit(
        cls,
        chart: Belt | Cap,
        model: MSSS,
        obs: Observations,
        design: Design,
        scale: Scale,
        warm_start: MSSS | None,
        walls: Walls | None = None,
    ) -> "ChartFit":
        """Fit a copy of `model` on a chart, with the `scale` of the whole data."""
        chunks, names = _pieces(obs), [*obs.columns]
        counts = chunks.gather(partial(_count, chart, names))
        count, share = np.sum(counts, axis=0)
        inside = chunks.map(partial(_inside, chart, design, names))

        def with_view(drawn: float, fewest: int) -> ChartFit:
            view = _merged(chunks.gather(partial(_view, chart, design, names, drawn)))
            if count + len(view) < fewest:
                raise InputError("The chart sees too few places.")
            pieces = Chunks([*inside.pieces, dask.delayed(view) if inside.lazy else view])
            table = pieces.array(np.asarray, float, view.shape[1])
            weights = table[:, -1] if "error" in names else None
            fitted = clone(model).fit(
                table[:, :-2],
                table[:, -2],
                weights,
                covariate_names=design.names,
                like=warm_start,
                scale=scale,
                walls=in_chart(walls, chart),
            )
            return cls(chart, fitted, float(share), int(count) + len(view))

        # A thin view may lack the places, or the range of a covariate, that a fit needs.
        for drawn in (0.0, _FEWEST / obs.count):
            with suppress(InputError):
                return with_view(drawn, _FEWEST)
        return with_view(1.0, 0)

    def to_record(self) -> Record:
        """Return the chart and its model as plain values."""
        parts = {"chart": chart_to_record(self.chart), "model": self.model.to_record()}
        return parts | {"share": self.share, "rows": self.rows}

    @classmethod
    def from_record(cls, record: Record) -> "ChartFit":
        """Return the chart's fit of `to_record`."""
        chart, model = chart_from_record(record["chart"]), MSSS.from_record(record["model"])
        return cls(chart, model, record["share"], record["rows"])


def _pieces(obs: Observations) -> Chunks:
    """Return the columns in chunks, which are small enough to copy even if they are in memory."""
    columns = [*obs.columns.values()]
    if is_dask(columns[0]):
        return Chunks.of(*columns)
    cuts = range(ROWS_A_PIECE, len(columns[0]), ROWS_A_PIECE)
    return Chunks(*(np.split(column, cuts) for column in columns))


def _count(chart: Chart, names: list[str], *columns: np.ndarray) -> tuple[int, float]:
    shares = chart.within(columns[names.index("lon")], columns[names.index("lat")]).value
    return len(shares), shares.sum()


def _table(design: Design, columns: dict[str, np.ndarray], placed: Placed) -> np.ndarray:
    """Return a row of X, the value and the weight for each place."""
    at = {name: column[placed.rows] for name, column in columns.items()}
    weights = at["error"] ** -2 if "error" in at else np.ones(len(placed.rows))
    return np.column_stack([placed.x, placed.y, *design.columns(at), at["value"], weights])


def _inside(chart: Chart, design: Design, names: list[str], *columns: np.ndarray) -> np.ndarray:
    at = dict(zip(names, columns, strict=True))
    return _table(design, at, chart.within(at["lon"], at["lat"]))


def _view(
    chart: Belt | Cap, design: Design, names: list[str], drawn: float, *columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a chunk's rows for the view, their distances, and which are of the share `drawn`."""
    at = dict(zip(names, columns, strict=True))
    far = chart.beyond(at["lon"], at["lat"])
    is_drawn = np.zeros(len(far.rows), bool)
    if drawn:
        is_drawn = pd.util.hash_array(far.x + np.pi * far.y) / 2.0**64 <= drawn
    kept = is_drawn | _stands_for_square(far.x, far.y, far.value)
    far = Placed(*(part[kept] for part in far))
    return _table(design, at, far), far.value, is_drawn[kept]


def _merged(views: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> np.ndarray:
    table, distance, is_drawn = map(np.concatenate, zip(*views, strict=True))
    return table[is_drawn | _stands_for_square(table[:, 0], table[:, 1], distance)]


def _stands_for_square(x: np.ndarray, y: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """Mark the rows at the one place that is kept in each square."""
    _, power = np.frexp((distance * _SQUARE).clip(_LEAST_SQUARE))
    (column, across), (row, up) = (np.divmod(np.ldexp(axis, 1 - power), 1) for axis in (x, y))
    squares, found = pd.factorize(((column * 2**26 + row).astype(np.int64) << 6) + power)
    miss, least = (across - _AIM[0]) ** 2 + (up - _AIM[1]) ** 2, np.full(len(found), np.inf)
    np.minimum.at(least, squares, miss)
    return miss == least[squares]
