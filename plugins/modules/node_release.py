from __future__ import annotations

DOCUMENTATION = r"""
module: node_release
short_description: Unpack a release of the gpunode program and switch to it
description:
  - The node's half of M(gpunode.k8s.node_program).
options:
  release:
    description: The release's content hash.
    type: str
    required: true
  archives:
    description: The SHA-256 of each of the release's zip archives, by its path on the node.
    type: dict
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Ask whether the node has a release
  gpunode.k8s.node_release:
    release: 3f2a9c0d41b7e655
"""

RETURN = r"""
needs_archives:
  description: Whether the release is missing or damaged, and no O(archives) were given.
  returned: success
  type: bool
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.host import release
from ..module_utils.host.changes import Changes

ARGUMENT_SPEC = {"release": {"type": "str", "required": True}, "archives": {"type": "dict"}}


def work(module: AnsibleModule) -> Result:
    changes = Changes("node_tools", module.check_mode)
    done = release.ensure(changes, module.params["release"], module.params["archives"])
    return changes.result(needs_archives=not done)


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
