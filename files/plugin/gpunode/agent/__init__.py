"""Keeps the node's state current. It speaks no protocol: the adapters do, and read the state from here."""
