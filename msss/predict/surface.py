"""Keeps a sea product on the sea and a land product on land, where its file says which it is."""

import re
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from msss.geo import NearestPoint, get_region
from msss.geo.regions import NAMED, is_everywhere
from msss.io.by_date import DateWork
from msss.io.dates import Date
from msss.io.inputs import Inputs
from msss.io.remote.recent import in_use
from msss.runtime.chunks import Chunks
from msss.runtime.records import Record

_WORDS = {
    "sea": r"\bsea (surface|water|ice|floor)|\bocean\b|where (sea|ice free sea)\b|wave height",
    "land": r"\bland (surface|skin|temp)|where land\b|\bsoil\b|leaf area|vegetation ind",
}
# A column's heading is not a product's statement, so these count only for a grid.
_ABBREVIATIONS = {"sea": r"\b(sst|sss|ssh|chlor a)\b", "land": r"\b(lst|ndvi|evi|lai|fa?par)\b"}
# Such a field is of the air, or of both kinds of ground.
_NEITHER = r"\b(air|wind|pressure|aerosol|cloud)\b|\bland (and |or )?(sea|ocean)|\band land\b"
# In degrees: how far the true coast may lie from the one that ships with the package.
_COAST_ERROR = 0.03
# If more than this share of the observations lie on the other kind of ground, the name misleads.
_MOST_STRAYS = 0.1


@dataclass(frozen=True, eq=False)
class Surface:
    """The places of one `kind`, "sea" or "land", and those within `reach_km` of some `strays`.

    These are the (2, n) longitudes and latitudes of observations on the other kind, as on lakes.
    """

    kind: str
    strays: np.ndarray
    reach_km: float

    @classmethod
    def of(cls, inputs: Inputs, count: int, spacing_km: float) -> "Surface | None":
        """Return that of `count` observations, unless nothing says which or the user has chosen."""
        if not (kind := _stated_kind(inputs)):
            return None
        found = DateWork(inputs).each(
            "strays", "Finding the coast", partial(partial, _strays, kind)
        )
        places = np.concatenate([np.zeros(0, complex), *found.values()])
        if len(places) > _MOST_STRAYS * count:
            return None
        places = np.unique(places)
        reach_km = spacing_km / 2 * inputs.first.locator.is_gridded
        return cls(kind, np.array([places.real, places.imag]), reach_km)

    def contains(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """Tell which places are of the kind, or were observed."""
        inside = _may_be(self.kind, lon, lat)
        if self.strays.size:
            km, _ = self._nearest.query(lon[~inside], lat[~inside], within_km=self.reach_km)
            inside[~inside] = np.isfinite(km)
        return inside

    def to_record(self) -> Record:
        """Return the arguments that make it again."""
        return {"kind": self.kind, "strays": self.strays, "reach_km": self.reach_km}

    def in_words(self) -> str:
        """Return a sentence that says what was left out, and how to have it."""
        other = "land" if self.kind == "sea" else "sea"
        return (
            f"This is a {self.kind} product, so the {other} is left empty where it was never "
            "observed (--region all fills it)."
        )

    @cached_property
    def _nearest(self) -> NearestPoint:
        return NearestPoint(*self.strays)


def _stated_kind(inputs: Inputs) -> str | None:
    region, crs = inputs.region, inputs.first.field.grid.crs
    is_chosen = (
        inputs.mask or is_everywhere(inputs.options.region) or (region and region.name in NAMED)
    )
    if is_chosen or (crs and crs.is_engineering):
        return None
    keys = "variable", "standard_name", "long_name", "cell_methods"
    names = " | ".join(inputs.description.get(key, "") for key in keys)
    words, is_gridded = re.sub(r"[\d_\s-]+", " ", names).casefold(), inputs.first.locator.is_gridded
    kinds = [
        kind
        for kind, pattern in _WORDS.items()
        if re.search(pattern, words) or (is_gridded and re.search(_ABBREVIATIONS[kind], words))
    ]
    return kinds[0] if len(kinds) == 1 and not re.search(_NEITHER, words) else None


def _may_be(kind: str, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Mark the places that are of a kind, or near enough to the coast that they may be."""
    land, marks = get_region("land"), np.zeros(len(lon), bool)
    assert land is not None
    for east, north in _COAST_ERROR * np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]]):
        rest = np.flatnonzero(~marks)
        is_land = land.contains(lon[rest] + east, (lat[rest] + north).clip(-90, 90))
        marks[rest] = is_land == (kind == "land")
    return marks


def _strays(kind: str, date: Date) -> np.ndarray:
    """Return a date's places on the other kind of ground, as lon + i lat."""

    def astray(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        off = ~_may_be(kind, lon, lat)
        return lon[off] + 1j * lat[off]

    with in_use(date.files):
        columns = date.read().columns
        return np.concatenate(Chunks.of(columns["lon"], columns["lat"]).gather(astray))
