"""Reads the config and the daemon of whichever runtime a node has, in one call."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Callable

from ..base import versions
from ..base.errors import GpunodeError
from .containerd import node as containerd
from .containerd.node import ContainerdInstallation, ContainerdReading
from .crio import node as crio
from .crio.node import CrioInstallation, CrioReading
from .discovery import Runtime
from .distributions import k0s, microk8s, rancher
from .distributions.rancher import Startup


@dataclass(frozen=True)
class RancherReading:
    containerd: ContainerdReading
    startup: Startup


@dataclass(frozen=True)
class RuntimeReading:
    """It holds the config's secrets, so a call that returns it has to be unlogged."""

    runtime: Runtime
    found: ContainerdReading | CrioReading | RancherReading


def read(runtime: Runtime, *, just_detected: bool = True) -> RuntimeReading:
    """Unless the runtime was `just_detected`, its binary is asked for its version again."""
    kind = runtime.distribution or runtime.name
    if kind not in _READERS:
        raise GpunodeError(f"The container runtime {kind} is not supported. Use containerd or CRI-O.")
    return RuntimeReading(runtime, _READERS[kind](runtime, runtime.version if just_detected else None))


def _running(runtime: Runtime, known: str | None) -> ContainerdInstallation:
    config = str(runtime.config)
    return ContainerdInstallation(config, runtime.executable, runtime.unit, runtime.socket, None, known)


def _containerd(runtime: Runtime, known: str | None) -> ContainerdReading:
    return containerd.read(_running(runtime, known))


def _crio(runtime: Runtime, known: str | None) -> CrioReading:
    return crio.read(
        CrioInstallation(None, None, runtime.executable, runtime.unit, runtime.socket, None, known)
    )


def _rancher(runtime: Runtime, known: str | None) -> RancherReading:
    config, startup = str(runtime.config), Startup.read(str(runtime.distribution), str(runtime.unit))
    # Only the first start unpacks containerd.
    if runtime.running or Path(runtime.executable).exists():
        log = f"{runtime.data_dir}/agent/containerd/containerd.log"
        at = replace(_running(runtime, known), supervised=True, generated=True, log=log)
    else:
        at = ContainerdInstallation(config, version=runtime.version)
    patterns = [*rancher.templates(config), *rancher.drop_ins(config), startup.options_file]
    return RancherReading(containerd.read(replace(at, patterns=patterns)), startup)


def _k0s(runtime: Runtime, known: str | None) -> ContainerdReading:
    """The installation has `watched` only where k0s manages the config."""
    if not runtime.version:
        raise GpunodeError(f"`{runtime.program} version --json` names no containerd. Install k0s again.")
    # What k0s generated is stale while it is stopped, and its containerd may be missing or an older one.
    at = ContainerdInstallation(k0s.CONFIG, version=runtime.version)
    if runtime.running:
        ctr = [str(runtime.program), "ctr"]
        at = replace(
            _running(runtime, known), version=runtime.version, ctr=ctr, supervised=True, source=k0s.CONFIG
        )
    if k0s.manages_config(versions.key(runtime.version)[0]):
        at = replace(at, path=k0s.DROP_IN, watched=k0s.DROP_IN_DIRECTORY, patterns=[k0s.CONFIG, k0s.PATTERN])
    else:
        options_files = [k0s.CONTROLLER_CONFIG] if "controller" in str(runtime.unit) else []
        at = replace(at, path=k0s.CONFIG, patterns=[k0s.DROP_IN], options_files=options_files)
    return containerd.read(at)


def _microk8s(runtime: Runtime, known: str | None) -> ContainerdReading:
    arguments = f"{microk8s.HOME}/current/args/containerd"
    generated = f"{arguments}.toml"
    if posixpath.normpath(str(runtime.config)) != generated:
        raise GpunodeError(
            f"MicroK8s's containerd reads {runtime.config}, which is not made from its template. Set "
            f"--config in {arguments} back to ${{SNAP_DATA}}/args/containerd.toml."
        )
    at = replace(
        _running(runtime, known),
        # While the daemon is down, what was generated for it may be stale or broken.
        path=generated if runtime.running else microk8s.TEMPLATE,
        patterns=[microk8s.TEMPLATE, str(microk8s.MANIFEST)],
        source=microk8s.TEMPLATE,
        options_files=[arguments, f"{arguments}-env"],
    )
    return containerd.read(at)


_READERS: dict[str, Callable[[Runtime, str | None], ContainerdReading | CrioReading | RancherReading]] = {
    "containerd": _containerd,
    "crio": _crio,
    "k3s": _rancher,
    "rke2": _rancher,
    "k0s": _k0s,
    "microk8s": _microk8s,
}
