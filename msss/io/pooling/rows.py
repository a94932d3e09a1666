"""Comparing the rows of tables, and other lists of points, that share a place and a time."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from msss.errors import InputError, listing
from msss.geo.sphere import unit_vectors
from msss.io.field import Field
from msss.io.opening.opener import OpenedInput
from msss.io.pooling.pairs import LOOSE, ON_PURPOSE, OVERLAP, SAME_PLACES, Pairs, refusal
from msss.io.scene import Scene
from msss.io.slices import ChoiceNeededError
from msss.io.tables.catalog import TableCatalog, date_columns
from msss.io.tables.cells import as_text, is_blank, name_words
from msss.io.timeline import TimeStep

# How many rows are compared, by how many labels of a column, and how many of one place.
_ROWS, _MOST_LABELS, _MOST_REPEATS = 50_000, 30, 8
_SENSOR = r"source|sensor|satellite|platform|instrument|product|spacecraft|mission"
_ELEMENT, _UNIT = r"element|parameter|pollutant", r"units?|uom"
_VERTICAL = r"depth|z|alt(itude)?|height|level|lev|pres(sure)?"
_KIND = rf"{_ELEMENT}|{_UNIT}|{_VERTICAL}|variable|band"
_PHYSICAL_UNIT = r".*[°/%].*|deg.*|[cfk]|celsius|fahrenheit|kelvin|[ckm]?m|in|ft|[hk]?pa|pp[mb]v?"
#: For each list of points, its steps with the numbers of their moments.
Lists = dict[Scene, list[tuple[int, TimeStep]]]
#: For each input, the number of its source, or of each row's.
Sources = Sequence[int | np.ndarray]


def compare_rows(lists: Lists, opened: Sequence[OpenedInput], sources: Sources) -> None:
    """Compare the rows that share a place and a time: by each column, by input, and by order."""
    rows, labels = _repeated_rows(lists, sources)
    if rows.empty:
        return
    who = listing([opened[number].label for number in rows.input.unique()], 4)
    # A column that follows from the value, as a class does, differs at few of the places.
    most = rows.key[rows.key.duplicated()].nunique() / 3
    for name in sorted(labels, key=_plainness):
        is_vertical = _is_named(name, _VERTICAL)
        for (one, two), pairs in _by_label(rows, labels[name], is_vertical):
            is_common = len(pairs.first) >= most or _is_named(name, _KIND)
            if is_common and pairs.disagreement() > OVERLAP:
                raise ChoiceNeededError(
                    f"{who}: the rows whose {name!r} is {one} and {two} have the same places and "
                    f"times, but are not one field: {pairs.in_words()}. "
                    f"{_choose(name, [one, *labels[name].dropna().unique()])} If the column tells "
                    f"the time, write it as dates; if the sensor, give it as source (--source). "
                    f"{ON_PURPOSE}"
                )
    for numbers, pairs in _by_label(rows, rows.input, limit=math.inf):
        if pairs.disagreement() > SAME_PLACES:
            first, second = (opened[int(number)] for number in numbers)
            shared = {step.time for step in first.steps} & {step.time for step in second.steps}
            time = min(shared, default="")
            raise refusal(first, second, time, pairs)
    for _, pairs in _by_label(rows, rows.groupby("key").cumcount().clip(upper=_MOST_REPEATS)):
        if pairs.ordered().disagreement() > LOOSE:
            by_key = labels.groupby(rows.key).nunique().max()
            varying = listing([*map(repr, by_key.index[by_key > 1])], 6) or "no other column"
            raise ChoiceNeededError(
                f"{who}: rows that differ in {varying} have the same places and times, but are not "
                f"one field: {pairs.in_words()}. Give the rows their dates, or choose one kind "
                f"with where (--where COLUMN=VALUE). {ON_PURPOSE}"
            )


def _choose(column: str, cells: Iterable[str]) -> str:
    first, *_ = kinds = [*dict.fromkeys(cells)]
    return (
        f"Choose one kind, as in where={{{column!r}: {first!r}}} (--where "
        f"{shlex.quote(f'{column}={first}')}), from: {listing(kinds, 12)}."
    )


def _plainness(column: str) -> tuple[bool, bool]:
    """Sort first the columns that a user would choose rows by."""
    return not _is_named(column, _KIND), _is_named(column, _UNIT)


def _is_named(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in name_words(name))


def refuse_mixed_quantities(fields: Iterable[Field]) -> None:
    """Refuse rows that say they are of several elements or units, wherever they lie."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for field in fields:
        cells = field.catalog.table.cells if isinstance(field.catalog, TableCatalog) else {}
        for name in cells:
            is_kind = re.fullmatch(f"{_ELEMENT}|{_UNIT}", name.casefold())
            if is_kind and name not in field.catalog.variables:
                has_value = np.isfinite(field.values(slice(None)))
                kinds = as_text(cells[name][has_value].drop_duplicates())
                found[name] |= {kind.casefold(): kind for kind in kinds[~is_blank(kinds)]}
    for name in sorted(found, key=_plainness):
        # A unit may as well be a district or an instrument.
        are_units = all(re.fullmatch(_PHYSICAL_UNIT, kind) for kind in found[name])
        if len(found[name]) > 1 and (are_units or not _is_named(name, _UNIT)):
            raise ChoiceNeededError(
                f"The rows differ in the column {name!r}, so they are not one field. "
                f"{_choose(name, found[name].values())} {ON_PURPOSE}"
            )


