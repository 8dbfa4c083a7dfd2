"""Renders the node's state: as the snapshot that other processes read, as `gpunode status` and as metrics."""
