"""Fields on a set of sites, split into levels of ever coarser detail.

A field is a float32 array with a row for each site and a column for each date, so every step is one
sparse product over all dates. Sites need not fill their lattice, nor sit at its cells' centres.
With walls, a level has a cell for each piece that they leave, and nothing is averaged across them.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from msss.kernels.pieces import Graph, Pieces
from msss.kernels.walls import Walls

# In `fill`: how much a level's weights grow on the way to the next, and how far a cell that is
# partly seen leans on the coarser level.
_PULL, _LEAN = 1.7, 0.2


@dataclass(frozen=True, eq=False)
class Sites:
    """The places that have a record through time, on a lattice about as fine as they are dense.

    Attributes
    ----------
    position : ndarray of shape (n, 2)
        Row and column, in cells. The first cell's centre is at (0.5, 0.5).
    shape : (int, int)
        The lattice's rows and columns.
    wraps : bool
        Whether the last column lies beside the first.
    graph, pieces : Graph and ndarray, or None
        If there are walls, the pieces of the whole lattice's cells, and that of each site.
    """

    position: np.ndarray
    shape: tuple[int, int]
    wraps: bool = False
    graph: Graph | None = None
    pieces: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, which: np.ndarray) -> "Sites":
        pieces = None if self.pieces is None else self.pieces[which]
        return replace(self, position=self.position[which], pieces=pieces)

    def parted_by(self, walls: Walls) -> "Sites":
        """Return the sites on the pieces that some walls leave, which are in rows and columns."""
        low, high = np.zeros(2, int), np.array(self.shape[::-1])
        if not (walls := Walls(walls.points[::-1]).within(low, high)):
            return self
        cut = Pieces(walls, low, high)
        graph, pieces = cut.graph, cut.find(self.position.T[::-1], np.inf)[1]
        if self.wraps:
            rows = np.arange(high[1]) + 0.5
            seam = np.array(
                [cut.find(np.array([0 * rows + x, rows]), 0)[1] for x in (high[0] - 1e-6, 0)]
            )
            graph = replace(graph, edges=np.hstack([graph.edges, seam[:, (seam >= 0).all(0)]]))
        return replace(self, graph=graph, pieces=pieces)

    def corners(self, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Return each site's four cells and bilinear weights, on a lattice of the same extent."""
        cells, weights = [], []
        for axis, size in enumerate(shape):
            at = self.position[:, axis].astype(float) * (size / self.shape[axis]) - 0.5
            wraps = self.wraps and axis == 1
            at = at if wraps else at.clip(0, size - 1)
            below = np.floor(at)
            pair = below.astype(np.int64)[:, None] + (0, 1)
            cells.append(pair % size if wraps else pair.clip(0, size - 1))
            weights.append(np.stack([1 - (at - below), at - below], 1).astype(np.float32))
        flat = cells[0][:, :, None] * shape[1] + cells[1][:, None]
        return flat.reshape(-1, 4), (weights[0][:, :, None] * weights[1][:, None]).reshape(-1, 4)


