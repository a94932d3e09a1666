"""Scores on held-out observations, beside those of simple baselines.

Values of one date, kind of hold-out and class of distance are scored as a group. Groups are small
records, which pool over chunks, folds and dates.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem, itemgetter
from typing import Any, NamedTuple

import numpy as np

from msss import scores
from msss.fit.design import take_rows
from msss.fit.epoch import EpochFit
from msss.io.dates import Date
from msss.predict.times import DAY
from msss.runtime.chunks import Chunks
from msss.runtime.records import Record
from msss.validation import holdout

LEVELS = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99]
SCORES = ("mse", "mae", "crps", "interval_score", "coverage")
NEAREST, IN_TIME = "nearest value", "linear in time"
PERSISTENCE, CLIMATOLOGY = "last value", "mean so far"
#: A bin of distances takes in the next until it has this many values.
LEAST_IN_A_BIN = 30
# Distance classes double in width; the first holds everything nearer than about a metre.
_NEAREST_CLASS = -10


class Held(NamedTuple):
    """Held-out values' labels, and the distance, its class and the value of the nearest kept."""

    label: np.ndarray
    km: np.ndarray
    power: np.ndarray
    nearest: np.ndarray


def held_out(rule: holdout.Rule, date: Date, training: Date) -> Iterator[tuple[dict, Held]]:
    """Yield each chunk's held-out rows, and how they stand to some date's `training` part."""
    obs, kept = date.read(), training.read()
    if not kept.count or (training.time == date.time and kept.count == obs.count):
        return
    find = kept.data_extent.nearest(kept.columns["value"])
    for labels, *columns in Chunks.of(rule.labels(obs), *obs.columns.values()).stream(_held_rows):
        if len(labels):
            at = dict(zip(obs.columns, columns, strict=True))
            km, nearest = find(at["lon"], at["lat"])
            power = np.ceil(np.log2(np.maximum(km, 2.0**_NEAREST_CLASS))).astype(int)
            yield at, Held(labels, km, power, nearest)


def score(fit: EpochFit, rule: holdout.Rule, date: Date, training: Date, level: float) -> Record:
    """Return the ``groups`` of a date's held-out values, for a fit and its `training`."""
    groups = []
    for at, held in held_out(rule, date, training):
        if fit.sources:
            rows = fit.sources.are_predicted(at)
            at, held = take_rows(at, rows), Held(*(part[rows] for part in held))
        if not len(held.label):
            continue
        predictive = fit.predictive(at, at["error"] ** -2 if "error" in at else None)
        for label in np.unique(held.label):
            for power in np.unique(held.power[held.label == label]):
                members = (held.label == label) & (held.power == power)
                part, truth = predictive[members], at["value"][members]
                errors, km = held.nearest[members] - truth, held.km[members]
                nearest = {"mse": float(np.mean(errors**2)), "mae": float(np.abs(errors).mean())}
                groups.append(
                    {
                        "label": int(label),
                        "power": int(power),
                        "count": len(truth),
                        "lead_days": rule.lead_seconds(at) / DAY,
                        "km": float(km.mean()),
                        "farthest_km": float(km.max()),
                        "scores": scores.summarize(part, truth, level),
                        "calibration": scores.calibration(part, truth, LEVELS).tolist(),
                        "baselines": {NEAREST: nearest},
                    }
                )
    return {"groups": groups}


def pooled(groups: Sequence[Record]) -> dict[str, Any]:
    """Return the ``scores``, ``baselines``, ``holdouts`` and ``by_distance`` of some groups."""
    holdouts = {}
    for name, label in holdout.KINDS.items():
        if members := [group for group in groups if group["label"] == label]:
            curve = {"levels": LEVELS, "coverage": _mean(members, "calibration")}
            holdouts[name] = {
                "observations": _count(members),
                **_all(members),
                "calibration": curve,
            }
    by_distance, start = [], 0.0
    for members in _bins(groups):
        # The margin keeps a cell at the farthest distance inside, however that was rounded.
        end = min(2.0 ** members[-1]["power"], farthest_km(groups) * (1 + 1e-6))
        sizes = {"mean_km": _mean(members, "km"), "observations": _count(members)}
        means = _all(members)
        by_distance.append({"from_km": start, "to_km": end} | sizes | means.pop("scores") | means)
        start = end
    overall = _all(groups) if groups else {"scores": None, "baselines": {}}
    return overall | {"holdouts": holdouts, "by_distance": by_distance} | _by_lead(groups)


def _by_lead(groups: Sequence[Record]) -> dict[str, Any]:
    """Return ``by_lead`` for forecasts: their scores in bins of how far ahead, which double."""
    if not (least := min((group["lead_days"] for group in groups), default=0)):
        return {}
    bins: dict[int, list[Record]] = {}
    for group in sorted(groups, key=itemgetter("lead_days")):
        bins.setdefault(math.ceil(math.log2(group["lead_days"] / least) - 1e-6), []).append(group)
    rows, start = [], 0.0
    for members in bins.values():
        end, means = members[-1]["lead_days"], _all(members)
        sizes = {"from_days": start, "to_days": end, "observations": _count(members)}
        rows.append(sizes | means.pop("scores") | means)
        start = end
    return {"by_lead": rows}


def farthest_km(groups: Sequence[Record]) -> float:
    """Return how far from training data the farthest value lay."""
    return max((group["farthest_km"] for group in groups), default=0.0)


def _bins(groups: Sequence[Record]) -> list[list[Record]]:
    bins: list[list[Record]] = []
    for power in sorted({group["power"] for group in groups}):
        if not bins or _count(bins[-1]) >= LEAST_IN_A_BIN:
            bins.append([])
        bins[-1] += [group for group in groups if group["power"] == power]
    if len(bins) > 1 and _count(bins[-1]) < LEAST_IN_A_BIN:
        bins[-2:] = [bins[-2] + bins[-1]]
    return bins


def _held_rows(labels: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    held = (labels != holdout.TRAINING) & (labels != holdout.UNUSED)
    return [array[held] for array in (labels, *arrays)]


def _count(groups: Sequence[Record]) -> int:
    return sum(group["count"] for group in groups)


def _mean(groups: Sequence[Record], *path: str) -> float | list[float]:
    values: list[Any] = [reduce(getitem, path, group) for group in groups]
    counts = [group["count"] for group in groups]
    return np.average(values, axis=0, weights=counts).tolist()


def _all(groups: Sequence[Record]) -> dict[str, Any]:
    names = [NEAREST, IN_TIME, PERSISTENCE, CLIMATOLOGY]
    names = [name for name in names if all(name in group["baselines"] for group in groups)]
    return {
        "scores": {key: _mean(groups, "scores", key) for key in SCORES},
        "baselines": {
            name: {key: _mean(groups, "baselines", name, key) for key in ("mse", "mae")}
            for name in names
        },
    }
