"""Finds and scans the archives at a user's paths. Each file is read through once, until it changes."""

from __future__ import annotations

import fcntl
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ..base import stored
from ..base.errors import GpunodeError
from ..base.files import make_directory, version_of
from ..base.names import some
from . import formats
from .model import Archive

_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.zst", ".tzst", ".oci")
_FORMAT_VERSION = 2


def read(paths: Sequence[Path], cache: Path, warnings: list[str], *, remember: bool) -> list[Archive]:
    try:
        files = dict.fromkeys(file for path in paths for file in _files(path, warnings))
        return [_scanned(file, cache, remember) for file in files]
    except OSError as error:
        raise GpunodeError(f"Cannot read {error.filename or 'an archive'}: {error.strerror}.") from error


def _files(path: Path, warnings: list[str]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    if (path / "oci-layout").exists():
        raise GpunodeError(f"{path} is an unpacked image. Pack it: `tar -C {path} -cf image.tar .`")
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    archives = [entry for entry in entries if entry.name.lower().endswith(_SUFFIXES) and not entry.is_dir()]
    endings = ", ".join(_SUFFIXES)
    if not archives:
        raise GpunodeError(f"{path} has no file that ends in {endings}. Name the archives themselves.")
    if others := [entry.name for entry in entries if entry not in archives]:
        warnings.append(f"In {path}, only the files that end in {endings} are read, and not {some(others)}.")
    yield from archives


def _scanned(path: Path, cache: Path, remember: bool) -> Archive:
    entry = cache / f"{hashlib.sha256(bytes(path.absolute())).hexdigest()[:32]}.json"
    try:
        if remember:
            make_directory(cache)
        file = entry.open("a+" if remember else "r")
    except OSError:
        return formats.scan(path)
    with file:
        # The other nodes' workers wait here for the first one's pass.
        fcntl.flock(file, fcntl.LOCK_EX)
        stamp = [str(path), *(version_of(path) or ())]
        file.seek(0)
        with suppress(ValueError, KeyError, TypeError):
            known = stored.decode(file.read(), _FORMAT_VERSION, ValueError)
            if known["file"] == stamp:
                return Archive.from_json(known["archive"])
        archive = formats.scan(path)
        if remember:
            file.truncate(0)
            json.dump({"version": _FORMAT_VERSION, "file": stamp, "archive": asdict(archive)}, file)
        return archive
