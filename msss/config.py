"""The config of `msss run`: its schema, and reading it strictly from YAML."""

import os
import reprlib
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from msss.errors import InputError, unknown_name

MAX_CONFIG_BYTES = 1_000_000
MAX_CONFIG_VALUES = 100_000
MAX_MODELS = 12


def _not_a_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"Give a number, not {str(value).lower()}.")
    return value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


def _folded(value: Any) -> Any:
    return value.strip().casefold() if isinstance(value, str) else value


Listed, Folded = BeforeValidator(_as_list), BeforeValidator(_folded)
Number = Annotated[float, BeforeValidator(_not_a_truth_value)]
Whole = Annotated[int, BeforeValidator(_not_a_truth_value)]
Positive = Annotated[Number, Field(gt=0)]
Count = Annotated[Whole, Field(gt=0)]
Text = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Transform = Annotated[Literal["log", "logit", "none"], Folded]
Bounds = tuple[Number | None, Number | None]
PriorOptions = dict[str, Whole | Number | Text]


class Section(BaseModel):
    """A group of keys. A key left empty takes its default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        for key in given:
            if key not in cls.model_fields:
                raise unknown_name("key", key, cls.model_fields)
        return {key: value for key, value in given.items() if value is not None}


class Keep(Section):
    """The range of values to keep, ends included."""

    min: Number | None = None
    max: Number | None = None


class FileVariable(Section):
    """A covariate, mask or error in a file of its own."""

    file: Text
    variable: Text | None = None
    name: Text | None = None


class ViewZenith(Section):
    """The angle that maps are drawn for, where not the smallest among the satellites."""

    angle: Annotated[Number, Field(ge=0, lt=90)] | None = None
    satellite: Annotated[Number, Field(ge=-180, le=360)] | None = None

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.angle is None) == (self.satellite is None):
            raise ValueError("Give either `angle` or `satellite`, in degrees.")
        return self


class Holdout(Section):
    """Which observations are kept back to score the models."""

    kind: Annotated[Literal["both", "random", "blocks", "none"], Folded] = "both"
    fraction: Annotated[Number, Field(gt=0, lt=1)] = 0.1
    block_km: Annotated[Number, Field(ge=1e-6)] | None = None
    refit: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _kind_alone(cls, given: Any) -> Any:
        return {"kind": given or "none"} if given is False or isinstance(given, str) else given

    @property
    def refits(self) -> bool:
        """Whether maps come from a second fit, to all the data."""
        if self.kind == "none":
            return False
        # Held-out blocks would leave holes in a map where there are data.
        return self.kind != "random" if self.refit is None else self.refit


class Model(Section):
    """Arguments of `msss.MSSS`. Those left out take its defaults."""

    unselected: Annotated[Literal["shrink", "zero"], Folded] | None = None
    g_prior: Text | PriorOptions | None = None
    split_prior: Number | Text | tuple[Positive, Positive] | PriorOptions | None = None
    coefficients: Annotated[Literal["posterior", "least-squares"], Folded] | None = None
    roots: Count | None = None
    kernel: Annotated[Literal["bezier", "wendland"], Folded] | None = None
    nu: Positive | None = None
    width: Positive | None = None
    n_dims: Literal[2] | None = None
    max_iter: Annotated[Whole, Field(ge=0)] | None = None
    n_models: Count | None = None
    max_depth: Count | None = None
    transform: Transform | None = None
    bounds: Bounds | None = None
    random_state: Annotated[Whole, Field(ge=0, lt=2**63)] | None = None


class GridSettings(Section):
    """The grid of the maps."""

    spacing_km: Positive | None = None
    max_distance_km: Positive | None = None
    format: Annotated[Literal["netcdf", "zarr"], Folded] = "netcdf"


class Series(Section):
    """How files and time steps are grouped into scenes."""

    window_minutes: Annotated[Number, Field(ge=0, le=1e7)] | None = None


class Config(Section):
    """Everything that `msss run` needs. docs/config.md explains each key."""

    inputs: Annotated[list[Text], Field(min_length=1), Listed]
    title: Text | None = None
    variable: Text | None = None
    group: Text | None = None
    time: Whole | Text | None = None
    level: Number | Text | dict[str, Number | Text] | None = None
    crs: Text | None = None
    quality: Text | list[Whole | Text] = "best"
    missing: Annotated[list[Number], Listed] = []
    keep: Keep = Keep()
    region: Text | tuple[Number, Number, Number, Number] | None = None
    mask: Text | FileVariable | None = None
    covariates: Annotated[list[Text | FileVariable], Listed] = []
    view_zenith: ViewZenith | None = None
    error: Text | FileVariable | None = None
    transform: Transform = "none"
    bounds: Bounds | None = None
    holdout: Holdout = Holdout()
    models: dict[Text, Model] = Field({"default": Model()}, min_length=1, max_length=MAX_MODELS)
    grid: GridSettings = GridSettings()
    series: Series = Series()
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] | None = None
    scheduler: Text | None = None
    chunks: Annotated[Whole, Field(ge=100)] | None = None

    _path: Path | None = PrivateAttr(None)
    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def path(self) -> Path | None:
        """The file that the config came from."""
        return self._path

    @property
    def folder(self) -> Path:
        """The folder that relative paths start from."""
        return self._folder

    def resolved(self) -> dict[str, Any]:
        """Return the settings in force as plain data, without the passwords and tokens of URLs."""
        from msss.io.sources import without_secrets

        def cleaned(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: cleaned(item) for key, item in value.items()}
            if isinstance(value, list):
                return [cleaned(item) for item in value]
            return without_secrets(value) if isinstance(value, str) else value

        settings = cleaned(self.model_dump(mode="json", exclude_none=True))
        return {key: value for key, value in settings.items() if value not in ([], {})}

    def read_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `msss.read`, with absolute paths."""
        keys = {"variable", "group", "time", "level", "crs", "quality", "missing", "keep"}
        keys |= {"region", "mask", "covariates", "error"}
        given = self.model_dump(include=keys, exclude_none=True)
        return {key: _anchored(key, value, self.folder) for key, value in given.items()}

    def model_arguments(self, name: str) -> dict[str, Any]:
        """Return the arguments of `msss.MSSS` for one model, with the top-level defaults."""
        shared = {"transform": self.transform, "bounds": self.bounds, "random_state": self.seed}
        arguments = shared | self.models[name].model_dump(exclude_none=True)
        transform = arguments.pop("transform")
        return arguments | {"target_transform": None if transform == "none" else transform}


