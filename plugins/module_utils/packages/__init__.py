"""Installs, pins and holds packages from a signed repository, whatever the package manager."""
