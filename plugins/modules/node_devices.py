from __future__ import annotations

DOCUMENTATION = r"""
module: node_devices
short_description: Read the kubelet's own list of GPUs
description:
  - It reads the kubelet's checkpoint.
options:
  pod_uid:
    description: A pod whose devices are wanted.
    type: str
  config:
    description: A config of the device plugin whose devices are wanted.
    type: str
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes.read_only
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Ask the kubelet
  gpunode.k8s.node_devices:
"""

RETURN = r"""
offered:
  description: The healthy device IDs of each resource.
  returned: success
  type: dict
given:
  description: The UUIDs of that pod's GPUs and MIG devices.
  returned: success
  type: list
  elements: str
predicted:
  description: The device IDs of each resource under that config.
  returned: success
  type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.gpu.nvml import read_inventory
from ..module_utils.kubelet import devices
from ..module_utils.plugin_config.load import from_text
from ..module_utils.sharing.resources import advertised

ARGUMENT_SPEC = {"pod_uid": {"type": "str"}, "config": {"type": "str"}}


def work(module: AnsibleModule) -> Result:
    config = module.params["config"]
    predicted = _predicted(config) if config else {}
    return {
        "offered": {name: sorted(ids) for name, ids in devices.offered().items()},
        "given": sorted(devices.given_to(module.params["pod_uid"] or "")),
        "predicted": predicted,
    }


def _predicted(config: str) -> dict[str, list[str]]:
    """The IDs that would be healthy. Those of a missing GPU would only be listed."""
    inventory = read_inventory()
    missing, resources = inventory.missing, advertised(inventory, from_text(config, "The plugin's config"))
    found = {name: [it.id for it in each if it.gpu.uuid not in missing] for name, each in resources.items()}
    return {name: sorted(ids) for name, ids in found.items() if ids}


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
