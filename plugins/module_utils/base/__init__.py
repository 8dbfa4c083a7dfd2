"""The helpers that all other code builds on: errors, files, programs, waiting and stored JSON."""
