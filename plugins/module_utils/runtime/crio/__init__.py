"""The node's side of crio_config: reading, validating, writing and restarting."""
