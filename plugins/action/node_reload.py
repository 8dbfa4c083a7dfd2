"""Refuses a play that would reload systemd under containers that lose their GPUs by it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from ansible.errors import AnsibleError
from ansible.template import trust_as_template

from ..module_utils.base.entry import Result
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.units import BOOT_PLUGIN_UNIT, CDI_UNIT, DEVICES_UNIT, PLUGIN_UNIT
from ..module_utils.cdi import toolkit_unit
from ..module_utils.lifecycle.preflight import reload
from ..module_utils.runtime import reload_risk
from ..plugin_utils.framework.action import ControllerAction
from ..plugin_utils.kube import access, host, rounds
from ..plugin_utils.kube.daemonset.objects import DEPLOY_LABEL
from ..plugin_utils.settings import variables

_ROLES = Path(__file__).resolve().parents[2] / "roles"
_LOOKUP = trust_as_template("lookup('ansible.builtin.template', __unit_template)")


class ActionModule(ControllerAction):
    _requires_connection = False
    argument_spec: ClassVar[dict[str, Any]] = {
        "found": {"type": "dict", "required": True},
        "roles": {"type": "list", "elements": "str", "required": True},
        "trials": {"type": "dict", "required": True},
    }

    def work(self, params: dict[str, Any]) -> Result:
        found, trials = params["found"], params["trials"]
        causes = [f"the {name}" for name in ("driver", "toolkit") if trials[name].get("reloads_systemd")]
        causes += self._units(params["roles"], found["units"], trials)
        exposed = [reload_risk.Exposed(**it) for it in found["exposed"]] if causes else []
        if staying := [it for it in exposed if not (it.in_pod and self.as_if_drained)]:
            raise GpunodeError(reload_risk.refusal(staying, causes))
        return {"needs_drain": bool(exposed)}

    def _units(
        self, roles: list[str], present: Mapping[str, Any], trials: Mapping[str, Any]
    ) -> Iterator[str]:
        values = variables.of(self)
        units = {role: _templates(role) for role in roles}
        removed: list[str] = []
        disabled: list[str] = []
        if values["nvidia_driver_state"] == "preinstalled":
            units.pop("nvidia_driver", None)
        if not trials["mig"].get("gpus"):
            removed += units.pop("mig", ())
        if not values["gpunode_nri_enabled"]:
            removed += units.pop("nri_plugin", ())
        if "cdi" in units and not values["gpunode_cdi_enabled"]:
            if CDI_UNIT not in present:
                units["cdi"] = {DEVICES_UNIT: units["cdi"][DEVICES_UNIT]}
            elif "device_plugin" in roles:
                removed.append(CDI_UNIT)
        if of_plugin := units.get("device_plugin"):
            if self._turned_off():
                disabled.append(PLUGIN_UNIT)
                removed += [BOOT_PLUGIN_UNIT, *(it for it in units.pop("device_plugin") if it != PLUGIN_UNIT)]
            elif values["device_plugin_mode"] == "daemonset":
                disabled.append(PLUGIN_UNIT)
                of_plugin[BOOT_PLUGIN_UNIT] = of_plugin.pop(PLUGIN_UNIT)
            else:
                removed.append(BOOT_PLUGIN_UNIT)
        # The names under which the roles register what preflight has tried.
        known = {
            **values,
            **self.task_vars,
            "__nvidia_driver_result": trials["driver"],
            "__device_plugin_composed": trials["plugin"],
            "__nri_plugin_runtime": trials["runtime"],
        }
        wanted = {unit: self._render(path, known) for each in units.values() for unit, path in each.items()}
        return reload.changing_units(present, wanted, removed, disabled)

    def _render(self, template: Path, known: Mapping[str, Any]) -> str | None:
        """None where it needs a trial that this play has not made."""
        role_vars = template.parents[1] / "vars/main.yml"
        if role_vars.exists():
            known = {**self._loader.load_from_file(str(role_vars), trusted_as_template=True), **known}
        templar = self._templar.copy_with_new_env(
            available_variables={**known, "__unit_template": str(template)}
        )
        try:
            return str(templar.evaluate_expression(_LOOKUP))
        except AnsibleError:
            return None

    def _turned_off(self) -> bool:
        """Whether the node's label keeps our plugin off it."""
        try:
            labels = host.locate(self, rounds.join(self))[1].labels if access.joined(self) else {}
        except GpunodeError:
            return False
        return labels.get(DEPLOY_LABEL, "").lower() == "false"


def _templates(role: str) -> dict[str, Path]:
    """A role's unit templates, by unit."""
    paths = sorted((_ROLES / role / "templates").glob("*.j2"))
    return {it.stem if it.stem.startswith("gpunode-") else toolkit_unit.UNIT: it for it in paths}
