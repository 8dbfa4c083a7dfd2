"""Reads an archive in one pass, for every file's digest and the small JSON files in full."""

from __future__ import annotations

import hashlib
import io
import json
import posixpath
import tarfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ..base.errors import GpunodeError
from . import tarstream
from .model import PLAIN

# They bound the memory that a tar file of something else can take.
_LARGEST_DOCUMENT, _ALL_DOCUMENTS, _MOST_MEMBERS = 4 << 20, 16 << 20, 20_000
_MOST_LINKS = 8
_DOCKER_EXPORT = ".dockerenv"
_ROOT_DIRECTORIES = {"bin", "etc", "usr"}


@dataclass(frozen=True)
class File:
    digest: str
    size: int
    compression: str
    text: bytes | None
    diff_id: str | None
    """The digest after decompression. Empty if that failed, and None if it was not tried."""
    unpacked_size: int | None


@dataclass
class Contents:
    path: Path
    files: dict[str, File] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    """`docker save` links a layer to its twin."""

    @property
    def is_oci(self) -> bool:
        return bool(self.find("oci-layout") and self.find("index.json"))

    @property
    def is_docker(self) -> bool:
        """Docker's manifest.json is a list. Other programs give that name to an object."""
        found = self.find("manifest.json")
        return found is not None and not (found.text or b"").lstrip().startswith(b"{")

    def find(self, name: str) -> File | None:
        name = tarstream.plain_name(name)
        for _ in range(_MOST_LINKS):
            name = self.links.get(name, name)
        return self.files.get(name)

    def document(self, name: str) -> Any:
        found = self.find(name)
        try:
            if found and found.text:
                return json.loads(found.text)
        except ValueError as error:
            raise tarstream.damaged(self.path, f"{name} is no JSON ({error})") from error
        raise tarstream.damaged(self.path, f"{name} is no JSON" if found else f"it lacks {name}")


def read(path: Path, *, decompress: bool = True) -> Contents:
    """Refuses what is no image archive. `decompress` gives compressed layers their diff IDs."""
    contents, room = Contents(path), _ALL_DOCUMENTS
    # Absolute links are normal in other tar files, so these count only once it proves to be an image.
    faults: list[GpunodeError] = []
    with tarstream.opened(path) as tar:
        for count, member in enumerate(tar):
            name = tarstream.plain_name(member.name)
            if count == _MOST_MEMBERS or name == _DOCKER_EXPORT:
                raise _not_an_image(path, [name, *contents.files, *contents.links])
            if _escapes(name):
                faults.append(_escape(path, member.name))
            elif member.issym() or member.islnk():
                target = posixpath.join(posixpath.dirname(name) if member.issym() else "", member.linkname)
                contents.links[name] = tarstream.plain_name(target)
                if _escapes(contents.links[name]):
                    faults.append(_escape(path, f"{member.name} -> {member.linkname}"))
            elif member.isfile():
                file = _file(tar, member, min(room, _LARGEST_DOCUMENT), decompress)
                if contents.files.setdefault(name, file).digest != file.digest:
                    faults.append(tarstream.damaged(path, f"it has two different files named {name}"))
                room -= len(file.text or b"")
    if not (contents.is_oci or contents.is_docker):
        raise _not_an_image(path, [*contents.files, *contents.links])
    if faults:
        raise faults[0]
    return contents


def _not_an_image(path: Path, members: list[str]) -> GpunodeError:
    if {name.partition("/")[0] for name in members} & {_DOCKER_EXPORT, *_ROOT_DIRECTORIES}:
        return GpunodeError(
            f"{path} is no image archive: it holds a container's file system, as `docker export` writes it. "
            "Save the image with `docker save IMAGE` or `podman save IMAGE`."
        )
    return GpunodeError(
        f"{path} is no image archive, or is cut short: it has neither manifest.json nor an OCI index. Make "
        "one with `docker save`, `podman save`, `skopeo copy` or `ctr images export`."
    )


def _escapes(name: str) -> bool:
    return name.split("/")[0] in ("", "..")


def _escape(path: Path, member: str) -> GpunodeError:
    return GpunodeError(
        f"{path} has the member {member!r}, which escapes its directory. No image tool writes that: find out "
        "where the file came from."
    )


class _Hashing(io.RawIOBase):
    """A stream that takes the digest of all that is read from it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._hash, self.size = stream, hashlib.sha256(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._stream.read(len(buffer))
        buffer[: len(chunk)] = chunk
        self._hash.update(chunk)
        self.size += len(chunk)
        return len(chunk)

    def digest(self) -> str:
        """Reads the rest first."""
        while chunk := self._stream.read(tarstream.CHUNK):
            self._hash.update(chunk)
            self.size += len(chunk)
        return f"sha256:{self._hash.hexdigest()}"


def _file(tar: tarfile.TarFile, member: tarfile.TarInfo, room: int, decompress: bool) -> File:
    stored = _Hashing(tar.extractfile(member) or io.BytesIO())
    stream = io.BufferedReader(stored)
    start = stream.peek()[:64]
    kind = tarstream.compression_of(start)
    text = stream.read() if member.size <= room and start.lstrip()[:1] in (b"{", b"[") else None
    diff_id, size = _unpack(stream, kind) if decompress and kind != PLAIN else (None, None)
    digest = stored.digest()
    if kind == PLAIN:
        diff_id, size = digest, member.size
    return File(digest, member.size, kind, text, diff_id, size)


def _unpack(stream: IO[bytes], kind: str) -> tuple[str | None, int | None]:
    """The diff ID and the size. Without zstd, the check is left to the runtime."""
    if not tarstream.can_read(kind):
        return None, None
    try:
        with tarstream.decompressed(stream, kind) as unpacked:
            layer = _Hashing(unpacked)
            return layer.digest(), layer.size
    except tarstream.decoding_errors():
        return "", None
