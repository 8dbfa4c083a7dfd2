"""Our settings as TOML, for a drop-in or for the end of a template."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..containerd.config_file import Edit
from ..toml_document import Document
from .template import Template

NOTICE = "# Written by gpunode.k8s, format 1. Each play writes it anew.\n"
# Without it, a toolkit that arrives later would make the base repeat the table, and containerd fail.
_UNLESS_FOUND = '{{ if not (index .ExtraRuntimes "nvidia").BinaryName }}\n'


def plain(edits: Iterable[Edit]) -> str:
    document = Document("")
    for edit in edits:
        document.set(edit.key, edit.value)
    return document.text


def for_drop_in(edits: list[Edit], version: int | None) -> str | None:
    """A drop-in of another version than the root's changes how containerd reads the root."""
    return NOTICE + (f"version = {version}\n" if version else "") + f"\n{plain(edits)}" if edits else None


def for_template(edits: list[Edit], template: Template) -> str:
    handler = plain(edit for edit in edits if "nvidia" in edit.key)
    if template.renders("SystemdCgroup") and handler:
        # The distribution picks the cgroup driver at each start.
        handler = re.sub(r"(?m)^ *SystemdCgroup = .*\n", "", handler)
        if ".options]" not in handler:
            handler += f"\n{handler.splitlines()[0].removesuffix(']')}.options]\n"
        handler = handler.replace(".options]\n", ".options]\n  SystemdCgroup = {{ .SystemdCgroup }}\n")
    if template.renders("ExtraRuntimes") and handler:
        handler = _UNLESS_FOUND + handler + "{{ end }}\n"
    return plain(edit for edit in edits if "nvidia" not in edit.key) + handler
