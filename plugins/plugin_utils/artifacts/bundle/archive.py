"""Writes and checks the bundle's file: a plain tar, with the manifest and its signature first."""

from __future__ import annotations

import hashlib
import io
import os
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from ....module_utils.base.errors import GpunodeError
from ....module_utils.images.tarstream import chunks
from . import manifest
from .manifest import Manifest

_LARGEST_HEAD = 64 << 20


@dataclass(frozen=True)
class Head:
    manifest: bytes
    signature: bytes | None


def write(path: Path, head: Head, files: Mapping[str, Path]) -> None:
    partial = path.with_name(f".{path.name}.part")
    try:
        with partial.open("wb") as output:
            with tarfile.open(fileobj=output, mode="w") as tar:
                for name, data in ((manifest.NAME, head.manifest), (manifest.SIGNATURE, head.signature)):
                    if data:
                        tar.addfile(_member(name, len(data)), io.BytesIO(data))
                for name, source in sorted(files.items()):
                    with source.open("rb") as file:
                        tar.addfile(_member(name, source.stat().st_size), file)
            output.flush()
            os.fsync(output.fileno())
        # A source may have changed since it was hashed.
        check(partial, manifest.decode(head.manifest, path))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def head(path: Path) -> Head:
    with _opened(path) as tar:
        first = tar.next()
        if first is None or first.name != manifest.NAME or first.size > _LARGEST_HEAD:
            raise GpunodeError(
                f"{path} is no bundle: it does not start with {manifest.NAME}. Give bundle.yml's file."
            )
        text, second = b"".join(chunks(tar, first)), tar.next()
        if second and second.name == manifest.SIGNATURE and second.size <= _LARGEST_HEAD:
            return Head(text, b"".join(chunks(tar, second)))
        return Head(text, None)


def check(path: Path, listed: Manifest, directory: Path | None = None) -> None:
    """Refuse unless it has exactly the manifest's files. With a directory, they are unpacked into that."""
    lacking = dict(listed.files)
    with _opened(path) as tar:
        for number, member in enumerate(tar):
            if (number, member.name) in ((0, manifest.NAME), (1, manifest.SIGNATURE)):
                continue
            manifest.require_inside(member.name, path)
            entry = lacking.pop(member.name, None)
            if entry is None or not member.isfile():
                raise _altered(path, f"its manifest does not list {member.name} as it is")
            digest = hashlib.sha256()
            if directory:
                (directory / member.name).parent.mkdir(parents=True, exist_ok=True)
            with (directory / member.name).open("wb") if directory else nullcontext() as file:
                for chunk in chunks(tar, member):
                    digest.update(chunk)
                    if file:
                        file.write(chunk)
            if (digest.hexdigest(), member.size) != (entry.sha256, entry.size):
                raise _altered(path, f"{member.name} does not match its SHA-256")
        end = tar.offset
    if lacking:
        raise GpunodeError(f"{path} is truncated or altered: it lacks {min(lacking)}. Copy it again.")
    # tarfile stops at a bad header, and the tar command would read on to further members.
    with path.open("rb") as rest:
        rest.seek(end)
        if any(chunk.strip(b"\0") for chunk in iter(lambda: rest.read(1 << 20), b"")):
            raise _altered(path, "something follows its last file")


def _altered(path: Path, how: str) -> GpunodeError:
    return GpunodeError(f"{path} was altered or damaged: {how}. Copy it again.")


def _member(name: str, size: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size = size
    return member


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path, "r:") as tar:
            yield tar
    except tarfile.TarError as error:
        raise GpunodeError(
            f"{path} is truncated, or is no bundle: {error}. Copy it again, uncompressed."
        ) from error
