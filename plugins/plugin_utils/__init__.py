"""The code that runs on the controller."""

from .framework import bytecode

bytecode.keep_for(__name__, __name__.replace("plugin_utils", "module_utils"))
