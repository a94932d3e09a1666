"""A run's output folder, in which msss replaces only what it wrote itself."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msss.errors import InputError
from msss.runtime.atomic import atomic_folder, refuse_overwrite
from msss.runtime.ownership import require_disposable

if TYPE_CHECKING:
    from msss.config import Config

SUMMARY, REPORT = "summary.json", "report.html"
_WINDOWS_DEVICES = r"con|prn|aux|nul|com\d|lpt\d"


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """Give each model a harmless file name of its own, also where letter case is ignored."""
    stems: dict[str, str] = {}
    for name in names:
        plain = re.sub(r"[^\w.+-]+|\.\.+|\.(?=model$)", "_", name, flags=re.IGNORECASE)
        plain = plain[:48].strip("._-") or "model"
        plain = re.sub(rf"^({_WINDOWS_DEVICES})(?=\.|$)", r"\1_", plain, flags=re.IGNORECASE)
        stem, copy = plain, 1
        while stem.casefold() in {taken.casefold() for taken in stems.values()}:
            copy += 1
            stem = f"{plain}-{copy}"
        stems[name] = stem
    return stems


def grid_names(config: Config) -> dict[str, str]:
    """Return the file name of each model's grid."""
    suffix = {"netcdf": ".nc", "zarr": ".zarr"}[config.grid.format]
    return {name: stem + suffix for name, stem in file_stems(config.models).items()}


def check_folder(out: Path, names: Iterable[str], inputs: Iterable[Any]) -> list[str]:
    """Refuse to write `names` over an input or a stranger's file; return what may be cleared.

    That is everything which the folder's earlier run wrote and this one does not read.
    """
    if os.path.lexists(out) and not out.is_dir():
        raise InputError(f"The output folder {out} is a file. Choose another with --out.")
    earlier, inputs = _written_earlier(out), list(inputs)
    for name in names:
        refuse_overwrite(out / name, inputs)
        if os.path.lexists(out / name) and name not in earlier:
            raise InputError(
                f"{out / name} was not written by an msss run, and this run would replace it. "
                "Move it, or choose another folder with --out."
            )
        require_disposable(out / name)
    return [name for name in earlier if not _holds_any(out / name, inputs)]


@contextmanager
def output_folder(out: Path, names: Iterable[str], inputs: Iterable[Any]) -> Iterator[Path]:
    """Yield a staging folder for `names`, which replace the earlier run's files on success."""
    names, inputs = list(names), list(inputs)
    stale = check_folder(out, names, inputs)
    with atomic_folder(out, stale) as staging:
        yield staging
        # A run can be long, and the user may have put a file there meanwhile.
        check_folder(out, os.listdir(staging), inputs)


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    """Write summary.json last, adding the list by which a later run knows its own files."""
    summary["files"] = sorted({*os.listdir(folder), SUMMARY})
    write_json(folder / SUMMARY, summary)


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON, in which a number that is not finite is null."""
    plain = json.loads(json.dumps(content), parse_constant=lambda _: None)
    path.write_text(json.dumps(plain, indent=2) + "\n", encoding="utf-8")


def read_record(path: Path) -> dict[str, Any]:
    """Return a JSON file that msss wrote, or nothing if it is missing, damaged or another's."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and "msss_version" in record else {}


def _written_earlier(out: Path) -> list[str]:
    listed = read_record(out / SUMMARY).get("files", [])
    return [name for name in os.listdir(out) if name in listed] if listed else []


def _holds_any(path: Path, inputs: list[Any]) -> bool:
    try:
        refuse_overwrite(path, inputs)
    except InputError:
        return True
    return False
