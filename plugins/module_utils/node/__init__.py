"""The plain parts of a node: its OS, processes, units and kubelet, and our record of our changes."""
