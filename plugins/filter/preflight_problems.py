from __future__ import annotations

DOCUMENTATION = r"""
name: preflight_problems
short_description: All that preflight's checks have found (internal)
description:
  - Joins the results of the preflight role's tasks. Its arguments may change in any release.
author: The gpunode.k8s maintainers
options:
  _input:
    description: The result of M(gpunode.k8s.node_facts).
    type: dict
    required: true
"""

EXAMPLES = r"""
problems: >-
  {{ node | gpunode.k8s.preflight_problems(
       trials, driver, label, tried, running, plugin, runtime, mig, nri) }}
"""

RETURN = r"""
_value:
  description: The problems, each with its fix.
  type: list
  elements: str
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..module_utils.lifecycle.preflight import storage
from ..module_utils.nri.install import Namespaces
from ..plugin_utils.artifacts import program

_OPERATORS_WORK = {"nvidia_driver", "container_toolkit", "container_runtime", "mig"}

Registered = Mapping[str, Any]


def preflight_problems(
    node: Registered,
    trials: Sequence[Registered],
    driver: Registered,
    label: Registered,
    tried: Sequence[str],
    running: Sequence[str],
    plugin: Registered,
    runtime: Registered,
    mig: Registered,
    nri: Mapping[str, Any],
) -> list[str]:
    """`tried` are the roles that were checked for, and `running` those that follow in this play."""
    problems = list(node["problems"])
    if _OPERATORS_WORK.intersection(tried):
        problems += node["rivals"]["operator"]
    if label.get("deploy", False) is not False:
        problems += node["rivals"]["plugin"]
    if nri.get("enabled") and {"nri_plugin", "device_plugin"}.intersection(tried):
        problems += node["rivals"]["annotated"]
    for result in (driver, *trials):
        problems += result.get("problems") or ([result["msg"]] if "msg" in result else [])
    if node["storage"]:
        problems += storage.problems(
            node["storage"],
            tried,
            new_release=_has_other_release(node["ansible_facts"]["gpunode"]),
            plugin_config=plugin.get("text"),
            restarts_runtime=runtime.get("restarted", False),
            mig_gpus=mig.get("gpus", ()),
            nri_namespaces=Namespaces(**nri["namespaces"]) if nri["enabled"] else None,
        )
    # By themselves they let the role go as far as it can: it makes the key, or blacklists nouveau.
    if problems or "nvidia_driver" not in running:
        problems += driver.get("stops", ())
    return list(dict.fromkeys(problems))


def _has_other_release(facts: Registered) -> bool:
    system = facts["system"]
    target = program.Target(system["python"], system["python_version"], system["architecture"])
    return bool(program.release_id(program.archive(), target) != facts["release"])


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"preflight_problems": preflight_problems}
