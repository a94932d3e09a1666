"""Where one band is missing and others are seen, a second fit has those others as covariates."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from sklearn.base import clone

from msss.errors import InputError
from msss.fit.design import Columns, take_rows
from msss.fit.epoch import EpochFit
from msss.fit.field import Fit
from msss.io.covariates import Covariate
from msss.io.dates import Date
from msss.io.inputs import Inputs
from msss.mapping.bands.layers import DateWithBands, samplers_at, seen_layer, seen_values
from msss.mapping.bands.piecewise import Piecewise
from msss.model.predictive import Predictive
from msss.predict.field import FittedField
from msss.runtime import progress
from msss.runtime.cache import Cache, digest
from msss.runtime.proxy import Proxy

# Budgets: the further fits of a band, the bands in each, and the places that show which are needed.
_MOST_FITS, _MOST_BANDS, _SAMPLED = 3, 4, 4000
# A fit must serve this share of all that is seen, and of the gaps in which another band is.
_LEAST_SEEN, _LEAST_GAPS = 0.001, 0.05


class OtherBands:
    """The opened bands, and which of them are seen where others are not."""

    def __init__(self, inputs: Mapping[str, Inputs]) -> None:
        self._inputs = inputs
        self._layers = {name: seen_layer(one) for name, one in inputs.items()}
        self._patterns, self._total = Counter[tuple[bool, ...]](), 0.0
        by_time: dict[str, list[Date]] = {}
        for one in inputs.values():
            for date in one.dates if len(inputs) > 1 and not one.timeline.period else ():
                by_time.setdefault(date.time, []).append(date)
        for time in progress.track(by_time, "Comparing bands"):
            self._count(time, by_time[time])

    def fits_for(self, name: str, fitted: FittedField) -> list[FittedField]:
        """Return the fits of a band on each set of others that is often seen without it."""
        names, fits = [*self._inputs], []
        number, left = names.index(name), Counter[frozenset[int]]()
        for pattern, count in self._patterns.items():
            if any(pattern) and not pattern[number]:
                seen = sorted(np.flatnonzero(pattern).tolist(), key=lambda at: abs(at - number))
                left[frozenset(seen[:_MOST_BANDS])] += count
        least = max(_LEAST_SEEN * self._total, _LEAST_GAPS * left.total())
        for _ in range(_MOST_FITS):
            served = {some: sum(left[key] for key in left if some <= key) for some in left}
            if not (worthwhile := [some for some in left if served[some] >= least]):
                break
            chosen = max(worthwhile, key=left.__getitem__)
            left = Counter({key: count for key, count in left.items() if not chosen <= key})
            others = [names[at] for at in sorted(chosen)]
            # Bands may repeat each other, or hardly meet this one.
            for some in dict.fromkeys([tuple(others), tuple(others[:1])]):
                with suppress(InputError), progress.under(f"given {', '.join(some)}"):
                    fits.append(self._fit(self._inputs[name], fitted, some))
                    break
        return fits

    def _count(self, time: str, dates: Sequence[Date]) -> None:
        """Count, at a sample of each band's places, which bands are seen."""
        samples, counts = [], []
        for date in dates:
            with suppress(InputError):  # the fit reports it
                obs = date.read()
                some = (
                    np.arange(min(obs.count, _SAMPLED)) * obs.count // min(obs.count or 1, _SAMPLED)
                )
                samples.append(obs.listed(some)[1][:2])
                counts.append(obs.count)
        self._total += max(counts, default=0)
        is_alike = (np.array_equal(one, samples[0]) for one in samples)
        if not sum(counts) or (len(samples) == len(self._layers) and all(is_alike)):
            return
        places = np.hstack(samples)
        values = [seen_values(samplers_at(layer, time), *places) for layer in self._layers.values()]
        seen = np.isfinite(values)
        shares = np.concatenate(
            [
                np.full(one.shape[1], count / max(one.shape[1], 1))
                for one, count in zip(samples, counts, strict=True)
            ]
        )
        patterns, which = np.unique(seen.T, axis=0, return_inverse=True)
        totals = np.bincount(which.ravel(), shares / seen.sum(0).clip(1))
        self._patterns.update(dict(zip(map(tuple, patterns.tolist()), totals, strict=True)))

    def _fit(self, inputs: Inputs, fitted: FittedField, others: Sequence[str]) -> FittedField:
        layers = {f"band {name}": self._layers[name] for name in others}
        items = [Covariate(name, name, array=layer) for name, layer in layers.items()]
        domain, settings = fitted.domain, fitted.fit.settings
        covariates = [*domain.covariates, *items]
        domain = replace(domain, covariates=covariates, layers=domain.layers | layers)
        model = clone(settings.model)
        if settings.log_floor is not None or not settings.transform:
            model.set_params(target_transform="none")  # bands go together on the scale they came in
        design = replace(settings.design, covariates=[*settings.design.covariates, *layers])
        settings = replace(settings, model=model, design=design, log_floor=None, reports_tree=False)
        settings = replace(settings, is_series=inputs.is_series, sources=inputs.sources)
        dates = [cast(Date, DateWithBands(date, layers)) for date in inputs.dates]
        found = FittedField.of(replace(inputs, dates=dates), settings, domain, Cache())
        found.observed_masks = {}
        return found

    def key(self) -> str:
        """Return text that changes whenever any band's observations do."""
        return digest([[date.key for date in one.dates] for one in self._inputs.values()])


