from __future__ import annotations

DOCUMENTATION = r"""
module: node_nri
short_description: Run the NRI plugin, or remove it
description:
  - Writes its flags and its unit, restarts it only if they or the program changed, and waits until it is
    connected to the runtime.
options:
  state:
    description: V(absent) stops the plugin and removes its files. It needs no other option.
    type: str
    choices: [present, absent]
    default: present
  unit:
    description: The unit file's text.
    type: str
  release:
    description: The release of the program that is to run.
    type: str
  socket:
    description: The runtime's NRI socket.
    type: str
  spec_dirs:
    description: The runtime's CDI folders, in its order.
    type: list
    elements: str
    default: []
  runtime_runs:
    description: V(false) does not wait for the connection.
    type: bool
    default: true
  namespace:
    description: The toolkit namespace.
    type: str
  management_namespaces:
    description: Further namespaces whose pods may have every device.
    type: list
    elements: str
  gpu_namespaces:
    description: The only other namespaces whose pods may have one GPU. Unset allows all.
    type: list
    elements: str
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Remove the NRI plugin
  gpunode.k8s.node_nri:
    state: absent
"""

RETURN = r"""
{}
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.host.changes import Changes
from ..module_utils.nri import install

ARGUMENT_SPEC = {
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "unit": {"type": "str"},
    "release": {"type": "str"},
    "socket": {"type": "str"},
    "spec_dirs": {"type": "list", "elements": "str", "default": []},
    "runtime_runs": {"type": "bool", "default": True},
    "namespace": {"type": "str"},
    "management_namespaces": {"type": "list", "elements": "str"},
    "gpu_namespaces": {"type": "list", "elements": "str"},
}


def work(module: AnsibleModule) -> Result:
    params, changes = module.params, Changes("nri_plugin", module.check_mode)
    if params["state"] == "absent":
        install.remove(changes)
    else:
        namespaces = install.Namespaces(
            params["namespace"], params["management_namespaces"], params["gpu_namespaces"]
        )
        flags = [*install.place_flags(params["socket"], params["spec_dirs"]), *namespaces.flags()]
        install.ensure(
            changes, params["unit"], params["release"] or "", flags, runtime_runs=params["runtime_runs"]
        )
    return changes.result()


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
