"""The Container Device Interface: writing NVIDIA's specs, and reading specs as a runtime does."""
