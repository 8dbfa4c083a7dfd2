"""The node's side of containerd_config: reading, validating, writing and restarting."""
