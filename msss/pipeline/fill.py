"""`msss.fill` and `msss fill`: a complete field, with uncertainty, on the input's own grid."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import clone

from msss.errors import InputError
from msss.io import refuse_overwrite, removed_counts, write_grid
from msss.io.cf.coordinates import NoCoordinatesError
from msss.io.cf.mappings import find_mapping, mapping_attributes
from msss.io.formats.arrays import as_dataset
from msss.io.formats.tables import is_table, load_table, write_table
from msss.io.grid import check_size
from msss.io.observations import open_inputs
from msss.io.writer import storable
from msss.model.estimator import MSSS
from msss.pipeline.fill_model import GapFiller
from msss.pipeline.fill_points import map_of_points
from msss.pipeline.predict_blocks import Blocks, gather
from msss.runtime.progress import Progress, quiet

MAX_CELLS_IN_MEMORY = 100_000_000


def fill(
    data: xr.DataArray | xr.Dataset,
    variable: str | None = None,
    *,
    region: Any = None,
    mask: Any = None,
    max_distance_km: float | None = None,
    covariates: Iterable[Any] = (),
    error: Any = None,
    transform: str | None = None,
    random_state: Any = None,
    model: MSSS | None = None,
    **reading: Any,
) -> xr.Dataset:
    """Fill the gaps of a field, with uncertainty.

    Parameters
    ----------
    data : xarray.DataArray or xarray.Dataset
        The field, with NaN in its gaps. A Dataset also brings the field's quality flags. An array
        that does not say where on the Earth it lies is filled in the plane of its last two axes.
    variable : str, optional
        The field, in a Dataset that has several.
    region : str, path or sequence, optional
        As in `msss.read`. Cells outside it are neither fitted nor filled.
    mask : xarray.DataArray or str, optional
        The same for cells where this is zero, False or NaN.
    max_distance_km : float, optional
        Leave the gaps that are farther than this from an observation.
    covariates : list of xarray.DataArray or str, optional
        Named arrays on the same grid, or names as in `msss.read`.
    error : xarray.DataArray or str, optional
        Each pixel's standard error. It is weighted by 1 / error².
    transform : {"log", "logit"}, optional
        Fit on this scale, for a skewed or bounded field.
    random_state : int, optional
        If omitted, a seed is drawn and recorded in the attribute ``seed``.
    model : MSSS, optional
        An estimator whose arguments to use.
    **reading
        `keep`, `quality`, `time`, `level`, `crs` and `missing`, as in `msss.read`.

    Returns
    -------
    xarray.Dataset
        With the dimensions, coordinates and units of `data`: ``filled`` (the observed values, and
        the mean in the gaps), ``mean``, ``sd``, ``lower`` and ``upper`` (95%, for a new
        observation), ``sd_field`` (without noise) and ``distance_to_data`` (km).

    Examples
    --------
    >>> lon, lat = np.linspace(10, 20, 40), np.linspace(40, 45, 20)
    >>> field = xr.DataArray(np.sin(lon) + lat[:, None], coords={"lat": lat, "lon": lon})
    >>> result = fill(field.where(abs(field.lon - 15) > 0.3), random_state=0)
    >>> bool(result.filled.notnull().all())
    True
    """
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise InputError(
            f"fill takes an xarray DataArray or Dataset, not {type(data).__name__}. Open a file "
            "with xarray.open_dataset, or wrap an array in xarray.DataArray."
        )
    dataset = as_dataset(data).copy()
    if isinstance(data, xr.DataArray):
        variable = str(next(iter(dataset.data_vars)))
    alone = isinstance(covariates, str | os.PathLike | Mapping | xr.DataArray)
    options = {
        "region": region,
        "mask": _attach(dataset, mask, "mask"),
        "error": _attach(dataset, error, "standard_error"),
        "covariates": [
            _attach(dataset, item, f"covariate_{number}")
            for number, item in enumerate([covariates] if alone else covariates, start=1)
        ],
        **reading,
    }
    try:
        inputs, on_earth = open_inputs(dataset, variable, **options), True
    except NoCoordinatesError:
        if region is not None or max_distance_km is not None or len(dataset.dims) < 2:
            raise
        inputs, on_earth = open_inputs(_on_equator(dataset, variable), variable, **options), False
    grid = inputs.scenes[0].field.grid
    remedy = "Use the command `msss fill`, which streams to a file."
    check_size(grid.shape[0], math.prod(grid.shape[1:]), remedy, MAX_CELLS_IN_MEMORY)

    filler = GapFiller(inputs, _estimator(model, transform, random_state), max_distance_km)
    target, observed = filler.own_pixels()
    arrays = gather(grid, lambda rows: filler.fill(target, rows, observed(rows)))
    if not on_earth:
        del arrays["distance_to_data"]
    return _like_input(dataset, filler, arrays, reading.get("crs"))


def fill_files(
    paths: Any,
    out: str | os.PathLike,
    *,
    max_distance_km: float | None = None,
    spacing_km: float | None = None,
    transform: str | None = None,
    seed: int | None = None,
    progress: Progress = quiet,
    **reading: Any,
) -> str:
    """Fit all the inputs, write the first one with its gaps filled, and return a summary in words.

    `out` is a .nc, .zarr or .tif. Points are then mapped on a grid of `spacing_km`, while a .csv
    or .parquet keeps a table's own rows. `reading` holds the options of `msss.read`.
    """
    inputs = open_inputs(paths, **reading)
    refuse_overwrite(out, inputs.files)
    field, to_table = inputs.scenes[0].field, is_table(str(out))
    to_map = len(field.grid.dims) == 1 and not to_table
    if to_table and not field.catalog.is_table:
        raise InputError(
            f"Cannot write {field.catalog.label} as a table. End {out} in .nc or .tif."
        )
    if spacing_km is not None and not to_map:
        raise InputError(
            f"spacing_km is only for a map of points: {field.catalog.label} is filled at its own "
            "places. Leave it out, or choose a grid with `msss run`."
        )
    filler = GapFiller(inputs, _estimator(None, transform, seed), max_distance_km, progress)
    target, observed = map_of_points(filler, spacing_km) if to_map else filler.own_pixels()

    def fill_rows(rows: slice) -> Blocks:
        return filler.fill(target, rows, observed(rows))

    if to_table:
        write_table(out, load_table(inputs.files[0]), gather(target.grid, fill_rows))
    else:
        # float32 would round the observed values, and the mean of a field stored more finely.
        exact = (
            ["filled", "mean", "lower", "upper"]
            if field.variable.dtype.itemsize > 4
            else ["filled"]
        )
        with write_grid(
            out,
            target.grid,
            filler.variables,
            attrs=filler.attrs,
            dtypes=dict.fromkeys(exact, "f8"),
        ) as output:
            blocks = list(target.grid.row_blocks())
            for rows in blocks:
                output.write(rows, fill_rows(rows))
                progress("Filling", len(blocks))
    return "\n".join([*_summary(filler), f"Wrote {out}"])


def _estimator(model: MSSS | None, transform: str | None, random_state: Any) -> MSSS:
    given = {"target_transform": transform, "random_state": random_state}
    model = MSSS() if model is None else clone(model)
    return model.set_params(**{key: value for key, value in given.items() if value is not None})


def _attach(dataset: xr.Dataset, layer: Any, role: str) -> Any:
    """Put an array into the dataset and return its name there. Names pass through."""
    if isinstance(layer, np.ndarray):
        raise InputError(
            f"The {role} is a bare array. Give a DataArray with the field's dimensions."
        )
    if not isinstance(layer, xr.DataArray):
        return layer
    try:
        xr.align(dataset, layer, join="exact", copy=False)
    except ValueError:
        raise InputError(
            f"The {role} is not on the field's grid. Put it there first, as with "
            "its interp_like method, or give it as FILE:VARIABLE."
        ) from None
    name = role if layer.name is None or layer.name in dataset.variables else str(layer.name)
    while name in dataset.variables:
        name += "_"
    dataset[name] = layer.variable
    return name


def _on_equator(dataset: xr.Dataset, variable: str | None) -> xr.Dataset:
    """Place a plane on a patch of the equator so small that its shape does not change."""
    template = dataset[variable] if variable in dataset else max(dataset.values(), key=np.ndim)
    dims = [dim for dim in template.dims if dim != "time" and template.sizes[dim] > 1][-2:]
    if len(dims) < 2:
        raise InputError(
            f"The array has the shape {template.shape}. To fill a line, use msss.MSSS."
        )
    axes = [template[dim].values for dim in dims]
    if any(axis.dtype.kind not in "iuf" for axis in axes):
        axes = [np.arange(len(axis)) for axis in axes]
    side = max(np.ptp(axis.astype(float)) for axis in axes)
    return dataset.assign_coords(
        {
            dim: (dim, (axis - float(axis.min())) / side, {"units": units})
            for dim, axis, units in zip(dims, axes, ("degrees_north", "degrees_east"), strict=True)
        }
    )


def _like_input(dataset: xr.Dataset, filler: GapFiller, arrays: Blocks, crs: Any) -> xr.Dataset:
    field = filler.scene.field
    places = field.grid.places
    dataset = dataset.set_coords([places.x.name, places.y.name] if places else [])
    template = dataset[field.variable.name].isel({dim: [at] for dim, at in field.index.items()})
    result = xr.Dataset(coords=template.coords, attrs=storable(filler.attrs))
    link = {}
    if crs is not None and field.grid.has_axes:
        link, result.coords["crs"] = (
            {"grid_mapping": "crs"},
            ((), 0, mapping_attributes(field.grid.crs)),
        )
    elif mapping := find_mapping(field.catalog, field.variable):
        attrs = {
            key: value
            for key, value in mapping.attrs.items()
            if key not in ("_FillValue", "coordinates")
        }
        link, result.coords[mapping.name] = {"grid_mapping": mapping.name}, ((), 0, attrs)
    for name, array in arrays.items():
        own = xr.Variable(field.grid.dims, array, filler.variables[name]).set_dims(template.dims)
        result[name] = own
        result[name].encoding = dict(link)
    return result


def _summary(filler: GapFiller) -> list[str]:
    counts, attrs = filler.counts, filler.attrs
    removed = ", ".join(
        f"{name} {count:,}" for name, count in removed_counts(filler.obs).items() if count
    )
    lines = [
        attrs["title"],
        f"Fitted {attrs['observations']:,} values (removed: {removed or 'none'}; "
        f"quality: {attrs['quality']}; seed {attrs['seed']}).",
        f"Filled {counts['filled']:,} places, up to {filler.farthest_km:,.1f} km from data"
        + (f", and kept {counts['observed']:,} observed values." if counts["observed"] else "."),
    ]
    reasons = {"far": "too far from data", "unknown": "without a covariate value"}
    lines += [
        f"Left {counts[key]:,} places {text}." for key, text in reasons.items() if counts[key]
    ]
    if counts["wild"]:
        low, high = filler.observed_range
        lines.append(
            f"{counts['wild']:,} filled values lie well outside the observed {low:.6g} to "
            f"{high:.6g}. To extrapolate less, give --max-distance-km or a smaller --region."
        )
    for name, effect in zip(filler.design.names, filler.model.covariate_effects_, strict=True):
        lines.append(
            f"Effect of {name}: {effect['mean']:.3g} "
            f"(95%: {effect['lower']:.3g} to {effect['upper']:.3g})."
        )
    return lines + filler.design.notes
