"""Choosing one level of a variable that has several."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from msss.errors import InputError, listing, unknown_name
from msss.io.variables import Catalog, Variable


class ChoiceNeededError(InputError):
    """An input holds several fields, times or levels, and none was chosen."""


class SeveralBandsError(ChoiceNeededError):
    """No band was chosen among the `values` of a `dimension`. `others` are the levels that were."""

    dimension: str
    values: list[float]
    others: dict


def choose_levels(
    catalog: Catalog, variable: Variable, dims: Sequence[str], level: object
) -> tuple[dict[str, int], str]:
    """Return the position along each of `dims` that `level` picks, and the choice in words.

    `level` is a coordinate value, a mapping from dimensions to values, or text such as "depth=5".
    A dimension without coordinates counts from 0.
    """
    label = f"{catalog.label}: {variable.base_name!r}"
    if level is not None and not dims:
        raise InputError(f"{label} has no levels to choose from. Leave level out.")
    if isinstance(level, str) and "=" in level:
        pairs = (item.partition("=") for item in level.split(","))
        level = {key.strip(): value for key, _, value in pairs}
    if not isinstance(level, Mapping):
        level = {} if level is None else {max(dims, key=lambda dim: variable.sizes[dim] > 1): level}
    for dim in set(level).difference(dims):
        raise InputError(f"{label}: {unknown_name('dimension', dim, dims)}")

    index, words = {}, []
    for dim in dims:
        wanted, size = level.get(dim), variable.sizes[dim]
        if wanted is None and size == 1:
            index[dim] = 0
            continue
        axis = catalog.find(dim, near=variable)
        values = axis.values() if axis and axis.sizes == {dim: size} else np.arange(size)
        number = np.nan if wanted is None else pd.to_numeric(wanted, errors="coerce")
        misses = np.abs(values - number)
        if not np.any(misses <= 1e-5 * abs(number)):
            problem = f"{size} levels" if wanted is None else f"no level {wanted!r}"
            kind = SeveralBandsError if dim.casefold() in ("band", "bands") else ChoiceNeededError
            error = (kind if wanted is None else InputError)(
                f"{label} has {problem} along {dim!r}. Choose one (level, as in "
                f"'{dim}={values[0]:g}') from: {listing([f'{value:g}' for value in values])}."
            )
            if isinstance(error, SeveralBandsError):
                error.dimension, error.values, error.others = dim, [*map(float, values)], {**level}
            raise error
        index[dim] = int(np.nanargmin(misses))
        words.append(f"{dim}={number:g}")
    return index, ", ".join(words)
