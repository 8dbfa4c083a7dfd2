"""Reads, validates and writes containerd's config, and restarts the daemon."""
