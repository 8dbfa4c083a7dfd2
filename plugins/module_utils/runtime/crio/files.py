"""CRI-O's config files as they are on the node, and the writing of ours."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...base.errors import GpunodeError
from ...base.files import make_directory, write_atomically
from ..config_files import Change, read_config

CONFIG = "/etc/crio/crio.conf"
DROP_IN = "99-gpunode.conf"
PINS = "zz-gpunode-images.conf"


def load_order(path: str) -> list[bytes]:
    """The sort key of a file in the drop-in directory."""
    return [os.fsencode(part) for part in Path(path).parts]


def _walk(path: Path) -> Iterator[Path]:
    """Every file counts, whatever its name. A link to a directory is not entered."""
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            yield from _walk(child)
    elif path.is_file():
        yield path
    else:
        raise GpunodeError(
            f"CRI-O reads {path} as a config file and fails, because it is neither a file nor a link to one. "
            "Remove it, or put the files themselves there."
        )


@dataclass(frozen=True)
class CrioFiles:
    root: str
    directory: str
    texts: dict[str, str]
    """In the order in which CRI-O loads them."""
    leftovers: list[str]
    """The temporary files of a killed run."""

    @classmethod
    def read(cls, root: str, directory: str) -> CrioFiles:
        """An empty name is CRI-O's way to have no root file."""
        if root and Path(root).is_dir():
            raise GpunodeError(
                f"{root} is a directory. `path` names crio.conf, and `config_dir` the drop-ins."
            )
        top = Path(directory)
        if top.is_file():
            raise GpunodeError(
                f"{directory} is a file. `config_dir` names the directory of CRI-O's drop-ins."
            )
        patterns = [(at, f".{name}.*tmp") for at in (top, top.parent) for name in (DROP_IN, PINS)]
        leftovers = sorted(str(file) for at, pattern in patterns for file in at.glob(pattern))
        drop_ins = sorted(map(str, _walk(top)), key=load_order) if top.exists() else []
        paths = [path for path in [root, *drop_ins] if path and path not in leftovers]
        found = {path: read_config(Path(path)) for path in paths}
        return cls(
            root, directory, {path: text for path, text in found.items() if text is not None}, leftovers
        )

    @property
    def ours(self) -> str:
        return str(Path(self.directory, DROP_IN))

    def with_ours(self, text: str | None) -> dict[str, str]:
        """The texts as they would be with this drop-in of ours, or without one."""
        texts = {path: old for path, old in self.texts.items() if path != self.ours}
        if text is not None:
            texts[self.ours] = text
        return dict(sorted(texts.items(), key=lambda item: (item[0] != self.root, load_order(item[0]))))


class DropIn(Change):
    """A change to our file. It is put together outside the directory, where CRI-O cannot load half of it."""

    def _put(self, text: str | None) -> None:
        target = Path(self.path)
        if text is None:
            target.unlink(missing_ok=True)
            return
        make_directory(target.parent)
        staged = target.parent.with_name(f".{target.name}.tmp")
        write_atomically(staged, text)
        try:
            staged.replace(target)
        except OSError as error:
            staged.unlink()
            if error.errno != errno.EXDEV:
                raise
            # The directory is a mount of its own. What a killed run leaves there, the next one removes.
            write_atomically(target, text)
