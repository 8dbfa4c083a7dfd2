from __future__ import annotations

DOCUMENTATION = r"""
module: node_removal
short_description: The node's side of M(gpunode.k8s.node_uninstall)
description:
  - Takes one step.
options:
  step:
    description:
      - V(look) only reads, V(idle) refuses busy GPUs, and V(plugin) stops that.
      - V(roles) undoes the records, and V(forget) removes those.
    type: str
    required: true
    choices: [look, idle, plugin, roles, forget]
  driver:
    description: Whether the driver goes too.
    type: bool
    default: false
  runtime_socket:
    description: The container runtime's socket.
    type: str
  toolkit_config:
    description: The packed text that the toolkit's config is to have again.
    type: str
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Look
  gpunode.k8s.node_removal:
    step: look
"""

RETURN = r"""
changes:
  description: The diff.
  returned: success
  type: list
  elements: dict
notices:
  description: Warnings.
  returned: success
  type: list
  elements: str
"""

from dataclasses import asdict

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.base.files import read_text
from ..module_utils.base.packing import pack, unpack
from ..module_utils.base.paths import STATE_FILE
from ..module_utils.host import state
from ..module_utils.host.changes import Changes
from ..module_utils.images import record as images
from ..module_utils.lifecycle import uninstall
from ..module_utils.maintenance import conflicts
from ..module_utils.toolkit import settings

ARGUMENT_SPEC = {
    "step": {"type": "str", "required": True, "choices": ["look", "idle", "plugin", "roles", "forget"]},
    "driver": {"type": "bool", "default": False},
    "runtime_socket": {"type": "str"},
    "toolkit_config": {"type": "str"},
}


def work(module: AnsibleModule) -> Result:
    step, driver, socket, packed = map(module.params.__getitem__, ARGUMENT_SPEC)
    done, found = [Changes("device_plugin", module.check_mode)], {}
    if step == "look":
        uninstall.require_safe_reload(driver)
        found = {
            "roles": sorted(state.load(STATE_FILE)),
            "images": sorted(images.load(images.FILE)),
            "rival": bool(conflicts.plugins()),
            "toolkit": pack([read_text(settings.CONFIG), asdict(settings.Record.read())]),
        }
    elif step == "idle":
        uninstall.require_idle(socket, driver)
    elif step == "plugin":
        uninstall.stop_plugin(done[0], socket, driver)
    elif step == "roles":
        done = list(uninstall.remove(module.check_mode, driver, unpack(packed) if packed else None, socket))
    else:
        uninstall.forget(done[0], driver)
    diff = [entry for it in done for entry in it.result()["diff"]]
    return {
        "changed": bool(diff),
        "changes": diff,
        "notices": [w for it in done for w in it.warnings],
        **found,
    }


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
