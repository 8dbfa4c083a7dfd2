"""Lets a test take one half of the role container_runtime: the config, or a RuntimeClass of its own."""

from __future__ import annotations

from typing import Any, ClassVar

from ansible_collections.gpunode.k8s.plugins.plugin_utils.components import container_runtime
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.action import Action
from ansible_collections.gpunode.k8s.plugins.plugin_utils.framework.task import Task
from ansible_collections.gpunode.k8s.plugins.plugin_utils.lifecycle import preflight


class ActionModule(Action):
    argument_spec: ClassVar[dict[str, Any]] = {
        "step": {"required": True, "choices": ["facts", "configure", "class", "class_is_settled"]},
        "name": {"type": "str"},
        "needed": {"type": "bool"},
    }

    def work(self, task: Task, params: dict[str, Any]) -> dict[str, Any]:
        if params["step"] == "facts":
            preflight.read_facts(task, lock=False)
        elif params["step"] == "configure":
            container_runtime.configure(task)
        elif params["step"] == "class":
            container_runtime.settle_class(task, params["needed"], params["name"])
        else:
            return {"changed": not container_runtime.class_is_settled(task, params["needed"], params["name"])}
        return {}
