"""Adapters between Ansible's tasks and plugin_utils."""

# First, as it has Python keep the byte code of all that an action imports.
from .. import plugin_utils as plugin_utils
