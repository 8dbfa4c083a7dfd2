"""Renders our tables, and predicts the rest of the config that the next start renders."""

from __future__ import annotations

import re
from collections.abc import Iterable

import tomllib

from ....module_utils.base.errors import GpunodeError
from ....module_utils.runtime.containerd.live import essentials
from ..containerd.config_file import ConfigFile, ContainerdRelease, Edit
from ..containerd.effective import CRI_V2, CRI_V3, DEFAULT_NAME, RUNC_SHIM, RUNTIMES, ContainerdConfig
from ..toml_document import Document
from .template import Template, without_block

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


def _outline_of_base(template: Template) -> str:
    """As much of the base as a plan depends on: it opens the CRI table, and sets neither CDI nor NRI."""
    version, plugin = (3, CRI_V3) if template.path.endswith("-v3.toml.tmpl") else (2, CRI_V2)
    return (
        f'version = {version}\n[plugins."{plugin}"]\n'
        f'[plugins."{plugin}".containerd.runtimes.runc]\nruntime_type = "{RUNC_SHIM}"\n'
    )


def starting_point(template: Template, path: str, generated: str | None) -> str:
    """The last start's config or, before the first start, what the template itself tells."""
    if generated is not None:
        return without_block(path, generated)
    text = template.certain_text(_outline_of_base(template))
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        reason, _, place = str(error).partition(" (at line ")
        wrong = text.splitlines()[int(place.partition(",")[0]) - 1] if place else ""
        lines = (template.text or "").splitlines()
        where = f"line {lines.index(wrong) + 1}" if wrong and wrong in lines else "its end"
        raise GpunodeError(
            f"{template.path} does not give valid TOML at {where}: {reason}. Correct it and run again."
        ) from error
    return text


def predict(
    text: str, template: Template, release: ContainerdRelease, toolkit: str | None, default: str | None
) -> str:
    """`toolkit` is the NVIDIA runtime that the start will find, and `default` its option default-runtime."""
    document, file = Document(text), ConfigFile(template.path, text, release)
    config = ContainerdConfig([file], release)
    cri = ("plugins", config.cri_names(file)[0])
    runtimes = config.settings().runtimes
    if template.renders("ExtraRuntimes") and not template.names_nvidia():
        if toolkit and "nvidia" not in runtimes:
            options = {**essentials(runtimes.get("runc", {})), "BinaryName": toolkit}
            document.set((*cri, *RUNTIMES, "nvidia"), {"runtime_type": RUNC_SHIM, "options": options})
        elif toolkit:
            document.set((*cri, *RUNTIMES, "nvidia", "options", "BinaryName"), toolkit)
        elif default != "nvidia":
            document.remove((*cri, *RUNTIMES, "nvidia"))
    if template.renders("DefaultRuntime"):
        document.set((*cri, *DEFAULT_NAME), default or "runc")
        if default and default not in runtimes:
            # The start finds that one, or fails for a reason that is not ours.
            document.set((*cri, *RUNTIMES, default, "runtime_type"), RUNC_SHIM)
    return document.text
