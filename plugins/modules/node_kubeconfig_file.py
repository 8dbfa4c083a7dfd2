from __future__ import annotations

DOCUMENTATION = r"""
module: node_kubeconfig_file
short_description: Read a server's admin kubeconfig
description:
  - The part of M(gpunode.k8s.node_kubeconfig) that runs on the server.
  - Its result holds credentials, so a task that calls it directly needs C(no_log).
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes.read_only
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Read the kubeconfig
  gpunode.k8s.node_kubeconfig_file:
  no_log: true
"""

RETURN = r"""
path:
  description: Where it is.
  returned: success
  type: str
text:
  description: What it holds.
  returned: success
  type: str
"""

import os
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.kubelet import kubeconfig
from ..module_utils.runtime.distributions.detection import detect

ARGUMENT_SPEC: dict[str, Any] = {}


def work(module: AnsibleModule) -> Result:
    kubelet = detect("auto").kubelet if os.geteuid() == 0 else None
    path = kubeconfig.find(kubelet.admin_kubeconfig if kubelet else None)
    return {"path": str(path), "text": path.read_text(encoding="utf-8-sig", errors="replace")}


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
