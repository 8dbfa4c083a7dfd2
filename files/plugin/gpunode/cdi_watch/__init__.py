"""Follows the driver, its files and the runtime, for `gpunode cdi watch`. It writes no specs."""
