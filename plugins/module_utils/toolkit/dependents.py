"""What on a node would stop working once the toolkit ignores NVIDIA_VISIBLE_DEVICES."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core.config.load import from_file
from ..core.errors import GpunodeError
from ..core.paths import PLUGIN_CONFIG
from ..core.units import PLUGIN_UNIT
from ..core.words import some
from ..cri.containers import Container, running
from ..node import plugin_pod, systemd
from ..node.processes import PROC
from .settings import OPT_OUT

_MOUNTS = "/var/run/nvidia-container-devices/"
_MOST_NAMES = 50
# The toolkit may be set to read any key.
_CDI_DEVICES = re.compile(r"[\w.-]*nvidia\.com/[\w.-]+=\S+")
_LEAD = "The toolkit is to ignore NVIDIA_VISIBLE_DEVICES from unprivileged containers"


def check(socket: str) -> list[str]:
    """Refuse if anything relies on the variable. Returns a warning if the runtime cannot be asked."""
    try:
        containers = list(running(socket))
        warnings = []
    except OSError as error:
        containers = []
        warnings = [f"{_LEAD}. {socket} does not answer ({error}), so no pod that relies on it can be named."]
    runs = systemd.status(PLUGIN_UNIT).active or plugin_pod.is_marked()
    ours = runs and from_file(PLUGIN_CONFIG).list_strategies == ("envvar",)
    if reason := refusal(containers, ours):
        raise GpunodeError(reason)
    return warnings


def refusal(containers: Sequence[Container], our_plugin_uses_it: bool, proc: Path = PROC) -> str | None:
    # Only a container under NVIDIA's handler got what it asked for, whatever that handler is called.
    users = [c.name for c in containers if _asks(c) and (proc / f"{c.pid}/root/dev/nvidiactl").exists()]
    plugins = [c.name for c in containers if _is_envvar_plugin(c)] + [PLUGIN_UNIT] * our_plugin_uses_it
    reasons = []
    if users:
        reasons.append(f"these containers would restart without their GPUs: {_listed(users)}")
    if plugins:
        reasons.append(f"new pods would start without GPUs, as {_listed(plugins)} hands them out that way")
    if not reasons:
        return None
    return (
        f"{_LEAD}, but {'; and '.join(reasons)}. Set {OPT_OUT}: true to go on accepting it. To move off it, "
        "run site.yml that way with the device list strategy auto, recreate the pods with an nvidia.com/gpu "
        "limit or remove them, and then drop the variable."
    )


def _asks(container: Container) -> bool:
    """Whether it asks in a way that is to be closed. A CDI device sets the variable to `void`."""
    spec = container.spec
    mounts = [mount for mount in spec.get("mounts") or () if mount.get("source") == "/dev/null"]
    env, annotations = container.environment, spec.get("annotations") or {}
    if any(map(_CDI_DEVICES.fullmatch, annotations.values())):
        return env.get("NVIDIA_VISIBLE_DEVICES") != "void"
    if container.privileged:
        return False
    if any(mount["destination"].startswith(_MOUNTS) for mount in mounts):
        return False
    # The toolkit gives every GPU to an early CUDA image that does not set the variable.
    early = env.get("CUDA_VERSION") and not env.get("NVIDIA_REQUIRE_CUDA")
    names = env.get("NVIDIA_VISIBLE_DEVICES", "all" if early else "").replace(",", " ").split()
    return bool(names) and "void" not in names


def _is_envvar_plugin(container: Container) -> bool:
    """NVIDIA's plugin, which may be privileged, under the names that its manifests and its operator use."""
    if container.name.rpartition("/")[2] not in ("nvidia-device-plugin", "nvidia-device-plugin-ctr"):
        return False
    if plugin_pod.is_ours(container.name, container.spec):
        return False
    command = " ".join(container.spec.get("process", {}).get("args") or ())
    _, flag, given = command.partition("--device-list-strategy")
    strategies = given if flag else container.environment.get("DEVICE_LIST_STRATEGY", "")
    return not any(other in strategies for other in ("cdi-", "volume-mounts"))


def _listed(names: Iterable[str]) -> str:
    return some(sorted(names), _MOST_NAMES)
