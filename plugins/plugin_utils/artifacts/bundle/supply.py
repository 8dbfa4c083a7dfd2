"""What a task takes from the host's bundle, if it has one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ....module_utils.host.system import System
from ....module_utils.images import selection, sources
from ...framework.task import Task
from ...settings import user_files
from .. import program
from . import unpacked
from .unpacked import Bundle

_BUNDLE, _SIGNERS, _CACHE = "gpunode_bundle", "gpunode_bundle_signers", "node_tools_cache_dir"
_SHA256 = "gpunode_bundle_sha256"


def bundle_of(task: Task) -> Bundle | None:
    values = task.values_of([_BUNDLE, _SIGNERS, _SHA256])
    if not values.get(_BUNDLE):
        return None
    path = user_files.find(task, _BUNDLE, str(values[_BUNDLE]))
    signers = user_files.find(task, _SIGNERS, str(values[_SIGNERS])) if values.get(_SIGNERS) else None
    digest = unpacked.parse_sha256(str(values.get(_SHA256) or ""))
    return unpacked.load(path, signers, digest, cache_of(task))


def cache_of(task: Task) -> Path:
    return Path(task.values_of([_CACHE]).get(_CACHE) or "~/.cache/gpunode").expanduser().absolute()


def system_of(task: Task) -> System:
    return task.facts.system


def checked_images(task: Task) -> list[str]:
    """Check the host's bundle, if it has one, and return its image archives that fit the node."""
    if (bundle := bundle_of(task)) is None:
        return []
    system = task.facts.system
    program.bundled_wheels(bundle.wheels(system), system.python_version)
    archives = sources.read(bundle.images, cache_of(task) / "images", task.report.warnings, remember=True)
    platform = selection.platform_of(system.architecture)
    return [it.path for it in archives if any(selection.fits(image, platform) for image in it.images)]


class Packages:
    """The arguments for a module that installs packages."""

    def __init__(self, task: Task) -> None:
        self._task, self._bundle = task, bundle_of(task)
        self.arguments = {"stock": self._bundle.stock(system_of(task))} if self._bundle else {}

    def send(self, files: Sequence[str]) -> dict[str, dict[str, str]]:
        """Returns the further argument for the next call."""
        if not (self._bundle and files):
            return {}
        system = system_of(self._task)
        paths = {file: self._bundle.package(system, file) for file in files}
        # Numbers, since sftp and scp read some characters of a package's name as their own.
        return {
            "arrived": {
                file: self._task.node.send(paths[file], f"package-{n}") for n, file in enumerate(files)
            }
        }
