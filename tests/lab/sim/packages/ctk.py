"""The programs of nvidia-container-toolkit-base that write CDI specs and serve their hooks."""

from .. import ctk_programs
from .deb import Content
from .driver import python_program


def files(version: str) -> dict[str, Content]:
    """By path below the root. They need python3."""
    return {
        "usr/bin/nvidia-ctk": python_program(ctk_programs, f"nvidia_ctk({version!r})"),
        "usr/bin/nvidia-cdi-hook": python_program(ctk_programs, "cdi_hook()"),
    }
