"""Takes nodes out of service and returns them: cordons, drains, reboots, and how many may be out at once."""