def load_config(path: str | os.PathLike, overrides: Sequence[str] = ()) -> Config:
    """Read a config file.

    Parameters
    ----------
    path : path
        A YAML file. Relative paths in it start from its folder.
    overrides : sequence of str
        Each ``dotted.key=value``, the value in YAML. Relative paths start from the working folder.
    """
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the config {path}: {error.strerror}. Give the path of a YAML file."
        ) from None
    if content.startswith((b"\x89HDF", b"CDF\x01", b"CDF\x02")):
        raise InputError(
            f"{path} is a NetCDF file. Name it under `inputs:` in a config, or use `msss fill`."
        )
    if len(content) > MAX_CONFIG_BYTES:
        raise InputError(
            f"The config {path} is over the limit of {MAX_CONFIG_BYTES:,} bytes. "
            "Name many inputs with a pattern, such as data/*.nc."
        )
    given = _parse_yaml(content, str(path))
    if not isinstance(given, dict):
        raise InputError(f"{path} holds no keys. A config needs at least `inputs: FILE`.")
    for override in overrides:
        given = _overridden(given, override)
    try:
        config = Config.model_validate(given)
    except ValidationError as error:
        source = f"{path} with --set" if overrides else path
        raise InputError(f"{source}: {_explain(error, given)}") from None
    config._path, config._folder = path.absolute(), path.absolute().parent
    return config


def _parse_yaml(content: bytes | str, source: str) -> Any:
    """Parse YAML 1.2, in which `1e-3` is a number, `no` is text and a repeated key an error."""
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(content)
        if root is None:
            return None
        _check_nodes(root, source)
        return yaml.constructor.construct_document(root)
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{source} is nested too deeply to be a config.") from None
    except (YAMLError, ValueError, TypeError) as error:
        text = content if isinstance(content, str) else content.decode(errors="replace")
        raise InputError(_explain_yaml(error, source, text)) from None


