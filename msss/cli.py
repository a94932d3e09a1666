"""The `msss` command. Each command imports its work when it runs, so that --help is quick."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from msss import __version__
from msss.errors import InputError

FAILED_SCENES, USER_MISTAKE = 1, 2

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _text(flag: str, metavar: str, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help, show_default=False)


Variable = Annotated[str | None, _text("--var", "NAME", "The variable or column to read.")]
Region = Annotated[
    str | None,
    _text("--region", "R", "conus, land, ocean, WEST,SOUTH,EAST,NORTH or a GeoJSON file."),
]
Minimum = Annotated[float | None, _text("--min", "X", "Leave out values below this.")]
Maximum = Annotated[float | None, _text("--max", "X", "Leave out values above this.")]
Quality = Annotated[
    str, Option(metavar="Q", help="Quality flags to keep: best, all, or names with commas.")
]
Time = Annotated[str | None, _text("--time", "T", "A time, in ISO form or as an index from 0.")]
Level = Annotated[str | None, _text("--level", "L", "A level's value, or DIMENSION=VALUE.")]
Group = Annotated[str | None, _text("--group", "G", "The NetCDF group that holds the variable.")]
Crs = Annotated[str | None, _text("--crs", "CRS", "The coordinates' system, such as EPSG:32633.")]
Missing = Annotated[list[float] | None, _text("--missing", "X", "A no-data value. Repeatable.")]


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
        Path | None,
        Option("--out", "-o", metavar="DIR", help="The output folder.  [default: msss-CONFIG]"),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        _text("--set", "KEY=VALUE", "Change a key, as in grid.spacing_km=8. Repeatable."),
    ] = None,
) -> None:
    """Fit, score and map the models of a config, and write a report."""
    from msss.config_file import load_config

    settings = load_config(config, overrides or ())
    from msss.pipeline.run import run_config

    with _progress_bars() as progress:
        outcome = run_config(settings, out or Path(f"msss-{config.stem}"), progress)
    print(outcome.text)
    for failure in outcome.failures:
        print(f"msss: {failure}", file=sys.stderr)
    if outcome.failures:
        raise typer.Exit(FAILED_SCENES)


@app.command()
def demo(
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The output folder.")] = Path(
        "msss-demo"
    ),
) -> None:
    """Make a synthetic East + West albedo scene, and run it."""
    from msss.config_file import load_config
    from msss.pipeline.demo import run_demo

    with _progress_bars() as progress:
        print(run_demo(out, load_config, progress))


@app.command()
def fill(
    files: Annotated[list[str], Argument(metavar="FILE...", help="NetCDF files, tables or URLs.")],
    out: Annotated[
        Path, Option("--out", "-o", metavar="OUT", help="A .nc, .zarr, .tif, .csv or .parquet.")
    ],
    variable: Variable = None,
    region: Region = None,
    mask: Annotated[
        str | None, _text("--mask", "M", "VARIABLE or FILE:VARIABLE; 0 means leave out.")
    ] = None,
    max_distance_km: Annotated[
        float | None, _text("--max-distance-km", "KM", "Fill no farther than this from data.")
    ] = None,
    spacing_km: Annotated[
        float | None, _text("--spacing-km", "KM", "The cell size for a map of a table.")
    ] = None,
    minimum: Minimum = None,
    maximum: Maximum = None,
    quality: Quality = "best",
    time: Time = None,
    level: Level = None,
    group: Group = None,
    crs: Crs = None,
    missing: Missing = None,
    covariates: Annotated[
        list[str] | None,
        _text("--covariate", "C", "view_zenith, satellite, VARIABLE or FILE:VARIABLE. Repeatable."),
    ] = None,
    error: Annotated[
        str | None, _text("--error", "NAME", "The variable of standard errors, used as weights.")
    ] = None,
    transform: Annotated[
        str | None, _text("--transform", "T", "log or logit, for a skewed or bounded field.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="The random seed.")] = None,
) -> None:
    """Fill the gaps of a file on its own grid, with uncertainty."""
    from msss.pipeline.fill import fill_files

    with _progress_bars() as progress:
        text = fill_files(
            files,
            out,
            variable=variable,
            region=region,
            mask=mask,
            max_distance_km=max_distance_km,
            spacing_km=spacing_km,
            keep=_keep(minimum, maximum),
            quality=quality,
            time=time,
            level=level,
            group=group,
            crs=crs,
            missing=missing or (),
            covariates=covariates or (),
            error=error,
            transform=transform,
            seed=seed,
            progress=progress,
        )
    print(text)


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A .model.nc file from `msss run`.")],
    out: Annotated[
        Path, Option("--out", "-o", metavar="OUT", help="A table for --at, a grid for --like.")
    ],
    at: Annotated[str | None, _text("--at", "POINTS", "A table of places.")] = None,
    like: Annotated[str | None, _text("--like", "GRID", "A file whose grid to use.")] = None,
    variable: Variable = None,
    group: Group = None,
    crs: Crs = None,
    region: Region = None,
) -> None:
    """Predict from a saved model, at points or on a grid."""
    from msss.pipeline.predict import predict_file

    with _progress_bars() as progress:
        text = predict_file(
            model,
            out,
            at=at,
            like=like,
            variable=variable,
            group=group,
            crs=crs,
            region=region,
            progress=progress,
        )
    print(text)


@app.command()
def inspect(
    file: Annotated[str, Argument(metavar="FILE", help="A NetCDF file, table or URL.")],
    variable: Variable = None,
    region: Region = None,
    minimum: Minimum = None,
    maximum: Maximum = None,
    quality: Quality = "best",
    time: Time = None,
    level: Level = None,
    group: Group = None,
    crs: Crs = None,
    missing: Missing = None,
) -> None:
    """Show what would be read from a file, and what each filter removes."""
    from msss.io.inspect import inspect_file

    text = inspect_file(
        file,
        variable=variable,
        region=region,
        keep=_keep(minimum, maximum),
        quality=quality,
        time=time,
        level=level,
        group=group,
        crs=crs,
        missing=missing or (),
    )
    print(text)


@app.command()
def reproduce(
    study: Annotated[
        str, Argument(metavar="STUDY", help="calibration, hinge, tree-1d or glm-pep.")
    ],
    quick: Annotated[bool, Option("--quick", help="Use smaller samples and fewer seeds.")] = False,
    seeds: Annotated[int | None, Option(min=1, metavar="N", help="How many seeds to run.")] = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="DIR", help="The folder for figures.  [default: msss-STUDY]"),
    ] = None,
) -> None:
    """Rerun a published study, and print our results beside theirs."""
    from msss.studies.reproduce import reproduce

    reproduce(study, out or Path(f"msss-{study}"), quick, seeds)


def _keep(minimum: float | None, maximum: float | None) -> dict[str, float]:
    return {end: value for end, value in (("min", minimum), ("max", maximum)) if value is not None}


@contextmanager
def _progress_bars() -> Iterator[Any]:
    """Give `progress(stage, total=None)`, to be called once a step. Only a terminal shows it."""
    from tqdm import tqdm

    bars: dict[str, tqdm] = {}

    def close() -> None:
        while bars:
            bars.popitem()[1].close()

    def progress(stage: str, total: int | None = None) -> None:
        if stage not in bars:
            close()
            layout = None if total else "{desc}: step {n} [{elapsed}]"
            bars[stage] = tqdm(
                desc=stage,
                total=total,
                initial=1,
                unit="",
                bar_format=layout,
                disable=None,
                leave=False,
            )
        else:
            bars[stage].update()

    try:
        yield progress
    finally:
        close()


def main() -> None:
    """Run the command line. A user's mistake gives one message and exit status 2."""
    # A job scheduler's SIGTERM then clears up half-written output, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="msss")
    except InputError as error:
        print(f"msss: {error}", file=sys.stderr)
        sys.exit(USER_MISTAKE)
