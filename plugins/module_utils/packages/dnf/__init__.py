"""The package manager of RHEL, Rocky and Alma."""
