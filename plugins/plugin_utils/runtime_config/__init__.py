"""Plans the config of each runtime, and of the toolkit, on the controller."""
