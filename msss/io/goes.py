"""What GOES files say outside the CF conventions: ABI level 2, and GOES Surface Albedo (GSA)."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from msss.io.cf.mappings import find_mapping
from msss.io.variables import Catalog, Variable

SUBPOINT = "nominal_satellite_subpoint_lon"
MAIN_FIELDS = ("BHRiso", "LSA", "LST", "AOD", "SST", "TPW", "CMI")
_GSA_ALBEDOS = ("BHRiso", "DHR30")
_GSA_FULL_SCALE = 254


def is_goes(catalog: Catalog) -> bool:
    """Tell whether a file is an ABI or GSA product."""
    return "goes_imager_projection" in catalog.variables or "nominal_ssp" in catalog.attrs


def with_gsa_conventions(catalog: Catalog) -> Catalog:
    """Restate a GSA file's date and albedos in CF terms. Other files pass unchanged."""
    if "nominal_ssp" not in catalog.attrs:
        return catalog
    variables, attrs = dict(catalog.variables), dict(catalog.attrs)
    for name in filter(variables.__contains__, _GSA_ALBEDOS):
        albedo = variables[name]
        packing = {"scale_factor": 1 / _GSA_FULL_SCALE} if albedo.dtype.kind in "iu" else {}
        meaning = {"standard_name": "surface_albedo", "units": "1", "_Unsigned": "true"}
        variables[name] = replace(albedo, attrs=packing | albedo.attrs | meaning)
    if "Year" in attrs and "day_in_year_start" in attrs:
        days = timedelta(int(attrs["day_in_year_start"]) - 1)
        attrs["time_coverage_start"] = (datetime(int(attrs["Year"]), 1, 1) + days).isoformat()
    return replace(catalog, variables=variables, attrs=attrs)


def satellite_longitude(catalog: Catalog, variable: Variable) -> float | None:
    """Return the longitude under the geostationary satellite that saw a field, if one did."""
    stated: list[float] = []
    if subpoint := catalog.find(SUBPOINT):
        stated.extend(subpoint.values().ravel())
    if "nominal_ssp" in catalog.attrs:
        stated.append(float(catalog.attrs["nominal_ssp"]))
    mapping = find_mapping(catalog, variable)
    if mapping and mapping.text("grid_mapping_name") == "geostationary":
        stated.extend(mapping.numbers("longitude_of_projection_origin"))
    return next((round(float(lon), 3) for lon in stated if np.isfinite(lon)), None)
