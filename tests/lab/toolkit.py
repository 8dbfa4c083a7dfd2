"""The NVIDIA Container Toolkit on a lab node."""

CONFIG = "/etc/nvidia-container-runtime/config.toml"
