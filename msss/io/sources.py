"""Where inputs are: paths, globs and URLs."""

import atexit
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec

from msss.errors import InputError, unknown_name
from msss.io.extras import import_extra

_CLIENT_LIBRARIES = {"http": "aiohttp", "https": "aiohttp", "s3": "s3fs"}
_TIMEOUT_SECONDS = 30


def is_url(source: str) -> bool:
    """Tell a URL from a path."""
    return re.match(r"[A-Za-z][\w+]+://", source) is not None


def without_secrets(source: str) -> str:
    """Return a URL without its password and query, which may hold a token; a path unchanged."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", source) if is_url(source) else source


def short_name(source: str) -> str:
    """Return the file name at the end of a path or URL."""
    return PurePosixPath(without_secrets(source)).name if is_url(source) else Path(source).name


def expand_paths(
    paths: str | os.PathLike | Iterable[str | os.PathLike], base: str | os.PathLike | None = None
) -> list[str]:
    """Return the files that paths, globs and URLs name, in the order given and each only once.

    Relative paths start from `base`, or else from the working folder.
    """
    found: list[str] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        text = os.fspath(path)
        found += _expand_url(text) if is_url(text) else _expand_local(text, base or ".")
    if not found:
        raise InputError("No input was given. Name at least one file.")
    return list(dict.fromkeys(found))


def fingerprint(source: str | os.PathLike) -> str:
    """Return text that changes whenever the file does, without reading it."""
    source = os.fspath(source)
    if not is_url(source):
        status = os.stat(source)
        return f"{status.st_size}:{status.st_mtime_ns}"
    with _remote(source) as files:
        info = files.info(source)
    return ":".join(str(info.get(key)) for key in ("size", "ETag", "Last-Modified", "LastModified"))


def local_copy(source: str) -> str:
    """Return a path to the file, downloading a URL once a process to a temporary folder."""
    return _download(source) if is_url(source) else source


def _expand_local(text: str, base: str | os.PathLike) -> list[str]:
    text = os.path.expanduser(text)
    path = os.path.abspath(os.path.join(base, text))
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name its files, as in {Path(path, '*.nc')}.")
    matches = [text] if os.path.isfile(path) else glob.glob(text, root_dir=base, recursive=True)
    files = sorted(os.path.abspath(os.path.join(base, match)) for match in matches)
    if files := list(filter(os.path.isfile, files)):
        return files
    raise InputError(f"No file matches {path}. Check the name and the folder.")


def _expand_url(url: str) -> list[str]:
    with _remote(url) as files:
        if "*" not in without_secrets(url):
            return [url]
        matches = sorted(map(files.unstrip_protocol, files.glob(url)))
    if not matches:
        raise InputError(f"No file matches {without_secrets(url)}. Check the address.")
    return matches


@cache
def _download(url: str) -> str:
    path = Path(tempfile.mkdtemp(dir=_downloads()), "download" + Path(short_name(url)).suffix)
    with _remote(url) as files:
        files.get_file(url, str(path))
    return str(path)


@cache
def _downloads() -> str:
    folder = tempfile.mkdtemp(prefix="msss-downloads-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@contextmanager
def _remote(url: str) -> Iterator[Any]:
    scheme, shown = url.partition(":")[0], without_secrets(url)
    if scheme not in _CLIENT_LIBRARIES:
        raise unknown_name("URL scheme", scheme, _CLIENT_LIBRARIES)
    library = import_extra(_CLIENT_LIBRARIES[scheme], "remote", f"Reading {shown}")
    if scheme == "s3":
        # Anonymous unless fsspec's own settings say otherwise, so no credentials are looked for.
        options = {"anon": True} | fsspec.config.conf.get("s3", {})
    else:
        timeout = library.ClientTimeout(sock_connect=_TIMEOUT_SECONDS, sock_read=_TIMEOUT_SECONDS)
        options = {"client_kwargs": {"timeout": timeout, "trust_env": True}}
    try:
        yield fsspec.filesystem(scheme, **options)
    except FileNotFoundError as error:
        reason = (
            _reason(error.__cause__, url) if scheme != "s3" and error.__cause__ else "no such file"
        )
        raise InputError(f"Cannot fetch {shown}: {reason}. Check the address.") from None
    except Exception as error:  # each client library has its own family of network errors
        raise InputError(
            f"Cannot fetch {shown}: {_reason(error, url)}. "
            "Check the address and the connection, and try again."
        ) from None


def _reason(error: BaseException, url: str) -> str:
    return re.sub(r"\w+://[^\s'\"]+", without_secrets(url), str(error)) or type(error).__name__
