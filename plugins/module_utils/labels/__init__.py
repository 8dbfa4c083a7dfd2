"""The node labels of NVIDIA's GPU feature discovery."""
