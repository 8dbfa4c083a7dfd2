"""Serves the node's state through the kubelet's device plugin API."""
