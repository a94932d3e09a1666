"""`msss predict`: a saved model at a table's points or on a file's grid."""

import math
import os
from typing import Any

import numpy as np

from msss.errors import InputError
from msss.geo import get_region
from msss.io import expand_paths, refuse_overwrite, write_grid
from msss.io.field import describe, open_places
from msss.io.formats.tables import is_table, load_table, write_table
from msss.io.model_file import load
from msss.pipeline.design import Design
from msss.pipeline.metadata import predicted_variables, provenance
from msss.pipeline.predict_blocks import Blocks, Target, gather
from msss.runtime.progress import Progress, quiet


def predict_file(
    model_path: str | os.PathLike,
    out: str | os.PathLike,
    *,
    at: str | os.PathLike | None = None,
    like: str | os.PathLike | None = None,
    variable: str | None = None,
    group: str | None = None,
    crs: Any = None,
    region: Any = None,
    progress: Progress = quiet,
) -> str:
    """Predict from a model that `msss run` saved, and return a summary in words.

    Parameters
    ----------
    model_path : path
    out : path
        A .nc, .zarr or .tif; for a table of places also a .csv or .parquet, which keeps its rows.
    at, like : path or URL
        One of them: a table of places, or a file whose grid to use. It must hold any covariate
        that the model took from its own inputs.
    variable, group, crs, region
        As in `msss.read`. `variable` picks the grid in a file that has several.
    progress : callable, optional
        Called with the name of the stage after each step.
    """
    if (at is None) == (like is None):
        raise InputError("Say where to predict: either --at POINTS or --like GRID.")
    source, *others = expand_paths(str(at or like))
    if others:
        raise InputError(f"{at or like} matches {len(others) + 1} files. Name one.")
    if is_table(str(out)) and not is_table(source):
        raise InputError(f"Cannot write the grid of {source} as a table. End {out} in .nc or .tif.")
    model = load(model_path)
    if "design" not in model.metadata_:
        raise InputError(
            f"{model_path} was fitted to bare arrays, so it does not know where on the Earth it "
            "lies. Open it with msss.load, and call its predict method."
        )
    design, area = Design.from_metadata(model.metadata_), get_region(region)
    files: list[Any] = [
        model_path,
        source,
        area and area.file,
        *(item.file for item in design.covariates),
    ]
    refuse_overwrite(out, filter(None, files))

    places = open_places(describe(source), variable, group, crs)
    layers = {}
    for item in design.covariates:
        # A variable of that name beats the covariate's own file, which may have moved.
        names = [item.name] if item.file else [item.name, str(item.variable)]
        found = next(
            filter(None, (places.catalog.find(name, places.variable) for name in names)), None
        )
        if found and not item.is_viewing_geometry:
            layers[item.name] = places.sibling(found)
    target, predicted = Target(places.grid, area, covariates=layers), 0

    def predict(rows: slice) -> Blocks:
        nonlocal predicted
        blocks = target.predict(model, design, rows, *target.cells(rows))
        predicted += np.isfinite(blocks["mean"]).sum()
        if not predicted and rows.stop == places.grid.shape[0]:
            raise InputError(
                f"No place in {places.catalog.label} is on the Earth, in the region and supplied "
                "with every covariate. Check the region and the columns."
            )
        progress("Predicting")
        return blocks

    if is_table(str(out)):
        write_table(
            out, load_table(source), gather(places.grid, predict), design.attrs.get("synthetic")
        )
    else:
        with write_grid(
            out, places.grid, predicted_variables(design.attrs), attrs=provenance(design.attrs)
        ) as output:
            for rows in places.grid.row_blocks():
                output.write(rows, predict(rows))
    total = math.prod(places.grid.shape)
    lines = [f"Predicted {provenance(design.attrs)['title']} at {predicted:,} of {total:,} places."]
    if predicted < total:
        lines.append("The others are off the Earth, outside the region or short of a covariate.")
    return "\n".join([*lines, f"Wrote {out}"])
