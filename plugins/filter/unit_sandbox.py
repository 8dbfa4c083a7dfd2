from __future__ import annotations

DOCUMENTATION = r"""
name: unit_sandbox
short_description: The lines that sandbox a plugin's unit (internal)
description:
  - They drop its privileges, hide the cluster's credentials and the runtime's socket, and lead to the
    kubelet's sockets. Its arguments may change in any release.
author: The gpunode.k8s maintainers
options:
  _input:
    description: The facts that the role preflight gathers.
    type: dict
    required: true
  nri:
    description: Whether the unit needs the NRI socket in place of the kubelet's.
    type: bool
    default: false
  nri_socket:
    description: That socket, whose folder is not hidden.
    type: str
    default: /run/nri/nri.sock
  spec_dirs:
    description: The directories of the CDI specs, which the unit has to see.
    type: list
    elements: str
    default: [/var/run/cdi]
"""

EXAMPLES = r"""
lines: "{{ ansible_facts.gpunode | gpunode.k8s.unit_sandbox }}"
"""

RETURN = r"""
_value:
  description: Lines for the unit's Service section.
  type: str
"""

from typing import Any

from ..plugin_utils.settings import sandbox


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"unit_sandbox": sandbox.unit_sandbox}
