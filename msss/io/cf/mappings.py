"""CF grid mappings and axis units, to and from pyproj reference systems."""

import json
import math
from functools import lru_cache
from typing import Any

import numpy as np
from pyproj import CRS
from pyproj.exceptions import CRSError

from msss.errors import InputError
from msss.geo.projections import is_lonlat
from msss.io.variables import Catalog, Variable

_DEFINITIONS = (
    "crs_wkt",
    "spatial_ref",
    "proj4",
    "proj4_params",
    "proj4_string",
    "proj4text",
    "epsg_code",
)
_OFFSETS = ("false_easting", "false_northing")
_METRES = {
    **dict.fromkeys(("m", "meter", "metre"), 1.0),
    **dict.fromkeys(("km", "kilometer", "kilometre"), 1000.0),
    **dict.fromkeys(("ft", "foot", "feet"), 0.3048),
    **dict.fromkeys(("us_survey_foot", "us_survey_feet"), 1200 / 3937),
}
_RADIANS = {
    **dict.fromkeys(("rad", "radian"), 1.0),
    **dict.fromkeys(("urad", "μrad", "microrad", "microradian"), 1e-6),
    **dict.fromkeys(("deg", "degree"), math.pi / 180),
}


def find_mapping(catalog: Catalog, variable: Variable) -> Variable | None:
    """Return the grid mapping that a variable names, or else the file's only one."""
    names = variable.text("grid_mapping").replace(":", " ").split()
    if names and (named := catalog.find(names[0], near=variable)):
        return named
    holders = [
        other
        for other in catalog.variables.values()
        if any(key in other.attrs for key in ("grid_mapping_name", "crs_wkt", "spatial_ref"))
    ]
    return holders[0] if len(holders) == 1 else None


def is_scan_angle(axis: Variable) -> bool:
    """Tell whether an axis is in radians or a fraction of them."""
    return "rad" in _unit_name(axis) and _unit_name(axis) in _RADIANS


def mapping_crs(label: str, mapping: Variable, x: Variable) -> CRS:
    """Return the reference system that a grid mapping describes."""
    attrs = {key: np.asarray(value).tolist() for key, value in mapping.attrs.items()}
    try:
        for key in _OFFSETS:  # CF gives these in the unit of the axes
            attrs[key] = float(attrs.get(key, 0)) * _METRES.get(_unit_name(x), 1.0)
        return _crs_from_attributes(json.dumps(attrs, default=str))
    except (CRSError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{label}: the grid mapping {mapping.base_name!r} is incomplete or unknown ({error}). "
            "Give the CRS yourself (crs, such as 'EPSG:32633')."
        ) from None


@lru_cache(maxsize=64)
def _crs_from_attributes(text: str) -> CRS:
    attrs = json.loads(text)
    if "radius_of_sphere" in attrs:  # the spelling in MODIS subsets
        attrs.setdefault("earth_radius", attrs["radius_of_sphere"])
    definitions = [key for key in _DEFINITIONS if key in attrs]
    # WKT is the surest. Other definitions count where CF's parameters leave out the Earth's shape.
    complete = "grid_mapping_name" in attrs and {"earth_radius", "semi_major_axis"} & attrs.keys()
    if definitions and (definitions[0] in _DEFINITIONS[:2] or not complete):
        return CRS.from_user_input(attrs[definitions[0]])
    # Named, the meridian takes pyproj half a second to look up.
    return CRS(CRS.from_cf({"longitude_of_prime_meridian": 0.0} | attrs).to_wkt())


def in_axis_units(
    label: str, crs: CRS, x: Variable, y: Variable, declared: bool
) -> tuple[CRS, float]:
    """Return the system that fits these axes, and the factor that their numbers need.

    Lengths keep their numbers and the system takes their unit. Scan angles become metres.
    With `declared`, the user named the system and so vouches for axes that have no usable unit.
    """
    unit = _unit_name(x)
    if unit != _unit_name(y) and not (unit.startswith("deg") and _unit_name(y).startswith("deg")):
        raise InputError(
            f"{label}: {x.base_name!r} is in {x.text('units')!r} but {y.base_name!r} is in "
            f"{y.text('units')!r}. Give both the same unit."
        )
    height = _satellite_height(crs)
    if crs.is_geographic:
        if not unit or unit.startswith("deg"):
            return crs, 1.0
    elif unit in _METRES:
        return _with_unit(crs, _METRES[unit]), 1.0
    elif height and unit in _RADIANS:
        return _with_unit(crs, 1.0), _RADIANS[unit] * height
    elif (not unit and not height) or (declared and (not unit or unit.startswith("deg"))):
        return crs, 1.0
    expected = "degrees" if crs.is_geographic else "m, km or ft"
    raise InputError(
        f"{label}: the axis {x.base_name!r} has the units {x.text('units')!r}, which do not suit "
        f"its CRS. Set them to {'rad, microradian, ' if height else ''}{expected}."
    )


def mapping_attributes(crs: CRS) -> dict[str, Any]:
    """Return the attributes of the CF grid mapping for a reference system."""
    attrs = crs.to_cf()
    parameters = _parameters(crs)
    for parameter in parameters:
        for key in _OFFSETS:
            if key in attrs and key.removeprefix("false_") in parameter.name.casefold():
                metres = parameter.value * parameter.unit_conversion_factor
                attrs[key] = metres / crs.axis_info[0].unit_conversion_factor
    return attrs


def axis_attributes(crs: CRS) -> list[dict[str, str]]:
    """Return the CF attributes of the x and of the y axis."""
    if is_lonlat(crs):
        names, units = ("longitude", "latitude"), ("degrees_east", "degrees_north")
    elif crs.is_geographic:
        names, units = ("grid_longitude", "grid_latitude"), ("degrees", "degrees")
    else:
        unit = _unit_of(crs.axis_info[0].unit_conversion_factor)
        names, units = ("projection_x_coordinate", "projection_y_coordinate"), (unit, unit)
    return [
        {"standard_name": name, "units": unit, "axis": axis}
        for name, unit, axis in zip(names, units, "XY", strict=True)
    ]


def _unit_name(axis: Variable) -> str:
    return axis.text("units").casefold().replace(" ", "_").removesuffix("s")


def _unit_of(metres: float) -> str:
    names = (name for name, size in _METRES.items() if math.isclose(size, metres))
    return next(names, f"{metres} m").replace("us_", "US_")


def _parameters(crs: Any) -> list[Any]:
    crs = crs.source_crs if crs.is_bound else crs.to_2d()
    return crs.coordinate_operation.params if crs.is_projected else []


def _satellite_height(crs: CRS) -> float | None:
    heights = (item for item in _parameters(crs) if item.name.casefold() == "satellite height")
    return next((item.value * item.unit_conversion_factor for item in heights), None)


def _with_unit(crs: CRS, metres: float) -> CRS:
    if math.isclose(crs.axis_info[0].unit_conversion_factor, metres):
        return crs
    document = crs.to_2d().to_json_dict()
    projected = document.get("source_crs", document)
    projected.pop("id", None)
    name = "kilometre" if metres == 1000 else _unit_of(metres)
    for axis in projected["coordinate_system"]["axis"]:
        axis["unit"] = {"type": "LinearUnit", "name": name, "conversion_factor": metres}
    return CRS.from_json_dict(document)
