"""Reads a tar file from front to back, whatever its compression, in little memory."""

from __future__ import annotations

import gzip
import importlib
import posixpath
import shutil
import subprocess
import tarfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from ..base.errors import GpunodeError
from ..base.process import last_lines, search_path
from .model import GZIP, PLAIN, ZSTD

CHUNK = 1 << 20
# pzstd starts with a frame that decoders skip.
_MAGIC = {b"\x1f\x8b": GZIP, b"\x28\xb5\x2f\xfd": ZSTD, b"\x50\x2a\x4d\x18": ZSTD}
_FOREIGN = {b"BZh": "bzip2", b"\xfd7zXZ\0": "xz", b"\x04\x22\x4d\x18": "lz4", b"PK\x03\x04": "zip"}


def compression_of(start: bytes) -> str:
    return next((name for magic, name in _MAGIC.items() if start.startswith(magic)), PLAIN)


def compression(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(8)
    for magic, name in _FOREIGN.items():
        if start.startswith(magic):
            raise GpunodeError(f"{path} is packed with {name}. Give a tar file: plain, gzip or zstd.")
    return compression_of(start)


def can_read(kind: str) -> bool:
    return kind != ZSTD or bool(_zstd_library() or shutil.which("zstd", path=search_path()))


def damaged(path: Path | str, how: object) -> GpunodeError:
    return GpunodeError(f"{path} is cut short or damaged: {how}. Copy or export it again.")


def plain_name(name: str) -> str:
    return posixpath.normpath(name)


@contextmanager
def opened(path: Path) -> Iterator[tarfile.TarFile]:
    """Its members can be read once, in their order. Nothing is ever extracted under a member's name."""
    kind = compression(path)
    if not can_read(kind):
        raise GpunodeError(f"{path} is packed with zstd, which this machine lacks. Install the package zstd.")
    errors: tuple[type[Exception], ...] = (tarfile.TarError, *decoding_errors())
    try:
        if kind == PLAIN:
            with tarfile.open(path, "r:") as tar:
                yield tar
            return
        with (
            path.open("rb") as file,
            decompressed(file, kind) as stream,
            tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK) as tar,
        ):
            yield tar
            # The checksum is at the very end.
            while stream.read(CHUNK):
                pass
    except errors as error:
        raise GpunodeError(
            f"{path} is cut short, damaged, or no tar file: {error}. Copy or export it again."
        ) from error


def chunks(tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    stream = tar.extractfile(member)
    while stream and (chunk := stream.read(CHUNK)):
        yield chunk


def decoding_errors() -> tuple[type[Exception], ...]:
    """What `decompressed` raises for damaged data."""
    library = _zstd_library()
    return (EOFError, zlib.error, gzip.BadGzipFile, *([library.ZstdError] if library else []))


@contextmanager
def decompressed(source: IO[bytes], kind: str) -> Iterator[IO[bytes]]:
    """Decompress a stream of a kind that `can_read` accepts."""
    library = gzip if kind == GZIP else _zstd_library()
    if library:
        with library.open(source, "rb") as stream:
            yield stream
        return
    argv, pipe = [shutil.which("zstd", path=search_path()) or "zstd", "-dcq"], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe) as zstd, ThreadPoolExecutor(1) as pool:
        assert zstd.stdin
        assert zstd.stdout
        assert zstd.stderr
        feeding = pool.submit(_feed, source, zstd.stdin)
        with zstd.stdout:
            yield zstd.stdout
        feeding.result()
        complaint = zstd.stderr.read().decode(errors="replace")
    if zstd.returncode != 0:
        raise EOFError(last_lines(complaint, 1))


def _feed(source: IO[bytes], pipe: IO[bytes]) -> None:
    with suppress(BrokenPipeError), pipe:
        shutil.copyfileobj(source, pipe, CHUNK)


def _zstd_library() -> Any:
    for name in ("compression.zstd", "backports.zstd"):
        with suppress(ImportError):
            return importlib.import_module(name)
    return None
