"""The NVIDIA Container Toolkit on the node."""

from .packages import wanted_version

__all__ = ["wanted_version"]
