"""The `msss` command. Each command imports its work when it runs, so that --help is quick."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from msss import __version__
from msss.cli.options import (
    EXTRAS,
    FITTING,
    GRID,
    READING,
    REREADING,
    TIMES,
    Number,
    Text,
    Texts,
    as_arguments,
    flag,
    out_flag,
    taking,
)
from msss.errors import InputError

if TYPE_CHECKING:
    from msss.predict.write import Outcome

FAILED_SCENES = 1

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Files = Annotated[list[str], Argument(metavar="FILE...", help="NetCDF files, tables or URLs.")]
Overrides = Annotated[
    Texts, flag("--set", "KEY=VALUE", "Change a key, as in figures=pdf. Repeatable.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"msss {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Complete maps with honest uncertainty from big, gappy satellite fields.

    Try `msss demo`, or `msss fill FILE -o filled.nc` on a file of your own.
    """


@app.command()
def run(
    config: Annotated[Path, Argument(metavar="CONFIG", help="A YAML file.")],
    out: Annotated[
        Path | None, out_flag("DIR", "The output folder.  [default: msss-CONFIG]")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Fit, score and map the models of a config, and write a report."""
    from msss.cli.config_file import load_config

    settings = load_config(config, overrides or ())
    with _importing():
        from msss.cli.run import run_config

    _finish(run_config(settings, out))


@app.command()
def demo(
    out: Annotated[Path, out_flag("DIR", "The output folder.")] = Path("msss-demo"),
    full: Annotated[
        bool, Option("--full", help="Use all 665,000 pixels, as the study did, and not a quarter.")
    ] = False,
    overrides: Overrides = None,
) -> None:
    """Run the published albedo study and a week with snow, on synthetic data."""
    from msss.cli.ahead import compiling_ahead

    with compiling_ahead():
        with _importing():
            from msss.cli.demo import run_demo

        print(run_demo(out, overrides or (), stride=1 if full else 2))


@app.command()
@taking(*READING, *FITTING, *GRID, "max_distance_km", *TIMES, *EXTRAS)
def fill(
    files: Files,
    out: Annotated[Path, out_flag("OUT", "A .nc, .zarr, .tif, .csv or .parquet.")],
    save: Annotated[Path | None, flag("--save", "MODEL", "Also save the fitted model.")] = None,
    figure: Annotated[
        Path | None, flag("--plot", "FILE", "Also draw it, as a .png, .pdf or .svg.")
    ] = None,
    figure_at: Annotated[
        Texts, flag("--plot-at", "LON,LAT", "Draw the series there. Repeatable.")
    ] = None,
    **given: Any,
) -> None:
    """Fill the gaps of each date on the input's own grid, with uncertainty."""
    with _importing():
        from msss.cli.plotting import with_plot
        from msss.mapping.fill import fill_with
        from msss.mapping.options import packed

    job = partial(fill_with, files, *packed(as_arguments(given) | {"out": out}), save)
    _finish(with_plot(job, out, figure, figure_at, given["crs"], save))


@app.command()
@taking(*REREADING, *GRID, "max_distance_km", *EXTRAS)
def update(
    model: Annotated[Path, Argument(metavar="MODEL", help="A saved model, which is replaced.")],
    files: Files,
    out: Annotated[Path | None, out_flag("OUT", "Also write the new scenes' maps here.")] = None,
    quality: Annotated[Text, flag("--quality", "Q", "If not as the model was fitted.")] = None,
    **given: Any,
) -> None:
    """Add new scenes to a saved model. They are read as its old ones were, which are not needed."""
    with _importing():
        from msss.cli.update import update_file
        from msss.predict.options import OutputOptions

    reading = as_arguments({name: given[name] for name in REREADING} | {"quality": quality})
    reading["keep"] = reading["keep"] or None
    _finish(update_file(model, files, reading, OutputOptions.among(given | {"out": out})))


@app.command()
@taking(*READING, *FITTING, *GRID, "max_distance_km", "interval")
def validate(
    files: Files,
    holdout: Annotated[
        str,
        Option(
            metavar="KIND",
            help="gaps (like the data's own), blocks, random, both, last, sites or outages.",
        ),
    ] = "gaps",
    folds: Annotated[int | None, flag("--folds", "N", "How many fits to score.")] = None,
    fraction: Annotated[
        Number, flag("--fraction", "F", "The share to hold out; for gaps, the most.")
    ] = None,
    block_km: Annotated[Number, flag("--block-km", "KM", "The side of a block.")] = None,
    outage: Annotated[
        Text, flag("--outage", "SPAN", "The length of an outage, such as 14D.")
    ] = None,
    out: Annotated[Path | None, out_flag("OUT", "A .csv or .parquet of the scores.")] = None,
    **given: Any,
) -> None:
    """Hide some of the data, fill it, and score that beside simple baselines."""
    with _importing():
        from msss.mapping.options import packed
        from msss.mapping.validate import validate_with
        from msss.validation.cross_validation import HoldoutSpec

    spec = HoldoutSpec(holdout.strip().casefold(), folds, fraction, block_km, outage)
    _finish(validate_with(files, *packed(as_arguments(given) | {"out": out}), spec))


@app.command()
@taking(*GRID, "time", "variable", "group", "crs", "region", *TIMES, *EXTRAS, "seed")
def predict(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="From `msss run` or `msss fill --save`.")
    ],
    out: Annotated[
        Path | None, out_flag("OUT", "A table for --at or --zones, or else a grid.")
    ] = None,
    at: Annotated[Text, flag("--at", "POINTS", "A table of places.")] = None,
    zones: Annotated[
        Text, flag("--zones", "Z", "Average over us-states, countries, names or a file.")
    ] = None,
    **given: Any,
) -> None:
    """Predict from a saved model: at points, on a grid, or the means of zones."""
    count = sum(where is not None for where in (at, given["like"], given["spacing_km"]))
    if count > 1 or (count == 0 if zones is None else at is not None):
        raise InputError(
            "Say where to predict: either --at POINTS, --like GRID or --spacing-km KM. "
            "--zones Z goes alone, or with a grid."
        )
    if out is None and zones is None:
        raise InputError("Say where to write the result, with --out.")
    with _importing():
        from msss.geo.zones import get_zones
        from msss.mapping.bands.jobs import average_over, predict_at
        from msss.mapping.model_file import read_mapper
        from msss.predict.options import OutputOptions
        from msss.runtime.atomic import refuse_overwrite

    options = OutputOptions.among(given | {"out": out, "draw_seed": given["seed"]})
    areas = None if zones is None else get_zones(zones)
    if out is not None:
        refuse_overwrite(out, [model])
    fitted = read_mapper(model)[1]
    arguments, time = as_arguments(given), given["time"]
    choices = {name: arguments.get(name) for name in ("variable", "group", "crs", "region")}
    if isinstance(choices["variable"], list):
        raise InputError("--var names the variable whose grid to use. Give it just once.")
    if areas:
        _finish(average_over(fitted, areas, options, time, choices))
    else:
        _finish(predict_at(fitted, at, options, time, choices))


