from __future__ import annotations

DOCUMENTATION = r"""
module: node_cdi_retire
short_description: Remove the CDI specs and their units once nothing needs them
description:
  - They stay, with a warning, while the device plugin has a CDI strategy or a pod holds a CDI allocation.
    The kubelet uses that allocation again when one of the pod's containers restarts.
  - Where the kubelet's checkpoint has such an allocation, the cluster is asked whether the pod has ended.
  - It reads C(gpunode_kubeconfig), C(gpunode_kube_context) and C(gpunode_node_name) itself.
  - Check mode takes it that the plugin has changed over by then.
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Remove the CDI specs
  gpunode.k8s.node_cdi_retire:
"""

RETURN = r"""
retired:
  description: Whether the node is without them now.
  returned: success
  type: bool
holders:
  description: The pods that keep them there.
  returned: success
  type: list
  elements: str
  sample: [default/trainer]
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.base.errors import GpunodeError
from ..module_utils.cdi import install, users
from ..module_utils.host.changes import Changes
from ..module_utils.plugin_config.load import installed_config

# From the action plugin of the same name: the UIDs of the pods that the cluster knows to have ended.
ARGUMENT_SPEC = {"ended": {"type": "list", "elements": "str", "default": []}}


def work(module: AnsibleModule) -> Result:
    changes = Changes(install.ROLE, module.check_mode)
    if not install.in_place(changes):
        return {"retired": True}
    try:
        if not module.check_mode and (objection := users.plugin_objection()):
            return {"retired": False, "objection": objection}
        allocated = users.allocated_pods(installed_config().socket_folder / users.CHECKPOINT)
    except GpunodeError as error:
        return {"retired": False, "objection": str(error)}
    if allocated.difference(module.params["ended"]):
        return {"retired": False, "allocated": sorted(allocated)}
    install.remove(changes)
    return changes.result(retired=True)


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
