"""The archive that goes to Ansible Galaxy, and the checks that it must pass."""
