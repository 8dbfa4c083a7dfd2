"""Reads GPUs from NVML, into the plain values of gpu.inventory."""

from .library import library_file
from .survey import read_inventory

__all__ = ["library_file", "read_inventory"]
