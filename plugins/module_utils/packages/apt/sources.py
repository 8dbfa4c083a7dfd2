"""Which of apt's source files name a repository. They are read here, since apt gives up on a conflict."""

from __future__ import annotations

import re
from pathlib import Path

from ...base.files import read_text

_OUR_PREFIX = "gpunode-"


def ours(name: str, apt: Path) -> Path:
    """The file for our own source of a repository."""
    return apt / f"sources.list.d/{_OUR_PREFIX}{name}.sources"


def is_ours(file: Path) -> bool:
    return file.name.startswith(_OUR_PREFIX)


def naming(url: str, apt: Path) -> set[Path]:
    parts = [*apt.glob("sources.list.d/*.list"), *apt.glob("sources.list.d/*.sources")]
    # apt passes over a file with any other character in its name, such as `cuda (copy).list`.
    files = [apt / "sources.list", *(it for it in parts if re.fullmatch(r"[\w:-][\w.:-]*", it.name, re.A))]
    return {file for file in files if entries_naming(url, file)}


def entries_naming(url: str, file: Path) -> list[str]:
    """The enabled lines of a .list file, or stanzas of a .sources file, that have this URL."""
    base, _, last = url.rpartition("/")
    pattern = re.compile(rf"(?<!\S){re.escape(base)}/({re.escape(last)}|\$\(ARCH\))/?(?!\S)")
    return list(filter(pattern.search, _enabled_entries(file)))


def _enabled_entries(file: Path) -> list[str]:
    text = re.sub(r"(?m)^#.*\n|#.*|\r", "", read_text(file) or "")
    if file.suffix == ".list":
        return text.splitlines()
    return [s for s in re.split(r"\n\s*\n", text) if not re.search(r"(?im)^Enabled:\s*(no|false)\b", s)]
