"""The pictures from which a run's maps are drawn, taken while its grids are written."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from msss.data.times import spoken
from msss.geo import Projection
from msss.geo.raster import Raster
from msss.io.by_date import DateWork
from msss.io.dates import Date
from msss.io.pixels import crop
from msss.predict.layers import Layers
from msss.predict.target import Block, Target
from msss.report.dated_maps import spread
from msss.report.pictures import Dots, Picture, View, observed
from msss.runtime.parallel import Task
from msss.runtime.records import Record

MAX_SHEET_PANELS = 36
_PICTURE_PIXELS, _THUMBNAIL_PIXELS = 1400, 600

#: For some times, a picture of each of some variables. "width" is that of the interval.
Pictures = dict[str, dict[str, Raster]]


class Album:
    """The sink that pictures each model's maps, at as many `times` as a contact sheet holds.

    They show every few cells of `plane`, a north-up grid that may be the `target` itself.
    `also` names variables to picture beside those that every report draws.
    """

    def __init__(
        self,
        target: Target,
        plane: Target,
        times: Sequence[str],
        is_series: bool,
        also: Sequence[str] = (),
    ) -> None:
        assert plane.projection is not None
        self.pictures: dict[str, Pictures] = {}
        #: By model and time, the longitudes and latitudes of the cells that hold an outlier.
        self.outliers: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.empty((2, 0)))
        self.labels = dict(zip(times, spoken(times), strict=True))
        self.times = spread(times, MAX_SHEET_PANELS)
        most = _THUMBNAIL_PIXELS if is_series else _PICTURE_PIXELS
        self.view = View.of_grid(plane.grid, plane.projection, most)
        self._locator, self._model = target.locator, ""
        self._layers = ["mean", "width", *["depth"] * (not is_series), *also]

    def start(self, model: str) -> None:
        """Begin the pictures of a model, into which the blocks that follow go."""
        self._model = model
        self.pictures[model] = {
            time: {layer: self.view.raster() for layer in self._layers} for time in self.times
        }

    def add(self, block: Block, layers: Layers) -> None:
        """Copy a block's share into the pictures."""
        time, pictures = block.time.time, self.pictures[self._model]
        if time in pictures and "mean" in layers:
            width = {"width": layers["upper"] - layers["lower"]}
            self.view.copy(self._locator, block.tile, layers | width, pictures[time])
            if np.any(is_outlier := layers.get("outlier", 0) == 1):
                found = crop(self._locator.grid, block.tile).lonlat(where=is_outlier)
                key = self._model, time
                self.outliers[key] = np.hstack([self.outliers[key], found])

    def observations(self, work: DateWork) -> dict[str, Picture]:
        """Picture what was observed at each time. A resumed series need not read it again."""
        view = self.view
        frame = [view.projection.to_record(), [*map(float, view.bounds)], view.shape]
        keys = dict.fromkeys(self.times, frame)

        def task_for(date: Date) -> Task:
            return partial(_pictured, view, date)

        records = work.each("picture", "Picturing", task_for, keys)
        return {time: _from_record(record) for time, record in records.items()}


def _pictured(view: View, date: Date) -> Record:
    picture = observed(view, date, date.read())
    if isinstance(picture, Dots):
        return picture._asdict()
    place = {"bounds": np.array(picture.bounds), "projection": picture.projection.to_record()}
    return {"values": picture.values} | place


def _from_record(record: Record) -> Picture:
    if "bounds" not in record:
        return Dots(**record)
    projection = Projection.from_record(record["projection"])
    return Raster(record["values"], tuple(record["bounds"]), projection)
