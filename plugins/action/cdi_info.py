"""Runs cdi_info on the node. YAML that the node cannot parse, and the query, are handled here."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.cdi import report
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.settings.query import compile_query


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "spec_dirs": {"type": "list", "elements": "str", "default": report.DEFAULT_FOLDERS},
        "query": {"type": "str"},
    }

    def work(self, params: dict[str, Any]) -> Result:
        query = None if params["query"] is None else compile_query(params["query"])
        parsed: dict[str, Result] = {}
        while True:
            result = self.on_node("cdi_info", spec_dirs=params["spec_dirs"], parsed=parsed)
            if "unparsed" not in result:
                break
            parsed.update(report.parse_for_node(result["unparsed"]))
        facts = {key: result[key] for key in report.FACTS}
        return {**facts, "warnings": result["remarks"], **({"result": query(facts)} if query else {})}
