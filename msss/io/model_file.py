"""The fitted model as a NetCDF file of plain arrays and JSON. Nothing in it is ever executed.

Version 1 holds the estimator's arguments, the baseline, the lattice and the tree. A published
model adds its coefficients' mean and covariance. A default model adds its variances and its
training points, which are far smaller than its posterior; that is swept out again on first use.
"""

import json
import os
from dataclasses import fields
from typing import Any

import netCDF4
import numpy as np

import msss
from msss import priors
from msss.errors import InputError
from msss.kernels.grids import KnotGrids
from msss.kernels.lattice import Lattice
from msss.kernels.points import Chunks, Points
from msss.model.estimator import MSSS, records
from msss.model.fitting import Fit
from msss.model.predictive import Scale
from msss.model.training import Baseline
from msss.runtime.atomic import atomic_path
from msss.runtime.lock import NETCDF_LOCK
from msss.shrinkage.field import SweepField
from msss.shrinkage.variances import Variances
from msss.trees.field import TreeField
from msss.trees.fitting import Tree

FORMAT_VERSION = 1
_VERSION_ATTRIBUTE = "msss_model_format"


def save(model: MSSS, path: str | os.PathLike) -> None:
    """Write a fitted model. The file appears whole or not at all."""
    fit, field = model._fit, model._fit.field
    parts = {
        "scale": _state(fit.scale),
        "baseline": _state(fit.baseline),
        "tree": _state(fit.tree),
        "lattice": _state(field.lattice),
        "model": {
            "arguments": _arguments(model),
            "effects": model.covariate_effects_,
            "seed": model.seed_,
            "metadata": model.metadata_,
            "feature_names": list(getattr(model, "feature_names_in_", [])),
        },
    }
    if isinstance(field, TreeField):
        parts["tree_field"] = _state(field)
    else:
        parts["sweep_field"] = {"n_levels": field.n_levels, **field.variances._asdict()}
    with atomic_path(path) as temporary:
        with NETCDF_LOCK, netCDF4.Dataset(temporary, "w") as file:
            file.title = "A fitted msss model; open it with msss.load"
            file.source = f"msss {msss.__version__}"
            file.setncattr(_VERSION_ATTRIBUTE, FORMAT_VERSION)
            if model.metadata_.get("synthetic"):
                file.comment = "Fitted to SYNTHETIC data"
            for name, values in parts.items():
                _write_group(file.createGroup(name), values)
        # The lock is released between patches, whose tasks may have to read NetCDF themselves.
        for number, table in enumerate(field.tables() if isinstance(field, SweepField) else ()):
            with NETCDF_LOCK, netCDF4.Dataset(temporary, "a") as file:
                _write_array(file.createGroup("points"), f"patch_{number}", table)


def load(path: str | os.PathLike) -> MSSS:
    """Open a model written by `MSSS.save`, in this or any earlier release.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    MSSS
        Fitted, and giving the predictions of the model that was saved.
    """
    if not os.path.isfile(path):
        raise InputError(f"The model file {path} does not exist.")
    try:
        with NETCDF_LOCK, netCDF4.Dataset(os.path.abspath(path)) as file:
            _check_version(path, getattr(file, _VERSION_ATTRIBUTE, None))
            file.set_auto_maskandscale(False)
            parts = {name: _read_group(group) for name, group in file.groups.items()}
        return _rebuild(parts)
    except InputError:
        raise
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"The model file {path} is damaged or incomplete ({error}). Fit and save it again."
        ) from error


def _check_version(path: str | os.PathLike, version: Any) -> None:
    if version is None:
        raise InputError(f"{path} is not an msss model file. A run names those NAME.model.nc.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"The model file {path} has format version {version}, and this msss "
            f"({msss.__version__}) reads up to version {FORMAT_VERSION}. Upgrade msss."
        )


def _state(part: Any) -> dict[str, Any]:
    return {
        field.name: getattr(part, field.name) for field in fields(part) if field.name != "lattice"
    }


def _arguments(model: MSSS) -> dict[str, Any]:
    arguments = model.get_params(deep=False)
    for name in ("g_prior", "split_prior"):
        if isinstance(arguments[name], priors.GPrior | priors.ModelPrior):
            arguments[name] = arguments[name].spec()
    if isinstance(model.random_state, np.random.Generator | np.random.RandomState):
        arguments["random_state"] = model.seed_
    return arguments


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise InputError(f"{value!r} cannot be saved with a model. Keep to what JSON can hold.")


def _write_group(group: netCDF4.Group, values: dict[str, Any]) -> None:
    """Write arrays as variables, record arrays as subgroups, and all else as one JSON attribute."""
    plain = {name: value for name, value in values.items() if not isinstance(value, np.ndarray)}
    group.json = json.dumps(plain, default=_plain)
    for name, array in values.items():
        if name in plain:
            continue
        if not array.dtype.names:
            _write_array(group, name, array)
        for column in array.dtype.names or ():
            _write_array(group.createGroup(name), column, array[column])


def _write_array(group: netCDF4.Group, name: str, array: np.ndarray) -> None:
    axes = [group.createDimension(f"{name}_{axis}", size) for axis, size in enumerate(array.shape)]
    variable = group.createVariable(name, array.dtype, axes, fletcher32=True, fill_value=False)
    if array.size:
        variable[:] = array


def _read_group(group: netCDF4.Group) -> dict[str, Any]:
    values = json.loads(getattr(group, "json", "{}"))
    values |= {name: variable[:] for name, variable in group.variables.items()}
    for name, table in group.groups.items():
        values[name] = records(**_read_group(table))
    return values


def _rebuild(parts: dict[str, dict[str, Any]]) -> MSSS:
    lattice, baseline = Lattice(**parts["lattice"]), Baseline(**parts["baseline"])
    own, n_fixed = parts["model"], len(baseline.fit)
    field: TreeField | SweepField
    # Compiled kernels trust these sizes.
    if "tree_field" in parts:
        field = TreeField(lattice, **parts["tree_field"])
        size = len(field.keys) + n_fixed
        whole = field.mean.shape == (size,) and field.covariance.shape == (size * (size + 1) // 2,)
    else:
        points = Points(lattice, np.hstack(list(parts["points"].values())))
        n_levels = parts["sweep_field"].pop("n_levels")
        prior, place_noise, noise = variances = Variances(**parts["sweep_field"])
        field = SweepField(lattice, n_levels, Chunks([points]), variances)
        whole = (
            prior.shape == (KnotGrids(lattice, n_levels).size + n_fixed,)
            and place_noise.shape == noise.shape == lattice.shape(n_levels - 1)[::-1]
            and len(points.columns) == n_fixed + 1
        )
    if not whole:
        raise ValueError("its arrays do not agree in size")
    arguments: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in own["arguments"].items()
    }
    model = MSSS(**arguments)
    model.n_features_in_ = len(baseline.centre)
    if own["feature_names"]:
        model.feature_names_in_ = np.array(own["feature_names"], object)
    fit = Fit(Scale(**parts["scale"]), baseline, Tree(**parts["tree"]), field)
    model._adopt(fit, own["effects"], own["seed"], own["metadata"])
    return model
