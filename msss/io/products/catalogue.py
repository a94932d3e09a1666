"""Reading and checking the catalogue of products, and the user's additions to it."""

import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, get_args, get_origin

from msss.errors import InputError, unknown_name
from msss.io.cf.no_data import parse_missing
from msss.io.rules import parse_rules

BUILT_IN = Path(__file__).with_name("catalogue.toml")
DATE_WORDS = ("name", "middle", "nearest midnight")
_KINDS = {str: "text in quotes", float: "a number", int: "a whole number"}


@dataclass(frozen=True, eq=False)
class LayerEntry:
    """What is known of the layers whose names end in the pattern `name`, or of every layer."""

    name: str = ""
    scale: float = 0.0
    offset: float = 0.0
    units: str = ""
    divisor_from: float = 0.0
    codes: list[object] = field(default_factory=list)
    attributes: dict[str, object] = field(default_factory=dict)
    attributes_from: dict[str, list[str]] = field(default_factory=dict)
    meanings: str = ""
    mask: int = 0
    bit_meanings: str = ""
    good: str = ""
    usable: str = ""

    def __post_init__(self) -> None:
        groups = _compiled("name", self.name).groups
        if any(isinstance(code, str) for code in parse_missing(self.codes)):
            raise InputError(f"codes is {self.codes}. Give numbers, or ranges such as '250..255'.")
        if self.usable and not self.good:
            raise InputError("It has a rule for usable but none for good. Add one.")
        if (self.offset or self.units) and not self.scale:
            raise InputError("offset and units go with a scale. Add one, if only scale = 1.")
        for rule in filter(None, (self.good, self.usable)):
            for test in parse_rules([rule]).leaves():
                if not test.layer:
                    raise test.place.error("Name the layer, as in 'QA is 0'.")
                if any(int(number) > groups for number in re.findall(r"\{(\d+)\}", test.layer)):
                    raise test.place.error(f"The name {self.name!r} has no such group.")


@dataclass(frozen=True, eq=False)
class Product:
    """One entry of the catalogue. docs/products.md describes its keys."""

    title: str = ""
    source: str = ""
    names: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    variables: str = ""
    code: str = ""
    main: str = ""
    date: list[str] = field(default_factory=list)
    time_dimension: str = ""
    satellite_longitude: list[str] = field(default_factory=list)
    aliases: dict[str, list[str]] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    layers: list[LayerEntry] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not (self.names or self.attributes or self.variables):
            raise InputError(
                "Nothing says how to recognise it. Add names, attributes or variables."
            )
        for key in ("names", "variables", "code", "main", "time_dimension"):
            _compiled(key, getattr(self, key))
        for key, text in self.attributes.items():
            _compiled(f"attributes.{key}", text)
        for source in self.date:
            if source not in DATE_WORDS and not re.search(r"\{.+\}", source):
                raise unknown_name("date", source, [*DATE_WORDS, "{ATTRIBUTE}"])


Entry = TypeVar("Entry", Product, LayerEntry)


def user_catalogues() -> list[str]:
    """Return the files that the environment variable MSSS_PRODUCTS names."""
    paths = filter(None, os.environ.get("MSSS_PRODUCTS", "").split(os.pathsep))
    return [os.path.abspath(os.path.expanduser(path)) for path in paths]


def catalogue() -> dict[str, Product]:
    """Return every entry by its key. The user's come first, and replace those of the same key."""
    entries: dict[str, Product] = {}
    for path in (*map(Path, user_catalogues()), BUILT_IN):
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read the product catalogue {path}: {error.strerror}. Check MSSS_PRODUCTS."
            ) from None
        entries |= {key: item for key, item in _parsed(path, content).items() if key not in entries}
    return entries


@lru_cache(maxsize=16)
def _parsed(path: Path, content: bytes) -> dict[str, Product]:
    try:
        tables = tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(
            f"The product catalogue {path} is not TOML in UTF-8: {error}. Write `key = value` "
            "under a heading such as [my-product], with patterns in single quotes."
        ) from None
    if not tables:
        raise InputError(f"The product catalogue {path} has no entries. Check MSSS_PRODUCTS.")
    return {key: _entry(Product, table, f"{path}, [{key}]") for key, table in tables.items()}


def _entry(kind: type[Entry], table: object, where: str) -> Entry:
    if not isinstance(table, dict):
        raise InputError(f"{where}: {table!r} is no entry. Put keys under a heading, as in [name].")
    types = kind.__annotations__
    if kind is Product and isinstance(layers := table.get("layers"), list):
        numbered = enumerate(layers, start=1)
        layers = [_entry(LayerEntry, layer, f"{where}, layer {at}") for at, layer in numbered]
        table = table | {"layers": layers}
    try:
        for key, value in table.items():
            if key not in types:
                raise unknown_name("key", key, types)
            if not _is_a(value, types[key]):
                raise InputError(f"{key} is {value!r}, but should be {_in_words(types[key])}.")
        return kind(**table)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _is_a(value: object, kind: type) -> bool:
    if container := get_origin(kind):
        items = value.values() if isinstance(value, dict) else value
        if not (isinstance(value, container) and isinstance(items, Iterable)):
            return False
        return all(_is_a(item, get_args(kind)[-1]) for item in items)
    return isinstance(value, int | float if kind is float else kind) and not isinstance(value, bool)


def _in_words(kind: type) -> str:
    if kind == list[LayerEntry]:
        return "given under headings in double brackets, as in [[name.layers]]"
    if get_origin(kind) is dict:
        value = '["a", "b"]' if get_origin(get_args(kind)[1]) else '"text"'
        return f"a table, as in {{key = {value}}}"
    return _KINDS.get(kind, 'a list, as in ["a", "b"]')


def _compiled(key: str, pattern: str) -> re.Pattern[str]:
    try:
        # In brackets, as it is used within longer patterns.
        re.compile(pattern, re.IGNORECASE)
        return re.compile(f"(?:{pattern})", re.IGNORECASE)
    except re.error as error:
        raise InputError(
            f"{key} is {pattern!r}, which is no regular expression: {error}."
        ) from None
