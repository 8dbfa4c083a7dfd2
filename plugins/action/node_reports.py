"""Writes the verification reports on the controller."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.files import write_atomically
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.lifecycle.verify import formats, page, report

_FORMATS = {"json": formats.as_json, "xml": formats.as_junit, "html": page.as_html}


class ActionModule(ControllerAction):
    _requires_connection = False
    argument_spec: ClassVar[dict[str, Any]] = {"dest": {"type": "path", "required": True}}

    def work(self, params: dict[str, Any]) -> Result:
        hosts, known = self.task_vars["ansible_play_hosts_all"], self.task_vars["hostvars"]
        rows = report.completed(hosts, [known[host].get("__verify_row") for host in hosts])
        time = datetime.now(UTC).isoformat(timespec="seconds")
        files = {Path(params["dest"], f"verify.{suffix}").absolute(): it for suffix, it in _FORMATS.items()}
        try:
            for path, render in files.items():
                write_atomically(path, render(rows, time))
        except (OSError, GpunodeError) as error:
            raise GpunodeError(f"{error} Set verify_report_dir to a folder that you can write.") from error
        return {"files": list(map(str, files))}
