"""Tiles of one lattice, read as a single scene on their union.

A date's tiles give the rows that one merged file would, in the same order, so nothing that follows
can tell where they meet.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from msss.data.observations import Column, Observations
from msss.geo import Region
from msss.io.covariates import Layer
from msss.io.dates import joined
from msss.io.field import Field
from msss.io.grid import Grid
from msss.io.inputs import Inputs
from msss.io.lattices import union_of
from msss.io.pixels import Locator, Tile, indices, tile_size, whole
from msss.io.scene import Scene


class MosaicLocator(Locator):
    """The union of some tiles, each of which covers one of the `boxes`. No other cell is wanted."""

    def __init__(self, grid: Grid, region: Region | None, boxes: Sequence[Tile]) -> None:
        super().__init__(grid, region)
        self.boxes = boxes

    def __reduce__(self) -> tuple:
        return type(self), (self.grid, self.region, self.boxes)

    def covers(self, tile: Tile) -> bool:
        """Tell whether any cell of a block may be wanted."""
        return any(_overlap(tile, box) for box in self.boxes)

    def near(self, tile: Tile) -> np.ndarray:
        """Mark the cells of a block that lie in the window, and on some tile."""
        rows, columns = indices(tile)
        return super().near(tile) & self._is_covered(rows[:, None], columns)

    def find_xy(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the number of the cell that holds each point, or -1 off the tiles."""
        cells = super().find_xy(x, y)
        return np.where(self._is_covered(*np.divmod(cells.clip(0), self.grid.shape[1])), cells, -1)

    @cached_property
    def _known(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        is_mostly_empty = 2 * sum(map(tile_size, self.boxes)) < tile_size(self.window)
        return None if is_mostly_empty else super()._known

    def _is_covered(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        (down, across), marks = self._coverage
        return marks[down.searchsorted(rows, "right"), across.searchsorted(columns, "right")]

    @cached_property
    def _coverage(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The tiles' edges along each axis, and which rectangles between those are covered."""
        ends = np.array([[(side.start, side.stop) for side in box] for box in self.boxes])
        edges = [np.unique(ends[:, axis]) for axis in (0, 1)]
        marks = np.zeros([len(axis) + 1 for axis in edges], bool)
        for rows, columns in ends:
            down, across = edges[0].searchsorted(rows) + 1, edges[1].searchsorted(columns) + 1
            marks[slice(*down), slice(*across)] = True
        return edges, marks


class _TileLocator(Locator):
    """Locates a tile's pixels exactly as its `union` does.

    `cells` has the union's row, or column, for each position along the tile's two dimensions.
    """

    def __init__(self, grid: Grid, union: Locator, cells: Sequence[np.ndarray]) -> None:
        super().__init__(grid, union.region)
        self.union, self.cells = union, cells
        self._order = slice(None, None, 1 if grid.transposed == union.grid.transposed else -1)
        self.box = tuple(slice(int(at.min()), int(at.max()) + 1) for at in cells[self._order])

    def __reduce__(self) -> tuple:
        return type(self), (self.grid, self.union, self.cells)

    @cached_property
    def window(self) -> Tile:
        """The pixels that lie in the union's window."""
        return self.within(self.union.window) or (slice(0, 0), slice(0, 0))

    def within(self, tile: Tile) -> Tile | None:
        """Return the pixels that lie in a block of the union, if any do."""
        if not (shared := _overlap(tile, self.box)):
            return None
        pairs = zip(self.cells, shared[self._order], strict=True)
        ends = (sorted(abs(at[0] - [side.start, side.stop - 1])) for at, side in pairs)
        return tuple(slice(int(first), int(last) + 1) for first, last in ends)

    def numbers(self, pixels: Column) -> np.ndarray:
        """Return the union's number for each pixel."""
        pairs = zip(self.cells, np.divmod(pixels, self.grid.shape[1]), strict=True)
        rows, columns = [cells[at] for cells, at in pairs][self._order]
        return rows * self.union.grid.shape[1] + columns

    @cached_property
    def _interpolant(self) -> Any:
        return self.union._interpolant

    @cached_property
    def _known(self) -> Any:
        return self.union._known and super()._known


@dataclass(frozen=True, eq=False)
class Mosaic(Scene):
    """The tiles of one date, which are its `parts`. Where they overlap, the first is shown."""

    parts: Sequence[tuple[Scene, _TileLocator]] = ()

    @classmethod
    def of(cls, scenes: Sequence[Scene], tiles: Mapping[Locator, _TileLocator]) -> "Mosaic":
        """Return the mosaic of some scenes, whose locators are among the `tiles`."""
        first, parts = scenes[0], [(scene, tiles[scene.locator]) for scene in scenes]
        union = parts[0][1].union
        covariates = {
            name: [*dict.fromkeys(chain(*(scene.covariates[name] for scene in scenes)))]
            for name in first.covariates
        }
        given: dict[str, Any] = {field.name: getattr(first, field.name) for field in fields(Scene)}
        given |= {"field": spread_over(first.field, union.grid), "locator": union, "mask": ()}
        given |= {"covariates": covariates, "parts": parts}
        return cls(**given)

    @property
    def size(self) -> int:
        """The number of the parts' pixels."""
        return sum(scene.size for scene, _ in self.parts)

    def tiles(self, cells: int | None = None, near_region: bool = False) -> list[Tile]:
        """Split the union into runs of rows, each with just the columns that have a part."""
        window = self.locator.window if near_region else whole(self.locator.grid)
        boxes = [*filter(None, (_overlap(window, locator.box) for _, locator in self.parts))]
        boxes = boxes or [tuple(slice(side.start, side.start + 1) for side in self.parts[0][1].box)]
        edges = sorted({end for rows, _ in boxes for end in (rows.start, rows.stop)})
        usual, strips = len(indices(self.parts[0][0].tiles()[0])[0]), list[Tile]()
        for top, bottom in pairwise(edges):
            if spans := [across for rows, across in boxes if rows.start <= top < rows.stop]:
                columns = np.unique(np.r_[*spans])
                step = max(cells // len(columns), 1) if cells else usual
                starts = range(top, bottom, step)
                strips += [(slice(start, min(start + step, bottom)), columns) for start in starts]
        return strips

    def read(self, tile: Tile) -> Observations:
        """Read a block of the union. A value that overlapping parts repeat counts once."""
        tile, blocks = tuple(slice(at[0], at[-1] + 1) for at in indices(tile)), []
        for scene, locator in reversed(self.parts):
            if part := locator.within(tile):
                obs = replace(scene, locator=locator, conversion=self._conversion_of(scene)).read(
                    part
                )
                rows, unused = locator.numbers(obs.row), locator.numbers(obs.unused_rows)
                blocks.append(replace(obs, row=rows, unused_rows=unused))
        if not blocks:
            return Observations.of({name: np.zeros(0) for name in ("lon", "lat", "value")})
        obs = joined(blocks)
        order = np.argsort(obs.row, kind="stable")
        rows, values = obs.row[order], obs.columns["value"][order]
        repeats = np.flatnonzero((rows[1:] == rows[:-1]) & (values[1:] == values[:-1]))
        counts, order = obs.counts, np.delete(order, repeats)
        counts = replace(
            counts,
            count=len(order),
            removed=counts.removed + Counter(overlap=len(repeats)),
            total=counts.total - float(values[repeats].sum()),
        )
        columns = {name: obs.columns.pop(name)[order] for name in [*obs.columns]}
        return replace(
            blocks[0],
            columns=columns,
            counts=counts,
            row=obs.row[order],
            unused_rows=obs.unused_rows,
            unused_values=obs.unused_values,
        )

    def _conversion_of(self, part: Scene) -> tuple[float, float]:
        """Return a part's conversion into the mosaic's units, which an update may have changed."""
        (factor, shift), (first, origin) = part.conversion, self.parts[0][0].conversion
        ratio = self.conversion[0] / first
        return factor * ratio, (shift - origin) * ratio + self.conversion[1]


def locate_tiles(locators: Iterable[Locator]) -> dict[Locator, _TileLocator]:
    """Return the grids that lie on the lattice of the first, as tiles, unless it is alone there."""
    first, *_ = distinct = [*dict.fromkeys(locators)]
    grid, found = union_of([locator.grid for locator in distinct])
    if len(found) < 2:
        return {}
    union = MosaicLocator(grid, first.region, [])
    tiles = {distinct[at]: _TileLocator(part, union, cells) for at, (part, cells) in found.items()}
    union.boxes = [tile.box for tile in tiles.values()]
    return tiles


def with_mosaics(inputs: Inputs) -> Inputs:
    """Return the inputs with the tiles of the first one's lattice joined, date by date."""
    scenes = chain([inputs.first], *(date.scenes for date in inputs.dates))
    if not (tiles := locate_tiles(scene.locator for scene in scenes)):
        return inputs
    for date in inputs.dates:
        # A second scene of one tile, as from another sensor, starts another mosaic.
        layers: dict[int, list[Scene]] = {}
        seen: Counter[Locator] = Counter()
        for scene in (scene for scene in date.scenes if scene.locator in tiles):
            layers.setdefault(seen[scene.locator], []).append(scene)
            seen[scene.locator] += 1
        others = [scene for scene in date.scenes if scene.locator not in tiles]
        date.scenes = [*(Mosaic.of(layer, tiles) for layer in layers.values()), *others]
    first, *rest = inputs.opened
    step = first.steps[0]._replace(scene=Mosaic.of([inputs.first], tiles))
    mask = _with_absent_tiles(inputs.mask) if isinstance(inputs.mask, Layer) else inputs.mask
    return replace(
        inputs, opened=[replace(first, steps=[step, *first.steps[1:]]), *rest], mask=mask
    )


def spread_over(field: Field, grid: Grid) -> Field:
    """Return a field on a union, whose values are to be had only from the tiles."""
    sizes = dict(zip(grid.dims, grid.shape, strict=True))
    variable = replace(field.variable, sizes=field.variable.sizes | sizes, store=None)
    catalog = replace(field.catalog, variables={}, aliases={})
    return replace(field, catalog=catalog, variable=variable, grid=grid)


def _with_absent_tiles(mask: Layer) -> Layer:
    """Give a date that lacks a tile that tile's mask from the date before, or else the first."""
    latest = {one.locator: one for step in reversed(mask.samplers) for one in step}
    steps = []
    for step in mask.samplers:
        latest |= {sampler.locator: sampler for sampler in step}
        steps.append([*dict.fromkeys([*step, *latest.values()])])
    return replace(mask, samplers=steps)


def _overlap(first: Tile, second: Tile) -> Tile | None:
    pairs = zip(first, second, strict=True)
    sides = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
    return sides if all(side.start < side.stop for side in sides) else None
