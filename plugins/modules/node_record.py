from __future__ import annotations

DOCUMENTATION = r"""
module: node_record
short_description: Record files in the node's state file
description:
  - Adds what a public module wrote to C(/var/lib/gpunode/state.json), the list of our changes.
options:
  role:
    description: The role under which to record them.
    type: str
    required: true
  files:
    description: Files that are the collection's own.
    type: list
    elements: path
    default: []
  edited:
    description: Files that are the admin's and hold settings of the collection.
    type: list
    elements: path
    default: []
  nvidia_default:
    description: Whether C(nvidia) has been made the default handler. Unset leaves that record as it is.
    type: bool
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Record the edit
  gpunode.k8s.node_record:
    role: container_runtime
    edited: [/etc/containerd/config.toml]
"""

RETURN = r"""
{}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.host.changes import Changes
from ..module_utils.runtime import default_handler

ARGUMENT_SPEC = {
    "role": {"type": "str", "required": True},
    "files": {"type": "list", "elements": "path", "default": []},
    "edited": {"type": "list", "elements": "path", "default": []},
    "nvidia_default": {"type": "bool"},
}


def work(module: AnsibleModule) -> Result:
    changes = Changes(module.params["role"], module.check_mode)
    added = [changes.own("files", module.params["files"]), changes.own("edited", module.params["edited"])]
    if module.params["nvidia_default"] is not None:
        default_handler.record(changes, module.params["nvidia_default"])
    return {"changed": any(added) or changes.pending}


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