def informed(fitted: FittedField, further: Sequence[FittedField], key: str = "") -> FittedField:
    """Return a band's field, which answers by its `further` fits wherever those are surer."""
    if not further:
        return fitted
    domain = replace(fitted.domain, mask_key=fitted.domain.mask_key + key)
    result = replace(fitted, fit=cast(Fit, _InformedFit(fitted, further)), domain=domain)
    result.observed_masks = fitted.observed_masks
    return result


@dataclass(frozen=True, eq=False)
class _Option:
    """One further fit at one time, and where to look its bands up."""

    number: int
    fit: EpochFit
    bands: Mapping[str, Sequence]

    def places(self, at: Columns) -> dict[str, np.ndarray]:
        found = {name: seen_values(one, at["lon"], at["lat"]) for name, one in self.bands.items()}
        return {**at, **found}


class _InformedEpoch(Proxy):
    """An `EpochFit` in all but its predictions."""

    def __init__(self, fit: EpochFit, options: Sequence[_Option]) -> None:
        self._fit = self._inner = fit
        self.options = options

    def predictive(self, at: Columns, weights: np.ndarray | None = None) -> Piecewise:
        """Return the narrowest distribution at each place: part 0 is the band's own."""
        parts: list[Predictive] = [self._fit.predictive(at, weights)]
        sd = parts[0].sd.copy()
        part, position = np.zeros(len(sd), int), np.arange(len(sd))
        for option in self.options:
            places = option.places(at)
            rows = np.flatnonzero(np.isfinite(sum(places[name] for name in option.bands)))
            new = parts[0][:0]
            if len(rows):
                given = None if weights is None else weights[rows]
                new = option.fit.predictive(take_rows(places, rows), given)
            better = np.flatnonzero(new.sd < sd[rows])
            part[rows[better]], position[rows[better]] = len(parts), better
            sd[rows[better]] = new.sd[better]
            parts.append(new)
        return Piecewise(parts, part, position)


class _InformedFit(Proxy):
    """A `Fit` in all but its predictions and draws."""

    def __init__(self, fitted: FittedField, further: Sequence[FittedField]) -> None:
        self._fit = self._inner = fitted.fit
        self._further = further

    def at(self, time: str) -> _InformedEpoch | None:
        options = []
        for number, field in enumerate(self._further):
            names = field.fit.settings.design.covariates[
                len(self._fit.settings.design.covariates) :
            ]
            if time in field.fit.summaries and (fit := field.fit.at(time)):
                bands = {name: samplers_at(field.domain.layers.get(name), time) for name in names}
                options.append(_Option(number, fit, bands))
        fit = self._fit.at(time)
        return _InformedEpoch(fit, options) if fit else None

    def draws(
        self,
        requests: Sequence[tuple[str, Columns]],
        count: int,
        rng: np.random.Generator,
        noisy: bool = False,
    ) -> Iterator[np.ndarray]:
        # Each fit starts from one state on every date, so that its draws are joint over them.
        seeds = rng.integers(1 << 62, size=len(self._further)).tolist()
        known = [(time, at) for time, at in requests if self._fit.knows(time)]
        for (time, at), drawn in zip(known, self._fit.draws(known, count, rng, noisy), strict=True):
            epoch = self.at(time)
            assert epoch is not None
            part = epoch.predictive(at).part
            for index, option in enumerate(epoch.options, 1):
                if (rows := np.flatnonzero(part == index)).size:
                    request = time, option.places(take_rows(at, rows))
                    state = np.random.default_rng(seeds[option.number])
                    fit = self._further[option.number].fit
                    drawn[rows] = next(fit.draws([request], count, state, noisy))
            yield drawn
