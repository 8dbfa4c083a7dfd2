"""Installs the device plugin on a node, under systemd or in a pod."""
