from __future__ import annotations

DOCUMENTATION = r"""
module: node_reservations
short_description: Count the devices that pods hold by annotation
description:
  - The running device plugin keeps those from the kubelet, so the node's allocatable lacks them.
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes.read_only
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Count the devices that pods hold by annotation
  gpunode.k8s.node_reservations:
"""

RETURN = r"""
reserved:
  description: For each resource, how many healthy devices are kept from the kubelet.
  returned: always
  type: dict
boot_id:
  description: The node's boot ID, by which its Node object is recognised.
  returned: always
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.kubelet import plugin_status
from ..module_utils.nri import reservations

ARGUMENT_SPEC: dict[str, dict[str, object]] = {}


def work(module: AnsibleModule) -> Result:
    reserved = plugin_status.read().reserved if reservations.read() else {}
    return {"reserved": {name: len(ids) for name, ids in reserved.items()}, "boot_id": reservations.boot_id()}


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
