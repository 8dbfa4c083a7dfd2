"""Gathers the driver's variables, their aliases and the signing key, and has the node do the rest."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ansible.errors import AnsibleError

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.driver import generations, request
from ..module_utils.gpu.pci import PciGpu
from ..plugin_utils.artifacts.bundle import supply
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.settings import (
    driver_aliases,
    mig_layout,
    mirror_ca,
    proxy,
    signing_key,
    user_files,
    variables,
)

_SHARED = ("gpunode_mirror_url", "gpunode_mirror_fingerprints", "gpunode_allow_reboot")


class ActionModule(ControllerAction):
    argument_spec: ClassVar[dict[str, Any]] = {"stage": {"type": "bool", "default": False}}

    def work(self, params: dict[str, Any]) -> Result:
        facts = self.task_vars.get("ansible_facts", {}).get("gpunode")
        if not facts:
            raise GpunodeError("Nothing is known about this host. Run the role preflight first.")
        base = supply.system_of(self).base
        ours = variables.of(self)
        given = self.values_of(filter(self._set_by_user, driver_aliases.applying_to(base)))
        values, warnings = driver_aliases.apply(given, ours, base)
        key = signing_key.load(values.pop(signing_key.KEY), values.pop(signing_key.CERTIFICATE), self._read)
        settings = {
            name: values[name] for name in values if name.startswith(request.PREFIX) or name in _SHARED
        }
        settings["mirror_ca"] = mirror_ca.of(self)
        # MIG decides the memory mode of a Grace CPU's GPUs.
        if generations.coherent([PciGpu(**gpu) for gpu in facts["bus"]["gpus"]]):
            layout = mig_layout.arguments(ours, partial(user_files.read, self), mig_layout.VARIABLES)
            settings["mig_rules"] = layout["rules"]
        request.parse(settings)
        socket = facts["runtime"]["socket"] if facts["runtime"] else None
        run = proxy.runner(self, unlogged=bool(key))
        bundled = supply.Packages(self)
        arguments = {"settings": settings, "runtime_socket": socket, **key, **bundled.arguments}
        arguments["before_drain"] = params["stage"] or self.as_if_drained
        done = run("node_driver_packages", **arguments)
        outcome = done["outcome"]
        if outcome["undelivered"] and not (outcome["problems"] or self._task.check_mode):
            done = run("node_driver_packages", **arguments, **bundled.send(outcome["undelivered"]))
            outcome = done["outcome"]
            if outcome["undelivered"]:
                raise GpunodeError("The node's packages changed while the bundle's were sent. Play again.")
        result = {**outcome, "changed": done["changed"], "diff": done["changes"]}
        result["warnings"] = list(dict.fromkeys([*warnings, *done["notices"]]))
        problems, stops = result.pop("problems"), outcome["stops"]
        if outcome["reboot"] and not values["gpunode_allow_reboot"]:
            stops.append(
                f"{outcome['reboot']} Set gpunode_allow_reboot: true. Or, once the role nvidia_driver has "
                "prepared the node, reboot it yourself and run the play again."
            )
        if problems or (stops and not self._task.check_mode):
            reasons = [*problems, *stops]
            return {**result, "failed": True, "msg": "\n".join(reasons), "problems": reasons}
        return result

    def _set_by_user(self, name: str) -> bool:
        """The defaults of NVIDIA's role show in every task of a play that lists it."""
        if name not in self.task_vars:
            return False
        host, play = self.task_vars["inventory_hostname"], self._task.get_play()
        if name in self.task_vars["hostvars"][host] or name in play.vars or name in self._task.get_vars():
            return True
        defaults = (role.get_default_vars() for role in play.get_roles())
        return not any(name in values and values[name] == self.task_vars[name] for values in defaults)

    def _read(self, variable: str, name: str) -> bytes:
        path = user_files.find(self, variable, name)
        try:
            decrypted = self._loader.get_real_file(str(path))
        except AnsibleError as error:
            raise GpunodeError(f"{variable} names {path}, which cannot be read: {error.message}") from None
        try:
            return Path(decrypted).read_bytes()
        finally:
            self._loader.cleanup_tmp_file(decrypted)
