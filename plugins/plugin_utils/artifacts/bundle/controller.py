"""Collects what a controller without a network needs: this collection, and the wheels that it runs on."""

from __future__ import annotations

import re
import shutil
import sys
from pathlib import Path

from ....module_utils.base.errors import GpunodeError
from ...framework.node_code import COLLECTION
from .. import program
from ..fetching.parts import Part

_DIRECTORY = "controller"
_TREES = ("docs", "files", "inventory", "meta", "playbooks", "plugins", "roles")
_FILES = (
    "CHANGELOG.md",
    "LICENSE",
    "README.md",
    "requirements.txt",
    "galaxy.yml",
    "MANIFEST.json",
    "FILES.json",
)
_CONFIG = """\
[defaults]
collections_path = ./collections
callback_result_format = yaml
display_skipped_hosts = false
interpreter_python = auto_silent
forks = 20

[connection]
pipelining = true
"""


def collect(python: str, architecture: str, cache: Path) -> dict[str, Part]:
    origin, own = (
        f"gpunode.k8s {program.release()}",
        f"{_DIRECTORY}/collections/ansible_collections/gpunode/k8s",
    )
    paths = [
        *(path for tree in _TREES for path in _walk(COLLECTION / tree)),
        *map(COLLECTION.joinpath, _FILES),
    ]
    files = {f"{own}/{path.relative_to(COLLECTION)}": Part(path, origin) for path in paths if path.is_file()}
    (cache / "ansible.cfg").write_text(_CONFIG)
    files[f"{_DIRECTORY}/ansible.cfg"] = Part(cache / "ansible.cfg", "generated")
    files[f"{_DIRECTORY}/requirements.txt"] = Part(COLLECTION / "requirements.txt", origin)
    files.update({f"{_DIRECTORY}/wheels/{it.name}": wheel(it) for it in _wheels(python, architecture, cache)})
    return files


def wheel(path: Path) -> Part:
    """pip does not say which index a file came from."""
    name, version = path.name.split("-")[:2]
    name = re.sub("[_.]+", "-", name).lower()
    return Part(path, f"pkg:pypi/{name}@{version}", name, version)


def _walk(directory: Path) -> list[Path]:
    """Links to directories, which only a clone needs, are not entered."""
    found = []
    for path in sorted(directory.iterdir()) if directory.is_dir() and not directory.is_symlink() else ():
        if not (path.name.startswith(".") or path.name.endswith(("__pycache__", ".egg-info"))):
            found += _walk(path) if path.is_dir() else [path]
    return found


def _wheels(python: str, architecture: str, cache: Path) -> list[Path]:
    """pip fetches into a directory that keeps every wheel, and then picks today's from that."""
    kept, chosen = cache / "controller-wheels", cache / "controller-chosen"
    shutil.rmtree(chosen, ignore_errors=True)
    # pip reads the markers as its own Python would.
    lines = (COLLECTION / "requirements.txt").read_text().splitlines()
    wanted = [line.partition(";")[0] for line in lines if line and not line.startswith("#")]
    wanted = [name for name in wanted if not name.startswith("backports.zstd") or int(python[2:]) < 14]
    for directory, sources in ((kept, ()), (chosen, ("--no-index", f"--find-links={kept}"))):
        done = program.pip_download(python, architecture, directory, *sources, *wanted)
        if done.returncode != 0:
            raise GpunodeError(
                f"Cannot download the controller's wheels for Python {python} on {architecture}. "
                f"{sys.executable} needs pip and an index. It said:\n{done.stderr.strip()[-1500:]}"
            )
    return sorted(chosen.glob("*.whl"))
