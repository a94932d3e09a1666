"""Scores on the held-out observations: overall, by kind of hold-out and by distance to data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from msss import scores
from msss.io.dates import Date, Observations
from msss.mapping import holdout
from msss.mapping.fits import DateFit
from msss.runtime.chunks import Chunks

LEVELS = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99]
SCORES = ("mse", "mae", "crps", "interval_score", "coverage")
# Distance classes double in width; the first holds everything nearer than about a metre.
_NEAREST_CLASS = -10


def score(fit: DateFit | None, split: holdout.Split, date: Date, training: Date) -> dict[str, Any]:
    """Return the `scores`, `holdouts` and `by_distance` of a date's fit to its `training` part."""
    groups = [*_groups(fit, split, date.read(), training.read())] if fit else []
    holdouts = {}
    for name, label in holdout.KINDS.items():
        if members := [group for group in groups if group["label"] == label]:
            holdouts[name] = {
                "observations": _count(members),
                "scores": _scores(members),
                "calibration": {"levels": LEVELS, "coverage": _mean(members, "calibration")},
            }
    by_distance = []
    for power in sorted({group["power"] for group in groups}):
        members = [group for group in groups if group["power"] == power]
        edges = {"from_km": 2.0 ** (power - 1) * (power > _NEAREST_CLASS), "to_km": 2.0**power}
        sizes = {"mean_km": _mean(members, "km"), "observations": _count(members)}
        by_distance.append(edges | sizes | _scores(members))
    overall = _scores(groups) if groups else None
    return {"scores": overall, "holdouts": holdouts, "by_distance": by_distance}


def _groups(
    fit: DateFit, split: holdout.Split, obs: Observations, training: Observations
) -> Iterator[dict[str, Any]]:
    """Score the points of each chunk, kind of hold-out and distance class as one group."""
    if training.count in (0, obs.count):
        return
    chunks = Chunks.of(split.labels(obs), *obs.columns.values())
    for labels, *columns in chunks.stream(_held_out_rows):
        at = dict(zip(obs.columns, columns, strict=True))
        if not len(y := at["value"]):
            continue
        predictive = fit.predictive(at, at["error"] ** -2 if "error" in at else None)
        km = training.footprint.distance_km(at["lon"], at["lat"])
        powers = np.ceil(np.log2(np.maximum(km, 2.0**_NEAREST_CLASS))).astype(int)
        for label in np.unique(labels):
            for power in np.unique(powers[labels == label]):
                members = (labels == label) & (powers == power)
                part, truth = predictive[members], y[members]
                yield scores.summarize(part, truth) | {
                    "calibration": scores.calibration(part, truth, LEVELS),
                    "label": label,
                    "power": int(power),
                    "km": km[members].mean(),
                    "count": len(truth),
                }


def _held_out_rows(labels: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    held = labels != holdout.TRAINING
    return [array[held] for array in (labels, *arrays)]


def _count(groups: list[dict]) -> int:
    return sum(group["count"] for group in groups)


def _mean(groups: list[dict], key: str) -> Any:
    counts = [group["count"] for group in groups]
    return np.average([group[key] for group in groups], axis=0, weights=counts).tolist()


def _scores(groups: list[dict]) -> dict[str, float]:
    return {name: _mean(groups, name) for name in SCORES}
