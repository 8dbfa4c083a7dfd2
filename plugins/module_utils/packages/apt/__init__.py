"""The package manager of Debian and Ubuntu."""
