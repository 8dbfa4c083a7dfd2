from __future__ import annotations

DOCUMENTATION = r"""
module: node_lock
short_description: Renew or release the lock by which one run at a time changes a node
description:
  - Every module that changes a node takes its lock, and the lock is free once the run has ended.
  - A run on another controller cannot see that, and waits two minutes for it. Releasing the lock at the
    end of a play spares it the wait.
options:
  state:
    description: With V(held), the task fails if another run has the lock.
    type: str
    default: held
    choices: [held, released]
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Release the node's lock
  gpunode.k8s.node_lock:
    state: released
"""

RETURN = r"""
state:
  description: As O(state).
  returned: success
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, lock_request, run_module
from ..module_utils.maintenance import lock

ARGUMENT_SPEC = {"state": {"type": "str", "default": "held", "choices": ["held", "released"]}}


def work(module: AnsibleModule) -> Result:
    if module.params["state"] == "released" and (request := lock_request()):
        lock.release(request.run)
    return {"state": module.params["state"]}


def main() -> None:
    run_module(ARGUMENT_SPEC, work, locked=lambda params: params["state"] == "held")


if __name__ == "__main__":
    main()
