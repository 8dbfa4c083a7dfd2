"""Writes the generated pages under docs/. `make docs` runs it."""
