"""Imports container images from archives into a node's runtime."""
