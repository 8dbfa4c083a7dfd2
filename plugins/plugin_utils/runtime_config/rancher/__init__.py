"""Configures k3s and RKE2, which write containerd's config anew at each start."""
