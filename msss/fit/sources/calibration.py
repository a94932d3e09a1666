"""All that a fit keeps of its sources, and the table that users see."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from zlib import crc32

import numpy as np
import pandas as pd

from msss.data.sources import SOURCE, Source
from msss.data.times import Times
from msss.errors import InputError, listing
from msss.fit.design import Columns
from msss.fit.sources.epoch import EpochSources
from msss.fit.sources.estimates import Estimate, Estimates
from msss.model.scale import Scale
from msss.runtime.records import Record
from msss.runtime.seeds import as_seed


@dataclass(frozen=True, eq=False)
class SourceModel(Estimates):
    """The estimates of a fit's sources, and what they gave to each of its `epochs`.

    By time, those have the ``counts`` of each source's rows, a map of their ``density``, and for
    each source any map of its ``passing`` error.
    """

    epochs: dict[str, Record] = field(default_factory=dict)

    def at(self, time: str, calendar: str | None = None) -> "EpochSources":
        """Return the sources as they bear on an epoch or, given a `calendar`, on any time."""
        epoch = self.epochs.get(time)
        if epoch is None and calendar:  # it is known mostly from the nearest that has values
            labels = [*self.epochs]
            seconds = Times([*labels, time], calendar).seconds
            epoch = self.epochs[labels[np.abs(seconds[:-1] - seconds[-1]).argmin()]]
            epoch = epoch | {"passing": None}
        return EpochSources(replace(self, epochs={}), epoch)

    def with_errors(
        self,
        draws: Iterator[np.ndarray],
        requests: Sequence[tuple[str, Columns]],
        times: Times,
        rng: np.random.Generator,
    ) -> Iterator[np.ndarray]:
        """Yield a fit's draws at each (time, places), with the errors that it leaves out."""
        first = as_seed(rng)
        for (time, at), drawn in zip(requests, draws, strict=False):
            lasting = np.random.default_rng(first).standard_normal(drawn.shape[1:])
            sources, seed = self.at(time, times.calendar), first + 1 + crc32(time.encode())
            yield sources.with_errors(drawn, at, lasting, seed)

    def refuse_new(self, others: Sequence[Source]) -> None:
        """Refuse a source that has no estimate, unless nothing tells it from the only one."""
        for other, position in zip(others, self.positions(others), strict=True):
            if position < 0 and (self.estimates or (other.traits and self.sources[0].traits)):
                known = listing([source.name for source in self.sources])
                raise InputError(
                    f"The source {other.name!r} is new to the model, which has {known}. Fit all "
                    "the inputs together, so that its offset is estimated."
                )

    def table(self, count: int, noise_sd: float) -> pd.DataFrame:
        """Return a row for each source. A lone source has this `count` and `noise_sd`."""
        rows = [[count, 0.0, 0.0, noise_sd, self.sources[0].footprint_km, True]]
        if self.estimates:
            counts = np.sum([epoch["counts"] for epoch in self.epochs.values()], axis=0)
            noises = np.sqrt([one.noise + one.shared + one.passing for one in self.estimates])
            rows = [
                [int(n), one.offset, one.offset_sd, noise * one.gain, one.footprint_km, one.is_used]
                for n, one, noise in zip(counts, self.estimates, noises, strict=True)
            ]
        names = pd.Index([source.name for source in self.sources], name=SOURCE)
        table = pd.DataFrame(
            rows, names, ["n", "offset", "offset_sd", "noise_sd", "footprint_km", "used"]
        )
        table["footprint_km"] = table["footprint_km"].replace(0, np.nan)
        table.attrs = {
            "reference": self.sources[self.reference].name,
            "scale": self.scale.transform,
            "gains": {
                name: float(one.gain)
                for name, one in zip(names, self.estimates, strict=False)
                if one.gain != 1
            },
        }
        return table

    def to_record(self) -> Record:
        """Return all as plain values."""
        return {
            "sources": [asdict(source) | {"traits": [*source.traits]} for source in self.sources],
            "reference": self.reference,
            "estimates": [estimate.to_record() for estimate in self.estimates],
            "scale": asdict(self.model_scale),
            "offset_scale": asdict(self.scale),
            "epochs": self.epochs,
        }

    @classmethod
    def from_record(cls, record: Record) -> "SourceModel":
        """Return the calibration of `to_record`."""
        scales = (
            Scale(**stored | {"censored": tuple(stored["censored"])})
            for stored in (record.get("offset_scale") or record["scale"], record["scale"])
        )
        return cls(
            [Source(**source) for source in record["sources"]],
            record["reference"],
            [*map(Estimate.from_record, record["estimates"])],
            next(scales),
            next(scales),
            record["epochs"],
        )


def sources_in_words(table: pd.DataFrame) -> list[str]:
    """Return the lines that show a `SourceModel.table` of several sources."""
    if len(table) < 2:
        return []
    scale = f", on the {table.attrs['scale']} scale" * bool(table.attrs["scale"])
    formats = {"n": "{:,}".format, "used": lambda is_used: "yes" if is_used else "no: only noise"}
    text = table.rename_axis(None).to_string(
        formatters=formats, float_format="{:.3g}".format, na_rep=""
    )
    lines = [f"Sources, at the level of {table.attrs['reference']}{scale}:", *text.splitlines()]
    gains = table.attrs["gains"].items()
    return lines + [
        f"{name} varies {gain:.3g} times as much, which is undone." for name, gain in gains
    ]
