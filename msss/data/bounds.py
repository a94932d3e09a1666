"""The limits that a quantity has by nature, from its names, its units and its valid range."""

import math
import re
from collections.abc import Mapping

from msss.data.observations import Observations
from msss.runtime.parallel import compute

_SIGNED = (
    r"anomal|\banom\b|bias|change|differ|trend|tendency|minus|\blog|\bln\b|\bdb|departure|residual"
    r"|increment|delta|standardi[sz]ed|balance"
)
_TEMPERATURE = r"temperature|dew ?point|\b(temp|[ls]st|skt|tas|t(as)?(min|max|mean|avg))\b"
_INDEX = r"\b(ndvi|ndwi|ndsi|ndmi|nbr)\b|normali[sz]ed difference"
_FRACTION = (
    r"albedo|reflectance|emissivity|fraction|probability|relative humidity"
    r"|(cloud|snow|ice|tree|forest|vegetation|sky) ?(cover|conc|frac)|cloud amount"
    r"|volumetric|\b(rh|rhum|hurs|sic|siconc|aice|fsc|tcc|clt|fa?par|fcover|fvc|[bw]sa|bhr\w*)\b"
)
_POSITIVE = (
    r"precip|\brain|\bsnow|chlor|optical (depth|thickness)|soil (moisture|water)|humidity|speed"
    r"|concentration|mixing ratio|thickness|water (vapou?r|path|equivalent)|wave height|runoff"
    r"|leaf area|biomass|turbidity|salinity|visibility|ozone|\bgust"
    r"|\b(prcp|pr|ppt|tp|qpe|swe|chl ?a?|ao[dt]|tpw|pwv?|sm|wspd|sfc ?wind|lai|swh|pm)\b"
)
# Units without their spaces, carets and stars.
_PERCENT = r"%|percent(age)?|pct"
_FRACTION_UNITS = r"fraction|\(?0-1\)?|c?m3(/c?m3|c?m-3)"
_TEMPERATURE_UNITS = r"(°|º|deg(ree)?s?_?)?([cfk]|celsius|centigrade|fahrenheit|kelvins?)|℃|℉"
_POSITIVE_UNITS = r"(mm|in)(/(h|hr|hour|d|day)|(h|hr|d|day)-1)|[muµμ]g(/m3|m-3|/l|l-1)|pp[mb]v?|du"
# So large a share of the values may stray past a bound, and one always may.
_STRAYS = 0.005
# A valid range is the quantity's own if it passes a natural bound by under this share of its span.
_LEEWAY_BELOW, _LEEWAY_ABOVE = 0.1, 0.5
_PHYSICAL_RANGES = (0.0, 1.0), (0.0, 100.0), (-1.0, 1.0)


def natural_bounds(
    description: Mapping[str, str], obs: Observations
) -> tuple[float | None, float | None] | None:
    """Return the limits of a quantity that has them, where all but stray values respect them."""
    values, counts = obs.columns["value"], obs.counts
    words, units = _words_and_units(description)
    if _is_temperature(words, units):
        return None  # its zero moves with the unit, so not even a valid range from 0 is a bound

    def holds(low: float, high: float) -> bool:
        if low <= counts.low and counts.high <= high:
            return True
        (strays,) = compute(((values < low) | (values > high)).sum())
        return strays <= max(1, _STRAYS * counts.count) and 4 * strays <= counts.count

    least, most = map(float, description.get("declared_range", "-inf inf").split())
    # An array may have changed since it was read. Its range was rounded, perhaps inward.
    if not holds(least - 1e-6 * abs(least), most + 1e-6 * abs(most)):
        least, most = -math.inf, math.inf
    low, high = _by_name(words, units)
    if high == 1 and low == 0:
        # Some files say percent and hold fractions, and some hold percentages and say nothing.
        in_percent = re.fullmatch(_PERCENT, units) and not (counts.high > 0.5 and holds(0, 1))
        high = 100.0 if in_percent or not holds(-math.inf, 2) else 1.0
    # Retrievals may run a little past a natural bound, as far as their valid range lets them.
    span = most - least if math.isfinite(most - least) else 1.0
    if counts.low < low and low - least < _LEEWAY_BELOW * span:
        low = min(least, low)
    if counts.high > high and most - high < _LEEWAY_ABOVE * span:
        high = max(most, high)
    low = low if holds(low, math.inf) else -math.inf
    high = high if math.isfinite(low) and holds(-math.inf, high) else math.inf

    # Any other valid range is taken for a limit of the packing, or of the instrument.
    reach, is_physical = counts.high - counts.low, (least, most) in _PHYSICAL_RANGES
    if (is_physical or least == 0) and counts.low - least <= reach:
        low = max(low, least)
    if is_physical and most - counts.high <= reach:
        high = min(high, most)
    bounds = low if math.isfinite(low) else None, high if math.isfinite(high) else None
    return None if bounds == (None, None) else bounds


def may_be_positive(description: Mapping[str, str]) -> bool:
    """Return False for a quantity whose zero is no limit, like a temperature or an anomaly."""
    words, units = _words_and_units(description)
    return not (_is_temperature(words, units) or re.search(f"{_SIGNED}|{_INDEX}", words))


def lower_limit(description: Mapping[str, str], obs: Observations) -> float | None:
    """Return the natural lower bound, or else zero if no value is below it."""
    low, _ = natural_bounds(description, obs) or (None, None)
    return 0.0 if low is None and obs.counts.low >= 0 else low


def _words_and_units(description: Mapping[str, str]) -> tuple[str, str]:
    names = (description.get(key, "") for key in ("variable", "standard_name", "long_name"))
    words = re.sub(r"[\d_\s-]+", " ", " | ".join(names)).casefold()
    return words, re.sub(r"[\s^*.]", "", description.get("units", "").casefold())


def _is_temperature(words: str, units: str) -> bool:
    return bool(re.search(_TEMPERATURE, words) or re.fullmatch(_TEMPERATURE_UNITS, units))


def _by_name(words: str, units: str) -> tuple[float, float]:
    """Return the limits that names and units suggest, with 1 for the top of a percentage too."""
    is_index = re.search(_INDEX, words)
    if re.search(_SIGNED, re.sub(_INDEX, "", words)):
        return -math.inf, math.inf
    if is_index:
        return -1.0, 1.0
    if re.search(_FRACTION, words) or re.fullmatch(f"{_PERCENT}|{_FRACTION_UNITS}", units):
        is_share = re.fullmatch(f"{_PERCENT}|{_FRACTION_UNITS}|1|-|none|\\w+less|", units)
        return 0.0, 1.0 if is_share else math.inf
    if re.search(_POSITIVE, words) or re.fullmatch(_POSITIVE_UNITS, units):
        return 0.0, math.inf
    return -math.inf, math.inf
