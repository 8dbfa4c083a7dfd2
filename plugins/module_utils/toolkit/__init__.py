"""Installs and hardens the NVIDIA Container Toolkit on the node."""
