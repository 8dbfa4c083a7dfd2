"""Builds what the controller gives to nodes: the program, its image and bundles."""
