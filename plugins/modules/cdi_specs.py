"""Keep a node's NVIDIA device nodes and CDI specs up to date."""

from __future__ import annotations

DOCUMENTATION = r"""
module: cdi_specs
short_description: Write the CDI specs of a node's NVIDIA GPUs
version_added: 0.1.0
description:
  - Does what C(gpunode cdi generate) does. It creates the missing C(/dev/nvidia*) nodes and their
    C(/dev/char) links, then writes specs of the kinds C(k8s.device-plugin.nvidia.com/gpu),
    C(nvidia.com/gpu) and C(management.nvidia.com/gpu).
  - It adds the C(gds), C(mofed), C(gdrcopy) and C(imex-channel) classes that
    C(/etc/gpunode/device-plugin.yaml) enables, and removes its own specs of the others.
  - A kind that another program's file already defines in the directory is left to that file. Such a file,
    there or in C(/etc/cdi), gets a warning if it is stale.
  - Where no GPU is left, it removes its own specs and fails.
  - In check mode, a node whose driver is not usable yet counts as changed and does not fail.
author: The gpunode.k8s maintainers
requirements:
  - The NVIDIA driver, with the kernel modules C(nvidia) and C(nvidia-uvm) loaded.
  - nvidia-ml-py, from the role C(gpunode.k8s.node_tools) or in the node's Python.
extends_documentation_fragment:
  - gpunode.k8s.attributes
options:
  output_dir:
    description: The directory for the specs. Container runtimes read C(/etc/cdi) and C(/var/run/cdi).
    type: str
    default: /var/run/cdi
  generator:
    description:
      - V(nvidia-ctk) takes libraries and hooks from the NVIDIA Container Toolkit, and fails without its
        release 1.19.1 or later. V(builtin) writes specs without hooks.
      - V(auto) tries the first where it is installed, and falls back on the second.
      - Unset takes the node's own choice, which the role C(gpunode.k8s.cdi) stores, or else V(auto).
        This option does not change that choice, so the next refresh follows it again.
    type: str
    choices: [auto, builtin, nvidia-ctk]
"""

EXAMPLES = r"""
- name: Bring the CDI specs up to date
  gpunode.k8s.cdi_specs:
  become: true
"""

RETURN = r"""
generator:
  description: The generator that made the specs. Null in check mode if the driver is not usable yet.
  returned: success
  type: str
  sample: nvidia-ctk
files:
  description: The specs that this collection maintains. Empty in check mode if the driver is not usable yet.
  returned: success
  type: list
  elements: str
  sample: [/var/run/cdi/k8s.device-plugin.nvidia.com-gpu.json, /var/run/cdi/nvidia.yaml]
class_files:
  description: Where the specs of the optional classes go, whether they are enabled now or not.
  returned: success
  type: list
  elements: str
  sample: [/var/run/cdi/k8s.device-plugin.nvidia.com-gds.json]
foreign:
  description: Each kind that was left to another program, with that program's file.
  returned: success
  type: dict
  sample: {nvidia.com/gpu: /var/run/cdi/nvidia.yaml}
created:
  description: The device nodes and links that were missing or had stale numbers.
  returned: success
  type: list
  elements: str
  sample: [/dev/nvidia-uvm, "/dev/char/510:0"]
"""
