"""The device plugin as a DaemonSet: its objects, and which nodes run which."""
