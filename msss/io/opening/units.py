"""Putting inputs of one quantity into one unit."""

import re
from typing import NamedTuple

_DEGREES = r"(°|º|deg(ree)?s?_?)?"
# For each dimension, the spellings of its units, and the factor and shift that lead to the first.
_UNITS: dict[str, dict[str, tuple[float, float]]] = {
    "temperature": {
        rf"{_DEGREES}(k|kelvins?)": (1, 0),
        rf"{_DEGREES}(c|celsius|centigrade)|℃": (1, 273.15),
        rf"{_DEGREES}(f|fahrenheit)|℉": (5 / 9, 459.67 * 5 / 9),
    },
    "fraction": {
        r"1|-|none|fraction|reflectance|(unit|dimension)less|(albedo,)?no_?units?": (1, 0),
        r"%|percent(age)?": (0.01, 0),
    },
    "length": {
        r"m|met(er|re)s?": (1, 0),
        r"km|kilomet(er|re)s?": (1000, 0),
        r"cm|centimet(er|re)s?": (0.01, 0),
        r"mm|millimet(er|re)s?": (0.001, 0),
        r"in|inch(es)?": (0.0254, 0),
        r"ft|feet": (0.3048, 0),
    },
    "speed": {
        r"m(/s|s-1)": (1, 0),
        r"cm(/s|s-1)": (0.01, 0),
        r"km(/hr?|hr?-1)": (1 / 3.6, 0),
        r"kts?|knots?": (1852 / 3600, 0),
        r"mph": (0.44704, 0),
        r"mm(/(h|hr|hour)|(h|hr|hour)-1)": (1e-3 / 3600, 0),
        r"mm(/(d|day)|(d|day)-1)": (1e-3 / 86400, 0),
    },
    "pressure": {r"pa": (1, 0), r"hpa|mb|mbar|millibars?": (100, 0), r"kpa": (1000, 0)},
    "density": {r"mg(/m3|m-3)|[uµμ]g(/l|l-1)": (1, 0), r"[uµμ]g(/m3|m-3)": (0.001, 0)},
    "mole fraction": {r"ppmv?": (1, 0), r"ppbv?": (0.001, 0)},
}
_DIFFERENCE = r"(?i)anom|bias|change|diff|trend|departure|increment|delta|range"


class Unit(NamedTuple):
    """A unit of some `dimension`. One that is not known is a dimension by itself."""

    dimension: str
    factor: float = 1.0
    shift: float = 0.0

    @classmethod
    def of(cls, text: str, quantity: str = "") -> "Unit":
        """Return the unit that some text spells. A difference of temperatures has no shift."""
        text = re.sub(r"[\s^*.]", "", text.casefold())
        for dimension, units in _UNITS.items():
            for pattern, (factor, shift) in units.items():
                if re.fullmatch(pattern, text):
                    return cls(dimension, factor, 0 if re.search(_DIFFERENCE, quantity) else shift)
        return cls(text)

    def into(self, other: "Unit") -> tuple[float, float]:
        """Return the factor and the shift that convert values to another unit of the dimension."""
        return self.factor / other.factor, (self.shift - other.shift) / other.factor
