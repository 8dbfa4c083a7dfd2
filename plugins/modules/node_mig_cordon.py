from __future__ import annotations

DOCUMENTATION = r"""
module: node_mig_cordon
short_description: Note the cordon of a MIG change, and read what decides when it is lifted
description:
  - The cordon itself is the controller's work.
options:
  cordoned:
    description: Whether the node is to have the note. Without this, nothing changes.
    type: bool
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: See what the kubelet can admit
  gpunode.k8s.node_mig_cordon:
"""

RETURN = r"""
healthy:
  description: How many devices the kubelet can admit pods for, by resource.
  returned: success
  type: dict
upgrading:
  description: Whether an upgrade is under way, which lifts the cordon itself.
  returned: success
  type: bool
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.host.changes import Changes
from ..module_utils.kubelet import devices
from ..module_utils.lifecycle import upgrade
from ..module_utils.mig import cordon_note, traces

ARGUMENT_SPEC = {"cordoned": {"type": "bool"}}


def work(module: AnsibleModule) -> Result:
    if (cordoned := module.params["cordoned"]) is not None:
        cordon_note.note(Changes(traces.ROLE, module.check_mode), cordoned)
    return {"healthy": devices.healthy(), "upgrading": upgrade.FILE.exists()}


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
