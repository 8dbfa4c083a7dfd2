"""Helps a command run as a service: signals, systemd, inotify, its sandbox and its memory."""
