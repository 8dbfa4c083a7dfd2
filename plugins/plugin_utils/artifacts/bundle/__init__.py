"""Builds and opens a bundle: one file with all that nodes without a network need."""
