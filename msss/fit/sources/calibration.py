"""What was estimated of a field's sources, and its use on observations and on predictions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from zlib import crc32

import numpy as np
import pandas as pd
from scipy import ndimage

from msss.data.observations import Observations
from msss.data.sources import SAME_SIZE, SOURCE, Source
from msss.data.times import Times
from msss.errors import InputError, listing
from msss.fit.design import Columns
from msss.fit.sources.raster import NodeMap, are_at_corners, cells
from msss.model.predictive import Predictive
from msss.model.scale import Scale
from msss.runtime.chunks import Chunks, Column
from msss.runtime.records import Record
from msss.runtime.seeds import as_seed

_PLAIN = Scale.of(None, None)
_QUARTERS = 0.25 * np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])
# A coarse row is left out where finer ones cover this share of its footprint.
_COVERED = 0.7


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
    footprint_km : float
    detail : float
        The variance within its footprint, if another source is finer.
    usual_error : float
        The geometric mean of any errors that its rows state.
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
    detail: float = 0.0
    usual_error: float = 1.0
    is_used: bool = True

    @property
    def variance(self) -> float:
        """How far a row is from the field at its place, once the offset is taken off."""
        return self.noise + self.shared + self.passing + self.detail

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
class SourceModel:
    """The `sources` of a fit, with an estimate of each if there are several.

    Attributes
    ----------
    sources : sequence of Source
    reference : int
    estimates : sequence of Estimate
    scale, model_scale : Scale
        On which the offsets add, and on which the field is fitted.
    epochs : dict
        By time: the ``counts`` of each source's rows, a raster of their ``density``, and for each
        source any raster of its ``passing`` error.
    """

    sources: Sequence[Source]
    reference: int = 0
    estimates: Sequence[Estimate] = ()
    scale: Scale = _PLAIN
    model_scale: Scale = _PLAIN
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

    def positions(self, others: Sequence[Source]) -> np.ndarray:
        """Return which source each of some others is. A new grade counts as its sensor's other."""
        found = []
        for other in others:
            alike = [k for k, source in enumerate(self.sources) if source.has_sensor_of(other)]
            alike.sort(key=lambda k: self.sources[k].is_usable_grade != other.is_usable_grade)
            found.append(alike[0] if alike else -1)
        return np.array(found)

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
                [int(n), one.offset, one.offset_sd, noise, one.footprint_km, one.is_used]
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
        }
        return table

    def to_record(self) -> Record:
        """Return all as plain values."""
        return {
            "sources": [asdict(source) | {"traits": [*source.traits]} for source in self.sources],
            "reference": self.reference,
            "estimates": [estimate.to_record() for estimate in self.estimates],
            "scales": [
                [one.transform, one.low, one.high, one.offset, one.knee]
                for one in (self.scale, self.model_scale)
            ],
            "epochs": self.epochs,
        }

    @classmethod
    def from_record(cls, record: Record) -> "SourceModel":
        """Return the calibration of `to_record`."""
        scales = (Scale(*one[:3], offset=one[3], knee=one[4]) for one in record["scales"])
        return cls(
            [Source(**source) for source in record["sources"]],
            record["reference"],
            [*map(Estimate.from_record, record["estimates"])],
            next(scales),
            next(scales),
            record["epochs"],
        )


