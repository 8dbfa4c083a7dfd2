"""Builds the gpunode program's container image on the controller, with no daemon and no root."""
