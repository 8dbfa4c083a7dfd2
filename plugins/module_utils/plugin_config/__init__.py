"""The settings of the device plugin and the labels: flags, environment and the v1 config file."""
