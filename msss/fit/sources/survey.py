"""One pass over an epoch: where each source has values, and a sample in which they can meet."""

import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from msss.data.observations import Epoch
from msss.data.sources import SOURCE, Source
from msss.fit.design import Design, take_rows
from msss.fit.sources.maps import Box, NodeMap, cells
from msss.runtime.chunks import Chunks
from msss.runtime.records import Record

# A map of counts has at most so many nodes a side.
_MOST_NODES = 128
# A sample is of whole blocks, at least so many of the coarsest pixels wide. A fine source keeps
# about so many rows along the side of such a pixel.
_BLOCK, _ROWS_A_SIDE = 6, 6


def survey(epoch: Epoch, design: Design, budget: int, seed: int) -> Record:
    """Return an epoch's ``counts`` by source, a map of their ``density``, and a ``sample``.

    That has about `budget` rows of each source. Epochs with one `seed` sample the same places.
    """
    obs = epoch.read()
    if not obs.count:
        return {"counts": None}
    lon, lat = obs.columns["lon"], obs.columns["lat"]
    box = Box.around(lon, lat, obs.on_earth)
    side = int(np.clip(np.sqrt(obs.count / 4), 1, _MOST_NODES))
    source = obs.columns.get(SOURCE, 0 * obs.row)
    count = partial(_density, box, (len(obs.sources), side, side))
    density = Chunks.of(lon, lat, source).reduce(count, operator.add)
    counts = density.sum((1, 2))
    columns = obs.columns | {SOURCE: source, "row": obs.row}
    choose = partial(_sample, [*columns], box, obs.sources, counts / max(budget, 1), seed)
    parts = Chunks.of(*columns.values()).gather(choose) if budget else []
    sample = {name: np.concatenate([part[name] for part in parts]) for name in columns if parts}
    if sample:
        order = np.argsort(sample.pop("row"), kind="stable")
        sample = take_rows(sample, order)
        kept = {"lon", "lat", "value", "error", "time", SOURCE} & sample.keys()
        sample = {name: sample[name] for name in kept} | {"covariates": design.matrix(sample).T}
    node_map = NodeMap(box, density.astype(np.float32)).to_record()
    return {"counts": counts, "density": node_map, "sample": sample}


def thinning(sources: Sequence[Source]) -> np.ndarray:
    """Return the share of each source's rows that a sampled block keeps."""
    sizes = np.array([source.footprint_km for source in sources])
    shares = (_ROWS_A_SIDE * sizes / (sizes.max() or 1)) ** 2
    return np.where(sizes > 0, shares.clip(max=1), 1)


def _density(
    box: Box, shape: tuple[int, int, int], lon: np.ndarray, lat: np.ndarray, source: np.ndarray
) -> np.ndarray:
    row, column = np.rint(box.shares(lon, lat) * (shape[1] - 1)).astype(np.intp)
    nodes = (source.astype(np.intp) * shape[1] + row) * shape[1] + column
    return np.bincount(nodes, minlength=np.prod(shape)).reshape(shape)


def _sample(
    names: list[str],
    box: Box,
    sources: Sequence[Source],
    budgets: np.ndarray,
    seed: int,
    *columns: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return a chunk's part of the sample, where each source has so many `budgets` of rows."""
    at, shares = dict(zip(names, columns, strict=True)), thinning(sources)
    wanted = np.ones(len(at[SOURCE]), bool)
    if shares.min() < 1:
        wanted = _uniform(at["row"], 0) < shares[at[SOURCE]]
    if (budgets * shares).max() > 1:
        coarsest = max(source.footprint_km for source in sources)
        side = max(_BLOCK * coarsest, 2 ** np.rint(np.log2(box.length_km / _MOST_NODES)))
        blocks = cells(at["lon"], at["lat"], side, box.on_earth)
        wanted &= _uniform(blocks, seed) * (budgets * shares)[at[SOURCE]] < 1
    return take_rows(at, wanted)


def _uniform(keys: np.ndarray, seed: int) -> np.ndarray:
    """Return for each whole number one from 0 to 1 that looks random."""
    mixed = keys.astype(np.uint64) + np.uint64(seed * 0x9E3779B97F4A7C15 % 2**64)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(factor)
    return mixed / 2.0**64