def _check_nodes(root: Node, source: str) -> None:
    """Refuse repeated keys, and aliases that unfold into more values than any config has."""
    waiting, seen = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, SequenceNode):
            waiting += node.value
        elif isinstance(node, MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                name, line = str(key.value) if key.id == "scalar" else "?", key.start_mark.line + 1
                if name in lines:
                    raise InputError(
                        f"{source}, line {line}: the key {name!r} is already given on line "
                        f"{lines[name]}. Keep one of them."
                    )
                lines[name] = line
                waiting += [key, value]
        seen += 1
        if seen + len(waiting) > MAX_CONFIG_VALUES:
            raise InputError(
                f"{source} unfolds into more than the limit of {MAX_CONFIG_VALUES:,} values. "
                "Use fewer aliases, and none inside the value it names."
            )


def _explain_yaml(error: Exception, source: str, text: str) -> str:
    if hasattr(error, "position"):
        return f"{source} is not UTF-8 text (see byte {error.position}). Save it as UTF-8."
    mark = getattr(error, "problem_mark", None)
    place = f"{source}, line {mark.line + 1}" if mark else source
    if "\u00a0" in text:
        return f"{place} is not valid YAML. It holds no-break spaces: retype them as plain ones."
    return (
        f"{place} is not valid YAML: {getattr(error, 'problem', None) or error}. Write `key: value`"
        ", indent with spaces, and put single quotes around text that starts with * or holds ': '."
    )


def _overridden(given: dict, override: str) -> dict:
    dotted, equals, text = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise InputError(
            f"--set {override!r} is not KEY=VALUE. Write, say, --set grid.spacing_km=8."
        )
    value = _anchored(keys[0], _parse_yaml(text, f"--set {dotted}"), Path.cwd())

    def replaced(section: Any, keys: list[str]) -> Any:
        if not keys:
            return value
        # Copy on the way down: an alias may share this section with another key.
        section = section if isinstance(section, dict) else {}
        return section | {keys[0]: replaced(section.get(keys[0]), keys[1:])}

    if keys[0] == "holdout" and not isinstance(given.get("holdout"), dict | None):
        given = given | {"holdout": {"kind": given["holdout"] or "none"}}
    return replaced(given, keys)


def _anchored(key: str, value: Any, folder: Path) -> Any:
    """Start the relative paths in a top-level key's value from `folder`."""
    if key not in ("inputs", "region", "mask", "covariates", "error", "file"):
        return value
    if isinstance(value, list):
        return [_anchored(key, item, folder) for item in value]
    if isinstance(value, dict) and "file" in value:
        return value | {"file": _anchored("file", value["file"], folder)}
    if not isinstance(value, str) or "://" in value:
        return value
    # A region may also be a name, and a covariate a variable of the inputs.
    path = os.path.join(folder, os.path.expanduser(value))
    if key == "region":
        return path if value.casefold().endswith("json") else value
    if key in ("mask", "covariates", "error"):
        from msss.io.covariates import FILE_AND_VARIABLE

        return path if FILE_AND_VARIABLE.fullmatch(value) else value
    return path


def _explain(failure: ValidationError, given: dict) -> str:
    """Word the first mistake: its key, its value and what would do instead."""
    errors = [(_key_path(error["loc"], given), error) for error in failure.errors()]
    # A value that fits no member of a union fails once for each; the deepest is nearest the mark.
    keys = max((keys for keys, _ in errors if keys[:1] == errors[0][0][:1]), key=len)
    here = [error for other, error in errors if other == keys]
    where = ".".join(map(str, keys))
    for error in here:
        if error["type"] == "value_error":
            return f"{where}: {error['ctx']['error']}" if where else str(error["ctx"]["error"])
        if error["type"] == "missing" and isinstance(error["loc"][-1], str):
            return f"the key `{'.'.join([*map(str, keys), error['loc'][-1]])}` is missing. Add it."
    value = here[0]["input"]
    if here[0]["type"] == "literal_error" and isinstance(value, str):
        choices = here[0]["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return str(unknown_name(where, value, choices))
    wanted = " or ".join(dict.fromkeys(_wanted(error) for error in here))
    return f"{where} is {reprlib.repr(value)}, but should be {wanted}."


def _wanted(error: Any) -> str:
    kind, limits = error["type"], error.get("ctx", {})
    if kind in ("model_type", "dict_type"):
        return "a mapping such as {key: value}"
    if kind in ("too_short", "string_too_short"):
        return "filled in"
    if kind == "too_long":
        return f"a list of at most {limits['max_length']} entries"
    if kind == "missing":
        return "a longer list"
    plain = {"string": "text", "tuple": "a list", "list": "a list", "int": "a whole number"}
    plain |= {"float": "a number, with a decimal point if any", "bool": "true or false"}
    return plain.get(kind.partition("_")[0], error["msg"].removeprefix("Input should be "))


def _key_path(location: tuple, given: Any) -> list:
    """Keep the steps of pydantic's location that are the user's own keys and list positions."""
    keys = []
    for step in location:
        in_list = isinstance(given, list) and isinstance(step, int) and step < len(given)
        if in_list or (isinstance(given, dict) and step in given):
            keys.append(step)
            given = given[step]
    return keys
