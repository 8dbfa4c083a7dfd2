"""Decides which GPUs and MIG devices are offered to pods, under which names, and how each is shared."""
