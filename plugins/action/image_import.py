"""The module image_import."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

from ..module_utils.base.errors import GpunodeError
from ..module_utils.images import request
from ..module_utils.runtime.distributions.detection import CHOICES
from ..plugin_utils.components import image_import
from ..plugin_utils.framework.action import Action
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task


class ActionModule(Action):
    argument_spec: ClassVar[dict[str, Any]] = {
        "src": {"type": "list", "elements": "str", "default": []},
        "remote_src": {"type": "bool", "default": False},
        "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
        "names": {"type": "list", "elements": "str", "default": []},
        "default_name": {"type": "str"},
        "keep_free_percent": {"type": "int", "default": 15},
        "runtime": {"type": "str", "choices": CHOICES, "default": "auto"},
        "cache_dir": {"type": "path", "default": "~/.cache/gpunode"},
    }

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        wanted = request.parse(params, params["runtime"] or "auto")
        if not (wanted.src or wanted.names):
            raise GpunodeError("No image is given. Set src, or names with state: absent.")
        return asdict(image_import.carry_out(task, wanted, Path(params["cache_dir"])))
