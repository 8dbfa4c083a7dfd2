"""Plans the toolkit's config, and finds the workloads that a hardened one would break."""
