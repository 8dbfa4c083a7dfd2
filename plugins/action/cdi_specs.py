"""The module cdi_specs."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, ClassVar

from ..module_utils.base.paths import GENERATED_SPECS
from ..module_utils.cdi import install
from ..module_utils.cdi.generator import GENERATORS
from ..plugin_utils.framework.action import Action
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task


class ActionModule(Action):
    argument_spec: ClassVar[dict[str, Any]] = {
        # Not the type path, which would expand ~ and variables on the controller.
        "output_dir": {"type": "str", "default": str(GENERATED_SPECS)},
        "generator": {"type": "str", "choices": list(GENERATORS)},
    }

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        written = task.node.change(
            install.ROLE, install.write_specs, params["output_dir"], params["generator"]
        )
        return {name: value for name, value in asdict(written).items() if name != "msg" or value}
