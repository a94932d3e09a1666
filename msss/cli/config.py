"""The schema of the config of `msss run`."""

import os
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StrictBool,
    model_validator,
)

from msss.errors import unknown_name

MAX_MODELS = 12


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"Give a number, not {str(value).lower()}.")
    return value


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _as_text(value: object) -> object:
    return value.isoformat() if isinstance(value, date) else value


def _folded(value: object) -> object:
    return value.strip().casefold() if isinstance(value, str) else value


def _open_if_none(value: object) -> object:
    return (None, None) if _folded(value) == "none" else value


def _false_if_none(value: object) -> object:
    return False if _folded(value) == "none" else value


def _as_argument(value: object) -> object:
    """Return a value as Python would be given it: `1e3` and `"10"` are whole numbers."""
    if isinstance(value, dict):
        return {key: _as_argument(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_as_argument, value))
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return _folded(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


Listed, Folded = BeforeValidator(_as_list), BeforeValidator(_folded)
Number = Annotated[float, BeforeValidator(_not_a_truth_value)]
Whole = Annotated[int, BeforeValidator(_not_a_truth_value)]
Positive = Annotated[Number, Field(gt=0)]
Text = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Cell = Annotated[
    str, BeforeValidator(lambda value: value if value is None else str(_as_text(value)))
]
Transform = Annotated[Literal["log", "logit", "none"], Folded]
Outliers = Annotated[Literal["flag", "replace", "keep"], Folded]
Bounds = Annotated[tuple[Number | None, Number | None], BeforeValidator(_open_if_none)]


class Section(BaseModel):
    """A group of keys. A key left empty takes its default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: object) -> object:
        if not isinstance(given, dict):
            return {} if given is None else given
        for key in given:
            if key not in cls._keys():
                raise unknown_name("key", key, cls._keys())
        return {key: value for key, value in given.items() if value is not None}

    @classmethod
    def _keys(cls) -> list[str]:
        return [*cls.model_fields]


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

    kind: Annotated[
        Literal["gaps", "both", "random", "blocks", "last", "sites", "outages", "none"], Folded
    ] = "gaps"
    folds: Annotated[Whole, Field(ge=1, le=100)] | None = None
    fraction: Annotated[Number, Field(gt=0, lt=1)] | None = None
    block_km: Annotated[Number, Field(ge=1e-6)] | None = None
    outage: Text | None = None
    refit: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _kind_alone(cls, given: object) -> object:
        return {"kind": given or "none"} if given is False or isinstance(given, str) else given

    @property
    def refits(self) -> bool:
        """Whether maps come from a second fit, to all the data."""
        if self.kind == "none":
            return False
        # Held-out gaps and blocks would leave holes in a map where there are data.
        is_slight = self.kind == "random" and self.folds in (None, 1)
        return not is_slight if self.refit is None else self.refit


class Model(Section):
    """Arguments of `msss.MSSS`, which declares and checks them. Any left out take its defaults."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Annotated[Any, BeforeValidator(_as_argument)]] = Field(init=False)

    # These have a default at the top level, and are spelled as they are there.
    transform: Transform | None = None
    bounds: Bounds | None = None
    outliers: Outliers | None = None

    @classmethod
    def _keys(cls) -> list[str]:
        from msss.model.estimator import MSSS

        return [name.removeprefix("target_") for name in MSSS().get_params()]


class GridSettings(Section):
    """The grid of the maps."""

    spacing_km: Positive | None = None
    max_distance_km: Positive | None = None
    format: Annotated[Literal["netcdf", "zarr", "geotiff"], Folded] = "netcdf"
    native: bool = False
    crop: bool = False

    @model_validator(mode="before")
    @classmethod
    def _native_alone(cls, given: object) -> object:
        return {"native": True} if _folded(given) == "native" else given

    @model_validator(mode="after")
    def _one_grid(self) -> Self:
        if self.native and self.spacing_km is not None:
            raise ValueError("The native grid has its own spacing. Leave `spacing_km` out.")
        if self.crop and not self.native:
            raise ValueError("Only the native grid needs `crop`: any other ends at the region.")
        return self


class FigureSettings(Section):
    """The format in which figures are written, beside the PNG files that the report shows."""

    format: Annotated[Literal["png", "pdf", "svg"], Folded] = "png"

    @model_validator(mode="before")
    @classmethod
    def _format_alone(cls, given: object) -> object:
        return {"format": given} if isinstance(given, str) else given


class Series(Section):
    """How time steps are grouped into scenes, whether those inform each other, and when to map."""

    window_minutes: Annotated[Number, Field(ge=0)] | None = None
    across_time: bool = True
    every: Text | None = None
    max_gap: Text | None = None


class Config(Section):
    """Everything that `msss run` needs. docs/config.md explains each key."""

    inputs: Annotated[list[Text], Field(min_length=1), Listed]
    title: Text | None = None
    variable: Text | list[Text] | None = None
    group: Text | None = None
    time: Whole | Text | list[Whole | Text] | None = None
    level: Number | Text | dict[str, Number | Text] | None = None
    crs: Text | None = None
    quality: Text | list[Whole | Text] = "usable"
    missing: Annotated[list[Number | Text], Listed] = []
    where: dict[Text, Annotated[list[Cell], Field(min_length=1), Listed]] = {}
    time_from_name: Text | None = None
    keep: Keep = Keep()
    region: Text | tuple[Number, Number, Number, Number] | None = None
    mask: Text | FileVariable | None = None
    barriers: bool | Literal["auto"] = "auto"
    covariates: Annotated[list[Text | FileVariable], Listed] = []
    source: Annotated[StrictBool | Text, BeforeValidator(_false_if_none)] = True
    reference: Text | None = None
    view_zenith: ViewZenith | None = None
    error: Text | FileVariable | None = None
    transform: Transform | None = None
    bounds: Bounds | None = None
    outliers: Outliers = "flag"
    interval: Annotated[Number, Field(gt=0, lt=1)] = 0.95
    holdout: Holdout = Holdout()
    models: dict[Text, Model] = Field({"default": Model()}, min_length=1, max_length=MAX_MODELS)
    grid: GridSettings = GridSettings()
    figures: FigureSettings = FigureSettings()
    zones: Text | list[Text] | None = None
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
        from msss.io.remote.paths import without_secrets

        def cleaned(value: object) -> Any:
            if isinstance(value, dict):
                return {key: cleaned(item) for key, item in value.items()}
            if isinstance(value, list):
                return [cleaned(item) for item in value]
            return without_secrets(value) if isinstance(value, str) else value

        settings = cleaned(self.model_dump(mode="json", exclude_none=True))
        return {key: value for key, value in settings.items() if value not in ([], {})}

    def arguments(self) -> dict[str, Any]:
        """Return the keys that are arguments of `msss.fill`, as it takes them, with whole paths."""
        given = self.model_dump(exclude={"models", "inputs", "zones"}, exclude_none=True)
        given = {key: anchored(key, value, self.folder) for key, value in given.items()}
        # Each model has its value of these, which `model_arguments` gives.
        return given | given["series"] | dict.fromkeys(["transform", "bounds", "outliers"])

    def read_options(self) -> dict[str, Any]:
        """Return those of the `arguments` that `msss.read` takes."""
        from msss.io.options import ReadOptions

        return {key: value for key, value in self.arguments().items() if key in ReadOptions.names()}

    def model_arguments(self, name: str) -> dict[str, Any]:
        """Return the arguments of `msss.MSSS` for one model, with the top-level defaults."""
        shared: dict[str, Any]
        shared = {"transform": self.transform, "bounds": self.bounds, "random_state": self.seed}
        shared["outliers"] = self.outliers
        arguments = shared | self.models[name].model_dump(exclude_none=True)
        arguments["target_transform"] = arguments.pop("transform")
        return arguments


def anchored(key: str, value: Any, folder: Path) -> Any:
    """Start the relative paths in a top-level key's value from `folder`."""
    if key not in ("inputs", "region", "zones", "mask", "covariates", "error", "file"):
        return value
    if isinstance(value, list):
        return [anchored(key, item, folder) for item in value]
    if isinstance(value, dict) and "file" in value:
        return value | {"file": anchored("file", value["file"], folder)}
    if not isinstance(value, str) or "://" in value:
        return value
    # A region or zones may also be a name, and a covariate a variable of the inputs.
    path = os.path.join(folder, os.path.expanduser(value))
    if key in ("region", "zones"):
        from msss.geo.vector import VECTOR_FILE

        return path if VECTOR_FILE.fullmatch(value) else value
    if key in ("mask", "covariates", "error"):
        from msss.io.covariates import FILE_AND_VARIABLE

        return path if FILE_AND_VARIABLE.fullmatch(value) else value
    return path
