"""Has the backend of the node's runtime turn on what the host's variables ask for."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, ClassVar, cast

from ..module_utils.core.errors import GpunodeError
from ..module_utils.core.paths import NVIDIA_RUNTIME
from ..module_utils.entry import Result
from ..plugin_utils import runtimes, variables
from ..plugin_utils.action import ControllerAction, require
from ..plugin_utils.runtimes.contract import Backend, Wanted

_BACKENDS = {"k3s": "rancher", "rke2": "rancher"}


def _backend(runtime: Mapping[str, Any]) -> Backend:
    require("tomlkit")
    name = runtime.get("distribution") or runtime["name"]
    return cast("Backend", importlib.import_module(f"{runtimes.__name__}.{_BACKENDS.get(name, name)}"))


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {"observe": {"type": "bool", "default": False}}

    def work(self, params: dict[str, Any]) -> Result:
        facts = self.task_vars.get("ansible_facts", {}).get("gpunode") or {}
        if not (runtime := facts.get("runtime")):
            raise GpunodeError("No container runtime is known for this host. Run the role preflight first.")
        if params["observe"]:
            return asdict(_backend(runtime).observe(self, runtime))
        outcome = _backend(runtime).ensure(self, runtime, self._wanted(facts))
        result = asdict(outcome)
        if (outcome.edited or outcome.files) and not self._task.check_mode:
            record = {"role": "container_runtime", "edited": outcome.edited, "files": outcome.files}
            result["changed"] |= self.on_node("node_record", **record)["changed"]
        return result

    def _wanted(self, facts: Mapping[str, Any]) -> Wanted:
        options = variables.declared()
        values = variables.check_values(self.values_of(options), options)
        binary = facts.get("toolkit_runtime")
        if not binary and values["gpunode_toolkit_enabled"] and self._toolkit_arrives():
            binary = NVIDIA_RUNTIME
        return Wanted.of(values, binary)

    def _toolkit_arrives(self) -> bool:
        """The facts are older than this play's changes. A dry run predicts, and a real one looks."""
        if self._task.check_mode:
            return "container_toolkit" in self.values_of(["__preflight_roles"]).get("__preflight_roles", ())
        found = self.on_node("ansible.builtin.stat", path=NVIDIA_RUNTIME, follow=True, get_mime=False)
        return bool(found["stat"].get("executable"))
