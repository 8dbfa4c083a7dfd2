"""What a task takes from the host's bundle, if it has one."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ....module_utils.host.system import System
from ...framework.action import ControllerAction
from ...settings import user_files
from . import unpacked
from .unpacked import Bundle

_BUNDLE, _SIGNERS, _CACHE = "gpunode_bundle", "gpunode_bundle_signers", "node_tools_cache_dir"
_SHA256 = "gpunode_bundle_sha256"


def bundle_of(action: ControllerAction) -> Bundle | None:
    values = action.values_of([_BUNDLE, _SIGNERS, _SHA256])
    if not values.get(_BUNDLE):
        return None
    path = user_files.find(action, _BUNDLE, str(values[_BUNDLE]))
    signers = user_files.find(action, _SIGNERS, str(values[_SIGNERS])) if values.get(_SIGNERS) else None
    digest = unpacked.parse_sha256(str(values.get(_SHA256) or ""))
    return unpacked.load(path, signers, digest, cache_of(action))


def cache_of(action: ControllerAction) -> Path:
    return Path(action.values_of([_CACHE]).get(_CACHE) or "~/.cache/gpunode").expanduser().absolute()


def system_of(action: ControllerAction) -> System:
    return System(**action.task_vars["ansible_facts"]["gpunode"]["system"])


class Packages:
    """The arguments for a module that installs packages."""

    def __init__(self, action: ControllerAction) -> None:
        self._action, self._bundle = action, bundle_of(action)
        self.arguments = {"stock": self._bundle.stock(system_of(action))} if self._bundle else {}

    def send(self, files: Sequence[str]) -> dict[str, dict[str, str]]:
        """Returns the further argument for the next call."""
        if not (self._bundle and files):
            return {}
        system = system_of(self._action)
        paths = {file: self._bundle.package(system, file) for file in files}
        # Numbers, since sftp and scp read some characters of a package's name as their own.
        return {
            "arrived": {file: self._action.send(paths[file], f"package-{n}") for n, file in enumerate(files)}
        }
