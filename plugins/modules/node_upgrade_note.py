from __future__ import annotations

DOCUMENTATION = r"""
module: node_upgrade_note
short_description: Keep a node's note of an upgrade under way
description:
  - Without O(state), it only says what the node has.
options:
  state:
    description: V(begun) writes the note, and V(ended) removes it.
    type: str
    choices: [begun, ended]
  earlier:
    description: The values to go back to.
    type: dict
    default: {}
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: End the upgrade
  gpunode.k8s.node_upgrade_note:
    state: ended
"""

RETURN = r"""
present:
  description: The versions, the config and the MIG layout. Null with O(state).
  returned: success
  type: dict
unfinished:
  description: The note's values before this task, or null.
  returned: success
  type: dict
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.lifecycle import upgrade

ARGUMENT_SPEC = {
    "state": {"type": "str", "choices": ["begun", "ended"]},
    "earlier": {"type": "dict", "default": {}},
}


def work(module: AnsibleModule) -> Result:
    state, before = module.params["state"], upgrade.unfinished()
    after = {"begun": module.params["earlier"], "ended": None}.get(state, before)
    if after != before and not module.check_mode:
        if after is None:
            upgrade.FILE.unlink()
        else:
            upgrade.begin(after)
    return {"changed": after != before, "unfinished": before, "present": None if state else upgrade.present()}


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
