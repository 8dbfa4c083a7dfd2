"""What the roles set up with the gpunode program: CDI specs, MIG, NRI, the device plugin, labels."""
