from __future__ import annotations

DOCUMENTATION = r"""
module: node_driver_packages
short_description: The node's side of M(gpunode.k8s.node_driver)
description:
  - Returns the problems that a dry run finds, and makes the changes if there are none.
options:
  settings:
    description: The variables of the role, and the shared ones for the mirror and for reboots.
    type: dict
    required: true
  runtime_socket:
    description: Where to ask for the containers that have a GPU.
    type: str
  before_drain:
    description: Takes the GPUs for idle, and does no more than fetch and try the new driver.
    type: bool
    default: false
  signing_key:
    description: The key with which DKMS signs, as PEM.
    type: str
  signing_certificate:
    description: Its certificate, as DER in base64.
    type: str
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
  - gpunode.k8s.node.proxy
  - gpunode.k8s.node.stock
"""

EXAMPLES = r"""
- name: Install the driver
  gpunode.k8s.node_driver_packages:
    settings: "{{ driver_settings }}"
"""

RETURN = r"""
outcome:
  description: The results of M(gpunode.k8s.node_driver), and the C(problems).
  returned: success
  type: dict
changes:
  description: The diff.
  returned: success
  type: list
  elements: dict
notices:
  description: Warnings for the caller to show.
  returned: success
  type: list
  elements: str
"""

import base64
from dataclasses import asdict, replace

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.driver import install, request
from ..module_utils.driver.secure_boot import UserKey
from ..module_utils.packages import offline_repository, proxy

ARGUMENT_SPEC = {
    "settings": {"type": "dict", "required": True},
    "runtime_socket": {"type": "str"},
    "signing_key": {"type": "str", "no_log": True},
    "signing_certificate": {"type": "str"},
    "before_drain": {"type": "bool", "default": False},
    **proxy.PROXY_OPTIONS,
    **offline_repository.STOCK_OPTIONS,
}


def work(module: AnsibleModule) -> Result:
    params = module.params
    proxy.use(params["proxy"])
    key = None
    if params["signing_key"]:
        key = UserKey(params["signing_key"], base64.b64decode(params["signing_certificate"]))
    with offline_repository.opened(
        params["stock"], params["arrived"], "nvidia_driver", module.check_mode
    ) as bundled:
        asked = replace(request.parse(params["settings"]), stock=bundled, drained=params["before_drain"])
        changes, outcome = install.ensure(
            module.check_mode, asked, key, params["runtime_socket"], stage_only=asked.drained
        )
    done = changes.result()
    return {
        "changed": done["changed"] and not outcome.problems,
        "outcome": asdict(outcome),
        "changes": [] if outcome.problems else done["diff"],
        "notices": done["warnings"],
    }


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
