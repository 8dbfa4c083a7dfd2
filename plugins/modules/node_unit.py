from __future__ import annotations

DOCUMENTATION = r"""
module: node_unit
short_description: Install one of the collection's systemd units and have it run
description:
  - Enables and starts the unit, and restarts it if it last started with another O(content) or O(restart_on).
  - If it does not start with a new O(content), the earlier unit file is put back.
options:
  role:
    description: The role under which the node's state file records the unit.
    type: str
    required: true
  name:
    description: The unit's file name.
    type: str
    required: true
  content:
    description: The unit file's text.
    type: str
    required: true
  restart_on:
    description: Further values whose change needs a restart.
    type: list
    elements: str
    default: []
  triggered:
    description: Another unit starts this one, so it is only installed, and neither enabled nor started.
    type: bool
    default: false
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Run the device plugin
  gpunode.k8s.node_unit:
    role: device_plugin
    name: gpunode-device-plugin.service
    content: "{{ lookup('ansible.builtin.template', 'gpunode-device-plugin.service.j2') }}"
"""

RETURN = r"""
{}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.host import systemd
from ..module_utils.host.changes import Changes

ARGUMENT_SPEC = {
    "role": {"type": "str", "required": True},
    "name": {"type": "str", "required": True},
    "content": {"type": "str", "required": True},
    "restart_on": {"type": "list", "elements": "str", "default": []},
    "triggered": {"type": "bool", "default": False},
}


def work(module: AnsibleModule) -> Result:
    changes = Changes(module.params["role"], module.check_mode)
    name, content, restart_on = (module.params[key] for key in ("name", "content", "restart_on"))
    systemd.ensure_unit(changes, name, content, restart_on, triggered=module.params["triggered"])
    return changes.result()


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
