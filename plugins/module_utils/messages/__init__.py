"""The calls that the controller makes on a node, and their answers."""
