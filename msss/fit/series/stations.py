"""How well its neighbours predict each station, of which one date's fit knows only the average."""

import numpy as np
from scipy.spatial import KDTree

from msss.fit.sites import NEIGHBOURS, tilted
from msss.temporal import Sites


def station_variances(sites: Sites, residuals: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return for each date the stations' factors on the variance, and the weights that those get.

    The `residuals` are (dates, sites), with their gaps filled. A factor is shrunk toward 1 by
    empirical Bayes. Its weight falls as it is less certain, and as the neighbours are missing too.
    """
    position = sites.position
    distance, near = KDTree(position).query(position, range(2, NEIGHBOURS + 2))
    weights = (distance + 1) ** -2
    weights /= weights.sum(1, keepdims=True)
    plane = tilted(weights, position[near] - position[:, None])
    squares = (residuals - np.einsum("dsk,sk->ds", residuals[:, near], plane)) ** 2 * seen
    squares *= seen.sum(1, keepdims=True) / (squares.sum(1, keepdims=True) + 1e-300)
    # The spatial fit knows already that a lone station is harder to predict.
    counts, reach = seen.sum(0), np.log1p((weights * distance).sum(1))
    design = np.column_stack([np.ones(len(reach)), reach - reach.mean()])
    logs = np.log((squares.sum(0) + 1) / (counts + 1))
    squares /= np.exp(design @ np.linalg.lstsq(design, logs, rcond=1e-6)[0])
    squares *= seen.sum() / (squares.sum() + 1e-300)
    means = squares.sum(0) / counts.clip(1)
    within = ((squares - means) ** 2 * seen).sum(0) / (counts - 1).clip(1)
    # Normal errors have squares of relative variance 2, which a few dates cannot show.
    relative = max(np.mean(within / (means**2 + 1e-300)), 2)
    between = (counts @ (means - 1) ** 2 - relative * np.sum(means**2)) / counts.sum()
    prior_count = relative / max(between, 1e-9)
    trust = counts / (counts + prior_count)
    around = np.einsum("dsk,sk->ds", seen[:, near], weights)
    factors = np.broadcast_to(1 + trust * (means - 1), seen.shape)
    return np.stack([factors, trust * around], 1).astype(np.float32)
