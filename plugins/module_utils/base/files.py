"""Reads that tolerate absence, and writes that are never seen half done."""

from __future__ import annotations

import fcntl
import glob
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from .errors import GpunodeError

HEADER = "# Managed by gpunode.k8s. Edits are overwritten.\n"
_SELINUX_LABEL = "security.selinux"


def read_text(path: Path) -> str | None:
    """A file's text with its line endings intact, or None where there is no such file."""
    try:
        return path.read_bytes().decode("utf-8", "surrogateescape")
    except (FileNotFoundError, NotADirectoryError, ProcessLookupError):
        return None
    except OSError as error:
        raise GpunodeError(f"Cannot read {path}: {error.strerror}.") from error


def write_atomically(path: Path, text: str, *, mode: int = 0o644) -> None:
    """Replace a file by a rename inside its own directory.

    A link is followed, and an existing file keeps its owner, mode and SELinux label. The temporary
    name ends in .tmp, which apt, systemd and the CDI watchers all pass over.
    """
    target = path.resolve()
    temporary = None
    try:
        make_directory(target.parent)
        _remove_abandoned(target)
        descriptor, temporary = _locked_temporary(target)
        with os.fdopen(descriptor, "wb") as stream:
            if target.exists():
                old = target.stat()
                os.fchown(descriptor, old.st_uid, old.st_gid)
                mode = stat.S_IMODE(old.st_mode)
                with suppress(OSError):  # Most systems have no labels.
                    os.setxattr(descriptor, _SELINUX_LABEL, os.getxattr(target, _SELINUX_LABEL))
            os.fchmod(descriptor, mode)
            stream.write(text.encode("utf-8", "surrogateescape"))
            stream.flush()
            os.fsync(descriptor)
            Path(temporary).replace(target)
    except OSError as error:
        if temporary:
            Path(temporary).unlink(missing_ok=True)
        fix = " Run as root (`become: true`)." if isinstance(error, PermissionError) else ""
        raise GpunodeError(f"Cannot write {path}: {error.strerror}.{fix}") from error


def _locked_temporary(target: Path) -> tuple[int, str]:
    """A new file beside the target. Its lock, which ends with the process, says that it is in use."""
    while True:
        descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.", suffix=".tmp")
        # Where the file system has no locks, nothing is taken for abandoned either.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if Path(name).exists():
            return descriptor, name
        os.close(descriptor)  # Another writer came between the two calls, and removed it.


def _remove_abandoned(target: Path) -> None:
    """Remove what writers of this file left behind when they were killed."""
    for path in target.parent.glob(f".{glob.escape(target.name)}.{'[a-z0-9_]' * 8}.tmp"):
        with suppress(OSError), path.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


def make_directory(path: Path) -> None:
    """Create a directory and its missing parents with mode 0755, whatever the umask."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(exist_ok=True)
        path.chmod(0o755)


def link_atomically(link: Path, target: str) -> None:
    """Point a symbolic link at a target, with no moment at which it is missing."""
    make_directory(link.parent)
    temporary = link.with_name(f".{link.name}.tmp")
    temporary.unlink(missing_ok=True)
    temporary.symlink_to(target)
    temporary.replace(link)


def version_of(path: Path) -> tuple[int, ...] | None:
    """A value that differs once the file behind a path is written or replaced. None if it is not there."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
