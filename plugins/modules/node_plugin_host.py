from __future__ import annotations

DOCUMENTATION = r"""
module: node_plugin_host
short_description: The node's side of M(gpunode.k8s.node_plugin_pod)
description:
  - Takes one step of a move between the unit and a pod.
options:
  step:
    description:
      - V(fit) refuses GPUs that a new pod could not be given.
      - V(entering) stops the unit, and V(left) notes that the pod is gone.
      - V(serving) waits for the pod's plugin, and V(previous_config) restores the node's copy of the config.
    type: str
    required: true
    choices: [fit, entering, serving, previous_config, left]
  config:
    description: What the plugin has to say that it uses. Unset, a socket that answers will do.
    type: str
  start_unit:
    description: Whether V(left) also starts the unit again.
    type: bool
    default: false
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Make way for the pod
  gpunode.k8s.node_plugin_host:
    step: entering
"""

RETURN = r"""
had_unit:
  description: Whether the unit was running.
  returned: success
  type: bool
changes:
  description: The diff.
  returned: success
  type: list
  elements: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.device_plugin import move
from ..module_utils.host.changes import Changes

ARGUMENT_SPEC = {
    "step": {
        "type": "str",
        "required": True,
        "choices": ["fit", "entering", "serving", "previous_config", "left"],
    },
    "config": {"type": "str"},
    "start_unit": {"type": "bool", "default": False},
}


def work(module: AnsibleModule) -> Result:
    step, changes = module.params["step"], Changes("device_plugin", module.check_mode)
    had_unit = step == "entering" and move.enter(changes)
    if step == "fit":
        move.require_fit()
    elif step == "serving":
        move.await_service(module.params["config"])
    elif step == "previous_config":
        move.restore_config(changes)
    elif step == "left":
        move.leave(changes, start_unit=module.params["start_unit"])
    return {"changed": changes.pending, "had_unit": had_unit, "changes": changes.report.diff}


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
