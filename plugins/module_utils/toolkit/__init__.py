"""The NVIDIA Container Toolkit on the node."""

from .version import wanted_version

__all__ = ["wanted_version"]
