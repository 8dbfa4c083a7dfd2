"""What makes a spare machine other than a kubeadm worker with containerd.

A flavour's `lay_out(machine, root)` changes the disk of such a worker before its first boot. Its
`booted(machine)`, if it has one, imports the images in place of `ctr`.
"""

import importlib
from types import ModuleType

from ..layout import Machine


def of(machine: Machine) -> ModuleType | None:
    return importlib.import_module(f".{machine.flavour}", __name__) if machine.flavour else None
