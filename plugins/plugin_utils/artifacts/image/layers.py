"""Builds the image's layers. The same packages, wheels and source always give the same bytes."""

from __future__ import annotations

import io
import posixpath
import re
import subprocess
import tarfile
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ....module_utils.base.errors import GpunodeError
from ....module_utils.base.process import run
from ....module_utils.host.release import LAUNCHER

PYTHON = "3.13"
PACKAGES = (f"python{PYTHON}", "libstdc++6")
PROGRAM = "/opt/gpunode/bin/gpunode"
# The licences stay.
_LEFT_OUT = re.compile(r"usr/share/(man|info|locale|lintian|doc(?=/.*/(?!copyright$)[^/]+$))(/|$)")


@dataclass(frozen=True)
class Member:
    mode: int
    content: bytes = b""
    link: str = ""


Tree = dict[str, Member]
"""Files and symbolic links, by path. Folders follow from them."""


def system(debs: Iterable[Path]) -> bytes:
    """No package's script is run, so any architecture can be built on any other."""
    tree: Tree = {name: Member(0o777, link=f"usr/{name}") for name in ("bin", "lib", "lib64", "sbin")}
    for deb in sorted(debs):
        tree.update(_unpacked(deb))
        # Where vulnerability scanners look in an image without dpkg.
        fields = run(["dpkg-deb", "--field", str(deb)]).stdout
        tree[f"var/lib/dpkg/status.d/{deb.name.partition('_')[0]}"] = Member(0o644, fields.encode())
    tree["etc/passwd"] = Member(0o644, b"root:x:0:0:root:/:/nonexistent\n")
    tree["etc/group"] = Member(0o644, b"root:x:0:\n")
    tree["etc/os-release"] = Member(0o644, b'ID=debian\nVERSION_ID="13"\n')
    return _tar(tree, ["tmp", "run", "var/run", "usr/lib64", "etc/ld.so.conf.d"])


def program(archives: Sequence[bytes]) -> bytes:
    """From the wheels and the source, laid out as on a node."""
    launcher = LAUNCHER.format(python=f"/usr/bin/python{PYTHON}").encode()
    tree = {PROGRAM[1:]: Member(0o755, launcher), "usr/bin/gpunode": Member(0o777, link=PROGRAM)}
    for archive in archives:
        with zipfile.ZipFile(io.BytesIO(archive)) as members:
            files = [it for it in members.infolist() if not it.is_dir()]
            tree.update({f"opt/gpunode/lib/{it.filename}": Member(0o644, members.read(it)) for it in files})
    return _tar(tree, [])


def _unpacked(deb: Path) -> Tree:
    done = subprocess.run(["dpkg-deb", "--fsys-tarfile", str(deb)], capture_output=True, check=False)
    if done.returncode != 0:
        raise GpunodeError(f"dpkg-deb cannot unpack {deb}. Delete it, and play again.")
    tree = {}
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as tar:
        for member in tar:
            name = posixpath.normpath(member.name)
            if member.issym() and not _LEFT_OUT.match(name):
                tree[name] = Member(0o777, link=member.linkname)
            elif not _LEFT_OUT.match(name) and not member.isdir() and (file := tar.extractfile(member)):
                # Without the set-user-ID and set-group-ID bits.
                tree[name] = Member(member.mode & 0o755, file.read())
    return tree


def _tar(tree: Tree, empty: Sequence[str]) -> bytes:
    directories = {
        str(parent) for name in (*tree, *(f"{it}/-" for it in empty)) for parent in Path(name).parents
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name in sorted({*tree, *directories} - {"."}):
            header, member = tarfile.TarInfo(name), tree.get(name)
            if member is None:
                header.type, header.mode = tarfile.DIRTYPE, 0o1777 if name == "tmp" else 0o755
            elif member.link:
                header.type, header.mode, header.linkname = tarfile.SYMTYPE, member.mode, member.link
            else:
                header.mode, header.size = member.mode, len(member.content)
            tar.addfile(header, io.BytesIO(member.content if member else b""))
    return buffer.getvalue()
