"""The options that several commands share, each declared once, and what Python calls them."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from typer import Option
from typer.models import OptionInfo

from msss.errors import InputError

Command = TypeVar("Command", bound=Callable[..., None])
Text = str | None
Texts = list[str] | None
Number = float | None

#: What `inspect`, `fill` and `validate` read.
READING = (
    *("variable", "region", "minimum", "maximum", "quality", "time", "level", "group", "crs"),
    *("missing", "where", "time_from_name"),
)
#: How `fill` and `validate` fit it.
FITTING = (
    *("mask", "covariates", "error", "transform", "bounds", "outliers", "view_zenith"),
    *("window_minutes", "across_time", "seed", "source", "reference", "barriers"),
)
#: What `update` can read otherwise than the model did.
REREADING = (
    *(name for name in READING if name not in ("region", "quality")),
    *("mask", "covariates", "error"),
)
GRID = ("like", "spacing_km", "crop")
TIMES = ("every", "max_gap")
EXTRAS = ("interval", "below", "above", "draws")


def flag(name: str, metavar: str, help: str) -> OptionInfo:
    """Return an option that has no default to show."""
    return Option(name, metavar=metavar, help=help, show_default=False)


def out_flag(metavar: str, help: str) -> OptionInfo:
    """Return the option that says where to write."""
    return Option("--out", "-o", metavar=metavar, help=help)


def _shared(
    variable: Annotated[
        Texts, flag("--var", "NAME", "The variable or column to read. Repeat it for bands.")
    ] = None,
    region: Annotated[
        Text,
        flag(
            "--region", "R", "conus, land, ocean, all, WEST,SOUTH,EAST,NORTH or a file of polygons."
        ),
    ] = None,
    minimum: Annotated[Number, flag("--min", "X", "Leave out values below this.")] = None,
    maximum: Annotated[Number, flag("--max", "X", "Leave out values above this.")] = None,
    quality: Annotated[
        str, Option(metavar="Q", help="usable, best, all, flag names, or a rule: 'SCL in 4,5,6'.")
    ] = "usable",
    time: Annotated[Text, flag("--time", "T", "A time, in ISO form or as an index from 0.")] = None,
    level: Annotated[Text, flag("--level", "L", "A level's value, or DIMENSION=VALUE.")] = None,
    group: Annotated[
        Text, flag("--group", "G", "The NetCDF group that holds the variable.")
    ] = None,
    crs: Annotated[
        Text, flag("--crs", "CRS", "The coordinates' system, such as EPSG:32633.")
    ] = None,
    missing: Annotated[
        Texts, flag("--missing", "X", "A no-data code: -1, 250..255 or M. Repeatable.")
    ] = None,
    where: Annotated[
        Texts, flag("--where", "COLUMN=VALUE", "The rows of a long table. Repeatable.")
    ] = None,
    time_from_name: Annotated[
        Text, flag("--time-from-name", "PATTERN", "How paths spell dates, such as %Y_doy%j.")
    ] = None,
    mask: Annotated[
        Text, flag("--mask", "M", "VARIABLE or FILE:VARIABLE, 0 to leave out; or observed.")
    ] = None,
    covariates: Annotated[
        Texts,
        flag("--covariate", "C", "view_zenith, satellite, VARIABLE or FILE:VARIABLE. Repeatable."),
    ] = None,
    source: Annotated[
        Text, flag("--source", "COLUMN", "What names each value's sensor; or none, to pool them.")
    ] = None,
    reference: Annotated[
        Text, flag("--reference", "SOURCE", "The source whose level the map has.")
    ] = None,
    error: Annotated[
        Text, flag("--error", "NAME", "The variable of standard errors, used as weights.")
    ] = None,
    transform: Annotated[
        Text, flag("--transform", "T", "log, logit or none. Default: log where it predicts better.")
    ] = None,
    bounds: Annotated[
        Text, flag("--bounds", "LOW,HIGH", "Limits on the result, either empty; or none.")
    ] = None,
    outliers: Annotated[
        str,
        Option(metavar="WHAT", help="flag (not fitted), replace (also filled) or keep (fitted)."),
    ] = "flag",
    view_zenith: Annotated[
        Number, flag("--view-zenith", "DEGREES", "The angle that the result is for.")
    ] = None,
    window_minutes: Annotated[
        Number, flag("--window-minutes", "M", "Pool the times this close; 1e9 pools all.")
    ] = None,
    barriers: Annotated[
        bool | None,
        Option(
            "--barriers/--no-barriers",
            show_default=False,
            help="Stop the field at what the mask or region leaves out. By default, if it helps.",
        ),
    ] = None,
    across_time: Annotated[
        bool, Option(" /--no-across-time", show_default=False, help="Fit each date alone.")
    ] = True,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="The random seed.")] = None,
    like: Annotated[Text, flag("--like", "GRID", "A file whose grid to use.")] = None,
    spacing_km: Annotated[
        Number, flag("--spacing-km", "KM", "The cell size of a new grid.")
    ] = None,
    crop: Annotated[bool, Option("--crop", help="End the grid at the region.")] = False,
    max_distance_km: Annotated[
        Number, flag("--max-distance-km", "KM", "Fill no farther than this from data.")
    ] = None,
    every: Annotated[
        Text, flag("--every", "STEP", "Map at regular times, such as 6h, 1D or 1month.")
    ] = None,
    max_gap: Annotated[
        Text, flag("--max-gap", "SPAN", "Fill no farther than this from a time with data.")
    ] = None,
    interval: Annotated[
        float, Option(metavar="LEVEL", help="The level of the intervals, such as 0.9.")
    ] = 0.95,
    below: Annotated[
        Number, flag("--below", "X", "Add the probability of a value under this.")
    ] = None,
    above: Annotated[
        Number, flag("--above", "X", "Add the probability of a value over this.")
    ] = None,
    draws: Annotated[
        int | None, flag("--draws", "N", "Add draws, joint over places and dates.")
    ] = None,
) -> None:
    """Declare the shared options, in the form that typer reads."""


def taking(*names: str) -> Callable[[Command], Command]:
    """Give a command these shared options, which arrive in its last argument, ``**given``."""
    shared = inspect.signature(_shared).parameters

    def extend(command: Command) -> Command:
        *parameters, _ = inspect.signature(command).parameters.values()
        parameters += [shared[name] for name in names]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return command

    return extend


def as_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """Return the shared options that were given, as the arguments of `msss.fill`."""
    arguments = {name: value for name, value in given.items() if value is not None}
    ends = {"min": arguments.pop("minimum", None), "max": arguments.pop("maximum", None)}
    arguments["keep"] = {end: value for end, value in ends.items() if value is not None}
    if len(variables := arguments.pop("variable", ())) > 0:
        arguments["variable"] = variables if len(variables) > 1 else variables[0]
    if "seed" in arguments:
        arguments["random_state"] = arguments.pop("seed")
    if "outliers" in arguments:
        arguments["outliers"] = arguments["outliers"].strip().casefold()
    if arguments.get("source", "").casefold() in ("none", "false"):
        arguments["source"] = False
    if "bounds" in arguments:
        arguments["bounds"] = _bounds(arguments["bounds"])
    return arguments


def _bounds(text: str) -> tuple[float | None, float | None] | str:
    if text.strip().casefold() == "none":
        return "none"
    try:
        low, high = (float(end) if end.strip() else None for end in text.split(","))
    except ValueError:
        raise InputError(f"--bounds is {text!r}. Give LOW,HIGH, as in 0,1 or 0, or none.") from None
    return low, high
