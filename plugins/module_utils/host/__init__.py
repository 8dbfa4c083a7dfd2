"""Reads and changes the node's operating system, and records what gpunode added to it."""
