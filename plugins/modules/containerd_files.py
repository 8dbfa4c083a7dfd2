"""The node's half of containerd_config."""

from __future__ import annotations

DOCUMENTATION = r"""
module: containerd_files
short_description: Read and write containerd's config files for containerd_config
description:
  - Internal. Use M(gpunode.k8s.containerd_config), which runs this module on the node.
  - Without O(order) it reads the config and its imports. With O(order) it validates, writes and restarts.
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
attributes:
  diff_mode:
    description: M(gpunode.k8s.containerd_config) makes the diff.
    support: none
options:
  path:
    description: The root config file.
    type: path
    required: true
  imports:
    description: Absolute paths or patterns to read besides those that the files seem to import.
    type: list
    elements: str
    default: []
  executable:
    description: The containerd binary. By default it is sought on C(PATH).
    type: path
  service:
    description: The systemd unit that runs containerd.
    type: str
  address:
    description: The daemon's socket. By default its flags or its config tell.
    type: path
  ctr:
    description: The command that runs ctr. By default it is sought beside the binary and on C(PATH).
    type: list
    elements: str
    default: []
  supervised:
    description: Whether O(service) is a distribution's program, which runs containerd as its child.
    type: bool
    default: false
  watched:
    description: With O(supervised), a folder in which any change has that program restart containerd.
    type: path
  log:
    description: With O(supervised), the file that has containerd's log in place of the journal.
    type: path
  source:
    description: The file that containerd is asked to load, where the next start is not decided by O(path).
    type: path
  order:
    description: The packed plan to carry out.
    type: str
"""

EXAMPLES = r"""
- name: Read containerd's config files
  gpunode.k8s.containerd_files:
    path: /etc/containerd/config.toml
  no_log: true
"""

RETURN = r"""
snapshot:
  description: The packed files. They may hold registry passwords.
  returned: without O(order)
  type: str
version:
  description: The binary's version, or null if there is no binary.
  returned: without O(order)
  type: str
live:
  description: The settings of the running daemon, or null if its CRI does not answer.
  returned: without O(order)
  type: dict
stopped:
  description: Whether the unit is inactive.
  returned: without O(order)
  type: bool
restart_owed:
  description: Whether an earlier run ended between its write and its restart.
  returned: without O(order)
  type: bool
leftovers:
  description: Whether an earlier run left temporary files behind.
  returned: without O(order)
  type: bool
rejection:
  description: Why the binary does not load the config, or null.
  returned: without O(order)
  type: str
missing:
  description: The absolute paths in the config that do not exist. It is empty without O(service).
  returned: without O(order)
  type: list
  elements: str
cgroupfs:
  description: Whether the daemon answers, and the pods' cgroups come from the kubelet's cgroupfs driver.
  returned: without O(order)
  type: bool
restarted:
  description: Whether the unit was restarted.
  returned: with O(order)
  type: bool
"""

import os
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.runtime.containerd.binary import Binary
from ..module_utils.runtime.containerd.node import Order, Unit, apply, survey

ARGUMENT_SPEC: dict[str, Any] = {
    "path": {"type": "path", "required": True},
    "imports": {"type": "list", "elements": "str", "default": []},
    "executable": {"type": "path"},
    "service": {"type": "str"},
    "address": {"type": "path"},
    "ctr": {"type": "list", "elements": "str", "default": []},
    "supervised": {"type": "bool", "default": False},
    "watched": {"type": "path"},
    "log": {"type": "path"},
    "source": {"type": "path"},
    "order": {"type": "str", "no_log": True},
}


def work(module: AnsibleModule) -> Result:
    params = module.params
    binary = Binary.find(params["executable"])
    names = ("service", "address", "ctr", "supervised", "watched", "log")
    service = Unit(*(params[name] for name in names)) if params["service"] else None
    if params["order"]:
        return apply(Order.unpack(params["order"]), binary, service, check_mode=module.check_mode)
    # Links stay unresolved, because containerd looks for relative imports beside the link.
    root = os.path.abspath(params["path"])  # noqa: PTH100
    return survey(root, params["imports"], binary, service, params["source"])


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
