"""The restrictions of the plugin's unit, from the role's own template."""

from __future__ import annotations

import re
from pathlib import Path

import jinja2

from ansible_collections.gpunode.k8s.plugins.plugin_utils.settings.sandbox import unit_sandbox

from .machine import REPOSITORY

_TEMPLATE = REPOSITORY / "roles/device_plugin/templates/gpunode-device-plugin.service.j2"
_KUBEADM_NODE = {
    "runtime": {"socket": "/run/containerd/containerd.sock"},
    "kubelet": {"root": "/var/lib/kubelet"},
}
# These start the plugin, or make and open the machine's own directories for it. All else restricts it.
_NO_RESTRICTION = re.compile(
    r"(Type|Environment|Exec\w+|Watchdog\w+|Restart\w*|\w+Directory\w*|Bind\w+|ReadWritePaths|Nice|CPUWeight)="
)


def restrictions(environment: dict[str, str]) -> list[str]:
    """The lines of [Service] that restrict a plugin which has these variables."""
    templates = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
    templates.filters["gpunode.k8s.unit_sandbox"] = unit_sandbox
    variables = {
        "ansible_facts": {"gpunode": _KUBEADM_NODE},
        "__device_plugin_composed": {"environment": environment},
        "__device_plugin_in_pod": False,
    }
    text = templates.from_string(_TEMPLATE.read_text()).render(variables)
    lines = re.findall(r"^\w+=.*", text.partition("[Service]")[2].partition("\n[")[0], re.M)
    return [line for line in lines if not _NO_RESTRICTION.match(line) and _has_target(line)]


def _has_target(line: str) -> bool:
    """systemd would make a missing directory to mount on. There is nothing in it to hide."""
    key, _, value = line.partition("=")
    return key != "TemporaryFileSystem" or all(Path(it.partition(":")[0]).is_dir() for it in value.split())
