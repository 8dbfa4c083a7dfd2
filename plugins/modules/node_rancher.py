"""What k3s or RKE2 will make of its options at its next start."""

from __future__ import annotations

DOCUMENTATION = r"""
module: node_rancher
short_description: Read the options of k3s or RKE2 that shape containerd's config
description:
  - Internal. M(gpunode.k8s.node_runtime) runs this module on the node. It changes nothing.
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
attributes:
  diff_mode:
    description: It changes nothing.
    support: none
options:
  distribution:
    description: Which of the two the node runs.
    type: str
    choices: [k3s, rke2]
    required: true
  unit:
    description: The systemd unit of the server or agent.
    type: str
    required: true
  executable:
    description: Where the bundled containerd is, once a start has unpacked it.
    type: path
    required: true
"""

EXAMPLES = r"""
- name: Read the options of a k3s agent
  gpunode.k8s.node_rancher:
    distribution: k3s
    unit: k3s-agent.service
    executable: /var/lib/rancher/k3s/data/current/bin/containerd
"""

RETURN = r"""
startup:
  description: >-
    The unit's C(search_path), the C(toolkit_runtime) that it finds there, the path of our C(options_file),
    the admin's C(default_runtime), what ours would be C(overruled_by), and the C(untried) config files.
  returned: always
  type: dict
unpacked:
  description: Whether O(executable) exists.
  returned: always
  type: bool
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.runtime.distributions.rancher.startup import Startup

ARGUMENT_SPEC: dict[str, Any] = {
    "distribution": {"type": "str", "choices": ["k3s", "rke2"], "required": True},
    "unit": {"type": "str", "required": True},
    "executable": {"type": "path", "required": True},
}


def work(module: AnsibleModule) -> Result:
    params = module.params
    startup = Startup.read(params["distribution"], params["unit"])
    return {"startup": asdict(startup), "unpacked": Path(params["executable"]).exists()}


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
