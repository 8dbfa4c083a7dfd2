"""Which kernels need the driver: the one that runs, and the one that boots next."""

from __future__ import annotations

import re
from pathlib import Path

from ..base.files import read_text
from . import modules


def needing_driver(running: str, root: Path = Path("/")) -> tuple[str, ...]:
    """The running kernel comes first."""
    return tuple(dict.fromkeys([running, *next_to_boot(root)]))


def boots_without_driver() -> str | None:
    """The objection to a reboot, where the kernel that boots next has no module."""
    bare = [kernel for kernel in next_to_boot() if not modules.on_disk(kernel)]
    if not bare:
        return None
    return f"Kernel {bare[0]} boots next and has no NVIDIA module, so the node is not rebooted. Build one."


def next_to_boot(root: Path = Path("/")) -> list[str]:
    """One kernel; all where GRUB's choice cannot be told; none on a node that boots from elsewhere."""
    images = (path.name.partition("-")[2] for path in (root / "boot").glob("vmlinu[xz]-*"))
    kernels = sorted((k for k in images if (root / "lib/modules" / k).is_dir()), key=_order)
    settings = _settings(root / "etc/default/grub", *sorted(root.glob("etc/default/grub.d/*.cfg")))
    # Ubuntu's GRUB lists these flavours first.
    flavours = (
        [k for k in kernels if k.split("-", 2)[-1] == f]
        for f in settings.get("GRUB_FLAVOUR_ORDER", "").split()
    )
    first = next(filter(None, flavours), kernels)[-1:]
    found = []
    for entry in _grub_entries(root, settings.get("GRUB_DEFAULT", "0")):
        named = [
            k
            for k in kernels
            if re.search(rf"(?<![\d.]){re.escape(k)}(?![\w+.]|-(?!advanced|recovery))", entry)
        ]
        if named:
            found.append(max(named, key=len))
        elif re.fullmatch(r"(.*>)?\d+", entry) and entry != "0":
            return kernels
        else:
            found += first
    return list(dict.fromkeys(found))


def _grub_entries(root: Path, default: str) -> list[str]:
    """The entry for one boot, if there is one, and the default. Boot loaders put the newest kernel first."""
    saved = _settings(root / "boot/grub/grubenv", root / "boot/grub2/grubenv")
    entries = [saved.get("next_entry"), saved.get("saved_entry", "0") if default == "saved" else default]
    return [entry for entry in entries if entry] or ["0"]


def _settings(*files: Path) -> dict[str, str]:
    text = "\n".join(read_text(file) or "" for file in files)
    pairs = re.findall(r"""(?m)^[ \t]*(?:export )?(\w+)=(?:"(.*?)"|'(.*?)'|([^#\r\n]*))""", text)
    settings: dict[str, str] = {}
    for name, *forms in pairs:
        # A file may add to what those before it have set.
        settings[name] = (
            "".join(forms)
            .replace(f"${{{name}}}", f"${name}")
            .replace(f"${name}", settings.get(name, ""))
            .strip()
        )
    return settings


def _order(kernel: str) -> list[tuple[int, int, str]]:
    # A number beats a word, so that 5.14.0-570.12.1.el9 comes after 5.14.0-570.el9.
    return [
        (1, int(part), "") if part.isdigit() else (0, 0, part) for part in re.findall(r"\d+|[a-z]+", kernel)
    ]
