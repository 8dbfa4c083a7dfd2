"""Reads what the kubelet and the device plugin know of a node's devices."""
