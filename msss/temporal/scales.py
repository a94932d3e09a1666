"""How a field's variance is spread over scales, and random fields with such a spread."""

import numpy as np

from msss.temporal.pyramid import Pyramid, Sites


def band_variances(sites: Sites, fields: np.ndarray) -> np.ndarray:
    """Return the mean square in each band of some (sites, fields), finest first."""
    pyramid = Pyramid(sites)
    bands = zip(pyramid.split(fields.astype(np.float32)), pyramid.mass, strict=True)
    return np.array([np.mean(mass @ band**2) / mass.sum() for band, mass in bands])


def unit_fields(
    sites: Sites, variances: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (sites, count) normal fields of unit variance, shared among the bands as given."""
    shares = (variances + 1e-30) / (variances + 1e-30).sum()
    fields = np.zeros((len(sites), count))
    for level, share in enumerate(shares):
        cells, weights = sites.corners((-(-sites.shape[0] >> level), -(-sites.shape[1] >> level)))
        used, index = np.unique(cells, return_inverse=True)
        # Corners that coincide, at an edge or on a narrow lattice, are one cell.
        same = cells[:, :, None] == cells[:, None]
        norm = np.sqrt(np.einsum("ni,nij,nj->n", weights, same, weights) / share)
        noise = rng.standard_normal((len(used), count))
        for corner in range(4):
            fields += (weights[:, corner] / norm)[:, None] * noise[index[:, corner]]
    return fields
