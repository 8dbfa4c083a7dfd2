"""Reads, validates and writes CRI-O's config, and restarts the daemon."""