def _repeated_rows(lists: Lists, sources: Sources) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a sample of the valid rows that share their `key`, and their other columns.

    The key stands for the place, the time, and any sensor or covariate that tells rows apart.
    """
    stride = sum(scene.size for scene in lists) // (4 * _ROWS) + 1
    samples = {}
    for scene, steps in lists.items():
        with suppress(InputError):  # it is reported with its date
            samples[scene] = _sampled_keys(scene, steps, stride, sources)
    keys = pd.concat([pd.Series([], dtype="u8"), *(sample.key for sample in samples.values())])
    repeated = keys[keys.duplicated()].unique()[: _ROWS // 2]
    rows, labels = [], []
    for scene, sample in samples.items() if len(repeated) else ():
        chosen = sample.index[sample.key.isin(repeated)].to_numpy()
        part = replace(scene, rows=chosen, covariates={}, error=())
        with suppress(InputError):
            for obs in map(part.read, part.tiles()) if part.size else ():
                values = {name: obs.columns[name] for name in ("lon", "lat", "value")}
                rows.append(sample.loc[obs.row].assign(**values))
                labels.append(_labels(scene, np.asarray(obs.row)))
    if not rows:
        return pd.DataFrame(), pd.DataFrame()
    return pd.concat(rows, ignore_index=True), pd.concat(labels, ignore_index=True)


def _sampled_keys(
    scene: Scene, steps: list[tuple[int, TimeStep]], stride: int, sources: Sources
) -> pd.DataFrame:
    """Return about one in `stride` of a list's rows, such that those of one key stay together."""
    catalog, (lon, lat) = scene.field.catalog, scene.field.grid.lonlat()
    moments = np.full(scene.size, -1)
    for number, step in steps:
        moments[slice(None) if step.rows is None else step.rows] = number
    mixed = np.floor(lon * 7919.3 + lat * 104_729.7) + moments
    rows = np.flatnonzero((moments >= 0) & (mixed % stride == 0))
    parts = [lon[rows].round(6) + 0.0, lat[rows].round(6) + 0.0, moments[rows]]
    parts.append(np.broadcast_to(sources[steps[0][1].input], scene.size)[rows].astype(int))
    distinguishing = [samplers[0].field for samplers in scene.covariates.values()]
    distinguishing += [scene.satellite] if isinstance(scene.satellite, Field) else []
    parts += [field.values(slice(None), rows) for field in distinguishing]
    if isinstance(catalog, TableCatalog):
        cells = catalog.table.cells
        sensors = [name for name in cells if _is_named(name, _SENSOR)]
        named = (cells[name] for name in sensors if name not in catalog.variables)
        parts += [as_text(column.iloc[rows]).to_numpy() for column in named]
    keys = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(parts))), index=False)
    known = {"key": keys.to_numpy(), "moment": moments[rows], "input": steps[0][1].input}
    return pd.DataFrame(known, rows)


def _labels(scene: Scene, rows: np.ndarray) -> pd.DataFrame:
    """Return, at some rows, the columns that are not the field, its places or its times."""
    field, catalog = scene.field, scene.field.catalog
    places = field.grid.places
    taken = [field.variable.name, *((places.x.name, places.y.name) if places else ())]
    taken += [sampler.field.variable.name for sampler in scene.error]
    if isinstance(catalog, TableCatalog):
        cells = catalog.table.cells.iloc[rows].drop(columns=[*taken, *date_columns(catalog)])
    else:
        others = [item for item in catalog.variables.values() if item.dims == field.grid.dims]
        cells = pd.DataFrame({v.name: v.values()[rows] for v in others if v.name not in taken})
    return pd.DataFrame({name: as_text(cells[name]).to_numpy() for name in cells}, range(len(rows)))


def _by_label(
    rows: pd.DataFrame, labels: pd.Series, is_vertical: bool = False, limit: float = _MOST_LABELS
) -> Iterator[tuple[tuple[str, str], Pairs]]:
    """Yield the commonest label with each other, and their rows' values where both have one.

    Of many heights or depths, the least and the greatest at each place are compared.
    """
    counts = labels.value_counts(sort=False).sort_values(ascending=False, kind="stable")
    if len(counts) <= limit:
        sides = {label: part.drop_duplicates("key") for label, part in rows.groupby(labels)}
        choices = [
            ((counts.index[0], label), sides[counts.index[0]], sides[label])
            for label in counts.index[1:]
        ]
    elif is_vertical and (heights := pd.to_numeric(labels, errors="coerce").dropna()).size:
        ends = heights.groupby(rows.key).agg(["idxmin", "idxmax"]).query("idxmin != idxmax")
        choices = [
            ((labels[low], labels[high]), rows.loc[ends["idxmin"]], rows.loc[ends["idxmax"]])
            for low, high in ends.values[:1]
        ]
    else:
        return
    for names, first, second in choices:
        both = first.merge(second[["key", "value"]], on="key")
        # Any two places of one time are nearer than two times.
        places = np.column_stack([unit_vectors(both.lon, both.lat), 4.0 * both.moment])
        pairs = Pairs(places, both.value_x.to_numpy(), both.value_y.to_numpy())
        yield (str(names[0]), str(names[1])), pairs
