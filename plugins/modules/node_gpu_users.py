from __future__ import annotations

DOCUMENTATION = r"""
module: node_gpu_users
short_description: List what uses a node's GPUs
description:
  - Our own plugin and the driver's daemons do not count.
options:
  runtime_socket:
    description: The container runtime's socket.
    type: str
  gpus:
    description: Lists only what stands in the way of a MIG change on the GPUs with these UUIDs.
    type: list
    elements: str
  stop_units:
    description: Further services that this MIG change stops.
    type: list
    elements: str
    default: []
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes.read_only
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: See who uses the GPUs
  gpunode.k8s.node_gpu_users:
"""

RETURN = r"""
pods:
  description: Each as C(namespace/name).
  returned: success
  type: list
  elements: str
outsiders:
  description: The processes that are in no pod, in words.
  returned: success
  type: list
  elements: str
exposed:
  description: The containers whose GPUs systemd does not know of, and would take away at a reload.
  returned: success
  type: list
  elements: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.driver import loading
from ..module_utils.gpu.nvml import read_inventory
from ..module_utils.mig.change import holders_of
from ..module_utils.mig.daemons import Daemons
from ..module_utils.runtime import reload_risk

ARGUMENT_SPEC = {
    "runtime_socket": {"type": "str"},
    "gpus": {"type": "list", "elements": "str"},
    "stop_units": {"type": "list", "elements": "str", "default": []},
}


def work(module: AnsibleModule) -> Result:
    socket, uuids = module.params["runtime_socket"], module.params["gpus"]
    if uuids is None:
        users = loading.users(socket)
    else:
        gpus = [gpu for gpu in read_inventory().gpus if gpu.uuid in uuids]
        users = holders_of(gpus, Daemons(module.params["stop_units"]), socket)
    return {
        "pods": sorted({it.pod for it in users if it.pod}),
        "outsiders": list(dict.fromkeys(it.name for it in users if not it.pod)),
        "exposed": [it.name for it in reload_risk.exposed()],
    }


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
