"""The model file of a `Mapper`. With several bands, each fit's records have a prefix."""

import os
from collections.abc import Iterator

from msss.errors import InputError
from msss.mapping import stored
from msss.mapping.bands.fitted import Fitted, FittedBands
from msss.mapping.bands.split import BandNames
from msss.mapping.options import Settings
from msss.model.estimator import MSSS
from msss.predict.field import FittedField
from msss.runtime import compiled, parallel
from msss.runtime.cache import Cache
from msss.runtime.records import FilePart, ModelFile, Record, write_records

_CHANGING = ("fits", "mapper", "covers")


def save(settings: Settings, fitted: Fitted, path: str | os.PathLike) -> None:
    """Write a field or some bands, and the settings that would fit them again."""
    fields = dict(_by_prefix(fitted)) if isinstance(fitted, FittedBands) else {"": fitted}
    for field in fields.values():
        field.refuse_overwrite(path)
    kept = {prefix: stored.copyable(field) for prefix, field in fields.items()}

    def records() -> Iterator[tuple[str, Record]]:
        last = []  # what an update changes comes last, to be written over
        for prefix, field in fields.items():
            for name, record in stored.records(settings, field, kept[prefix]):
                if name in _CHANGING:
                    last.append((prefix + name, record))
                else:
                    yield prefix + name, record
        yield from last
        if isinstance(fitted, FittedBands):
            counts = [*map(len, fitted.further.values())]
            yield "bands", fitted.bands.to_record() | {"further": counts}

    first = next(iter(fields.values()))
    base = first.fit.cache.file.whole if first.fit.cache.file else None
    copied = {prefix + name for prefix, names in kept.items() for name in names}
    write_records(path, records(), bool(first.description.get("synthetic")), base, copied)


def read(path: str | os.PathLike) -> tuple[Settings, Fitted] | MSSS:
    """Return what `save` wrote, or the estimator that `MSSS.save` did."""
    wait_for_numba = parallel.meanwhile(compiled.start_numba)
    try:
        with (file := ModelFile(path)).checked():
            return _bands(file) if "bands" in file.names else stored.read(file)
    finally:
        wait_for_numba()


def read_mapper(path: str | os.PathLike) -> tuple[Settings, Fitted]:
    """Like `read`, for a model that must lie on the Earth."""
    if isinstance(saved := read(path), MSSS):
        raise InputError(
            f"{path} was fitted to bare arrays, so it does not know where on the Earth it "
            "lies. Open it with msss.load, and call its predict method."
        )
    return saved


def _by_prefix(fitted: FittedBands) -> Iterator[tuple[str, FittedField]]:
    for band, name in enumerate(fitted.alone):
        for number, field in enumerate([fitted.alone[name], *fitted.further[name]]):
            yield f"{band}.{number}/", field


def _bands(file: ModelFile) -> tuple[Settings, FittedBands]:
    record = file.read("bands")
    whole = FittedBands(BandNames(record["labels"], record["dimension"]))
    for band, (name, count) in enumerate(zip(whole.bands.names, record["further"], strict=True)):
        parts = (FilePart(file, f"{band}.{number}/") for number in range(count + 1))
        (settings, alone), *further = (stored.from_records(Cache(part)) for part in parts)
        whole.alone[name], whole.further[name] = alone, [field for _, field in further]
    return settings, whole
