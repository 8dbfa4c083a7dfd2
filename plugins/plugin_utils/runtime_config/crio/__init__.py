"""The controller's side of crio_config: what the config means, and what our drop-in has to add."""
