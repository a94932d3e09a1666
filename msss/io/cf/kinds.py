"""Fields whose values cannot be averaged: classes, and directions that go round the circle."""

import math
import re
from collections.abc import Iterable

import numpy as np

from msss.errors import InputError
from msss.io.variables import Variable

# Readers set this attribute on a band that has a colour table.
PALETTE = "has_colour_table"
_CLASS_UNITS = r"class(es| number| flag)?|categor\w+|bits?( ?field)?|(\w+ )?flags?|\(?code table.*"
_CLASS_NAMES = (
    r"land_cover(_lccs)?|\w+_type|\w+_(binary_mask|classification)|.*(status|quality)_flag"
)
_DIRECTION_NAMES = r"\w+_(to|from)_direction\w*|direction_of_\w+|\w+_azimuth_angle"
_DIRECTION_WORDS = r"\b(direction|w?dir|azimuth|aspect|bearing|heading)\b"
_FLOW_DIRECTION = r"\b((wind|wave|swell|current) ?(from |to )?dir(ection)?|wdir)\b"
_MEASURED_UNITS = ("%", "percent", "K", "m", "cm", "mm")
_MOST_CLASSES = 1000
_MOST_CLASSES_IN_A_ROW = 50


class NotAQuantityError(InputError):
    """A field holds classes or directions."""


def refuse_unless_quantity(label: str, variable: Variable, blocks: Iterable[np.ndarray]) -> None:
    """Refuse a field that its input marks as classes or directions, if its values agree.

    `blocks` yields the physical values, and is used only where there is such a mark.
    """
    name = f"{label}: {variable.base_name!r}"
    if turn := _full_turn(variable):
        known = (block[np.isfinite(block)] for block in blocks)
        ends = [end for block in known if block.size for end in (block.min(), block.max())]
        if ends and np.ptp(ends) > turn / 2:
            raise NotAQuantityError(
                f"{name} holds directions, and the mean of 359° and 1° is not 180°. Fill their "
                "sine and cosine, or the eastward and northward components, and combine those."
            )
    elif (mark := _mark_of_classes(variable)) and _are_classes(variable, blocks):
        raise NotAQuantityError(
            f"{name} holds classes ({mark}), and a number between two classes means nothing. "
            "Choose a measured variable, or fill a map that is 1 in one class and 0 elsewhere."
        )


def can_be_interpolated(variable: Variable, blocks: Iterable[np.ndarray]) -> bool:
    """Tell a quantity from directions and from classes, such as a few bare whole numbers."""
    if _full_turn(variable):
        return False
    if _mark_of_classes(variable):
        return not _are_classes(variable, blocks)
    if is_measurement(variable):
        return True
    distinct = np.empty(0)
    for block in blocks:
        if (block % 1 > 0).any():
            return True
        distinct = np.union1d(distinct, block[np.isfinite(block)])
        if distinct.size > _MOST_CLASSES_IN_A_ROW:
            return True
    return False


def is_measurement(variable: Variable) -> bool:
    """Tell by its scale or units that a variable is no set of classes, whatever flags it names."""
    return variable.packing() != (1, 0) or variable.text("units") in _MEASURED_UNITS


def special_codes(variable: Variable) -> np.ndarray:
    """Return the stored numbers that a measurement names as flags, such as land among sea ice."""
    return variable.as_stored(
        variable.numbers("flag_values") if is_measurement(variable) else np.empty(0)
    )


def _full_turn(variable: Variable) -> float | None:
    units = variable.text("units").casefold()
    words = re.sub(r"[\W_]+", " ", f"{variable.base_name} {variable.text('long_name')}").casefold()
    is_angle = re.match(r"deg(?!\w*[ _]?[ckf]\b)|°$|rad(ians?)?$", units)
    if (
        re.fullmatch(_DIRECTION_NAMES, variable.text("standard_name"))
        or re.fullmatch(r"degrees?[ _]?t(rue)?", units)
        or (is_angle and re.search(_DIRECTION_WORDS, words))
        or ((is_angle or not units) and re.search(_FLOW_DIRECTION, words))
    ):
        return math.tau if units.startswith("rad") else 360
    return None


def _mark_of_classes(variable: Variable) -> str | None:
    if is_measurement(variable):
        return None
    if "flag_meanings" in variable.attrs:
        names = " ".join(map(str, np.ravel(variable.attrs["flag_meanings"]))).replace(",", " ")
        return ", ".join([*names.split()[:8], *["..."] * (len(names.split()) > 8)])
    if re.fullmatch(_CLASS_UNITS, variable.text("units").casefold()):
        return f"its units are {variable.text('units')!r}"
    if re.fullmatch(_CLASS_NAMES, variable.text("standard_name")):
        return f"it is {variable.text('standard_name')}"
    if variable.text("LAYER_TYPE") == "thematic":
        return "it is a thematic layer"
    return "it has a colour table" if PALETTE in variable.attrs else None


def _are_classes(variable: Variable, blocks: Iterable[np.ndarray]) -> bool:
    distinct = np.empty(0)
    for block in blocks:
        distinct = np.union1d(distinct, block[np.isfinite(block)])
        if (distinct % 1).any():
            return False
        if distinct.size > _MOST_CLASSES:
            break
    if "flag_values" in variable.attrs and "flag_masks" not in variable.attrs:
        # A measurement may name a few special codes, such as land in a map of sea ice.
        named = np.isin(distinct, variable.as_stored(variable.numbers("flag_values")))
        return 2 * named.sum() > distinct.size
    # Percentages and indices come with colour tables too, but take most values in their range.
    is_ramp = distinct.size > _MOST_CLASSES_IN_A_ROW and np.mean(np.diff(distinct) == 1) > 0.9
    return distinct.size > 0 and not (PALETTE in variable.attrs and is_ramp)
