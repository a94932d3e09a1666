"""One model on one scene: fit, score, refit and write its grid."""

from __future__ import annotations

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msss.errors import InputError
from msss.model.estimator import MSSS
from msss.pipeline.map_grid import MapGrid
from msss.pipeline.metadata import provenance
from msss.pipeline.sample import Sample
from msss.pipeline.validation import validate
from msss.report.frame import Raster
from msss.runtime.progress import Progress

if TYPE_CHECKING:
    from msss.config import Config


@dataclass(frozen=True)
class Mapped:
    """A model whose grid is written, with its entry for summary.json and its pictures."""

    model: MSSS
    record: dict[str, Any]
    pictures: dict[str, Raster]


def check_models(config: Config) -> None:
    """Refuse a wrong argument of any model before data are read."""
    for name in config.models:
        with _naming(name):
            MSSS(**config.model_arguments(name)).check_arguments()


def map_model(
    config: Config, name: str, sample: Sample, cells: MapGrid, path: Path, progress: Progress
) -> Mapped:
    """Fit the config's model `name`, score it, and write its grid to `path`."""
    arguments = config.model_arguments(name)
    arguments["bounds"] = arguments["bounds"] or sample.design.bounds

    def fit(verb: str, training_only: bool) -> MSSS:
        gc.collect()  # an earlier fit's task graphs hold arrays in reference cycles
        with _naming(name):
            return MSSS(**arguments).fit(
                *sample.arrays(training_only),
                covariate_names=sample.design.names,
                progress=lambda stage: progress(f"{verb} {name}: {stage}"),
            )

    start = time.perf_counter()
    model = fit("Fitting", training_only=True)
    seconds = time.perf_counter() - start
    progress(f"Scoring {name}")
    validation = validate(model, sample)
    if sample.refits:
        del model  # two posteriors at once would double the memory
        model = fit("Refitting", training_only=False)
    model.metadata_.update(sample.design.metadata())

    attrs = grid_attributes(config, name, sample.design.attrs)
    pictures = cells.write(model, path, attrs, lambda total: progress(f"Mapping {name}", total))
    effects = zip(sample.design.names, model.covariate_effects_, strict=True)
    record = {
        "unselected": model.unselected,
        "knots": round(float(model.n_knots_), 6),
        "depth": round(float(model.depth_), 6),
        "iterations": int(model.n_iter_),
        "converged": bool(model.converged_),
        "seconds": round(seconds, 3),
        "noise_sd": float(model.noise_sd_),
        "transform": arguments["target_transform"],
        "covariates": {
            covariate: {key: float(row[key]) for key in row.dtype.names}
            for covariate, row in effects
        },
    }
    return Mapped(model, record | validation, pictures)


def grid_attributes(config: Config, name: str, field: dict[str, Any]) -> dict[str, Any]:
    """Return the global attributes of a model's grid, for a `field` as `msss.read` describes it."""
    own = {"model": name, "model_arguments": config.model_arguments(name), "seed": config.seed}
    return provenance(field, config.title) | own


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Model {name!r}: {error}") from None
