from __future__ import annotations

DOCUMENTATION = r"""
module: node_variables
short_description: Check a host's variables for all the collection's roles
description:
  - Runs on the controller. Refuses a wrong value or a misspelt name before any role changes the node.
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes.read_only
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Check the variables
  gpunode.k8s.node_variables:
"""

RETURN = r"""
{}
"""
