from __future__ import annotations

DOCUMENTATION = r"""
module: node_cdi
short_description: Write the CDI specs, and install the units that keep them and the device nodes right
description:
  - Does what M(gpunode.k8s.cdi_specs) does, stores the choice of generator, and runs the units.
options:
  enabled:
    description: V(false) adds only the unit for the device nodes. Specs that the node has are still kept up.
    type: bool
    required: true
  generator:
    description: The value of C(cdi_generator).
    type: str
    choices: [auto, builtin, nvidia-ctk]
    required: true
  toolkit:
    description: The value of C(gpunode_toolkit_enabled). V(false) means the built-in generator.
    type: bool
    required: true
  units:
    description: The text of each unit by its name. That of the toolkit's unit is a drop-in.
    type: dict
    required: true
  release:
    description: The release of the node program, whose change needs a restart.
    type: str
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Keep the specs right
  gpunode.k8s.node_cdi:
    enabled: true
    generator: auto
    toolkit: true
    units: "{{ unit_texts }}"
"""

RETURN = r"""
generator:
  description: The generator that made the specs. Null where there are none.
  returned: success
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.cdi import install, settings
from ..module_utils.host.changes import Changes

ARGUMENT_SPEC = {
    "enabled": {"type": "bool", "required": True},
    "generator": {"type": "str", "choices": list(settings.GENERATORS), "required": True},
    "toolkit": {"type": "bool", "required": True},
    "units": {"type": "dict", "required": True},
    "release": {"type": "str"},
}


def work(module: AnsibleModule) -> Result:
    params = module.params
    generator = settings.chosen(params["generator"], toolkit=params["toolkit"])
    changes = Changes(install.ROLE, module.check_mode)
    return install.ensure(changes, params["enabled"], generator, params["units"], params["release"] or "")


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