@app.command()
@taking("crs")
def plot(
    result: Annotated[str, Argument(metavar="RESULT", help="From `msss fill` or `msss predict`.")],
    out: Annotated[Path, out_flag("OUT", "A .png, .pdf or .svg.")],
    time: Annotated[Texts, flag("--time", "T", "A time to draw, or its index. Repeatable.")] = None,
    at: Annotated[Texts, flag("--at", "LON,LAT", "Draw the series at a place. Repeatable.")] = None,
    observations: Annotated[
        Texts,
        flag("--observations", "FILE", "What was fitted, if the result lacks it. Repeatable."),
    ] = None,
    band: Annotated[Text, flag("--band", "NAME", "The band to draw, if not the first.")] = None,
    **given: Any,
) -> None:
    """Draw a result's observations, mean and interval: as maps, or the series at a place."""
    with _importing():
        from msss.report.plot import plot

    plot(
        result, observations or None, time=time or None, at=at or None, band=band, out=out, **given
    )
    print(f"Wrote {out}")


@app.command()
@taking(*READING)
def inspect(
    file: Annotated[str, Argument(metavar="FILE", help="A NetCDF file, table or URL.")],
    **given: Any,
) -> None:
    """Show what would be read from a file, and what each filter removes."""
    from msss.io.inspect import inspect_file

    each = (
        as_arguments(given | {"variable": name and [name]}) for name in given["variable"] or [None]
    )
    print("\n\n".join(inspect_file(file, **arguments) for arguments in each))


@app.command()
def reproduce(
    study: Annotated[
        str, Argument(metavar="STUDY", help="calibration, hinge, tree-1d or glm-pep.")
    ],
    quick: Annotated[bool, Option("--quick", help="Use smaller samples and fewer seeds.")] = False,
    seeds: Annotated[int | None, Option(min=1, metavar="N", help="How many seeds to run.")] = None,
    out: Annotated[
        Path | None, out_flag("DIR", "The folder for figures.  [default: msss-STUDY]")
    ] = None,
) -> None:
    """Rerun a published study, and print our results beside theirs."""
    from msss.studies.reproduce import reproduce

    reproduce(study, out or Path(f"msss-{study}"), quick, seeds)


@contextmanager
def _importing() -> Iterator[None]:
    """Spare the garbage collector the objects that libraries make as they load, which all stay."""
    loaded = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > loaded:
            gc.freeze()
        gc.enable()


def _finish(outcome: "Outcome") -> None:
    print(outcome.text)
    for name, reason in outcome.failures.items():
        print(f"msss: {name} failed: {reason}", file=sys.stderr)
    if outcome.failures:
        raise typer.Exit(FAILED_SCENES)
