"""The node's half of crio_config."""

from __future__ import annotations

DOCUMENTATION = r"""
module: crio_files
short_description: Read and write CRI-O's config files for crio_config
description:
  - Internal. Use M(gpunode.k8s.crio_config), which runs this module on the node.
  - Without O(order) it reads the config. With O(order) it validates, writes and restarts.
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
attributes:
  diff_mode:
    description: M(gpunode.k8s.crio_config) makes the diff.
    support: none
options:
  path:
    description: The root config file.
    type: path
  config_dir:
    description: The drop-in folder.
    type: path
  executable:
    description: The crio binary. By default it is sought on C(PATH).
    type: path
  service:
    description: The systemd unit that runs CRI-O.
    type: str
  address:
    description: The daemon's socket, where its config files name another than the usual one.
    type: path
  order:
    description: The packed plan to carry out.
    type: str
"""

EXAMPLES = r"""
- name: Read CRI-O's config files
  gpunode.k8s.crio_files:
    service: crio
  no_log: true
"""

RETURN = r"""
files:
  description: The packed files.
  returned: without O(order)
  type: str
version:
  description: The binary's version, or null if there is no binary.
  returned: without O(order)
  type: str
flags:
  description: The values of the unit's flags that bear on CDI, NRI and the handlers.
  returned: without O(order)
  type: dict
on_path:
  description: Where C(crun) and C(runc) are on C(PATH), or null.
  returned: without O(order)
  type: dict
live:
  description: What the running daemon has in effect, or null if it does not answer.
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
rejection:
  description: Why the binary does not load the config, or null.
  returned: without O(order)
  type: str
missing:
  description: The absolute paths in the config that do not exist. It is empty without O(service).
  returned: without O(order)
  type: list
  elements: str
restarted:
  description: Whether the unit was restarted.
  returned: with O(order)
  type: bool
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.runtime.crio.binary import Binary
from ..module_utils.runtime.crio.daemon import Daemon
from ..module_utils.runtime.crio.node import Order, apply, survey

ARGUMENT_SPEC: dict[str, Any] = {
    "path": {"type": "path"},
    "config_dir": {"type": "path"},
    "executable": {"type": "path"},
    "service": {"type": "str"},
    "address": {"type": "path"},
    "order": {"type": "str", "no_log": True},
}


def work(module: AnsibleModule) -> Result:
    params = module.params
    binary = Binary.find(params["executable"])
    daemon = Daemon(params["service"], params["address"]) if params["service"] else None
    if params["order"]:
        return apply(Order.unpack(params["order"]), binary, daemon, check_mode=module.check_mode)
    return survey(params["path"], params["config_dir"], binary, daemon)


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
