"""Outputs that appear whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msss.errors import InputError

_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG}


@contextmanager
def atomic_path(path: str | os.PathLike, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a temporary path, whose file (or Zarr store) replaces `path` if the block succeeds.

    Files written beside the temporary path move with it, and those named in `stale` are removed.
    """
    target = Path(path).expanduser().resolve()
    is_store = any(os.path.exists(target / marker) for marker in ("zarr.json", ".zgroup"))
    if os.path.exists(target) and not (target.is_file() or is_store):
        raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    with _staged(target.parent, stale, shown=path) as staging:
        yield staging / target.name


@contextmanager
def atomic_folder(path: str | os.PathLike, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose entries move into `path` if the block succeeds.

    They replace entries of the same name, and those named in `stale` are removed. Anything else
    in `path` is left alone. After an error or Ctrl-C, `path` is as it was.
    """
    with _staged(Path(path).expanduser().resolve(), stale, shown=path) as staging:
        yield staging


def refuse_overwrite(output: str | os.PathLike, inputs: Iterable[str | os.PathLike]) -> None:
    """Raise InputError if `output` is one of `inputs`, by any name, or a folder that holds one."""
    target = Path(output).expanduser().resolve()
    if not os.path.exists(target):
        return
    for source in inputs:
        file = Path(source).expanduser()
        if os.path.exists(file) and any(map(target.samefile, (file, *file.resolve().parents))):
            raise InputError(
                f"The output {output} would overwrite the input {source}. Choose another output."
            )


@contextmanager
def _staged(folder: Path, stale: Iterable[str], shown: object) -> Iterator[Path]:
    # Staging on the same file system makes each move a rename.
    nearest = next(place for place in (folder, *folder.parents) if os.path.exists(place))
    try:
        work = Path(tempfile.mkdtemp(prefix=".msss-", dir=nearest))
    except OSError as error:
        raise _cannot_write(shown, error) from None
    try:
        (work / "new").mkdir()
        yield work / "new"
        try:
            _publish(work, folder, stale)
        except OSError as error:
            raise _cannot_write(shown, error) from None
    except OSError as error:
        if error.errno in _DISK_ERRORS:
            raise _cannot_write(shown, error) from None
        raise
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _publish(work: Path, folder: Path, stale: Iterable[str]) -> None:
    new, old = work / "new", work / "old"
    folder.mkdir(parents=True, exist_ok=True)
    names = sorted(os.listdir(new))
    outgoing = sorted({*names, *stale}.intersection(os.listdir(folder)))
    if len({*names, *outgoing}) == len(names) == 1 and (new / names[0]).is_file():
        os.replace(new / names[0], folder / names[0])
        return
    old.mkdir()
    try:
        for name in outgoing:
            os.replace(folder / name, old / name)
        for name in names:
            os.replace(new / name, folder / name)
    except BaseException:
        for name in set(names).difference(os.listdir(new)):
            os.replace(folder / name, new / name)
        for name in os.listdir(old):
            os.replace(old / name, folder / name)
        raise


def _cannot_write(path: object, error: OSError) -> InputError:
    return InputError(
        f"Cannot write {path}: {error.strerror}. Nothing was changed. "
        "Choose a folder that you can write to and that has enough free space."
    )
