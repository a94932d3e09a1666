"""What is known of each source, whatever the epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msss.data.sources import SAME_SIZE, Source
from msss.fit.sources.maps import NodeMap
from msss.model.scale import Scale
from msss.runtime.records import Record

#: The share of the variance within a footprint that a fit takes for noise. Its own finest levels
#: stand for the rest.
DETAIL_SHARE = 0.25
_PLAIN = Scale.of(None, None)


@dataclass(frozen=True, eq=False)
class Estimate:
    """What is known of one source. Offsets and variances are on `SourceModel.scale`.

    Attributes
    ----------
    surface : NodeMap
        The mean and the variance of its offset.
    offset, offset_sd : float
        Of the offset's average over the source's rows.
    noise, shared, passing : float
        The variances of its errors: of one row, of some nearby rows, and of much of one epoch.
    footprint_km, spacing_km : float
        The side of the ground that a row sees, and the least step between rows that are fitted.
    detail, new_detail : float
        The variance within its footprint, if another source is finer, and what is new of that at
        each epoch.
    usual_error : float
        The root mean square of any errors that its rows state.
    gain, centre : float
        Its departures from the `centre` are so many times the field's. The other figures are for
        values whose gain has been taken out.
    is_used : bool
        False if it says nothing of the field.
    """

    surface: NodeMap
    offset: float = 0.0
    offset_sd: float = 0.0
    noise: float = 1.0
    shared: float = 0.0
    passing: float = 0.0
    footprint_km: float = 0.0
    spacing_km: float = 0.0
    detail: float = 0.0
    new_detail: float = 0.0
    usual_error: float = 1.0
    gain: float = 1.0
    centre: float = 0.0
    is_used: bool = True

    @property
    def variance(self) -> float:
        """How far a row is from the field at its place, once the offset is taken off."""
        return self.noise + self.shared + self.passing + DETAIL_SHARE * self.detail

    def to_record(self) -> Record:
        """Return the estimate as plain values."""
        numbers = {name: float(value) for name, value in vars(self).items() if name != "surface"}
        return numbers | {"is_used": self.is_used, "surface": self.surface.to_record()}

    @classmethod
    def from_record(cls, record: Record) -> "Estimate":
        """Return the estimate of `to_record`."""
        numbers = {name: value for name, value in record.items() if name != "surface"}
        return cls(NodeMap.from_record(record["surface"]), **numbers)


@dataclass(frozen=True, eq=False)
class Estimates:
    """Some `sources`, with an estimate of each if there are several.

    Offsets are from the `reference`, and add on the `scale`. The field is fitted on `model_scale`.
    """

    sources: Sequence[Source]
    reference: int = 0
    estimates: Sequence[Estimate] = ()
    scale: Scale = _PLAIN
    model_scale: Scale = _PLAIN

    @property
    def are_used(self) -> np.ndarray:
        """Whether each source says anything of the field."""
        return np.array([estimate.is_used for estimate in self.estimates])

    @property
    def usual_errors(self) -> np.ndarray:
        """The root mean square of each source's stated errors, on the model's scale."""
        return np.array([estimate.usual_error for estimate in self.estimates])

    @property
    def gains(self) -> np.ndarray:
        """Each source's gain, and the centre about which it acts, as two rows."""
        return np.array([(estimate.gain, estimate.centre) for estimate in self.estimates]).T

    @cached_property
    def weights(self) -> np.ndarray:
        """The weight of each source's rows, where the reference's is 1."""
        variances = np.array([estimate.variance for estimate in self.estimates])
        return variances[self.reference] / variances

    def positions(self, others: Sequence[Source]) -> np.ndarray:
        """Return which source each of some others is. A new grade counts as its sensor's other."""
        found = []
        for other in others:
            alike = [k for k, source in enumerate(self.sources) if source.has_sensor_of(other)]
            alike.sort(key=lambda k: self.sources[k].is_usable_grade != other.is_usable_grade)
            found.append(alike[0] if alike else -1)
        return np.array(found)

    def thinned(self) -> dict[int, tuple[float, float]]:
        """Return the pixel size and the wanted spacing of sources whose pixels err together."""
        pairs = zip(self.sources, self.estimates, strict=True)
        sizes = [(one.footprint_km, max(fit.footprint_km, fit.spacing_km)) for one, fit in pairs]
        return {k: (pixel, side) for k, (pixel, side) in enumerate(sizes) if side > pixel > 0}

    def finer(self) -> Iterator[tuple[int, list[int]]]:
        """Yield each coarse source with those that cover the ground with finer pixels."""
        estimates, sources = self.estimates, self.sources
        for number, coarse in enumerate(estimates):
            finer = [
                k
                for k, fine in enumerate(estimates)
                if fine.is_used and sources[k].footprint_km
                if SAME_SIZE * fine.footprint_km < coarse.footprint_km
            ]
            if finer:
                yield number, finer


def to_latent(scale: Scale, values: np.ndarray) -> np.ndarray:
    """Return values on the model's scale, with any that it cannot take moved to the nearest."""
    latent = scale.forward(values.clip(scale.low, scale.high) if scale.transform else values)
    finite = latent[np.isfinite(latent)]
    return latent.clip(finite.min(), finite.max()) if 0 < len(finite) < len(latent) else latent


def moved(scale: Scale, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return values after steps on the model's scale. Those on a bound stay: no rain is no rain."""
    moves, values = (
        (steps != 0) & (values > scale.low) & (values < scale.high),
        values.astype(float),
    )
    values[moves] = scale.inverse(scale.forward(values[moves]) + steps[moves])
    return values
