"""The name by which programs ask for a shared library."""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SONAME = 5, 14


def soname(path: Path) -> str | None:
    """A 64-bit library's DT_SONAME, or its file name if it has none. None for any other file."""
    with path.open("rb") as stream:
        if stream.read(len(_ELF64_LITTLE_ENDIAN)) != _ELF64_LITTLE_ENDIAN:
            return None
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as image:
            try:
                return _declared_soname(image) or path.name
            except (struct.error, UnicodeDecodeError):
                return None


def _declared_soname(image: mmap.mmap) -> str | None:
    table, entry_size, count = struct.unpack_from("<32xQ14xHH", image)
    # Each segment's type, file offset, address and size in the file.
    segments = [struct.unpack_from("<I4xQQ8xQ", image, table + n * entry_size) for n in range(count)]
    tags = dict(
        struct.unpack_from("<qQ", image, position)
        for kind, offset, _, size in segments
        if kind == _PT_DYNAMIC
        for position in range(offset, offset + size, 16)
    )
    if _DT_STRTAB not in tags or _DT_SONAME not in tags:
        return None
    name_address = tags[_DT_STRTAB] + tags[_DT_SONAME]
    for kind, offset, address, size in segments:
        if kind == _PT_LOAD and address <= name_address < address + size:
            start = offset + name_address - address
            return image[start : image.find(b"\0", start)].decode()
    return None
