"""What a fit will need in memory, said before it starts."""

import math

from msss.errors import InputError
from msss.runtime import parallel
from msss.runtime.memory import memory_limit

# Each point's variances and their sums, beside its row; and the work space of one sweep.
_BYTES_A_POINT, _BYTES_A_SWEEP = 40, 150e6


def estimate_need(n: int, n_covariates: int) -> float:
    """Return the bytes that `n` points need, over all workers."""
    return n * (8 * (5 + n_covariates) + _BYTES_A_POINT) + _BYTES_A_SWEEP


def require_memory(n: int, n_covariates: int) -> None:
    """Raise `InputError` unless a fit to `n` points suits this machine or the cluster."""
    client, memories = parallel.active_client(), [memory_limit()]
    if client is not None:
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        memories = [worker["memory_limit"] or memories[0] for worker in workers]
    need = estimate_need(n, n_covariates)
    # A cluster that is still starting its workers cannot be judged.
    if memories and need > sum(memories):
        raise InputError(
            f"The default model needs about {need / 1e9:.3g} GB for {n:,} points, and there are "
            f"{sum(memories) / 1e9:.3g} GB. Fit a smaller region, or use a dask cluster of "
            f"{math.ceil(need / min(memories))} workers with {min(memories) / 1e9:.3g} GB each."
        )
