from __future__ import annotations

DOCUMENTATION = r"""
module: node_plugin
short_description: Give the device plugin its config and its unit
description:
  - Has C(gpunode config check) pass before it replaces the config, and keeps the config before.
  - A new config needs no restart. If the running plugin does not take it, the old one is put back.
options:
  config:
    description: The config's text.
    type: str
    required: true
  origin:
    description: What messages call the config.
    type: str
    required: true
  strategies:
    description: The config's device list strategies. Those that would leave pods without GPUs are refused.
    type: list
    elements: str
    required: true
  passes_cdi_devices:
    description: Whether the kubelet and the runtime have the CRI's field for CDI devices.
    type: bool
    required: true
  handlers:
    description: The runtime's handlers, where no strategy uses CDI.
    type: list
    elements: str
    default: []
  default_handler:
    description: The handler of pods that name no RuntimeClass.
    type: str
    default: runc
  accepts:
    description: As M(gpunode.k8s.node_toolkit) returns it. Unset, the toolkit's config is read.
    type: dict
  containerd_socket:
    description: That of a containerd which has to serve the strategies already.
    type: str
  unit:
    description: The unit file's text. Unset, only the config is checked and written, for a plugin in a pod.
    type: str
  ready_unit:
    description: The text of the unit that the kubelet waits for at boot.
    type: str
    required: true
  boot_plugin_unit:
    description: For a plugin in a pod, the text of the unit that serves at boot until that pod can.
    type: str
  release:
    description: The release of the program that the unit has to run.
    type: str
  deploy:
    description: V(false) stops and disables the unit. Unset leaves it on or off, and installs a first one.
    type: bool
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Run the device plugin
  gpunode.k8s.node_plugin:
    config: "{{ composed.text }}"
    origin: "{{ composed.origin }}"
    strategies: "{{ composed.strategies }}"
    passes_cdi_devices: true
    unit: "{{ lookup('ansible.builtin.template', 'gpunode-device-plugin.service.j2') }}"
    ready_unit: "{{ lookup('ansible.builtin.template', 'gpunode-plugin-ready.service.j2') }}"
    deploy: true
"""

RETURN = r"""
running:
  description: Whether the plugin is to run.
  returned: success
  type: bool
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.base.errors import GpunodeError
from ..module_utils.device_plugin import boot, delivery, install, selinux
from ..module_utils.host.changes import Changes
from ..module_utils.runtime.containerd import live as containerd
from ..module_utils.toolkit import settings

ARGUMENT_SPEC = {
    "config": {"type": "str", "required": True},
    "origin": {"type": "str", "required": True},
    "strategies": {"type": "list", "elements": "str", "required": True},
    "passes_cdi_devices": {"type": "bool", "required": True},
    "handlers": {"type": "list", "elements": "str", "default": []},
    "default_handler": {"type": "str", "default": "runc"},
    "accepts": {"type": "dict"},
    "containerd_socket": {"type": "str"},
    "unit": {"type": "str"},
    "ready_unit": {"type": "str", "required": True},
    "boot_plugin_unit": {"type": "str"},
    "release": {"type": "str"},
    "deploy": {"type": "bool"},
}


def _obstacle(params: dict[str, Any]) -> str | None:
    strategies, socket = params["strategies"], params["containerd_socket"]
    accepts = settings.Accepts(**params["accepts"]) if params["accepts"] else settings.accepts()
    live = containerd.ask(socket) if socket else None
    return delivery.obstacle(
        strategies, params["passes_cdi_devices"], params["handlers"], accepts.mounts, accepts.variable
    ) or (delivery.containerd_obstacle(strategies, live) if live else None)


def work(module: AnsibleModule) -> Result:
    params = module.params
    changes = Changes("device_plugin", module.check_mode)
    if params["deploy"] is not False:
        if obstacle := _obstacle(params):
            raise GpunodeError(obstacle)
        changes.report.warnings += delivery.cautions(params["strategies"], params["default_handler"])
    if not module.check_mode or install.can_check(params["release"]):
        changes.report.warnings += install.check_config(params["config"], params["origin"])
    else:
        changes.warn(
            "The plugin's config is well-formed. It is checked against the GPUs only once the node has the "
            "driver and this release of the program."
        )
    selinux.allow_gpus(changes)
    if params["unit"]:
        restart_on = [params["release"] or ""]
        running = install.ensure(changes, params["config"], params["unit"], restart_on, params["deploy"])
    else:
        install.write_config(changes, params["config"])
        running = params["deploy"] is not False
    changes.keep_writes()
    if running:
        boot.ensure(changes, params["ready_unit"], params["boot_plugin_unit"])
    elif params["deploy"] is False:
        boot.remove(changes)
    return changes.result(running=running)


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
