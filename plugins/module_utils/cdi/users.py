"""Who still needs the CDI specs on a node that is changing over to the legacy stack."""

from __future__ import annotations

import base64
import json
from pathlib import Path

from ..base import paths
from ..base.errors import GpunodeError
from ..base.files import read_text
from ..kubelet import plugin_status
from ..plugin_config.load import installed_config
from .names import PLUGIN_VENDOR

CHECKPOINT = "kubelet_internal_checkpoint"


def plugin_objection() -> str | None:
    """Why the device plugin may still give out CDI names."""
    config = installed_config()
    if config.uses_cdi:
        return f"{paths.PLUGIN_CONFIG} has a CDI strategy. Apply the role gpunode.k8s.device_plugin."
    status = plugin_status.read()
    if status.running and not status.runs_with(config.text or ""):
        return f"The device plugin does not run with {paths.PLUGIN_CONFIG} yet. See `gpunode status`."
    return None


def allocated_pods(checkpoint: Path, text_in_answer: str = f"{PLUGIN_VENDOR}/") -> set[str]:
    """The UIDs of the pods whose Allocate answer has a text, by default a CDI name. Some may have ended.

    The kubelet uses that answer again whenever one of their containers restarts, after a reboot too.
    """
    text = read_text(checkpoint)
    if text is None:
        return set()
    try:
        entries = json.loads(text)["Data"]["PodDeviceEntries"] or ()
        # The answer is protobuf, which holds the names as plain text under either CDI strategy.
        mark = text_in_answer.encode()
        return {str(e["PodUID"]) for e in entries if mark in base64.b64decode(e["AllocResp"] or "")}
    except (ValueError, KeyError, TypeError) as error:
        raise GpunodeError(
            f"{checkpoint} cannot be read ({error}), so it is unknown which pods hold CDI devices. "
            "The kubelet writes it again at its next allocation."
        ) from error
