"""Finds, asks and configures a node's container runtime."""
