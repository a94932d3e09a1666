"""What the exact sweep will need in memory, said before it starts.

The constants are fitted to the sizes of fronts on real scenes and on full squares of up to two
million points. scripts/benchmark_scaling.py prints the estimate beside the measured peak.
"""

import math
from typing import NamedTuple

import numpy as np
import psutil

from msss.errors import InputError
from msss.runtime import parallel
from msss.shrinkage.dissection import Layout


class Need(NamedTuple):
    """Bytes at the peak of a sweep: over all workers, and in its largest single task."""

    total: float
    one_task: float


def estimate_need(n: int, n_knots: int, n_dims: int, reach: int, n_fixed: int) -> Need:
    """Return the memory for `n` points under `n_knots` knots that reach so many cells."""
    if n_dims == 2:
        front = max(50 * math.log2(n_knots) - 430, 200) * reach**1.6 + n_fixed
        leaf, largest = 200 * reach + n_fixed, 6 * reach * math.sqrt(n_knots) + n_fixed
    else:
        front = leaf = largest = 60 + 45 * reach + n_fixed
    # Factors give way to the leaves' covariances on the way down, so only some of those count.
    a_knot = 8 * front + 0.025 * leaf**2
    one_task = 16 * largest**2
    return Need(n_knots * a_knot + 32 * (4 + n_fixed) * n + one_task, one_task)


def _worker_memories() -> list[int]:
    client, machine = parallel.active_client(), psutil.virtual_memory().total
    if client is None:
        return [machine]
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return [worker["memory_limit"] or machine for worker in workers]


def need_by_depth(layout: Layout, n: int) -> dict[int, Need]:
    """Return the need of the layout, and of the same lattice cut off at each lesser depth."""
    lattice, levels = layout.lattice, range(layout.n_levels)
    counts = np.cumsum([layout.grids.grid(layout.active, level).sum() for level in levels])
    shape = lattice.n_dims, lattice.reach[0], layout.n_fixed
    return {level + 1: estimate_need(n, int(counts[level]), *shape) for level in levels}


def require_memory(layout: Layout, n: int) -> None:
    """Raise `InputError` unless the sweep over `n` points fits this machine or the cluster."""
    memories, needs = _worker_memories(), need_by_depth(layout, n)
    # A cluster that is still starting its workers cannot be judged.
    if not memories:
        return
    have, each = sum(memories), min(memories)
    fitting = [at for at, need in needs.items() if need.total <= have and need.one_task <= each]
    if layout.n_levels in fitting:
        return
    need = needs[layout.n_levels]
    worker = max(each, need.one_task)
    remedies = [
        *(f"set max_depth={depth}, for a coarser map" for depth in fitting[-1:]),
        f"use a dask cluster of {math.ceil(need.total / worker)} workers with "
        f"{worker / 1e9:.3g} GB each",
        "fit a smaller region",
    ]
    raise InputError(
        f"The default model needs about {need.total / 1e9:.3g} GB for {n:,} points on "
        f"{layout.n_levels} levels, and there are {have / 1e9:.3g} GB. "
        f"You can {'; or '.join(remedies)}."
    )
