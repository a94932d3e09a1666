"""Outputs that appear whole or not at all."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msss.errors import InputError
from msss.runtime.ownership import is_disposable, record_contents, require_disposable
from msss.runtime.scratch import remove_abandoned, scratch_folder

_DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG}
_PROBE_BYTES = 1 << 20


@contextmanager
def atomic_path(path: str | os.PathLike, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a temporary path, whose file (or Zarr store) replaces `path` if the block succeeds.

    Files written beside the temporary path move with it, and those named in `stale` are removed.
    A folder at `path` is replaced only if it is just as msss wrote it.
    """
    target = Path(path).expanduser().resolve()
    if os.path.exists(target) and not (target.is_file() or target.is_dir()):
        raise InputError(f"Cannot write {path}: it is a device. Give a file name.")
    require_disposable(target)
    with _staged(target.parent, stale, shown=path) as staging:
        yield staging / target.name


@contextmanager
def atomic_folder(path: str | os.PathLike, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder, whose entries move into `path` if the block succeeds.

    They replace entries of the same name, and those named in `stale` are removed. Anything else
    in `path` is left alone, as is any folder that is not just as msss wrote it. After an error or
    Ctrl-C, `path` is as it was.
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
    if nearest == folder:  # a killed run may have begun before the folder was there
        remove_abandoned(folder.parent)
    with ExitStack() as stack:
        try:
            new = stack.enter_context(scratch_folder(nearest))
        except OSError as error:
            raise _cannot_write(shown, error) from None
        try:
            yield new
        except InputError as error:
            # An output staged within this one is named by the place that it was meant for.
            error.args = (str(error).replace(str(new), str(folder)),)
            raise
        except Exception as error:
            if cause := _disk_error(error, new):
                raise _cannot_write(shown, cause) from None
            raise
        try:
            _publish(new, folder, stale)
        except OSError as error:
            raise _cannot_write(shown, error) from None


def _disk_error(error: Exception, staging: Path) -> OSError | None:
    """Return the disk's complaint, if it lies behind a failure to write in `staging`."""
    if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        return error
    # HDF5 and GDAL do not say why a write failed, so ask the disk whether the file could grow.
    try:
        files = filter(Path.is_file, staging.rglob("*"))
        largest = max(files, key=os.path.getsize, default=staging / "probe")
        with largest.open("ab") as file:
            file.write(os.urandom(_PROBE_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except OSError as answer:
        return answer if answer.errno in _DISK_ERRORS else None
    return None


def _publish(new: Path, folder: Path, stale: Iterable[str]) -> None:
    old, names = new.with_name("old"), sorted(os.listdir(new))
    for name in names:
        require_disposable(folder / name)
        if (new / name).is_dir():
            record_contents(new / name)
    folder.mkdir(parents=True, exist_ok=True)
    present = {*names, *stale}.intersection(os.listdir(folder))
    outgoing = sorted(name for name in present if name in names or is_disposable(folder / name))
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
