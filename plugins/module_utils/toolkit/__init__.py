"""The NVIDIA Container Toolkit on the node."""
