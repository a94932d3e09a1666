"""Places on the Earth: projections, regions, borders and viewing geometry."""

from msss.geo import borders
from msss.geo.projections import Projection, fitting_projection
from msss.geo.regions import Region, get_region
from msss.geo.sphere import NearestPoint, view_zenith, wrap_longitude

__all__ = [
    "NearestPoint",
    "Projection",
    "Region",
    "borders",
    "fitting_projection",
    "get_region",
    "view_zenith",
    "wrap_longitude",
]
