"""What a `Mapper` of several bands holds, and how the bands are fitted and updated."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial

from msss.io.inputs import Inputs
from msss.mapping.bands.informing import OtherBands, informed
from msss.mapping.bands.split import BandNames, naming
from msss.predict.field import FittedField
from msss.runtime import parallel

# In pixels, over all dates.
_SMALL = 4_000_000


@dataclass(eq=False)
class FittedBands:
    """Each band's fit `alone` and its `further` fits, on other bands, by name."""

    bands: BandNames
    alone: dict[str, FittedField] = field(default_factory=dict)
    further: dict[str, Sequence[FittedField]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        bands: BandNames,
        inputs: Mapping[str, Inputs],
        fit: Callable[[Inputs], FittedField],
    ) -> "FittedBands":
        """Return the bands, each as `fit` gives it from its inputs."""
        whole, others = cls(bands), OtherBands(inputs)
        with closing(fits_in_turn(inputs, fit)) as fits:
            for name in inputs:
                with naming(name):
                    whole.add(name, next(fits), others)
        return whole

    def add(self, name: str, fitted: FittedField, others: OtherBands) -> FittedField:
        """Keep a band's fit, and return the band as the `others` inform it."""
        self.alone[name], self.further[name] = fitted, others.fits_for(name, fitted)
        return informed(fitted, self.further[name], others.key())

    @cached_property
    def fields(self) -> dict[str, FittedField]:
        """Each band as the others inform it."""
        return {name: informed(one, self.further[name]) for name, one in self.alone.items()}

    @property
    def failures(self) -> dict[str, str]:
        """For each band's date or file that could not be fitted, the reason."""
        by_band = ((name, one.failures) for name, one in self.alone.items())
        return {f"{name}, {key}": why for name, some in by_band for key, why in some.items()}


Fitted = FittedField | FittedBands


def fits_in_turn(
    inputs: Mapping[str, Inputs], fit: Callable[[Inputs], FittedField]
) -> Generator[FittedField, None, None]:
    """Yield each band's fit. Small ones cannot keep all cores busy, and so run side by side."""
    is_small = all(sum(date.size for date in one.dates) <= _SMALL for one in inputs.values())
    workers = parallel.n_workers() if is_small and not parallel.active_client() else 1
    return parallel.stream((partial(fit, one) for one in inputs.values()), workers, workers)


def first_of(fitted: Fitted) -> FittedField:
    """Return the field whose places and times results take."""
    return next(iter(fitted.alone.values())) if isinstance(fitted, FittedBands) else fitted
