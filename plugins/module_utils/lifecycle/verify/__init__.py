"""Checks a node from its PCI bus to its kubelet, for the role verify and for `gpunode doctor`."""
