from __future__ import annotations

DOCUMENTATION = r"""
module: node_check
short_description: Check a node from its PCI bus to its kubelet
description:
  - Reports every broken link with its fix, and what the cluster should advertise.
options:
  nri:
    description: The NRI plugin has to be installed. One that is installed is checked anyway.
    type: bool
    default: false
  audit:
    description: Also lists the ways to the GPUs that the scheduler does not count.
    type: bool
    default: false
  timeout:
    description: Seconds that the kubelet's list of devices may lag behind.
    type: int
    default: 0
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes.read_only
  - gpunode.k8s.node
  - gpunode.k8s.node.facts
"""

EXAMPLES = r"""
- name: Check the node
  gpunode.k8s.node_check:
  register: node
"""

RETURN = r"""
ansible_facts:
  description: Fresh facts, as M(gpunode.k8s.node_facts) gives them.
  returned: always
  type: dict
problems:
  description: What is broken below the device plugin, from the hardware upwards.
  returned: always
  type: list
  elements: str
plugin_problems:
  description: What keeps the device plugin from serving the GPUs.
  returned: always
  type: list
  elements: str
links:
  description: The link of the chain that each of those problems belongs to.
  returned: always
  type: dict
checked:
  description: The links that were looked at.
  returned: always
  type: list
  elements: str
pending:
  description: The kernels that may boot next without a driver, and the changes that are left half done.
  returned: always
  type: dict
audit:
  description: What the audit found.
  returned: always
  type: list
  elements: str
devices:
  description: The GPUs as M(gpunode.k8s.nvml_info) gives them, each with its C(health).
  returned: always
  type: list
  elements: dict
labels:
  description: The labels that the node should have, or null if anything is broken.
  returned: always
  type: dict
plugin_running:
  description: Whether its unit is active.
  returned: always
  type: bool
nri:
  description: Whether the NRI plugin is installed.
  returned: always
  type: bool
gpus:
  description: The name of each GPU that NVML reports.
  returned: always
  type: list
  elements: str
driver:
  description: The driver's version, or null where NVML does not answer.
  returned: always
  type: str
expected:
  description: How many devices the node should advertise in all, or null where NVML or the config fails.
  returned: always
  type: int
resources:
  description: The capacity and allocatable that each resource should have, or null as for RV(expected).
  returned: always
  type: dict
strategies:
  description: The config's device list strategies.
  returned: always
  type: list
  elements: str
toolkit_takes_mounts:
  description: Whether the toolkit is set up for the strategy C(volume-mounts).
  returned: always
  type: bool
toolkit_takes_variable:
  description: Whether the toolkit honours C(NVIDIA_VISIBLE_DEVICES) in unprivileged containers.
  returned: always
  type: bool
toolkit_takes_annotations:
  description: Whether the toolkit honours a container's CDI annotations.
  returned: always
  type: bool
quarantined:
  description: The indices of the quarantined GPUs.
  returned: always
  type: list
  elements: str
annotated:
  description: The indices of the GPUs that pods hold by annotation. RV(resources) counts them as allocatable.
  returned: always
  type: list
  elements: str
shared:
  description: Those of them that have a second owner.
  returned: always
  type: list
  elements: str
waiting:
  description: The indices of the GPUs that change over once their pods have ended.
  returned: always
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.lifecycle.facts import OPTIONS, gather
from ..module_utils.lifecycle.verify.check import check

ARGUMENT_SPEC = {
    **OPTIONS,
    "nri": {"type": "bool", "default": False},
    "audit": {"type": "bool", "default": False},
    "timeout": {"type": "int", "default": 0},
}


def work(module: AnsibleModule) -> Result:
    params = module.params
    facts = gather(params["expected_gpus"], params["runtime"])
    found = check(facts, params["nri"], params["timeout"], audit=params["audit"])
    return {"ansible_facts": {"gpunode": facts.as_dict()}, **found}


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
