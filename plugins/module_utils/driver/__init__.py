"""Installs, changes and loads the NVIDIA driver on a node. `install.ensure` is the way in."""
