"""The container image of the gpunode program, built on the controller with no daemon and no root."""
