"""Has the backend of the node's runtime turn on what the host's variables ask for."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, ClassVar, cast

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.paths import NVIDIA_RUNTIME
from ..module_utils.toolkit.settings import OPT_OUT
from ..plugin_utils import runtime_config
from ..plugin_utils.framework.action import ControllerAction, require
from ..plugin_utils.runtime_config.contract import Backend, Wanted
from ..plugin_utils.settings import variables

_BACKENDS = {"k3s": "rancher", "rke2": "rancher", "containerd": "containerd.backend", "crio": "crio.backend"}
_OPEN_TOOLKIT = (
    "This node's toolkit gives every GPU to any pod of the nvidia handler that sets NVIDIA_VISIBLE_DEVICES. "
    f"Apply the role container_toolkit first, or allow that with {OPT_OUT}: true."
)
_DEFAULT_STAYS = (
    "nvidia stays the default handler for now, as pods that got their GPUs without CDI may rely on it. The "
    "first run after they have ended restores the earlier default."
)


def _backend(runtime: Mapping[str, Any]) -> Backend:
    require("tomlkit")
    name = runtime.get("distribution") or runtime["name"]
    return cast("Backend", importlib.import_module(f"{runtime_config.__name__}.{_BACKENDS.get(name, name)}"))


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "observe": {"type": "bool", "default": False},
        "take_back": {"type": "bool", "default": False},
    }

    def work(self, params: dict[str, Any]) -> Result:
        facts = self.task_vars.get("ansible_facts", {}).get("gpunode") or {}
        if not (runtime := facts.get("runtime")):
            raise GpunodeError("No container runtime is known for this host. Run the role preflight first.")
        if params["observe"]:
            return asdict(_backend(runtime).observe(self, runtime))
        if params["take_back"]:
            nothing = Wanted(
                cdi=False, nri=False, handler=False, handler_binary=None, default=False, present=False
            )
            return asdict(_backend(runtime).ensure(self, runtime, nothing))
        values = variables.of(self)
        wanted = self._wanted(facts, values)
        automatic = self._needs_default(facts, values, wanted)
        if automatic:
            wanted = replace(wanted, handler=True, default=True, default_is_implied=True)
        exposes = bool(wanted.handler) and self._toolkit_stays_open(facts, values)
        withheld = exposes and not (values["container_runtime_nvidia_handler"] or wanted.default)
        outcome = _backend(runtime).ensure(
            self, runtime, replace(wanted, handler=None) if withheld else wanted
        )
        result = {**asdict(outcome), "withheld": withheld}
        if exposes:
            result["warnings"].append(
                _OPEN_TOOLKIT + " The handler and its RuntimeClass are not added." * withheld
            )
        if automatic and wanted.cdi:
            result["warnings"].append(_DEFAULT_STAYS)
        default_moved = wanted.default != bool(facts.get("nvidia_default"))
        if (outcome.edited or outcome.files or default_moved) and not self._task.check_mode:
            record = {"role": "container_runtime", "edited": outcome.edited, "files": outcome.files}
            result["changed"] |= self.on_node("node_record", **record, nvidia_default=wanted.default)[
                "changed"
            ]
        return result

    def _wanted(self, facts: Mapping[str, Any], values: Mapping[str, Any]) -> Wanted:
        binary = None if facts.get("toolkit_unsafe") else facts.get("toolkit_runtime")
        installs = values["gpunode_toolkit_enabled"] and facts.get("installable", True)
        if not binary and installs and self._toolkit_arrives():
            binary = NVIDIA_RUNTIME
        wanted = Wanted.of(values, binary)
        # Without our plugin, NRI was turned on for another, by one of our modules.
        return wanted if wanted.nri or facts["nri_installed"] else replace(wanted, nri=None)

    def _needs_default(self, facts: Mapping[str, Any], values: Mapping[str, Any], wanted: Wanted) -> bool:
        """Whether nvidia is to be the default handler although no variable says so.

        Without CDI, a pod that names no RuntimeClass gets its GPUs in no other way. A toolkit that is not
        hardened would then give every GPU to any CUDA image.
        """
        if values["container_runtime_nvidia_default"] is not None or wanted.handler is False:
            return False
        if not facts.get("nvidia_default") and self._toolkit_is_open_now(facts):
            return False
        hardened = wanted.handler_binary and not (values[OPT_OUT] or self._toolkit_stays_open(facts, values))
        return bool(hardened and (not wanted.cdi or facts.get("nvidia_default_relied_on")))

    def _toolkit_is_open_now(self, facts: Mapping[str, Any]) -> bool:
        """The role container_toolkit leaves it open on a migrated node, and may come later in a play."""
        trial = self.task_vars.get("__preflight_toolkit") if self._task.check_mode else None
        result = self.task_vars.get("__container_toolkit_state") or trial or {}
        return bool(facts["toolkit_open"] and result.get("accepts", {}).get("variable", True))

    def _toolkit_stays_open(self, facts: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
        tended = self._plays_toolkit() or "__container_toolkit_state" in self.task_vars
        return bool(facts["toolkit_open"]) and not (values[OPT_OUT] or tended)

    def _plays_toolkit(self) -> bool:
        return "container_toolkit" in self.values_of(["__preflight_roles"]).get("__preflight_roles", ())

    def _toolkit_arrives(self) -> bool:
        """The facts are older than this play's changes. A dry run predicts, and a real one looks."""
        if self._task.check_mode:
            return self._plays_toolkit()
        found = self.on_node("ansible.builtin.stat", path=NVIDIA_RUNTIME, follow=True, get_mime=False)
        return bool(found["stat"].get("executable"))
