"""Describes a node's GPUs: their inventory, indices, PCI addresses and faults, and how NVML reads them."""
