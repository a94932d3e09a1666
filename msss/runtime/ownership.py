"""Which folders msss may delete: those that hold nothing but what it wrote."""

import json
import os
from pathlib import Path

from msss.errors import InputError

_RECORD = ".msss-contents"
# What file browsers and GDAL drop into any folder that they show.
_DISPOSABLE = {_RECORD, ".DS_Store", "Thumbs.db", "pam.aux.xml"}


def record_contents(folder: Path) -> None:
    """Note, within a folder that msss has just written, the name and size of each file."""
    # Zarr warns of a strange file in a group's folder, but passes over one in an array's.
    place = min(filter(Path.is_dir, folder.iterdir()), default=folder)
    (place / _RECORD).write_text(json.dumps(_contents(folder)), encoding="utf-8")


def is_disposable(path: Path) -> bool:
    """Return whether removing `path` would take no folder with another's work in it."""
    return _objection(path) is None


def require_disposable(path: Path) -> None:
    """Raise InputError if `path` is a folder that msss did not write, or that has since changed."""
    if objection := _objection(path):
        raise InputError(
            f"Cannot write {path}: it is a folder {objection}, and all that it holds would be "
            "lost. Choose another name, or remove the folder yourself."
        )


def _objection(path: Path) -> str | None:
    if not os.path.isdir(path) or path.is_symlink():
        return None
    try:
        record = min([*path.glob(_RECORD), *path.glob(f"*/{_RECORD}")])
        written = dict(json.loads(record.read_bytes()))
        changed = [name for name, size in _contents(path).items() if written.get(name) != size]
    except (OSError, TypeError, ValueError):
        return "that msss did not write"
    return f"that has changed since msss wrote it (see {min(changed)})" if changed else None


def _contents(folder: Path) -> dict[str, int]:
    return {
        path.relative_to(folder).as_posix(): 0 if path.is_dir() else path.lstat().st_size
        for path in folder.rglob("*")
        if path.name not in _DISPOSABLE
    }
