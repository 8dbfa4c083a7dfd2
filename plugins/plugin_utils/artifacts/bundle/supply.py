"""Supplies a task with packages and images from the host's bundle, if it has one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ....module_utils.images import selection, sources
from ....module_utils.packages.offline_repository import PackageSupply
from ...framework.task import Task
from ...settings import proxy, user_files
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


def checked_images(task: Task) -> list[str]:
    """Check the host's bundle, if it has one, and return its image archives that fit the node."""
    if (bundle := bundle_of(task)) is None:
        return []
    system = task.facts.system
    program.bundled_wheels(bundle.wheels(system), system.python_version)
    archives = sources.read(bundle.images, cache_of(task) / "images", task.report.warnings, remember=True)
    platform = selection.platform_of(system.architecture)
    return [it.path for it in archives if any(selection.fits(image, platform) for image in it.images)]


def packages(task: Task) -> PackageSupply:
    """The host's proxy, and the index of its bundle's packages."""
    bundle = bundle_of(task)
    return PackageSupply(proxy.of(task), bundle.package_index(task.facts.system) if bundle else None)


def deliver(task: Task, given: PackageSupply, files: Sequence[str]) -> PackageSupply:
    """Send the node these of the bundle's packages, and return the supply for the next call."""
    if not files or (bundle := bundle_of(task)) is None:
        return given
    paths = {file: bundle.package(task.facts.system, file) for file in files}
    # Numbers, since sftp and scp read some characters of a package's name as their own.
    sent = {file: task.node.send(paths[file], f"package-{n}") for n, file in enumerate(files)}
    return replace(given, arrived=sent)
