"""Reboots and runtime restarts across a fleet: how many nodes are out at once, and when one is back."""
