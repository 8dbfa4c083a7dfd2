"""The module cdi_info."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

from ..module_utils.cdi import registry, staleness
from ..plugin_utils.framework.action import Action
from ..plugin_utils.framework.runner import Result
from ..plugin_utils.framework.task import Task
from ..plugin_utils.settings.query import compile_query


class ActionModule(Action):
    argument_spec: ClassVar[dict[str, Any]] = {
        "spec_dirs": {"type": "list", "elements": "str", "default": list(map(str, registry.DEFAULT))},
        "query": {"type": "str"},
    }

    def work(self, task: Task, params: dict[str, Any]) -> Result:
        query = None if params["query"] is None else compile_query(params["query"])
        found, warnings = task.node.read(staleness.report, [Path(it) for it in params["spec_dirs"]])
        task.warn(*warnings)
        facts = asdict(found)
        return {**facts, **({"result": query(facts)} if query else {})}
