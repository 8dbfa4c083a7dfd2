from __future__ import annotations

DOCUMENTATION = r"""
module: node_mig_layout
short_description: Make a MIG layout true that the controller has read
description:
  - The node's half of M(gpunode.k8s.nvml_mig) and M(gpunode.k8s.node_mig).
options:
  rules:
    description: The layout's entries.
    type: list
    elements: dict
    required: true
  stop_units:
    description: Further services to stop during a change.
    type: list
    elements: str
    default: []
  keep:
    description: Whether the node is to store the layout. With no O(rules), it then forgets the stored one.
    type: bool
    default: false
  unit:
    description: The text of the unit that restores it.
    type: str
  runtime:
    description: The value of C(gpunode_runtime).
    type: str
    default: auto
  plugin:
    description: The C(strategy), C(excluded) GPUs and MIG C(patterns) that the device plugin is about to get.
    type: dict
  drained:
    description: Has check mode take the GPUs for idle.
    type: bool
    default: false
  prepared:
    description: If false, a change that needs a cordon is not made, and RV(needs) is returned.
    type: bool
    default: true
author: The gpunode.k8s maintainers
extends_documentation_fragment:
  - gpunode.k8s.attributes
  - gpunode.k8s.node
"""

EXAMPLES = r"""
- name: Forget the stored layout
  gpunode.k8s.node_mig_layout:
    rules: []
    keep: true
"""

RETURN = r"""
gpus:
  description: As M(gpunode.k8s.nvml_mig) returns them.
  returned: success
  type: list
  elements: dict
needs:
  description: What the controller has to do first. With C(plugin_in_pod), it takes the plugin's pod away too.
  returned: if O(prepared) is false and the change was not made for that reason
  type: dict
cordon_left:
  description: Whether the node has the note of M(gpunode.k8s.node_mig_cordon).
  returned: success
  type: bool
"""

from contextlib import suppress
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.base.entry import Result, run_module
from ..module_utils.base.errors import GpunodeError
from ..module_utils.base.paths import PLUGIN_CONFIG
from ..module_utils.driver import kernels
from ..module_utils.host.changes import Changes
from ..module_utils.mig import cordon_note, install, traces, unit
from ..module_utils.mig.model import Rule
from ..module_utils.plugin_config.load import from_file
from ..module_utils.plugin_config.model import Config, Pattern

ARGUMENT_SPEC = {
    "rules": {"type": "list", "elements": "dict", "required": True},
    "stop_units": {"type": "list", "elements": "str", "default": []},
    "keep": {"type": "bool", "default": False},
    "unit": {"type": "str"},
    "runtime": {"type": "str", "default": "auto"},
    "plugin": {"type": "dict"},
    "drained": {"type": "bool", "default": False},
    "prepared": {"type": "bool", "default": True},
}


def work(module: AnsibleModule) -> Result:
    changes = Changes(traces.ROLE, module.check_mode)
    try:
        result = _apply(module.params, changes)
    except install.UnpreparedError as error:
        result = {"changed": False, "needs": {"plugin_in_pod": error.plugin_in_pod}}
    return {**result, "cordon_left": cordon_note.is_noted(changes)}


def _apply(params: dict[str, Any], changes: Changes) -> Result:
    if params["keep"] and not params["rules"]:
        unit.refuse_withdrawal()
        return unit.withdraw(changes)
    rules = [Rule.from_json(rule) for rule in params["rules"]]
    plugin = params["plugin"]
    request = install.Request(
        rules,
        params["stop_units"],
        params["runtime"],
        _config(plugin),
        bool(plugin),
        params["drained"],
        params["prepared"],
    )
    if params["keep"]:
        result = unit.ensure(changes, request, params["unit"])
        if result["reboot_required"] and (objection := kernels.boots_without_driver()):
            result["reboot_objections"].append(objection)
        return result
    return install.apply_once(request, changes.check_mode)


def _config(coming: dict[str, Any] | None) -> Config | None:
    if coming:
        patterns = tuple(Pattern(*pair) for pair in coming["patterns"])
        return Config(
            mig_strategy=coming["strategy"], excluded=tuple(coming["excluded"]), mig_patterns=patterns
        )
    # A config that the plugin refuses is for its own role and for verify to report.
    with suppress(GpunodeError):
        if PLUGIN_CONFIG.exists():
            return from_file(PLUGIN_CONFIG)
    return None


def main() -> None:
    run_module(ARGUMENT_SPEC, work)


if __name__ == "__main__":
    main()
