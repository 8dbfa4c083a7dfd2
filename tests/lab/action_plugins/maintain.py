"""Lets a test drain, release or reboot a lab node by itself, as the roles do within a larger change."""

from __future__ import annotations

from typing import Any, ClassVar

from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.action import Action
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.task import Task
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle import preflight
from ansible_collections.gpunode.k8s.plugins.plugin_utils.maintenance import drain
from ansible_collections.gpunode.k8s.plugins.plugin_utils.maintenance.reboot import reboot


class ActionModule(Action):
    argument_spec: ClassVar[dict[str, Any]] = {
        "step": {"required": True, "choices": ["drain", "release", "reboot"]},
        "still_holds": {"type": "str"},
    }

    def work(self, task: Task, params: dict[str, Any]) -> dict[str, Any]:
        preflight.read_facts(task, lock=True)
        if params["step"] == "drain":
            drain.drain(task)
        elif params["step"] == "release":
            drain.release(task)
        else:
            reboot(task, "A test asks for it.", lambda: params["still_holds"])
        return {}
