"""Releases of the gpunode program on a node: unpacked beside each other, proved, then switched to."""

from __future__ import annotations

import compileall
import json
import os
import shutil
import sys
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..base.digests import sha256
from ..base.errors import GpunodeError
from ..base.files import link_atomically, make_folder, read_text, write_atomically
from ..base.paths import PROGRAM_HOME, PROGRAM_LINK
from ..base.process import run
from . import selinux
from .changes import Changes

_MANIFEST = "release.json"
_MANIFEST_VERSION = 1
# -IS keeps the node's own packages and environment out. The path is resolved once, so that a
# running program stays with its release when `current` moves.
LAUNCHER = """\
#!{python} -IS
import os
import sys

sys.path.insert(0, os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(__file__))), "lib"))
from gpunode.cli import main

sys.exit(main())
"""
_PROOF = """\
import sys

sys.path.insert(0, sys.argv[1])
import google.protobuf.message, grpc, prometheus_client, pynvml, yaml
"""


def ensure(
    changes: Changes,
    release: str,
    archives: Mapping[str, str] | None,
    home: Path = PROGRAM_HOME,
    link: Path = PROGRAM_LINK,
) -> bool:
    """Make a release the current one. Returns False if that takes archives and none were given."""
    command = home / "current/bin/gpunode"
    linked = link.is_symlink() and link.readlink() == command
    if not linked and (link.is_symlink() or link.exists()):
        raise GpunodeError(f"{link} exists and is not this collection's. Move it away.")
    before, present = current(home), intact(home, release)
    if before != release or not present:
        changes.note(
            str(home / "current"), f"{before} (damaged)" if before == release else before or "", release
        )
    if not linked:
        changes.note(str(link), "", str(command))
    if changes.check_mode or not (present or archives):
        return present
    changes.own("files", [str(home), str(link)])
    if archives:
        unpack(home, release, archives)
    if before != release:
        switch(home, release)
    if not linked:
        link_atomically(link, str(command))
    return True


def current(home: Path, link: str = "current") -> str | None:
    return (home / link).readlink().name if (home / link).is_symlink() else None


def intact(home: Path, release: str) -> bool:
    """Whether a release is on the node with every file as it was unpacked."""
    folder = home / "releases" / release
    try:
        manifest = json.loads(read_text(folder / _MANIFEST) or "")
        return all(sha256(folder / name) == digest for name, digest in manifest["files"].items())
    except (ValueError, KeyError, TypeError, OSError):
        return False


def unpack(home: Path, release: str, archives: Mapping[str, str]) -> None:
    """Build a release from zip archives, given with their SHA-256, and prove that it runs."""
    folder, staging = home / "releases" / release, home / "releases/.staging"
    shutil.rmtree(staging, ignore_errors=True)
    umask = os.umask(0o022)
    try:
        make_folder(staging / "lib")
        for archive, digest in archives.items():
            if sha256(Path(archive)) != digest:
                raise GpunodeError(f"{Path(archive).name} was damaged on its way. Run the play again.")
            with zipfile.ZipFile(archive) as members:
                members.extractall(staging / "lib")
        python = str(Path(sys.executable).resolve())
        write_atomically(staging / "bin/gpunode", LAUNCHER.format(python=python), mode=0o755)
        files = {str(p.relative_to(staging)): sha256(p) for p in sorted(staging.rglob("*")) if p.is_file()}
        # The units see a read-only system, where Python could not keep its byte code.
        compileall.compile_dir(str(staging / "lib"), ddir=str(folder / "lib"), quiet=2)
        # Under SELinux, the launcher's label decides whether systemd may run it, and in which domain.
        selinux.relabel([staging])
        run([python, "-IS", "-c", _PROOF, str(staging / "lib")])
        run([str(staging / "bin/gpunode"), "--version"])
        write_atomically(staging / _MANIFEST, json.dumps({"version": _MANIFEST_VERSION, "files": files}))
        shutil.rmtree(folder, ignore_errors=True)
        staging.rename(folder)
    finally:
        os.umask(umask)
        shutil.rmtree(staging, ignore_errors=True)


def switch(home: Path, release: str) -> None:
    """Make a release the current one, keep the one before it and any that runs, and drop the rest."""
    if before := current(home):
        link_atomically(home / "previous", f"releases/{before}")
    link_atomically(home / "current", f"releases/{release}")
    for folder in (home / "releases").iterdir():
        if folder.name not in (release, current(home, "previous")) and not _runs(folder):
            shutil.rmtree(folder)


def _runs(folder: Path) -> bool:
    """Whether a plugin has its libraries loaded. It imports some of its code only when that is needed."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            ours = b"/gpunode\0" in (process / "cmdline").read_bytes()
            if ours and bytes(folder.resolve()) + b"/" in (process / "maps").read_bytes():
                return True
    return False
