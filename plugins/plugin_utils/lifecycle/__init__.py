"""Runs the operations that span the roles: preflight, verify, upgrade, migrate and uninstall."""
