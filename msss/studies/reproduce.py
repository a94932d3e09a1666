"""The published studies, by name."""

from importlib import import_module
from pathlib import Path

from msss.errors import unknown_name
from msss.runtime import progress
from msss.runtime.atomic import atomic_folder

STUDIES = ("calibration", "hinge", "tree-1d", "glm-pep")


def reproduce(study: str, out: Path, quick: bool = False, seeds: int | None = None) -> None:
    """Run a study, print its tables, and write them with its figures to the folder `out`.

    Parameters
    ----------
    study : {"calibration", "hinge", "tree-1d", "glm-pep"}
    out : Path
    quick : bool
        Use the smaller sample sizes only, and fewer seeds.
    seeds : int, optional
        How many seeds to run. The default is 5, or 2 with `quick`.
    """
    if study not in STUDIES:
        raise unknown_name("study", study, STUDIES)
    module = import_module(f"msss.studies.{study.replace('-', '_')}")
    with atomic_folder(out) as staging, progress.shown():
        tables = module.run(staging, quick, seeds or (2 if quick else 5))
        (staging / "tables.txt").write_text(tables + "\n", encoding="utf-8")
        written = sorted(path.name for path in staging.iterdir())
    print(f"{tables}\n\nWrote {', '.join(written)} to {out}")
