"""One file with all that nodes without a network need: its building, and its use."""
