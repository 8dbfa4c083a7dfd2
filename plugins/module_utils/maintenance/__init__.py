"""Finds who holds a GPU, stops and restarts its clients, and keeps other runs off the node."""
