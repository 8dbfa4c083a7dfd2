"""Which of the available devices a container should get."""

from .chooser import Chooser

__all__ = ["Chooser"]
