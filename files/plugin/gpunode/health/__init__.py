"""Finds out which GPUs exist and which have faults. `monitor` is the way in; `fault_tracker` decides."""