class Coarsening:
    """The step from some sites to the cells of a lattice `factor` times coarser that they touch.

    Attributes
    ----------
    sites : Sites
        The coarse cells.
    up, down : sparse array
        Bilinear interpolation from them, and weighted means onto them.
    mass : ndarray
        The share of each coarse cell that the finer sites fill.
    """

    def __init__(self, fine: Sites, mass: np.ndarray, factor: int = 2) -> None:
        shape = -(-fine.shape[0] // factor), -(-fine.shape[1] // factor)
        graph, size = None, shape[0] * shape[1]
        if fine.graph is None:
            cells, weights = fine.corners(shape)
        else:
            graph, cells, weights = _corner_pieces(fine, fine.graph, factor)
            size = graph.cells.shape[1]
        held = weights * mass[:, None].clip(1e-12)
        # A corner of no weight is moved to one that has some, so that no coarse cell is empty.
        cells = np.where(
            weights > 1e-6, cells, cells[np.arange(len(fine)), weights.argmax(1), None]
        )
        touched, columns = _distinct(cells.ravel(), size)
        totals = np.bincount(columns, held.ravel())
        starts, sizes = np.arange(0, cells.size + 1, 4, dtype=np.int32), (len(fine), len(touched))
        shares = (held.ravel() / totals[columns]).astype(np.float32)
        self.up = sparse.csr_array((weights.ravel(), columns, starts), sizes)
        self.down = sparse.csr_array((shares, columns, starts), sizes).T
        self.mass = (totals / factor**2).astype(np.float32)
        at = graph.cells[::-1, touched] if graph else np.array(np.divmod(touched, shape[1]))
        pieces = touched if graph else None
        self.sites = Sites(at.T.copy() + 0.5, shape, fine.wraps, graph, pieces)


def _corner_pieces(fine: Sites, graph: Graph, factor: int) -> tuple[Graph, np.ndarray, np.ndarray]:
    """Return a coarser graph, and like `Sites.corners` each site's four pieces of it."""
    # A tile's sites count from its own corner, but keep their places within their cells.
    places = graph.cells[:, fine.pieces] + fine.position.T[::-1] % 1
    coarse, holders = graph.coarser(factor.bit_length() - 1)
    offsets = places / factor % 1 - 0.5
    across, up = (np.stack([1 - away, away], 1) for away in np.abs(offsets, dtype=np.float32))
    weights = (up[:, :, None] * across[:, None]).reshape(-1, 4)
    return coarse, coarse.square(holders[fine.pieces], np.sign(offsets)), weights


def _distinct(cells: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `np.unique` and its inverse, without a sort unless the lattice is mostly empty."""
    if size > 4 * len(cells):
        return np.unique(cells, return_inverse=True)
    touched = np.zeros(size, bool)
    touched[cells] = True
    return np.flatnonzero(touched), (np.cumsum(touched, dtype=np.int32) - 1)[cells]


class Pyramid:
    """A Laplacian pyramid, normalised by the domain. Level 0 lies on the sites themselves."""

    def __init__(self, sites: Sites) -> None:
        self.steps: list[Coarsening] = []
        self.mass = [np.ones(len(sites), np.float32)]
        self.sites = [sites]
        while max(sites.shape) > 2 or len(self.steps) < 2:
            self.steps.append(Coarsening(sites, self.mass[-1]))
            self.mass.append(self.steps[-1].mass)
            sites = self.steps[-1].sites
            self.sites.append(sites)

    def means(self, field: np.ndarray) -> list[np.ndarray]:
        """Return a field and its local means on each coarser level."""
        levels = [field]
        for step in self.steps:
            levels.append(step.down @ levels[-1])
        return levels

    def split(self, field: np.ndarray) -> list[np.ndarray]:
        """Return a field's detail on each level, finest first."""
        means = self.means(field)
        pairs = zip(means, means[1:], self.steps, strict=False)
        return [fine - step.up @ coarse for fine, coarse, step in pairs] + means[-1:]

    def join(self, details: list[np.ndarray]) -> np.ndarray:
        """Return the field that has these details."""
        field = details[-1]
        for detail, step in zip(details[-2::-1], self.steps[::-1], strict=True):
            field = step.up @ field
            field += detail
        return field

    def near_sum(self, field: np.ndarray) -> np.ndarray:
        """Return each site's value plus four times each of its means over about 3 and 6 cells."""
        first, second = self.steps[:2]
        coarse = first.down @ field
        return field + first.up @ (4 * (coarse + second.up @ (second.down @ coarse)))

    def fill(self, field: np.ndarray, weight: np.ndarray, level: int = 0) -> np.ndarray:
        """Return a smooth fill of each column by pull and push. Weights run from 0 to 1."""
        if level == len(self.steps):
            held = self.mass[level][:, None] * weight
            # Toward zero by the weight of a few sites, so a lone value cannot move the field.
            few = np.float32(8 * _PULL**level / 4**level)
            return np.broadcast_to((field * held).sum(0) / (held.sum(0) + few), field.shape)
        step = self.steps[level]
        share = step.down @ weight
        coarse = (step.down @ (field * weight)) / np.maximum(share, 1e-12)
        pulled = np.minimum(share * _PULL, 1)
        smooth = step.up @ self.fill(coarse, pulled, level + 1)
        trust = weight / (_LEAN + (1 - _LEAN) * weight)
        smooth += trust * (field - smooth)
        if level:
            smooth = step.up @ (step.down @ smooth)
            smooth += trust * (field - smooth)
        return smooth
