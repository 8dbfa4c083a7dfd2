from __future__ import annotations

DOCUMENTATION = r"""
module: node_facts
short_description: Find a node's GPUs, OS, kubelet and runtime
description:
  - Reads the PCI bus, so it needs no driver, and lists what keeps the node from being provisioned.
options:
  lock:
    description: Takes the node's lock first, as in M(gpunode.k8s.node_lock), so that the facts stay true.
    type: bool
    default: false
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes.read_only
  - gpunode.k8s.node
  - gpunode.k8s.node.facts
"""

EXAMPLES = r"""
- name: Look at the node
  gpunode.k8s.node_facts:
    expected_gpus: 8
"""

RETURN = r"""
ansible_facts:
  description: The facts, under the key C(gpunode).
  returned: always
  type: dict
problems:
  description: What keeps the node from being provisioned, each with its fix.
  returned: always
  type: list
  elements: str
can_try:
  description: Whether the C(driver), and the roles that need the C(runtime), can be given a dry run.
  returned: always
  type: dict
storage:
  description: What a full, read-only or noexec file system would stop. It counts if the play does that.
  returned: always
  type: dict
reload_risk:
  description: The containers that a reload of systemd would take GPUs from, and our units. Empty if none.
  returned: always
  type: dict
mig_traces:
  description: False if the role C(mig) has left nothing on the node.
  returned: always
  type: bool
rivals:
  description:
    - Problems about a GPU C(operator), another device C(plugin) and pods that are C(annotated) for all GPUs.
    - They count for some roles.
  returned: always
  type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.lifecycle.facts import OPTIONS, gather
from ..module_utils.lifecycle.preflight import nri_takeover, problems, reload, storage, stored_files
from ..module_utils.maintenance import conflicts
from ..module_utils.mig import traces

ARGUMENT_SPEC = OPTIONS


def work(module: AnsibleModule) -> Result:
    facts = gather(module.params["expected_gpus"], module.params["runtime"])
    looks = facts.gpu_node and facts.root
    socket = facts.runtime.socket if facts.runtime and facts.runtime.running else None
    return {
        "ansible_facts": {"gpunode": facts.as_dict()},
        "problems": [*problems.problems(facts), *(stored_files.problems() if looks else ())],
        "can_try": problems.can_try(facts),
        "storage": storage.survey(facts) if looks else {},
        "reload_risk": reload.survey() if looks else {},
        "mig_traces": not looks or traces.found(),
        "rivals": {
            "operator": conflicts.operator() if looks else [],
            "plugin": conflicts.plugins() if looks else [],
            "annotated": nri_takeover.problems(socket) if looks and socket and facts.nri_installed else [],
        },
    }


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
