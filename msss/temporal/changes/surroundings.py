"""What the sites around each one show, the nearest counting most."""

import numpy as np

from msss.temporal.pyramid import Pyramid, Sites

#: The sites within twice the distance count this much, all together.
FADING = 0.35


class Surroundings:
    """Sums over the sites around each, with weights that fall as a power of the distance."""

    def __init__(self, sites: Sites) -> None:
        self._pyramid, self.count = Pyramid(sites), len(sites)

    def sum(self, fields: np.ndarray) -> np.ndarray:
        """Return the weighted sums of (sites, fields) values."""
        means = self._pyramid.means(fields.astype(np.float32))
        return self._pyramid.join(
            [mean * np.float32(FADING**n * (n > 0)) for n, mean in enumerate(means)]
        )

    def sum_of(self, site: np.ndarray, *values: np.ndarray) -> np.ndarray:
        """Return the `sum` of fields that are given at some sites, and are zero at the others."""
        return self.sum(np.column_stack([np.bincount(site, one, self.count) for one in values]))
