"""What made an observation: a sensor, a platform, a product or a quality grade."""

from collections.abc import Sequence
from dataclasses import dataclass

from msss.errors import unknown_name

#: The column of `Observations` that holds each row's position in their `sources`.
SOURCE = "source"
#: Pixels whose sides are within this ratio count as one size.
SAME_SIZE = 1.5


@dataclass(frozen=True)
class Source:
    """Observations that share an offset, a noise level and a footprint.

    Attributes
    ----------
    name : str
        As little of the rest as tells it from the other sources of its inputs.
    traits : sequence of str
        What the inputs state of it: a label in a column, a product, a platform, an instrument.
    pixel_km : float
        The nominal side of its pixels, or 0 for points.
    footprint_km : float
        The side of a square as large as a pixel is on the ground.
    is_usable_grade : bool
        Whether these are a product's usable pixels, and not its best.
    satellite : float or None
        The longitude of a geostationary satellite.
    variable, units : str
        What its first input calls the field, and what that is stored in.
    """

    name: str
    traits: Sequence[str] = ()
    pixel_km: float = 0.0
    footprint_km: float = 0.0
    is_usable_grade: bool = False
    satellite: float | None = None
    variable: str = ""
    units: str = ""

    def has_sensor_of(self, other: "Source") -> bool:
        """Return whether two sources differ at most in their grade."""
        small, large = sorted([self.pixel_km, other.pixel_km])
        return [*self.traits] == [*other.traits] and large <= SAME_SIZE * small


def named(sources: Sequence[Source], name: object) -> int:
    """Return the position of the first source that has this name, or else this trait."""
    wanted = str(name).strip().casefold()
    for names in ([[one.name] for one in sources], [one.traits for one in sources]):
        for number, known_as in enumerate(names):
            if wanted in map(str.casefold, known_as):
                return number
    raise unknown_name("reference", str(name), [source.name for source in sources])
