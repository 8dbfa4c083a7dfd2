"""What k3s and RKE2, which is built on it, have in common on a node."""
