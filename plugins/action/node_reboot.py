"""Drains a node, reboots it, and returns it to service, all within its turn."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from ansible.utils.display import Display

from ..module_utils.base.components import PLUGIN_UNIT
from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access, host
from ..plugin_utils.kube.disruption import health, turn
from ..plugin_utils.kube.disruption.slots import NodeKind
from ..plugin_utils.kube.waiting import until
from ..plugin_utils.settings import variables

_RUNTIME_SECONDS = 120
_DRIVER = "gpunode.k8s.node_driver"


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {
        "reason": {"type": "str", "required": True},
        "then": {"type": "dict", "default": {}},
        "advice": {"type": "str", "default": ""},
    }

    def work(self, params: dict[str, Any]) -> Result:
        values, reason = variables.of(self), params["reason"]
        if not values["gpunode_allow_reboot"]:
            raise GpunodeError(
                f"{reason} Set gpunode_allow_reboot: true, or reboot the node yourself and run the play "
                "again."
            )
        kind = turn.kind_of(self)
        joined = kind is not NodeKind.UNJOINED
        if self.check_mode:
            return {"changed": True, "diff": self._drain(reason).get("diff", []) if joined else []}
        with turn.take(self, kind) as slot:
            drained = self._drain(reason) if joined else {}
            try:
                slot.disrupted = True
                self._reboot_and_wait(params, values, joined)
            except GpunodeError as error:
                raise GpunodeError(f"{error} The node stays cordoned." if joined else str(error)) from error
            if joined and self.task_vars.get("__upgrade_plan", {}).get("drains"):
                # The upgrade lifts its own cordon. A shutdown may have let a paused DaemonSet back.
                self._call("gpunode.k8s.node_drain", state="drained")
            elif joined:
                self._call("gpunode.k8s.node_drain", state="released", keep_cordon=not drained["cordoned"])
        return {"changed": True, "ansible_facts": {"gpunode": access.facts_of(self)}}

    def _drain(self, reason: str) -> Result:
        try:
            return self._call("gpunode.k8s.node_drain", state="drained", reboots=True)
        except GpunodeError as error:
            raise GpunodeError(f"{reason} It is not rebooted, as it cannot be drained. {error}") from error

    def _reboot_and_wait(self, params: Mapping[str, Any], values: Mapping[str, Any], joined: bool) -> None:
        cluster, node = host.locate(self) if joined else (None, None)
        before = health.Health.read(cluster, node) if cluster and node else None
        Display().display(f"Rebooting {self.task_vars['inventory_hostname']}: {params['reason']}")
        self._call(
            "ansible.builtin.reboot",
            msg="Reboot by gpunode.k8s",
            reboot_timeout=values["gpunode_reboot_timeout"],
            # It ends with the boot, and fails if any unit has, which is not for us to judge.
            test_command="systemctl is-system-running --wait || true",
        )
        self._read_facts(values)
        for name, arguments in params["then"].items():
            done = self._call(name, **(arguments or {}))
            if again := done.get("reboot") or (done.get("reboot_required") and done["reboot_reason"]):
                raise GpunodeError(f"This still holds after a reboot: {again} {params['advice']}")
        if before and node and before.ready:
            # A new MIG layout may be advertised only once a later role has configured the plugin.
            gpus = _DRIVER in params["then"] and health.has_gpus(node.capacity) and self._plugin_is_enabled()
            wanted = replace(before, boot_id=access.facts_of(self)["identity"]["boot_id"], gpus=gpus)
            wanted.wait(turn.recovery_seconds(self), self.renew_lock)

    def _read_facts(self, values: Mapping[str, Any]) -> None:
        """Take the lock that the reboot has cleared, wait for the runtime, and replace the facts."""
        asked = {"expected_gpus": values["gpunode_expected_gpus"], "runtime": values["gpunode_runtime"]}
        found: Result = {}

        def sound() -> bool:
            found.update(self._call("gpunode.k8s.node_facts", lock=True, **asked))
            return not found["problems"]

        if not until(sound, _RUNTIME_SECONDS, pause=3):
            raise GpunodeError(" ".join(["The node has a problem after its reboot.", *found["problems"]]))
        facts = {**self.task_vars["ansible_facts"], **found["ansible_facts"]}
        self.task_vars = {**self.task_vars, "ansible_facts": facts}

    def _plugin_is_enabled(self) -> bool:
        return bool(self._low_level_execute_command(f"systemctl is-enabled {PLUGIN_UNIT}")["rc"] == 0)

    def _call(self, name: str, /, **arguments: Any) -> Result:
        """Run another action for this host. Its failure is raised."""
        task = self._task.copy()
        task.action, task.args = name, arguments
        action = self._shared_loader_obj.action_loader.get(
            name,
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
            shared_loader_obj=self._shared_loader_obj,
        )
        result: Result = action.run(task_vars=self.task_vars)
        # A temporary directory may not outlive the reboot.
        self._remove_tmp_path(self._connection._shell.tmpdir)
        if result.get("failed"):
            raise GpunodeError(result.get("msg") or f"{name} failed: {result}")
        return result
