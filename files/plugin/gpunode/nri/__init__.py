"""The NRI plugin: ttrpc on the container runtime's socket."""
