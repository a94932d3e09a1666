"""What MODIS and VIIRS land products say outside the CF conventions: scales, keys and quality."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from msss.io.formats.hdf_eos import inventory
from msss.io.variables import Catalog, Variable

_MODLAND = ("good_quality", "other_quality", "not_produced_cloud", "not_produced_other")
_ONE_BIT = _MODLAND[:2]
_GRADES = ("best_quality", *(f"grade_{number}" for number in range(1, 6)))
_SKY = ("good_quality", "cloudy", "mixed_cloud", "cloud_state_unset", "cloud_shadow")
_ALBEDO = r"(?:Albedo_[BW]SA|BRDF_Albedo_Parameters?\d?|Nadir_Reflectance)_(\w+)"
# A field, its quality layer, the bits of that layer that judge it, and what their values mean.
_LAYERS = (
    (_ALBEDO, r"BRDF_Albedo_Band_Mandatory_Quality_\1", 1, ("good_quality", "magnitude_inversion")),
    (_ALBEDO, "BRDF_Quality", 7, _GRADES),
    (_ALBEDO, "Albedo_Quality", 7, _GRADES),
    (r"LST_(Day|Night)(_\w+)?", r"QC_\1", 3, _MODLAND),
    (r"LST_1KM", "QC", 3, _MODLAND),
    (r"(.+)([ _])(?:NDVI|EVI2?)", r"\1\2VI\2Quality", 3, _MODLAND),
    (r"(?:Lai|Fpar)_\w+", "FparLai_QC", 1, _ONE_BIT),
    (r"Lai|Fpar", "FparLai_QC", 7, _GRADES),
    (r"(?:Gpp|PsnNet)(_\w+)", r"Psn_QC\1", 1, _ONE_BIT),
    (r"P?(?:ET|LE)(_\w+)", r"ET_QC\1", 1, _ONE_BIT),
    (r"sur_refl_b\d\d", "sur_refl_state_500m", 7, _SKY),
    (r"sur_refl_b\d\d", "sur_refl_state_250m", 7, _SKY),
    (r"sur_refl_b\d\d_1", "QC_500m_1", 3, _MODLAND),
    (r"NDSI_Snow_Cover|Snow_Albedo_Daily_Tile", "NDSI_Snow_Cover_Basic_QA", 255, _GRADES[:3]),
)
_SPELLINGS = {
    "scale_factor": ("Scale", "ScaleFactor", "Slope"),
    "add_offset": ("Offset", "Intercept"),
    "units": ("Units",),
}


def with_modis_conventions(catalog: Catalog) -> Catalog:
    """Restate the packing, keys and quality layers of these products in CF terms.

    Layers are known by their names, so subsets in other formats have them too.
    """
    is_eos = any(key.startswith("StructMetadata") for key in catalog.attrs)
    divides = re.match(r"M[OYC]D|VNP|VJ\d", inventory(catalog, "ShortName") or catalog.label)
    attrs = {
        name: _restated(variable, bool(divides)) if is_eos else dict(variable.attrs)
        for name, variable in catalog.variables.items()
    }
    for name, variable in catalog.variables.items():
        for pattern, template, mask, meanings in _LAYERS:
            match = re.fullmatch(pattern, variable.base_name)
            layer = match and catalog.find(match.expand(template), near=variable)
            if layer and layer.lies_on(variable) and "flag_meanings" not in layer.attrs:
                # A small subset of an albedo often has no full inversion at all.
                if is_eos or pattern != _ALBEDO:
                    link = layer.base_name.replace(" ", "_")
                    attrs[name].setdefault("ancillary_variables", link)
                attrs[layer.name] |= {
                    "flag_masks": [mask] * len(meanings),
                    "flag_values": list(range(len(meanings))),
                    "flag_meanings": " ".join(meanings),
                }
    variables = {name: replace(item, attrs=attrs[name]) for name, item in catalog.variables.items()}
    return replace(catalog, variables=variables)


def _restated(variable: Variable, divides: bool) -> dict[str, Any]:
    attrs = {
        name: variable.attrs[other]
        for name, others in _SPELLINGS.items()
        for other in others
        if other in variable.attrs
    } | variable.attrs
    # The vegetation indices and some reflectances give a divisor of 10,000 as their scale.
    if divides and (scale := replace(variable, attrs=attrs).packing()[0]) >= 100:
        attrs["scale_factor"] = 1 / scale
    key = variable.text("Key") or variable.text("key")
    codes = dict(re.findall(r"(?<![\d.-])(\d+) ?= ?([^,=]+)(?:,|$)", key))
    if codes and re.search(r"\d ?- ?\d+ ?=", key):  # a measurement, and codes for why it is absent
        attrs["missing_value"] = [*variable.numbers("missing_value"), *map(float, codes)]
    elif codes and "flag_meanings" not in attrs:
        attrs["flag_values"] = np.array(list(codes), dtype=int)
        attrs["flag_meanings"] = " ".join("_".join(name.split()) for name in codes.values())
    return attrs