@dataclass(eq=False)
class EpochSources:
    """A `calibration` of several sources, with one of its `epochs`. It can be sent to a task."""

    calibration: SourceModel
    epoch: Record | None

    def levelled(self, obs: Observations) -> Observations:
        """Return observations at the reference's level, with NaN for a source that is not used."""
        source = self._sources_of(obs)
        parts = Chunks.of(source, *(obs.columns[name] for name in ("lon", "lat", "value")))
        return replace(obs, columns=obs.columns | {"value": parts.array(self._levelled, float)})

    def to_fit(self, obs: Observations) -> Observations:
        """Return the `levelled` observations that are worth fitting, with errors for weights."""
        if not obs.count:
            return obs
        source, given = self._sources_of(obs), obs.count
        obs = self.levelled(obs)
        stated = [obs.columns["error"]] if "error" in obs.columns else []
        errors = Chunks.of(source, obs.columns["value"], *stated).array(self._errors, float)
        columns = {name: column for name, column in obs.columns.items() if name != SOURCE}
        obs = replace(obs, columns=columns | {"error": errors})
        if any(one.detail or not one.is_used for one in self.calibration.estimates):
            obs = obs.take(self._is_wanted(obs, source))
            removed = obs.counts.removed + type(obs.counts.removed)({SOURCE: given - obs.count})
            obs = replace(obs, counts=replace(obs.counts, removed=removed))
        return obs

    def predictive(
        self,
        fitted: Callable[[Columns, np.ndarray], Predictive],
        at: Columns,
        weights: np.ndarray | None,
    ) -> Predictive:
        """Return the distribution of a new observation, given that of a fit to `to_fit`.

        It is the reference's, unless `at` numbers other sources as the fitted observations did.
        """
        lon, lat = np.asarray(at["lon"], float), np.asarray(at["lat"], float)
        new, estimates = fitted(at, np.ones(len(lon))), self.calibration.estimates
        mean, slope = new.latent_mean, new.scale.slope(new.latent_mean)
        scale, source = self.calibration.scale, np.array(self.calibration.reference)
        hidden = self._hidden.at(lon, lat)
        of_field, of_noise = hidden[:3].sum(0), hidden[3]
        if is_converted := scale.transform != new.scale.transform:
            # As for a log-normal error with this variance in the values' units, and a mean of 0.
            of_field, of_noise = np.log1p([of_field, of_noise] / np.square(slope))
            mean = mean - (of_field + of_noise) / 2 * (new.scale.transform == "log")
        noise = new.noise_variance * slope**2 + of_noise
        if SOURCE in at:
            source = np.asarray(at[SOURCE])
            offsets, noise = self._offsets(source, lon, lat), noise / self._weights[source]
            moved = new.scale.inverse(mean) + offsets
            mean = (
                np.where(offsets, to_latent(new.scale, moved), mean)
                if is_converted
                else mean + offsets
            )
        if weights is not None:
            usual = np.array([estimate.usual_error for estimate in estimates])[source]
            noise = noise / (weights * (usual * slope) ** 2)
        variance = new.field_variance + of_field
        return replace(new, latent_mean=mean, field_variance=variance, noise_variance=noise)

    def with_errors(
        self, drawn: np.ndarray, at: Columns, lasting: np.ndarray, seed: int
    ) -> np.ndarray:
        """Add to a fit's draws the errors that it leaves out, given `lasting` normal numbers."""
        lon, lat = np.asarray(at["lon"], float), np.asarray(at["lat"], float)
        sds = np.sqrt(self._hidden.at(lon, lat, slice(3)))[..., None]
        errors = sds[0] * lasting + sds[1] * np.random.default_rng(seed).standard_normal(
            len(lasting)
        )
        if sds[2].any():
            keys = [seed, *np.append(lon[:1], lat[:1]).view(np.uint64)]
            errors += sds[2] * np.random.default_rng(keys).standard_normal(drawn.shape)
        return _moved(self.calibration.scale, drawn, errors)

    @cached_property
    def _weights(self) -> np.ndarray:
        variances = np.array([estimate.variance for estimate in self.calibration.estimates])
        return variances[self.calibration.reference] / variances

    @cached_property
    def _passing(self) -> list[NodeMap | None]:
        records = (self.epoch or {}).get("passing") or [None] * len(self._weights)
        return [record and NodeMap.from_record(record) for record in records]

    @cached_property
    def _hidden(self) -> NodeMap:
        """The variances that the fit leaves out: lasting, of this epoch, of detail, and of noise.

        It takes every row's error to be independent. So each source's other errors are added, by
        its share of the weight of the nearest rows.
        """
        estimates = self.calibration.estimates
        if self.epoch is None:
            return NodeMap(estimates[0].surface.box, np.zeros((4, 1, 1)))
        density = NodeMap.from_record(self.epoch["density"])
        counts, side = self._fitted_counts(density.layers), density.layers.shape[-1]
        shares = counts * self._weights[:, None, None]
        shares /= shares.sum(0).clip(1e-30)
        nearest = ndimage.distance_transform_edt(~shares.any(0), None, False, True)
        shares = shares[:, *nearest].reshape(len(shares), -1)
        # A fit learns the detail within a footprint from finer rows, if it has enough of them.
        lacks_detail = {k: counts[finer].sum() < counts[k].sum() for k, finer in self._finer()}
        nodes, layers = density.box.nodes(side), np.zeros((4, side**2))
        usual = estimates[self.calibration.reference].variance
        for number in np.flatnonzero(shares.any(1)).tolist():
            one, share, known = estimates[number], shares[number], self._passing[number]
            layers[0] += share * np.sqrt(one.surface.at(*nodes)[1])
            layers[1] += share**2 * (one.shared + (known.at(*nodes)[1] if known else one.passing))
            layers[2] += share * one.detail * lacks_detail.get(number, True)
            layers[3] += share * usual * (1 - one.noise / one.variance)
        layers[0] **= 2  # offsets that rest on one anchor err together
        return NodeMap(density.box, layers.reshape(-1, side, side))

    def _fitted_counts(self, counts: np.ndarray) -> np.ndarray:
        """Return about how many rows of each source `to_fit` keeps, at the nodes of a raster."""
        estimates, sources = self.calibration.estimates, self.calibration.sources
        counts = counts * np.array([one.is_used for one in estimates])[:, None, None]
        for number, finer in self._finer():
            counts[number] *= (
                sources[number].footprint_km / estimates[number].footprint_km
            ) ** 2 or 1
            if (seen := counts[finer].sum(0)).any():
                counts[number] *= (1 - seen / np.median(seen[seen > 0])).clip(0)
        return counts

    def _finer(self) -> Iterator[tuple[int, list[int]]]:
        """Yield each coarse source with those that cover the ground with finer pixels."""
        estimates, sources = self.calibration.estimates, self.calibration.sources
        for number, coarse in enumerate(estimates):
            finer = [
                k
                for k, fine in enumerate(estimates)
                if fine.is_used and sources[k].footprint_km
                if SAME_SIZE * fine.footprint_km < coarse.footprint_km
            ]
            if finer:
                yield number, finer

    def _sources_of(self, obs: Observations) -> Column:
        positions = self.calibration.positions(obs.sources)
        return Chunks.of(obs.columns.get(SOURCE, 0 * obs.row)).array(positions.take, np.intp)

    def _offsets(self, source: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        offsets = np.zeros(len(source))
        for number, estimate in enumerate(self.calibration.estimates):
            if number != self.calibration.reference and (rows := source == number).any():
                for raster in filter(None, (estimate.surface, self._passing[number])):
                    offsets[rows] += raster.at(lon[rows], lat[rows], slice(1))[0]
        return offsets

    def _levelled(
        self, source: np.ndarray, lon: np.ndarray, lat: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        values = _moved(self.calibration.scale, values, -self._offsets(source, lon, lat))
        values[~np.array([one.is_used for one in self.calibration.estimates])[source]] = np.nan
        return values

    def _errors(
        self, source: np.ndarray, values: np.ndarray, stated: np.ndarray | None = None
    ) -> np.ndarray:
        """Return errors in the values' units, whose weights on the model's scale are as wanted."""
        scale, factors = self.calibration.model_scale, self._weights[source] ** -0.5
        if stated is None:
            return factors * scale.slope(to_latent(scale, values))
        usual = np.array([estimate.usual_error for estimate in self.calibration.estimates])
        return factors * stated / usual[source]

    def _is_wanted(self, obs: Observations, source: Column) -> Column:
        """Mark the rows of sources that are used, but for coarse ones that finer ones cover."""
        parts = Chunks.of(source, obs.columns["lon"], obs.columns["lat"])
        areas = np.array([one.footprint_km**2 for one in self.calibration.sources])
        covers = {}
        for number, finer in self._finer():
            side = self.calibration.estimates[number].footprint_km
            shares = np.where(np.isin(range(len(areas)), finer), areas / side**2, 0)
            found = parts.gather(partial(_cover, shares, side, obs.on_earth))
            covers[number] = pd.concat(found).groupby(level=0).sum()
        return parts.array(partial(self._is_uncovered, covers, obs.on_earth), bool)

    def _is_uncovered(
        self,
        covers: dict[int, pd.Series],
        on_earth: bool,
        source: np.ndarray,
        lon: np.ndarray,
        lat: np.ndarray,
    ) -> np.ndarray:
        wanted = np.array([one.is_used for one in self.calibration.estimates])[source]
        for number, cover in covers.items():
            rows, side = source == number, self.calibration.estimates[number].footprint_km
            around = [cells(lon[rows], lat[rows], side, on_earth, step) for step in _QUARTERS]
            shares = cover.reindex(np.ravel(around), fill_value=0).to_numpy().clip(max=1)
            wanted[rows] &= shares.reshape(len(around), -1).mean(0) < _COVERED
            # Pixels that share a footprint are not independent, so one stands for all.
            if side > SAME_SIZE * (pixel := self.calibration.sources[number].footprint_km) > 0:
                wanted[rows] &= are_at_corners(lon[rows], lat[rows], side, on_earth, pixel)
        return wanted


def sources_in_words(table: pd.DataFrame) -> list[str]:
    """Return the lines that show a `SourceModel.table` of several sources."""
    if len(table) < 2:
        return []
    scale = f", on the {table.attrs['scale']} scale" * bool(table.attrs["scale"])
    formats = {"n": "{:,}".format, "used": lambda is_used: "yes" if is_used else "no: only noise"}
    text = table.rename_axis(None).to_string(
        formatters=formats, float_format="{:.3g}".format, na_rep=""
    )
    return [f"Sources, at the level of {table.attrs['reference']}{scale}:", *text.splitlines()]


def to_latent(scale: Scale, values: np.ndarray) -> np.ndarray:
    """Return values on the model's scale, with any that it cannot take moved to the nearest."""
    latent = scale.forward(values.clip(scale.low, scale.high) if scale.transform else values)
    finite = latent[np.isfinite(latent)]
    return latent.clip(finite.min(), finite.max()) if 0 < len(finite) < len(latent) else latent


def _moved(scale: Scale, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return values after steps on the model's scale. Those on a bound stay: no rain is no rain."""
    moves, values = (
        (steps != 0) & (values > scale.low) & (values < scale.high),
        values.astype(float),
    )
    values[moves] = scale.inverse(scale.forward(values[moves]) + steps[moves])
    return values


def _cover(
    shares: np.ndarray,
    side: float,
    on_earth: bool,
    source: np.ndarray,
    lon: np.ndarray,
    lat: np.ndarray,
) -> pd.Series:
    """Return how much of each cell some rows cover, given the share of one row of each source."""
    rows = shares[source] > 0
    codes, keys = pd.factorize(cells(lon[rows], lat[rows], side, on_earth))
    return pd.Series(np.bincount(codes, shares[source[rows]]), keys)
