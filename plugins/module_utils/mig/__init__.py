"""Plans, applies, stores and restores a node's MIG layout, without disturbing the GPUs that stay."""
