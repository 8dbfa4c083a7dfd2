"""Our files in modprobe.d, and the initramfs, which has copies of them."""

from __future__ import annotations

import hashlib
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..base.errors import GpunodeError
from ..base.files import HEADER, read_text
from ..base.process import run, search_path
from ..host.changes import Changes
from .modules import FREE_DRIVERS
from .request import ModuleOptions

# A file with the name of a packaged one, such as nvidia.conf, would mask it.
OPTIONS = Path("/etc/modprobe.d/gpunode-nvidia.conf")
BLACKLIST = Path("/etc/modprobe.d/gpunode-nouveau.conf")
BLACKLIST_TEXT = (
    HEADER + "".join(f"blacklist {name}\n" for name in FREE_DRIVERS) + "options nouveau modeset=0\n"
)
DEFAULTS_HEADING = "# The role's defaults for this node:\n"
_BUILT = "initramfs"


def options_text(options: ModuleOptions, renamed: bool, defaults: Mapping[str, str] | None = None) -> str:
    """The admin's options, and below them the role's `defaults` for the module nvidia.

    `renamed` is for Debian's own packages, whose modules take options under other names.
    """
    text = _lines(options, renamed)
    if defaults:
        text += DEFAULTS_HEADING + _lines({"nvidia": dict(defaults)}, renamed)
    return HEADER + text if text else ""


def options_differ(text: str) -> bool:
    """Whether the admin's options have changed. The role's defaults are no reason to reload the driver."""
    return _admins(read_text(OPTIONS) or HEADER) != _admins(text or HEADER)


def write(changes: Changes, options: str, blacklist: bool) -> None:
    if blacklist:
        changes.write(BLACKLIST, BLACKLIST_TEXT)
    if options:
        changes.write(OPTIONS, options)
    elif (read_text(OPTIONS) or HEADER) != HEADER:
        # Emptied and not removed, so that it can be put back if the driver does not load.
        changes.write(OPTIONS, HEADER)


def images(kernels: Sequence[str]) -> dict[str, Path]:
    """Other kernels keep the initramfs that they are known to boot with."""
    names = ("initrd-{}", "initrd.img-{}", "initramfs-{}.img")
    paths = ((kernel, Path("/boot", name.format(kernel))) for kernel in kernels for name in names)
    return {kernel: path for kernel, path in paths if path.exists()}


def stale(changes: Changes, contents: Sequence[str]) -> bool:
    """It follows from the record, so that the next run finishes one that was killed."""
    return changes.record.started.get(_BUILT, _digest([])) != _digest(contents)


def ensure_initramfs(changes: Changes, kernels: Sequence[str], contents: Sequence[str]) -> None:
    """`contents` is all of ours that an initramfs may hold."""
    if not stale(changes, contents):
        return
    for kernel, image in images(kernels).items():
        changes.note(str(image), "", "rebuilt")
        if not changes.check_mode:
            _rebuild(kernel, image)
    changes.record.started[_BUILT] = _digest(contents)
    changes.save()


def _rebuild(kernel: str, image: Path) -> None:
    """Both tools build beside the old image, and keep that one if they fail."""
    if image.name.startswith("initrd.img-") and shutil.which("update-initramfs", path=search_path()):
        argv = ["update-initramfs", "-u", "-k", kernel]
    else:
        argv = ["dracut", "--force", str(image), kernel]
    try:
        run(argv, timeout=1800)
    except GpunodeError as error:
        raise GpunodeError(f"{image} cannot be rebuilt. Mend that before any reboot. {error}") from error


def _lines(options: ModuleOptions, renamed: bool) -> str:
    prefixes = ("nvidia", "nvidia-current", "nvidia-current-open") if renamed else ("nvidia",)
    return "".join(
        f"options {module.replace('nvidia', prefix)} "
        f"{' '.join(_pair(*pair) for pair in sorted(pairs.items()))}\n"
        for module, pairs in sorted(options.items())
        for prefix in prefixes
    )


def _admins(text: str) -> str:
    return text.partition(DEFAULTS_HEADING)[0]


def _pair(name: str, value: str) -> str:
    return f'{name}="{value}"' if " " in value else f"{name}={value}"


def _digest(contents: Sequence[str]) -> str:
    return hashlib.sha256("\0".join(filter(None, contents)).encode()).hexdigest()


def read_options(text: str) -> dict[str, dict[str, str]]:
    """The admin's options in a text of `options_text`."""
    lines = (shlex.split(line) for line in _admins(text).splitlines() if line.startswith("options "))
    return {
        module: dict(pair.partition("=")[::2] for pair in pairs)
        for _, module, *pairs in lines
        if "-current" not in module
    }
