"""Which entries of the catalogue apply to an input, and to each of its layers."""

import re
from collections.abc import Iterable

from msss.io.products.catalogue import LayerEntry, Product, catalogue
from msss.io.remote.paths import short_name
from msss.io.variables import Catalog, Variable

#: The attribute that holds a band's name in its product, where only the file's name gives that.
LAYER_NAME = "layer_name"
_NAMING_ATTRIBUTES = (
    *("shortname", "short_name", "localgranuleid"),
    *("product_name", "dataset_name", "title"),
)
_NO_NAME = r"(?i)band_?\d+|band_data|value|__xarray_dataarray_variable__"
# After a layer's name, these words make a file about that layer, as in NDSI_Snow_Cover_Basic_QA.
_ABOUT_A_LAYER = r"(?i)_(q[ac]|quality|flags?|class|count|std\w*|err(or)?|uncertainty|mask)(_|$)"


def recognise(catalog: Catalog) -> dict[str, Product]:
    """Return the entries that apply. Names and attributes are surer marks than layers are."""
    entries, attrs = catalogue(), all_attributes(catalog)
    names = _names(catalog, attrs)
    found = {
        key: product
        for key, product in entries.items()
        if (product.names and re.search(product.names, names, re.IGNORECASE | re.MULTILINE))
        or any(
            name.casefold() in attrs and re.search(text, str(attrs[name.casefold()]), re.IGNORECASE)
            for name, text in product.attributes.items()
        )
    }
    # A file that is named as one product is not another, whose layers it may share.
    is_named = any(product.variables for product in found.values())
    variables = [*catalog.variables.values(), *(catalog.origin or catalog).variables.values()]
    layers = "\n".join(name for item in dict.fromkeys(variables) for name in layer_names(item))
    return {
        key: product
        for key, product in entries.items()
        if key in found
        or (
            product.variables
            and not (is_named and product.names)
            and _ends_in(product.variables, layers)
        )
    }


def product_codes(catalog: Catalog) -> list[str]:
    """Return the parts of an input's names that tell its product from those of other platforms."""
    names = _names(catalog, all_attributes(catalog))
    patterns = filter(None, (product.code for product in catalogue().values()))
    return [match[0].upper() for text in patterns if (match := re.search(text, names, re.I))]


def all_attributes(catalog: Catalog) -> dict[str, object]:
    """Return a file's attributes by lower-case name. A raster library puts them on its arrays."""
    holders = [item.attrs for item in catalog.variables.values() if len(item.dims) > 1]
    return {
        str(key).casefold(): value
        for attrs in (*holders[:1], catalog.attrs)
        for key, value in attrs.items()
    }


def layer_entries(
    products: Iterable[Product], variable: Variable
) -> list[tuple[Product, LayerEntry, re.Match[str]]]:
    """List what the products say of a variable, each with the match of its name."""
    names = "\n".join(layer_names(variable))
    return [
        (product, entry, match)
        for product in products
        for entry in product.layers
        if (match := _ends_in(entry.name or ".*", names))
    ]


def main_fields(catalog: Catalog, fields: list[Variable]) -> list[Variable]:
    """Return the fields that their product is about."""
    patterns = [product.main for product in recognise(catalog).values() if product.main]
    return [
        item
        for item in fields
        if any(re.fullmatch(text, as_name(item.base_name), re.IGNORECASE) for text in patterns)
    ]


def layer_in_name(products: Iterable[Product], file_name: str) -> slice | None:
    """Return the part of a file's name that names a layer of its product, as SR_B4 does."""
    name = as_name(file_name)
    matches = [
        match
        for product in products
        for entry in product.layers
        if entry.name
        for match in re.finditer(rf"(?i)(?<![^_])(?:{entry.name})(?![^_])", name)
        if not re.search(_ABOUT_A_LAYER, name[match.end() :])
    ]
    longest = max(matches, key=lambda match: (len(match[0]), match.start()), default=None)
    return slice(*longest.span()) if longest else None


def layer_names(variable: Variable) -> list[str]:
    """Return the names by which a variable may be known in its product."""
    names = [variable.text(LAYER_NAME), variable.base_name]
    if re.fullmatch(_NO_NAME, variable.base_name):
        names.append(variable.attrs.get("long_name", ""))
    return [as_name(name) for name in names if name and isinstance(name, str)]


def as_name(text: str) -> str:
    """Return text with an underscore for each space or mark, as converters write layers' names."""
    return re.sub(r"\W", "_", text)


def _names(catalog: Catalog, attrs: dict[str, object]) -> str:
    texts = [_path_end(catalog.location), *(attrs.get(key, "") for key in _NAMING_ATTRIBUTES)]
    return "\n".join(map(str, texts))


def _ends_in(pattern: str, lines: str) -> re.Match[str] | None:
    return re.search(rf"(?im)(?<![^_\n])(?:{pattern})$", lines)


def _path_end(location: str) -> str:
    """Return a file's name, and its folder's if it tells no scene apart, as B04.tif does not."""
    name = short_name(location)
    if not name or re.search(r"\d{4}", name):
        return name
    return f"{name}\n{short_name(location.rpartition(name)[0])}"
