"""The sources of one epoch: from observations to the fit, and from the fit to predictions."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from msss.data.observations import Observations
from msss.data.sources import SOURCE
from msss.fit.design import Columns
from msss.fit.sources.estimates import DETAIL_SHARE, Estimates, moved, to_latent
from msss.fit.sources.maps import NodeMap
from msss.fit.sources.selection import fitted_counts, is_wanted
from msss.model.predictive import Predictive
from msss.runtime.chunks import Chunks, Column
from msss.runtime.records import Record


@dataclass(eq=False)
class EpochSources:
    """What is `known` of several sources, with the record of one `epoch`. A task can take it."""

    known: Estimates
    epoch: Record | None

    def levelled(self, obs: Observations) -> Observations:
        """Return observations at the reference's level, with NaN for a source that is not used."""
        source = self._sources_of(obs)
        parts = Chunks.of(source, *(obs.columns[name] for name in ("lon", "lat", "value")))
        return replace(obs, columns=obs.columns | {"value": parts.array(self._levelled, float)})

    def as_shown(self, obs: Observations) -> Observations:
        """Return `levelled` observations, but with the reference sensor's grades as they are."""
        reference = self.known.sources[self.known.reference]
        are_kept = np.array([reference.has_sensor_of(one) for one in self.known.sources])
        if are_kept.all() or not obs.count:
            return obs
        is_kept = Chunks.of(self._sources_of(obs)).array(are_kept.take, bool)
        values = Chunks.of(is_kept, obs.columns["value"], self.levelled(obs).columns["value"])
        return replace(obs, columns=obs.columns | {"value": values.array(np.where, float)})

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
        if any(one.detail or one.spacing_km or not one.is_used for one in self.known.estimates):
            obs = obs.take(is_wanted(self.known, obs, source))
            removed = obs.counts.removed + Counter({SOURCE: given - obs.count})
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
        new = fitted(at, np.ones(len(lon)))
        mean, slope = new.latent_mean, new.scale.slope(new.latent_mean)
        scale, source = self.known.scale, np.array(self.known.reference)
        hidden = self._hidden.at(lon, lat)
        of_field, of_noise = hidden[:3].sum(0), hidden[3]
        if is_converted := scale.transform != new.scale.transform:
            # As for a log-normal error with this variance in the values' units, and a mean of 0.
            of_field, of_noise = np.log1p([of_field, of_noise] / np.square(slope))
            mean = mean - (of_field + of_noise) / 2 * (new.scale.transform == "log")
        noise = new.noise_variance * slope**2 + of_noise
        stretch: np.ndarray | float = 1.0
        if SOURCE in at:
            source = np.asarray(at[SOURCE])
            offsets, noise = self._offsets(source, lon, lat), noise / self.known.weights[source]
            (gain, centre), level = self.known.gains[:, source], new.scale.inverse(mean)
            offsets += ((level if is_converted else mean) + offsets - centre) * (gain - 1)
            shifted, stretch = level + offsets, 1.0 if is_converted else gain**2
            mean = (
                np.where(offsets, to_latent(new.scale, shifted), mean)
                if is_converted
                else mean + offsets
            )
        if weights is not None:
            usual = self.known.usual_errors[source]
            noise = noise / (weights * (usual * slope) ** 2)
        variance, noise = (new.field_variance + of_field) * stretch, noise * stretch
        return replace(new, latent_mean=mean, field_variance=variance, noise_variance=noise)

    def are_predicted(self, at: Columns) -> np.ndarray:
        """Mark the observations that a map should match: not noise, nor coarser than it is."""
        details = np.array([estimate.detail for estimate in self.known.estimates])
        return (self.known.are_used & (details <= details[self.known.reference]))[at[SOURCE]]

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
        return moved(self.known.scale, drawn, errors)

    @cached_property
    def _passing(self) -> list[NodeMap | None]:
        records = (self.epoch or {}).get("passing") or [None] * len(self.known.weights)
        return [record and NodeMap.from_record(record) for record in records]

    @cached_property
    def _hidden(self) -> NodeMap:
        """The variances that the fit leaves out: lasting, of this epoch, of detail, and of noise.

        It takes every row's error to be independent. So each source's other errors are added, by
        its share of the weight of the nearest rows.
        """
        estimates = self.known.estimates
        if self.epoch is None:
            return NodeMap(estimates[0].surface.box, np.zeros((4, 1, 1)))
        density = NodeMap.from_record(self.epoch["density"])
        counts, side = fitted_counts(self.known, density.layers), density.layers.shape[-1]
        shares = counts * self.known.weights[:, None, None]
        shares /= shares.sum(0).clip(1e-30)
        nearest = ndimage.distance_transform_edt(~shares.any(0), None, False, True)
        shares = shares[:, *nearest].reshape(len(shares), -1)
        # A fit learns the detail within a footprint from finer rows, if it has enough of them.
        lacks_detail = {k: counts[finer].sum() < counts[k].sum() for k, finer in self.known.finer()}
        nodes, layers = density.box.nodes(side), np.zeros((4, side**2))
        usual = estimates[self.known.reference].variance
        for number in np.flatnonzero(shares.any(1)).tolist():
            one, share, known = estimates[number], shares[number], self._passing[number]
            layers[0] += share * np.sqrt(one.surface.at(*nodes)[1])
            layers[1] += share**2 * (one.shared + (known.at(*nodes)[1] if known else one.passing))
            layers[2] += (
                share * one.new_detail * (1 if lacks_detail.get(number, True) else DETAIL_SHARE)
            )
            layers[3] += share * usual * (1 - one.noise / one.variance)
        layers[0] **= 2  # offsets that rest on one anchor err together
        return NodeMap(density.box, layers.reshape(-1, side, side))

    def _sources_of(self, obs: Observations) -> Column:
        positions = self.known.positions(obs.sources)
        return Chunks.of(obs.columns.get(SOURCE, 0 * obs.row)).array(positions.take, np.intp)

    def _offsets(self, source: np.ndarray, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        offsets = np.zeros(len(source))
        for number, estimate in enumerate(self.known.estimates):
            if number != self.known.reference and (rows := source == number).any():
                for node_map in filter(None, (estimate.surface, self._passing[number])):
                    offsets[rows] += node_map.at(lon[rows], lat[rows], slice(1))[0]
        return offsets

    def _levelled(
        self, source: np.ndarray, lon: np.ndarray, lat: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        scale, steps = self.known.scale, -self._offsets(source, lon, lat)
        if (self.known.gains[0] != 1).any():
            gain, centre = self.known.gains[:, source]
            steps += (to_latent(scale, values) - centre) * (1 / gain - 1)
        values = moved(scale, values, steps)
        values[~self.known.are_used[source]] = np.nan
        return values

    def _errors(
        self, source: np.ndarray, values: np.ndarray, stated: np.ndarray | None = None
    ) -> np.ndarray:
        """Return errors in the values' units, whose weights on the model's scale are as wanted."""
        scale, factors = self.known.model_scale, self.known.weights[source] ** -0.5
        if stated is None:
            return factors * scale.slope(to_latent(scale, values))
        usual = self.known.usual_errors
        return factors * stated / usual[source]
