"""Reads and checks the user's variables, and turns them into what the roles need."""
