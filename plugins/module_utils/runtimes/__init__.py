"""What the nodes' sides of containerd and CRI-O share."""
