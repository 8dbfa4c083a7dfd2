"""Works on a node as a whole: its facts, preflight, verification, upgrade, migration and uninstall."""
