"""Each source's offset, noise and footprint, from the surveys of all the epochs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from msss.data.sources import SAME_SIZE, SOURCE, Source
from msss.errors import InputError
from msss.fit.sources import matchups
from msss.fit.sources.estimates import Estimate, to_latent
from msss.fit.sources.maps import Box, NodeMap, in_space
from msss.fit.sources.matchups import FEWEST, Matchups, Sample
from msss.fit.sources.offsets import MOST_GROUPS, Groups, Offset
from msss.fit.sources.survey import thinning
from msss.fit.sources.variogram import Variogram, clipped
from msss.model.scale import Scale

# Offsets are mapped on at most so many nodes a side, and averaged over so many rows.
_NODES, _AVERAGED = 25, 200
# Within an epoch, rows a second apart count as this far apart, which is about the weather's pace.
_KM_A_SECOND = 0.01
# Errors whose variogram has reached this share of its top are as good as independent.
_SETTLED = 0.8
# A source that correlates less than this with the reference may be noise. One that correlates more
# than that, and varies so many times as much or as little, is in another unit.
_UNRELATED, _RELATED, _OTHER_UNIT = 0.3, 0.9, 1.6
# A gain must leave less than this share of the variance of the differences from the reference.
_CLOSER = 0.8


@dataclass(frozen=True, eq=False)
class _Meeting:
    """What comes of comparing a source with an `anchor`: another, whose offset is known."""

    anchor: int
    pairs: Matchups
    groups: Groups
    offset: Offset
    mean: float
    variance: float
    is_simultaneous: bool

    @property
    def shows_errors(self) -> bool:
        """Whether the differences are the sources' own, and not the field's."""
        return self.is_simultaneous and self.pairs.are_collocated

    def contradicts(self, other: "_Meeting") -> bool:
        """Return whether two estimates of one offset lie over three sd apart."""
        return (self.mean - other.mean) ** 2 > 9 * (self.variance + other.variance)


class Estimation:
    """The estimates of some `sources`, given a sample of their rows.

    Parameters
    ----------
    rows : mapping of ndarray
        The samples of `survey`, with the number of each row's ``epoch``.
    seconds : ndarray
        The epochs' times.

    Attributes
    ----------
    estimates : dict of Estimate
        By the number of each source that the sample holds.
    scale : Scale
        On which the offsets add: the model's, or that of the values.
    passing : dict
        By epoch and source, a map of the mean and variance of that epoch's own error.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        reference: int,
        rows: Mapping[str, np.ndarray],
        seconds: np.ndarray,
        scale: Scale,
        on_earth: bool,
    ) -> None:
        self._sources, self._reference, self._seconds = sources, reference, seconds
        self._rows, self._box = rows, Box.around(rows["lon"], rows["lat"], on_earth)
        self._model_scale, self._samples = scale, dict(self._split())
        self.scale = scale if self._follows(scale) else Scale(None, scale.low, scale.high)
        for sample in self._samples.values():
            sample.values[:] = to_latent(self.scale, sample.values)
        self._spread = float(np.var(self._samples[reference].values) or 1)
        found = {number: sample.variogram() for number, sample in self._samples.items()}
        self._gains = {number: self._gain(number, found[reference]) for number in self._samples}
        for number, (gain, centre) in self._gains.items():
            if gain != 1:
                (sample := self._samples[number]).values[:] = (
                    centre + (sample.values - centre) / gain
                )
                found[number] = sample.variogram()
        by_detail = sorted(
            found, key=lambda k: (self._samples[k].footprint, -len(self._samples[k]))
        )
        usual = found[reference] or next(filter(None, map(found.get, by_detail)), None)
        self._variograms = {k: one or usual or Variogram(self._spread) for k, one in found.items()}
        self._changes: dict[int, Variogram] = {}
        self.passing: dict[tuple[int, int], NodeMap] = {}
        self.estimates = {reference: self._estimate(reference, None)}
        direct = {k: self._meet(k, reference) for k in self._samples if k != reference}
        # A source that hardly meets the reference may meet another that does.
        for number in sorted(direct, key=lambda k: getattr(direct[k], "variance", np.inf)):
            best = direct[number]
            for anchor in [k for k, one in self.estimates.items() if one.is_used][1:]:
                if not self._is_settled(number, best):
                    best = _better(best, self._meet(number, anchor))
            self.estimates[number] = self._estimate(number, best)
        used = [number for number, estimate in self.estimates.items() if estimate.is_used]
        finest = min(used, key=lambda number: self._samples[number].footprint)
        for number, estimate in self.estimates.items():
            if estimate.footprint_km > SAME_SIZE * self._samples[finest].footprint:
                fields = self._variograms[finest], self._change(finest)
                whole, new = (matchups.detail(field, estimate.footprint_km) for field in fields)
                self.estimates[number] = replace(estimate, detail=whole, new_detail=min(new, whole))

    def _split(self) -> Iterator[tuple[int, Sample]]:
        rows, epochs = self._rows, self._rows["epoch"]
        delay = rows["time"] - self._seconds[epochs] if "time" in rows else np.zeros(len(epochs))
        places = in_space(rows["lon"], rows["lat"], self._box.on_earth)
        points = np.column_stack([places, _KM_A_SECOND * np.nan_to_num(delay)])
        reach = 2 * float(np.linalg.norm(np.ptp(points, axis=0))) or 1.0
        for number, share in enumerate(thinning(self._sources)):
            if (is_ours := rows[SOURCE] == number).any():
                size = self._sources[number].footprint_km
                parts = (
                    part[is_ours] for part in (points, epochs, rows["value"], rows["covariates"])
                )
                yield number, Sample(*parts, size, size**2 / share, reach)  # type: ignore[call-arg]

    def _follows(self, scale: Scale) -> bool:
        """Return whether offsets on a transformed scale fit no worse than offsets in the values."""
        anchor, misses = self._samples[self._reference], np.zeros(2)
        for sample in self._samples.values() if scale.transform else ():
            pairs = None if sample is anchor else matchups.match(sample, anchor, Variogram(0))
            for way, one in enumerate([scale, Scale.of(None, None)] if pairs else []):
                assert pairs is not None
                ours, theirs = to_latent(one, pairs.values)
                levelled = one.inverse(ours - np.median(ours - theirs))
                misses[way] += np.abs(levelled - pairs.values[1]).sum()
        return bool(misses[0] <= misses[1])

    def _gain(self, number: int, field: Variogram | None) -> tuple[float, float]:
        """Return a source's gain, if that brings it closer to the reference, and its mean value."""
        sample, anchor = self._samples[number], self._samples[self._reference]
        is_graded = self._sources[number].has_sensor_of(self._sources[self._reference])
        pairs = None if is_graded or not field else matchups.match(sample, anchor, field)
        if not (field and pairs and pairs.are_collocated and len(pairs.epochs) >= FEWEST):
            return 1.0, 0.0
        ours, theirs = (clipped(side - np.median(side)) for side in pairs.values)
        (_, covariance), (_, variance) = np.cov(ours, theirs)
        # The reference's own noise would flatten the slope.
        signal = variance - np.mean(field.nugget / pairs.counts[1] + pairs.mismatch)
        gain = covariance / signal if signal > variance / 2 else 1.0
        if not 1 / _OTHER_UNIT < gain < _OTHER_UNIT:
            return 1.0, 0.0
        is_closer = np.var(ours / gain - theirs) < _CLOSER * np.var(ours - theirs)
        return (gain, float(sample.values.mean())) if is_closer else (1.0, 0.0)

    @cached_property
    def _nodes(self) -> np.ndarray:
        most = max(np.bincount(sample.epochs).max() for sample in self._samples.values())
        side = int(np.clip(np.sqrt(most), 2, _NODES))
        return in_space(*self._box.nodes(side), self._box.on_earth)

    def _node_map(self, layers: np.ndarray) -> NodeMap:
        side = round(np.sqrt(layers.shape[1]))
        return NodeMap(self._box, layers.reshape(-1, side, side).astype(np.float32))

    def _is_settled(self, number: int, meeting: _Meeting | None) -> bool:
        """Return whether a meeting leaves little to gain by another."""
        noise = self._variograms[number].nugget
        return meeting is not None and (meeting.shows_errors or meeting.variance < noise / FEWEST)

    def _meet(self, number: int, anchor: int) -> _Meeting | None:
        """Compare two sources within epochs or, if that says little, from one to the next."""
        best = self._compare(number, anchor, self._samples[number], self._samples[anchor], None)
        if len(self._seconds) > 1 and not self._is_settled(number, best):
            pair = self._samples[number], self._samples[anchor]
            ours, theirs, links = matchups.across_epochs(*pair, MOST_GROUPS)
            if links.size:
                in_time = self._in_time(pair), self._seconds[links]
                later = self._compare(number, anchor, ours, theirs, in_time)
                # Places that change their grade from one epoch to the next may be unlike the rest.
                if not (best and later and best.contradicts(later)):
                    best = _better(best, later)
        return best

    def _compare(
        self,
        number: int,
        anchor: int,
        ours: Sample,
        theirs: Sample,
        in_time: tuple[Variogram, np.ndarray] | None,
    ) -> _Meeting | None:
        both = number, anchor
        is_graded = self._sources[number].has_sensor_of(self._sources[anchor])
        noises = np.array([self._variograms[k].nugget for k in both])
        if not (is_graded or (ours.area and theirs.footprint > SAME_SIZE * ours.footprint)):
            ours = ours.with_footprint(matchups.seen_footprint(ours, theirs, *noises))
            self._samples[number] = self._samples[number].with_footprint(ours.footprint)
        field = self._variograms[
            number if theirs.footprint > SAME_SIZE * ours.footprint else anchor
        ]
        if (pairs := matchups.match(ours, theirs, field)) is None:
            return None
        groups = Groups.of(pairs, noises @ (1 / pairs.counts) + pairs.mismatch)
        # Grades of one product seldom differ by more than their noise.
        prior = noises.sum() if is_graded else self._spread
        offset = Offset.of(groups, field, in_time, self._spread, prior)
        mean, variance = offset.mean_over(ours.points[ours.spread(_AVERAGED)])
        variance += self.estimates[anchor].offset_sd ** 2
        return _Meeting(anchor, pairs, groups, offset, mean, variance, in_time is None)

    def _change(self, number: int) -> Variogram:
        if number not in self._changes:
            found = matchups.change_variogram(self._samples[number], self._variograms[number])
            self._changes[number] = found
        return self._changes[number]

    def _in_time(self, samples: Sequence[Sample]) -> Variogram:
        """Return the variogram of the level of an epoch, from each source by itself."""
        pairs = []
        for sample in samples:
            epochs, number = np.unique(sample.epochs, return_inverse=True)
            levels = np.bincount(number, sample.values) / np.bincount(number)
            series = np.array([self._seconds[epochs], levels])
            steps = np.unique(np.geomspace(1, len(epochs), 16).astype(int))
            pairs += [series[:, step:] - series[:, :-step] for step in steps]
        lags, changes = np.hstack(pairs)
        reach = float(np.ptp(self._seconds))
        found = Variogram.of(lags, changes, lags.min(), reach) if len(lags) > 3 else None
        return found or Variogram(self._spread)

    def _estimate(self, number: int, meeting: _Meeting | None) -> Estimate:
        is_ours, sample = self._rows[SOURCE] == number, self._samples[number]
        errors = self._rows["error"][is_ours] if "error" in self._rows else None
        if errors is not None:
            errors = errors / self._model_scale.slope(
                to_latent(self._model_scale, self._rows["value"][is_ours])
            )
        variance = 0.0 if number == self._reference else self._spread
        estimate = Estimate(
            self._node_map(np.array([[0.0], [variance]])),
            offset_sd=np.sqrt(variance),
            noise=self._variograms[number].nugget,
            footprint_km=sample.footprint,
            gain=self._gains[number][0],
            centre=self._gains[number][1],
            usual_error=1.0 if errors is None else float(np.mean(clipped(errors) ** 2) ** 0.5),
        )
        if meeting is None:
            return estimate
        anchor = self.estimates[meeting.anchor]
        surface = meeting.offset.at(self._nodes)
        surface += anchor.surface.at(*self._box.nodes(round(np.sqrt(len(self._nodes)))))
        places = (self._rows[name][is_ours][sample.spread(_AVERAGED)] for name in ("lon", "lat"))
        estimate = replace(
            estimate,
            surface=self._node_map(surface),
            offset=meeting.mean + anchor.surface.at(*places)[0].mean(),
            offset_sd=np.sqrt(meeting.variance),
            is_used=not self._is_noise(number, meeting),
        )
        return self._with_errors(number, estimate, meeting) if meeting.shows_errors else estimate

    def _with_errors(self, number: int, estimate: Estimate, meeting: _Meeting) -> Estimate:
        """Add the errors that show where a source and its anchor see the same ground at once."""
        pairs, groups, offset = meeting.pairs, meeting.groups, meeting.offset
        anchor, noise, shared = self.estimates[meeting.anchor], estimate.noise, offset.local
        if groups.scatter is not None:
            scatter = groups.scatter - np.median(pairs.mismatch) - offset.scatter()
            averaged = np.median(1 / pairs.counts, axis=1) * [noise, anchor.noise]
            ours, theirs = (scatter - averaged[::-1]).clip(groups.scatter / 10)
            # Between coarse pixels the field itself changes too much for a nugget to be seen.
            if estimate.footprint_km > SAME_SIZE * anchor.footprint_km:
                noise = ours
            elif anchor.footprint_km > SAME_SIZE * estimate.footprint_km:
                anchor = replace(anchor, noise=theirs)
            else:
                shared += max(ours - noise, 0)
        self.estimates[meeting.anchor] = anchor
        passing = float(offset.passing.variances.sum())
        if passing > groups.variances.mean() / FEWEST and estimate.is_used:
            for epoch in np.unique(groups.epochs):
                moments = offset.passing_at(groups.take(groups.epochs == epoch), self._nodes)
                moments[1] += anchor.passing
                self.passing[epoch, number] = self._node_map(moments)
        spacing, spaced_noise = self._spacing(number, meeting) if shared > noise / 2 else (0, 0)
        moved = min(spaced_noise, shared)
        noise, shared = noise + moved, shared - moved + anchor.shared
        passing += anchor.passing
        return replace(estimate, noise=noise, shared=shared, passing=passing, spacing_km=spacing)

    def _spacing(self, number: int, meeting: _Meeting) -> tuple[float, float]:
        """Return up to what distance a source's pattern is more error than field, and that error.

        A fit takes any pattern for the field's. It takes rows so far apart for noisy ones.
        """
        sample = self._samples[number]
        errors = matchups.differences(meeting.pairs, sample).variogram()
        if not (errors and sample.area):
            return 0.0, 0.0
        lags = sample.footprint * np.geomspace(
            2, max(meeting.groups.side / sample.footprint, 2), 16
        )
        fields = self._variograms[meeting.anchor], self._change(meeting.anchor)
        is_worse = errors.signal(lags) > np.min([field.signal(lags) for field in fields], axis=0)
        # Beyond the errors' range, nothing is gained by rows farther apart.
        is_worse[1:] &= errors.signal(lags[:-1]) < _SETTLED * errors.signal(lags[-1])
        spacing = float(lags[is_worse].max(initial=0))
        return spacing, float(errors.signal(spacing))

    def _is_noise(self, number: int, meeting: _Meeting) -> bool:
        """Return whether a source clearly says nothing of the field. Refuse one in another unit."""
        pairs, ours = meeting.pairs, self._variograms[number]
        if len(pairs.epochs) < FEWEST or not np.ptp(pairs.values[1]):
            return False
        if not np.ptp(pairs.values[0]):  # a stuck sensor
            return not np.ptp(self._samples[number].values)
        (variance, covariance), (_, anchors) = np.cov(pairs.values)
        correlation, ratio = covariance / np.sqrt(variance * anchors), np.sqrt(variance / anchors)
        if (
            meeting.shows_errors
            and correlation > _RELATED
            and abs(np.log(ratio)) > np.log(_OTHER_UNIT)
        ):
            sources = self._sources[number], self._sources[meeting.anchor]
            if not all(source.units for source in sources):
                raise InputError(
                    f"The source {sources[0].name!r} follows {sources[1].name!r}, but varies "
                    f"{ratio:.3g} times as much, so their units differ. Give each input the "
                    "attribute units, or convert it."
                )
        # The covariance that there would be if the source followed the field.
        noise = self._variograms[meeting.anchor].nugget / pairs.counts[1] + pairs.mismatch / 2
        expected = anchors - noise.mean()
        error = np.sqrt(variance * anchors / len(pairs.epochs))
        is_unrelated = correlation < _UNRELATED and covariance < expected / 2
        if not meeting.is_simultaneous:  # the field may have changed altogether
            is_unrelated &= ours.nugget > 0.8 * np.var(self._samples[number].values)
        # A source that is noisier than this could not be told from noise, and would add nothing.
        is_swamped = covariance < 3 * error and variance > FEWEST * anchors
        return bool((is_unrelated and expected - covariance > 4 * error) or is_swamped)


def _better(one: _Meeting | None, other: _Meeting | None) -> _Meeting | None:
    return min(filter(None, (one, other)), key=lambda meeting: meeting.variance, default=None)
